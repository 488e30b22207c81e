"""Progress bars on standard error, when that is a terminal."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fisherscope.execution import progress

# Quick jobs should not flash a bar.
_QUIET_SECONDS = 0.5


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the tasks opened inside this block. Also a decorator: `@showing_progress()`."""
    if progress.display.get() is not None or not (sys.stderr and sys.stderr.isatty()):
        yield
        return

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
    def bar(label: str, total: float | None) -> Iterator[progress.Advance]:
        task = bars.add_task(label, total=total)

        def advance(amount: float) -> None:
            bars.advance(task, amount)
            start_if_slow()

        start_if_slow()
        try:
            yield advance
        finally:
            bars.remove_task(task)

    token = progress.display.set(bar)
    try:
        yield
    finally:
        progress.display.reset(token)
        if bars.live.is_started:
            bars.stop()
