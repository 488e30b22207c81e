"""Effective draws a second of `fs.posteriors.Sampled` and of NumPyro, for linear classifiers.

Every weight and bias has a standard normal prior. Times include the warm-up, and ours also the fit
and its Laplace covariance. The effective size is the median over the held-out probabilities.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import fisherscope as fs
from benchmarks.measure import PEERS, check_agreement, isolated, show, target, timed
from benchmarks.support.nuts import table
from fisherscope.numerics.autocorrelation import chain_error

# Each takes about as many draws as NumPyro is given.
TOLERANCES = {"digits": 0.005, "breast_cancer": 0.012}


def ours(name: str) -> np.ndarray:
    """Return the held-out logits, shape (chains, draws, rows, classes)."""
    X, y, new = table(name)
    X, new = (np.column_stack([rows, np.ones(len(rows))]) for rows in (X, new))
    # Two logits for two classes have a difference of prior variance 2.
    binary = y.max() == 1
    fit = LogisticRegression(C=2 if binary else 1, fit_intercept=False, max_iter=500).fit(X, y)
    draws = fs.posteriors.Sampled(fit, X, y, tolerance=TOLERANCES[name]).draws
    logits = new @ draws.reshape(*draws.shape[:2], -1, X.shape[1]).mT
    return np.concatenate([0 * logits, logits], axis=-1) if binary else logits


def summary(logits: np.ndarray) -> tuple[float, float]:
    """Return the δ-error at δ = ½, and the effective number of draws."""
    chains = fs.Ensemble(logits, chain_axis=0, draw_axis=1, family="categorical")
    effective = chain_error(torch.tensor(logits).double().softmax(-1).sqrt()).effective_draws
    return float(fs.generalization_error(chains, None, 0.5).total), float(effective.median())


def peer(name: str, method: str, error: float) -> np.ndarray:
    """Return NumPyro's effective draws a second, with its compilation and without."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "logits.npy")
        seconds = isolated("benchmarks.support.nuts", "nuts", name, method, path, python=PEERS)
        expected, effective = summary(np.load(path))
    check_agreement(error, expected, 0.06)
    return effective / np.array(seconds)


def main() -> None:
    for name in TOLERANCES:
        seconds, logits = timed(lambda name=name: ours(name), repeats=2)
        error, effective = summary(logits)
        rates = np.max([peer(name, method, error) for method in ("vectorized", "sequential")], 0)
        show(f"{name}: fisherscope", effective / seconds, "draws/s")
        show(f"{name}: NumPyro", rates[0], "draws/s")
        show(f"{name}: NumPyro, already compiled", rates[1], "draws/s")
        target(f"{name}: ratio", effective / seconds / rates[0], least=1, unit="×")
        show(f"{name}: ratio, already compiled", effective / seconds / rates[1], "×")


if __name__ == "__main__":
    main()
