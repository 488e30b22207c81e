"""From a model and its data to a verdict on each parameter."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import counted
from fisherscope.fisher.exact.factor import Factor, column_lengths
from fisherscope.fisher.sources.base import Source
from fisherscope.identification.combinations import Expression, Terms
from fisherscope.identification.directions import Directions
from fisherscope.identification.functions import Function
from fisherscope.identification.intervals import Profile, Profiler, too_faint
from fisherscope.identification.observations import Observations
from fisherscope.identification.precision import Z, critical_value, rows_needed
from fisherscope.identification.profiles import NOTICEABLE
from fisherscope.identification.quantity import Quantity
from fisherscope.identification.structure import NEAR_FLOOR, in_doubt, near_floor, structure_of

# Of the parameters times the rows. Beyond it, moving each parameter on its own takes too long.
_SCREENED_ENTRIES = 5e7


@dataclass(frozen=True, eq=False)
class Inquiry:
    """What was asked.

    Attributes:
        profiled: The parameters to profile.
        others: Yields the model on other inputs. None if it has no inputs.
        derived: Functions of θ that the fit itself names.
        held: The values of the model's other parameters.
    """

    observations: Observations
    names: Sequence[str]
    profiled: Sequence[int]
    others: Callable[[], Iterable[Source]] | None
    derived: Mapping[str, Callable[[np.ndarray], float]]
    held: Mapping[str, float]


class Study:
    """Answers an inquiry when it is made, and stays able to judge further functions of θ.

    Attributes:
        factor: Of the Jacobian at θ and the nominal noise.
        noise: The ratio of the noise to the nominal one.
        freedom: Of the noise, infinite if it is known.
        causes: Why each parameter is free, as in `Quantity.reason`, or "".
        idle: In the same words, how widely each has no effect at all.
        faint: Whether each can move ever further unseen, where that was examined.
        information: n·tr F.
        directions: The weakest first.
        profiles: By expression.
        ratios: Products of two parameters that are determined along an open profile.
        gain: How far the misfit could fall: as found by a search, or else by the score test.
    """

    @np.errstate(all="ignore")
    def __init__(self, inquiry: Inquiry) -> None:
        self.inquiry, observations, names = inquiry, inquiry.observations, inquiry.names
        self.response = response = observations.response
        self.theta = theta = response.theta
        rows = response.rows(theta)
        self.factor, self.warnings = rows.factor(), rows.warnings
        if observations.covariance is not None:
            self.factor = self.factor.with_covariance(observations.covariance)
        self._lengths = column_lengths(rows.matrix)
        self.freedom = _freedom(observations, self.factor.rank)
        self.critical = critical_value(self.freedom)
        self.profiler = None
        if observations.misfit is not None:
            self.profiler = Profiler(
                *(observations.misfit, theta, self._lengths, self.factor),
                freedom=self.freedom,
                estimates_noise=observations.residuals is not None,
            )
        self.structure = structure_of(response, theta, self.factor, inquiry.others)
        self.causes = self.structure.causes(lambda _, factor: factor.free).astype(object)
        self.idle = self.structure.causes(lambda _, factor: factor.idle).astype(object)

        combined = {one.text(names): one.function for one in self.structure.expressions}
        derived = {name: Function(call) for name, call in inquiry.derived.items()}
        slopes = {name: self._slope(one) for name, one in (combined | derived).items()}
        asked = {
            names[i]: Function.parameter(i, len(theta))
            for i in inquiry.profiled
            if not self._flat(i)
        }
        if len(inquiry.profiled) == len(theta):
            asked |= {k: f for k, f in (combined | derived).items() if _has_profile(*slopes[k])}
        self.profiles = self.profiler.profiles(asked) if self.profiler and asked else {}
        for i in inquiry.profiled:
            ends = self.profiles.get(names[i], ())
            if self.idle[i] and any(end.outcome == "closed" for end in ends):
                # It has an effect further off than the points that were tried.
                self.causes[i] = self.idle[i] = "values"
        self.noise = self.profiler.noise if self.profiler else 1.0
        self.information = float(np.square(self._lengths / self.noise).sum())
        self.directions = Directions(self.factor, self.noise, names)
        self.gain = self._gain()
        self.faint = self._shaky = np.zeros(len(theta), bool)
        if near_floor(self.factor):
            self._shaky = Factor.of(rows.matrix, NEAR_FLOOR * rows.errors).free
        affordable = len(theta) * response.source.rows <= _SCREENED_ENTRIES
        if len(inquiry.profiled) < len(theta) and affordable:
            self.faint = too_faint(response, self._lengths * ~self.factor.idle, self.noise)

        self._errors = np.where(self.causes == "", self.factor.standard_errors(), np.inf)
        self.parameters = {
            name: self._parameter(i, self.profiles.get(name)) for i, name in enumerate(names)
        }
        judged = {
            name: self._derived(name, one, *slopes[name], self.profiles.get(name))
            for name, one in (combined | derived).items()
        }
        self.parameters |= {name: judged[name] for name in derived}
        self.combinations = tuple(judged[name] for name in combined)
        self.ratios = tuple(self._ratios())

    @property
    def rough(self) -> bool:
        """Whether the derivatives' error leaves the rank in doubt."""
        return in_doubt(self.factor)

    @property
    def sd(self) -> float | None:
        nominal = self.inquiry.observations.sd
        return None if nominal is None else nominal * self.noise

    @property
    def optimum(self) -> np.ndarray | None:
        """The best fit that a search found, if it is noticeably better than θ."""
        found = self.profiler is not None and self.profiles and self.gain > NOTICEABLE
        return self.profiler.best if self.profiler and found else None

    def rows_needed(self, quantities: Sequence[Quantity], wanted: Sequence[float]) -> np.ndarray:
        """Return the observations that would give each quantity its wanted half-width."""
        source, observations = self.response.source, self.inquiry.observations
        values = self.factor.rank + (observations.residuals is not None)
        least = max(1, math.ceil(values * source.observations / source.rows))
        half_widths = [Z * one.standard_error for one in quantities]
        return rows_needed(observations.count, half_widths, wanted, least)

    @np.errstate(all="ignore")
    def parameter(self, index: int) -> Quantity:
        """Return a parameter with its profile, if y allows one."""
        profile = self.profiles.get(self.inquiry.names[index])
        if profile is None and self.profiler and not self._flat(index):
            profile = self.profiler.profile(Function.parameter(index, len(self.theta)))
        return self._parameter(index, profile)

    @np.errstate(all="ignore")
    def quantity(self, name: str, function: Function, *, profile: bool) -> Quantity:
        slope, cause = self._slope(function)
        if not (cause or (slope[0].any() and np.isfinite(slope[0]).all())):
            raise InputError(
                f"{name} has no slope at these parameters, or an infinite one, so it has no "
                "standard error. Ask for a function that changes steadily there."
            )
        wanted = profile and _has_profile(slope, cause)
        found = self.profiler.profile(function) if self.profiler and wanted else None
        return self._derived(name, function, slope, cause, found)

    def _ratios(self) -> Iterator[Quantity]:
        """Yield what stays put towards an open end, as V/K does where nothing saturates."""
        names, paired = self.inquiry.names, set[int]()
        loose = [i for i in self.inquiry.profiled if self.parameters[names[i]].reason == "open"]
        for leader, follower in permutations(loose[::-1], 2):
            for end in self.profiles[names[leader]]:
                power = end.powers[follower]
                unit = math.isinf(end.value) and abs(abs(power) - 1) < 0.05
                if unit and not paired & {leader, follower}:
                    terms = Terms(np.array([follower, leader]), np.eye(2), np.ones(2, bool))
                    ratio = Expression(terms, np.array([1, -np.sign(power)]))
                    found = self.quantity(ratio.text(names), ratio.function, profile=True)
                    if found.determined:
                        paired |= {leader, follower}
                        yield found

    def _flat(self, index: int) -> bool:
        """Whether a null direction through the parameter goes on, so that no profile is needed."""
        # A rate too fast to see is idle at all values nearby, and yet it has a lower end.
        may_revive = self.idle[index] not in ("", "never") and self.theta[index] != 0
        return self.causes[index] not in ("", "values") and not may_revive

    def _slope(self, function: Function) -> tuple[tuple[np.ndarray, float], str]:
        """Return the gradient with its relative error, and why the function is free, if it is."""
        found = {}

        def is_free(theta: np.ndarray, factor: Factor) -> np.ndarray:
            if (key := theta.tobytes()) not in found:
                both = function.measured_gradient(theta, self.response.lower, self.response.upper)
                sizes = column_lengths((both / factor.scales).T)
                least = min(1e-10 + 30 * factor.floor, 1e-4)
                found[key] = both[0], least + np.nan_to_num(4 * sizes[1] / sizes[0])
            gradient, slack = found[key]
            return np.isfinite(gradient).all() & ~factor.determines(gradient[None], slack)

        cause = str(self.structure.causes(is_free)[0])
        return found[self.theta.tobytes()], cause

    def _gain(self) -> float:
        if self.profiler is None:
            return 0.0
        if self.profiles:
            return self.profiler.gain
        descent, response = self.profiler.misfit.descent(self.theta), self.response
        descent = np.where(self.theta <= response.lower, descent.clip(0), descent)
        descent = np.where(self.theta >= response.upper, descent.clip(None, 0), descent)
        return float(np.square(descent @ self.factor.root * self.noise).sum())

    def _parameter(self, index: int, profile: Profile | None) -> Quantity:
        response = self.response
        found = self._judged(
            *(self.inquiry.names[index], float(self.theta[index]), float(self._errors[index])),
            *(str(self.causes[index]), bool(self.faint[index]), profile),
            (float(response.lower[index]), float(response.upper[index])),
        )
        shaky = found.determined and self._shaky[index]
        return replace(found, determined=False, reason="rough") if shaky else found

    def _derived(
        self,
        name: str,
        function: Function,
        slope: tuple[np.ndarray, float],
        cause: str,
        profile: Profile | None,
    ) -> Quantity:
        gradient, slack = slope
        error = math.inf if cause else float(self.factor.standard_errors(gradient[None], slack)[0])
        faint = bool(gradient.any() and self.faint[gradient != 0].all())
        value = function.call(self.theta)
        return self._judged(name, value, error, cause, faint, profile, (-math.inf, math.inf))

    def _judged(
        self,
        name: str,
        value: float,
        error: float,
        cause: str,
        faint: bool,
        profile: Profile | None,
        bounds: tuple[float, float],
    ) -> Quantity:
        error *= self.noise
        if profile is None:
            half = self.critical * error
            lower, upper = max(value - half, bounds[0]), min(value + half, bounds[1])
            closed = bounds[0] < lower and upper < bounds[1]
            reason = cause or ("open" if not closed else "faint" if faint else "")
        else:
            lower, upper, outcomes = (
                profile[0].value,
                profile[1].value,
                {e.outcome for e in profile},
            )
            reason = "" if outcomes == {"closed"} else cause or "open"
            reason = "lost" if outcomes - {"closed"} == {"lost"} else reason
        return Quantity(name, value, error, lower, upper, not reason, reason, profile is not None)


def _has_profile(slope: tuple[np.ndarray, float], cause: str) -> bool:
    """Whether a function changes with θ, and not along a null direction that goes on."""
    return cause in ("", "values") and bool(slope[0].any())


def _freedom(observations: Observations, rank: int) -> float:
    if observations.residuals is None:
        return observations.freedom
    if observations.residuals <= rank:
        raise InputError(
            f"The model can pass through all {counted(observations.residuals, 'value')} of y, so "
            "none is left to estimate the noise from. Pass the noise of a measurement as sd=."
        )
    return observations.residuals - rank
