"""Local minimisation by L-BFGS, which says whether it converged, and bisection."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
_HALVINGS = 20


@dataclass(frozen=True)
class Descent:
    """The best point found, with the largest entry of its gradient and the evaluations made."""

    point: np.ndarray
    gradient: float
    steps: int


class _Finished(Exception):
    pass


def descend(
    objective: Objective, start: np.ndarray, *, tolerance: float, max_steps: int
) -> Descent:
    """Minimise until no entry of the gradient exceeds `tolerance`, or no step helps.

    `objective` returns a value and its gradient, and may return inf or NaN at a trial point. If it
    does so at `start`, the result has an infinite gradient.
    """
    best, lowest, steps = Descent(start, math.inf, 0), math.inf, 0

    def guarded(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, lowest, steps
        value, gradient = objective(point)
        steps += 1
        size = float(np.abs(gradient).max())
        usable = math.isfinite(value) and math.isfinite(size)
        if usable and (value < lowest or (value <= lowest + 1e-12 and size <= tolerance)):
            best, lowest = Descent(point.copy(), size, steps), value
        if best.gradient <= tolerance or steps >= max_steps or lowest == math.inf:
            raise _Finished
        # The line search needs a finite value to back away from.
        return (value, gradient) if usable else (2 * abs(lowest) + 1, np.zeros_like(point))

    options = {"maxiter": max_steps, "maxfun": max_steps, "ftol": 0, "gtol": 0, "maxcor": 20}
    try:
        # A failed line search often recovers once the curvature history is dropped.
        before = math.nan
        while lowest != before:
            before = lowest
            optimize.minimize(guarded, best.point, jac=True, method="L-BFGS-B", options=options)
    except _Finished:
        pass
    return Descent(best.point, best.gradient, steps)


def last_holding(holds: Callable[[float], bool], low: float, high: float) -> tuple[float, float]:
    """Return close points on either side of the change, or `high` twice if it holds there too."""
    if holds(high):
        return high, high
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low, high
