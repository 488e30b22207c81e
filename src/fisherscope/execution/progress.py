"""Progress of long loops, reported to whichever display the caller has installed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("progress_display", default=None)


@contextmanager
def task(label: str, total: float | None = None) -> Iterator[Advance]:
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
