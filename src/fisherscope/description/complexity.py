"""COMP_n of one model, by Rissanen's approximation or by Shtarkov's sum."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import TooLargeError, UnsupportedError
from fisherscope.core.phrases import number
from fisherscope.description.extent import Extent
from fisherscope.description.likelihood import gaussian_family
from fisherscope.description.sampler import VolumeSampler
from fisherscope.description.shtarkov import ShtarkovSum, shtarkov_sum
from fisherscope.description.trials import RepeatedTrials, distinct_trials
from fisherscope.description.volume import (
    Volume,
    default_evaluations,
    fisher_volume,
    require_rank,
)
from fisherscope.dimension.effort import Effort
from fisherscope.dimension.formula import shaped
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import Engine

# In nats: a factor of e in the number of distributions that the model can tell apart.
_LARGE_REMAINDER = 1.0
_AGREED = (
    "Two independent searches agreed on the best fit to every sample, so the value is COMP_n "
    "unless both missed a narrow peak. No search proves that, so the upper end is a free "
    "multinomial's."
)
_DISAGREED = (
    "Searches disagreed on the best fit to some samples, so the value may be low. The upper end "
    "is a free multinomial's. Try another seed, or a smaller domain."
)
_MOST_PARAMETERS, _MOST_SEARCHED = 1000, 100
_NETWORK = (
    "The model has several layers of weights. Hidden units can be swapped, or switched off, with "
    "no change in the predictions, which breaks the regularity that the approximation assumes. "
    "fs.effective_dimension does not assume it."
)


@dataclass(frozen=True, repr=False, eq=False)
class ParametricComplexity:
    """COMP_n at one or several n. The public `Complexity` describes its fields."""

    n: Any
    value: Any
    lower: Any
    upper: Any
    kind: str
    remainder: Any
    log_volume: float | None
    d: int
    domain: str
    method: str
    evaluations: int
    tolerance: float | None
    seed: int
    warnings: tuple[str, ...]


def rissanen_complexity(
    engine: Engine,
    domain: Box | Ball,
    sizes: np.ndarray,
    effort: Effort,
    runner: Runner,
    noise: tuple[float, float] | None,
    repeats: np.ndarray | None = None,
) -> ParametricComplexity:
    """Return the approximation at each of `sizes`, with each input counted `repeats` times."""
    experiment, tolerance = RepeatedTrials(engine, repeats), effort.integral_tolerance
    with effort.integrating(default_evaluations(experiment)) as budget:
        sampler = VolumeSampler(experiment, Extent(domain, engine), engine.seed, budget, runner)
        volume = fisher_volume(sampler, tolerance or 0.0)
    if noise is not None and (family := gaussian_family(engine)):
        own, outputs = family.sd, engine.rows // engine.inputs
        volume = _with_noise(volume, *noise, own=own, outputs=outputs)
    warnings = _warnings(engine, volume, tolerance)
    term = volume.d / 2 * (np.log(sizes) - math.log(2 * math.pi))
    left_out = _remainder(volume, sizes)
    if (poor := (left_out > _LARGE_REMAINDER) | (term + volume.upper < 0)).any():
        at = np.where(poor, sizes, 0).argmax()
        cause = f"it leaves out roughly {left_out.flat[at]:.2g} nats"
        if left_out.flat[at] <= _LARGE_REMAINDER:
            cause = "it is negative, which COMP_n never is"
        warnings.append(
            f"n={number(sizes.flat[at])} is too small for the approximation over this domain: "
            f"{cause}. For a small discrete model, use fs.exact_complexity."
        )
    return ParametricComplexity(
        n=shaped(sizes, sizes),
        value=shaped(term + volume.value, sizes),
        lower=shaped(term + volume.lower, sizes),
        upper=shaped(term + volume.upper, sizes),
        kind="estimate" if volume.doubt else "interval",
        remainder=shaped(left_out, sizes),
        log_volume=volume.value,
        d=volume.d,
        domain=repr(domain),
        method=volume.method,
        evaluations=budget.spent,
        tolerance=tolerance,
        seed=engine.seed,
        warnings=tuple(warnings),
    )


def shtarkov_complexity(
    engine: Engine, domain: Box | Ball, sizes: np.ndarray, repeats: np.ndarray | None = None
) -> tuple[ParametricComplexity, list[ShtarkovSum]]:
    """Return the result and the sums at `sizes`, with each input counted `repeats` times."""
    counts = [whole_number("n", each) for each in sizes.ravel().tolist()]
    trials, extent = distinct_trials(engine, repeats), Extent(domain, engine)
    if trials is None:
        raise UnsupportedError("The exact sum needs inputs of one shape. Pass X as an array.")
    sums = [shtarkov_sum(engine, trials, extent, each, engine.seed) for each in counts]
    exact = all(each.is_proved for each in sums)
    values, warnings = shaped([each.value for each in sums], sizes), list(engine.source.warnings)
    if not exact:
        warnings.append(_AGREED if all(each.is_confirmed for each in sums) else _DISAGREED)
    result = ParametricComplexity(
        n=shaped(sizes, sizes),
        value=values,
        lower=values,
        upper=shaped([each.upper for each in sums], sizes),
        kind="exact" if exact else "bounds",
        remainder=shaped(np.zeros_like(sizes), sizes),
        log_volume=None,
        d=engine.d,
        domain=repr(domain),
        method="the sum over all samples",
        evaluations=sum(each.tables for each in sums),
        tolerance=None,
        seed=engine.seed,
        warnings=tuple(warnings),
    )
    return result, sums


def require_small(engine: Engine, *, exact: bool) -> None:
    """Refuse, from its sizes alone, a model that is beyond the exact sum or the integral."""
    if exact:
        if engine.d > _MOST_SEARCHED:
            raise TooLargeError(
                f"The model has {engine.d:,} parameters, and the exact sum, which searches them "
                f"all for every sample, is limited to {_MOST_SEARCHED}. Select fewer with "
                "params=, or use fs.effective_dimension."
            )
        return
    if engine.sampled:
        raise UnsupportedError(
            "The labels are sampled, which leaves det F unknown. Use fs.effective_dimension."
        )
    require_rank(engine.rows, engine.d)
    if engine.d > _MOST_PARAMETERS:
        raise TooLargeError(
            f"The model has {engine.d:,} parameters, and the integral of sqrt det F is limited to "
            f"{_MOST_PARAMETERS:,}. Select fewer with params=, or use fs.effective_dimension: the "
            "effective dimension also serves large and singular models."
        )


def _warnings(engine: Engine, volume: Volume, tolerance: float | None) -> list[str]:
    said = list(engine.source.warnings)
    if volume.doubt:
        said.append(volume.doubt)
    elif tolerance is not None and volume.error > tolerance:
        remedy = "Raise budget= or seconds=."
        if volume.rounding >= tolerance:
            remedy = "Rounding is the cause, so more draws cannot help; use a float64 model."
        said.append(
            f"The integral missed its tolerance of {tolerance:g}: it is known to "
            f"±{volume.error:.2g} nats. {remedy}"
        )
    if sum(len(parameter.axes) > 1 for parameter in engine.source.parameters) > 1:
        said.append(_NETWORK)
    return said


def _remainder(volume: Volume, n: np.ndarray | float) -> np.ndarray:
    """Return the rough size of the o(1) term, from the samples whose best fit is on a face.

    For Gaussian means in a box with sides L, in the Fisher metric, COMP_n is Σ log(1 + L·sqrt κ)
    and the approximation is Σ log(L·sqrt κ). This is their difference, with each model's own L.
    """
    return np.log1p(np.multiply.outer(np.sqrt(2 * math.pi / n), volume.thinness)).sum(axis=-1)


def _with_noise(volume: Volume, low: float, high: float, *, own: float, outputs: int) -> Volume:
    """Return the volume of a Gaussian model whose standard deviation σ lies in [low, high].

    F scales as 1/σ², and σ's own information, 2·outputs/σ², is orthogonal to the rest. So the
    integral over σ has a closed form.

    Args:
        volume: That of the means alone, at the standard deviation `own`.
        low, high: Equal if σ is known, and so no parameter.
        outputs: The number of means for each input.
    """
    d = volume.d
    shift, thinness = d * (math.log(own) - math.log(low)), volume.thinness * low / own
    if low < high:
        span = math.log(high) - math.log(low)

        def integral(power: int) -> float:
            """Return ∫ (σ/low)^(-power) dσ/σ."""
            return -math.expm1(-power * span) / power if power else span

        length = math.sqrt(2 * outputs) * integral(d)
        ends = (1 + math.exp(-d * span)) / 2
        thinness = np.append(thinness * integral(d - 1) / integral(d), ends / length)
        shift += math.log(length)
    value, lower, upper = (end + shift for end in (volume.value, volume.lower, volume.upper))
    return replace(
        volume, d=len(thinness), value=value, lower=lower, upper=upper, thinness=thinness
    )
