"""The ends of a profile-likelihood interval, for a parameter or for any function of θ.

The profile at g is the least misfit among the θ that give g. Its height z, the root of its rise
above the optimum, is nearly linear in g, and its slope comes free with each point. So Newton's
method finds an end in two or three searches, as long as each step stays on the same valley.
"""

import math
from dataclasses import dataclass

import numpy as np

from fisherscope.identification.functions import Function
from fisherscope.identification.scoring import Iterate, Scoring, Spring, damped_solver

# A fall in the misfit of a tenth of a standard error, squared.
NOTICEABLE = 0.01

# What one end may cost.
_SEARCHES, _STEPS = 50, 600
# The most points that a nearly quadratic profile takes.
_ORDINARY = 4
# Of z. The last Newton step is taken on trust, which squares this.
_CLOSE = 3e-3
# How far beyond its size a value is followed before a level profile counts as open.
_FAR = 10


class BetterFit(Exception):
    """A profile has passed below the supposed optimum, at `theta`."""

    def __init__(self, theta: np.ndarray) -> None:
        self.theta = theta


@dataclass(frozen=True, eq=False)
class End:
    """One end of an interval.

    Attributes:
        outcome: "closed" by the data; "open" up to infinity or a bound; "edge" of the values that
            the model or the function can take; or "lost", if the search gave up.
        path: The points visited, from the optimum outwards: value and z, shape (any, 2).
        undercuts: Whether one of them fits noticeably better than the optimum.
        powers: Each parameter follows the value to this power at the last of them, shape (d,).
        fits: At those of them that lie in the interval.
    """

    value: float
    outcome: str
    path: np.ndarray
    undercuts: bool
    powers: np.ndarray
    fits: tuple[Iterate, ...] = ()


@dataclass(frozen=True, eq=False)
class _Station:
    """A point of the profile. `place` is g, with the sign that makes it rise along the way.

    Attributes:
        rise: The misfit above the optimum.
        slope: Of `rise` in `place`.
        error: The standard error of g here.
        tangent: How θ moves with `place`.
        floor: The least size of g, however near to zero it is.
    """

    fit: Iterate
    place: float
    rise: float
    slope: float
    error: float
    tangent: np.ndarray
    floor: float

    @property
    def z(self) -> float:
        return math.sqrt(max(self.rise, 0))

    @property
    def steepness(self) -> float:
        """dz/dplace."""
        return self.slope / (2 * self.z) if self.z > 0.3 else 1 / self.error

    @property
    def reach(self) -> float:
        """The standard errors between here and zero."""
        return abs(self.place) / self.error

    @property
    def powers(self) -> np.ndarray:
        """d log θ / d log place."""
        return np.where(self.fit.theta, self.tangent * self.place / self.fit.theta, 0).clip(-8, 8)

    def is_as_steady_as(self, before: "_Station | None") -> bool:
        """Whether the standard error has kept its size, as it does where the model is linear."""
        return before is not None and 0.8 < before.error / self.error < 1.25

    def step_to(self, z: float) -> float:
        """Return the step that Newton's method takes towards this height."""
        if self.z > 0.3:
            return (z - self.z) / self.steepness if self.slope > 0 else math.inf
        # The root of the rise has a corner at zero, so there the rise itself is extrapolated.
        half = max(self.slope, 0) / 2
        climb = half + math.sqrt(half * half + (z * z - self.rise) / self.error / self.error)
        return (z * z - self.rise) / climb if climb > 0 else math.inf


class Walk:
    """Follows one side of a profile from the optimum up to the height `critical`.

    Args:
        sign: -1 for the lower end, and 1 for the upper.
        strict: Whether to raise `BetterFit`.
    """

    def __init__(
        self,
        scoring: Scoring,
        optimum: Iterate,
        function: Function,
        sign: int,
        critical: float,
        *,
        strict: bool = True,
    ) -> None:
        self._scoring, self._optimum, self._function = scoring, optimum, function
        self._sign, self._critical, self._strict = sign, critical, strict
        bounds = scoring.upper if sign > 0 else scoring.lower
        self._bound = math.inf if function.index is None else sign * bounds[function.index]
        self._noticeable = max(NOTICEABLE, 2 * scoring.jitter)
        self._start = self._station(optimum)
        self._visited = [self._start]

    def end(self, through: Iterate | None = None) -> End:
        """Return the end, in the valley of `through` if that is given."""
        first = self._start
        if through is not None:
            guess = self._station(through)
            first = self._search(guess.place + 1e-3 * abs(guess.place - first.place), guess, guess)[
                0
            ]
            if not (first.z < self._critical and first.place > self._start.place):
                return self._finish(self._start.place, "closed")
            self._visited.append(first)
        found = self._followed(first)
        # A walk that was long, or went downhill, may have stepped over a deeper valley.
        inner = [one for one in self._visited[1:] if one.z < self._critical + 0.1]
        suspects = [one for one in inner if one.slope * one.error < -0.1][:1]
        if found.outcome == "closed" and len(self._visited) > _ORDINARY:
            suspects += inner[-1:]
        for station in suspects if self._strict else ():
            self._compare(self._scoring.minimum(station.fit.theta[None], sizes=station.fit.sizes))
        return found

    def _compare(self, fit: Iterate) -> None:
        if self._strict and fit.value < self._optimum.value - self._noticeable:
            raise BetterFit(fit.theta)

    def _followed(self, first: _Station) -> End:
        inside = latest = first
        before: _Station | None = None
        outside: _Station | None = None
        leap, close = 0.0, min(max(_CLOSE, self._scoring.jitter), 0.07)
        limit = self._scoring.taken + _STEPS
        for _ in range(_SEARCHES):
            step = latest.step_to(self._critical)
            if before and latest is inside and 0.3 < before.z < inside.z:
                # Where the slope has promised too much, the last step is the better guide.
                left = (self._critical - inside.z) / (inside.z - before.z)
                step = max(step, left * (inside.place - before.place)) if left > 0.5 else step
            newton, travelled = latest.place + step, latest.place - self._start.place
            if abs(latest.z - self._critical) < close and abs(step) < 3 * close * travelled:
                return self._closed(newton, latest)
            if outside is None:
                if inside.place >= self._bound or self._levels_off_far_out(before, inside):
                    return self._finish(self._bound, "open")
                if self._ends_at_zero(before, inside, newton):
                    return self._finish(0.0, "open" if self._bound == 0 else "edge")
                target = min(newton, self._furthest(before, inside))
            else:
                width = outside.place - inside.place
                if newton >= outside.place and latest is inside and width < leap / 4:
                    # The search there may have started too far away to find the valley.
                    self._visited.remove(outside)
                    target, outside = outside.place, None
                elif width < close / 30 * min(travelled, abs(outside.place)):
                    return self._closed(outside.place, outside)
                else:
                    target = _between(inside.place, outside.place, newton)
            if self._scoring.taken > limit:
                break
            nearer = outside is latest and latest.z - self._critical < self._critical - inside.z
            latest, target = self._step(target, latest if nearer else inside, inside)
            self._visited.append(latest)
            if latest.z >= self._critical:
                leap = latest.place - inside.place if outside is None else leap
                outside = latest
                continue
            stuck = latest.place - inside.place < 0.01 * (target - inside.place)
            if stuck and not outside and latest.z < inside.z + 0.01 and latest.place < self._bound:
                return self._edge(latest, target)
            before, inside = inside, latest
        return self._finish(self._bound if outside is None else outside.place, "lost")

    def _furthest(self, before: _Station | None, here: _Station) -> float:
        """Return how far the next step may go.

        Zero is where models have poles, beyond which lies another valley, so it is crossed only
        once the standard error has stopped changing, and no other parameter is running away.
        """
        steady = here.is_as_steady_as(before)
        diverges = bool((here.powers < -0.5).any()) and here.place < 1e-3 * self._start.place
        if here.place < -0.01 * here.floor and (diverges or not steady):
            return here.place * min(max(here.place / self._start.place, 0.02), 1 / 3)
        size = max(abs(here.place), here.floor, here.place - self._start.place)
        return here.place + (100 if steady else 3) * size

    def _levels_off_far_out(self, before: _Station | None, here: _Station) -> bool:
        start = self._start
        if before is None or here.place < _FAR * max(abs(start.place), start.floor):
            return False
        fading = here.error >= 1.5 * before.error and here.reach <= max(before.reach, 0.1)
        # A rough model's slope is noisier than the rise between two points.
        climb = (here.rise - before.rise) / math.log(here.place / abs(before.place or 1e-300))
        return fading and (self._is_level(here) or self._critical**2 - here.rise > 10 * climb)

    def _ends_at_zero(self, before: _Station | None, here: _Station, newton: float) -> bool:
        """Whether the profile runs to zero below the height, and cannot go on through it."""
        if not self._start.place < here.place < 0:
            return False
        # As in a·(1 - exp(-kt)), where k = 0 is reached only as a runs to infinity.
        grown = np.abs(here.fit.theta) > 10 * self._start.fit.sizes
        runs_away = (grown & (here.powers < -0.5)).any()
        if runs_away and here.is_as_steady_as(before) and newton > -3 * here.place:
            return True
        # An optimum on a plateau far out says nothing about what is near to zero.
        near = 1e-4 if self._start.reach > 0.01 else 1e-14
        return near * self._start.place < here.place < -0.01 * here.floor and self._is_level(here)

    def _is_level(self, here: _Station) -> bool:
        """Whether the height is out of reach, if the climb per factor e goes on fading."""
        return self._critical**2 - here.rise > 10 * here.slope * abs(here.place)

    def _step(self, target: float, origin: _Station, inside: _Station) -> tuple[_Station, float]:
        """Return the station at the target, or at a nearer one if the search changed valleys."""
        for last in (False, False, True):
            found, strayed = self._search(target, origin, inside)
            # Where a valley runs off to infinity the guesses fail too, but the error grows.
            regular = found.fit.settled and found.error < origin.error / 2
            if last or not (strayed and regular and origin is inside):
                break
            target = _between(origin.place, target, math.nan)
        return found, target

    def _search(self, target: float, origin: _Station, inside: _Station) -> tuple[_Station, bool]:
        """Return the station at the target, and whether it is far from every guess."""
        step, theta = target - origin.place, origin.fit.theta
        starts = [inside.fit.theta, theta + step * origin.tangent]
        if origin.place * target > 0:
            # Valleys that run to zero or to infinity are power laws.
            starts.append(theta * (target / origin.place) ** origin.powers)
        scale = max(abs(step), 0.1 * min(abs(target), target - self._start.place))
        slack = 0.03 * min(scale, 1 / origin.steepness if origin.steepness > 0 else math.inf)
        slack = max(slack, 1e-3 * abs(step), 1e-14 * abs(target))
        # The spring gives way in proportion to the slope.
        aim = target + max(origin.slope, 0) * slack**2 / 2
        spring = Spring(self._function, self._sign * aim, slack)
        fit = self._scoring.minimum(np.array(starts), spring, origin.fit.sizes)
        self._compare(fit)
        guesses = np.array(starts)
        sizes = np.maximum(np.minimum(np.abs(guesses), np.abs(fit.theta)), origin.fit.sizes)
        return self._station(fit), bool((np.abs(fit.theta - guesses) > sizes).any(axis=1).all())

    def _station(self, fit: Iterate) -> _Station:
        scoring, sizes = self._scoring, fit.sizes
        gradient = self._sign * self._function.gradient(fit.theta, scoring.steps(fit.theta, sizes))
        moving = ~scoring.pinned(fit.theta, fit.descent)
        if not gradient[moving].any():
            moving |= gradient != 0
        units = sizes * moving
        tangent = units * damped_solver(fit.upper * units, scoring.least_damping)(gradient * units)
        tangent = np.nan_to_num(tangent / (tangent @ gradient), posinf=0, neginf=0)
        return _Station(
            fit,
            place=self._sign * self._function.call(fit.theta),
            rise=fit.value - self._optimum.value,
            slope=-2 * fit.descent @ tangent,
            error=1 / np.linalg.norm(fit.upper @ tangent),
            tangent=tangent,
            floor=np.abs(gradient) @ fit.floors,
        )

    def _closed(self, place: float, station: _Station) -> End:
        if place >= self._bound:
            return self._finish(self._bound, "open")
        return self._finish(place, "closed" if station.fit.settled else "lost")

    def _edge(self, station: _Station, target: float) -> End:
        """Return the end at a station from which a search could not move towards the target."""
        if abs(station.place) < 1e-3 * abs(self._start.place):
            return self._finish(0.0, "edge")
        if station.place > 3 * abs(self._start.place) > 0 and self._function.index is not None:
            # So far out, a model fails because its solver or float64 does.
            return self._finish(self._bound, "open" if self._is_level(station) else "lost")
        if (index := self._function.index) is not None:
            misfit, beyond = self._scoring.misfit, station.fit.theta.copy()
            beyond[index] = self._sign * min(target, self._bound)
            if np.isfinite(misfit.values(misfit.response.outputs(beyond[None]))):
                return self._finish(self._bound, "lost")
        return self._finish(station.place, "edge")

    def _finish(self, place: float, outcome: str) -> End:
        stations = sorted(self._visited, key=lambda station: station.place)
        path = np.array([(self._sign * one.place, one.z) for one in stations])
        undercuts = any(one.rise < -self._noticeable for one in stations)
        fits = tuple(one.fit for one in stations if one.z < self._critical + 0.1)
        value = float(self._sign * place) + 0.0
        return End(value, outcome, path, undercuts, stations[-1].powers, fits)


def _between(low: float, high: float, guess: float) -> float:
    """Return the guess if it lies well inside, or else the middle, by ratio if that is large."""
    if low + 1e-3 * (high - low) < guess < high:
        return guess
    if low * high > 0 and not 0.1 < low / high < 10:
        return math.copysign(math.sqrt(low * high), low)
    return (low + high) / 2
