"""From the arguments of the description-length verbs to a model's Fisher volume."""

import copy
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fisherscope.api.dimensions.job import Job
from fisherscope.api.prepare import prepare
from fisherscope.core.arguments import real_number
from fisherscope.core.errors import FisherscopeError, InputError, TooLargeError, UnsupportedError
from fisherscope.description.extent import Extent
from fisherscope.description.likelihood import gaussian_family
from fisherscope.description.rissanen import with_noise
from fisherscope.description.sampler import Sampler
from fisherscope.description.trials import RepeatedTrials
from fisherscope.description.volume import (
    FEWEST_EVALUATIONS,
    Volume,
    default_evaluations,
    fisher_volume,
    require_rank,
)
from fisherscope.dimension.integral.budget import Budget
from fisherscope.dimension.scales import Scale
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box
from fisherscope.execution.progress import task
from fisherscope.fisher.engine import Engine
from fisherscope.models.function import FunctionModel

_DEFAULT_TOLERANCE = 0.01
_MOST_PARAMETERS, _MOST_SEARCHED = 1000, 100
_NETWORK = (
    "The model has several layers of weights. Hidden units can be swapped, or switched off, with "
    "no change in the predictions, which breaks the regularity that the approximation assumes. "
    "fs.effective_dimension does not assume it."
)


def checked_domain(domain: Any) -> Box | Ball:
    if not isinstance(domain, Box | Ball):
        raise InputError(
            f"domain is {'missing' if domain is None else 'a ' + type(domain).__name__}, and "
            "COMP_n depends on which parameters the model allows. Pass fs.Box(low, high) or "
            "fs.Ball(radius)."
        )
    return domain


def precise_engine(model: Any, X: Any, **options: Any) -> Engine:
    """Return the model's engine, in float64 if it is a function that can run so."""
    rereadable = not hasattr(X, "__next__")
    if type(model) is FunctionModel and model.theta.dtype != torch.float64 and rereadable:
        wide = copy.copy(model)
        wide._parameters = {"theta": torch.nn.Parameter(model.theta.detach().double())}
        with suppress(FisherscopeError):  # It may hold float32 constants of its own.
            return prepare(wide, X, **options)
    return prepare(model, X, **options)


def noise_limits(sd: Any, engine: Engine) -> tuple[float, float] | None:
    """Return the least and greatest standard deviation that `sd` allows."""
    if sd is None:
        return None
    if gaussian_family(engine) is None:
        raise InputError(
            f'sd= is for the family "gaussian", with equal weights, and this model\'s is '
            f"{engine.family_name!r}. Leave it out."
        )
    pair = sd if isinstance(sd, list | tuple) else (sd, sd)
    limits = [real_number("sd", limit, above=0) for limit in pair]
    if len(limits) != 2 or limits[0] > limits[1]:
        raise InputError(f"sd={sd!r} is not usable. Pass σ, or its limits as (low, high).")
    return limits[0], limits[1]


@dataclass(frozen=True)
class MeasuredVolume:
    """A volume, the Fisher matrices that it took, and what a result should say about it."""

    volume: Volume
    evaluations: int
    tolerance: float | None
    warnings: tuple[str, ...]


def volume_job(domain: Any, **options: Any) -> Job:
    """Check `seed`, `tolerance`, `budget`, `seconds`, `checkpoint` and `client`."""
    domain, scale = checked_domain(domain), Scale("berezniuk", 1.0)
    job = Job(has_inputs=True, n=None, domain=domain, scale=scale, method="auto", **options)
    if job.budget is not None and job.budget < FEWEST_EVALUATIONS:
        raise InputError(f"budget={job.budget} is too small. Pass {FEWEST_EVALUATIONS} or more.")
    return job


def measured_volume(
    job: Job,
    engine: Engine,
    noise: tuple[float, float] | None,
    repeats: np.ndarray | None = None,
) -> MeasuredVolume:
    """Integrate, with each input counted `repeats` times."""
    require_small(engine, exact=False)
    experiment, tolerance = RepeatedTrials(engine, repeats), job.tolerance
    if tolerance is None and job.budget is None and job.seconds is None:
        tolerance = _DEFAULT_TOLERANCE
    evaluations = job.budget or (math.inf if job.seconds else default_evaluations(experiment))
    with (
        job.runner(engine) as runner,
        task("Integrating", None if tolerance else job.budget) as tick,
    ):
        budget = Budget(evaluations, job.seconds or math.inf, tick)
        sampler = Sampler(experiment, Extent(job.domain, engine), job.seed, budget, runner)
        volume = fisher_volume(sampler, tolerance or 0.0)
    if noise is not None and (family := gaussian_family(engine)):
        own, outputs = family.sd, engine.rows // engine.inputs
        volume = with_noise(volume, *noise, own=own, outputs=outputs)
    return MeasuredVolume(volume, budget.spent, tolerance, _warnings(engine, volume, tolerance))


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


def _warnings(engine: Engine, volume: Volume, tolerance: float | None) -> tuple[str, ...]:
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
    return tuple(said)
