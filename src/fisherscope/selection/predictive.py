"""Each row's errors under a Laplace posterior, and against a mixture of the candidates.

The mathematics is imported on use, so that a bad option is refused before torch has loaded.
"""

import numpy as np

from fisherscope.core.errors import UnsupportedError
from fisherscope.selection.likelihoods import Categorical, Gaussian, Likelihood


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
        seed: For the draws that many classes need.
    """
    from fisherscope.generalization import laplace

    if isinstance(likelihood, Categorical):
        logits = _logits(likelihood, outputs, covariances)
        estimate = laplace.class_estimate(*logits, delta, seed=seed)
        return estimate.errors, estimate.standard_error
    variances = covariances[:, 0, 0].clip(0)
    if isinstance(likelihood, Gaussian):
        return laplace.mean_mass_and_errors(variances / noise, delta)[1], 0.0
    try:
        with np.errstate(over="ignore"):
            return laplace.count_mass_and_errors(outputs[0], variances, delta)[1], 0.0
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
    from fisherscope.generalization import laplace

    if isinstance(likelihood, Categorical):
        estimate = laplace.class_estimate(*_logits(likelihood, outputs, covariances), 1, seed=seed)
        return -estimate.log_probabilities[np.arange(len(y)), y]
    variances = covariances[:, 0, 0].clip(0)
    if isinstance(likelihood, Gaussian):
        return likelihood.log_loss(outputs, y, noise + variances)
    try:
        return -laplace.count_log_measure(y, outputs[0], variances, 1)
    except UnsupportedError:
        return np.full(len(y), np.inf)


def excess_errors(
    likelihood: Likelihood,
    outputs: np.ndarray,
    noises: np.ndarray,
    weights: np.ndarray,
    delta: float,
) -> np.ndarray:
    """Return Z^δ·D_δ(q̂, q) for each candidate q and row, with the mixture as the posterior.

    Args:
        likelihood: Says what the outputs mean.
        outputs: Shape (candidates, outputs, rows).
        noises: The Gaussian family's variances, shape (candidates, rows).
        weights: The mixture's, shape (candidates,).
        delta: Not negative.
    """
    import torch

    from fisherscope.divergences.finite import Finite, Form
    from fisherscope.divergences.laws import Law, Normal, Poisson
    from fisherscope.generalization.errors import excess_error
    from fisherscope.generalization.law_draws import LawDraws
    from fisherscope.generalization.measure_draws import MeasureDraws
    from fisherscope.generalization.posterior import Measure, Posterior, delta_average
    from fisherscope.generalization.weights import Weights

    used = weights > 0
    shares = Weights(torch.tensor(weights[used]), None)
    posterior: Posterior
    students: list[Law]
    if isinstance(likelihood, Categorical):
        logs = torch.tensor(np.stack([likelihood.log_probabilities(each) for each in outputs]))
        posterior = MeasureDraws(logs[used][None], Form.LOG_MEASURE, shares)
        students = [Finite(each, Form.LOG_MEASURE) for each in logs]
    else:
        values, scales = torch.tensor(outputs[:, 0].T), torch.tensor(noises.T).sqrt()
        laws = Normal(values, scales) if isinstance(likelihood, Gaussian) else Poisson(values.exp())
        posterior = LawDraws(laws.mapped(lambda part, _: part[:, used]), shares)
        students = [laws.mapped(lambda part, _: part[:, i]) for i in range(len(weights))]  # noqa: B023
    if len(shares.values) == 1:
        average = Measure(students[int(weights.argmax())], shares.values.new_zeros(()))
    else:
        average = delta_average(posterior, delta)
    unit = torch.zeros_like(average.log_mass)
    errors = [excess_error(average, Measure(q, unit), delta, normalized=True) for q in students]
    return torch.stack(errors).numpy()


def _logits(
    likelihood: Categorical, outputs: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    contrasts = likelihood.contrasts
    return outputs.T @ contrasts.T, contrasts @ covariances @ contrasts.T
