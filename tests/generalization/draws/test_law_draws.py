"""Ensembles of Gaussians and of Poisson distributions."""

import math

import numpy as np
import pytest
import torch
from scipy import special, stats

import fisherscope as fs

MEANS, SDS, WEIGHTS = np.array([-1, 0.5, 4]), np.array([0.6, 1, 0.8]), np.array([0.5, 0.3, 0.2])
GAUSSIANS = fs.Ensemble(MEANS, draw_axis=0, weights=WEIGHTS, family="gaussian", sd=SDS)


def log_power_mean(logs, weights, delta):
    if delta == 0:
        return logs @ weights
    return special.logsumexp(delta * logs, b=weights, axis=-1) / delta


@pytest.mark.parametrize("delta", [-0.5, 0, 0.3, 1, 2])
def test_gaussian_estimate_matches_a_fine_grid(delta):
    y = np.linspace(-15, 15, 30_001)
    logs = log_power_mean(stats.norm(MEANS, SDS).logpdf(y[:, None]), WEIGHTS, delta)
    mass = np.trapezoid(np.exp(logs), y)
    estimate = fs.delta_estimate(GAUSSIANS, delta)
    assert estimate.mass == pytest.approx(mass, rel=1e-10)
    np.testing.assert_allclose(estimate.measure.log_prob(y[::999]), logs[::999], atol=1e-10)
    np.testing.assert_allclose(
        estimate.log_prob(y[::999]), logs[::999] - math.log(mass), atol=1e-10
    )
    mean = np.trapezoid(y * np.exp(logs), y) / mass
    assert estimate.mean == pytest.approx(mean, rel=1e-9)
    assert estimate.variance == pytest.approx(
        np.trapezoid((y - mean) ** 2 * np.exp(logs), y) / mass
    )


@pytest.mark.parametrize("normalized", [True, False])
@pytest.mark.parametrize("delta", [-0.5, 0, 1e-9, 0.3, 1 - 1e-9, 1, 2])
def test_gaussian_split_adds_up_to_the_closed_forms(delta, normalized):
    q = stats.norm(0.7, 0.9 if delta < 0.5 else 2)
    expected = WEIGHTS @ fs.divergence(stats.norm(MEANS, SDS), q, delta)
    error = fs.generalization_error(GAUSSIANS, q, delta, normalized=normalized)
    assert error.total == pytest.approx(expected, rel=1e-9)
    own = fs.delta_estimate(GAUSSIANS, delta).distribution
    assert fs.generalization_error(GAUSSIANS, own, delta).excess < 1e-18


@pytest.mark.parametrize("seed", range(4))
def test_members_of_wildly_different_scales_are_all_found(seed):
    random = np.random.default_rng(seed)
    sds = 10 ** random.uniform(-4, 4, (4, 6))
    means = 1e6 * seed + random.normal(size=sds.shape) * 10 ** random.uniform(-3, 3, sds.shape)
    posterior, q = fs.Ensemble(stats.norm(means, sds), draw_axis=0), stats.norm(means[0], 1e3)
    for delta in (0.01, 0.5, 1):
        expected = fs.divergence(stats.norm(means, sds), q, delta).mean(0)
        found = fs.generalization_error(posterior, q, delta).per_input.total
        np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_distant_members_at_small_and_negative_delta_keep_their_mass():
    # Between two unit Gaussians 2m apart, the -1-average is φ(y)·exp(-m²/2)/cosh(my).
    posterior = fs.Ensemble([-300, 300], draw_axis=0, family="gaussian", sd=1)
    y = np.linspace(-0.2, 0.2, 20_001)
    expected = math.log(np.trapezoid(stats.norm.pdf(y) / np.cosh(300 * y), y)) - 300**2 / 2
    assert fs.delta_estimate(posterior, -1).log_mass == pytest.approx(expected, abs=1e-8)
    assert fs.delta_estimate(posterior, 1e-14).log_mass == pytest.approx(-(300**2) / 2, rel=1e-8)


def test_an_error_that_diverges_in_the_tails_is_infinite():
    assert fs.generalization_error(GAUSSIANS, stats.norm(0, 0.7), 2).total == math.inf
    assert fs.generalization_error(GAUSSIANS, stats.norm(0, 0.75), 2).total < math.inf
    assert fs.generalization_error(GAUSSIANS, stats.t(1), 0).total == math.inf


def test_log_variances_and_torch_distributions_describe_the_same_gaussians():
    packed = torch.tensor(np.stack([MEANS, 2 * np.log(SDS)], -1), requires_grad=True)

    def mass(packed):
        posterior = fs.Ensemble(packed, draw_axis=0, weights=WEIGHTS, family="gaussian_logvar")
        return fs.delta_estimate(posterior, 0.5).mass

    assert mass(packed).item() == pytest.approx(fs.delta_estimate(GAUSSIANS, 0.5).mass)
    assert torch.autograd.gradcheck(mass, packed, fast_mode=True)


@pytest.mark.parametrize("delta", [-0.5, 0, 0.3, 1, 2])
@pytest.mark.parametrize("rates", [[0.01, 3, 8], [5000, 5100, 4980]])
def test_poisson_estimate_and_split_match_a_plain_sum(rates, delta):
    counts = np.arange(8000)
    logs = log_power_mean(stats.poisson(rates).logpmf(counts[:, None]), WEIGHTS, delta)
    posterior = fs.Ensemble(np.log(rates), draw_axis=0, weights=WEIGHTS, family="poisson")
    estimate = fs.delta_estimate(posterior, delta)
    assert estimate.mass == pytest.approx(np.exp(logs).sum(), rel=1e-9)
    assert estimate.mean == pytest.approx(special.softmax(logs) @ counts, rel=1e-9)
    assert estimate.log_prob([-1, 0.5]).tolist() == [-math.inf] * 2
    q = stats.poisson(np.mean(rates))
    expected = WEIGHTS @ fs.divergence(stats.poisson(rates), q, delta)
    assert fs.generalization_error(posterior, q, delta).total == pytest.approx(expected, rel=1e-10)
