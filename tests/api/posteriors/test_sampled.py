"""Sampled posteriors, against conjugate ones and grids."""

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from scipy import special, stats
from sklearn import linear_model as lm

import fisherscope as fs
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.generalization.sampled import chains
from fisherscope.posteriors import Sampled

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(12, 3)), RNG.normal(size=(2, 3))
REAL, WEIGHTS = X @ [1, -0.5, 0] + RNG.normal(size=12), RNG.uniform(0.2, 5, 12)
QUICK = {"chains": 16, "tolerance": 0.05}


def assert_same_error(found, expected, q=None):
    ours, theirs = (fs.generalization_error(each, q, 0.5) for each in (found, expected))
    assert ours.kind == "estimate"
    assert abs(ours.total - theirs.total) < 4 * ours.standard_error < 0.3 * theirs.total


@pytest.mark.parametrize("max_rank", [2, 10])
def test_a_known_noise_gives_bayesian_linear_regression_from_a_start_that_is_off(max_rank):
    line, noise = fs.FunctionModel(lambda w, x: x @ w, [0, 0, 0]), fs.families.Gaussian(sd=0.7)
    options = {"family": noise, "prior_precision": 2, "max_rank": max_rank}
    posterior = Sampled(line, X[:2], REAL[:2], **options, **QUICK)
    exact = fs.posteriors.LinearRegression([0, 0, 0], 2, 0.7).update(X[:2], REAL[:2])
    np.testing.assert_allclose(posterior.mean, exact.mean, atol=0.07)
    np.testing.assert_allclose(posterior.covariance, exact.covariance, atol=0.07)
    assert_same_error(posterior.predict(NEW), exact.predict(NEW))
    assert (posterior.sd, posterior.warnings, posterior.kind) == (
        pytest.approx(0.7),
        (),
        "estimate",
    )


def test_an_estimated_noise_is_sampled_and_gives_students_prediction_interval():
    results = sm.WLS(REAL, X, WEIGHTS).fit()
    posterior = Sampled(results, chains=32, tolerance=0.025)
    found = fs.delta_estimate(posterior.predict(NEW, sample_weight=[1, 4]), 1)
    ends = results.get_prediction(NEW, weights=np.array([1, 4])).conf_int(obs=True).T
    np.testing.assert_allclose(found.cdf(ends), [[0.025] * 2, [0.975] * 2], atol=0.007)
    assert posterior.sd**2 == pytest.approx(results.scale * 9 / 7, rel=0.08)


def test_a_ridge_penalty_gives_the_normal_gamma_posterior():
    ones = np.ones((12, 1))
    posterior = Sampled(
        lm.Ridge(3, fit_intercept=False).fit(ones, REAL + 2), ones, REAL + 2, **QUICK
    )
    exact = fs.posteriors.NormalGamma(0, 3, 1e-9, 1e-9).update(REAL + 2)
    assert_same_error(posterior.predict(ones[:1]), exact, stats.norm(1, 1))


def test_counts_give_the_gamma_posterior():
    counts = [0, 2, 1]
    # A flat prior on the log rate is the limit of a gamma prior.
    posterior = Sampled(sm.Poisson(counts, np.ones((3, 1))).fit(disp=0), **QUICK)
    assert_same_error(posterior.predict([[1.0]]), fs.posteriors.GammaPoisson(3, 3))


def test_separated_classes_match_a_grid_where_laplace_is_far_too_wide():
    x, new = np.linspace(-2, 2, 10)[:, None], np.array([[-1.5], [0.3], [1.0]])
    labels = np.where(x[:, 0] > 0, "yes", "no")
    model = lm.LogisticRegression(C=25, solver="liblinear").fit(x, labels)
    slope, shift = (axis.reshape(-1, 1) for axis in np.mgrid[-10:35:150j, -20:20:150j])
    logs = special.log_expit(np.sign(x.T) * (slope * x.T + shift)).sum(1)
    weights = special.softmax(logs - (slope**2 + shift**2)[:, 0] / 50)
    grid = fs.Ensemble(slope * new.T + shift, draw_axis=0, weights=weights, family="bernoulli")
    assert_same_error(Sampled(model, x, labels, **QUICK).predict(new), grid)
    laplace = fs.posteriors.Laplace(model, x).predict(new[:1])
    expected = fs.generalization_error(grid, None, 0.5).per_input.total[0]
    assert fs.generalization_error(laplace, None, 0.5).total > 5 * expected


def test_a_curve_keeps_within_its_bounds():
    model = fs.CurveModel(lambda x, a: a * x, [0.2], bounds=(0, np.inf), sd=1)
    draws = Sampled(model, np.ones(1), [0.2], chains=4, tolerance=0.06).draws
    assert draws.min() >= 0
    assert draws.mean() == pytest.approx(stats.truncnorm(-0.2, np.inf, 0.2).mean(), abs=0.08)


def test_a_free_combination_is_held_still_and_not_predicted_along():
    doubled = np.column_stack([X[:, 0], 2 * X[:, 0]])
    posterior = Sampled(lm.LinearRegression().fit(doubled, REAL), doubled, REAL, tolerance=1)
    assert "Neither the data nor the prior" in posterior.warnings[0]
    assert fs.delta_estimate(posterior.predict(doubled[:1]), 0).kind == "estimate"
    with pytest.raises(UnsupportedError, match="improper"):
        posterior.predict([[1.0, 0]])


def test_chains_in_different_modes_are_unreliable_only_where_the_modes_predict_differently():
    def f(theta, x):
        return x[:, 0] * theta**2 + x[:, 1] * theta

    # At 0 the gradient and the Fisher matrix vanish, so the chains start all over the prior.
    model, noise = fs.FunctionModel(f, [1e-4]), fs.families.Gaussian(sd=0.05)
    posterior = Sampled(
        model, [[1.0, 0]], [1.0], family=noise, prior_precision=1, chains=8, tolerance=1
    )
    signs = np.sign(posterior.draws).mean(axis=1)
    assert (signs.min(), signs.max()) == (pytest.approx(-1, abs=0.5), pytest.approx(1, abs=0.5))
    assert fs.delta_estimate(posterior.predict([[2.0, 0]]), 0).kind == "estimate"
    found = fs.generalization_error(posterior.predict([[0, 1.0]]), None, 0)
    assert found.kind == "unreliable"
    assert "disagree about the predictions" in found.warnings[0]


def test_a_cliff_in_the_likelihood_gives_divergences_that_weaken_the_kind(monkeypatch):
    # A warm-up would shorten the trajectories until none reached it.
    monkeypatch.setattr(chains, "_WARM_UP", 0)
    cliff, noise = fs.FunctionModel(lambda t, x: x * t + 99 * (t > 1), [0]), fs.families.Gaussian()
    posterior = Sampled(cliff, [1.0], [0], family=noise, prior_precision=0, max_evaluations=300)
    found = fs.delta_estimate(posterior.predict([1.0]), 0)
    assert (posterior.divergences > 0, found.kind) == (True, "unreliable")
    assert "diverged" in found.warnings[-1]


def test_an_improper_posterior_is_unreliable():
    logit = fs.FunctionModel(lambda theta, x: theta * x, [3.0])
    posterior = Sampled(
        logit, [1, 1], [1, 1], family="bernoulli", prior_precision=0, max_evaluations=300
    )
    assert posterior.kind == fs.delta_estimate(posterior.predict([1]), 1).kind == "unreliable"
    assert posterior.evaluations < 1000


def test_a_seed_fixes_the_draws_a_limit_is_reported_and_the_model_is_left_as_found():
    layer, state = torch.nn.Linear(3, 1), torch.get_rng_state()
    before, rows = layer.weight.detach().clone(), torch.tensor(X).float()
    options = {
        "family": "gaussian",
        "prior_precision": 1,
        "tolerance": 1e-3,
        "max_evaluations": 500,
    }
    with torch.inference_mode():
        first, again = (Sampled(layer, rows, REAL, **options) for _ in range(2))
    assert torch.equal(first.draws, again.draws)
    assert "stopped at max_evaluations=500" in first.warnings[0]
    assert torch.equal(layer.weight, before)
    assert layer.weight.grad is None
    assert torch.equal(torch.get_rng_state(), state)


def test_missing_or_impossible_targets_are_named():
    model = lm.LogisticRegression().fit(X, REAL > 0)
    for y, remedy in [(None, "Pass y"), (REAL, "has not seen"), (REAL[:3] > 0, "one target")]:
        with pytest.raises(InputError, match=remedy):
            Sampled(model, X, y)
