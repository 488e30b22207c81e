"""The Gaussian prior that each scikit-learn penalty stands for.

Each precision a is in the scaling: Σ over rows of the log loss at unit noise + Σ a·θ²/2.
"""

from typing import Any

import numpy as np
from sklearn import linear_model as linear

_MEAN_DEVIANCE = (linear.PoissonRegressor, linear.GammaRegressor, linear.TweedieRegressor)


def linear_penalty(estimator: Any, shape: tuple[int, ...], rows: int) -> np.ndarray | None:
    """Return the precisions of the weights, then the intercepts, or None if not Gaussian."""
    strength = _strength(estimator, rows)
    if strength is None:
        return None
    on_weights = np.broadcast_to(strength, shape).ravel().astype(np.float64)
    on_intercept = 0.0
    if getattr(estimator, "solver", None) == "liblinear":
        # liblinear sees the intercept as the weight of one more, constant, column.
        on_intercept = on_weights[0] / estimator.intercept_scaling**2
    return np.append(on_weights, [on_intercept] * shape[0] * bool(estimator.fit_intercept))


def network_penalty(estimator: Any, rows: int) -> float:
    """Return the precision of an MLP's weights. Its penalty is added once to every batch."""
    if estimator.solver == "lbfgs":
        return float(estimator.alpha)
    batch = 200 if estimator.batch_size == "auto" else estimator.batch_size
    return float(estimator.alpha) * max(1, rows / batch)


def _strength(estimator: Any, rows: int) -> Any:
    if getattr(estimator, "positive", False):
        return None
    if isinstance(estimator, linear.LinearRegression):
        return 0.0
    if isinstance(estimator, linear.Ridge | linear.RidgeCV):
        tuned = isinstance(estimator, linear.RidgeCV)
        return np.reshape(estimator.alpha_ if tuned else estimator.alpha, (-1, 1))
    if isinstance(estimator, linear.BayesianRidge | linear.ARDRegression):
        return estimator.lambda_ / estimator.alpha_
    if isinstance(estimator, _MEAN_DEVIANCE):
        return rows * estimator.alpha
    if isinstance(estimator, linear.LogisticRegression):
        return _logistic_strength(estimator)
    if isinstance(estimator, linear.SGDClassifier | linear.SGDRegressor):
        return {None: 0.0, "l2": rows * estimator.alpha}.get(estimator.penalty)
    return None


def _logistic_strength(estimator: Any) -> float | None:
    tuned = isinstance(estimator, linear.LogisticRegressionCV)
    inverse = np.ravel(estimator.C_ if tuned else estimator.C)[0]
    l1_ratio = np.ravel(estimator.l1_ratio_ if tuned else estimator.l1_ratio)[0]
    # `penalty` gives way to `l1_ratio` and an infinite C from scikit-learn 1.8.
    penalty = getattr(estimator, "penalty", "deprecated")
    if penalty is None or inverse == np.inf:
        return 0.0
    return 1 / inverse if penalty == "l2" or (penalty != "l1" and not l1_ratio) else None
