"""Conjugate posteriors, against sums and integrals over their parameters."""

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import special, stats

import fisherscope as fs
from fisherscope.posteriors import (
    Dirichlet,
    GammaPoisson,
    GaussianMean,
    LinearRegression,
    NormalGamma,
)


@pytest.mark.parametrize("delta", [-0.3, 1e-9, 0.4, 1 - 1e-9, 3])
@pytest.mark.parametrize("a", [[1e6, 2e6, 3e6], [1e9, 1e-6], [0.1, 0.5, 40], [1, 1e-9]])
def test_dirichlet_keeps_its_digits_where_log_gammas_cancel(a, delta):
    with mp.workdps(80):
        d, total = mp.mpf(delta), mp.fsum(a)
        measure = [(mp.rf(x, d) / mp.rf(total, d)) ** (1 / d) if x + d > 0 else 0 for x in a]
        error = float((1 - sum(measure) ** d) / (d * (1 - d)))
    posterior = Dirichlet(a)
    np.testing.assert_allclose(
        fs.delta_estimate(posterior, delta).measure, np.array(measure, float), 1e-11
    )
    assert fs.generalization_error(posterior, None, delta).total == pytest.approx(error, 1e-11, 0)


def gamma_nodes(shape, rate, count=60):
    nodes, weights = special.roots_genlaguerre(count, shape - 1)
    return nodes / rate, weights / weights.sum()


@pytest.mark.parametrize("delta", [-0.5, 0, 0.4, 0.995, 1, 1.005, 1.5])
def test_normal_gamma_matches_an_integral_over_its_parameters(delta):
    posterior = NormalGamma(0.5, 4, 14, 9)
    precisions, weights = gamma_nodes(14, 9)
    z, z_weights = special.roots_hermitenorm(30)
    members = stats.norm(0.5 + z[:, None] / (4 * precisions) ** 0.5, precisions**-0.5)
    weights = np.outer(z_weights / z_weights.sum(), weights)
    estimate = fs.delta_estimate(posterior, delta)
    logs = members.logpdf(1.2)
    power = (
        np.log((weights * np.exp(delta * logs)).sum()) / delta if delta else (weights * logs).sum()
    )
    assert estimate.measure.log_prob(1.2) == pytest.approx(power, rel=1e-7)

    found = fs.generalization_error(posterior, stats.norm(0.2, 1.1), delta).total
    if 0 <= delta <= 1:
        expected = (weights * fs.divergence(members, stats.norm(0.2, 1.1), delta)).sum()
        assert found == pytest.approx(expected, rel=1e-7)
    else:  # Some precision makes the divergence infinite.
        assert found == np.inf


@pytest.mark.parametrize("delta", [-0.5, 0, 0.4, 1 - 1e-9, 1])
def test_gamma_poisson_matches_an_integral_over_its_rate(delta):
    rates, weights = gamma_nodes(30, 8)
    posterior, q = GammaPoisson(30, 8), stats.poisson(3)
    found = fs.generalization_error(posterior, q, delta).total
    if delta < 0:  # Small rates make ⟨p^δ⟩ infinite for large counts, to which q gives mass.
        assert found == np.inf
        assert fs.delta_estimate(posterior, delta).log_prob(60) == -np.inf
    else:
        assert found == pytest.approx(weights @ fs.divergence(stats.poisson(rates), q, delta), 1e-9)


@pytest.mark.parametrize(("shape", "rate"), [(0.01, 0.01), (3, 2), (1e6, 10), (1e9, 1e9)])
def test_the_1_estimate_of_a_poisson_is_negative_binomial(shape, rate):
    estimate = fs.delta_estimate(GammaPoisson(shape, rate), 1)
    assert estimate.mean == pytest.approx(shape / rate, rel=1e-10)
    assert estimate.variance == pytest.approx(shape / rate * (1 + 1 / rate), rel=1e-10)


@pytest.mark.parametrize(
    ("prior", "data"),
    [
        (GaussianMean(1, 2, 0.5), 1e8 + np.arange(6.0)),
        (NormalGamma(1e8, 2, 1, 3), 1e8 + np.arange(6.0)),
        (GammaPoisson(1, 2), np.arange(6)),
    ],
)
def test_updates_in_parts_equal_one_update(prior, data):
    before = repr(prior)
    whole, parts = prior.update(data), prior.update(data[:5]).update([]).update(data[5])
    for name, value in whole._values.items():
        assert getattr(parts, name) == pytest.approx(float(value), rel=1e-8)
    assert whole.effective_sample_size == 8
    assert repr(prior) == before


def test_normal_gamma_update_follows_bayes_rule():
    def log_density(p, mean, precision):
        return stats.gamma(p.shape, scale=1 / p.rate).logpdf(precision) + stats.norm(
            p.mean, (p.count * precision) ** -0.5
        ).logpdf(mean)

    prior, data = NormalGamma(1, 2, 3, 4), np.array([0.3, -1, 2.5])
    mean, precision = np.random.default_rng(0).gamma(2, size=(2, 5))
    likelihood = stats.norm(mean, precision**-0.5).logpdf(data[:, None]).sum(0)
    ratio = log_density(prior.update(data), mean, precision) - log_density(prior, mean, precision)
    assert np.ptp(ratio - likelihood) < 1e-12


def test_regression_solves_the_normal_equations_and_counts_its_rows():
    random = np.random.default_rng(1)
    X, y, start = random.normal(size=(9, 3)), random.normal(size=9), random.normal(size=3)
    precision = np.eye(3) + 0.3
    posterior = LinearRegression(start, precision, sd=2).update(X[:4], y[:4]).update(X[4:], y[4:])
    covariance = np.linalg.inv(precision + X.T @ X / 4)
    np.testing.assert_allclose(posterior.covariance, covariance)
    np.testing.assert_allclose(posterior.mean, covariance @ (precision @ start + X.T @ y / 4))
    constant = LinearRegression([0], 2 / 9, sd=3).update(np.ones((5, 1)), np.zeros(5))
    assert constant.effective_sample_size([1]) == pytest.approx(7)


def test_a_batch_of_tensors_gives_differentiable_tensors():
    counts = torch.tensor([[7.0, 2, 1], [0.5, 1, 30]], dtype=torch.float64, requires_grad=True)

    def error(counts):
        return fs.generalization_error(
            Dirichlet([1, 1, 1]).update(counts), None, 0.5
        ).per_input.total

    singles = [
        fs.generalization_error(Dirichlet(1 + row), None, 0.5).total for row in counts.detach()
    ]
    np.testing.assert_allclose(error(counts).detach(), singles)
    assert torch.autograd.gradcheck(error, counts, fast_mode=True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Dirichlet([1, 0]), "positive"),
        (lambda: Dirichlet([1, 1]).update([0, 1, 1]), "bincount"),
        (lambda: GammaPoisson(1, 1).update([0.5]), "counts"),
        (lambda: GaussianMean(0, 1, 1).update([np.nan]), "NaN"),
        (lambda: LinearRegression([0, 0], [[1, 2], [2, 1]], 1), "positive definite"),
        (lambda: LinearRegression([0, 0], 1, 1).update(np.ones((3, 2)), [1]), "one target"),
        (lambda: fs.delta_estimate(LinearRegression([0], 1, 1), 1), r"predict\(X\)"),
        (lambda: fs.delta_estimate(Dirichlet([1, 1]), -1), "No estimate exists"),
        (lambda: fs.delta_estimate(GaussianMean(0, 2, 1), -2), "δ above -2"),
        (lambda: fs.delta_estimate(NormalGamma(0, 9, 1, 1), -3), "δ above -2"),
        (lambda: fs.delta_estimate(GammaPoisson(1, 2), -2), "δ above -2"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(fs.FisherscopeError, match=cause):
        call()
