"""One BLAS thread for many small products, and all of them for a large matrix.

NumPy, SciPy and torch each keep a pool whose idle threads spin. A loop that passes between them
runs slower on two threads than on one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from threadpoolctl import threadpool_limits

_LARGE_SIDE = 1_000

_allowed: ContextVar[int | None] = ContextVar("blas_threads", default=None)


@contextmanager
def one_thread() -> Iterator[None]:
    with threadpool_limits(1, "blas") as limits:
        token = _allowed.set(limits.get_original_num_threads()["blas"])
        try:
            yield
        finally:
            _allowed.reset(token)


@contextmanager
def threads_for(side: int) -> Iterator[None]:
    """Inside `one_thread`, give the user's threads back if a matrix of this side repays them."""
    if side < _LARGE_SIDE or _allowed.get() is None:
        yield
    else:
        with threadpool_limits(_allowed.get(), "blas"):
            yield
