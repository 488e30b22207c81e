"""What a plan is worth: the log determinant of its information about the goal.

With the goal as the last coordinates, that is Φ = log det M - log det M₁₁, where M is the
information and M₁₁ its block of nuisance parameters. For all parameters it is log det M, and for
one quantity minus the log of its variance. It is concave in the numbers of observations.
"""

from dataclasses import dataclass, replace

import numpy as np

# Added to M, which is of order 1, so that a plan that leaves a direction free still has a value.
RIDGE = 1e-14


@dataclass(frozen=True)
class Choice:
    """A plan, and how good any other could be.

    Attributes:
        counts: How often each candidate is observed, shape (candidates,).
        value: Its Φ.
        ceiling: No plan of this size has a larger Φ.
        method: How it was found.
    """

    counts: np.ndarray
    value: float
    ceiling: float
    method: str


@dataclass(frozen=True)
class Criterion:
    """Φ as a function of weights on the candidates, averaged over draws of the parameters.

    Attributes:
        rows: Candidate i adds rowsᵢᵀ·rowsᵢ to M. Shape (draws, candidates, k, r).
        known: The rows of what is known already, shape (draws, any, r).
        nuisance: How many of the r coordinates are not the goal.
    """

    rows: np.ndarray
    known: np.ndarray
    nuisance: int
    ridge: float = RIDGE

    def __len__(self) -> int:
        return self.rows.shape[1]

    @property
    def r(self) -> int:
        return self.rows.shape[-1]

    @property
    def work(self) -> int:
        """About how many operations one look at every candidate takes."""
        return self.rows.size * (self.r + self.rows.shape[2])

    def among(self, places: np.ndarray) -> "Criterion":
        return replace(self, rows=self.rows[:, places])

    def triangle(self, weights: np.ndarray) -> np.ndarray:
        """Return T with TᵀT = M, shape (draws, r, r). Forming M would lose the ridge."""
        used, draws = np.flatnonzero(weights), len(self.rows)
        rows = self.rows[:, used] * np.sqrt(weights[used])[:, None, None]
        ridge = np.broadcast_to(self.ridge**0.5 * np.eye(self.r), (draws, self.r, self.r))
        stacked = np.concatenate([self.known, rows.reshape(draws, -1, self.r), ridge], axis=1)
        return triangles(stacked)

    def value(self, triangle: np.ndarray) -> float:
        pivots = np.abs(triangle.diagonal(axis1=1, axis2=2)[:, self.nuisance :])
        return 2 * float(np.log(pivots).sum()) / len(triangle)

    def whitened(self, triangle: np.ndarray) -> np.ndarray:
        """Return the rows in coordinates in which M = I. The goal still comes last."""
        flat = self.rows.reshape(len(self.rows), -1, self.r)
        return (flat @ np.linalg.inv(triangle)).reshape(self.rows.shape)

    def slopes(self, whitened: np.ndarray) -> np.ndarray:
        """Return ∂Φ/∂w for each candidate: the sensitivity function of the equivalence theorem."""
        goal = whitened[..., self.nuisance :]
        return np.einsum("sikr,sikr->i", goal, goal) / len(goal)

    def curvature(self, whitened: np.ndarray) -> np.ndarray:
        """Return minus the Hessian of Φ in the weights, shape (candidates, candidates)."""
        draws, count, k, r = whitened.shape
        if r - self.nuisance <= 8 * k * k:
            # Each candidate's information, less its nuisance block, as a vector.
            entries = whitened.mT @ whitened[..., self.nuisance :]
            entries[:, :, : self.nuisance] *= 2**0.5
            vectors = entries.swapaxes(0, 1).reshape(count, -1)
            return vectors @ vectors.T / draws
        total = np.zeros((count, count))
        for rows in whitened.reshape(draws, count * k, r):
            others, goal = rows[:, : self.nuisance], rows[:, self.nuisance :]
            products = goal @ goal.T
            products *= products + 2 * others @ others.T if self.nuisance else products
            total += products.reshape(count, k, count, k).sum(axis=(1, 3)) if k > 1 else products
        return total / draws

    def gains(self, triangle: np.ndarray) -> np.ndarray:
        """Return the rise of Φ from one more observation of each candidate."""
        whitened = self.whitened(triangle)
        gains = _log_dets(whitened)
        if self.nuisance:
            gains -= _log_dets(whitened[..., : self.nuisance])
        return gains.mean(axis=0)


def triangles(rows: np.ndarray) -> np.ndarray:
    """Return the R of each matrix's QR decomposition."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _log_dets(rows: np.ndarray) -> np.ndarray:
    """Return log det(I + ZZᵀ) for each Z, by eliminating one row at a time."""
    if rows.shape[2] == 1:
        return np.log1p(np.einsum("sikr,sikr->si", rows, rows))
    products = rows @ rows.mT if rows.shape[2] <= rows.shape[3] else rows.mT @ rows
    total = np.zeros(rows.shape[:2])
    while products.shape[-1]:
        # Rounding can turn a pivot negative where the ridge has made the entries huge.
        pivots = np.maximum(products[..., :1, :1], 0)
        total += np.log1p(pivots[..., 0, 0])
        products = products[..., 1:, 1:] - products[..., 1:, :1] * (
            products[..., :1, 1:] / (1 + pivots)
        )
    return total


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the `count` largest values, in no order."""
    if count >= len(values):
        return np.arange(len(values))
    return np.argpartition(values, -count)[-count:]


def best_total(values: np.ndarray, count: int, repeats: bool) -> float:
    """Return the largest sum of `count` of the values."""
    return float(count * values.max() if repeats else values[largest(values, count)].sum())


def promising(slopes: np.ndarray, level: float, count: int) -> np.ndarray:
    """Return the steepest candidates, and as many more spread over all that exceed `level`.

    On a fine grid the steepest are all neighbours, and would mend only one point of a plan.
    """
    above = np.flatnonzero(slopes > level)
    return np.union1d(largest(slopes, count), above[:: -(-len(above) // count) or 1])
