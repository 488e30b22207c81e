"""The δ-estimates of conjugate posteriors that belong to no family of scipy or torch."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fisherscope.divergences.laws import PoissonLaw, ScalarLaw
from fisherscope.divergences.measures import outcome_shares
from fisherscope.numerics.log_gamma import Segment, gamma_gap, log_gamma_gap, remainder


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


@dataclass(frozen=True, eq=False)
class Dome(ScalarLaw):
    """A density proportional to (1 - z²)^power on |z| < 1, where z = (y - location)/radius."""

    power: Tensor
    location: Tensor
    radius: Tensor
    name = "scaled beta"

    def log_height(self) -> Tensor:
        """Return the log density at the centre."""
        gap = log_gamma_gap(Segment.onward(self.power + 1, 1.0), 0.5)
        return ((self.power + 1) / math.pi).log() / 2 - gap / 4 - self.radius.log()

    def log_prob(self, y: Tensor) -> Tensor:
        squares = ((y - self.location) / self.radius).square()
        inside = squares < 1
        logs = self.power * torch.log1p(-squares.where(inside, 0)) + self.log_height()
        return logs.where(inside, -math.inf)

    def bumps(self) -> tuple[Tensor, Tensor]:
        return self.location[..., None], self.moments()[1].sqrt()[..., None]

    def moments(self) -> tuple[Tensor, Tensor]:
        return self.location, self.radius**2 / (2 * self.power + 3)
