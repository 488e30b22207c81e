"""Every estimate among the 50-digit reference values."""

import numpy as np
import pytest

import fisherscope as fs
from tests.reference import cases


def close(value, expected, rtol=1e-11):
    np.testing.assert_allclose(value, expected, rtol=rtol, atol=0)


def check_mass_and_errors(posterior, delta, expected):
    estimate = fs.delta_estimate(posterior, delta)
    close(estimate.mass, expected["mass"])
    close(fs.generalization_error(posterior, None, delta).total, expected["error_normalised"])
    about_measure = fs.generalization_error(posterior, estimate.measure, delta, normalized=False)
    close(about_measure.irreducible, expected["error"])
    assert 0 <= about_measure.excess < 1e-25
    return estimate


@pytest.mark.parametrize(("given", "expected"), cases("ensemble_decomposition"))
def test_ensemble_matches_reference(given, expected):
    posterior = fs.Ensemble(given["members"], draw_axis=0, weights=given["weights"])
    estimate = fs.delta_estimate(posterior, given["delta"])
    close(estimate.measure, expected["average"])
    close(estimate.mass, expected["mass"])
    error = fs.generalization_error(posterior, given["q"], given["delta"], normalized=False)
    close(error.total, expected["total"])
    close(error.irreducible, expected["spread"])
    close(error.excess, expected["excess"])
    best = fs.generalization_error(posterior, estimate.distribution, given["delta"])
    close(best.total, expected["spread_normalised"])
    if sum(given["q"]) == 1:
        close(fs.generalization_error(posterior, given["q"], given["delta"]).total, error.total)


@pytest.mark.parametrize(("given", "expected"), cases("dirichlet_estimate"))
def test_dirichlet_matches_example_1(given, expected):
    posterior = fs.posteriors.Dirichlet(given["prior"]).update(given["counts"])
    close(check_mass_and_errors(posterior, given["delta"], expected).measure, expected["estimate"])
    assert posterior.effective_sample_size == sum(given["prior"]) + sum(given["counts"])


@pytest.mark.parametrize(("given", "expected"), cases("gaussian_estimate"))
def test_gaussian_mean_matches_example_2(given, expected):
    sd, count = given["precision"] ** -0.5, given["count"]
    prior = fs.posteriors.GaussianMean(given["prior_mean"], given["prior_count"], sd)
    if count < 100:
        posterior = prior.update(np.full(count, given["total"] / count))
    else:  # Too many observations to list.
        count += given["prior_count"]
        mean = (given["prior_mean"] * given["prior_count"] + given["total"]) / count
        posterior = fs.posteriors.GaussianMean(mean, count, sd)
    estimate = check_mass_and_errors(posterior, given["delta"], expected)
    close(estimate.distribution.mean(), expected["mean"])
    close(estimate.distribution.var(), expected["variance"])
    assert posterior.effective_sample_size == given["prior_count"] + given["count"]


@pytest.mark.parametrize(("given", "expected"), cases("normal_gamma_estimate"))
def test_normal_gamma_matches_reference(given, expected):
    posterior = fs.posteriors.NormalGamma(*(given[k] for k in ("mean", "count", "shape", "rate")))
    distribution = check_mass_and_errors(posterior, given["delta"], expected).distribution
    *dof, location, scale = distribution.args
    close(dof or np.inf, expected["dof"])
    close([location, scale], [expected["location"], expected["scale"]])


@pytest.mark.parametrize(("given", "expected"), cases("gamma_poisson_estimate"))
def test_gamma_poisson_matches_reference(given, expected):
    posterior = fs.posteriors.GammaPoisson(given["shape"], given["rate"])
    estimate = check_mass_and_errors(posterior, given["delta"], expected)
    close(np.exp(estimate.measure.log_prob(np.arange(5))), expected["estimate"])


@pytest.mark.parametrize(("given", "expected"), cases("linear_regression_estimate"))
def test_linear_regression_matches_reference(given, expected):
    prior = fs.posteriors.LinearRegression(
        [0, 0], given["prior_precision"], sd=given["noise_variance"] ** 0.5
    )
    posterior = prior.update(given["design"], given["targets"]).predict(given["x"])
    estimate = check_mass_and_errors(posterior, given["delta"], expected)
    close([estimate.mean, estimate.variance], [expected["mean"], expected["variance"]])
