import numpy as np
import pytest
from scipy import special

from fisherscope.generalization import forecast
from tests.reference import cases


@pytest.mark.parametrize(("inputs", "expected"), cases("information_gain"))
def test_reference_values(inputs, expected):
    arguments = np.array(inputs["eigenvalues"]), inputs["prior_precision"], inputs["n"]
    assert forecast.information_rate(*arguments) == pytest.approx(expected["derivative"], rel=1e-13)
    assert forecast.well_determined(*arguments) == pytest.approx(expected["gamma"], rel=1e-13)


def test_gamma_rises_with_n_towards_the_rank():
    gammas = [forecast.well_determined(np.array([2, 1e-3, 0]), 1, n) for n in np.logspace(0, 12)]
    assert np.all(np.diff(gammas) > 0)
    assert 2 - 1e-8 < gammas[-1] < 2


@pytest.mark.parametrize("eigenvalues", [np.ones(10), 0.5 ** np.arange(10)])
@pytest.mark.parametrize("n", [30, 100])
def test_the_regression_error_matches_simulation(eigenvalues, n):
    inputs = np.random.default_rng(0).normal(size=(600, n + 40, 10)) * np.sqrt(eigenvalues)
    seen, fresh = inputs[:, :n], inputs[:, n:]
    ratios = np.vecdot(fresh @ np.linalg.inv(np.eye(10) + seen.mT @ seen), fresh)
    simulated = np.log1p(ratios).mean() / 2
    assert forecast.regression_error(eigenvalues, 1, n) == pytest.approx(simulated, rel=0.02)


def test_the_regression_error_has_the_right_limits():
    assert forecast.regression_error(np.ones(10), 1, 1e12) == pytest.approx(5e-12, rel=1e-6, abs=0)
    assert forecast.regression_error(np.ones(10), 2, 0) == pytest.approx(np.log(6) / 2)
    assert forecast.regression_error(np.zeros(3), 1, 10) == 0


def test_the_rate_matches_a_simulated_bayesian_logistic_model():
    random, n = np.random.default_rng(0), 60
    grid = np.stack(np.meshgrid(*[np.linspace(-4, 4, 33)] * 2), axis=-1).reshape(-1, 2)
    errors, rates = [], []
    for _ in range(400):
        theta, (seen, fresh) = random.normal(size=2), random.normal(size=(2, n, 2))
        signs = np.sign(seen @ theta + random.logistic(size=n))
        weights = special.softmax(
            special.log_expit(grid @ seen.T * signs).sum(axis=1) - (grid**2).sum(axis=1) / 2
        )
        # E₁ is the entropy of the mean prediction less the mean entropy.
        chances = special.expit(np.multiply.outer(grid @ fresh[:15].T, [-1, 1]))
        mean_entropy = np.tensordot(weights, special.entr(chances), 1)
        errors.append((special.entr(np.tensordot(weights, chances, 1)) - mean_entropy).sum() / 15)
        slopes = special.expit(fresh @ theta) * special.expit(-fresh @ theta)
        rates.append(
            forecast.information_rate(np.linalg.eigvalsh(fresh.T * slopes @ fresh / n), 1, n)
        )
    assert np.mean(rates) == pytest.approx(np.mean(errors), rel=0.05)
