"""The linearised Laplace posterior, from the parameters' covariance to each input's error.

With θ ~ N(θ̂, Σ) and the model linearised at θ̂, the outputs at an input with Jacobian J are
N(f, JΣJᵀ). The family's likelihood is not approximated. Everything here is float64 NumPy.

| Outputs | Posterior predictive | E(q̂) at each input |
|---|---|---|
| Logits | `class_estimate(..., 1).log_probabilities` | `class_estimate(...).errors` |
| Gaussian means | N(f, noise + variance) | `mean_mass_and_errors` |
| Log rates | `count_log_measure(y, ..., 1)` | `count_mass_and_errors` |
"""

import numpy as np
from scipy import linalg

from fisherscope.core.errors import UnsupportedError
from fisherscope.generalization.logit_normal import ClassEstimate, class_estimate
from fisherscope.generalization.poisson_lognormal import count_log_measure, count_mass_and_errors

__all__ = [
    "ClassEstimate",
    "bernoulli_estimate",
    "class_estimate",
    "count_log_measure",
    "count_mass_and_errors",
    "covariance_root",
    "mean_mass_and_errors",
    "output_covariances",
]


def covariance_root(information: np.ndarray, prior_precision: np.ndarray | float) -> np.ndarray:
    """Return R with RRᵀ = Σ = (information + diag(prior_precision))⁻¹, shape (d, d).

    Args:
        information: nF, shape (d, d).
        prior_precision: One number, or one for each parameter. It may be 0.

    Raises:
        UnsupportedError: If some direction has neither information nor prior.
    """
    precision = information + np.diag(np.broadcast_to(prior_precision, len(information)))
    scales = np.sqrt(np.diag(precision))
    factor, failed = precision, 1
    if scales.min() > 0:
        # At unit diagonal, a pivot is small only if the parameters are truly dependent.
        factor, failed = linalg.lapack.dpotrf(precision / scales / scales[:, None])
    if failed or np.diag(factor).min() ** 2 < 1e-13:
        raise UnsupportedError(
            "The posterior is improper: the data leave some combination of the parameters free, "
            "and the prior does not hold it. Use a larger prior precision."
        )
    return linalg.lapack.dtrtri(factor)[0] / scales[:, None]


def output_covariances(jacobians: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Return JΣJᵀ, shape (inputs, outputs, outputs), given J of shape (inputs, outputs, d)."""
    spread = (jacobians.reshape(-1, len(root)) @ root).reshape(*jacobians.shape[:2], root.shape[1])
    if spread.shape[1] == 1:
        return np.einsum("nkd,nkd->nk", spread, spread)[..., None]
    return spread @ spread.mT


def bernoulli_estimate(
    logits: np.ndarray, variances: np.ndarray, delta: float, *, seed: int = 0
) -> ClassEstimate:
    """Return the δ-estimate over (failure, success), given logits and variances (inputs,)."""
    covariances = np.zeros((len(logits), 2, 2))
    covariances[:, 1, 1] = variances
    means = np.column_stack([np.zeros(len(logits)), logits])
    return class_estimate(means, covariances, delta, seed=seed)


def mean_mass_and_errors(ratios: np.ndarray, delta: float) -> tuple[np.ndarray, np.ndarray]:
    """Return log Z and E(q̂) for Gaussian outputs with known noise, in closed form.

    The estimate has variance noise·(1 + δs), and Z = Π (1 + δs)^(-(1 - δ)/2δ).

    Args:
        ratios: s, the variance of the mean over that of the noise, shape (inputs,). With several
            outputs, the eigenvalues of that ratio, shape (inputs, outputs).
        delta: Any real number above -1/s.
    """
    ratios = ratios.reshape(len(ratios), -1)
    if delta * ratios.max(initial=0) <= -1:
        raise UnsupportedError(
            f"No estimate exists for delta={delta:g}: the mean is too uncertain. Pass a delta "
            f"above {-1 / ratios.max():.3g}."
        )
    halves = (ratios if abs(delta) < 1e-100 else np.log1p(delta * ratios) / delta).sum(axis=1) / 2
    rate = delta * (1 - delta)
    errors = halves if abs(rate) < 1e-100 else -np.expm1(-rate * halves) / rate
    return -(1 - delta) * halves, errors
