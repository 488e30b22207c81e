"""The choice among fitted models by their total description length."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from fisherscope.api.descriptions.candidate import Contender, observed_by
from fisherscope.api.descriptions.description_result import (
    UNITS,
    DescriptionLengths,
    doubts_about_order,
)
from fisherscope.api.descriptions.volumes import volume_job
from fisherscope.api.verb import verb
from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FisherscopeError, InputError
from fisherscope.execution.progress import track


@verb()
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
    one_of("unit", unit, UNITS)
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
            observed = observed_by(model, y, counts)
            fits[name] = Contender(
                model, inputs, observed, job, exact=bool(exact), device=device, **options
            )
    if len({fit.discrete for fit in fits.values()}) > 1:
        raise InputError(
            "Some models give probabilities and others densities, whose code lengths differ by an "
            "arbitrary constant. Compare models of one kind."
        )
    return _ranked(fits, unit=unit, seed=job.seed)


def _ranked(fits: dict[Any, Contender], *, unit: str, seed: int) -> DescriptionLengths:
    scale, lengths, likely, said = UNITS[unit], {}, {}, {}
    for name in track(fits, "Models", len(fits)):
        with _blaming(name):
            lengths[name], likely[name], said[name] = fits[name].length(scale)
    ranked = dict(sorted(lengths.items(), key=lambda item: item[1].value))
    best, *rivals = ranked
    n, least = fits[best].n, ranked[best].value
    trusting = {name: replace(each, upper=likely[name]) for name, each in ranked.items()}
    doubts = doubts_about_order(trusting, n, unit)
    overtaking = [k for k in rivals if fits[k].refitted / scale + ranked[k].complexity < least]
    decided = not overtaking and not any(matters for matters, _ in doubts)
    concerned: dict[str, list[str]] = {}
    for name, fit in fits.items():
        for text in said[name] + fit.misfit(changes_order=name in overtaking):
            concerned.setdefault(text, []).append(str(name))
    warnings = [text for _, text in doubts]
    warnings += [f"{', '.join(names)}: {text}" for text, names in concerned.items()]
    return DescriptionLengths(ranked, decided, n, unit, seed, tuple(warnings))


@contextmanager
def _blaming(name: Any) -> Iterator[None]:
    try:
        yield
    except FisherscopeError as error:
        raise type(error)(f"Model {name!r}: {error}") from error
