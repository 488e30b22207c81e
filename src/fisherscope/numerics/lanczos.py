"""Two-sided bounds on zᵀ log(A) z by Lanczos quadrature (Golub and Meurant)."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

# Relative to the diagonal, an off-diagonal entry this small means that the rule is exact.
_EXHAUSTED = 1e-12


class Lanczos:
    """The three-term recurrence for several probes at once. It keeps two vectors a probe.

    Args:
        multiply: Applies a positive definite A to vectors of shape (probes, d).
        probes: Shape (probes, d).
    """

    def __init__(self, multiply: Callable[[Tensor], Tensor], probes: Tensor) -> None:
        self._multiply = multiply
        norms = probes.norm(dim=1, keepdim=True)
        self._masses = norms[:, 0].square().cpu().numpy()
        self._current, self._previous = probes / norms, torch.zeros_like(probes)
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

    def log_bounds(self, smallest: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the Gauss-Radau (lower) and Gauss (upper) rules, given `smallest` ≤ A."""
        columns = zip(np.array(self._diagonal).T, np.array(self._beside).T, strict=True)
        lower, upper = np.array([_rules(*column, smallest) for column in columns]).T
        return self._masses * lower, self._masses * upper


def _rules(diagonal: np.ndarray, beside: np.ndarray, smallest: float) -> tuple[float, float]:
    steps = int(np.argmin(beside)) + 1 if not beside.all() else len(diagonal)
    diagonal, beside = diagonal[:steps], beside[:steps]
    nodes, vectors = scipy.linalg.eigh_tridiagonal(diagonal, beside[:-1])
    upper = float(vectors[0] ** 2 @ np.log(np.maximum(nodes, smallest)))
    if not beside[-1]:
        return upper, upper
    # One more row, chosen to put a node just under the spectrum, and under any rounding of it.
    fixed = smallest / 2
    last = (
        fixed + beside[-1] ** 2 * (vectors[-1] ** 2 / (np.maximum(nodes, smallest) - fixed)).sum()
    )
    nodes, vectors = scipy.linalg.eigh_tridiagonal(np.append(diagonal, last), beside)
    return min(upper, float(vectors[0] ** 2 @ np.log(np.maximum(nodes, fixed)))), upper
