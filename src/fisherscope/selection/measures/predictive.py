"""Each row's errors under a Laplace posterior.

The mathematics is imported on use, so that a bad option is refused before torch has loaded.
"""

import numpy as np

from fisherscope.core.errors import UnsupportedError
from fisherscope.selection.fitting.likelihoods import (
    CategoricalLikelihood,
    GaussianLikelihood,
    Likelihood,
)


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
    from fisherscope.generalization.laplace import logit_normal, normal_means, poisson_lognormal
    from fisherscope.selection.measures import logit_draws

    if isinstance(likelihood, CategoricalLikelihood):
        if likelihood.outputs > 1:
            return logit_draws.class_errors(likelihood, outputs, covariances, delta, seed)
        logits = _logits(likelihood, outputs, covariances)
        estimate = logit_normal.class_estimate(*logits, delta, seed=seed)
        return estimate.errors, estimate.standard_error
    variances = covariances[:, 0, 0].clip(0)
    if isinstance(likelihood, GaussianLikelihood):
        return normal_means.mean_mass_and_errors(variances / noise, delta)[1], 0.0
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
    from fisherscope.generalization.laplace import logit_normal, poisson_lognormal
    from fisherscope.selection.measures import logit_draws

    if isinstance(likelihood, CategoricalLikelihood):
        if likelihood.outputs > 1:
            logs = logit_draws.class_log_predictive(likelihood, outputs, covariances, seed)
        else:
            logits = _logits(likelihood, outputs, covariances)
            logs = logit_normal.class_estimate(*logits, 1, seed=seed).log_probabilities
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
