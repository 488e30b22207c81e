"""What every long public call does around its work."""

from collections.abc import Iterator
from contextlib import contextmanager

from fisherscope.core.errors import TooLargeError
from fisherscope.render.progress import showing_progress


@contextmanager
def verb() -> Iterator[None]:
    """Show progress, and turn a failed allocation that no check foresaw into a refusal."""
    try:
        with showing_progress():
            yield
    except Exception as error:
        # It may have happened inside the user's model, and so be reported as bad input.
        if isinstance(error, TooLargeError) or not any(map(_exhausted, (error, error.__cause__))):
            raise
        raise TooLargeError(
            "The job ran out of memory. Pass fewer or smaller inputs, draws or parameters; a "
            "DataLoader is read a batch at a time."
        ) from error


def _exhausted(error: BaseException | None) -> bool:
    # On a CPU, torch's allocator raises a plain RuntimeError.
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError)
        and any(words in str(error) for words in ("DefaultCPUAllocator", "out of memory"))
    )
