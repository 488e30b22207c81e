"""Distribution functions, quantiles and draws of estimates."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats

import fisherscope as fs

MEANS = np.array([[-1.0, 1e6, 0], [2.0, 1e6 + 1, 50]])
SDS = np.array([[0.5, 1, 1e-3], [1, 3, 10]])
SHARES = np.array([[1e-6], [0.025], [0.3], [0.975]])


def mixture(delta):
    return fs.delta_estimate(fs.Ensemble(stats.norm(MEANS, SDS), draw_axis=0), delta)


def test_a_mixture_has_the_mean_of_its_members_distribution_functions():
    found = mixture(1).quantile(SHARES)
    expected = stats.norm(MEANS, SDS).cdf(found[:, None]).mean(1)
    np.testing.assert_allclose(expected, SHARES * np.ones(3), atol=1e-8)
    np.testing.assert_allclose(mixture(1).cdf(found), expected, atol=1e-8)
    np.testing.assert_array_equal(mixture(1).cdf([[-np.inf], [np.inf]]), [[0] * 3, [1] * 3])


def test_a_power_mean_has_the_integral_of_its_density():
    def density(y):
        return np.sqrt(stats.norm(MEANS[:, 0], SDS[:, 0]).pdf(y)).mean() ** 2

    below, mass = (integrate.quad(density, -20, end, points=[-1])[0] for end in (0.4, 20))
    assert mixture(0.5).distribution.cdf(0.4)[0] == pytest.approx(below / mass, abs=1e-8)


@pytest.mark.parametrize(
    ("posterior", "delta", "expected"),
    [
        (fs.posteriors.GaussianMean(1, 4, sd=2), 1, stats.norm(1, 5**0.5)),
        (fs.posteriors.NormalGamma(1, 1, 2, 4), 1, stats.t(4, 1, 2)),
        (fs.posteriors.NormalGamma(0, 2, 2, 1), -1, stats.beta(2.5, 2.5, -1, 2)),
        (fs.posteriors.GammaPoisson(30, 0.25), 1, stats.nbinom(30, 0.2)),
        (fs.posteriors.Dirichlet([1, 2, 1]), 1, stats.binom(2, 0.5)),
    ],
)
def test_conjugate_estimates_have_their_textbook_quantiles(posterior, delta, expected):
    estimate, points = fs.delta_estimate(posterior, delta), [-3, 0, 0.5, 1, 110, 1e9]
    np.testing.assert_allclose(estimate.quantile(SHARES), expected.ppf(SHARES), atol=1e-6)
    np.testing.assert_allclose(estimate.cdf(points), expected.cdf(points), atol=1e-8)
    assert estimate.kind == estimate.to_dict()["kind"] == "exact"


def test_draws_follow_the_estimate_and_are_fixed_by_the_seed():
    draws = mixture(1).sample(2000, seed=1)
    uniforms = stats.norm(MEANS, SDS).cdf(draws[:, None]).mean(1)
    assert stats.kstest(uniforms, "uniform").pvalue.min() > 0.01
    np.testing.assert_array_equal(draws, mixture(1).sample(2000, seed=1))
    assert (mixture(1).sample().shape, mixture(1).sample((0, 2)).shape) == ((3,), (0, 2, 3))


def test_tensors_give_tensors_and_chains_give_an_estimate():
    means = torch.linspace(-1, 1, 8).view(2, 4)
    chains = fs.Ensemble(means, chain_axis=0, draw_axis=1, family="gaussian", sd=1)
    estimate = fs.delta_estimate(chains, 1)
    torch.testing.assert_close(estimate.quantile(0.5), torch.tensor(0.0))
    assert estimate.kind == "estimate"


@pytest.mark.parametrize(
    ("p", "remedy"), [(95, "0.95"), (np.nan, "NaN"), ([0.1, 0.9], r"\(2, 1\)")]
)
def test_a_bad_share_is_named(p, remedy):
    with pytest.raises(fs.FisherscopeError, match=remedy):
        mixture(1).quantile(p)
