"""Families of generalised linear models that `fs.families` has no name for."""

import torch
from torch import Tensor

from fisherscope.families import Family


class PowerVariance(Family):
    """Log means of observations with variance dispersion·μ^power: gamma at 2, and its kin."""

    def __init__(self, power: float, dispersion: float = 1.0) -> None:
        self.power, self.dispersion = power, dispersion

    @property
    def name(self) -> str:
        return {2.0: "gamma", 3.0: "inverse_gaussian"}.get(self.power, "tweedie")

    def root(self, outputs: Tensor) -> Tensor:
        return torch.diag_embed((outputs * (1 - self.power / 2)).exp() / self.dispersion**0.5)


class NegativeBinomial(Family):
    """Log means of counts with variance dispersion·(μ + alpha·μ²)."""

    name = "negative_binomial"

    def __init__(self, alpha: float, dispersion: float = 1.0) -> None:
        self.alpha, self.dispersion = alpha, dispersion

    def root(self, outputs: Tensor) -> Tensor:
        return torch.diag_embed((self.dispersion * ((-outputs).exp() + self.alpha)).rsqrt())


class Weighted(Family):
    """An output of another family, then the number of observations that its row stands for."""

    def __init__(self, unit: Family) -> None:
        self.unit = unit

    @property
    def name(self) -> str:
        return f"weighted {self.unit.name}"

    def root(self, outputs: Tensor) -> Tensor:
        root = self.unit.root(outputs[..., :1]) * outputs[..., 1:, None].detach().sqrt()
        return torch.nn.functional.pad(root, (0, 1))
