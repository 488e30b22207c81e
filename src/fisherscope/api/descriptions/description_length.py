"""The choice among fitted models by their total description length."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from fisherscope.adapters.adapted import adapt
from fisherscope.adapters.curves import AdaptedCurve
from fisherscope.api.by_model import blaming, options_by_model
from fisherscope.api.descriptions.arguments import (
    checked_domain,
    checked_effort,
    noise_limits,
    observed_by,
    precise_engine,
)
from fisherscope.api.descriptions.results import DescriptionLengths
from fisherscope.api.verb import verb
from fisherscope.core.arguments import one_of, whole_number
from fisherscope.core.errors import InputError
from fisherscope.description.candidate import FittedCode
from fisherscope.description.complexity import require_small
from fisherscope.description.likelihood import CodeLength, gaussian_family
from fisherscope.description.ranking import UNITS, rank
from fisherscope.execution.progress import track
from fisherscope.families import Gaussian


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
    own = options_by_model(models, family=family, domain=domain, sd=sd, params=params)
    if (y is None) == (counts is None):
        raise InputError("Pass the outcomes once: as y, or as a table with counts=.")
    if not isinstance(exact, bool | np.bool_):
        raise InputError(f"exact={exact!r} is not True or False. Pass one of them.")
    one_of("unit", unit, UNITS)
    effort, seed = checked_effort(tolerance, budget, seconds), whole_number("seed", seed, least=0)
    fits = {}
    for name, model in models.items():
        inputs = X[name] if isinstance(X, Mapping) and X.keys() == models.keys() else X
        with blaming(name):
            options = own[name] | {"device": device, "seed": seed}
            fits[name] = _fitted_code(model, inputs, y, counts, bool(exact), **options)
    if len({fit.discrete for fit in fits.values()}) > 1:
        raise InputError(
            "Some models give probabilities and others densities, whose code lengths differ by an "
            "arbitrary constant. Compare models of one kind."
        )
    standings = {}
    for name in track(fits, "Models", len(fits)):
        with blaming(name):
            standings[name] = fits[name].standing(effort, UNITS[unit], exact=bool(exact))
    n = fits[min(fits, key=lambda name: standings[name].length.value)].n
    lengths, decided, warnings = rank(standings, n, unit)
    return DescriptionLengths(lengths, decided, n, unit, seed, warnings)


def _fitted_code(
    model: Any, X: Any, y: Any, counts: Any, exact: bool, *, domain: Any, sd: Any, **options: Any
) -> FittedCode:
    domain = checked_domain(domain)
    if isinstance(X, DataLoader | Iterator):
        raise InputError("X is a loader, whose rows need not line up with y. Pass arrays.")
    adapted = adapt(model, X, options["family"])
    observed, engine = observed_by(adapted, y, counts), precise_engine(adapted, None, **options)
    require_small(engine, exact=exact)
    noise, noise_unsaid = noise_limits(sd, engine), sd is None and gaussian_family(engine)
    # A curve's own sd was given by the user, where another fit's was estimated from y.
    curve = isinstance(adapted, AdaptedCurve)
    if curve and (adapted.knows_noise or isinstance(options["family"], Gaussian)):
        noise_unsaid = False
    if noise_unsaid and not isinstance(model, torch.nn.Module):
        raise InputError(
            "The code length depends on the noise. Pass its standard deviation as sd=, or "
            "limits within which to fit it as sd=(low, high)."
        )
    likelihood = CodeLength(engine, observed, noise=noise)
    fit = FittedCode(engine, likelihood, domain, noise)
    if noise_unsaid and isinstance(options["family"], str):
        fit.assumptions.append(
            "The standard deviation of the noise is taken to be 1, and that of the residuals is "
            f"{float(likelihood.residual_sd(engine.current())):.3g}. Pass sd=, or sd=(low, high)."
        )
    if curve and not adapted.knows_noise and adapted.y is not None and sd is None:
        fit.assumptions.append(
            "The scale of the noise is the fit's own estimate, and is not counted as a parameter. "
            "Fit with scale_covar=False if the weights are one over the standard deviations."
        )
    return fit
