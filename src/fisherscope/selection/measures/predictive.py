"""Each row's errors under a Laplace posterior.

Three or more classes take a few hundred seeded draws a row. Quadrature to many digits would cost
more than all the fits, and a report shows three.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import UnsupportedError
from fisherscope.divergences.finite import Form
from fisherscope.generalization.conjugate.gaussian import UncertainMean
from fisherscope.generalization.draws.measure_draws import MeasureDraws
from fisherscope.generalization.draws.weights import Weights
from fisherscope.generalization.laplace import logit_normal, poisson_lognormal
from fisherscope.generalization.posterior import delta_average, least_error, log_measure, normalised
from fisherscope.numerics.normal_rules import rotated_axes
from fisherscope.selection.fitting.likelihoods import (
    CategoricalLikelihood,
    GaussianLikelihood,
    Likelihood,
)

_REPLICATES = 6
_AXES_A_REPLICATE = 48
_TILE_VALUES = 2**19


def delta_errors(
    likelihood: Likelihood,
    outputs: np.ndarray,
    covariances: np.ndarray,
    noise: float,
    delta: float,
    seed: int,
) -> tuple[np.ndarray, float]:
    """Return each row's error E(q̂) of the δ-estimate, and the Monte Carlo error of their mean.

    Args:
        likelihood: Says what the outputs mean.
        outputs: Shape (outputs, rows).
        covariances: Of the outputs, shape (rows, outputs, outputs).
        noise: The Gaussian family's variance.
        delta: Not negative.
        seed: For the draws that three or more classes need.
    """
    if isinstance(likelihood, CategoricalLikelihood):
        if likelihood.outputs > 1:
            return class_errors(likelihood, outputs, covariances, delta, seed)
        logits = _logits(likelihood, outputs, covariances)
        estimate = logit_normal.class_estimate(*logits, delta, seed=seed)
        return estimate.errors, estimate.standard_error
    variances = covariances[:, 0, 0].clip(0)
    if isinstance(likelihood, GaussianLikelihood):
        parts = (
            torch.tensor(p, dtype=torch.float64)
            for p in (outputs[0], variances / noise, noise**0.5)
        )
        return least_error(UncertainMean(*parts), delta).numpy(), 0.0
    try:
        with np.errstate(over="ignore"):
            return poisson_lognormal.count_mass_and_errors(outputs[0], variances, delta)[1], 0.0
    except UnsupportedError:
        return np.full(len(variances), np.inf), 0.0


def log_losses(
    likelihood: Likelihood,
    outputs: np.ndarray,
    covariances: np.ndarray,
    noise: float,
    y: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Return each row's log loss under the posterior predictive; infinite if that is too wide."""
    if isinstance(likelihood, CategoricalLikelihood):
        logs = class_log_estimate(likelihood, outputs, covariances, 1, seed)
        return -logs[np.arange(len(y)), y]
    variances = covariances[:, 0, 0].clip(0)
    if isinstance(likelihood, GaussianLikelihood):
        return likelihood.log_loss(outputs, y, noise + variances)
    try:
        return -poisson_lognormal.count_log_measure(y, outputs[0], variances, 1)
    except UnsupportedError:
        return np.full(len(y), np.inf)


def _logits(
    likelihood: CategoricalLikelihood, outputs: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    contrasts = likelihood.contrasts
    return outputs.T @ contrasts.T, contrasts @ covariances @ contrasts.T


def class_errors(
    likelihood: CategoricalLikelihood,
    outputs: np.ndarray,
    covariances: np.ndarray,
    delta: float,
    seed: int,
) -> tuple[np.ndarray, float]:
    """Return each row's E(q̂), and the Monte Carlo error of their mean."""
    errors, replicates = [], []
    for logs in _drawn_logs(likelihood, outputs, covariances, seed):
        errors.append(least_errors(logs.flatten(0, 1), delta))
        # The rows share their draws, so a few of them show the scatter of all.
        replicates.append(least_errors(logs[:, :, ::8].transpose(0, 1), delta))
    scatter = np.hstack(replicates).mean(axis=1).std(ddof=1)
    return np.concatenate(errors), scatter / math.sqrt(_REPLICATES)


def class_log_estimate(
    likelihood: CategoricalLikelihood,
    outputs: np.ndarray,
    covariances: np.ndarray,
    delta: float,
    seed: int,
) -> np.ndarray:
    """Return log q̂, shape (rows, classes). At δ = 1 it is the posterior predictive."""
    if likelihood.outputs == 1:
        logits = _logits(likelihood, outputs, covariances)
        return logit_normal.class_estimate(*logits, delta, seed=seed).log_probabilities
    tiles = _drawn_logs(likelihood, outputs, covariances, seed)
    return np.concatenate([log_estimate(logs.flatten(0, 1), delta) for logs in tiles])


def _drawn_logs(
    likelihood: CategoricalLikelihood, outputs: np.ndarray, covariances: np.ndarray, seed: int
) -> Iterator[Tensor]:
    """Yield runs of rows, shape (replicates, draws, rows, classes). The draws weigh the same."""
    dimensions, contrasts = likelihood.outputs, likelihood.contrasts
    rotations = max(2, _AXES_A_REPLICATE // dimensions)
    nodes = rotated_axes(_REPLICATES, rotations, dimensions, seed, gentle=False).nodes
    # With exactly unit covariance, a narrow posterior's error is right to second order.
    nodes = nodes / np.sqrt(np.mean(nodes**2))
    values, vectors = np.linalg.eigh(covariances)
    # The symmetric root does not depend on the signs or the order of the eigenvectors.
    roots = contrasts @ (vectors * np.sqrt(values.clip(0))[:, None, :]) @ vectors.mT
    means, step = outputs.T @ contrasts.T, max(1, _TILE_VALUES // nodes.size)
    for rows in (slice(start, start + step) for start in range(0, len(means), step)):
        logits = means[rows] + np.tensordot(nodes, roots[rows], (2, 2))
        yield torch.from_numpy(logits).log_softmax(-1)


def log_probabilities(likelihood: CategoricalLikelihood, outputs: np.ndarray) -> Tensor:
    """Return shape (..., rows, classes), for outputs of shape (..., outputs, rows)."""
    return torch.from_numpy(outputs.mT @ likelihood.contrasts.T).log_softmax(-1)


def least_errors(logs: Tensor, delta: float) -> np.ndarray:
    """Return E(q̂), given the log probabilities of draws, shape (draws, ..., classes)."""
    return least_error(_ensemble(logs), delta).numpy()


def log_estimate(logs: Tensor, delta: float) -> np.ndarray:
    """Return log q̂, given the same."""
    return log_measure(normalised(delta_average(_ensemble(logs), delta))).numpy()


def _ensemble(logs: Tensor) -> MeasureDraws:
    weights = Weights(logs.new_full((len(logs),), 1 / len(logs)), None)
    return MeasureDraws(logs[None], Form.LOG_MEASURE, weights)
