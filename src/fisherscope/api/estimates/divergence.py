"""The δ-divergence and the δ-coordinates."""

import math
from typing import Any

import torch

from fisherscope.core.arguments import real_number, switch
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.divergences.closed_forms import has_closed_form
from fisherscope.divergences.distributions import (
    CLOSED_FORMS,
    converted,
    is_distribution,
    same_placement,
    title,
)
from fisherscope.divergences.finite import Finite, finite_shares
from fisherscope.divergences.integrals import law_divergence
from fisherscope.divergences.measures import measure_divergence, outcome_shares
from fisherscope.execution.memory import require_memory
from fisherscope.numerics.real_arrays import (
    Array,
    Origin,
    as_float64,
    check_labels,
    check_measure,
    common_shape,
    extremes,
    in_range,
    real_array,
)


def divergence(p: Any, q: Any, delta: float, *, log: bool = False, shares: bool = False) -> Any:
    """Return D_δ(p, q) = Σ (δp + (1-δ)q - p^δ q^(1-δ)) / (δ(1-δ)), in nats.

    D_1 is KL(p‖q), D_0 is KL(q‖p), D_½ is 2Σ(√p - √q)² and D_2 is ½Σ(p-q)²/q. The value is
    computed in float64 to a relative error of 1e-11, is never negative, and takes its limit at
    zeros. Measures are never renormalised.

    Args:
        p: Probabilities or a positive measure, with outcomes on the last axis. Or a
            `torch.distributions` or frozen `scipy.stats` object: categorical, Bernoulli, normal,
            multivariate normal, Poisson, gamma, beta or Dirichlet.
        q: Of the same kind. Leading axes broadcast.
        delta: Any real number. Amari's α is 1 - 2δ.
        log: Whether the arrays hold logarithms, with -inf for zero.
        shares: Whether to return each outcome's share instead of their sum.

    Returns:
        One value for each leading index. Arrays give float64; tensors give differentiable
        tensors of their own type and device.

    Examples:
        >>> import fisherscope as fs
        >>> print(f"{fs.divergence([1, 0], [0.5, 0.5], delta=1):.6f}")
        0.693147
        >>> fs.divergence([1, 0], [0.25, 0.75], delta=0.5, shares=True)
        array([0.5, 1.5])
    """
    delta = real_number("delta", delta)
    log, shares = switch("log", log), switch("shares", shares)
    if is_distribution(p) or is_distribution(q):
        return _between_objects(p, q, delta, log, shares)
    check_labels("p and q", [p, q])
    p, q = _measure("p", p, log), _measure("q", q, log)
    if p.shape[-1] != q.shape[-1]:
        raise InputError(
            f"p has {p.shape[-1]} outcomes and q has {q.shape[-1]}: their shapes are "
            f"{tuple(p.shape)} and {tuple(q.shape)}. Put the same outcomes on the last axis."
        )
    shape = common_shape(p=p.shape, q=q.shape)
    origin = Origin.of(p, q)
    _require_room(8 * math.prod(shape if shares else shape[:-1]), shape, origin)
    p, q = as_float64(p, origin.device), as_float64(q, origin.device)
    return origin.restore((outcome_shares if shares else measure_divergence)(p, q, delta, log=log))


def delta_coordinates(p: Any, delta: float, *, inverse: bool = False) -> Any:
    """Return the δ-coordinates p^δ/δ of a positive measure, which are log p at δ = 0.

    The δ-estimate is the plain posterior mean in these coordinates (Definition 2, Theorem 3).

    Args:
        p: A positive measure of any shape, or with `inverse` its coordinates.
        delta: Any real number.
        inverse: Whether to map coordinates back to the measure.

    Examples:
        >>> import fisherscope as fs
        >>> fs.delta_coordinates([0.25, 1.0], delta=0.5)
        array([1., 2.])
        >>> fs.delta_coordinates([1.0, 2.0], delta=0.5, inverse=True)
        array([0.25, 1.  ])
    """
    delta = real_number("delta", delta)
    array = real_array("p", p)
    origin, values = Origin.of(array), as_float64(array)
    if not switch("inverse", inverse):
        check_measure("p", values)
        return origin.restore(values.abs() ** delta / delta if delta else torch.log(values))
    least, greatest = extremes(delta * values if delta else values)
    if math.isnan(greatest) or (delta and least < 0):
        raise InputError(
            f"These are not δ-coordinates for δ = {delta:g}: they contain NaN, or lack the sign "
            "of δ. Pass values of p^δ/δ."
        )
    return origin.restore((delta * values).abs() ** (1 / delta) if delta else torch.exp(values))


def _between_objects(p: Any, q: Any, delta: float, log: bool, shares: bool) -> Any:
    refusal = UnsupportedError(
        f"The pair {title(p)} and {title(q)} has no closed form here. Pass two arrays, or two "
        f"distributions of one of these kinds: {CLOSED_FORMS}."
    )
    if not (is_distribution(p) and is_distribution(q)):
        raise refusal
    remedy = f"Pass two frozen distributions of one of these kinds: {CLOSED_FORMS}."
    first, second = converted("p", p, remedy), converted("q", q, remedy)
    origin = Origin.of(first.origin, second.origin)
    p, q = first.law.to(origin.device), second.law.to(origin.device)
    finite = isinstance(p, Finite) and isinstance(q, Finite)
    if not (finite or has_closed_form(p, q)):
        raise refusal
    if p.support != q.support:
        raise InputError(f"p lives on {p.support} and q on {q.support}. Give them one support.")
    shape = common_shape(p=p.shape, q=q.shape)
    # The closed forms hold a dozen or so temporaries of their parameters' size.
    width = max(math.prod(t.shape[t.ndim - axes :]) for t, axes in p.tensors())
    _require_room(128 * width * math.prod(shape), shape, origin)
    if not same_placement(first, second):
        raise InputError(
            "p and q have different supports: their loc, scale or outcomes differ. Give them one."
        )
    if log or (shares and not finite):
        raise InputError("log= is for arrays, and shares= for finitely many outcomes. Drop it.")
    return origin.restore(in_range((finite_shares if shares else law_divergence)(p, q, delta)))


def _require_room(size: int, shape: tuple[int, ...], origin: Origin) -> None:
    require_memory(
        size,
        job=f"Broadcasting p and q to {shape}",
        remedy="Check their shapes, or pass them in parts.",
        device=origin.device,
    )


def _measure(name: str, value: Any, log: bool) -> Array:
    array = real_array(name, value)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise InputError(
            f"{name} has shape {tuple(array.shape)}, and so no outcomes. Put them on the last "
            "axis: a success probability s is [1 - s, s]."
        )
    check_measure(name, array, log=log)
    return array
