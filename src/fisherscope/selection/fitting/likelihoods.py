"""The three likelihoods of a table, on outputs of shape (..., outputs, rows).

Rows lie on the last axis, so that a sum over a few classes runs along contiguous memory. Every
link is canonical: the curvature of the loss in the outputs is their Fisher matrix.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import linalg, special


class Likelihood(ABC):
    """How a model's outputs predict the target.

    Attributes:
        name: The family's name.
        outputs: The number of outputs a row.
    """

    name: str
    outputs = 1

    @abstractmethod
    def loss_and_slope(self, outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return half the deviance at unit noise, shape (..., rows), and its gradient."""

    @abstractmethod
    def curvature(self, outputs: np.ndarray) -> np.ndarray:
        """Return each row's Fisher matrix at unit noise, shape (rows, outputs, outputs)."""

    @abstractmethod
    def log_loss(self, outputs: np.ndarray, y: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        """Return -log p(y) for each row. Only the Gaussian family uses the noise variance."""

    def constant_fit(self, y: np.ndarray) -> np.ndarray:
        """Return outputs close to the best constant ones, for a fit to start from."""
        return np.zeros(self.outputs)


class GaussianLikelihood(Likelihood):
    """The output is the mean."""

    name = "gaussian"

    def loss_and_slope(self, outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals = outputs - y.astype(outputs.dtype, copy=False)
        return residuals[..., 0, :] ** 2 / 2, residuals

    def curvature(self, outputs: np.ndarray) -> np.ndarray:
        return np.ones((outputs.shape[-1], 1, 1))

    def log_loss(self, outputs: np.ndarray, y: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        return ((outputs[0] - y) ** 2 / noise + np.log(2 * np.pi * noise)) / 2


class PoissonLikelihood(Likelihood):
    """The output is the log rate."""

    name = "poisson"

    def loss_and_slope(self, outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Measured from log y, large counts do not cancel.
        anchor = np.maximum(y, 1)
        gap = outputs - np.log(anchor).astype(outputs.dtype)
        slope = anchor.astype(outputs.dtype) * np.expm1(gap) + (y == 0)
        return (slope - y.astype(outputs.dtype) * gap)[..., 0, :], slope

    def curvature(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(outputs[0])[:, None, None]

    def log_loss(self, outputs: np.ndarray, y: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        return np.exp(outputs[0]) - y * outputs[0] + special.gammaln(y + 1)

    def constant_fit(self, y: np.ndarray) -> np.ndarray:
        return np.log([(y.sum() + 0.5) / len(y)])


class CategoricalLikelihood(Likelihood):
    """The outputs are C - 1 orthonormal contrasts of the logits, so no class is special."""

    name = "categorical"

    def __init__(self, classes: int) -> None:
        self.outputs = classes - 1
        self.contrasts = linalg.helmert(classes).T

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return shape (rows, classes)."""
        return special.log_softmax(self.contrasts @ outputs, axis=0).T

    def loss_and_slope(self, outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.outputs == 1:
            return _two_class_loss_and_slope(outputs, y)
        contrasts = self.contrasts.astype(outputs.dtype)
        logits = contrasts @ outputs
        logits -= logits.max(axis=-2, keepdims=True)
        observed = logits[..., y, np.arange(len(y))]
        # Smaller terms add nothing to a sum of at least 1, and subnormal ones are slow.
        weights = np.exp(np.maximum(logits, -45, out=logits), out=logits)
        totals = weights.sum(axis=-2, keepdims=True)
        slope = contrasts.T @ weights / totals - contrasts.T[:, y]
        return np.log(totals[..., 0, :]) - observed, slope

    def curvature(self, outputs: np.ndarray) -> np.ndarray:
        probabilities = np.exp(self.log_probabilities(outputs))
        # As a covariance of the contrasts, it stays positive for a confident fit.
        centred = self.contrasts - (probabilities @ self.contrasts)[:, None, :]
        return (centred * probabilities[:, :, None]).transpose(0, 2, 1) @ centred

    def log_loss(self, outputs: np.ndarray, y: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        return -self.log_probabilities(outputs)[np.arange(len(y)), y]

    def constant_fit(self, y: np.ndarray) -> np.ndarray:
        return np.log(np.bincount(y, minlength=self.outputs + 1) + 0.5) @ self.contrasts


def _two_class_loss_and_slope(outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    direction = ((2 * y - 1) * np.sqrt(2)).astype(outputs.dtype)
    against = np.maximum(outputs * direction, -45)
    softplus = np.log1p(np.exp(-np.minimum(np.abs(against), 45))) + np.maximum(against, 0)
    return softplus[..., 0, :], np.exp(against - softplus) * direction
