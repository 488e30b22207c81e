"""The linearised Laplace posterior of one fit."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fisherscope.selection.information import information
from fisherscope.selection.problem import Problem

# Of a standardised target. Below it, residuals are the rounding of the fit.
LEAST_NOISE = 1e-20

_TILE_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Posterior:
    """N(θ, noise·(information + precisions)⁻¹).

    Attributes:
        information: nF at unit noise, shape (d, d).
        precisions: The prior's at unit noise, shape (d,).
        noise: RSS/(n - γ) for the Gaussian family, and otherwise 1.
    """

    problem: Problem
    theta: np.ndarray
    information: np.ndarray
    precisions: np.ndarray
    covariance: np.ndarray
    noise: float

    def output_covariances(self, features: np.ndarray) -> np.ndarray:
        """Return JΣJᵀ for each row, shape (rows, outputs, outputs).

        A layer's part of J is g ⊗ a, the outputs' gradient and the layer's input. Contracting Σ
        with the inputs first costs d² a row, however many outputs there are.
        """
        factors = self._jacobian_factors(features)
        outputs = self.problem.architecture.outputs
        total = np.zeros((len(features), outputs, outputs))
        for index, (places, inputs, gradients) in enumerate(factors):
            for other_places, other_inputs, other_gradients in factors[: index + 1]:
                block = self.covariance[np.ix_(places.T.ravel(), other_places.ravel())]
                block = block.reshape(inputs.shape[1], -1)
                step = max(16, _TILE_VALUES // block.shape[1])
                for rows in (slice(at, at + step) for at in range(0, len(features), step)):
                    half = (inputs[rows] @ block).reshape(
                        len(inputs[rows]), -1, other_inputs.shape[1]
                    )
                    units = (half @ other_inputs[rows, :, None]).reshape(len(half), len(places), -1)
                    part = gradients[rows] @ units @ other_gradients[rows].transpose(0, 2, 1)
                    total[rows] += part if places is other_places else part + part.mT
        return (total + total.mT) / 2

    def _jacobian_factors(self, features: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        """Return each layer's places in θ (out, in + 1), inputs and output gradients."""
        network, rows = self.problem.architecture, len(features)
        values = network.activations(self.theta[None], features)
        inputs = [features, *(value[0].T for value in values[:-1])]
        layers = network.layers(np.stack([self.theta, np.arange(network.d)]))
        gradients = np.tile(np.eye(network.outputs), (rows, 1, 1))
        factors: list[tuple[np.ndarray, ...]] = []
        for (weights, biases), below in zip(layers[::-1], inputs[::-1], strict=True):
            places = np.column_stack([weights[1], biases[1]]).astype(int)
            factors.append((places, np.column_stack([below, np.ones(rows)]), gradients))
            if below is not features:
                gradients = gradients @ weights[0] * (1 - below**2)[:, None, :]
        return factors


def laplace(problem: Problem, theta: np.ndarray, penalty: float, train: np.ndarray) -> Posterior:
    """Return the posterior of a fit to the blocks in `train`."""
    matrix, precisions = (
        information(problem, theta, train),
        problem.architecture.precisions(penalty),
    )
    hessian = matrix.copy()
    # The last term is the rounding of the matrix, which must not outweigh a faint prior.
    hessian[np.diag_indices_from(hessian)] += precisions + 1e-13 * matrix.diagonal()
    # The transpose is the same matrix in Fortran's order, which LAPACK can overwrite.
    factor = linalg.cholesky(hessian.T, overwrite_a=True, check_finite=False)
    half = linalg.lapack.dpotri(factor, overwrite_c=True)[0].T
    covariance = half + np.tril(half, -1).T
    noise = 1.0
    if problem.likelihood.name == "gaussian":
        rows = problem.rows(train)
        residuals = (problem.architecture.predict(theta, problem.features)[0] - problem.y)[rows]
        gamma = len(theta) - precisions @ covariance.diagonal()
        noise = max(residuals @ residuals / max(len(residuals) - gamma, 1e-9), LEAST_NOISE)
        covariance *= noise
    return Posterior(problem, theta, matrix, precisions, covariance, noise)
