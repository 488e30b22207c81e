"""Families of generalised linear models that `fs.families` has no name for."""

import torch
from torch import Tensor

from fisherscope.families import Family
from fisherscope.families.base import Outcomes


class PowerVariance(Family):
    """Log means of observations with variance dispersion·μ^power: gamma at 2, and its kin."""

    def __init__(self, power: float, dispersion: float = 1.0) -> None:
        self.power, self.dispersion = power, dispersion

    @property
    def name(self) -> str:
        return {2.0: "gamma", 3.0: "inverse_gaussian"}.get(self.power, "tweedie")

    def root(self, outputs: Tensor) -> Tensor:
        return torch.diag_embed((outputs * (1 - self.power / 2)).exp() / self.dispersion**0.5)

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return the quasi-likelihood ∫ (y - μ) dμ / variance, which lacks a term in y alone."""

        def integral(power: float) -> Tensor:
            return (power * outputs).expm1() / power if power else outputs

        terms = y * integral(1 - self.power) - integral(2 - self.power)
        return terms.sum(dim=-1) / self.dispersion

    def _outcomes(self, k: int) -> Outcomes:
        least = 0 if self.power >= 1 else -torch.inf
        return Outcomes((k,), lambda y: y >= least, "numbers that are not negative")


class NegativeBinomial(Family):
    """Log means of counts with variance dispersion·(μ + alpha·μ²)."""

    name = "negative_binomial"

    def __init__(self, alpha: float, dispersion: float = 1.0) -> None:
        self.alpha, self.dispersion = alpha, dispersion

    def root(self, outputs: Tensor) -> Tensor:
        return torch.diag_embed((self.dispersion * ((-outputs).exp() + self.alpha)).rsqrt())

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        count = torch.full_like(outputs, 1 / self.alpha)
        law = torch.distributions.NegativeBinomial(
            count, logits=outputs - count.log(), validate_args=False
        )
        return law.log_prob(y).sum(dim=-1) / self.dispersion

    def _outcomes(self, k: int) -> Outcomes:
        return Outcomes((k,), lambda y: y >= 0, "counts")


class Weighted(Family):
    """The outputs of another family, then the number of observations that its row stands for."""

    def __init__(self, unit: Family) -> None:
        self.unit = unit

    @property
    def name(self) -> str:
        return f"weighted {self.unit.name}"

    def root(self, outputs: Tensor) -> Tensor:
        root = self.unit.root(outputs[..., :-1]) * outputs[..., -1:, None].detach().sqrt()
        return torch.nn.functional.pad(root, (0, 1))

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return the unit's, as if each row had been seen as often as its weight says."""
        return self.unit.log_likelihood(outputs[..., :-1], y) * outputs[..., -1].detach()

    def _outcomes(self, k: int) -> Outcomes:
        return self.unit._outcomes(k - 1)


def unit_family(family: Family) -> Family:
    """Return the family of one observation, whatever weights the rows have."""
    return family.unit if isinstance(family, Weighted) else family


def split_weights(family: Family, outputs: Tensor) -> tuple[Family, Tensor, Tensor]:
    """Return that family, its own outputs (..., k), and the weights (..., 1)."""
    if isinstance(family, Weighted):
        return family.unit, outputs[..., :-1], outputs[..., -1:].detach()
    return family, outputs, outputs.new_ones(*outputs.shape[:-1], 1)
