"""The linearised Laplace posterior of one fit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from fisherscope.execution.blas import threads_for
from fisherscope.selection.fitting.information import information
from fisherscope.selection.fitting.jacobians import (
    jacobian_factors,
    output_covariances,
    spanning_jacobian,
    weight_products,
)
from fisherscope.selection.fitting.problem import FittingProblem

# Of a standardised target. Below it, residuals are the rounding of the fit.
LEAST_NOISE = 1e-20


@dataclass(frozen=True, eq=False)
class WeightPosterior:
    """N(θ, noise·(information + precisions)⁻¹).

    Attributes:
        information: nF at unit noise, shape (d, d).
        precisions: The prior's at unit noise, shape (d,).
        noise: RSS/(n - γ) for the Gaussian family, and otherwise 1.
        spanning: For a network with more parameters than the table has outputs, its Jacobian in
            the coordinates that it spans. The matrices are then in those coordinates too.
    """

    problem: FittingProblem
    theta: np.ndarray
    penalty: float
    information: np.ndarray
    precisions: np.ndarray
    covariance: np.ndarray
    noise: float
    spanning: np.ndarray | None

    def output_covariances(self, rows: np.ndarray) -> np.ndarray:
        """Return JΣJᵀ at some of the problem's rows, shape (rows, outputs, outputs)."""
        if self.spanning is not None:
            return self.spanning[rows] @ self.covariance @ self.spanning[rows].mT
        factors = jacobian_factors(
            self.problem.architecture, self.theta, self.problem.features[rows]
        )
        return output_covariances(factors, self.covariance)

    def covariances_at(self, features: np.ndarray, outside: np.ndarray) -> np.ndarray:
        """Return JΣJᵀ at new rows. What the table's rows do not span has the prior's variance.

        Args:
            features: Shape (rows, inputs).
            outside: Each row's squared distance from the span of the table's columns.
        """
        network, prior = self.problem.architecture, self.noise / self.penalty
        factors = jacobian_factors(network, self.theta, features)
        first = factors[-1].gradients
        total = prior * outside[:, None, None] * (first @ first.mT)
        if self.spanning is None:
            return total + output_covariances(factors, self.covariance)
        table = jacobian_factors(network, self.theta, self.problem.features)
        across = weight_products(factors, table).reshape(len(features), network.outputs, -1)
        inside = across @ self._coordinates
        for depth, (_, inputs, gradients) in enumerate(factors):
            squares = np.vecdot(inputs, inputs) - (depth == 0)
            total += prior * squares[:, None, None] * (gradients @ gradients.mT)
        jacobian = np.concatenate([inside, factors[0].gradients], axis=2)
        return total - prior * inside @ inside.mT + jacobian @ self.covariance @ jacobian.mT

    @cached_property
    def _coordinates(self) -> np.ndarray:
        """Turns products with the table's rows of J into the coordinates of `spanning`."""
        assert self.spanning is not None
        weights = self.spanning[..., : -self.spanning.shape[1]]
        basis, triangle = linalg.qr(weights.reshape(-1, weights.shape[2]), mode="economic")
        return linalg.solve_triangular(triangle, basis.T).T


def laplace(
    problem: FittingProblem, theta: np.ndarray, penalty: float, train: np.ndarray
) -> WeightPosterior:
    """Return the posterior of a fit to the blocks in `train`."""
    network, rows, spanning = problem.architecture, problem.rows(train), None
    if network.side(len(rows)) < network.d:
        spanning = spanning_jacobian(jacobian_factors(network, theta, problem.features))
        curvature = problem.likelihood.curvature(network.predict(theta, problem.features[rows]))
        with threads_for(spanning.shape[2]):
            matrix = np.tensordot(spanning[rows], curvature @ spanning[rows], ([0, 1], [0, 1]))
    else:
        matrix = information(problem, theta, train)
    precisions = network.precisions(penalty)[-len(matrix) :]
    hessian = matrix.copy()
    # The last term is the rounding of the matrix, which must not outweigh a faint prior.
    hessian[np.diag_indices_from(hessian)] += precisions + 1e-13 * matrix.diagonal()
    with threads_for(len(matrix)):
        # The transpose is the same matrix in Fortran's order, which LAPACK can overwrite.
        factor = linalg.cholesky(hessian.T, overwrite_a=True, check_finite=False)
        half = linalg.lapack.dpotri(factor, overwrite_c=True)[0].T
    covariance = half + np.tril(half, -1).T
    noise = 1.0
    if problem.likelihood.name == "gaussian":
        residuals = (network.predict(theta, problem.features)[0] - problem.y)[rows]
        gamma = len(matrix) - precisions @ covariance.diagonal()
        noise = max(residuals @ residuals / max(len(residuals) - gamma, 1e-9), LEAST_NOISE)
        covariance *= noise
    return WeightPosterior(problem, theta, penalty, matrix, precisions, covariance, noise, spanning)
