"""The verbs for effective dimension."""

import hashlib
import inspect
import os
from collections.abc import Mapping
from typing import Any

from fisherscope.api.by_model import blaming, options_by_model
from fisherscope.api.dimensions.dimension_result import Comparison, EffectiveDimension, build_result
from fisherscope.api.dimensions.spectrum import Spectrum
from fisherscope.api.prepare import prepare
from fisherscope.api.verb import running, verb
from fisherscope.core.arguments import one_of, switch
from fisherscope.core.errors import InputError
from fisherscope.dimension.effort import Effort
from fisherscope.dimension.formula import Scale
from fisherscope.dimension.measure import Request, measure
from fisherscope.dimension.reading import Reading
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box
from fisherscope.domains.draws import Draws
from fisherscope.execution.progress import track
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import MAX_RANK, Engine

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
    layers: Any = False,
    spectrum: bool = True,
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
        family: What the outputs mean, such as "categorical" for logits; see `fs.families`. For a
            circuit, "quantum" gives the information in its state, whatever is measured.
        domain: Θ: a `Box`, a `Ball` or `Draws`. By default, the current parameters alone.
        scale: "berezniuk" for κ = n/2π, or "abbas" for κ = γn/(2π ln n).
        gamma: γ of the Abbas scale, in (0, 1].
        params: Selects parameters by name, pattern or module. By default, all trainable ones.
        layers: True to keep each module's own spectrum too, for the result's `layers()`. To group
            parameters, a dict from each group's name to a selection like `params`, or a function
            from a parameter's name to its group's. One with no group stays with its module.
        spectrum: False finds the exact value at one or two n from Cholesky factors, in about a
            third of the time. The result's `spectrum` then holds only loose bounds. It has no
            effect with a domain.
        max_rank: The largest matrix side to decompose, 10,000 by default. Beyond it the value is
            found to within `tolerance`. A smaller one with no tolerance gives guaranteed bounds.
        device: Where to compute. By default, where the model is.
        seed: Of every random choice.
        tolerance: The relative half-width to aim for. An integral aims for 0.01 unless `budget`
            or `seconds` is given alone. Beyond `max_rank` the default is 0.05, within a limit
            of work.
        method: For a `Box` or `Ball`: "auto", "quadrature", "sobol", "smc" or "plain".
        budget: The most Fisher matrices that an integral may form.
        seconds: When to return what an integral, or a model beyond `max_rank`, has reached. The
            result then depends on the machine's speed.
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
    effort, eigenvalues = Effort(tolerance, budget, seconds), switch("spectrum", spectrum)
    if layers is not False and not eigenvalues:
        raise InputError("layers= needs the layers' spectra. Leave spectrum=False out.")
    request = Request(n, Scale(scale, gamma), effort, domain, method, layers)
    engine = prepare(
        model,
        X,
        family=family,
        params=params,
        device=device,
        max_rank=max_rank,
        seed=seed,
        domain=domain,
    )
    if request.is_grouped:
        engine.source.regroup(layers)
    sizes = request.sizes(engine)
    with running(checkpoint, client, engine, domain, layers) as runner:
        found, readings = answer(engine, request, runner, eigenvalues=eigenvalues)
    return build_result(found, sizes, request.scale, readings)


def answer(
    engine: Engine, request: Request, runner: Runner, *, eigenvalues: bool = True
) -> tuple[Spectrum, list[Reading]]:
    """Return the spectrum, and the dimension at each n, narrowed where the spectrum is bounds."""
    sizes, effort = request.sizes(engine), request.effort
    fits = engine.side <= engine.max_rank and not engine.sampled
    # Most calls need none of this, nor the parts of SciPy that it loads.
    if request.domain is None and not (fits and eigenvalues):
        from fisherscope.dimension import narrowing
        from fisherscope.fisher.large.anytime import narrows

        if fits or narrows(engine, effort.tolerance, effort.seconds):
            find = narrowing.values_alone if fits else narrowing.narrowed
            sample, setting, readings = find(engine, request, runner)
            return Spectrum(sample, setting), readings
    spectrum = Spectrum(*measure(engine, request, runner))
    return spectrum, spectrum._readings(sizes, request.scale)


OPTIONS = list(inspect.signature(effective_dimension).parameters)[2:]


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
    layers: Any = False,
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

    Examples:
        >>> import torch, fisherscope as fs
        >>> model = fs.FunctionModel(lambda theta, x: x @ theta, torch.zeros(2))
        >>> X = torch.tensor([[2.0, 0.0], [0.0, 0.02]])
        >>> spectrum = fs.fisher_spectrum(model, X, family="gaussian")
        >>> spectrum.effective_dimension([100, 1e6]).resolved
        array([1., 2.])
    """
    effort = Effort(tolerance, budget, seconds)
    request = Request(n, Scale(scale, gamma), effort, domain, method, layers)
    engine = prepare(
        model,
        X,
        family=family,
        params=params,
        device=device,
        max_rank=max_rank,
        seed=seed,
        domain=domain,
    )
    if request.is_grouped:
        engine.source.regroup(layers)
    with running(checkpoint, client, engine, domain, layers) as runner:
        return Spectrum(*measure(engine, request, runner))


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
    for option in options:
        one_of("option", option, OPTIONS)
    own = options_by_model(models, **{option: options.pop(option, None) for option in _BY_MODEL})
    results = {}
    for name in track(models, "Models", len(models)):
        with blaming(name):
            if options.get("checkpoint") is not None:
                from fisherscope.io.sealed import as_path

                folder = hashlib.sha256(repr(name).encode()).hexdigest()[:16]
                own[name]["checkpoint"] = as_path("checkpoint", options["checkpoint"]) / folder
            results[name] = effective_dimension(models[name], X, **options | own[name])
    return Comparison(results)
