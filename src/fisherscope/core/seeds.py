"""Random streams that depend on a seed and an index alone, never on global state."""

import numpy as np


def generator(seed: int, *index: int) -> np.random.Generator:
    """Return the stream for `index`, the same whichever worker or batch asks for it."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=index))
