"""The densities that the sampler passes through, from uniform to the one that matters.

Each is a function of the spectrum alone, so a stored draw can be weighed under any of them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.spectra import Spectra
from fisherscope.dimension.formula import log_cube_counts


@dataclass(frozen=True)
class TemperedDensity(ABC):
    """A density, relative to uniform, that is uniform at `level` 0 and the goal at 1.

    Attributes:
        unit: A typical trace of F.
    """

    unit: float
    level: float

    @abstractmethod
    def of_spectra(self, spectra: Spectra) -> np.ndarray:
        """Return the log density of each draw."""

    @abstractmethod
    def of_matrices(self, matrices: Tensor) -> Tensor:
        """Return the same from matrices, without eigenvalues; NaN where that fails."""

    @abstractmethod
    def derivative(self, matrices: Tensor) -> Tensor:
        """Return the derivative of the log density with respect to each matrix."""

    def feels_noise(self, spectra: Spectra) -> bool:
        """Return whether eigenvalues under the noise floor would show in `of_matrices`."""
        return False


@dataclass(frozen=True)
class CubeCount(TemperedDensity):
    """sqrt det(I + sF). The path raises s, so on its way it serves every smaller n.

    Attributes:
        top: s times `unit` at level 1, which is κd.
    """

    top: float

    @property
    def _scale(self) -> float:
        return math.expm1(self.level * math.log1p(self.top)) / self.unit

    def of_spectra(self, spectra: Spectra) -> np.ndarray:
        return log_cube_counts(spectra.eigenvalues, self._scale)

    def of_matrices(self, matrices: Tensor) -> Tensor:
        factors, failed = self._factors(matrices)
        logs = factors.diagonal(dim1=-2, dim2=-1).log().sum(dim=-1)
        return logs.masked_fill(failed, math.nan)

    def derivative(self, matrices: Tensor) -> Tensor:
        factors, failed = self._factors(matrices)
        if failed.any():
            factors[failed] = torch.eye(factors.shape[-1]).to(factors)
        return torch.cholesky_inverse(factors).mul_(self._scale / 2)

    def feels_noise(self, spectra: Spectra) -> bool:
        return self._scale * spectra.noise_floors.max() * spectra.eigenvalues.shape[1] > 0.02

    def _factors(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        shifted = self._scale * matrices
        shifted.diagonal(dim1=-2, dim2=-1).add_(1)
        factors, info = torch.linalg.cholesky_ex(shifted)
        return factors, info != 0


@dataclass(frozen=True)
class TracePower(TemperedDensity):
    """(1 + tr F/unit)^level, for a normalising trace that rare draws dominate."""

    def of_spectra(self, spectra: Spectra) -> np.ndarray:
        return self.level * np.log1p(spectra.traces / self.unit)

    def of_matrices(self, matrices: Tensor) -> Tensor:
        return self.level * torch.log1p(traces_of(matrices) / self.unit)

    def derivative(self, matrices: Tensor) -> Tensor:
        slopes = self.level / (self.unit + traces_of(matrices))
        return slopes[:, None, None] * torch.eye(matrices.shape[-1]).to(matrices)


def traces_of(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1).sum(dim=-1)
