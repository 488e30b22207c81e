"""The verb `design`: from the user's model, candidates and goal to a problem."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from fisherscope.adapters.adapted import Adapted, adapt
from fisherscope.adapters.curves import AdaptedCurve
from fisherscope.api.planning.plan import Plan, plan_of
from fisherscope.api.prepare import prepare
from fisherscope.api.verb import verb
from fisherscope.core.arguments import switch, whole_number
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.core.phrases import first_few, quoted
from fisherscope.core.seeds import UNIFORM_DRAWS
from fisherscope.domains.ball import Ball, BallRegion
from fisherscope.domains.box import Box, BoxRegion
from fisherscope.domains.draws import Draws
from fisherscope.execution.blas import one_thread, threads_for
from fisherscope.families import Gaussian, GaussianLogVariance
from fisherscope.fisher.engine import MAX_RANK
from fisherscope.fisher.sources.base import Source
from fisherscope.identification.functions import of_theta
from fisherscope.identification.observations import with_gaussian_noise
from fisherscope.identification.response import Response
from fisherscope.numerics.differences import differentiate
from fisherscope.numerics.real_arrays import precisions
from fisherscope.planning.information import Sites
from fisherscope.planning.problem import Gradient, Problem
from fisherscope.planning.routes import solve

# A box or a ball is covered by this many draws, or by fewer where their rows would exceed a GB.
_DRAWS, _FEWEST_DRAWS, _ENTRIES = 128, 8, 2**25
_MOST_OBSERVATIONS = 10**7


@verb()
def design(
    model: Any,
    candidates: Any,
    *,
    count: int,
    sd: Any = None,
    X: Any = None,
    goal: Any = None,
    repeats: bool = True,
    prior_precision: Any = 0.0,
    domain: Box | Ball | Draws | None = None,
    family: Any = None,
    params: Any = None,
    device: Any = None,
    seed: int = 0,
) -> Plan:
    """Choose the `count` observations that say most about the parameters, or about a goal.

    The plan maximises log det M, where M is the prior precision plus the Fisher matrices of the
    measured and the chosen points. For a goal with gradient g it minimises the variance gᵀM⁻¹g,
    and for several the determinant of their covariance. Over a domain it is best on average, in
    the logarithm.

    Args:
        model: Any model that the other verbs take, at the best guess of its parameters.
        candidates: The inputs that could be observed, in the form of the model's X.
        count: How many observations to make.
        sd: The standard deviation of Gaussian noise: a number, one for each candidate, or a
            function of the inputs that returns those. By default the model's own.
        X: The inputs already measured. None are assumed, even if the model is a fit.
        goal: A parameter's name, a function of the parameters, or a list or dict of such. The
            other parameters stay unknown, and matter only as they blur it.
        repeats: Whether a candidate can be observed more than once.
        prior_precision: One number, or one for each parameter. A network needs one: n·λ for a
            weight decay λ on the mean log loss.
        domain: Where the parameters may lie, if the guess is rough.
        family: What the outputs mean, where the model does not say.
        params: The parameters that are unknown. The others are held at their values.
        device: Where to compute derivatives.
        seed: For the draws from a `Box` or a `Ball`.

    Examples:
        >>> import numpy as np, fisherscope as fs
        >>> model = fs.CurveModel(lambda t, a, k: a * np.exp(-k * t), [2.0, 0.25])
        >>> plan = fs.design(model, np.arange(0, 20.5, 0.5), count=4, sd=0.1)
        >>> plan.points, round(plan.efficiency, 3)
        (array([0., 0., 4., 4.]), 1.0)
    """
    count, repeats = whole_number("count", count), switch("repeats", repeats)
    if candidates is None:
        raise InputError("candidates is None. Pass the inputs that could be observed.")
    if isinstance(X, list | tuple | np.ndarray) and not len(X):
        X = None
    if X is not None and not callable(sd) and np.size(sd) > 1:
        raise InputError(
            "sd has several numbers, and must serve both the candidates and X. Pass a function "
            "of the inputs that returns them."
        )
    implied = "gaussian" if family is None and sd is not None else family
    adapted = adapt(model, candidates, implied)
    stated = sd is not None or isinstance(family, Gaussian) or adapted.knows_noise
    family = implied if adapted.family is None else family
    bound = partial(_points, sd=sd, family=family, params=params, device=device)
    pool = bound(adapted, candidates)
    source = pool.source
    _check_count(count, source.inputs, repeats)
    # A large network's names are made only if they are read.
    names = source.names if source.d > MAX_RANK else list(map(adapted.own_name, source.names))
    thetas = _thetas(domain, source, whole_number("seed", seed, least=0))
    held = {**adapted.fixed, **source.held()}
    problem = Problem(
        pool,
        None if X is None else bound(adapt(model, adapted.completed(X), family), X),
        precisions("prior_precision", prior_precision, source.d),
        _goals(goal, names, adapted.derived if params is None else {}, held, source, thetas[0]),
        thetas,
        names,
        count,
        repeats,
    )
    if not stated and isinstance(source.family, Gaussian) and source.family.sd == 1:
        source.warnings.append(
            "The noise is taken to have a standard deviation of 1, and the standard errors scale "
            "with it. Pass sd=."
        )
    with one_thread(), threads_for(source.d):
        solution = solve(problem)
    return plan_of(problem, solution, adapted, candidates, domain)


def _points(adapted: Adapted, X: Any, *, sd: Any, **options: Any) -> Sites:
    """Return the model on these inputs, with `sd` in place of its own noise."""
    source = prepare(adapted, **options).source
    if source.sampled:
        raise UnsupportedError(
            "A plan over a language model's tokens is not supported. Use a classification head."
        )
    if sd is None:
        return Sites(source)
    family = source.family
    if not isinstance(getattr(family, "unit", family), Gaussian | GaussianLogVariance):
        raise InputError(
            f"sd= is for Gaussian noise, and the family {family.name!r} has its own. Leave it out."
        )
    if isinstance(family, Gaussian) and isinstance(sd, float | int):
        return Sites(source, np.full((source.inputs, 1), family.sd / Gaussian(sd=sd).sd))
    if isinstance(family, GaussianLogVariance) and not isinstance(adapted, AdaptedCurve):
        raise InputError("The model predicts its own noise. Leave sd= out.")
    if callable(sd):
        sd = sd(adapted.take(X, np.arange(source.inputs)))
    theta, ones = np.zeros(source.d), np.ones((source.inputs, 1))
    with suppress(InputError):  # A circuit may hold no weights, and any will do for its noise.
        theta = source.current().numpy()
    response = Response(source, theta, theta, theta, ones)
    noisy = with_gaussian_noise(response, None, adapted.arranged(sd, "sd"), estimated=False)
    return Sites(source, noisy.response.weights)


def _check_count(count: int, candidates: int, repeats: bool) -> None:
    if not repeats and count > candidates:
        raise InputError(
            f"count={count:,} exceeds the {candidates:,} candidates. Pass more, or repeats=True."
        )
    if count > _MOST_OBSERVATIONS:
        raise InputError(
            f"count={count:,} exceeds {_MOST_OBSERVATIONS:,}. Plan for fewer, and repeat the plan."
        )


def _thetas(domain: Any, source: Source, seed: int) -> list[Tensor | None]:
    if domain is None:
        source.current()  # Refuses a circuit that holds no weights.
        return [None]
    if isinstance(domain, Draws):
        return list(domain._rows(source.d))
    if not isinstance(domain, Box | Ball):
        raise InputError(
            f"domain is a {type(domain).__name__}. Pass fs.Box(low, high), fs.Ball(radius), "
            "fs.Draws(thetas), or None for the current parameters."
        )
    # Imported here because SciPy's statistics take most of a second to load.
    from fisherscope.domains.points import SOBOL_DIMENSIONS, Points

    d = source.d
    region = (
        BoxRegion(domain, d) if isinstance(domain, Box) else BallRegion(domain, source.current())
    )
    # Sobol points are balanced in powers of two.
    fitting = 1 << max(_ENTRIES // (source.rows * d), _FEWEST_DRAWS).bit_length() - 1
    stream = Points(region, seed, [(UNIFORM_DRAWS,)], sobol=d <= SOBOL_DIMENSIONS)
    return list(region.thetas(stream.take(min(_DRAWS, fitting))[0]))


def _goals(
    goal: Any,
    names: Sequence[str],
    derived: Mapping[str, Callable[[np.ndarray], float]],
    held: Mapping[str, float],
    source: Source,
    theta: Tensor | None,
) -> dict[str, Gradient]:
    if isinstance(goal, Mapping):
        named = {str(name): one for name, one in goal.items()}
    else:
        listed = [] if goal is None else goal if isinstance(goal, list | tuple) else [goal]
        named = {}
        for place, one in enumerate(listed, start=1):
            own = one if isinstance(one, str) else getattr(one, "__name__", "<lambda>")
            unnamed = own == "<lambda>" or (callable(one) and (own in named or own in names))
            named[("goal" if len(listed) == 1 else f"goal {place}") if unnamed else own] = one
    found: dict[str, Gradient] = {}
    for name, one in named.items():
        if not isinstance(one, str):
            at = (source.current() if theta is None else theta).numpy()
            function = of_theta(one, names, at, derived, held)
            found[name] = partial(_gradient, name, function, source.bounds)
        elif one in derived:
            found[name] = partial(_gradient, name, derived[one], source.bounds)
        elif one in names:
            found[name] = partial(_unit, names.index(one))
        else:
            raise InputError(
                f"There is no parameter {quoted(one)}. Pass a function, or one of: "
                f"{first_few([*names[:50], *derived], 8)}."
            )
    return found


def _unit(place: int, theta: np.ndarray) -> tuple[np.ndarray, float]:
    return np.eye(1, len(theta), place)[0], 0.0


def _gradient(
    name: str, function: Callable[[np.ndarray], float], bounds: Any, theta: np.ndarray
) -> tuple[np.ndarray, float]:
    def evaluate(thetas: np.ndarray) -> np.ndarray:
        return np.array([[function(one)] for one in thetas])

    slopes = differentiate(evaluate, theta[None], *(bounds or ())).at(0)
    change, error = (
        np.abs(part[0] * slopes.steps).max() for part in (slopes.jacobian, slopes.errors)
    )
    if not change > error:
        raise InputError(
            f"The goal {name!r} is constant or has no slope at the parameters, or at some in the "
            "domain. Pass a function that changes smoothly with them."
        )
    return slopes.jacobian[0], float(error / change)
