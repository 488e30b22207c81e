"""The verb `identify`: from the user's model, data and noise to an inquiry."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fisherscope.adapters.adapted import Adapted, adapt
from fisherscope.adapters.fitted import Fitted
from fisherscope.api.identification.result import Identification, identification
from fisherscope.api.prepare import prepare
from fisherscope.api.verb import verb
from fisherscope.core.arguments import real_number
from fisherscope.core.errors import FisherscopeError, InputError, TooLargeError, UnsupportedError
from fisherscope.core.seeds import generator
from fisherscope.domains.draws import Draws
from fisherscope.families import Gaussian, GaussianLogVariance
from fisherscope.families.glm import unit_family
from fisherscope.fisher.engine import MAX_RANK
from fisherscope.fisher.sources.base import Source
from fisherscope.identification.observations import Observations, with_gaussian_noise, with_outcomes
from fisherscope.identification.response import Response
from fisherscope.identification.structure import other_points
from fisherscope.identification.study import Inquiry, Study
from fisherscope.models.isolation import unborrowed
from fisherscope.models.parameters import matches

# Unless asked, profile this many parameters at most, and spend about this many operations on it.
_PROFILED_PARAMETERS, _PROFILE_WORK = 30, 2e9


@verb()
def identify(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    sd: Any = None,
    n: float | None = None,
    family: Any = None,
    params: Any = None,
    profile: Any = None,
    sample_weight: Any = None,
    domain: Any = None,
    device: Any = None,
) -> Identification:
    """Say which parameters the data determine, how well, and what they determine instead.

    The standard errors are those of (JᵀJ)⁻¹, where JᵀJ is the Fisher matrix summed over the
    observations. Unlike the effective dimension it is not normalised, so the noise counts. With
    `y`, a 95% interval holds the values at which the best fit of the other parameters is not
    rejected: by Student's t if the noise was estimated, and by χ² if not. Without `y` it is the
    value ± 1.96 standard errors. The model is neither fitted nor changed.

    Args:
        model: A `CurveModel`, an lmfit, statsmodels or scikit-learn fit, a torch model or a
            circuit.
        X: The inputs. An lmfit or statsmodels result knows its own, and its y.
        y: What was observed at them: numbers, classes, or counts of each outcome.
        sd: The standard deviation of Gaussian noise: one number, or one for each point or value.
            By default it comes from the residuals, on n - rank degrees of freedom.
        n: Without `y`, the number of observations or shots in all, spread evenly over the inputs.
            By default each input is observed once.
        family: What the outputs mean, where the model does not say.
        params: The parameters that are unknown. The others are held at their values.
        profile: Which parameters to profile: True, False, or names and patterns as in `params`.
            By default all are, up to 30 and unless the rows are very many.
        sample_weight: Those that a scikit-learn estimator was fitted with.
        domain: `fs.Draws(weights)` with one row, for parameters other than the model's own. A
            circuit that holds none is otherwise examined at random ones.
        device: Where to compute derivatives.

    Examples:
        >>> import numpy as np, fisherscope as fs
        >>> model = fs.CurveModel(lambda t, a, b, k: a * b * np.exp(-k * t), [2.0, 2.5, 0.5])
        >>> found = fs.identify(model, np.linspace(0, 10, 40), sd=0.1)
        >>> found.rank, [name for name, one in found.parameters.items() if one.determined]
        (2, ['k'])
        >>> found.combinations[0].expression
        'a * b'
    """
    implied = "gaussian" if family is None and sd is not None else family
    with unborrowed():
        adapted = adapt(model, X, implied)
    if sample_weight is not None:
        if not isinstance(adapted, Fitted):
            raise InputError("sample_weight= applies to scikit-learn estimators. Leave it out.")
        adapted = adapted.weighted(sample_weight, y)
    named = implied if adapted.family is None else family
    source = prepare(adapted, family=named, params=params, device=device).source
    if min(source.d, source.rows) > MAX_RANK:
        raise TooLargeError(
            f"The model has {source.d:,} parameters, and identify takes at most {MAX_RANK:,}. "
            "Choose fewer with params=, such as those of the last layer."
        )
    lower, upper = source.bounds or (np.full(source.d, -np.inf), np.full(source.d, np.inf))
    response = Response(source, _theta(source, domain), lower, upper, np.ones((source.inputs, 1)))
    observed = _observations(adapted, response, y, sd, n, stated=isinstance(family, Gaussian))
    names = [adapted.own_name(name) for name in source.names]
    inquiry = Inquiry(
        observed,
        names,
        _profiled(profile, names, source, has_y=observed.misfit is not None),
        partial(_on_other_inputs, adapted, source) if source.has_inputs else None,
        adapted.derived if params is None else {},
        {**adapted.fixed, **source.held()},
    )
    return identification(Study(inquiry))


def _theta(source: Source, domain: Any) -> np.ndarray:
    if domain is None:
        try:
            return source.current().numpy().copy()
        except InputError:
            source.warnings.append(
                "The model holds no weights, so it was examined at random ones between 0 and 2π. "
                "Pass your own as domain=fs.Draws(weights)."
            )
            return generator(0).uniform(0, 2 * math.pi, source.d)
    thetas = np.asarray(domain.thetas, float) if isinstance(domain, Draws) else np.empty(0)
    if thetas.shape != (1, source.d):
        raise InputError(
            "identify examines one value of the parameters. Pass domain=fs.Draws(weights) with "
            f"shape (1, {source.d}), or leave it out."
        )
    return thetas[0].copy()


def _observations(
    adapted: Adapted, response: Response, y: Any, sd: Any, n: Any, *, stated: bool
) -> Observations:
    """Settle the noise: that which was passed, the fit's own, or else that of the residuals."""
    source, family = response.source, response.source.family
    if y is not None and n is not None:
        raise InputError("y says how many observations there are. Pass y or n, but not both.")
    if y is not None and adapted.readout is not None and adapted.readout.counts_positions:
        raise UnsupportedError("A language model's tokens cannot be profiled. Leave y out.")
    own = y is None and adapted.y is not None
    y = adapted.arranged(y, "y") if y is not None else adapted.y if n is None else None
    unit = unit_family(family)
    # An adapter gives uneven noise as log variances that no parameter moves.
    uneven = isinstance(family, GaussianLogVariance) and (adapted.knows_noise or own)
    if isinstance(unit, Gaussian) or uneven:
        fit_knows = adapted.knows_noise and (own or y is None or adapted.family is None)
        known = sd is not None or stated or fit_knows
        if y is None and not (known or own or getattr(unit, "sd", 1) != 1):
            raise InputError(
                "How well a parameter is determined depends on the noise. Pass the measurements "
                "as y, or the standard deviation of one as sd=."
            )
        sd = None if sd is None else adapted.arranged(sd, "sd")
        found = with_gaussian_noise(response, y, sd, estimated=not known)
    elif sd is not None:
        raise InputError(
            f"sd= is for Gaussian noise, and the family {family.name!r} has its own. Leave it out."
        )
    else:
        found = with_outcomes(response, y)
    if own and sd is None and n is None and found.residuals is None:
        found = replace(found, freedom=adapted.freedom)
    if isinstance(adapted, Fitted) and adapted.covariance is not None:
        whole = adapted.covariance.shape == (source.d, source.d)
        if own and whole and sd is None and not stated and np.isfinite(adapted.covariance).all():
            # A profile would trust the likelihood that such a covariance doubts.
            freedom = adapted.covariance_freedom
            found = replace(found, misfit=None, covariance=adapted.covariance, freedom=freedom)
        else:
            source.warnings.append(
                f"The fit's {adapted.covariance_name} covariance is not used, so the intervals may "
                "be too narrow. Pass the result alone to use it."
            )
    return (
        found if n is None else found.repeated(real_number("n", n, above=0) / source.observations)
    )


def _profiled(choice: Any, names: Sequence[str], source: Source, *, has_y: bool) -> Sequence[int]:
    if choice is None:
        small = source.d <= _PROFILED_PARAMETERS and source.rows * source.d**3 <= _PROFILE_WORK
        choice = has_y and small
    if choice is False:
        return ()
    if not has_y:
        raise InputError("A profile likelihood needs the measurements. Pass them as y, with X.")
    if choice is True:
        return range(source.d)
    try:
        return sorted(matches({name: place for place, name in enumerate(names)}, choice))
    except InputError as error:
        raise InputError(str(error).replace("params=", "profile=")) from None


def _on_other_inputs(adapted: Adapted, source: Source) -> Iterator[Source]:
    """Yield the model on made-up inputs: over a wider range, then in case it fails, the same."""
    count = 40 + math.ceil(4 * source.d * source.inputs / source.rows)
    for wider in (True, False):
        change = partial(other_points, count=count, wider=wider, random=generator(2))
        with suppress(FisherscopeError):
            if (X := adapted.varied(change, source.stacked_inputs())) is not None:
                yield source.on_inputs(X)
