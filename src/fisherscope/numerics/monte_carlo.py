"""Summaries of weighted draws, and of independent replicates."""

import numpy as np
from scipy import special


def log_sums_by_group(logs: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return log Σ exp(logs) within each of the groups 0, 1, ..., none of which is empty."""
    tops = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(tops, groups, logs)
    return tops + np.log(np.bincount(groups, np.exp(logs - tops[groups])))


def effective_size(weights: np.ndarray) -> float:
    """Return Kish's (Σw)²/Σw²: how many equally weighted draws would be as precise."""
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / np.square(scaled).sum())


def student_factor(count: int) -> float:
    """Return how many standard errors the 95% interval of a mean of `count` replicates reaches."""
    return float(special.stdtrit(count - 1, 0.975))
