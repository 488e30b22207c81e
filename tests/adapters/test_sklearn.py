import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn import linear_model as lm
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_selection import RFE
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import fisherscope as fs
from fisherscope.adapters.adapted import adapt
from fisherscope.api.prepare import prepare
from fisherscope.core.errors import InputError, UnsupportedError

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::FutureWarning"
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
REAL = X @ [1.0, -0.5, 0.2] + 0.3 + RNG.normal(size=60)
TARGETS = {
    "real": REAL,
    "reals": np.column_stack([REAL, X[:, 1] + RNG.normal(size=60)]),
    "two": np.where(REAL > 0, "yes", "no"),
    "three": np.digitize(REAL, [-0.5, 0.8]),
    "labels": np.column_stack([REAL > 0, X[:, 1] > 0]).astype(int),
    "counts": RNG.poisson(np.exp(REAL / 2)),
}
SMALL = {"hidden_layer_sizes": (3, 2), "max_iter": 15, "random_state": 0}
TIGHT = {"tol": 1e-12, "max_iter": 5000}


def fitted(estimator, target):
    return copy.deepcopy(estimator).fit(X, TARGETS[target])


def arrays_of(model):
    """Views of the estimator's own parameters, in fisherscope's order."""
    if hasattr(model, "coefs_"):
        return [a for w, b in zip(model.coefs_, model.intercepts_, strict=True) for a in (w.T, b)]
    model.intercept_ = np.array(model.intercept_, float, ndmin=1)
    return [model.coef_, model.intercept_][: 1 + model.fit_intercept]


def predictions(model, target):
    if target == "labels":
        return np.hstack([model.predict_proba(X), 1 - model.predict_proba(X)])
    predict = model.predict_proba if target in ("two", "three") else model.predict
    return predict(X).reshape(len(X), -1)


def slopes(model, function):
    """Central differences through the library's own code."""
    found = []
    for array in arrays_of(model):
        for index in np.ndindex(array.shape):
            ends, value = [], array[index]
            for step in (1e-6, -1e-6):
                array[index] = value + step
                ends.append(function())
            array[index] = value
            found.append((ends[0] - ends[1]) / 2e-6)
    return np.array(found)


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (lm.LinearRegression(), "real"),
        (lm.Ridge(fit_intercept=False), "reals"),
        (lm.Lasso(0.01), "real"),
        (lm.OrthogonalMatchingPursuitCV(cv=2), "real"),
        (lm.LogisticRegression(), "two"),
        (lm.LogisticRegression(), "three"),
        (lm.SGDClassifier("log_loss", alpha=0.1, random_state=0), "two"),
        (lm.PoissonRegressor(), "counts"),
        (lm.TweedieRegressor(power=1.5), "counts"),
        (MLPClassifier(activation="tanh", **SMALL), "three"),
        (MLPClassifier(activation="logistic", **SMALL), "two"),
        (MLPClassifier(activation="identity", **SMALL), "labels"),
        (MLPRegressor(**SMALL), "reals"),
    ],
)
def test_the_fisher_matrix_is_that_of_the_librarys_own_predictions(estimator, target):
    model = fitted(estimator, target)
    found = prepare(model, X).fisher_matrices()[0].numpy()
    means = predictions(model, target)
    variances = means ** getattr(model, "power", 0 if "real" in target else 1)
    rows = slopes(model, lambda: predictions(model, target)) / np.sqrt(variances)
    expected = np.einsum("ank,bnk->ab", rows, rows) / len(X)
    np.testing.assert_allclose(found, expected, atol=1e-7)


def log_loss(model, target):
    y, means = TARGETS[target], predictions(model, target)
    if target == "counts":
        return (means[:, 0] - special.xlogy(y, means[:, 0])).sum()
    if "real" in target:
        return np.square(y.reshape(means.shape) - means).sum() / 2
    return -np.log(means[np.arange(len(y)), np.searchsorted(model.classes_, y)]).sum()


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (lm.LinearRegression(), "real"),
        (lm.Ridge(np.array([3.0, 9.0])), "reals"),
        (lm.RidgeCV((5.0, 7.0)), "real"),
        (lm.BayesianRidge(**TIGHT), "real"),
        (lm.LogisticRegression(C=0.2, **TIGHT), "two"),
        (lm.LogisticRegression(C=0.2, **TIGHT), "three"),
        (lm.LogisticRegression(C=np.inf, **TIGHT), "two"),
        (lm.LogisticRegression(C=0.2, solver="liblinear", intercept_scaling=2, **TIGHT), "two"),
        (lm.LogisticRegressionCV(Cs=[0.1, 0.3], cv=2, **TIGHT), "three"),
        (lm.PoissonRegressor(alpha=0.3, **TIGHT), "counts"),
    ],
)
def test_the_fit_is_the_mode_under_the_prior_read_from_its_penalty(estimator, target):
    model = fitted(estimator, target)
    penalty = adapt(model, X).penalty
    theta = np.concatenate([array.ravel() for array in arrays_of(model)])
    gradient = slopes(model, lambda: log_loss(model, target))
    np.testing.assert_allclose(gradient, -penalty * theta, atol=1e-4)


@pytest.mark.parametrize(
    "solver",
    [
        {"solver": "lbfgs"},
        {"solver": "sgd", "batch_size": 20, "shuffle": False, "learning_rate_init": 0.002},
    ],
)
def test_a_networks_weights_are_the_mode_under_its_prior(solver):
    settings = {"activation": "tanh", "alpha": 1.0, "random_state": 0, "tol": 0, "max_iter": 700}
    model = fitted(MLPClassifier((1,), **settings, **solver), "two")
    penalty, weights = adapt(model, X).penalty[:3], model.coefs_[0][:, 0]
    gradient = slopes(model, lambda: log_loss(model, "two"))[:3]
    assert gradient @ weights / (penalty * weights @ weights) == pytest.approx(-1, abs=0.1)


def test_a_pipeline_gives_its_last_steps_value_on_the_transformed_rows():
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=np.resize(list("xyz"), 60))
    encode = make_column_transformer(
        (StandardScaler(), ["a", "b"]), (OneHotEncoder(), ["kind"]), sparse_threshold=1
    )
    pipeline = make_pipeline(encode, "passthrough", make_pipeline(lm.LogisticRegression()))
    search = GridSearchCV(pipeline, {"pipeline__logisticregression__C": [1.0]}, cv=2)
    best = search.fit(frame, TARGETS["two"]).best_estimator_
    design = np.column_stack([best[0].transform(frame).toarray(), np.ones(60)])
    weights = best.predict_proba(frame).prod(axis=1)
    fisher = design.T @ (design * weights[:, None])
    scale = 1e4 / (2 * np.pi)
    expected = np.linalg.slogdet(np.eye(6) + scale * 6 * fisher / np.trace(fisher))[1]
    for model in (best, search):
        result = fs.effective_dimension(model, frame, n=1e4)
        assert result.value == pytest.approx(expected / np.log(scale), rel=1e-9)


def test_the_model_the_rows_and_the_random_state_are_left_as_found():
    model = make_pipeline(StandardScaler(copy=False), MLPClassifier(**SMALL))
    model.fit(X.copy(), TARGETS["three"])
    rows, saved, state = X.copy(), pickle.dumps(model), torch.get_rng_state()
    fs.effective_dimension(model, rows)
    assert (rows == X).all()
    assert pickle.dumps(model) == saved
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("form", [np.ndarray.tolist, torch.tensor, sparse.coo_array, np.float32])
def test_rows_may_come_in_any_form_that_the_library_takes(form):
    model = lm.LogisticRegression().fit(X.astype(np.float32), TARGETS["three"])
    expected = fs.effective_dimension(model, X).value
    assert fs.effective_dimension(model, form(X)).value == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (DecisionTreeClassifier(), "tree model.*no derivatives"),
        (make_pipeline(StandardScaler(), RandomForestClassifier(2)), "tree model"),
        (HistGradientBoostingRegressor(max_iter=1), "tree model"),
        (SVC(kernel="linear"), "needs a likelihood"),
        (lm.RidgeClassifier(), "needs a likelihood"),
        (lm.SGDClassifier("log_loss", random_state=0), "needs a likelihood"),
    ],
)
def test_models_without_a_fisher_matrix_are_refused_with_the_reason(estimator, reason):
    with pytest.raises(UnsupportedError, match=reason):
        fs.effective_dimension(fitted(estimator, "three"), X)


def test_a_model_that_predicts_otherwise_than_its_parameters_say_is_refused():
    class Clipped(lm.LinearRegression):
        def predict(self, X):
            return super().predict(X).clip(min=0)

    with pytest.raises(UnsupportedError, match="cannot be reproduced"):
        fs.effective_dimension(Clipped().fit(X, REAL), X)


def test_an_unfitted_model_is_refused():
    for model in (lm.Ridge(), make_pipeline(StandardScaler(), MLPRegressor())):
        with pytest.raises(InputError, match="not fitted"):
            fs.effective_dimension(model, X)


def test_coefficients_that_a_lasso_zeroed_are_mentioned():
    assert "exactly zero" in fs.effective_dimension(fitted(lm.Lasso(0.6), "real"), X).warnings[0]


@given(
    st.sampled_from([(), (0, 3), (3,), (1, 3), (9, 3), (9, 2), (2, 3, 3)]),
    st.sampled_from([1.0, np.nan, np.inf, "a", None, True, 1j, 1e30]),
    st.sampled_from(["three", "counts"]),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_rows_give_a_finite_value_or_a_clear_error(shape, value, target):
    model = fitted(lm.PoissonRegressor() if target == "counts" else lm.LogisticRegression(), target)
    try:
        result = fs.effective_dimension(model, np.full(shape, value), n=100)
    except fs.FisherscopeError:
        return
    assert 0 < result.value < np.inf


@pytest.mark.parametrize(
    ("wrapper", "target", "columns"),
    [
        (FixedThresholdClassifier(lm.LogisticRegression(), threshold=0.2), "two", 3),
        (TunedThresholdClassifierCV(lm.LogisticRegression(), cv=2, thresholds=2), "two", 3),
        (RFE(lm.LogisticRegression(), n_features_to_select=2), "two", 2),
    ],
)
def test_thresholds_and_eliminations_give_the_model_inside(wrapper, target, columns):
    inside = lm.LogisticRegression().fit(X[:, :columns], TARGETS[target])
    expected = fs.effective_dimension(inside, X[:, :columns]).value
    assert fs.effective_dimension(fitted(wrapper, target), X).value == pytest.approx(expected)


def test_a_dispersion_that_the_fit_does_not_hold_is_mentioned():
    posterior = fs.posteriors.Laplace(lm.GammaRegressor().fit(X, np.exp(REAL)), X)
    assert "no dispersion" in posterior.warnings[0]
