"""Progress bars on standard error if that is a terminal, and else one notice of a long job."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fisherscope.execution import progress

# Quick jobs should not flash a bar.
_QUIET_SECONDS = 0.5
# A job that will take longer than the first says so. A task's pace is judged after the second.
_LONG_SECONDS, _SETTLED_SECONDS = 60.0, 5.0


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the tasks opened inside this block. Also a decorator: `@showing_progress()`."""
    if progress.display.get() is not None:
        yield
        return
    with _bars() if sys.stderr and sys.stderr.isatty() else _notice() as show:
        token = progress.display.set(show)
        try:
            yield
        finally:
            progress.display.reset(token)


@contextmanager
def _notice() -> Iterator[progress.Display]:
    opened, said = time.monotonic(), False

    def listen(label: str, seconds: float) -> None:
        nonlocal said
        seconds += time.monotonic() - opened
        if seconds > _LONG_SECONDS and not said:
            said = True
            logging.getLogger("fisherscope").warning(
                "fisherscope will take a few minutes or more (%s: roughly %d min). Where a call "
                "takes seconds=, that caps the time, and checkpoint= lets it resume.",
                label,
                math.ceil(seconds / 60),
            )

    @contextmanager
    def watch(label: str | progress.Status, total: float | None) -> Iterator[progress.Advance]:
        start, done = time.monotonic(), 0.0

        def advance(amount: float) -> None:
            nonlocal done
            done, taken = done + amount, time.monotonic() - start
            paced = total and done and taken > _SETTLED_SECONDS
            listen(str(label), taken * (total / done - 1) if total and paced else 0.0)

        yield advance

    token = progress.listener.set(listen)
    try:
        yield watch
    finally:
        progress.listener.reset(token)


@contextmanager
def _bars() -> Iterator[progress.Display]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    opened = time.monotonic()

    def start_if_slow() -> None:
        if time.monotonic() - opened > _QUIET_SECONDS:
            bars.start()

    @contextmanager
    def bar(label: str | progress.Status, total: float | None) -> Iterator[progress.Advance]:
        task = bars.add_task(str(label), total=total)

        def advance(amount: float) -> None:
            bars.update(task, advance=amount, description=str(label))
            start_if_slow()

        start_if_slow()
        try:
            yield advance
        finally:
            bars.remove_task(task)

    try:
        yield bar
    finally:
        if bars.live.is_started:
            bars.stop()
