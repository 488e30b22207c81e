"""The verbs for COMP_n, the complexity of a model in the sense of minimum description length."""

import os
from typing import Any

import numpy as np
import torch

from fisherscope.api.descriptions.arguments import (
    checked_domain,
    checked_effort,
    noise_limits,
    precise_engine,
)
from fisherscope.api.descriptions.results import Complexity
from fisherscope.api.verb import running, verb
from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import InputError
from fisherscope.description.complexity import (
    require_small,
    rissanen_complexity,
    shtarkov_complexity,
)
from fisherscope.description.likelihood import gaussian_family
from fisherscope.description.multinomial import log_multinomial_sum
from fisherscope.dimension.formula import sample_sizes, shaped
from fisherscope.dimension.measure import default_size
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box


@verb()
def complexity(
    model: Any,
    X: Any = None,
    *,
    n: Any = None,
    family: Any = None,
    domain: Box | Ball | None = None,
    sd: float | tuple[float, float] | None = None,
    params: Any = None,
    device: Any = None,
    seed: int = 0,
    tolerance: float | None = None,
    budget: int | None = None,
    seconds: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
) -> Complexity:
    """Return Rissanen's approximation to COMP_n, in nats, with the error of its integral.

        (d/2) log(n/2π) + log ∫ sqrt det F(θ) dθ

    F is the Fisher matrix of one observation, averaged over the inputs and not normalised. The
    value is the same in any smooth coordinates. A model whose F is singular almost everywhere is
    refused: `effective_dimension` is made for those.

    Args:
        model: Any model that `effective_dimension` takes.
        X: The inputs, in the proportions in which they are presented, or None.
        n: A number of observations, or a list of them. By default, the number of inputs.
        family: What the outputs mean, such as "probabilities"; see `fs.families`.
        domain: The parameters that the model allows: a `Box`, with any `where=`, or a `Ball`.
        sd: For the family "gaussian", the standard deviation of the noise; or its limits
            (low, high), which make it one more parameter.
        params: Selects parameters by name, pattern or module. By default, all trainable ones.
        device: Where to compute. By default, where the model is.
        seed: Of every random choice.
        tolerance: The relative half-width to aim for in the integral, which is so many nats in
            its logarithm. It is 0.01 unless `budget` or `seconds` is given alone.
        budget: The most Fisher matrices to form.
        seconds: The most time to spend. The result then depends on the machine's speed.
        checkpoint: A folder in which finished work is kept, so that the same call resumes.
        client: A `dask.distributed.Client`, over whose workers the draws are spread.

    Returns:
        `value`, `lower`, `upper` and `remainder`, shaped like n; `log_volume`; `kind`; `warnings`.

    Examples:
        A coin, whose volume is π:

        >>> import fisherscope as fs
        >>> coin = fs.FunctionModel(lambda theta: theta, [0.5])
        >>> result = fs.complexity(coin, n=100, family="probabilities", domain=fs.Box(0, 1))
        >>> result.kind, round(result.value, 4)
        ('interval', 2.5284)
    """
    domain, effort = checked_domain(domain), checked_effort(tolerance, budget, seconds)
    sizes = None if n is None else _sizes(n)
    engine = precise_engine(model, X, family=family, params=params, device=device, seed=seed)
    sizes = default_size(engine) if sizes is None else sizes
    limits, gaussian = noise_limits(sd, engine), gaussian_family(engine)
    if limits is None and gaussian and not isinstance(model, torch.nn.Module):
        engine.source.warnings.append(
            f"The standard deviation of the noise is taken to be {gaussian.sd:.4g}. "
            "To count it as a parameter, pass sd=(low, high)."
        )
    require_small(engine, exact=False)
    with running(checkpoint, client, engine, domain) as runner:
        found = rissanen_complexity(engine, domain, sizes, effort, runner, limits)
    return Complexity(**vars(found))


@verb()
def multinomial_complexity(categories: int, n: Any) -> Any:
    """Return the exact COMP_n of a free distribution over `categories` outcomes, in nats.

        log Σ over counts m of (n! / Π mᵢ!) Π (mᵢ/n)^mᵢ

    It takes time at most linear in n, and works in logarithms, so nothing overflows.

    Args:
        categories: The number of outcomes.
        n: A whole number of observations, or a list of them.

    Returns:
        A float, or an array for a list.

    Examples:
        >>> import fisherscope as fs
        >>> round(fs.multinomial_complexity(categories=2, n=100), 6)
        2.580971
    """
    categories, sizes = _count("categories", categories, least=1), sample_sizes(n)
    counts = [_count("n", each, least=0) for each in sizes.ravel().tolist()]
    return shaped([log_multinomial_sum(categories, each) for each in counts], sizes)


@verb()
def exact_complexity(
    model: Any,
    X: Any = None,
    *,
    n: Any = None,
    family: Any = None,
    domain: Box | Ball | None = None,
    params: Any = None,
    device: Any = None,
    seed: int = 0,
) -> Complexity:
    """Return COMP_n of a small discrete model by its definition, in nats.

        log Σ over samples xⁿ of max over θ of P(xⁿ | θ)

    It holds at any n, and for singular models too. Every table of counts, up to 200,000, is
    fitted by a global search, so `value` is a guaranteed lower bound. It is "exact" if every fit
    is as good as a free multinomial's, which proves it the best. Otherwise `kind` is "bounds",
    and a warning says whether two independent searches agreed on every maximum.

    Args:
        model: A model of finitely many outcomes: logits, probabilities or a circuit.
        X: One row for each trial, or None. Equal rows are the same condition.
        n: A number of trials, or a list of them, shared among the conditions as in X. By
            default, the number of inputs.
        family: "categorical", "bernoulli" or "probabilities".
        domain: The parameters that the model allows: a `Box`, with any `where=`, or a `Ball`.
        params: Selects parameters by name, pattern or module. By default, all trainable ones.
        device: Where to run the model. By default, where it is.
        seed: Of the search.

    Examples:
        >>> import fisherscope as fs
        >>> coin = fs.FunctionModel(lambda theta: theta, [0.5])
        >>> result = fs.exact_complexity(coin, n=100, family="probabilities", domain=fs.Box(0, 1))
        >>> result.kind, round(result.value, 6)
        ('exact', 2.580971)
    """
    domain = checked_domain(domain)
    engine = precise_engine(model, X, family=family, params=params, device=device, seed=seed)
    sizes = default_size(engine) if n is None else _sizes(n)
    require_small(engine, exact=True)
    return Complexity(**vars(shtarkov_complexity(engine, domain, sizes)[0]))


def _sizes(n: Any) -> np.ndarray:
    sizes = sample_sizes(n)
    if sizes.min() < 1:
        raise InputError(f"n={sizes.min():g} is too small. Pass 1 or more observations.")
    return sizes


def _count(name: str, value: Any, *, least: int) -> int:
    if isinstance(value, int) and abs(value) > 1e300:
        raise InputError(f"{name} is too large to compute with. Pass at most 1e300.")
    return whole_number(name, value, least=least)
