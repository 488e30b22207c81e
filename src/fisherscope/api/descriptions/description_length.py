"""The choice among fitted models by their total description length."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from fisherscope.api.descriptions.complexity import approximation, summed
from fisherscope.api.descriptions.description_result import (
    UNITS,
    DescriptionLengths,
    Length,
    doubts_about_order,
)
from fisherscope.api.descriptions.volumes import (
    gaussian_family,
    measured_volume,
    noise_limits,
    precise_engine,
    volume_job,
)
from fisherscope.api.dimensions.job import Job
from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FisherscopeError, InputError
from fisherscope.dimension.description.extent import Extent
from fisherscope.dimension.description.fits import length_after_a_step, nearest_inside
from fisherscope.dimension.description.likelihood import Likelihood, Observed
from fisherscope.domains.ball import Ball
from fisherscope.execution.progress import track
from fisherscope.fisher.automatic import AutomaticEngine
from fisherscope.models.batch import as_tensor
from fisherscope.render.progress import showing_progress

# In nats. A fit that is closer than this to the maximum changes no comparison.
_WELL_FITTED = 0.05


@showing_progress()
def description_length(
    models: Mapping[Any, Any],
    X: Any = None,
    y: Any = None,
    *,
    counts: Any = None,
    family: Any = None,
    domain: Any = None,
    sd: Any = None,
    exact: bool = False,
    unit: str = "nats",
    params: Any = None,
    device: Any = None,
    seed: int = 0,
    tolerance: float | None = None,
    budget: int | None = None,
    seconds: float | None = None,
) -> DescriptionLengths:
    """Rank fitted models by the length of the code that each gives the same data.

        -log P(y | X, θ̂) + COMP_n

    θ̂ is each model's current parameters, which should maximise its likelihood in its domain.
    `X`, `family`, `domain`, `sd` and `params` may each be a dict by the models' names.

    Args:
        models: Maps a name to each fitted model.
        X: The inputs, as arrays in the order of `y`, or None for models that take none.
        y: The outcomes, one row an observation: class indices, counts or real values.
        counts: In place of `y`, how often each class was seen, shape (inputs, classes).
        family: What the outputs mean; see `fs.families`.
        domain: The parameters that a model allows: a `Box`, chosen without looking at `y`.
        sd: For the family "gaussian", the standard deviation of the noise; or its limits
            (low, high), within which it is fitted and counted as a parameter.
        exact: Whether COMP_n is that of `exact_complexity`, in place of `complexity`.
        unit: "nats" or "bits".
        params: Selects parameters by name, pattern or module. By default, all trainable ones.
        device: Where to compute. By default, where each model is.
        seed: Of every random choice.
        tolerance: As for `complexity`, whatever the unit.
        budget: The most Fisher matrices to form for each model.
        seconds: The most time to spend on each model's integral.

    Returns:
        A mapping from name to length, shortest first, with `best`, `decided` and `warnings`.

    Examples:
        Do two coins share one bias?

        >>> import fisherscope as fs
        >>> one = fs.FunctionModel(lambda theta, coin: theta[0 * coin], [0.5])
        >>> two = fs.FunctionModel(lambda theta, coin: theta[coin], [0.3, 0.7])
        >>> result = fs.description_length(
        ...     {"one": one, "two": two}, [0, 1], counts=[[70, 30], [30, 70]],
        ...     family="probabilities", domain=fs.Box(0, 1), unit="bits",
        ... )
        >>> result.best, result.decided, round(result["one"].value, 2)
        ('two', True, 204.15)
    """
    if not isinstance(models, Mapping) or not models or len(set(map(str, models))) < len(models):
        raise InputError('models must map distinct names to models. Pass {"a": a, "b": b}.')
    if (y is None) == (counts is None):
        raise InputError("Pass the outcomes once: as y, or as a table with counts=.")
    if not isinstance(exact, bool | np.bool_):
        raise InputError(f"exact={exact!r} is not True or False. Pass one of them.")
    scale = UNITS[one_of("unit", unit, UNITS)]
    own = {"family": family, "domain": domain, "sd": sd, "params": params}
    for option, value in own.items():
        for name in value.keys() - models.keys() if isinstance(value, Mapping) else ():
            one_of(f"model in {option}=", name, list(map(str, models)))
    shared = {"seed": seed, "tolerance": tolerance, "budget": budget, "seconds": seconds}
    fits = {}
    for name, model in models.items():
        options = {key: v.get(name) if isinstance(v, Mapping) else v for key, v in own.items()}
        inputs = X[name] if isinstance(X, Mapping) and X.keys() == models.keys() else X
        with _blaming(name):
            job = volume_job(options.pop("domain"), checkpoint=None, client=None, **shared)
            fits[name] = _fit(model, inputs, _observed(model, y, counts), job, device, **options)
    if len({fit.likelihood.discrete for fit in fits.values()}) > 1:
        raise InputError(
            "Some models give probabilities and others densities, whose code lengths differ by an "
            "arbitrary constant. Compare models of one kind."
        )
    lengths, warnings = {}, []
    for name in track(fits, "Models", len(fits)):
        with _blaming(name):
            lengths[name], said = _length(fits[name], exact=bool(exact), scale=scale)
        warnings += [f"{name}: {text}" for text in said]
    ranked = dict(sorted(lengths.items(), key=lambda item: item[1].value))
    first = fits[next(iter(ranked))]
    doubts = doubts_about_order(ranked, first.n, unit)
    lead = ranked[next(iter(ranked))].value
    refits = [
        name for name in list(ranked)[1:] if ranked[name].value - fits[name].gain / scale < lead
    ]
    decided = not refits and not any(matters for matters, _ in doubts)
    warnings[:0] = (text for _, text in doubts)
    return DescriptionLengths(ranked, decided, first.n, unit, first.job.seed, tuple(warnings))


@dataclass(frozen=True)
class _Fit:
    """One model, checked against the data. `gain` is what a better fit would save at least."""

    engine: AutomaticEngine
    likelihood: Likelihood
    job: Job
    noise: tuple[float, float] | None
    data: float
    gain: float

    @property
    def n(self) -> int:
        return int(self.likelihood.repeats.sum())


def _fit(
    model: Any, X: Any, observed: Observed, job: Job, device: Any, *, sd: Any, **options: Any
) -> _Fit:
    if isinstance(X, DataLoader | Iterator):
        raise InputError("X is a loader, whose rows need not line up with y. Pass arrays.")
    engine = precise_engine(model, X, device=device, seed=job.seed, **options)
    limits = noise_limits(sd, engine)
    if limits is None and gaussian_family(engine) and not isinstance(model, torch.nn.Module):
        raise InputError(
            "The code length depends on the noise. Pass its standard deviation as sd=, or "
            "limits within which to fit it as sd=(low, high)."
        )
    has_inputs = X is not None or engine.inputs > 1
    likelihood = Likelihood(engine, observed, has_inputs=has_inputs, noise=limits)
    extent = Extent(job.domain, engine)
    start = nearest_inside(engine.current(), extent)
    data = float(likelihood.lengths(engine.current()[None]))
    if math.isnan(data):
        raise InputError("The likelihood of y is NaN at the fitted parameters. Check the fit.")
    fisher = engine.fisher_matrices(start[None])[0].detach().cpu() * likelihood.repeats.sum()
    better = length_after_a_step(likelihood, start, fisher, extent)
    return _Fit(engine, likelihood, job, limits, data, data - better if better < data else 0.0)


def _length(fit: _Fit, *, exact: bool, scale: float) -> tuple[Length, list[str]]:
    repeats, sizes = fit.likelihood.repeats.numpy(), np.array(float(fit.n))
    uneven = repeats if repeats.min() < repeats.max() else None
    if exact:
        found = summed(fit.engine, fit.job.domain, sizes, fit.job.seed, uneven)
    else:
        found = approximation(
            measured_volume(fit.job, fit.engine, fit.noise, uneven), sizes, fit.job
        )
    said = list(found.warnings)
    if fit.gain > _WELL_FITTED:
        said.append(
            "Its parameters do not maximise the likelihood: others nearby shorten the code by "
            f"{fit.gain:.3g} nats. Fit it further, without a penalty."
        )
    if isinstance(fit.job.domain, Ball):
        said.append(
            "The ball is centred on the fit, and the code leaves out the cost of naming that "
            "centre. Use a Box that was chosen without looking at y."
        )
    total, lower, upper = ((fit.data + x) / scale for x in (found.value, found.lower, found.upper))
    parts = (fit.data / scale, found.value / scale, found.remainder / scale)
    return Length(total, lower, upper, found.kind, *parts, found.d, found.domain), said


def _observed(model: Any, y: Any, counts: Any) -> Observed:
    name, values = ("y", y) if counts is None else ("counts", counts)
    classes = getattr(model, "classes_", None)
    if counts is None and isinstance(classes, np.ndarray) and np.ndim(y) == 1:
        # A scikit-learn classifier names its classes.
        places = {label: index for index, label in enumerate(classes.tolist())}
        values = [places.get(label, -1) for label in np.asarray(y).tolist()]
    tensor = as_tensor(values, name)
    if not tensor.ndim or not tensor.numel() or tensor.is_complex() or not tensor.isfinite().all():
        raise InputError(f"{name} must be an array of finite numbers. Drop the missing values.")
    return Observed(tensor.cpu().double(), are_counts=counts is not None)


@contextmanager
def _blaming(name: Any) -> Iterator[None]:
    try:
        yield
    except FisherscopeError as error:
        raise type(error)(f"Model {name!r}: {error}") from error
