"""Progress of long loops, reported to whichever display the caller has installed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
Advance = Callable[[float], None]


@dataclass
class Status:
    """A label that may change while its task runs."""

    text: str

    def __str__(self) -> str:
        return self.text


Display = Callable[[str | Status, float | None], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("progress_display", default=None)
# Told of a job and of the seconds that it is expected to take, where there is no bar to show them.
listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)


def expect(label: str, seconds: float) -> None:
    """Say in advance that a job should take about this long."""
    if (listen := listener.get()) is not None:
        listen(label, seconds)


@contextmanager
def task(label: str | Status, total: float | None = None) -> Iterator[Advance]:
    """Open a task, and yield a function that takes the amount of work just done."""
    show = display.get()
    if show is None:
        yield lambda amount: None
    else:
        with show(label, total) as advance:
            yield advance


def track(items: Iterable[Item], label: str, total: float | None = None) -> Iterator[Item]:
    """Yield `items`, counting each as one unit of work."""
    with task(label, total) as advance:
        for item in items:
            yield item
            advance(1)
