"""Richardson extrapolation of difference quotients, stopped where noise takes over."""

from dataclasses import dataclass

import numpy as np

from fisherscope.numerics.differences.roughness import EPSILON, measured_noise
from fisherscope.numerics.differences.steps import (
    Evaluate,
    Lines,
    Steps,
    first_steps,
    search,
    size,
)

# The relative error at which a column is good enough.
_PRECISION = 1e-11
_RATIO = 3.0
_LEVELS = 32
_ORDERS = 5


@dataclass(frozen=True)
class Slopes:
    """A function's values and derivatives. From `differentiate`, each has a first axis of draws.

    Attributes:
        values: Shape (N,).
        jacobian: Shape (N, d). A column is NaN if the function fails on both sides of θ.
        errors: The absolute error of each entry, from truncation, rounding and roughness.
        steps: How far each parameter can move with a nearly linear effect, shape (d,).
        rough: Whether the values hold more noise than rounding explains.
        corners: Whether the slopes on the two sides differ, and were averaged, shape (d,).
    """

    values: np.ndarray
    jacobian: np.ndarray
    errors: np.ndarray
    steps: np.ndarray
    rough: np.ndarray
    corners: np.ndarray

    def at(self, draw: int) -> "Slopes":
        return Slopes(*(field[draw] for field in vars(self).values()))


@np.errstate(all="ignore")
def differentiate(
    evaluate: Evaluate,
    thetas: np.ndarray,
    lower: np.ndarray | float = -np.inf,
    upper: np.ndarray | float = np.inf,
    *,
    stated_errors: Evaluate | None = None,
) -> Slopes:
    """Return the derivatives at each θ, from about 8d + 35 evaluations each.

    Args:
        evaluate: From parameters (m, d) to a new array of values (m, N), NaN where it fails.
        thetas: Shape (draws, d).
        lower: Nothing below this is evaluated.
        upper: Nor anything above this.
        stated_errors: From values to the error that a solver inside the function is allowed.
    """
    draws, d = thetas.shape
    values = evaluate(thetas)
    function = Lines(evaluate, thetas, values, np.broadcast_to(lower, d), np.broadcast_to(upper, d))
    every, steps = np.arange(draws * d), Steps.none(draws * d, values.shape[1])
    stated = stated_errors(values) if stated_errors else np.zeros_like(values)
    for lines in function.tiles(every):
        search(function, lines, size(stated) + EPSILON * size(values), steps)
    noise, unseen, rough = measured_noise(function, steps, once=bool(stated_errors))
    if rough.any():
        # The first search may have mistaken the noise for curvature, or for an effect.
        weak = size(steps.quotients) * steps.lengths < 100 * size(noise).repeat(d)
        shortened = steps.lengths < 0.9 * first_steps(thetas).ravel()
        for lines in function.tiles(every[rough.repeat(d) & (weak | shortened)]):
            search(function, lines, size(stated + noise), steps)
    jacobian, errors = steps.quotients, np.empty_like(steps.quotients)
    for lines in function.tiles(every):
        jacobian[lines], errors[lines] = _extrapolated(function, lines, steps, noise)
    jacobian, errors = jacobian.reshape(draws, d, -1), errors.reshape(draws, d, -1)
    lengths = steps.lengths.reshape(draws, d)
    if stated_errors or rough.any():
        # A stated tolerance says more about the smooth part than a guess from the rough one.
        unseen = np.minimum(unseen, 30 * noise) if stated_errors else unseen
        errors += np.maximum(stated, unseen)[:, None] / (2 * lengths[..., None])
    # An infinitely steep function has quotients that never settle.
    share = errors.max(axis=(1, 2)) / size(jacobian).max(axis=1)
    rough |= bool(stated_errors) | ((share > 1e-3) & (share < 1))
    return Slopes(values, jacobian.mT, errors.mT, lengths, rough, steps.corners.reshape(draws, d))


def _extrapolated(
    function: Lines, lines: np.ndarray, steps: Steps, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best entry of each line's Neville table, and its error, shape (lines, N)."""
    best, row = steps.quotients[lines], [steps.quotients[lines]]
    errors, least = np.full_like(best, np.inf), np.full(len(lines), np.inf)
    # The function's first use of a parameter rounds it, too.
    roundings = EPSILON / 2 * np.abs(function.thetas.flat[lines])
    noise = noise[lines // function.d] + roundings[:, None] * np.abs(best)
    loudest, sides = size(noise), steps.sides[lines]
    live = np.arange(len(lines))
    for level in range(1, _LEVELS):
        h = function.exact(lines[live], steps.lengths[lines[live]] / _RATIO**level)
        # Central quotients have only even powers of h in their error.
        gain = np.where(sides[live], _RATIO, _RATIO**2)[:, None]
        earlier, row = row[:_ORDERS], [_quotients(function, lines[live], h, sides[live])]
        for order, coarser in enumerate(earlier, start=1):
            correction = (row[-1] - coarser) / (gain**order - 1)
            row.append(row[-1] + correction)
        # The last correction is the error of the order before, and so errs on the safe side.
        truncation, per_noise = size(correction), np.where(sides[live], 4, 1.5) / h
        error, magnitude = truncation + per_noise * loudest[live], size(row[-1])
        better = error < least[live]
        if not better.all():
            # A saturated function has small quotients with small errors, which later ones refute.
            better |= size(row[-1] - best[live]) > 10 * (error + least[live])
        chosen = slice(None) if better.all() else better
        kept = live[chosen]
        best[kept], least[kept] = row[-1][chosen], error[chosen]
        errors[kept] = np.abs(correction[chosen]) + per_noise[chosen, None] * noise[kept]
        done = (error <= _PRECISION * magnitude) | (truncation <= per_noise * loudest[live])
        done |= ~(h > 0) | (~better & (least[live] < 1e-6 * magnitude))
        if done.all():
            break
        if done.any():
            live, row = live[~done], [entry[~done] for entry in row]
    return best, errors


def _quotients(function: Lines, lines: np.ndarray, h: np.ndarray, sides: np.ndarray) -> np.ndarray:
    offsets = np.where(sides, sides, 1) * h
    found, central = function.change(lines, offsets), sides == 0
    if central.all():
        found -= function.change(lines, -h)
    elif central.any():
        found[central] -= function.change(lines[central], -h[central])
    found /= np.where(central, 2 * h, offsets)[:, None]
    return found
