"""Hamiltonian Monte Carlo for a density that is roughly a standard Gaussian, on chains in a batch.

The Hamiltonian is split (Shahbaba, Lan, Johnson and Neal 2014). Its Gaussian part is a rotation,
which is exact in any number of dimensions, and the rest is a kick between two half rotations. So
only what the Gaussian misses limits the step, and a Gaussian is sampled with no rejections.
"""

import math
from collections.abc import Callable

import numpy as np

# Takes points (chains, d). Returns their log densities, up to a constant, and the gradients. Both
# may be infinite or NaN outside the support.
LogDensity = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
# Is told of each transition.
Advance = Callable[[float], None]

# Stan's threshold: an energy error beyond it means that the trajectory has left the true one.
_DIVERGENCE = 1000.0
_ACCEPTANCE = 0.8
# The shares of the warm-up after which the Gaussian is refitted.
_REFITS = (0.1, 0.25, 0.45, 0.7)
_REMEMBERED = 50
_SHORT_SHARE = 0.05
# Varying the duration keeps a chain from meeting the same resonance or wall every time.
_JITTER = (0.7, 1.3)


def rotated(
    position: np.ndarray, velocity: np.ndarray, angles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the state after a standard Gaussian's own flow, for a time of `angles`."""
    cos, sin = np.cos(angles), np.sin(angles)
    return cos * position + sin * velocity, cos * velocity - sin * position


def leap(
    position: np.ndarray,
    velocity: np.ndarray,
    angles: np.ndarray,
    gradient: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the state one reversible, volume-preserving step on, given ∇ log p at any position."""
    position, velocity = rotated(position, velocity, angles / 2)
    return rotated(position, velocity + angles * (gradient(position) + position), angles / 2)


def half_square(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows) / 2


class Sampler:
    """Markov chains that can be run on for as long as is needed.

    Args:
        density: In coordinates in which it is near N(0, I), and finite at 0.
        shape: The numbers of chains and of dimensions.
        random: Fixes the draws.
        most_leaps: In one trajectory.

    Attributes:
        step, duration: The time of one leap, and the typical time of a trajectory.
        evaluations: Calls of `density` so far.
        divergences: Trajectories that blew up, after the warm-up.
        acceptances: The mean chance of acceptance in each transition after the warm-up.
    """

    def __init__(
        self,
        density: LogDensity,
        shape: tuple[int, int],
        random: np.random.Generator,
        *,
        most_leaps: int = 128,
    ) -> None:
        self._density, self._random, self._most_leaps = density, random, most_leaps
        self._centre, self._scale = np.zeros(shape[1]), np.ones(shape[1])
        self.step, self.duration = 0.5, math.pi / 2
        self.evaluations = self.divergences = 0
        self.acceptances: list[float] = []
        # Spread out, so that R-hat can tell. But no start is far less likely than a Gaussian draw.
        floor = self._evaluate(np.zeros(shape))[0] - 2 * shape[1] - 10
        self._points = random.standard_normal(shape)
        for factor in [0.5] * 30 + [0, 0]:
            self._logs, self._gradients = self._evaluate(self._points)
            if (likely := self._logs >= floor).all():
                break
            self._points[~likely] *= factor
        # If every start had to come far in, the density is much narrower than was thought.
        if 0 < (reach := math.sqrt(2 * half_square(self._points).max() / shape[1])) < 0.2:
            self._scale *= reach

    def warm_up(
        self, transitions: int, evaluations: float = math.inf, advance: Advance = lambda _: None
    ) -> None:
        """Tune the Gaussian, the step and the duration, until either limit is reached."""
        tuner, refits, first = _DualAveraging(self.step), list(_REFITS), self.evaluations
        points: list[np.ndarray] = []
        gradients: list[np.ndarray] = []
        rejections = np.zeros(len(self._points))
        for count in range(1, transitions + 1):
            # A chain may start where the density is far steeper than the others ever find it.
            before, stuck = self._points, rejections >= 3
            chances, diverged, inside = self._transition(0.5 ** (rejections - 2).clip(0, 20))
            rejections = np.where((self._points == before).all(axis=1), rejections + 1, 0)
            chances[stuck] = 0
            advance(1)
            # A trajectory that left the support says nothing about the step.
            if diverged.any() or inside.any():
                acceptance = 0.0 if diverged.any() else chances[inside].mean()
                self.step = tuner.update(acceptance, longest=_JITTER[1] * self.duration)
            done = max(count / transitions, (self.evaluations - first) / evaluations)
            if done >= 1:
                break
            # The first half of the draws may still remember the start.
            kept = min(count // 2 + 1, _REMEMBERED)
            points = [*points, self._points][-kept:]
            gradients = [*gradients, self._gradients][-kept:]
            if refit := bool(refits and done >= refits[0] and kept >= 4):
                self._refit(np.concatenate(points), np.concatenate(gradients))
                tuner, refits = _DualAveraging(tuner.average), refits[1:]
            if refit or (count % 5 == 0 and kept >= 4 and refits):
                # A Gaussian's widest direction is drawn afresh after a quarter of its period.
                self.duration = math.pi / 2 * (_widest(np.array(points) / self._scale) or 1)
        self.step = tuner.average

    def draw(
        self, count: int, evaluations: float = math.inf, advance: Advance = lambda _: None
    ) -> np.ndarray:
        """Return shape (chains, count, d), or fewer draws once `evaluations` more are spent."""
        draws: list[np.ndarray] = []
        last = self.evaluations + evaluations
        while len(draws) < count and (self.evaluations < last or not draws):
            # A short step now and then frees a chain from a steep corner.
            short = self._random.random(len(self._points)) < _SHORT_SHARE
            chances, diverged, _ = self._transition(np.where(short, 0.25, 1))
            advance(1)
            self.divergences += int(diverged.sum())
            self.acceptances.append(float(chances.mean()))
            draws.append(self._points)
        return np.stack(draws, axis=1)

    def _evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.evaluations += 1
        logs, gradients = self._density(points)
        return np.where(np.isfinite(logs), logs, -np.inf).astype(float), gradients

    @np.errstate(all="ignore")
    def _transition(self, shortening: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each chain's chance of moving, and whether it diverged and kept to the support."""
        chains = len(self._points)
        inside = np.ones(chains, bool)

        def gradient(position: np.ndarray) -> np.ndarray:
            logs, gradients = self._evaluate(self._centre + self._scale * position)
            gradients = self._scale * gradients
            if (usable := np.isfinite(logs + gradients.sum(axis=1))).all():
                return gradients
            inside[~usable] = False
            # Any function of the position keeps the move exact.
            return np.where(usable[:, None], gradients, -position)

        duration = self.duration * self._random.uniform(*_JITTER)
        leaps = min(math.ceil(duration / self.step), self._most_leaps)
        angles = min(self.step, duration / leaps) * self._random.uniform(0.9, 1.1, (chains, 1))
        angles *= shortening[:, None]
        position = (self._points - self._centre) / self._scale
        velocity = self._random.standard_normal(position.shape)
        kinetic = half_square(velocity)
        for _ in range(leaps):
            position, velocity = leap(position, velocity, angles, gradient)
        points = self._centre + self._scale * position
        logs, gradients = self._evaluate(points)
        heat = half_square(velocity) - kinetic
        error = heat + self._logs - logs
        diverged = ~(np.where(logs > -np.inf, error, heat) < _DIVERGENCE)
        chances = np.where(diverged, 0, np.exp(np.minimum(-error, 0)))
        accepted = self._random.random(chains) < chances
        self._points = np.where(accepted[:, None], points, self._points)
        self._gradients = np.where(accepted[:, None], gradients, self._gradients)
        self._logs = np.where(accepted, logs, self._logs)
        return chances, diverged, inside & (logs > -np.inf)

    def _refit(self, points: np.ndarray, gradients: np.ndarray) -> None:
        """Fit a Gaussian to the draws and their gradients, which is exact if the density is one."""
        spreads, slopes = points.std(axis=0), gradients.std(axis=0)
        if len(points) < 16 or not (spreads > 0).all() or not (slopes > 0).all():
            return
        logs = np.log(spreads / slopes) / 2
        # Among many dimensions, the noise in each one's own scale would cost more than it gains.
        own, noise = logs - logs.mean(), len(points) ** -0.5
        self._scale = np.exp(logs - own.clip(-noise, noise))
        self._centre = points.mean(axis=0) + self._scale**2 * gradients.mean(axis=0)


def _widest(draws: np.ndarray) -> float:
    """Return the largest standard deviation within chains, given shape (draws, chains, d).

    Half the draws choose the direction and the others measure it: in many dimensions, the first
    principal component of a few draws is mostly their noise.
    """
    rows = (draws - draws.mean(axis=0)).swapaxes(0, 1).reshape(-1, draws.shape[2])
    halves, variances = np.array_split(rows, 2), []
    for chooser, measured in (halves, halves[::-1]):
        direction = np.linalg.eigh(chooser @ chooser.T)[1][:, -1] @ chooser
        variances.append(np.mean((measured @ direction) ** 2) / (direction @ direction or 1))
    variance = max(float(np.mean(variances)), float(np.mean(rows**2)))
    return math.sqrt(variance * len(draws) / (len(draws) - 1))


class _DualAveraging:
    """Nesterov's scheme for the step, as in Hoffman and Gelman (2014)."""

    def __init__(self, step: float) -> None:
        self._anchor, self._log_average = math.log(step), math.log(step)
        self._count, self._shortfall = 0, 0.0

    @property
    def average(self) -> float:
        return math.exp(self._log_average)

    def update(self, acceptance: float, longest: float) -> float:
        """Return the next step to try."""
        self._count += 1
        self._shortfall += (_ACCEPTANCE - acceptance - self._shortfall) / (self._count + 10)
        log_step = self._anchor - math.sqrt(self._count) / 0.1 * self._shortfall
        log_step = min(log_step, math.log(longest))
        self._log_average += (log_step - self._log_average) * self._count**-0.75
        return math.exp(log_step)
