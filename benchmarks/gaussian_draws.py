"""`delta_estimate` of 4 × 1,000 Gaussian draws, each with its own sd, at 442 rows.

The peer is the adaptive quadrature that serves any scalar law, timed on a few rows and scaled.
"""

from dataclasses import replace

import numpy as np
from sklearn.datasets import load_diabetes

import fisherscope as fs
from benchmarks.measure import check_agreement, show, target, timed
from fisherscope.divergences import integrals

PEER_ROWS = 8


def posterior(rows: int | None = None) -> fs.Ensemble:
    """Return exact draws of a linear regression on the diabetes data, under a flat prior."""
    X, y = load_diabetes(return_X_y=True)
    X, rng = np.column_stack([np.ones(len(y)), X]), np.random.default_rng(0)
    best, (squares,), *_ = np.linalg.lstsq(X, y)
    sd = np.sqrt(squares / rng.chisquare(len(y) - X.shape[1], (4, 1000, 1)))
    steps = rng.multivariate_normal(0 * best, np.linalg.inv(X.T @ X), (4, 1000))
    means = (best + sd * steps) @ X[:rows].T
    return fs.Ensemble(means, chain_axis=0, draw_axis=1, family="gaussian", sd=sd)


def ours(draws: fs.Ensemble, delta: float) -> np.ndarray:
    found = fs.delta_estimate(draws, delta)
    return np.stack([found.mass, found.mean, found.variance, found.standard_error])


def adaptive(draws: fs.Ensemble, delta: float) -> np.ndarray:
    average = draws._draws._power_mean(delta)
    if delta != 1:
        average = replace(average, log_mass=integrals.log_mass(average))
    mean, variance = average.moments() if delta == 1 else integrals.integrated_moments(average)
    error = draws._draws._integrated_error(average)
    return np.stack([average.log_mass.exp(), mean, variance, error])


def main() -> None:
    draws, few = posterior(), posterior(PEER_ROWS)
    for delta in (0.5, 1.0):
        seconds, found = timed(lambda delta=delta: ours(draws, delta), 2)
        peer_seconds, expected = timed(lambda delta=delta: adaptive(few, delta), 1)
        check_agreement(found[:, :PEER_ROWS], expected, 1e-9)
        each, peer_each = seconds / found.shape[1], peer_seconds / PEER_ROWS
        show(f"δ = {delta:g}: mass, mean, variance and standard error", 1e3 * each, "ms a row")
        show("  by adaptive quadrature", 1e3 * peer_each, "ms a row")
        target("  speed-up", peer_each / each, least=20, unit="x")


if __name__ == "__main__":
    main()
