"""The noise in a function's values, from rounding or from a solver inside it.

Short steps cannot show a solver's error, for they differentiate the discretised model exactly.
Over a wide interval the solver changes its mesh, and leaves jumps and corners. The Chebyshev
coefficients of a smooth function fall geometrically there, and those of a rough one level off.
"""

from typing import NamedTuple

import numpy as np

from fisherscope.core.seeds import GENERIC_WEIGHTS, generator
from fisherscope.numerics.differences.steps import Lines, Steps, size

EPSILON = float(np.finfo(np.float64).eps)

_NODES = np.cos(np.pi * np.arange(17) / 16)
# From values at the nodes to the coefficients of degrees 9 to 16.
_TAIL = np.linalg.inv(np.polynomial.chebyshev.chebvander(_NODES, 16))[9:]
# White noise of size 1 gives a largest coefficient, of four, of about a half.
_NOISE_PER_COEFFICIENT = 2
# Noise below this share of the values is put down to rounding.
_ROUGH = 1e-11
# Among this many values, the slightest change of a mesh shows in some, and one path is enough.
_DENSE = 10_000


class Noise(NamedTuple):
    """A function's own errors, with one row a draw.

    Attributes:
        seen: The irregular part of each value's error, shape (draws, N).
        unseen: An allowance for the smooth part of a solver's error, which no probe can show.
        rough: Whether there is more noise than rounding explains, shape (draws,).
    """

    seen: np.ndarray
    unseen: np.ndarray
    rough: np.ndarray


def measured_noise(function: Lines, steps: Steps, *, once: bool) -> Noise:
    """Probe two paths through each θ, since along one a solver's mesh may hardly change.

    All parameters move at once, so a column that is nothing but noise is judged by the others.
    One path serves if `once`, as when the solver is known to be there.
    """
    # Unequal shares keep the paths off any direction along which the function is constant.
    shares = generator(GENERIC_WEIGHTS).uniform(0.6, 1, (2, function.d))
    shares *= min(1, 2 / function.d**0.5)
    shares[1, 1::2] *= -1
    first = _along(function, steps, shares[0])
    if once or function.values.shape[1] >= _DENSE:
        return first
    return Noise(*map(np.maximum, first, _along(function, steps, shares[1])))


def _along(function: Lines, steps: Steps, shares: np.ndarray) -> Noise:
    thetas, values = function.thetas, function.values
    lengths = np.nan_to_num(steps.lengths * ~steps.corners).reshape(thetas.shape)
    sides = steps.sides.reshape(thetas.shape)
    spans = lengths * shares * np.where(sides, 0.5, 1)
    slopes = np.nan_to_num(size(steps.quotients)).reshape(thetas.shape)
    rounding = _ROUGH * size(values) + 100 * EPSILON * (slopes * np.abs(thetas)).sum(axis=1)

    seen, rough = EPSILON * np.abs(values), np.zeros(len(thetas), bool)
    margins, live = np.zeros(len(thetas)), np.arange(len(thetas))
    for last in (False, False, True):
        centres = thetas[live] + sides[live] * np.abs(spans[live])
        points = centres[:, None] + _NODES[:, None] * spans[live, None]
        points = np.clip(points, function.lower, function.upper).reshape(-1, function.d)
        found = function.evaluate(points).reshape(len(live), len(_NODES), -1)
        found -= values[live, None]
        coefficients = np.abs(_TAIL @ found)
        earlier, tail = coefficients[:, :4].max(axis=1), coefficients[:, 4:].max(axis=1)
        changes, height = np.abs(found[:, 0] - found[:, -1]), tail.max(axis=1)
        level, slight = tail > 0.05 * earlier, tail <= rounding[live, None]
        # A threshold in the model bends a few values sharply; a solver disturbs most, slightly.
        few = 2 * (level & ~slight).sum(axis=1) < np.count_nonzero(changes, axis=1)
        threshold = few & (height > 1e-5 * changes.max(axis=1))
        # What is rough over a wide interval and smooth over a quarter of it is a nearby pole.
        wild = ~threshold & (height > np.maximum(1e-3 * changes.max(axis=1), rounding[live]))
        again = ~np.isfinite(height) | (wild & (not last))
        levelled = ~again & (height > 0.05 * earlier.max(axis=1))
        rough[live] = levelled & ~threshold & (height > rounding[live])
        counted = rough[live, None] | (~again[:, None] & level & slight)
        seen[live] += np.where(counted, _NOISE_PER_COEFFICIENT * tail, 0)
        # Coefficients that still fall slowly come from a mesh, and flat ones from rounding.
        margins[live] = np.where(earlier.sum(axis=1) > 1.3 * tail.sum(axis=1), 3000, 30)
        live = live[again]
        if not len(live):
            break
        spans[live] /= 4
    # For Runge-Kutta pairs the smooth part is tens to thousands of times the irregular one, and
    # seldom above 3e-4 of the values, since looser tolerances are rarely used.
    unseen = np.minimum(margins[:, None] * seen, np.maximum(seen, 3e-4 * size(values)[:, None]))
    return Noise(seen, rough[:, None] * unseen, rough)
