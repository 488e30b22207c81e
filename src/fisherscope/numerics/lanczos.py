"""Two-sided bounds on tr log A by Lanczos quadrature (Golub and Meurant)."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

# Relative to the diagonal, an off-diagonal entry this small means that the rule is exact.
_EXHAUSTED = 1e-12
_SHIFTS = 32


class Lanczos:
    """The three-term recurrence for several probes at once. It keeps two vectors a probe.

    Args:
        multiply: Applies a positive definite A to vectors of shape (probes, d).
        signs: The probes, with entries of ±1, shape (probes, d).
        floor: Positive numbers that, once sorted, are at most the eigenvalues of A, shape (d,).
    """

    def __init__(self, multiply: Callable[[Tensor], Tensor], signs: Tensor, floor: Tensor) -> None:
        self._multiply, self._d, self._smallest = multiply, len(floor), float(floor.min())
        # The logarithm's slope falls, so tr(log(A + τ) - log A) is at most its value for the floor.
        self._shifts = np.append(0, np.geomspace(self._smallest, float(floor.max()), _SHIFTS))
        self._allowances = np.array([float((t / floor).log1p_().mean()) for t in self._shifts])
        self._current, self._previous = signs / self._d**0.5, torch.zeros_like(signs)
        self._diagonal: list[np.ndarray] = []
        self._beside: list[np.ndarray] = []

    @property
    def steps(self) -> int:
        return len(self._diagonal)

    def step(self) -> None:
        following = self._multiply(self._current).sub_(self._previous)
        alpha = torch.linalg.vecdot(following, self._current)[:, None]
        beta = following.addcmul_(self._current, alpha, value=-1).norm(dim=1, keepdim=True)
        beta = torch.where(beta > _EXHAUSTED * alpha.abs(), beta, 0)
        self._previous = self._current.mul_(beta)
        self._current = following.mul_(torch.where(beta > 0, 1 / beta, 0))
        self._diagonal.append(alpha[:, 0].cpu().numpy())
        self._beside.append(beta[:, 0].cpu().numpy())

    def log_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two values for each probe, whose expectations lie below and above tr log A.

        If A is at least the diagonal matrix of the floor, they also enclose the probe's own value.
        """
        columns = zip(np.array(self._diagonal).T, np.array(self._beside).T, strict=True)
        radau, gauss = map(np.array, zip(*(self._rules(*each) for each in columns), strict=True))
        # The Radau rule puts too much weight on its fixed node. A shift τ caps the harm.
        lowers = radau - self._allowances
        lower = np.minimum(lowers[:, lowers.mean(axis=0).argmax()], gauss)
        return self._d * lower, self._d * gauss

    def _rules(self, diagonal: np.ndarray, beside: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the Gauss-Radau rule for log(A + τ) at each shift, and Gauss's rule for log A."""
        steps = int(np.argmin(beside)) + 1 if not beside.all() else len(diagonal)
        diagonal, beside = diagonal[:steps], beside[:steps]
        nodes, vectors = _decomposed(diagonal, beside[:-1])
        nodes = np.maximum(nodes, self._smallest)
        gauss = float(vectors[0] ** 2 @ np.log(nodes))
        # One more row, chosen to put a node just under the spectrum, and under any rounding of it.
        fixed = self._smallest / 2
        last = fixed + beside[-1] ** 2 * (vectors[-1] ** 2 / (nodes - fixed)).sum()
        nodes, vectors = _decomposed(np.append(diagonal, last), beside)
        return np.log(np.maximum(nodes, fixed) + self._shifts[:, None]) @ vectors[0] ** 2, gauss


def _decomposed(diagonal: np.ndarray, beside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        return scipy.linalg.eigh_tridiagonal(diagonal, beside)
    except np.linalg.LinAlgError:
        # Before SciPy 1.16 the default solver can fail on the clusters that a long run makes.
        return scipy.linalg.eigh_tridiagonal(diagonal, beside, lapack_driver="stev")
