"""The sampled posterior, against sums over a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fisherscope as fs
from fisherscope.selection.fitting.learners import learner_for
from fisherscope.selection.measures import sampling
from fisherscope.selection.measures.posterior import laplace
from tests.selection import tables


def test_under_separation_the_error_and_predictions_are_those_of_the_true_posterior():
    x = np.linspace(-1, 1, 40) ** 3 + np.repeat([-0.3, 0.3], 20)
    x /= x.std()
    r = fs.report(pd.DataFrame({"x": x, "y": x > 0}), "y", models=["linear"], folds=3)
    found = r["linear"]
    # A log odds is √2 times the contrast that the prior speaks of.
    slope, intercept = np.meshgrid(
        np.linspace(0, 5, 300) * (2 / found.penalty) ** 0.5, np.linspace(-60, 60, 201)
    )
    logits = slope.reshape(-1, 1) * np.append(x, 0.1) + intercept.reshape(-1, 1)
    priors = (found.penalty * slope**2 + 0.01 * intercept**2).ravel() / 4
    weights = special.softmax(special.log_expit(logits[:, :-1] * np.sign(x)).sum(axis=1) - priors)
    average = (weights @ np.sqrt(special.expit([-logits, logits]))) ** 2
    expected = 4 * (1 - np.sqrt(average.sum(axis=0)))[:-1].mean()

    assert (found.posterior, found.doubts) == ("sampled", ())
    assert found.delta_error.value == pytest.approx(
        expected, abs=3 * found.delta_error.standard_error
    )
    assert found.delta_error.standard_error < 0.15 * expected
    assert found.forecast_reliability == "unreliable"
    chance = r.predict({"x": [0.1]})["probability_True"].item()
    assert chance == pytest.approx(average[1, -1] / average[:, -1].sum(), abs=0.03)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_draws_of_a_nearly_gaussian_posterior_give_laplaces_error(family):
    problem, train = tables.problem(family, rows=200), np.ones(3, bool)
    theta = learner_for(problem, 0).fit(train[None], np.ones(1))[0][0]
    posterior, rows = laplace(problem, theta, 1.0, train), np.arange(200)
    chains = sampling.sample(posterior, rows, 0, seed=0)
    curvatures = problem.likelihood.curvature(problem.architecture.predict(theta, problem.features))
    expected = np.mean(curvatures * posterior.output_covariances(rows)) / posterior.noise / 2
    assert chains.errors.mean() == pytest.approx(expected, abs=4 * chains.scatter)
    assert (chains.r_hat < 1.05, chains.divergences) == (True, 0)


def test_chains_that_stay_apart_have_a_large_r_hat():
    problem = tables.problem(3)
    posterior = laplace(problem, np.zeros(10), 1.0, np.ones(3, bool))
    thetas = stats.norm.rvs(size=(4, 50, 10), random_state=0) / 10
    mixed, apart = (
        sampling._summary(posterior, draws, problem.features, 0.5, 0).r_hat
        for draws in (thetas, thetas + 2 * thetas[:, :1])
    )
    assert mixed < 1.05 < 1.5 < apart
