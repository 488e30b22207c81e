"""The covariance of a Laplace posterior's parameters, and the noise variance that goes with it."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from fisherscope.core.errors import InputError, UnsupportedError

# Of the precision at unit diagonal: an eigenvalue below the first is rounding, and a derivative
# with more than the second share along its eigenvector is not.
_NULL, _LEAK = 1e-12, 1e-5


@dataclass(frozen=True, eq=False)
class Spread:
    """Σ = RRᵀ, apart from free directions that neither the data nor the prior hold.

    A free direction is harmless if no prediction depends on it, like a shift of all the logits.

    Attributes:
        root: R, shape (d, rank).
        free: Orthonormal in the coordinates θ·scales, shape (d, d - rank).
        scales: The square roots of the precision's diagonal.
    """

    root: np.ndarray
    free: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, information: np.ndarray, prior_precision: np.ndarray) -> "Spread":
        diagonal = np.diag(information) + prior_precision
        scales = np.sqrt(np.where(diagonal > 0, diagonal, 1))
        precision = (information + np.diag(prior_precision)) / scales / scales[:, None]
        factor, failed = linalg.lapack.dpotrf(precision)
        # Large pivots can hide a null direction; the size of the inverse cannot.
        if not failed and np.square(root := linalg.lapack.dtrtri(factor)[0]).sum() < 1 / _NULL:
            return cls(root / scales[:, None], np.empty((len(root), 0)), scales)
        values, vectors = linalg.eigh(precision, overwrite_a=True, driver="evd")
        held = values > _NULL
        root = vectors[:, held] / np.sqrt(values[held]) / scales[:, None]
        return cls(root, vectors[:, ~held], scales)

    def covariance(self) -> np.ndarray:
        """Return the inverse of the precision, or with free directions its pseudo-inverse."""
        free = np.linalg.qr(self.free / self.scales[:, None])[0]
        root = self.root - free @ (free.T @ self.root)
        return root @ root.T

    def pushed(self, jacobians: np.ndarray, *, centred: bool = False) -> np.ndarray:
        """Return JΣJᵀ for J of shape (inputs, outputs, d), unless that is infinite.

        With `centred` it is that of the outputs less their mean, which is all that a softmax sees.
        """
        if self.free.size:
            slopes = jacobians - jacobians.mean(axis=1, keepdims=True) if centred else jacobians
            scaled = slopes.reshape(-1, len(self.scales)) / self.scales
            leaks, sizes = (
                np.linalg.norm(rows.reshape(len(jacobians), -1), axis=1)
                for rows in (scaled @ self.free, scaled)
            )
            if (leaks > _LEAK * sizes).any():
                raise UnsupportedError(
                    "The posterior is improper: a prediction at X depends on a combination of the "
                    "parameters that neither the data nor the prior hold. Pass a larger "
                    "prior_precision."
                )
        return output_covariances(jacobians, self.root, centred=centred)


def output_covariances(
    jacobians: np.ndarray, root: np.ndarray, *, centred: bool = False
) -> np.ndarray:
    """Return JΣJᵀ, shape (inputs, outputs, outputs), given J of shape (inputs, outputs, d)."""
    moves = (jacobians != 0).any(axis=0)
    if moves.mean() > 0.25:
        spread = (jacobians.reshape(-1, len(root)) @ root).reshape(
            *jacobians.shape[:2], root.shape[1]
        )
    else:
        # As in a last layer, where each weight moves one output only.
        spread = np.stack([jacobians[:, k, own] @ root[own] for k, own in enumerate(moves)], axis=1)
    if centred:
        spread -= spread.mean(axis=1, keepdims=True)
    if spread.shape[1] == 1:
        return np.einsum("nkd,nkd->nk", spread, spread)[..., None]
    return spread @ spread.mT


def noise_variance(
    information: np.ndarray, prior: np.ndarray, residuals: np.ndarray, *, relative: bool
) -> float:
    """Return σ² = RSS/(n - γ), where γ is MacKay's number of well-determined parameters.

    Args:
        information: nF at unit noise, shape (d, d).
        prior: Each parameter's prior precision or, if `relative`, σ² times it.
        residuals: All n of them.
        relative: See `prior`. If false, γ itself depends on σ², and the two are solved together.
    """
    n, squares = residuals.size, float(np.square(residuals).sum())
    guess = squares / n
    root = Spread.of(information, prior if relative else guess * prior).root
    # The data's share of the precision along each principal direction.
    shares = linalg.eigvalsh(root.T @ information @ root).clip(0, 1)

    def spare(ratio: float) -> float:
        return n - float((shares / (shares + ratio * (1 - shares))).sum())

    widest = 1.0 if relative else 1e12
    if not 0 < squares < np.inf or spare(widest) < 1e-6 * n:
        raise InputError(
            "The model fits y exactly, so y says nothing about the noise. Pass "
            "family=fs.families.Gaussian(sd=...)."
        )
    if relative:
        return squares / spare(1.0)
    return guess * optimize.brentq(lambda r: r * spare(r) - n, 1.0, widest, maxiter=500)
