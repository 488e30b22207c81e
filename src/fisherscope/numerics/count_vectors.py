"""The sample space of n categorical observations, as counts."""

import itertools
import math

import numpy as np
from scipy import special


def number_of_count_vectors(n: int, categories: int) -> int:
    return math.comb(n + categories - 1, categories - 1)


def count_vectors(n: int, categories: int) -> np.ndarray:
    """Return every vector of counts that sums to n, shape (vectors, categories)."""
    slots = n + categories - 1
    bars = np.array(list(itertools.combinations(range(slots), categories - 1)), dtype=np.int64)
    return np.diff(bars, axis=1, prepend=-1, append=slots) - 1


def dirichlet_multinomial(counts: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    """Return the probability of each of all the count vectors of one n."""
    steps = np.arange(counts[0].sum())
    # Running sums give log (a)ₘ/m!, where a difference of log Γ would cancel for large a.
    table = np.log((concentration[:, None] + steps) / (1 + steps)).cumsum(1)
    table = np.pad(table, ((0, 0), (1, 0)))
    return special.softmax(table[np.arange(len(concentration)), counts].sum(1))


def log_multinomial(counts: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the log probability of one count vector under each row of `probabilities`."""
    orders = special.gammaln(counts.sum() + 1) - special.gammaln(counts + 1).sum()
    return orders + special.xlogy(counts, probabilities).sum(-1)
