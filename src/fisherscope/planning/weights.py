"""The best plan if observations could be split: a ceiling on every real one, and a start for it.

Φ is concave, so at any weights w no plan exceeds Φ(w) + max over plans v of ∇Φ·(v - w). This is
the equivalence theorem of Kiefer and Wolfowitz, and it holds however far the search has got.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from fisherscope.execution import progress
from fisherscope.planning.criterion import Criterion, best_total, largest, promising

# Far larger than a real plan's. It can only raise the ceiling, and keeps Newton's steps tame.
_RIDGE = 1e-10
_ROUNDS, _NEWTON_STEPS, _PLAIN_STEPS = 30, 50, 200
# The most candidates that Newton's method holds at once.
_WORKING = 1200
# About how many operations the search may take.
_WORK = 6e10


def best_weights(
    criterion: Criterion, count: int, repeats: bool, gap: float
) -> tuple[np.ndarray, float]:
    """Return weights that sum to `count`, and a ceiling on Φ, if possible within `gap`.

    Few candidates have any weight at the optimum. So Newton's method runs on a working set, and
    one pass over all the candidates finds those that should join it.
    """
    criterion = replace(criterion, ridge=_RIDGE)
    weights = np.full(len(criterion), count / len(criterion))
    joining = max(min(4 * criterion.r, 200), 40) + (0 if repeats else count)
    held = min(3 * joining, len(criterion))
    newton_work = held**2 * criterion.rows[:, 0].size * min(criterion.rows.shape[2], criterion.r)
    if held > 2 * _WORKING or newton_work > _WORK / 20:
        return _by_slopes(criterion, weights, count, repeats, max(gap, 1e-5))
    # Any weights will do to begin with, and all of them would be slow to factor.
    weights[np.arange(len(weights)) % -(-len(weights) // 2000) > 0] = 0
    weights *= count / weights.sum()
    working, ceiling = np.empty(0, int), np.inf
    for _ in progress.track(range(_ROUNDS), "Weights"):
        value, slopes, slack = _assessed(criterion, weights, count, repeats)
        ceiling = min(ceiling, value + slack)
        if len(working) and ceiling - value <= gap:
            break
        level = slopes[working].max() if len(working) and repeats else slopes @ weights / count
        if len(working) > 3 * joining:
            # Weightless points still hold a singular optimum in place, so the closest stay.
            used = weights[working] > 1e-4 * weights.max()
            order = np.where(used, slopes.max() + weights[working], slopes[working])
            working = working[largest(order, min(used.sum() + joining, _WORKING))]
        working = np.union1d(working, promising(slopes, level, joining))
        weights = np.zeros(len(criterion))
        precision = max(gap / 4, min(slack, 1) / 100) if len(working) < len(weights) else gap / 4
        weights[working] = _by_newton(criterion.among(working), count, repeats, precision)
    return weights, ceiling


def _assessed(
    criterion: Criterion, weights: np.ndarray, count: int, repeats: bool
) -> tuple[float, np.ndarray, float]:
    """Return Φ, its slopes, and the most by which any plan can exceed it."""
    triangle = criterion.triangle(weights)
    slopes = criterion.slopes(criterion.whitened(triangle))
    slack = best_total(slopes, count, repeats) - slopes @ weights
    return criterion.value(triangle), slopes, float(slack)


def _by_newton(criterion: Criterion, count: int, repeats: bool, gap: float) -> np.ndarray:
    """Maximise Φ by a primal-dual interior-point method, with weights up to 1 if no repeats."""
    size = len(criterion)
    weights = np.full(size, count / size)
    if size == 1 or (size == count and not repeats):
        return weights
    # One row for each kind of limit: the distances to it are ends + signs·w.
    signs, ends = np.array([[[1.0], [-1.0]], [[0.0], [1.0]]])[:, : 2 - repeats]
    triangle, prices = criterion.triangle(weights), None
    for _ in range(_NEWTON_STEPS):
        whitened, room = criterion.whitened(triangle), ends + signs * weights
        slopes = criterion.slopes(whitened)
        slack = best_total(slopes, count, repeats) - slopes @ weights
        if slack <= gap:
            break
        prices = min(slack, slopes @ weights + 1) / room.size / room if prices is None else prices
        barrier = max(0.1 * float((prices * room).mean()), 0.05 * gap / room.size)
        ascent = slopes + barrier * (signs / room).sum(axis=0)
        matrix = criterion.curvature(whitened)
        matrix.flat[:: size + 1] += (prices / room).sum(axis=0) + 1e-13 * matrix.diagonal()
        factor = linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        free, level = linalg.cho_solve(factor, np.stack([ascent, np.ones(size)], axis=1)).T
        step = free - level * (free.sum() / level.sum())
        repricing = (barrier - prices * signs * step) / room - prices
        prices = prices + _reach(prices, repricing) * repricing
        length = _reach(room, signs * step)
        merit = criterion.value(triangle) + barrier * np.log(room).sum()
        for _ in range(20):
            moved = weights + length * step
            triangle = criterion.triangle(moved)
            found = criterion.value(triangle) + barrier * np.log(ends + signs * moved).sum()
            if found >= merit - 1e-12:
                break
            length /= 2
        weights = moved
    return weights


def _reach(values: np.ndarray, step: np.ndarray) -> float:
    """Return the share of a step, at most all, that keeps the values positive."""
    return min(1.0, 0.99 / max(float((-step / values).max()), 1e-300))


def _by_slopes(
    criterion: Criterion, weights: np.ndarray, count: int, repeats: bool, gap: float
) -> tuple[np.ndarray, float]:
    """Take first-order steps, where Newton's matrix would be too large.

    They are Titterington's multiplicative ones with repeats, and Frank and Wolfe's without.
    """
    ceiling, steps = np.inf, int(np.clip(_WORK / (3 * criterion.work), 5, _PLAIN_STEPS))
    for step in progress.track(range(steps), "Weights", steps):
        value, slopes, slack = _assessed(criterion, weights, count, repeats)
        ceiling = min(ceiling, value + slack)
        if ceiling - value <= 5 * gap:
            break
        if repeats:
            weights *= np.sqrt(slopes) if criterion.nuisance else slopes
            weights *= count / weights.sum()
        else:
            weights *= 1 - 2 / (step + 3)
            weights[largest(slopes, count)] += 2 / (step + 3)
    return weights, ceiling
