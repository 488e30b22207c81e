"""Random streams that depend on a seed and an index alone, never on global state."""

import numpy as np

# The first index of each stream. Results and checkpoints depend on these numbers, so they never
# change, and they are plain ints because a checkpoint names its stages by their repr. Streams of
# one group can meet in one call, and must differ.

# A mean over a domain.
UNIFORM_DRAWS, LADDER_PILOT, TRACE_PILOT, ISLANDS, ISLAND_TRACES = 1, 2, 3, 4, 5
# Description length.
PROPOSAL_DRAWS, PROPOSAL_FIT, VOLUME_DRAWS = 11, 12, 13
SEARCH_STARTS, SEARCH_MOVES, FIT_JITTER = 14, 15, 16
# A log-determinant by quadrature.
SIGN_PROBES, TRACE_SCORES, KRYLOV_STARTS = 1, 21, 22
# The report on a table.
FOLDS, STARTING_WEIGHTS, SHUFFLE, MEASURED_ROWS, CHAINS = 0, 1, 2, 3, 4

# Whole seeds, for generic values that must not vary with the user's seed.
GENERIC_POINTS, GENERIC_WEIGHTS, GENERIC_DIRECTIONS = 0, 1, 2


def generator(seed: int, *index: int) -> np.random.Generator:
    """Return the stream for `index`, the same whichever worker or batch asks for it."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=index))
