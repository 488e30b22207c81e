"""Independent pieces of small-matrix work, one to a core."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]


@contextmanager
def one_to_a_core(pieces: int) -> Iterator[Map]:
    """Yield a `map` over as many threads as torch may use, in each of which it uses one.

    Small operations gain little from torch's own threads, and its eigensolver gains nothing.
    """
    threads = torch.get_num_threads()
    if threads < 2 or pieces < threads:
        yield map
        return
    pool = ThreadPoolExecutor(threads, initializer=_use_one_thread)
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        # The workers have also changed the default for new threads.
        torch.set_num_threads(threads)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _use_one_thread() -> None:
    torch.get_num_threads()  # The first call in a thread would otherwise reset it later.
    torch.set_num_threads(1)
