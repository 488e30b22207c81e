"""A scikit-learn estimator's loss: its rows' weights, and the Gaussian prior of its penalty.

Each precision a is in the scaling: Σ over rows of the log loss at unit noise + Σ a·θ²/2.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn import linear_model as linear

from fisherscope.adapters.fitted import CLASS_WEIGHTS, Fitted, row_weights
from fisherscope.families import Gaussian
from fisherscope.families.glm import Weighted
from fisherscope.families.likelihoods import observed

_MEAN_DEVIANCE = (linear.PoissonRegressor, linear.GammaRegressor, linear.TweedieRegressor)


@dataclass(frozen=True)
class FittedEstimator(Fitted):
    estimator: Any = None

    def weighted(self, sample_weight: Any, y: Any) -> Fitted:
        by_class = y is not None and CLASS_WEIGHTS in self.warnings
        if sample_weight is None and not by_class:
            return self
        weights = row_weights(1 if sample_weight is None else sample_weight, len(self.X))
        if by_class:
            weights = weights * self._class_weights(y, weights)
        penalty = self.penalty
        if penalty is not None and isinstance(self.estimator, _MEAN_DEVIANCE):
            penalty = penalty * weights.mean()
        return replace(
            self,
            X=(self.X, torch.zeros_like(self.X[:, 0]), torch.from_numpy(weights)),
            family=Weighted(self.family),
            warnings=tuple(w for w in self.warnings if w != CLASS_WEIGHTS or not by_class),
            penalty=penalty,
            precisions=np.where(weights > 0, weights, 1)
            if isinstance(self.family, Gaussian)
            else None,
        )

    def _class_weights(self, y: Any, weights: np.ndarray) -> np.ndarray:
        labels = observed(self.family, self.model(self.X)[:, None], self.arranged(y, "y"))
        places, given = labels[:, 0, 0].long().numpy(), self.estimator.class_weight
        if given != "balanced":
            return np.array([given.get(label, 1.0) for label in self.classes])[places]
        # Stochastic gradient descent balances the rows, and the others their weights.
        counted = None if isinstance(self.estimator, linear.SGDClassifier) else weights
        totals = np.bincount(places, counted, len(self.classes))
        return totals.sum() / len(totals) / np.where(totals > 0, totals, 1)[places]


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
