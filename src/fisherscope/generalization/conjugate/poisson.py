"""The conjugate prior of counts."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.divergences import integrals
from fisherscope.divergences.laws import PoissonLaw, ScalarLaw
from fisherscope.divergences.measures import outcome_shares
from fisherscope.generalization.conjugate.base import Conjugate, require_above
from fisherscope.generalization.posterior import Measure
from fisherscope.numerics.log_gamma import (
    Segment,
    gamma_gap,
    log_gamma_gap,
    remainder,
)
from fisherscope.numerics.powers import saturate


@dataclass(frozen=True, eq=False)
class PoweredCounts(ScalarLaw):
    """⟨Poisson(y|λ)^δ⟩^(1/δ) / exp(log_mass), for λ ~ Gamma(concentration, rate)."""

    concentration: Tensor
    rate: Tensor
    log_mass: Tensor
    delta: float
    discrete = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return "negative binomial" if self.delta == 1 else "δ-average"

    @property
    def depth(self) -> int:
        return 4

    def log_marginal(self, y: Tensor) -> Tensor:
        """Return the negative binomial's log p(y|λ)p(λ)/p(λ|y), with λ its posterior mean."""
        a, b = self.concentration, self.rate
        mean = (a + y) / (b + 1)
        prior = outcome_shares(a, b * mean, 1.0) + remainder(a)
        return PoissonLaw(mean).log_prob(y) - prior + remainder(a + y)

    def gap(self, y: Tensor) -> Tensor:
        """Return G such that the δ-average is the marginal times exp(-(1-δ)G)."""
        shapes = Segment.onward(self.concentration, y)
        return gamma_gap(shapes, Segment.onward(self.rate, 1.0), self.delta)

    def log_prob(self, y: Tensor) -> Tensor:
        return self.log_marginal(y) - (1 - self.delta) * self.gap(y) - self.log_mass

    def bumps(self) -> tuple[Tensor, Tensor]:
        mean = self.concentration / self.rate
        # A vague posterior at δ < 1 puts its mass far below the mean, near this rate.
        typical = self.concentration.digamma().exp() / self.rate
        width = (mean * (1 + max(self.delta, 0) / self.rate) + 1).sqrt()
        return torch.stack([mean, typical], -1), torch.stack([width, (typical + 1).sqrt()], -1)


class GammaPoisson(Conjugate):
    """The rate λ ~ Gamma(shape, rate) of a Poisson distribution. The data are counts.

    The δ-estimate is Poisson at δ = 0 and negative binomial at δ = 1.

    Examples:
        >>> import fisherscope as fs
        >>> fs.posteriors.GammaPoisson(1, 1).update([4, 0, 2])
        GammaPoisson(shape=7., rate=4.)
    """

    _worth = "rate"

    def __init__(self, shape: Any, rate: Any) -> None:
        super().__init__(shape=shape, rate=rate)

    def _updated(self, data: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        if ((data < 0) | (data % 1 != 0)).any():
            raise InputError("The data hold a negative or fractional value. Pass counts.")
        return parameters[0] + data.sum(-1), parameters[1] + data.shape[-1]

    def _simulated(self, n: int, random: np.random.Generator) -> np.ndarray:
        shape, rate = map(float, self._values.values())
        mean = random.gamma(shape) / rate
        if mean > 1e18:
            raise InputError("This prior draws counts beyond int64. Use a larger rate.")
        return random.poisson(mean, n)

    def _average(self, delta: float) -> Measure:
        """Return p̂(k) = (bᵃ·(a)_(δk) / (b+δ)^(a+δk))^(1/δ) / k!."""
        shape, rate = self._values.values()
        require_above(delta, -rate, "the rate is too uncertain")
        if delta == 0:
            gap = log_gamma_gap(Segment.onward(shape, 1.0), 0.0)
            return Measure(PoissonLaw(shape / rate * (-gap).exp()), shape / rate * (-gap).expm1())
        law = PoweredCounts(shape, rate, torch.zeros_like(shape), delta)
        log_mass = law.log_mass if delta == 1 else integrals.log_mass(law)
        return Measure(dataclasses.replace(law, log_mass=log_mass), log_mass)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        shape, rate = self._values.values()
        if delta == 0:
            return -average.log_mass.expm1()

        def log_term(y: Tensor, law: PoweredCounts) -> Tensor:
            gap = law.gap(y)
            # For δ > 1 the δ-average is the larger term, and is factored out so as not to overflow.
            larger = law.log_marginal(y) + (delta - 1) * gap if delta > 1 else law.log_marginal(y)
            return larger + saturate(gap, abs(1 - delta)).log()

        grids = integrals.grids(log_term, PoweredCounts(shape, rate, 0 * shape, delta))
        parts = [grid.total(lambda y, _, law: log_term(y, law).exp()) for grid in grids]
        return torch.cat(parts).reshape(shape.shape)
