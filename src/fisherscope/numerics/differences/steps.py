"""For each parameter, a step over which the function changes clearly and almost linearly.

A parameter's size is only a first guess at that step. A peak at 451 may be 4 wide, and 1e-12 may
be a capacitance or an offset that is zero but for rounding.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

Evaluate = Callable[[np.ndarray], np.ndarray]

# The most that the quadratic term may be, as a share of the linear one.
_BEND = 0.15
# A change of this share of the values leaves eleven digits after rounding.
_CLEAR = 1e-4
_TRIALS = 60
_TILE = 2**16


def size(rows: np.ndarray) -> np.ndarray:
    """Return the largest magnitude along the last axis. Unlike a length, it cannot overflow."""
    return np.maximum(rows.max(axis=-1), -rows.min(axis=-1))


@dataclass(frozen=True)
class Lines:
    """A function along each axis through each θ. Line i·d + j moves parameter j of draw i.

    Attributes:
        evaluate: From parameters (m, d) to values (m, N), with NaN where it fails.
        thetas: Shape (draws, d).
        values: At `thetas`, shape (draws, N).
        lower: Shape (d,). Nothing below it, or above `upper`, is evaluated.
    """

    evaluate: Evaluate
    thetas: np.ndarray
    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @property
    def d(self) -> int:
        return self.thetas.shape[1]

    def tiles(self, lines: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the lines in groups whose values stay in the processor's cache."""
        count = max(1, _TILE // max(self.values.shape[1], self.d))
        return (lines[at : at + count] for at in range(0, len(lines), count))

    def exact(self, lines: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the nearest steps that can be added to the parameters without rounding."""
        origins = np.abs(self.thetas.flat[lines])
        return (origins + steps) - origins

    def change(self, lines: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return f(θ + offset) - f(θ), shape (lines, N), or NaN where the move is not allowed."""
        draws, columns = np.divmod(lines, self.d)
        origins = self.thetas[draws, columns]
        moved = origins + offsets
        # A rate that changes sign can make a solver run for ever, so zero is not crossed either.
        allowed = (origins == 0) | (np.sign(moved) == np.sign(origins))
        allowed &= (self.lower[columns] <= moved) & (moved <= self.upper[columns])
        points = self.thetas[draws]
        points[np.arange(len(lines)), columns] = moved
        if allowed.all():
            found = self.evaluate(points)
        else:
            found = np.full((len(lines), self.values.shape[1]), np.nan)
            found[allowed] = self.evaluate(points[allowed]) if allowed.any() else 0
        return found - (self.values if len(self.values) == 1 else self.values[draws])


@dataclass(frozen=True)
class Steps:
    """What the search found, with one entry a line.

    Attributes:
        lengths: The step h, or NaN if the function fails at every step on both sides.
        sides: 0 if the function can be called at both θ ± h, or else the sign of the usable side.
        quotients: The difference quotients at that step, shape (lines, N).
        corners: Whether the slopes on the two sides differ however short the step.
    """

    lengths: np.ndarray
    sides: np.ndarray
    quotients: np.ndarray
    corners: np.ndarray

    @classmethod
    def none(cls, count: int, width: int) -> "Steps":
        unknown = np.full(count, np.nan), np.zeros(count), np.full((count, width), np.nan)
        return cls(*unknown, np.zeros(count, bool))


def first_steps(thetas: np.ndarray) -> np.ndarray:
    return np.where(np.abs(thetas) > 1e-290, 0.1 * np.abs(thetas), 1e-3)


def search(function: Lines, lines: np.ndarray, noise: np.ndarray, found: Steps) -> None:
    """Fill in `found` for these lines, given the size of each draw's noise, shape (draws,)."""
    origins, draws = np.abs(function.thetas.flat[lines]), lines // function.d
    level, noise = size(function.values)[draws], noise[draws]
    wanted = np.maximum(_CLEAR * level, 100 * noise)
    # A parameter with no effect at all is not driven to absurd values in search of one.
    blind_reach = np.maximum(np.maximum(origins / 2, 1), 1e-8 * level)
    steps, ceilings = first_steps(origins), np.full(len(lines), np.inf)
    bends = np.full(len(lines), np.nan)
    live = np.arange(len(lines))
    for _ in range(_TRIALS):
        own = lines[live]
        h = function.exact(own, steps[live])
        sides, linear, quadratic = _terms(function, own, h)
        signal = size(linear)
        usable = np.isfinite(signal) & np.isfinite(quadratic) & (h > 0)
        kept = own[usable]
        found.lengths[kept], found.sides[kept] = h[usable], sides[usable]
        linear /= h[:, None]
        found.quotients[kept] = linear if usable.all() else linear[usable]

        curved = quadratic > np.maximum(10 * noise[live], 1e-12 * level[live])
        too_long = ~usable | (curved & (quadratic > _BEND * signal))
        # A smooth function's quadratic term falls as h², and that of a corner as h.
        corners = usable & too_long & (np.abs(quadratic / h / bends[live] - 1) < 1e-9)
        found.corners[own], bends[live] = corners, quadratic / h
        ceilings[live] = np.where(too_long, h, ceilings[live])
        straight = np.where(curved, 0.7 * _BEND * signal / quadratic, np.inf)
        shrink = np.where(usable, np.where(straight < 0.15, 1 / 16, np.minimum(straight, 0.5)), 0.2)
        reach = np.where(signal > 100 * noise[live], np.inf, blind_reach[live])
        grow = np.fmin(np.minimum(3 * wanted[live] / signal, straight), 1e4)
        grow = np.minimum(grow, np.minimum(ceilings[live] / 4, reach) / h)
        too_short = ~too_long & (signal <= wanted[live]) & (grow >= 2)
        steps[live] = h * np.where(too_long, shrink, grow)
        live = live[((too_long & ~corners) | too_short) & (steps[live] > 1e-15 * origins[live])]
        if not len(live):
            return


def _terms(
    function: Lines, lines: np.ndarray, h: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the usable side, the linear term f'h, and the size of the quadratic term f''h²/2."""
    up, down = function.change(lines, h), function.change(lines, -h)
    sides, quadratic = np.zeros(len(lines)), size(up + down) / 2
    linear = (up - down) / 2
    lone = ~np.isfinite(quadratic)
    # About zero a function is often odd, and could level off without any quadratic term.
    if (odd := ~lone & (function.thetas.flat[lines] == 0)).any():
        bend = 2 * size(up[odd] - 2 * function.change(lines[odd], h[odd] / 2))
        quadratic[odd] = np.fmax(quadratic[odd], bend)
    if lone.any():
        sides[lone] = np.where(np.isfinite(size(up[lone])), 1, -1)
        sign = sides[lone, None]
        far = np.where(sign > 0, up[lone], down[lone])
        near = function.change(lines[lone], sides[lone] * h[lone] / 2)
        linear[lone], quadratic[lone] = sign * far, 2 * size(far - 2 * near)
    return sides, linear, quadratic
