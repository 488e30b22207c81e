"""Leaving the global random generators as they were found."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


def random_state_saved(generators: Sequence[torch.Generator] = ()) -> Callable[[], None]:
    """Return a function that puts the global generators, and `generators`, back as they are now."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)  # noqa: NPY002
    gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    states = [(each, each.get_state()) for each in (torch.default_generator, *gpus, *generators)]

    def restore() -> None:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        for generator, state in states:
            generator.set_state(state)

    return restore


@contextmanager
def random_state_kept(
    seed: int | None = None, generators: Sequence[torch.Generator] = ()
) -> Iterator[None]:
    """Restore Python's, NumPy's and torch's generators on exit, having seeded them if asked.

    `generators` are restored too, but not seeded.
    """
    restore = random_state_saved(generators)
    try:
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed % 2**32)  # noqa: NPY002
            torch.default_generator.manual_seed(seed % 2**64)
        yield
    finally:
        restore()
