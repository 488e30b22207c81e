"""Powers and logarithms that stay accurate as their exponent or argument goes to zero."""

import math

import torch
from torch import Tensor

# Below this, exponent·x may be subnormal, where it has few digits.
_VANISHING = 1e-200


def scaled_expm1(x: Tensor, exponent: float) -> Tensor:
    """Return (exp(exponent·x) - 1)/exponent, which is x at exponent 0."""
    if exponent == 0:
        return x
    exact = torch.expm1(exponent * x) / exponent
    return torch.where(x.abs() < 1e180, x, exact) if abs(exponent) < _VANISHING else exact


def scaled_log1p(x: Tensor, exponent: float) -> Tensor:
    """Return log(1 + exponent·x)/exponent, the inverse of `scaled_expm1`."""
    if exponent == 0:
        return x
    exact = torch.log1p(exponent * x) / exponent
    return torch.where(x.abs() < 1e180, x, exact) if abs(exponent) < _VANISHING else exact


def saturate(x: Tensor, rate: float) -> Tensor:
    """Return (1 - exp(-rate·x))/rate, which is x at rate 0."""
    return scaled_expm1(x, -rate)


def log_ratio(p: Tensor, q: Tensor) -> Tensor:
    """Return log(p/q) for positive p and q, to full relative precision, and differentiably."""
    close = (p - q).abs() < q / 2
    return torch.where(close, torch.log1p(torch.where(close, p - q, 0) / q), p.log() - q.log())


def safe_log(x: Tensor) -> Tensor:
    """Return log x, with a zero gradient instead of NaN where x is 0."""
    if not x.requires_grad:
        return x.log()
    return torch.where(x > 0, torch.where(x > 0, x, 1).log(), -math.inf)


def log_power_mean(logs: Tensor, weights: Tensor, exponent: float) -> Tensor:
    """Return log (Σ w·x^exponent)^(1/exponent), the geometric mean at exponent 0.

    Args:
        logs: log x, which may be -inf, shape (members, ...).
        weights: They sum to 1, shape (members,). A member of weight 0 must repeat another.
        exponent: Any real number.
    """
    # The pivot is the largest term, so no power overflows.
    pivot = (logs.amax(0) if exponent > 0 else logs.amin(0)).detach()
    empty = pivot == -math.inf
    shifted = logs - pivot
    if empty.any():
        shifted = torch.where(empty, 0, shifted)
    mean = torch.tensordot(weights, scaled_expm1(shifted, exponent), 1)
    # Where the pivot has little weight, 1 + exponent·mean has cancelled.
    cancelled = exponent * mean < -0.99
    if not cancelled.any():
        return pivot + scaled_log1p(mean, exponent)
    direct = torch.tensordot(weights, torch.exp(exponent * shifted), 1).log() / exponent
    gentle = scaled_log1p(torch.where(cancelled, 0, mean), exponent)
    return pivot + torch.where(cancelled, direct, gentle)
