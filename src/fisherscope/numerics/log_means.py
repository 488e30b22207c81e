"""Means of numbers that are known by their logarithms."""

import math

import numpy as np


def log_sum(logs: np.ndarray) -> float:
    """Return log Σ exp(logs). The largest entry must be finite."""
    top = logs.max()
    return float(top + math.log(np.exp(logs - top).sum()))


def shares(logs: np.ndarray) -> np.ndarray:
    """Return exp(logs), scaled to sum to 1 along the last axis."""
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def log_sums_by_group(logs: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return log Σ exp(logs) within each of the groups 0, 1, ..., none of which is empty."""
    tops = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(tops, groups, logs)
    return tops + np.log(np.bincount(groups, np.exp(logs - tops[groups])))


def effective_size(weights: np.ndarray) -> float:
    """Return Kish's (Σw)²/Σw²: how many equally weighted draws would be as precise."""
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / np.square(scaled).sum())
