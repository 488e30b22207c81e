"""The verbs for effective dimension."""

import hashlib
import inspect
import os
from collections.abc import Mapping
from typing import Any

from fisherscope.api.dimensions.comparison import Comparison
from fisherscope.api.dimensions.dimension_result import EffectiveDimension, build_result
from fisherscope.api.dimensions.job import Job
from fisherscope.api.dimensions.spectrum import Spectrum
from fisherscope.api.prepare import prepare
from fisherscope.api.verb import verb
from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FisherscopeError, InputError
from fisherscope.dimension.scales import Scale
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box
from fisherscope.domains.draws import Draws
from fisherscope.execution.progress import track
from fisherscope.fisher.engine import MAX_RANK

_BY_MODEL = ("family", "domain", "params")


@verb()
def effective_dimension(
    model: Any,
    X: Any = None,
    *,
    n: Any = None,
    family: Any = None,
    domain: Box | Ball | Draws | None = None,
    scale: str = "berezniuk",
    gamma: float = 1.0,
    params: Any = None,
    max_rank: int = MAX_RANK,
    device: Any = None,
    seed: int = 0,
    tolerance: float | None = None,
    method: str = "auto",
    budget: int | None = None,
    seconds: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
) -> EffectiveDimension:
    """Return how many of a model's parameters n observations can resolve.

    This is equation (1) of Berezniuk et al. (2020), with F̂ = d·F / (mean of tr F over Θ):

        2 log(mean over Θ of sqrt det(I + κF̂)) / log κ

    Args:
        model: A `torch.nn.Module`, a `FunctionModel`, or a model of a supported framework.
        X: The inputs: an array, tensor or data frame, a tuple or dict of them, a `DataLoader`,
            or None for a model that takes none. Labels play no part.
        n: A number of observations, or a list of them. By default, the number of inputs.
        family: What the outputs mean, such as "categorical" for logits; see `fs.families`.
        domain: Θ: a `Box`, a `Ball` or `Draws`. By default, the current parameters alone.
        scale: "berezniuk" for κ = n/2π, or "abbas" for κ = γn/(2π ln n).
        gamma: γ of the Abbas scale, in (0, 1].
        params: Selects parameters by name, pattern or module. By default, all trainable ones.
        max_rank: The largest matrix side to decompose, 10,000 by default. Beyond it the result is
            a pair of bounds.
        device: Where to compute. By default, where the model is.
        seed: Of every random choice.
        tolerance: The relative half-width to aim for. An integral aims for 0.01 unless `budget`
            or `seconds` is given alone. Bounds at the current parameters narrow to an interval.
        method: For a `Box` or `Ball`: "auto", "quadrature", "sobol", "smc" or "plain".
        budget: The most Fisher matrices that an integral may form.
        seconds: The most time to spend on an integral, or on narrowing bounds. The result then
            depends on the machine's speed.
        checkpoint: A folder in which finished work is kept, so that the same call resumes.
        client: A `dask.distributed.Client`, over whose workers the work is spread.

    Returns:
        `value`, `lower`, `upper` and `resolved`, shaped like n; `kind`, which says what the ends
        claim; `warnings`; and the `spectrum`, which gives any other n.

    Examples:
        >>> import torch, fisherscope as fs
        >>> model = fs.FunctionModel(lambda theta, x: x @ theta, torch.zeros(5))
        >>> result = fs.effective_dimension(model, torch.eye(5), n=1000, family="gaussian")
        >>> result.kind, round(result.value, 3), result.resolved
        ('exact', 5.006, 5.0)
    """
    job = Job(
        has_inputs=X is not None,
        n=n,
        domain=domain,
        scale=Scale(scale, gamma),
        seed=seed,
        tolerance=tolerance,
        method=method,
        budget=budget,
        seconds=seconds,
        checkpoint=checkpoint,
        client=client,
    )
    engine = prepare(
        model, X, family=family, params=params, device=device, max_rank=max_rank, seed=job.seed
    )
    sizes = job.sizes(engine)
    with job.runner(engine) as runner:
        spectrum = job.spectrum(engine, runner)
        readings = job.narrowed(engine, runner, spectrum, spectrum._readings(sizes, job.scale))
    return build_result(spectrum, sizes, job.scale, readings)


@verb()
def fisher_spectrum(
    model: Any,
    X: Any = None,
    *,
    n: Any = None,
    family: Any = None,
    domain: Box | Ball | Draws | None = None,
    scale: str = "berezniuk",
    gamma: float = 1.0,
    params: Any = None,
    layers: bool = False,
    max_rank: int = MAX_RANK,
    device: Any = None,
    seed: int = 0,
    tolerance: float | None = None,
    method: str = "auto",
    budget: int | None = None,
    seconds: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
) -> Spectrum:
    """Return the eigenvalues of the Fisher matrix: the costly step, which then serves any n.

    The arguments are those of `effective_dimension`. Over a `Box` or `Ball`, `n` says where the
    tolerance must hold, and the spectrum's `trusted_up_to` says how far beyond it reaches.
    `layers=True` also keeps each layer's own spectrum, from the same pass, for `Spectrum.layers`.

    Examples:
        >>> import torch, fisherscope as fs
        >>> model = fs.FunctionModel(lambda theta, x: x @ theta, torch.zeros(2))
        >>> X = torch.tensor([[2.0, 0.0], [0.0, 0.02]])
        >>> spectrum = fs.fisher_spectrum(model, X, family="gaussian")
        >>> spectrum.effective_dimension([100, 1e6]).resolved
        array([1., 2.])
    """
    job = Job(
        has_inputs=X is not None,
        n=n,
        domain=domain,
        scale=Scale(scale, gamma),
        seed=seed,
        tolerance=tolerance,
        method=method,
        budget=budget,
        seconds=seconds,
        checkpoint=checkpoint,
        client=client,
        layers=layers,
    )
    engine = prepare(
        model, X, family=family, params=params, device=device, max_rank=max_rank, seed=job.seed
    )
    with job.runner(engine) as runner:
        return job.spectrum(engine, runner)


@verb()
def compare(models: Mapping[Any, Any], X: Any = None, **options: Any) -> Comparison:
    """Return the effective dimension of several models on the same inputs.

    Args:
        models: Maps a name to each model.
        X: The inputs.
        **options: Those of `effective_dimension`, for every model. `family`, `domain` and
            `params` may instead be dicts by name. A budget is for each model, and a checkpoint
            gets a folder for each.

    Returns:
        A mapping from name to result, which prints and plots as one.

    Examples:
        >>> import torch, fisherscope as fs
        >>> line = fs.FunctionModel(lambda theta, x: x @ theta, torch.zeros(2))
        >>> level = fs.FunctionModel(lambda theta, x: theta.expand(len(x)), torch.zeros(1))
        >>> models = {"line": line, "level": level}
        >>> both = fs.compare(models, torch.eye(2), n=1e6, family="gaussian")
        >>> {name: round(result.value, 3) for name, result in both.items()}
        {'line': 2.0, 'level': 1.0}
    """
    if not isinstance(models, Mapping) or not models or len(set(map(str, models))) < len(models):
        raise InputError('models must map distinct names to models. Pass {"a": a, "b": b}.')
    for option, value in options.items():
        one_of("option", option, list(inspect.signature(effective_dimension).parameters)[2:])
        if option in _BY_MODEL and isinstance(value, Mapping):
            for name in value.keys() - models.keys():
                one_of(f"model in {option}=", name, list(map(str, models)))
    results = {}
    for name in track(models, "Models", len(models)):
        try:
            results[name] = effective_dimension(models[name], X, **_options_for(name, options))
        except FisherscopeError as error:
            raise type(error)(f"Model {name!r}: {error}") from error
    return Comparison(results)


def _options_for(name: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    own = dict(options)
    for option in _BY_MODEL:
        if isinstance(own.get(option), Mapping):
            own[option] = own[option].get(name)
    if own.get("checkpoint") is not None:
        from fisherscope.io.sealed import as_path

        folder = hashlib.sha256(repr(name).encode()).hexdigest()[:16]
        own["checkpoint"] = as_path("checkpoint", own["checkpoint"]) / folder
    return own
