"""Each outcome's share of the δ-divergence: (δp + (1-δ)q - p^δ q^(1-δ)) / (δ(1-δ)).

This is the integrand of Zhu and Rohwer's equation (8). As written it cancels when δ is near 0 or
1, and when p is near q. Here duality first makes δ ≤ ½. Then, with L = log(p/q), the share is
(p - q - q·expm1(δL)/δ) / (1-δ), and a series in L takes over where that cancels too.

These functions give values only. `measures.py` adds the gradients.
"""

import math

import torch
from torch import Tensor

from fisherscope.numerics.powers import log_ratio, saturate, scaled_expm1

# Here the closed form has lost three digits, and six terms of the series have lost none.
_SERIES_RADIUS = 4e-3
_SERIES_TERMS = 6
_LOG_HUGE = 600.0


def shares(p: Tensor, q: Tensor, delta: float) -> Tensor:
    """Return the shares for finite, non-negative float64 tensors of one shape."""
    if delta > 0.5:
        p, q, delta = q, p, 1 - delta
    difference = p - q
    smaller = torch.minimum(p, q)
    size = difference.abs().div_(smaller).log1p_()
    logs = torch.copysign(size, difference)
    # Only q = 0 gives NaN here, and then the product's limit is 0.
    cross = (scaled_expm1(logs, delta) * q).nan_to_num_(0.0, math.inf, -math.inf)
    result = difference.sub_(cross).div_(1 - delta)

    near = _where(size < _SERIES_RADIUS / max(1, -delta))
    result.put_(near, q.take(near) * _series(logs.take(near), delta))

    # A true zero makes its product NaN, which nansum skips. An overflow makes it infinite.
    overflow = size.add_(cross.abs_()).mul_(smaller.sign_())
    if overflow.nansum() == math.inf:
        redo = _where(overflow == math.inf)
        p, q = p.take(redo), q.take(redo)
        result.put_(redo, _unscaled(*_scaled_shares(p.log(), q.log(), log_ratio(p, q), delta)))
    return result


def summed_shares(p: Tensor, q: Tensor, delta: float) -> Tensor | None:
    """Return the sum of `shares` over the last axis in half the time, or None if it cannot.

    With r = p/q a share is q·(r - 1 - expm1(δ log r)/δ)/(1-δ), in error by a few roundings of
    |p - q|. Where p is near q that is much of the share, but it is under 1e-12 of a sum that is
    at least 1e-6 of the mass.
    """
    if delta > 0.5:
        p, q, delta = q, p, 1 - delta
    # For a q of 0 this gives the limit, and it moves no share by a part in 1e70.
    q = q.add(p, alpha=1e-150)
    ratios = (p / q).nan_to_num_(1.0, math.inf)
    # A ratio that has underflowed still has a sizeable power if δ is small.
    if abs(delta) > 100 or 0 < abs(delta) < 1e-100 or (delta < 0.1 and ratios.amin() < 1e-300):
        return None
    cross = ratios.log().mul_(delta).expm1_() if delta else ratios.log()
    totals = ratios.sub_(1).sub_(cross, alpha=1 / (delta or 1)).mul_(q).sum(-1) / (1 - delta)
    mass = q.sum(-1)
    is_sound = totals.isfinite() & (totals > 1e-6 * mass) & (mass > 1e-100)
    return totals if is_sound.all() else None


def shares_of_logs(log_p: Tensor, log_q: Tensor, delta: float) -> Tensor:
    """Return the shares, given log p and log q, which may be -inf."""
    return _unscaled(*_scaled_shares(log_p, log_q, log_p - log_q, delta))


def log_shares(log_p: Tensor, log_q: Tensor, delta: float) -> Tensor:
    """Return the logarithms of the shares, which neither underflow nor overflow."""
    log_scale, rest = _scaled_shares(log_p, log_q, log_p - log_q, delta)
    return log_scale + rest.log()


def _where(mask: Tensor) -> Tensor:
    return mask.reshape(-1).nonzero().squeeze(1)


def _series(logs: Tensor, delta: float) -> Tensor:
    """Return share/q = Σ (1 + δ + ... + δ^(k-2))·L^k/k! over k ≥ 2."""
    reach = max(1, -delta)
    coefficients, geometric = [], 0.0
    for power in range(_SERIES_TERMS):
        geometric = geometric / reach + (delta / reach) ** power
        coefficients.append(geometric / math.factorial(power + 2))
    scaled = logs * reach
    total = torch.full_like(logs, coefficients.pop())
    for coefficient in reversed(coefficients):
        total.mul_(scaled).add_(coefficient)
    return total.mul_(logs).mul_(logs)


def _scaled_shares(
    log_p: Tensor, log_q: Tensor, logs: Tensor, delta: float
) -> tuple[Tensor, Tensor]:
    """Return log s and share/s, for a scale s that keeps the latter in range."""
    if delta > 0.5:
        log_p, log_q, logs, delta = log_q, log_p, -logs, 1 - delta
    size = logs.abs()
    if size.numel() and size.max() * max(1, -delta) < _LOG_HUGE:
        rest = (logs.expm1() - scaled_expm1(logs, delta)).div_(1 - delta)
        near = _where(size < _SERIES_RADIUS / max(1, -delta))
        return log_q, rest.put_(near, _series(logs.take(near), delta))

    # s is the largest of p, q and p^δ q^(1-δ).
    logs = logs.nan_to_num(0.0, math.inf, -math.inf)
    size = logs.abs()
    gap, cross = saturate(size, 1), saturate(size, abs(delta))
    p_larger = gap - (torch.exp((max(delta, 0) - 1) * size) * cross).nan_to_num_(0.0)
    if delta < 0:
        q_larger, log_q_scale = cross - torch.exp(delta * size) * gap, log_q - delta * size
    else:
        q_larger, log_q_scale = cross - gap, log_q
    rest = torch.where(logs > 0, p_larger, q_larger) / (1 - delta)
    near = size < _SERIES_RADIUS / max(1, -delta)
    if near.any():
        rest = torch.where(near, _series(logs, delta), rest)
    return torch.where(near, log_q, torch.where(logs > 0, log_p, log_q_scale)), rest


def _unscaled(log_scale: Tensor, rest: Tensor) -> Tensor:
    root = torch.exp(log_scale / 2)
    product = (root * rest).mul_(root)
    # 0·inf: a scale that underflowed is still positive, and a rest of 0 is exact.
    return torch.where(product.isnan(), rest, product)
