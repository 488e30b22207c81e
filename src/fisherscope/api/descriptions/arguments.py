"""The arguments of the description-length verbs, checked and converted."""

import copy
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from fisherscope.adapters.adapted import Adapted, adapt
from fisherscope.api.prepare import prepare
from fisherscope.core.arguments import real_number
from fisherscope.core.errors import FisherscopeError, InputError
from fisherscope.description.likelihood import Observed, gaussian_family
from fisherscope.description.volume import FEWEST_EVALUATIONS
from fisherscope.dimension.effort import Effort
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box
from fisherscope.fisher.engine import Engine
from fisherscope.models.batch import as_tensor
from fisherscope.models.function import FunctionModel


def checked_effort(tolerance: Any, budget: Any, seconds: Any) -> Effort:
    effort = Effort(tolerance, budget, seconds)
    if effort.budget is not None and effort.budget < FEWEST_EVALUATIONS:
        raise InputError(f"budget={effort.budget} is too small. Pass {FEWEST_EVALUATIONS} or more.")
    return effort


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
    adapted = adapt(model, X, options["family"])
    function, rereadable = adapted.model, not hasattr(adapted.X, "__next__")
    if type(function) is FunctionModel and function.theta.dtype != torch.float64 and rereadable:
        wide = copy.copy(function)
        wide._parameters = {"theta": torch.nn.Parameter(function.theta.detach().double())}
        with suppress(FisherscopeError):  # It may hold float32 constants of its own.
            return prepare(replace(adapted, model=wide), **options)
    return prepare(adapted, **options)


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


def observed_by(adapted: Adapted, y: Any, counts: Any) -> Observed:
    """Return the outcomes as numbers, one row an input, with a classifier's labels as its own."""
    name, values = ("y", adapted.arranged(y, "y")) if counts is None else ("counts", counts)
    tensor = as_tensor(values, name)
    if not tensor.ndim or not tensor.numel() or not tensor.isfinite().all():
        raise InputError(f"{name} must be an array of finite numbers. Drop the missing values.")
    return Observed(tensor.cpu().double(), are_counts=counts is not None)
