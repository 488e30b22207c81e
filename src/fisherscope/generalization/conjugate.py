"""The δ-estimates and irreducible errors of conjugate posteriors, in closed form.

Each has a gap G ≥ 0 with p̂ = ⟨p⟩·exp(-(1-δ)G), for each outcome or for the whole mass. Theorem
6's spread, (⟨p⟩ - p̂)/(1-δ), then follows from G with no cancellation at δ = 1.
"""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.divergences import integrals
from fisherscope.divergences.finite import Finite, Form, log_softmax
from fisherscope.divergences.laws import Law, NormalLaw, PoissonLaw, StudentTLaw
from fisherscope.generalization.conjugate_laws import Dome, PoweredCounts
from fisherscope.generalization.posterior import Measure, Posterior
from fisherscope.numerics.log_gamma import Segment, gap_increase, log_gamma_gap
from fisherscope.numerics.powers import saturate, scaled_log1p
from fisherscope.numerics.real_arrays import Origin


def dirichlet_average(concentration: Tensor, delta: float) -> Measure:
    """Return p̂ᵢ = ((aᵢ)_δ / (A)_δ)^(1/δ), Zhu and Rohwer's Example 1."""
    log_means = concentration.log() - concentration.sum(-1, keepdim=True).log()
    gaps = _dirichlet_gaps(concentration, delta)
    logs = log_means - (1 - delta) * gaps
    lost = (1 - delta) * (log_means.exp() * saturate(gaps, 1 - delta)).sum(-1)
    slight = lost.abs() < 0.5
    log_mass = torch.where(slight, torch.log1p(-lost.where(slight, 0)), logs.logsumexp(-1))
    return Measure(Finite(log_softmax(logs), Form.LOG_MEASURE), log_mass)


def dirichlet_spread(concentration: Tensor, delta: float) -> Tensor:
    means = concentration / concentration.sum(-1, keepdim=True)
    return (means * saturate(_dirichlet_gaps(concentration, delta), 1 - delta)).sum(-1)


def _dirichlet_gaps(concentration: Tensor, delta: float) -> Tensor:
    both = torch.cat([concentration, concentration.sum(-1, keepdim=True)], -1)
    gaps = log_gamma_gap(Segment.onward(both, 1.0), delta)
    parts, whole = gaps[..., :-1], gaps[..., -1:]
    differences = (parts - whole).where(parts.isfinite(), math.inf)
    top = concentration.argmax(-1, keepdim=True)
    largest = Segment.onward(concentration.gather(-1, top), 1.0)
    rest = Segment.onward(concentration.scatter(-1, top, 0).sum(-1, keepdim=True), 0.0)
    exact = -gap_increase(log_gamma_gap, largest, rest, delta, -differences.gather(-1, top))
    return differences.scatter(-1, top, exact)


class UncertainMean(Posterior):
    """Gaussians of known standard deviation `sd` whose mean is N(location, ratio·sd²).

    This is Example 2, and a linear regression at given inputs.
    """

    def __init__(self, location: Tensor, ratio: Tensor, sd: Tensor, origin: Origin) -> None:
        self._location, self._ratio, self._sd = torch.broadcast_tensors(location, ratio, sd)
        self._origin = origin

    def _average(self, delta: float) -> Measure:
        _require(delta, -1 / self._ratio, "the mean is too uncertain")
        law = NormalLaw(self._location, self._sd * (1 + delta * self._ratio).sqrt())
        return Measure(law, -(1 - delta) * scaled_log1p(self._ratio, delta) / 2)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        return saturate(scaled_log1p(self._ratio, delta) / 2, 1 - delta)

    def __repr__(self) -> str:
        return f"Posterior over Gaussian predictions for inputs of shape {(*self._location.shape,)}"


def normal_gamma_average(
    mean: Tensor, count: Tensor, shape: Tensor, rate: Tensor, delta: float
) -> Measure:
    """Return a Student t for δ > 0, a normal at 0, and a law of bounded support below."""
    _require(delta, -torch.minimum(count, 2 * shape), "the mean or the variance is too uncertain")
    scale = (rate * (1 + delta / count) / shape).sqrt()
    law: Law = NormalLaw(mean, scale)
    if delta > 1e-200:
        law = StudentTLaw(2 * shape / delta, mean, scale)
    elif delta < -1e-200:
        law = Dome(-shape / delta - 0.5, mean, scale * (-2 * shape / delta).sqrt())
    return Measure(law, -(1 - delta) * _normal_gamma_gap(count, shape, delta))


def normal_gamma_spread(count: Tensor, shape: Tensor, delta: float) -> Tensor:
    return saturate(_normal_gamma_gap(count, shape, delta), 1 - delta)


def _normal_gamma_gap(count: Tensor, shape: Tensor, delta: float) -> Tensor:
    return scaled_log1p(1 / count, delta) / 2 + _precision_gap(shape, delta)


def _precision_gap(shape: Tensor, delta: float) -> Tensor:
    """Return the part of -log Z/(1-δ) that comes from not knowing the precision."""

    def gap(z: Tensor, power: float) -> Tensor:
        return log_gamma_gap(Segment.onward(z, 1.0), power)

    if abs(1 - delta) < 0.01:
        # The formula is 0/0 at δ = 1, but smooth: Chebyshev interpolation is exact to rounding.
        nodes = 1 + 0.1 * np.cos(np.pi * (np.arange(12) + 0.5) / 12)
        others = [np.delete(nodes, i) for i in range(12)]
        weights = [np.prod((delta - o) / (n - o)) for n, o in zip(nodes, others, strict=True)]
        values = torch.stack([_precision_gap(shape, float(node)) for node in nodes], -1)
        return values @ shape.new_tensor(weights)
    log_mass = -(1 - delta / 2) * gap(shape, delta / 2) / 2
    if delta > 1e-200:
        log_mass = log_mass + gap(shape / delta, 0.5) / 4
    elif delta < -1e-200:
        log_mass = log_mass + gap(0.5 - shape / delta, 0.5) / 4 - (-delta / shape / 2).log1p() / 2
    return -log_mass / (1 - delta)


def gamma_poisson_average(shape: Tensor, rate: Tensor, delta: float) -> Measure:
    """Return p̂(k) = (bᵃ·(a)_(δk) / (b+δ)^(a+δk))^(1/δ) / k!."""
    _require(delta, -rate, "the rate is too uncertain")
    if delta == 0:
        gap = log_gamma_gap(Segment.onward(shape, 1.0), 0.0)
        return Measure(PoissonLaw(shape / rate * (-gap).exp()), shape / rate * (-gap).expm1())
    law = PoweredCounts(shape, rate, torch.zeros_like(shape), delta)
    log_mass = law.log_mass if delta == 1 else integrals.log_mass(law)
    return Measure(dataclasses.replace(law, log_mass=log_mass), log_mass)


def gamma_poisson_spread(shape: Tensor, rate: Tensor, average: Measure, delta: float) -> Tensor:
    if delta == 0:
        return -average.log_mass.expm1()

    def log_term(y: Tensor, law: PoweredCounts) -> Tensor:
        gap = law.gap(y)
        # For δ > 1 the δ-average is the larger term, and is factored out so as not to overflow.
        larger = law.log_marginal(y) + (delta - 1) * gap if delta > 1 else law.log_marginal(y)
        return larger + saturate(gap, abs(1 - delta)).log()

    grids = integrals.grids(log_term, PoweredCounts(shape, rate, torch.zeros_like(shape), delta))
    parts = [grid.total(lambda y, _, law: log_term(y, law).exp()) for grid in grids]
    return torch.cat(parts).reshape(shape.shape)


def _require(delta: float, lowest: Tensor, reason: str) -> None:
    if (delta <= lowest).any():
        raise InputError(
            f"No estimate exists for δ = {delta:g}: {reason}, so ⟨p^δ⟩ is infinite. Use a δ "
            f"above {float(lowest.detach().max()):.4g}, or more data."
        )
