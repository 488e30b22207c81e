"""A model's log posterior, in the coordinates that make its Laplace posterior N(0, I)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.fisher.sources.base import Source
from fisherscope.generalization.laplace.covariance import LaplaceCovariance
from fisherscope.generalization.laplace.fit import pearson_squares

# What `Source.opened` gives.
Outputs = Callable[[Tensor], Tensor]
# For differences, in standard deviations: far above a solver's noise, and still nearly quadratic.
_STEP = 0.01
# Jeffreys's prior on a variance is improper at 0 for a model that can fit y exactly. It is cut off
# smoothly, below this share of Laplace's estimate.
_LEAST_NOISE = 1e-3


@dataclass(frozen=True, eq=False)
class ModelDensity:
    """The log posterior of θ = mean + √noise·Rz as a function of z, for the covariance's root R.

    Attributes:
        y: As `observed` gives it.
        prior: Each parameter's precision, about zero.
        noise: The factor on the family's noise variance.
        observations: If the noise is unknown, their number. It is then integrated out.
        relative: Whether the prior's variance grows with an unknown noise, as a ridge penalty's.
    """

    source: Source
    y: Tensor
    mean: np.ndarray
    covariance: LaplaceCovariance
    prior: np.ndarray
    noise: float
    observations: float | None
    relative: bool

    def thetas(self, normals: np.ndarray) -> np.ndarray:
        return self.mean + self.noise**0.5 * self.covariance.colour(normals)

    def __call__(self, outputs: Outputs, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log densities and their gradients, which are NaN where the model fails."""
        method = self._by_differences if self.source.by_differences else self._by_autograd
        try:
            return method(outputs, normals)
        except InputError:
            if not normals.any():
                raise
            if len(normals) == 1:
                return np.full(1, np.nan), np.full_like(normals, np.nan)
        logs, gradients = zip(*(self(outputs, one[None]) for one in normals), strict=True)
        return np.concatenate(logs), np.concatenate(gradients)

    def _by_autograd(self, outputs: Outputs, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.inference_mode(False), torch.enable_grad():
            thetas = torch.from_numpy(self.thetas(normals)).requires_grad_()
            logs = self._log_posterior(thetas, outputs(thetas))
            (gradients,) = torch.autograd.grad(logs.sum(), thetas)
        return logs.detach().numpy(), self.noise**0.5 * self.covariance.pull(gradients.numpy())

    def _by_differences(
        self, outputs: Outputs, normals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Any function of the position keeps the chains exact, so a rough gradient will do."""
        chains, rank = normals.shape
        points = normals[:, None] + _STEP * np.vstack([np.zeros(rank), np.eye(rank), -np.eye(rank)])
        thetas = torch.from_numpy(self.thetas(points.reshape(-1, rank)))
        logs = self._log_posterior(thetas, outputs(thetas)).numpy().reshape(chains, -1)
        with np.errstate(invalid="ignore"):
            sides = (logs[:, 1:] - logs[:, :1]).reshape(chains, 2, rank) / [[_STEP], [-_STEP]]
        # Beside a bound, only one side has a value.
        usable = np.isfinite(sides)
        return logs[:, 0], np.where(usable, sides, 0).sum(axis=1) / usable.sum(axis=1).clip(1)

    def noises(self, thetas: Tensor, outputs: Tensor, random: np.random.Generator) -> Tensor:
        """Return a draw of the factor on the noise variance for each θ, given its outputs."""
        if self.observations is None:
            return thetas.new_full((len(thetas),), self.noise)
        shape, rate = self._noise_posterior(thetas, outputs)
        return self.noise * rate / torch.from_numpy(random.gamma(shape, size=len(rate)))

    def _log_posterior(self, thetas: Tensor, outputs: Tensor) -> Tensor:
        if self.observations is None:
            logs = self.source.family.log_likelihood(outputs, self.y).flatten(1).sum(1)
            return logs / self.noise - self._penalty(thetas)
        shape, rate = self._noise_posterior(thetas, outputs)
        return -shape * rate.log() - (0 if self.relative else self._penalty(thetas))

    def _noise_posterior(self, thetas: Tensor, outputs: Tensor) -> tuple[float, Tensor]:
        """Return the gamma law of `noise` over the true factor, given θ."""
        assert self.observations is not None
        squares = pearson_squares(self.source.family, outputs, self.y).flatten(1).sum(1)
        shape, rate = self.observations / 2, squares / self.noise / 2 + _LEAST_NOISE
        if self.relative:
            return shape + np.count_nonzero(self.prior) / 2, rate + self._penalty(thetas)
        return shape, rate

    def _penalty(self, thetas: Tensor) -> Tensor:
        return thetas.square() @ torch.from_numpy(self.prior) / 2
