"""The least misfit within bounds, by Fisher scoring with Levenberg's damping.

SciPy's least squares would serve Gaussian noise alone, and could not start warm from the last
point of a profile, where one or two steps are enough.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fisherscope.fisher.exact.factor import Factor, triangle
from fisherscope.identification.functions import Function
from fisherscope.identification.misfit import Misfit

_STEPS, _CORRECTIONS = 60, 3
# In units of the misfit, where 3.84 is the end of an interval.
_SETTLED = 1e-6
_FIRST_DAMPING, _LEAST_DAMPING = 1e-3, 1e-8
# In units of each parameter's size. A wild step can make a solver run for minutes.
_LONGEST_STEP = 3.0
_PROBED_PARAMETERS = 64


@dataclass(frozen=True, eq=False)
class Spring:
    """A cost ((g(θ) - target)/slack)². Where it and the misfit balance lies on g's profile."""

    function: Function
    target: float
    slack: float

    def stretch(self, theta: np.ndarray) -> float:
        found = (self.target - self.function.call(theta)) / self.slack
        return found if abs(found) < 1e150 else math.inf


@dataclass(frozen=True, eq=False)
class Iterate:
    """A point, at which the misfit after a step δ is about value - 2·descent·δ + |upper·δ|².

    Attributes:
        floors: The least size of each parameter, however near to zero it is.
        sizes: How far each must move to change the outputs thoroughly.
        settled: Whether the search stopped because it could gain no more.
    """

    theta: np.ndarray
    value: float
    upper: np.ndarray
    descent: np.ndarray
    floors: np.ndarray
    sizes: np.ndarray
    settled: bool = True

    @property
    def dormant(self) -> np.ndarray:
        """Which parameters no search can move from here, as a rate whose term has died out."""
        return np.linalg.norm(self.upper, axis=0) * self.sizes < 0.1


class _Point(NamedTuple):
    theta: np.ndarray
    outputs: np.ndarray
    value: float
    stretch: float

    @property
    def total(self) -> float:
        return self.value + self.stretch**2


class _Plan(NamedTuple):
    """The linear model from which a step was taken."""

    theta: np.ndarray
    units: np.ndarray
    slopes: np.ndarray
    tug: np.ndarray
    damping: float
    solve: Callable[[np.ndarray], np.ndarray]


class Scoring:
    """Searches that measure each parameter against its own size, so that units play no part.

    Args:
        misfit: What to lower.
        theta: A typical point.
        lengths: Of the Jacobian's columns there, in units of the noise.
        factor: Of that Jacobian, for its rank and its error.

    Attributes:
        taken: How many steps all searches so far have taken.
        jitter: How far the misfit may jump as a solver inside the model changes its steps.
    """

    def __init__(
        self, misfit: Misfit, theta: np.ndarray, lengths: np.ndarray, factor: Factor
    ) -> None:
        self.misfit, self.lower, self.upper = misfit, misfit.response.lower, misfit.response.upper
        noise = factor.noise
        self._shortness = math.sqrt(min(max(noise, 1e-15), 1e-5))
        outputs = misfit.response.outputs(theta[None])
        self._signal = max(float(np.max(np.abs(theta) * lengths)), 1.0)
        self.jitter = min(0.1 * noise * self._signal, 0.3)
        self.taken = 0
        self._settled = max(_SETTLED, self.jitter / 50)
        # Directions that are only the derivatives' error must not be followed.
        false_slope = min(max(noise, self._shortness) * self._signal, 1)
        self.least_damping = max(_LEAST_DAMPING, false_slope**2)
        if factor.rank < factor.d:
            # The error in a function's gradient also pulls along a null direction, unresisted.
            held = min(10 * self._shortness * self._signal**2, 0.1)
            self.least_damping = max(self.least_damping, held)
        # A rate so fast that its term has died is flat too, but shrinking it revives the term.
        like_zero = np.ones(len(theta), bool)
        if len(theta) <= _PROBED_PARAMETERS:
            shrunk = (theta - 0.999 * np.diag(theta)).clip(self.lower, self.upper)
            changes = misfit.values(misfit.response.outputs(shrunk)) - misfit.values(outputs)
            like_zero = np.abs(changes) < 0.01
        self._typical = np.where(like_zero, max(np.abs(theta).max(), 1), np.abs(theta))
        self._first_sizes = self._sizes(theta, lengths)[1]

    def steps(self, theta: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return those for forward differences, which balance curvature against noise."""
        return np.maximum(self._shortness * sizes, 1e-12 * np.abs(theta))

    def minimum(
        self, starts: np.ndarray, spring: Spring | None = None, sizes: np.ndarray | None = None
    ) -> Iterate:
        """Descend from the best of `starts`, shape (any, d), one of which the model must accept."""
        sizes = self._first_sizes if sizes is None else sizes
        point = self._best_of(starts[np.isfinite(starts).all(axis=1)], spring)
        damping = max(_FIRST_DAMPING, self.least_damping)
        for _ in range(_STEPS):
            self.taken += 1
            theta, steps = point.theta, self.steps(point.theta, sizes)
            upper, descent, slopes = self.misfit.linearised(theta, point.outputs, steps)
            floors, sizes = self._sizes(theta, np.linalg.norm(upper, axis=0))
            fit = Iterate(theta, point.value, upper, descent, floors, sizes)
            tug = spring.function.gradient(theta, steps) / spring.slack if spring else 0 * theta
            pull = descent + tug * point.stretch
            # A parameter that is held on its bound gets a size of zero.
            units = sizes * ~self.pinned(theta, pull)
            rows, pull = np.vstack([upper, tug]) * units, pull * units
            while True:
                solve = damped_solver(rows, damping)
                step = solve(pull)
                expected = step @ pull + damping * step @ step
                if not expected > self._settled:
                    return fit
                if np.abs(step).max() <= _LONGEST_STEP:
                    trial = self._best_of((theta + step * units)[None], spring)
                    if slopes is not None and point.total - trial.total < 0.7 * expected:
                        trial = self._corrected(
                            trial, _Plan(theta, units, slopes, tug, damping, solve), spring
                        )
                    if (gain := point.total - trial.total) > 0:
                        break
                # This much more damping halves the step.
                damping += max(step @ pull / (step @ step), damping)
            point = trial
            if gain > 0.6 * expected:
                damping = max(damping / 5, self.least_damping)
            elif gain < 0.25 * expected:
                damping += step @ pull / (step @ step) / 2
        return replace(fit, settled=False)

    def _corrected(self, trial: _Point, plan: _Plan, spring: Spring | None) -> _Point:
        """Return the end of a step, led back into a curved valley by the old slopes."""
        per_unit = np.where(plan.units > 0, 1 / plan.units, 0)
        for _ in range(_CORRECTIONS if math.isfinite(trial.total) else 0):
            step = (trial.theta - plan.theta) * per_unit
            pull = self.misfit.descent_from(trial.outputs, plan.slopes) + plan.tug * trial.stretch
            bend = plan.solve(pull * plan.units - plan.damping * step)
            if not bend @ bend < step @ step:
                break
            bent = self._best_of((trial.theta + bend * plan.units)[None], spring)
            if not bent.total < trial.total:
                break
            trial = bent
        return trial

    def _best_of(self, thetas: np.ndarray, spring: Spring | None) -> _Point:
        thetas = thetas.clip(self.lower, self.upper)
        outputs = self.misfit.response.outputs(thetas)
        each = zip(thetas, outputs, self.misfit.values(outputs).tolist(), strict=True)
        points = (_Point(*one, spring.stretch(one[0]) if spring else 0.0) for one in each)
        return min(points, key=lambda point: point.total)

    def pinned(self, theta: np.ndarray, push: np.ndarray) -> np.ndarray:
        """Return which parameters are on a bound and pushed against it."""
        return ((theta <= self.lower) & (push < 0)) | ((theta >= self.upper) & (push > 0))

    def _sizes(self, theta: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        floors = np.minimum(max(0.01 * self._signal, 1) / lengths, self._typical)
        return floors, np.maximum(np.abs(theta), floors)


def damped_solver(rows: np.ndarray, damping: float) -> Callable[[np.ndarray], np.ndarray]:
    """Return what multiplies by (rowsᵀ·rows + damping)⁻¹, without forming the product."""
    upper = triangle(rows, math.sqrt(damping) * np.eye(rows.shape[1], order="F"))
    return lambda right: lapack.dpotrs(upper, right)[0]
