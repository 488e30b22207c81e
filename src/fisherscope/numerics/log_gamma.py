"""Jensen gaps of log Γ that do not cancel, however large or close their arguments are.

The gap of a convex f is (δf(x) + (1-δ)f(y) - f(m)) / (δ(1-δ)), where m = δx + (1-δ)y. It equals
B(x, m)/(1-δ) + B(y, m)/δ, with B the Bregman divergence of f, and that form is smooth at δ = 0
and 1. Here log Γ(z) is split into z·log z - z, whose large terms cancel by algebra, and a small
convex remainder ρ(z).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# B₂, B₄, ..., which make Stirling's series exact to rounding from `_LARGE` on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_LARGE = 12.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_CHEBYSHEV = np.polynomial.chebyshev.chebpts1(10)
_TO_MONOMIALS = np.linalg.inv(np.vander(_CHEBYSHEV, increasing=True))


class Segment(NamedTuple):
    """Positive end points x and y, with x - y kept apart because it is often known better."""

    x: Tensor
    y: Tensor
    step: Tensor

    @classmethod
    def between(cls, x: Tensor, y: Tensor) -> "Segment":
        return cls(x, y, x - y)

    @classmethod
    def onward(cls, y: Tensor, step: Tensor | float) -> "Segment":
        return cls(y + step, y, step + torch.zeros_like(y))

    def blend(self, delta: float) -> Tensor:
        """Return δx + (1-δ)y."""
        return self.y + delta * self.step if delta <= 0.5 else self.x - (1 - delta) * self.step


def remainder(z: Tensor) -> Tensor:
    """Return ρ(z) = log Γ(z) - z·log z + z."""
    small, large = z.where(z < _LARGE, 1), z.where(z >= _LARGE, _LARGE)
    terms = [b / ((2 * k + 1) * (2 * k + 2)) for k, b in enumerate(_BERNOULLI)]
    series = (math.log(2 * math.pi) - large.log()) / 2 + _polynomial(large**-2, terms) / large
    return torch.where(z < _LARGE, small.lgamma() - small * small.log() + small, series)


def remainder_gap(z: Segment, delta: float) -> Tensor:
    """Return the gap of ρ. The blend must be positive."""
    blend = z.blend(delta)
    return _remainder_bregman(z.x, blend, z.step, 1 - delta) - _remainder_bregman(
        z.y, blend, z.step, -delta
    )


def entropy_gap(shape: Segment, rate: Segment, delta: float) -> Tensor:
    """Return the gap of shape·log(shape/rate). Both blends must be positive."""
    a, b = shape.blend(delta), rate.blend(delta)
    drift = shape.step / a - rate.step / b
    from_x = _entropy_bregman(shape.x, a, rate.x / b, drift, 1 - delta)
    return from_x - _entropy_bregman(shape.y, a, rate.y / b, drift, -delta)


def gamma_gap(shape: Segment, rate: Segment, delta: float) -> Tensor:
    """Return the gap of log Γ(shape) - shape·log rate, or inf where a blend is not positive."""
    inside = (shape.blend(delta) > 0) & (rate.blend(delta) > 0)
    shape, rate = restricted(shape, inside), restricted(rate, inside)
    return (remainder_gap(shape, delta) + entropy_gap(shape, rate, delta)).where(inside, math.inf)


def gap_increase(
    gap: Callable[[Segment, float], Tensor], z: Segment, extra: Segment, delta: float, plain: Tensor
) -> Tensor:
    """Return gap(z + extra) - gap(z), given that `plain` difference, even for a tiny `extra`."""
    shares = (extra.x / z.x, extra.y / z.y, extra.blend(delta) / z.blend(delta))
    size = torch.stack(shares).detach().abs().amax(0)
    tiny = (size < 1e-3) & (size > 1e-300) & (z.blend(delta) > 0)
    if not tiny.any():
        return plain
    # The gap is smooth: fit a polynomial over a 5% change, and read the small change off that.
    time = (size.where(tiny, 1) / 0.05)[..., None]
    nodes = time.new_tensor(_CHEBYSHEV) * tiny[..., None] / time
    ends = zip(restricted(z, tiny), extra, strict=True)
    values = gap(Segment(*(end[..., None] + nodes * more[..., None] for end, more in ends)), delta)
    coefficients = (values - values[..., :1]) @ time.new_tensor(_TO_MONOMIALS[1:]).T
    powers = time ** torch.arange(1, len(_CHEBYSHEV), device=time.device)
    return torch.where(tiny, (coefficients * powers).sum(-1), plain)


def log_gamma_gap(z: Segment, delta: float) -> Tensor:
    """Return the gap of log Γ, or inf where the blend is not positive."""
    return gamma_gap(z, Segment.onward(z.y.new_ones(()), 0.0), delta)


def restricted(z: Segment, inside: Tensor) -> Segment:
    """Return a segment that is the point 1 wherever `inside` is false."""
    return Segment(z.x.where(inside, 1), z.y.where(inside, 1), z.step.where(inside, 0))


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = torch.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _remainder_slope(z: Tensor) -> Tensor:
    """Return z·ρ'(z)."""
    small, large = z.where(z < _LARGE, 1), z.where(z >= _LARGE, _LARGE)
    terms = [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)]
    direct = small * ((small + 1).digamma() - small.log()) - 1
    return torch.where(z < _LARGE, direct, -0.5 - _polynomial(large**-2, terms) / large)


def _remainder_curvature(z: Tensor) -> Tensor:
    """Return z²·ρ''(z)."""
    small, large = z.where(z < _LARGE, 1), z.where(z >= _LARGE, _LARGE)
    # Hurwitz's ζ(2, ·) is the trigamma function, which torch itself gives to nine digits only.
    direct = 1 - small + small**2 * torch.special.zeta(2.0, small + 1)
    return torch.where(z < _LARGE, direct, 0.5 + _polynomial(large**-2, _BERNOULLI) / large)


def _remainder_bregman(end: Tensor, blend: Tensor, step: Tensor, share: float) -> Tensor:
    """Return B(end, blend)/share for ρ, where end = blend + share·step."""
    if share == 0:
        return torch.zeros_like(blend)
    move = share * step / blend
    near = move.abs() < 0.25
    # Taylor's remainder as an integral of the curvature, which has nothing to cancel.
    times = blend.new_tensor((_NODES + 1) / 2)
    stretch = 1 + move.where(near, 0)[..., None] * times
    curvature = _remainder_curvature(blend[..., None] * stretch) / stretch**2
    result = move * (step / blend) * (curvature @ (blend.new_tensor(_WEIGHTS / 2) * (1 - times)))
    if near.all():
        return result
    far = (remainder(end) - remainder(blend) - _remainder_slope(blend) * move) / share
    return torch.where(near, result, far)


def _entropy_bregman(
    end: Tensor, blend: Tensor, rate_ratio: Tensor, drift: Tensor, share: float
) -> Tensor:
    """Return B/share for a·log(a/b) - a, which is KL(end ‖ blend·rate_ratio)/share."""
    if share == 0:
        return torch.zeros_like(blend)
    expected = blend * rate_ratio
    ratio = end / expected
    # (ratio - 1)/share, from whichever form has not cancelled.
    speed = torch.where(rate_ratio > 0.5, drift / rate_ratio, (ratio - 1) / share)
    move = share * speed
    near, moderate = move.abs() < 0.02, move.abs() < 0.5
    series = _polynomial(-move.where(near, 0), [1 / ((k + 1) * (k + 2)) for k in range(9)])
    small = move.where(moderate, 0)
    direct = torch.where(
        moderate, (1 + small) * small.log1p() - small, torch.xlogy(ratio, ratio) - ratio + 1
    )
    return expected * torch.where(near, move * speed * series, direct / share)
