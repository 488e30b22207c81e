"""The δ-divergence between finite positive measures (equations 1, 8 and 9), with its gradients."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.func import debug_unwrap

from fisherscope.divergences import terms
from fisherscope.numerics.partition import tiles
from fisherscope.numerics.powers import log_ratio, saturate, scaled_expm1
from fisherscope.numerics.real_arrays import as_float64, is_transformed


def outcome_shares(p: Tensor, q: Tensor, delta: float, *, log: bool = False) -> Tensor:
    """Return each outcome's share of D_δ(p, q), in float64 and broadcast.

    With `log`, the arguments are log p and log q. The result is twice differentiable.
    """
    p, q = torch.broadcast_tensors(as_float64(p), as_float64(q))
    return _Shares.apply(p, q, delta, log)


def measure_divergence(p: Tensor, q: Tensor, delta: float, *, log: bool = False) -> Tensor:
    """Return the sum of the shares over the last axis, without holding them all at once."""
    p, q = torch.broadcast_tensors(p, q)
    pieces = list(tiles(p.shape, p.device))
    if len(pieces) <= 1 or any(t.requires_grad or is_transformed(t) for t in (p, q)):
        return outcome_shares(p, q, delta, log=log).sum(-1)
    total = p.new_zeros(p.shape[:-1], dtype=torch.float64)
    is_quick = not log
    for tile in pieces:
        own, other = as_float64(p[tile]), as_float64(q[tile])
        part = terms.summed_shares(own, other, delta) if is_quick else None
        # What spoils one piece, such as p being very near q, usually spoils the rest.
        if part is None:
            is_quick, part = False, outcome_shares(own, other, delta, log=log).sum(-1)
        total[tile[:-1]] += part
    return total


class _Shares(torch.autograd.Function):
    """Derivatives in closed form: autograd would meet 0·inf at every zero."""

    @staticmethod
    def forward(p: Tensor, q: Tensor, delta: float, log: bool) -> Tensor:
        kernel = terms.shares_of_logs if log else terms.shares
        pieces = list(tiles(p.shape, p.device))
        if len(pieces) == 1:
            return kernel(p, q, delta)
        result = p.new_empty(p.shape)
        for tile in pieces:
            result[tile] = kernel(p[tile], q[tile], delta)
        return result

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        p, q, ctx.delta, ctx.log = inputs
        ctx.save_for_backward(p, q)
        ctx.save_for_forward(p, q)

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
        """The kernels branch on values, but act entry by entry: a mapped axis is one more axis."""
        pairs = zip(arguments[:2], axes, strict=False)
        p, q = (t[None] if axis is None else t.movedim(axis, 0) for t, axis in pairs)
        return outcome_shares(p, q, arguments[2], log=arguments[3]), 0

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad
        return *(_chain(ctx, i, upstream) if wanted[i] else None for i in (0, 1)), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        return _chain(ctx, 0, tangents[0]) + _chain(ctx, 1, tangents[1])


def _chain(ctx: Any, argument: int, factor: Tensor) -> Tensor:
    """Return `factor` times the derivative in p (argument 0) or in q (argument 1)."""
    own, other = ctx.saved_tensors[argument], ctx.saved_tensors[1 - argument]
    powers = (ctx.delta, 1 - ctx.delta)
    if ctx.log:
        slope = log_slope(own, other, powers[argument], powers[1 - argument])
    else:
        slope = _slope(own, other, powers[1 - argument])
    # An infinite slope that nothing downstream uses must not turn into NaN.
    return factor * torch.where(slope.isinf() & (factor == 0), 0, slope)


def _slope(own: Tensor, other: Tensor, power: float) -> Tensor:
    """Return the derivative in `own`, (1 - (other/own)^power)/power. `power` is other's."""
    zero = (own == 0) | (other == 0)
    inside = -scaled_expm1(log_ratio(other.where(~zero, 1), own.where(~zero, 1)), power)
    finite = own.new_tensor(1 / power if power else math.inf)
    own_zero = finite if power < 0 else -math.inf
    other_zero = finite if power > 0 else math.inf
    # A shared zero is a minimum, so 0 is a subgradient where the one-sided slope is infinite.
    both_zero = finite if power > 0 else 0.0
    edge = torch.where(own > 0, other_zero, torch.where(other > 0, own_zero, both_zero))
    return torch.where(zero, edge, inside)


def log_slope(log_own: Tensor, log_other: Tensor, own_power: float, power: float) -> Tensor:
    """Return the derivative in log own, (own - own^own_power·other^power)/power."""
    own_zero, other_zero = log_own == -math.inf, log_other == -math.inf
    zero = own_zero | other_zero
    base = log_own.where(~zero, 0)
    logs = log_other.where(~zero, 0) - base
    # The larger of the two terms is factored out, so that neither overflows alone.
    rising = power * logs > 0
    log_blend = own_power * base + power * log_other.where(~zero, 0)
    rest = torch.where(
        rising, saturate(logs.where(rising, 0), power), scaled_expm1(logs.where(~rising, 0), power)
    )
    inside = -torch.where(rising, log_blend, base).exp() * rest
    if not debug_unwrap(zero).any():
        return inside
    without_other = log_own.exp() / power if power > 0 else math.inf
    without_own = -log_other.exp() if own_power == 0 else 0.0 if own_power > 0 else -math.inf
    edge = torch.where(own_zero, without_own, torch.where(own_zero, base, without_other))
    return torch.where(zero, edge.where(~(own_zero & other_zero), 0), inside)
