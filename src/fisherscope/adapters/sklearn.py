"""scikit-learn's linear, logistic, Poisson and MLP estimators, also at the end of a pipeline."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import torch
from sklearn import linear_model as linear
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from torch import Tensor

from fisherscope.adapters.fitted import (
    CLASS_WEIGHTS,
    UNIT_DISPERSION,
    Fitted,
    Predictor,
    check_predictions,
    dense_design,
    distinct,
    rejections_explained,
    zeroed,
)
from fisherscope.adapters.sklearn_penalties import FittedEstimator, linear_penalty, network_penalty
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families import Bernoulli, Categorical, Family, Gaussian, Poisson
from fisherscope.families.glm import PowerVariance

_LEAST_SQUARES = (
    *(linear.LinearRegression, linear.Ridge, linear.RidgeCV, linear.BayesianRidge),
    *(linear.ARDRegression, linear.ElasticNet, linear.ElasticNetCV, linear.LassoCV, linear.Lars),
    *(linear.MultiTaskElasticNetCV, linear.MultiTaskLassoCV, linear.OrthogonalMatchingPursuit),
    linear.OrthogonalMatchingPursuitCV,
)
_ACTIVATIONS = {"identity": None, "logistic": torch.sigmoid, "tanh": torch.tanh, "relu": torch.relu}
_NETWORK_FAMILIES: dict[str, Callable[[], Family]] = {
    "softmax": Categorical,
    "logistic": Bernoulli,
    "identity": Gaussian,
    "exp": Poisson,
}
# A threshold changes the decisions, and not the probabilities.
_THRESHOLDS = (FixedThresholdClassifier, TunedThresholdClassifierCV)
_TREES = ("Tree", "Forest", "GradientBoosting", "AdaBoost", "XGB", "LGBM")
_NO_LIKELIHOOD = (
    *("sklearn.svm", "sklearn.neighbors", "sklearn.cluster", "sklearn.isotonic"),
    *(f"sklearn.linear_model._{name}" for name in ("ridge", "stochastic_gradient", "perceptron")),
)
# The predictor, its family, and the prior precisions that its penalty stands for.
_Translation = tuple[Predictor, Family, np.ndarray | None]


def adapt(model: Any, X: Any) -> Fitted:
    """Rebuild the final estimator in torch, on the features that the steps before it give."""
    steps, estimator = _unwrapped(model)
    name = type(estimator).__name__
    translate = _translator(estimator)
    if not (hasattr(estimator, "coef_") or hasattr(estimator, "coefs_")):
        raise InputError(f"The {name} is not fitted. Call its fit method first.")
    if X is None:
        raise InputError(f"A {name} does not keep its inputs. Pass the rows as X.")
    if isinstance(X, Tensor):
        X = X.detach().cpu().double().numpy()
    with rejections_explained("scikit-learn"):
        # Copies, because a step with copy=False writes into what it is given.
        features = copy.deepcopy(X)
        for step in steps:
            features = step.transform(features)
        design = dense_design(features)
        predict = model.predict_proba if hasattr(estimator, "classes_") else model.predict
        expected = predict(copy.deepcopy(X) if steps else X)
    predictor, family, penalty = translate(estimator, len(design))
    with torch.no_grad():
        ours = _predictions(predictor(design), family)
    single = any(np.asarray(v).dtype == np.float32 for v in (expected, _first_weights(estimator)))
    check_predictions(ours, expected, name=f"the {name}", tolerance=1e-3 if single else 1e-7)
    knows_noise = not isinstance(family, Gaussian) or _noise(estimator) is not None
    warnings = _warnings(estimator, family, penalty)
    classes = np.asarray(getattr(estimator, "classes_", ())).tolist()
    return FittedEstimator(
        *(predictor, design, family, warnings),
        knows_noise=knows_noise,
        penalty=penalty,
        columns=_columns(steps, estimator, design.shape[1]) if hasattr(estimator, "coef_") else (),
        outputs=classes
        if isinstance(family, Categorical)
        else range(predictor(design[:1]).numel()),
        classes=classes,
        estimator=estimator,
    )


def _columns(steps: list[Any], estimator: Any, count: int) -> list[str]:
    """Return the features' names, as far as the steps pass them on, and then the intercept's."""
    names = getattr(estimator, "feature_names_in_", None)
    if names is None:
        with suppress(AttributeError, ValueError):
            names = reduce(lambda given, step: step.get_feature_names_out(given), steps, None)
    if names is None or len(names) != count:
        names = [f"x{place}" for place in range(count)]
    return distinct([*names, "intercept"])


def _unwrapped(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers and the estimator inside any pipelines, searches and wrappers."""
    steps = []
    while True:
        if isinstance(model, Pipeline) and model.steps:
            *before, model = (step for _, step in model.steps)
            # A resampler acts only while fitting.
            steps += [s for s in before if s not in (None, "passthrough") and not _resamples(s)]
        elif isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, _THRESHOLDS) and hasattr(model, "estimator_"):
            model = model.estimator_
        elif isinstance(model, RFE) and hasattr(model, "estimator_"):
            steps, model = [*steps, model], model.estimator_
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif hasattr(model, "refit") and hasattr(model, "estimator"):
            raise InputError("The search holds no fitted model. Fit it, with refit=True.")
        else:
            return steps, model


def _resamples(step: Any) -> bool:
    return hasattr(step, "fit_resample")


def _translator(estimator: Any) -> Callable[[Any, int], _Translation]:
    name = type(estimator).__name__
    if isinstance(estimator, MLPClassifier | MLPRegressor):
        return _network
    if _linear_family(estimator) is not None:
        return _linear
    if any(word in base.__name__ for base in type(estimator).__mro__ for word in _TREES):
        raise UnsupportedError(
            f"A {name} is a tree model. Its predictions jump at its splits and have no derivatives "
            "in them, so it has no Fisher matrix. Use a linear, logistic, Poisson or MLP estimator."
        )
    cause = "fisherscope has no translation of it"
    if type(estimator).__module__.startswith(_NO_LIKELIHOOD):
        cause = "the Fisher matrix needs a likelihood that is smooth in a fixed set of parameters"
    raise UnsupportedError(
        f"A {name} is not supported: {cause}. Use a linear, logistic, Poisson or MLP estimator, or "
        "write its likelihood as an fs.FunctionModel."
    )


def _linear_family(estimator: Any) -> Family | None:
    loss = getattr(estimator, "loss", None)
    if isinstance(estimator, linear.LogisticRegression) or (
        isinstance(estimator, linear.SGDClassifier) and loss == "log_loss"
    ):
        if len(getattr(estimator, "classes_", ())) <= 2:
            return Bernoulli()
        # Stochastic gradient descent fits each class against the rest, which is no likelihood.
        return None if loss else Categorical()
    if isinstance(estimator, _LEAST_SQUARES) or (
        isinstance(estimator, linear.SGDRegressor) and loss == "squared_error"
    ):
        return Gaussian(sd=(_noise(estimator) or 1.0) ** 0.5)
    if isinstance(estimator, linear.PoissonRegressor):
        return Poisson()
    if isinstance(estimator, linear.GammaRegressor):
        return PowerVariance(2)
    if isinstance(estimator, linear.TweedieRegressor):
        power, link = estimator.power, estimator.link
        if power == 0 and link != "log":
            return Gaussian()
        if link == "log" or (link == "auto" and power > 0):
            return Poisson() if power == 1 else PowerVariance(power)
    return None


def _noise(estimator: Any) -> float | None:
    bayesian = isinstance(estimator, linear.BayesianRidge | linear.ARDRegression)
    return 1 / float(estimator.alpha_) if bayesian and hasattr(estimator, "alpha_") else None


def _first_weights(estimator: Any) -> Any:
    weights = estimator.coefs_[0] if hasattr(estimator, "coefs_") else estimator.coef_
    return weights.toarray() if hasattr(weights, "toarray") else weights


def _linear(estimator: Any, rows: int) -> _Translation:
    weight, family = np.atleast_2d(_first_weights(estimator)), _linear_family(estimator)
    assert family is not None
    bias = np.broadcast_to(estimator.intercept_, len(weight)) if estimator.fit_intercept else None
    return Predictor([weight], [bias]), family, linear_penalty(estimator, weight.shape, rows)


def _network(estimator: Any, rows: int) -> _Translation:
    weights = [coefficients.T for coefficients in estimator.coefs_]
    activation = _ACTIVATIONS[estimator.activation]
    predictor = Predictor(weights, estimator.intercepts_, activation=activation)
    d = sum(parameter.numel() for parameter in predictor.parameters())
    family = _NETWORK_FAMILIES[estimator.out_activation_]()
    return predictor, family, np.full(d, network_penalty(estimator, rows))


def _predictions(outputs: Tensor, family: Family) -> Tensor:
    if isinstance(family, Categorical):
        return outputs.softmax(-1)
    if isinstance(family, Bernoulli):
        return (torch.cat([-outputs, outputs], -1) if outputs.shape[1] == 1 else outputs).sigmoid()
    return outputs if isinstance(family, Gaussian) else outputs.exp()


def _warnings(estimator: Any, family: Family, penalty: np.ndarray | None) -> tuple[str, ...]:
    warnings: list[str] = []
    if penalty is None or isinstance(estimator, linear.ARDRegression):
        warnings += zeroed(_first_weights(estimator))
    if isinstance(family, PowerVariance):
        warnings.append(UNIT_DISPERSION)
    if getattr(estimator, "class_weight", None) is not None:
        warnings.append(CLASS_WEIGHTS)
    return tuple(warnings)
