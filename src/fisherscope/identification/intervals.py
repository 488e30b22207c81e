"""Intervals around an optimum: by profiles, or from standard errors where those can be trusted."""

import math
from collections.abc import Mapping

import numpy as np

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.execution import progress
from fisherscope.fisher.exact.factor import Factor
from fisherscope.identification.functions import Function
from fisherscope.identification.misfit import Misfit, SquaredError
from fisherscope.identification.precision import Z, critical_value
from fisherscope.identification.profiles import NOTICEABLE, BetterFit, End, Walk
from fisherscope.identification.response import Response
from fisherscope.identification.scoring import Iterate, Scoring

Profile = tuple[End, End]

_RESTARTS, _DESCENTS = 4, 6
_RUNGS = 30


class Profiler:
    """The best fit to y that can be found from θ, and profiles around it.

    Args:
        misfit: At the nominal noise.
        theta: The parameters that were passed.
        lengths: Of the Jacobian's columns there, at the nominal noise.
        factor: Of that Jacobian.
        freedom: The degrees of freedom of the noise, infinite if it is known.
        estimates_noise: Whether the noise is to be taken from the residuals.

    Attributes:
        noise: The ratio of the noise to the nominal one.
        best: The best parameters so far.
        strayed: Whether a profile, and not the first descent, led to them.
        unsettled: Whether better fits were still being found when the search ended.
    """

    def __init__(
        self,
        misfit: Misfit,
        theta: np.ndarray,
        lengths: np.ndarray,
        factor: Factor,
        *,
        freedom: float,
        estimates_noise: bool,
    ) -> None:
        self._nominal, self._lengths, self._factor = misfit, lengths, factor
        self._freedom, self._estimates_noise, self._theta = freedom, estimates_noise, theta
        self.best, self.noise, self.misfit = theta, 1.0, misfit
        self.strayed = self.unsettled = False
        self._passed = self._nominal_value(theta)
        if math.isinf(self._passed):
            raise InputError(
                "At these parameters the model gives y a likelihood of zero. Check y, or fit again."
            )
        self._rescale()
        self._scoring: Scoring | None = None
        self._accepted: list[Iterate] = []

    @property
    def gain(self) -> float:
        """How far the misfit at `best` lies below that at the parameters that were passed."""
        return (self._passed - self._nominal_value(self.best)) / self.noise**2

    def profiles(self, functions: Mapping[str, Function]) -> dict[str, Profile]:
        """Return each function's profile, starting over whenever one finds a better fit."""
        found: dict[str, Profile] = {}
        for left in reversed(range(_RESTARTS)):
            if not self._descend():
                self.unsettled = True
                return {name: self._unknown(function) for name, function in functions.items()}
            try:
                found = self._each(functions, strict=left > 0)
                break
            except BetterFit as better:
                self.best, self.strayed = better.theta, True
        self.unsettled = any(end.undercuts for ends in found.values() for end in ends)
        return found

    def profile(self, function: Function) -> Profile:
        """Return one more profile around the best fit so far."""
        if self._scoring is None:
            self._descend()
        lower, upper = (self._walk(function, sign, strict=False).end() for sign in (-1, 1))
        return self._widened(function, (lower, upper), strict=False)

    def _each(self, functions: Mapping[str, Function], *, strict: bool) -> dict[str, Profile]:
        found = {}
        for name, function in progress.track(functions.items(), "Profiles", len(functions)):
            lower, upper = (self._walk(function, sign, strict=strict).end() for sign in (-1, 1))
            found[name] = lower, upper
        self._accepted = [fit for ends in found.values() for end in ends for fit in end.fits]
        return {name: self._widened(functions[name], found[name], strict=strict) for name in found}

    def _walk(self, function: Function, sign: int, *, strict: bool) -> Walk:
        assert self._scoring is not None
        critical = critical_value(self._freedom)
        return Walk(self._scoring, self._optimum, function, sign, critical, strict=strict)

    def _widened(self, function: Function, profile: Profile, *, strict: bool) -> Profile:
        """Follow other valleys that the profiles found, where they may lead beyond an end.

        One does if it holds a point beyond that end, or revives a parameter that is dormant there.
        """
        values = np.array([function.call(fit.theta) for fit in self._accepted])
        centre, ends = function.call(self._optimum.theta), list(profile)
        for side, (sign, end) in enumerate(zip((-1, 1), profile, strict=True)):
            if end.outcome != "closed":
                continue
            reach = (values - centre) / (end.value - centre)
            leads = reach > 1.02
            if (dormant := end.fits[-1].dormant).any():
                revived = [(dormant & ~fit.dormant).any() for fit in self._accepted]
                leads |= (reach > 0) & np.array(revived, bool)
            if leads.any():
                through = self._accepted[int(np.where(leads, reach, 0).argmax())]
                other = self._walk(function, sign, strict=strict).end(through)
                ends[side] = other if sign * other.value > sign * end.value else end
        return ends[0], ends[1]

    def _unknown(self, function: Function) -> Profile:
        response, index = self.misfit.response, function.index
        ends = (
            (-math.inf, math.inf)
            if index is None
            else (response.lower[index], response.upper[index])
        )
        path = np.array([[function.call(self.best), 0]])
        lower, upper = (End(float(end), "lost", path, False, 0 * self.best) for end in ends)
        return lower, upper

    def _descend(self) -> bool:
        """Move `best` to the nearest optimum, and return whether one was reached."""
        # A search settles in units of the noise, whose estimate falls with the residuals.
        for _ in range(_DESCENTS):
            self._rescale()
            lengths = self._lengths / self.noise
            self._scoring = Scoring(self.misfit, self.best, lengths, self._factor)
            self._optimum = self._scoring.minimum(self.best[None])
            fall = self._nominal_value(self.best) / self.noise**2 - self._optimum.value
            moved, self.best = (self._optimum.theta != self.best).any(), self._optimum.theta
            if not moved:
                return True
        return self._optimum.settled or fall < NOTICEABLE

    def _rescale(self) -> None:
        if not self._estimates_noise:
            return
        assert isinstance(self._nominal, SquaredError)
        self.noise = math.sqrt(self._nominal_value(self.best) / self._freedom)
        if self.noise <= 1e-15 * np.abs(self._nominal.y * self._nominal.precisions).max():
            raise InputError(
                "The model fits y exactly, so y says nothing about the noise. Pass the noise of a "
                "measurement as sd=."
            )
        self.misfit = self._nominal.with_noise(self.noise)

    def _nominal_value(self, theta: np.ndarray) -> float:
        return float(self._nominal.values(self._nominal.response.outputs(theta[None]))[0])


def too_faint(response: Response, lengths: np.ndarray, noise: float) -> np.ndarray:
    """Return whether each parameter can move ever further, one way, unseen above the noise.

    A standard error assumes that the outputs keep changing at their present rate. A rotation's
    come round again and a saturated unit's stop, and then no interval is closed, however finite
    the standard error. Moving one parameter alone changes the outputs more than its profile does.
    """
    theta = response.theta
    faint, reach = np.zeros(len(theta), bool), Z * noise / lengths
    try:
        here = response.outputs(theta[None])
    except UnsupportedError:  # A quantum state has no outputs, but its parameters are angles.
        return (lengths > 0) & (reach > math.pi)
    suspects = np.flatnonzero((lengths > 0) & (reach > 0.05 * np.minimum(np.abs(theta), 1)))
    size = max(1, 2**22 // (here.size + len(theta)))
    for start in progress.track(range(0, len(suspects), size), "Large moves"):
        for sign in (-1, 1):
            live = suspects[start : start + size]
            steps = sign * np.minimum(1.5 * reach[live], np.maximum(np.abs(theta[live]), 1))
            seen = np.zeros(len(live))
            for _ in range(_RUNGS):
                points = np.tile(theta, (len(live), 1))
                points[np.arange(len(live)), live] += steps
                moved = response.outputs(points.clip(response.lower, response.upper))
                distances = response.distances(here, moved) / noise
                below, growing = distances < Z, distances > 1.1 * seen
                faint[live[below & ~growing]] = True
                live, steps, seen = (part[below & growing] for part in (live, 2 * steps, distances))
                if not len(live):
                    break
    return faint
