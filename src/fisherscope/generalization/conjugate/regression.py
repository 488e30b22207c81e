"""Bayesian linear regression with known noise."""

import copy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.arguments import real_number
from fisherscope.core.errors import InputError
from fisherscope.execution.memory import require_memory
from fisherscope.generalization.conjugate.gaussian import UncertainMean
from fisherscope.generalization.posterior import ConditionalPosterior, Posterior
from fisherscope.numerics.real_arrays import Origin, finite_tensor


class LinearRegression(ConditionalPosterior):
    """The weights w ~ N(mean, 1/prior_precision) of y = w·x + N(0, sd²).

    At an input x the δ-estimate is Gaussian, with variance sd² + δ·xᵀΣx. No intercept is added.

    Args:
        mean: The prior mean of the weights, shape (d,).
        prior_precision: One positive number, one for each weight, or a matrix (d, d).
        sd: The standard deviation of the noise.

    Examples:
        >>> import fisherscope as fs
        >>> prior = fs.posteriors.LinearRegression([0.0], prior_precision=1, sd=1)
        >>> posterior = prior.update([[1.0], [1.0], [1.0]], [1.0, 2.0, 3.0])
        >>> estimate = fs.delta_estimate(posterior.predict([[2.0]]), delta=0.5)
        >>> estimate.mean, estimate.variance
        (array([3.]), array([1.5]))
    """

    def __init__(self, mean: Any, prior_precision: Any, sd: float) -> None:
        self._origin = Origin.of(mean, prior_precision)
        self.sd = real_number("sd", sd, above=0)
        self._mean = finite_tensor("mean", mean).to(self._origin.device).clone()
        if self._mean.ndim != 1 or not len(self._mean):
            raise InputError("mean must have one entry a weight. Pass, say, np.zeros(d).")
        d = len(self._mean)
        require_memory(
            40 * d**2,
            job=f"The covariance of {d:,} weights",
            remedy="Use fewer columns.",
            device=self._origin.device,
        )
        precision = finite_tensor("prior_precision", prior_precision).to(self._mean)
        if precision.shape in ((), (d,)):
            precision = torch.diag(precision.expand(d))
        if (
            precision.shape != (d, d)
            or not torch.allclose(precision, precision.T, atol=1e-9 * precision.abs().max().item())
            or torch.linalg.cholesky_ex(precision).info
        ):
            raise InputError(
                f"prior_precision is not usable for {d} weights. Pass a positive number, {d} of "
                "them, or a symmetric positive definite matrix."
            )
        # RᵀR is the precision. Updating R by QR avoids squaring the design's condition number.
        self._root = torch.linalg.cholesky(precision).T

    @property
    def mean(self) -> Any:
        """The mean of the weights, shape (d,)."""
        return self._origin.restore(self._mean.clone())

    @property
    def covariance(self) -> Any:
        """Σ, the covariance of the weights, shape (d, d)."""
        return self._origin.restore(torch.cholesky_inverse(self._root, upper=True))

    def effective_sample_size(self, X: Any) -> Any:
        """Return sd²/xᵀΣx for each row x of X: how many observations at x this is worth."""
        return Origin.of(self._origin, X).restore(1 / self._ratios(self._design(X)))

    def update(self, X: Any, y: Any) -> Self:
        """Return the posterior after more rows X, shape (n, d), with targets y, shape (n,)."""
        design, targets = self._design(X), finite_tensor("y", y).to(self._mean)
        if targets.shape not in (design.shape[:-1], (*design.shape[:-1], 1)):
            raise InputError(
                f"X has shape {tuple(design.shape)} and y {tuple(targets.shape)}. Pass one target "
                "a row."
            )
        design, d = design.reshape(-1, len(self._mean)), len(self._mean)
        residuals = targets.flatten() - design @ self._mean
        rows = torch.column_stack([design, residuals]) / self.sd
        stacked = torch.cat([torch.nn.functional.pad(self._root, (0, 1)), rows])
        factor = torch.linalg.qr(stacked, "reduced" if stacked.requires_grad else "r").R
        posterior = copy.copy(self)
        posterior._root, posterior._origin = factor[:d, :d], Origin.of(self._origin, X, y)
        step = torch.linalg.solve_triangular(posterior._root, factor[:d, d:], upper=True)
        posterior._mean = self._mean + step[:, 0]
        return posterior

    def predict(self, X: Any) -> Posterior:
        """Return the posterior over the distribution of y at each row of X."""
        design = self._design(X)
        if not design.numel():
            raise InputError("X is empty. Pass at least one row.")
        means = UncertainMean(design @ self._mean, self._ratios(design), design.new_tensor(self.sd))
        return means._reported(Origin.of(self._origin, X))

    def __repr__(self) -> str:
        mean = np.array2string(self._mean.detach().cpu().numpy(), separator=", ", threshold=12)
        return f"LinearRegression(mean={mean}, sd={self.sd:g})"

    def _design(self, X: Any) -> Tensor:
        design = finite_tensor("X", X).to(self._mean)
        if design.shape[-1:] != self._mean.shape:
            raise InputError(
                f"X has shape {tuple(design.shape)}, but there are {len(self._mean)} weights. "
                "Pass one row an input and one column a weight."
            )
        return design

    def _ratios(self, design: Tensor) -> Tensor:
        rows = design.reshape(-1, len(self._mean))
        whitened = torch.linalg.solve_triangular(self._root, rows, upper=True, left=False)
        return (whitened / self.sd).square().sum(-1).reshape(design.shape[:-1])

    def _simulated(
        self, X: np.ndarray, n: int, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return n rows drawn from X, with targets from weights drawn from this prior."""
        noise = self._mean.new_tensor(random.standard_normal((len(self._mean), 1)))
        weights = self._mean + torch.linalg.solve_triangular(self._root, noise, upper=True)[:, 0]
        rows = X[random.integers(len(X), size=n)]
        return rows, random.normal(rows @ weights.detach().cpu().numpy(), self.sd)
