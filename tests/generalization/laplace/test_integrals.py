import math

import mpmath
import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.generalization.conjugate.gaussian import UncertainMean
from fisherscope.generalization.laplace import (
    logit_normal,
    poisson_lognormal,
)
from fisherscope.generalization.laplace.covariance import RootCovariance
from fisherscope.generalization.posterior import least_error


def gaussian_mass_and_error(ratio, delta):
    posterior = UncertainMean(*torch.tensor([[0], [ratio], [1]], dtype=torch.float64))
    return posterior._average(delta).log_mass.numpy(), least_error(posterior, delta).numpy()


def defined_error(log_p, weights, delta):
    """Return log p̂ and ⟨D_δ(p, q̂)⟩ from their definitions, for members (nodes, outcomes)."""
    if delta == 0:
        log_measure = weights @ log_p
    else:
        log_measure = special.logsumexp(delta * log_p, b=weights[:, None], axis=0) / delta
    log_q = special.log_softmax(log_measure)
    if delta in (0, 1):
        first, second = (log_p, log_q) if delta else (log_q, log_p)
        return log_measure, weights @ (np.exp(first) * (first - second)).sum(axis=1)
    overlap = np.exp(delta * log_p + (1 - delta) * log_q).sum(axis=1)
    return log_measure, weights @ (1 - overlap) / (delta * (1 - delta))


def bernoulli_estimate(logits, variances, delta):
    """A Bernoulli logit η is the pair of logits (0, η)."""
    covariances = variances[:, None, None] * np.diag([0.0, 1.0])
    return logit_normal.class_estimate(np.outer(logits, [0.0, 1.0]), covariances, delta)


def fine_grid(reach, points):
    z = np.linspace(-reach, reach, points)
    return z, special.softmax(-(z**2) / 2)


@pytest.mark.parametrize("delta", [-1, 0, 0.5, 1, 3])
def test_bernoulli_estimates_match_a_fine_grid(delta):
    logits, spreads = (g.ravel() for g in np.meshgrid([0, 2, -6], [0.05, 0.3, 0.7, 2, 9]))
    found = bernoulli_estimate(logits, spreads**2, delta)
    z, weights = fine_grid(22, 4001)
    for i, eta in enumerate(logits[:, None] + spreads[:, None] * z):
        log_measure, error = defined_error(special.log_expit(np.c_[-eta, eta]), weights, delta)
        np.testing.assert_allclose(found.log_measure[i], log_measure, rtol=1e-7, atol=1e-9)
        assert found.errors[i] == pytest.approx(error, rel=1e-7)
    assert found.standard_error == 0


@pytest.mark.parametrize("delta", [0, 1e-9, 0.5, 1 - 1e-9, 1])
def test_a_narrow_posteriors_error_is_half_its_variance_times_the_information(delta):
    found = bernoulli_estimate(np.array([1.0, 1.0]), np.array([1e-12, 0.0]), delta)
    expected = 1e-12 * special.expit(1) * special.expit(-1) / 2
    np.testing.assert_allclose(found.errors, [expected, 0], rtol=1e-6, atol=1e-30)
    errors = poisson_lognormal.count_mass_and_errors(
        np.array([2.0, 2.0]), np.array([1e-7, 0.0]), delta
    )[1]
    np.testing.assert_allclose(errors, [1e-7 * math.exp(2) / 2, 0], rtol=1e-5)


@pytest.mark.parametrize("spread", [0.1, 1.5])
@pytest.mark.parametrize("delta", [0, 0.5, 1])
def test_three_classes_match_a_fine_grid(spread, delta):
    means, root = np.array([0.5, -1, 2]), spread * np.array([[1, 0.2], [-0.5, 1], [0.3, -0.4]])
    z, weights = fine_grid(10, 161)
    points = np.stack(np.meshgrid(z, z), -1).reshape(-1, 2)
    log_p = special.log_softmax(means + points @ root.T, axis=1)
    log_measure, error = defined_error(log_p, np.outer(weights, weights).ravel(), delta)
    # Shifting all logits together changes nothing, however uncertain the shift is.
    found = logit_normal.class_estimate(means[None], (root @ root.T + 50)[None], delta)
    np.testing.assert_allclose(found.log_measure[0], log_measure, atol=1e-8)
    assert found.errors[0] == pytest.approx(error, rel=1e-7)


@pytest.mark.parametrize("spread", [0.15, 3.0])
def test_draws_for_many_classes_miss_by_their_standard_error(spread, monkeypatch):
    monkeypatch.setattr(logit_normal, "_BUDGET", 1e4)
    rng = np.random.default_rng(0)
    means, direction = rng.normal(size=8), spread * np.linspace(-1, 1, 8)
    z, weights = fine_grid(12, 2001)
    log_p = special.log_softmax(means + z[:, None] * direction, axis=1)
    expected = defined_error(log_p, weights, 0.5)[1]
    covariance = np.outer(direction, direction)[None]
    runs = [
        logit_normal.class_estimate(means[None], covariance, 0.5, seed=seed) for seed in range(60)
    ]
    scores = np.array([(run.errors[0] - expected) / run.standard_error for run in runs])
    # Student's t with 7 degrees of freedom has a standard deviation of 1.18.
    assert abs(scores.mean()) < 0.5
    assert 0.8 < scores.std() < 1.7


@pytest.mark.parametrize("delta", [0, 0.01, 0.5, 0.995, 1, 2])
def test_count_errors_match_a_sum_over_every_count(delta):
    cases = [(-3, 0.05), (0, 0.12), (-7, 1.0), (2, 0.03), (2, 0.3), (3.5, 0.1), (6, 0.02), (4, 0.2)]
    means, spreads = np.array(cases).T
    log_mass, errors = poisson_lognormal.count_mass_and_errors(means, spreads**2, delta)
    z, weights = fine_grid(11, 301)
    for i, eta in enumerate(means[:, None] + spreads[:, None] * z):
        log_p = stats.poisson.logpmf(np.arange(800), np.exp(eta)[:, None])
        log_measure, error = defined_error(log_p, weights, delta)
        assert log_mass[i] == pytest.approx(special.logsumexp(log_measure), abs=1e-8)
        assert errors[i] == pytest.approx(error, rel=1e-6)


@pytest.mark.parametrize(("count", "mean", "spread"), [(0, -2, 8), (3, 0, 4), (10**9, 20, 1)])
def test_predictive_counts_match_mpmath_under_wide_posteriors(count, mean, spread):
    def integrand(eta):
        log_pmf = count * eta - mpmath.exp(eta) - mpmath.loggamma(count + 1)
        return mpmath.exp(log_pmf) * mpmath.npdf(eta, mean, spread)

    with mpmath.workdps(25):
        steps = np.array([-90, -30, -10, -3, 0, 3, 10]) / math.sqrt(count + 1)
        expected = float(mpmath.log(mpmath.quad(integrand, list(math.log(count + 1) + steps))))
    found = poisson_lognormal.count_log_measure(
        np.array(count), np.array(mean), np.array(spread**2), 1
    )
    assert found == pytest.approx(expected, abs=1e-8)


def test_huge_counts_tend_to_the_gaussian_closed_form():
    for delta in (0.5, 1):
        errors = poisson_lognormal.count_mass_and_errors(
            np.array([25.0]), np.array([math.exp(-25)]), delta
        )
        expected = gaussian_mass_and_error(1, delta)
        np.testing.assert_allclose(errors, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("delta", [-0.5, 0.3, 2])
def test_the_gaussian_closed_form_matches_its_integral(delta):
    z, weights = fine_grid(14, 401)

    def measure(y):
        return (weights @ np.exp(delta * stats.norm.logpdf(y, 0.8 * z))) ** (1 / delta)

    mass = integrate.quad(measure, -14, 14)[0]
    log_mass, errors = gaussian_mass_and_error(0.64, delta)
    assert math.exp(log_mass[0]) == pytest.approx(mass, rel=1e-7)
    assert errors[0] == pytest.approx((1 - mass**delta) / (delta * (1 - delta)), rel=1e-7)


def test_estimates_that_do_not_exist_are_refused():
    one = np.ones(1)
    with pytest.raises(InputError, match="above -1"):
        gaussian_mass_and_error(1, -1)
    with pytest.raises(UnsupportedError, match="infinite mean"):
        poisson_lognormal.count_mass_and_errors(one, one, -0.1)


def test_a_last_layers_centred_covariances_match_the_dense_product():
    rng = np.random.default_rng(0)
    jacobians = np.stack([np.kron(np.eye(6), row) for row in rng.normal(size=(4, 3))])
    root, slopes = rng.normal(size=(18, 18)), (np.eye(6) - 1 / 6) @ jacobians
    found = RootCovariance(root, np.zeros(18), None).products(jacobians, centred=True)
    np.testing.assert_allclose(found, slopes @ root @ root.T @ slopes.mT)
