"""The spread of a linear model's scores, where its own noise model cannot be trusted.

The covariance of the weights is then H⁻¹·(Σ over clusters of s sᵀ)·H⁻¹. A fit leans towards each
cluster, so residuals are first enlarged by the cluster's leverage (MacKinnon and White 1985; Bell
and McCaffrey 2002). The degrees of freedom count the clusters that an effect really rests on.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from fisherscope.selection.data.folds import Folds, runs

# Independent rows get a sandwich if it is this much wider beyond chance, or the second at all.
_WIDER, _MUCH_WIDER = 1.1, 1.5
_CHANCE = 0.01
_FEWEST_BLOCKS = 6


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The middle of the covariance.

    Attributes:
        name: "robust", "clustered" or "serial".
        reason: Which was used and why, in words.
        scores: Each cluster's, shape (clusters, outputs, inputs + 1), with the intercept last.
        clusters: The effective number behind each named column.
    """

    name: str
    reason: str
    scores: np.ndarray
    clusters: np.ndarray


class Residuals:
    """A linear fit as weighted least squares, in coordinates where the design is orthonormal.

    Args:
        features: Shape (rows, inputs).
        weights: Each row's curvature; its mean over the outputs, if there are several.
        slopes: Of each row's loss in its outputs, shape (outputs, rows).
        unmixing: Gives the named coefficients from the weights, shape (columns, inputs).
    """

    def __init__(
        self, features: np.ndarray, weights: np.ndarray, slopes: np.ndarray, unmixing: np.ndarray
    ) -> None:
        roots = np.sqrt(weights.clip(1e-100))[:, None]
        self._design = roots * np.column_stack([features, np.ones(len(features))])
        values, vectors = np.linalg.eigh(self._design.T @ self._design)
        whitening = vectors / np.sqrt(values.clip(1e-14 * values[-1]))
        self._basis = self._design @ whitening
        self._pearson = slopes.T / roots
        # What a row's residual does to each coefficient, shape (rows, columns).
        self._influence = self._basis @ (unmixing @ whitening[:-1]).T

    def unevenness(self, family: str) -> str | None:
        """Return what is wrong with the noise of a number or a count, if it narrows an interval."""
        rows, spare = len(self._basis), len(self._basis) - self._basis.shape[1]
        squares = self._pearson[:, 0] ** 2
        dispersion = squares.sum() / spare
        if family == "poisson" and dispersion > max(_WIDER, special.chdtri(spare, _CHANCE) / spare):
            return f"the counts vary {dispersion:.3g} times as much as Poisson counts do"
        room = 1 - np.einsum("ij,ij->i", self._basis, self._basis)
        claimed = dispersion if family == "gaussian" else 1
        excess = np.where(room > 1e-6, squares / room.clip(1e-6) / claimed - 1, 0)
        shares = self._influence**2
        shares /= shares.sum(axis=0).clip(1e-300)
        ratios = 1 + excess @ shares
        # Koenker's score test, in the direction that matters to each coefficient.
        scatter = excess.std() * np.sqrt((np.einsum("ij,ij->j", shares, shares) - 1 / rows).clip(0))
        is_clear = ratios - 1 - excess.mean() > -special.ndtri(_CHANCE / len(ratios)) * scatter
        if (ratios > np.where(is_clear, _WIDER, _MUCH_WIDER)).any():
            return "the noise is uneven"
        return None

    def independent(self, why: str) -> Sandwich:
        reason = f"a sandwich covariance (HC3), since {why}"
        return self._sandwich("robust", reason, np.arange(len(self._basis)), 1)

    def clustered(self, folds: Folds, what: str) -> Sandwich:
        reason = (
            f"a sandwich covariance, clustered by {what} ({folds.clusters.max() + 1:,} clusters)"
        )
        return self._sandwich("clustered", reason, folds.clusters, 1 / 2)

    def serial(self, times: np.ndarray) -> Sandwich:
        """Cluster by blocks of time, which are longer where the scores are more persistent."""
        sizes, summing = np.bincount(times), _summing(times)
        series = np.hstack([summing @ (self._influence * e[:, None]) for e in self._pearson.T])
        lags = np.vecdot(series[1:].T, series[:-1].T) / (series**2).sum(axis=0).clip(1e-300)
        correlation = np.clip(lags.max(), 0, 0.999)
        # Blocks of length b miss a share 2ρ/(1 - ρ²)b of an autoregression's long-run variance.
        length = max(math.sqrt(len(sizes)), 30 * correlation / (1 - correlation**2))
        count = min(len(sizes), max(_FEWEST_BLOCKS, round(len(sizes) / length)))
        reason = f"a sandwich covariance that allows for serial dependence ({count} blocks of time)"
        return self._sandwich("serial", reason, runs(sizes, count)[times], 1)

    def _sandwich(self, name: str, reason: str, clusters: np.ndarray, power: float) -> Sandwich:
        summing, enlarged = _summing(clusters), self._enlarged(clusters, power)
        scores = np.stack([summing @ (self._design * e[:, None]) for e in enlarged.T], axis=1)
        shares = summing @ self._influence**2
        shares /= shares.sum(axis=0).clip(1e-300)
        return Sandwich(name, reason, scores, 1 / (shares**2).sum(axis=0).clip(1e-300))

    def _enlarged(self, clusters: np.ndarray, power: float) -> np.ndarray:
        """Return (I - P)^-power times the residuals, for each cluster's block P of leverages."""
        sizes, order = np.bincount(clusters), np.argsort(clusters, kind="stable")
        enlarged = self._pearson.copy()
        for size in np.unique(sizes).tolist():
            rows = order[sizes[clusters[order]] == size].reshape(-1, size)
            basis = self._basis[rows]
            if size > basis.shape[2]:
                leverages, vectors = np.linalg.eigh(basis.mT @ basis)
                vectors = basis @ vectors / np.sqrt(leverages.clip(1e-12))[:, None]
            else:
                leverages, vectors = np.linalg.eigh(basis @ basis.mT)
            # A direction that one cluster alone decides leaves no residual to enlarge.
            gains = np.where(leverages < 1 - 1e-6, 1 - leverages, 1) ** -power - 1
            enlarged[rows] += vectors @ (gains[..., None] * (vectors.mT @ self._pearson[rows]))
        return enlarged


def _summing(clusters: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
