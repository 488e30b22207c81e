"""Laplace's covariance on either side, and where it is ill-conditioned or does not exist."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch
from sklearn import linear_model as lm
from torch import nn

import fisherscope as fs
from fisherscope.api.posteriors.fitted import FitWithPrior
from fisherscope.core.errors import TooLargeError, UnsupportedError
from fisherscope.generalization.laplace import covariance
from fisherscope.posteriors import Laplace

RNG = np.random.default_rng(0)
WIDE, NEW = RNG.normal(size=(8, 30)), RNG.normal(size=(3, 30))
REAL, CLASSES = WIDE[:, 0] + RNG.normal(size=8), np.arange(8) % 3
UNIT = fs.families.Gaussian(sd=1)


def seeded(build):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return build()


@pytest.mark.parametrize(
    ("start", "step", "degree"), [(1.7e9, 60, 1), (1.7e18, 6e10, 1), (1990, 0.5, 3)]
)
def test_a_badly_conditioned_regression_has_the_errors_of_exact_arithmetic(start, step, degree):
    design = np.vander(start + step * np.arange(60), degree + 1)
    line = fs.FunctionModel(lambda theta, x: x @ theta, np.zeros(degree + 1))
    posterior = Laplace(line, design, family=UNIT, prior_precision=0)
    # The leading coefficient's precision is the last pivot of elimination.
    exact = np.vectorize(Fraction)(design[:, ::-1])
    matrix = exact.T @ exact
    while len(matrix) > 1:
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]
    assert posterior.standard_errors[0] == pytest.approx(float(matrix[0, 0]) ** -0.5, rel=1e-6)
    assert not posterior.warnings


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_free_combination_is_named_and_spares_what_does_not_depend_on_it(dtype):
    def posterior(f, theta):
        model = fs.FunctionModel(f, torch.tensor(theta, dtype=dtype))
        return Laplace(model, np.linspace(0.1, 10, 40), family=UNIT, prior_precision=0)

    free = posterior(lambda p, t: p[0] * p[1] * (-p[2] * t).exp(), [2, 2.5, 0.5])
    whole = posterior(lambda p, t: p[0] * (-p[1] * t).exp(), [5, 0.5])
    np.testing.assert_allclose(
        free.standard_errors, [np.inf, np.inf, whole.standard_errors[1]], 1e-5
    )
    assert "theta[0] by -0.8, theta[1] by 1" in free.warnings[0]
    ours, expected = (fs.delta_estimate(each.predict([12.0]), 1) for each in (free, whole))
    np.testing.assert_allclose(ours.variance, expected.variance, rtol=1e-6)


def test_a_layer_of_twenty_thousand_weights_is_bayesian_linear_regression():
    rows, layer = RNG.normal(size=(23, 2048)), seeded(lambda: nn.Linear(2048, 10).double())
    posterior = Laplace(layer, rows[:20], family=fs.families.Gaussian(sd=0.5), prior_precision=3)
    design = np.column_stack([rows, np.ones(23)])
    weights = np.linalg.solve(design[:20].T @ design[:20] / 0.25 + 3 * np.eye(2049), design.T)
    expected = 0.25 + np.einsum("nd,dn->n", design, weights)[18:, None] * np.ones(10)
    np.testing.assert_allclose(
        fs.delta_estimate(posterior.predict(rows[18:]), 1).variance, expected
    )


def network():
    layers = nn.Unflatten(1, (1, 30)), nn.Conv1d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(56, 3)
    return nn.Sequential(*layers).double()


CASES = {
    "ridge": lambda: ((lm.Ridge(20).fit(WIDE, REAL), WIDE, REAL), {}),
    "a given prior": lambda: ((lm.Ridge(20).fit(WIDE, REAL), WIDE, REAL), {"prior_precision": 9}),
    "free intercepts": lambda: ((lm.LogisticRegression().fit(WIDE, CLASSES), WIDE), {}),
    "uneven priors": lambda: (
        (seeded(network), WIDE),
        {"family": "categorical", "prior_precision": np.r_[0, np.linspace(1, 3, 178)]},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_gram_side_gives_what_the_parameter_side_does(name):
    arguments, options = CASES[name]()
    ours, theirs = (Laplace(*arguments, **options, max_rank=rank) for rank in (20, 1000))
    assert ours.sd == pytest.approx(theirs.sd)
    assert ours.warnings == theirs.warnings
    np.testing.assert_allclose(ours.covariance, theirs.covariance, atol=1e-10)
    np.testing.assert_allclose(ours.standard_errors, theirs.standard_errors)
    copies = ours, pickle.loads(pickle.dumps(ours)), theirs
    *found, expected = (fs.delta_estimate(each.predict(NEW), 0).log_mass for each in copies)
    np.testing.assert_allclose(found, [expected] * 2, rtol=1e-6)


def test_the_gram_side_has_a_root_of_its_covariance():
    (model, X), options = CASES["uneven priors"]()
    prior = options.pop("prior_precision")
    found = FitWithPrior(model, X, None, prior, None, **options, max_rank=20).covariance
    root = found.colour(np.eye(found.rank)).T
    np.testing.assert_allclose(found.pull(np.eye(found.d)), root, atol=1e-12)
    np.testing.assert_allclose(root @ root.T, found.inverse(), atol=1e-10)


@pytest.mark.parametrize("name", ["free intercepts", "uneven priors"])
def test_the_shortcut_for_large_models_changes_nothing(name, monkeypatch):
    arguments, options = CASES[name]()
    expected = Laplace(*arguments, **options)
    monkeypatch.setattr(covariance, "_DEAR", 0)
    monkeypatch.setattr(covariance, "jacobian_rows", None)
    found = Laplace(*arguments, **options)
    np.testing.assert_allclose(found.covariance, expected.covariance, atol=1e-10)
    assert found.warnings == expected.warnings


def test_the_shortcut_gives_way_where_it_would_lose_its_digits(monkeypatch):
    times = 1.7e9 + 60 * np.arange(8.0)[:, None]
    monkeypatch.setattr(covariance, "_DEAR", 0)
    posterior = Laplace(lm.LinearRegression().fit(times, REAL), times, family=UNIT)
    assert posterior.standard_errors[0] == pytest.approx(1 / times.std() / 8**0.5, rel=1e-7)


def test_a_posterior_that_fits_neither_side_is_refused_and_a_rounded_one_says_so():
    def posterior(prior, rank=20):
        line = fs.FunctionModel(lambda theta, x: x @ theta, np.zeros(30))
        return Laplace(line, WIDE, family=UNIT, prior_precision=prior, max_rank=rank)

    with pytest.raises(TooLargeError, match="8 rows of derivatives"):
        posterior(1, rank=7)
    with pytest.raises(TooLargeError, match="flat prior"):
        posterior(0)
    with pytest.raises(UnsupportedError, match="rounding swamps"):
        posterior(1e-14)
    assert "rounding may change" in posterior(1e-9).warnings[0]
