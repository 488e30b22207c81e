"""Standard errors of Markov chains, against the scatter of repeated runs."""

import numpy as np
import pytest
import torch
from scipy import signal, special, stats

import fisherscope as fs
from fisherscope.numerics.autocorrelation import chain_error


def chains(random, shape, correlation):
    """Stationary AR(1) chains with unit variance along axis 1."""
    noise = random.normal(size=shape)
    noise[:, 1:] *= (1 - correlation**2) ** 0.5
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


@pytest.mark.parametrize("correlation", [-0.3, 0, 0.9])
def test_effective_draws_of_an_autoregression(correlation):
    series = torch.tensor(chains(np.random.default_rng(0), (4, 2000, 30), correlation))
    expected = 8000 * (1 - correlation) / (1 + correlation)
    assert float(chain_error(series).effective_draws.mean()) == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize(("delta", "weighted"), [(0, False), (0.5, True), (1, False)])
def test_standard_errors_match_the_scatter_of_correlated_runs(delta, weighted):
    random, values, errors = np.random.default_rng(1), [], []
    for _ in range(120):
        z = chains(random, (4, 250), 0.8)
        weights = np.exp(0.3 * z) if weighted else None
        posterior = fs.Ensemble(
            0.7 * z - 1, chain_axis=0, draw_axis=1, family="bernoulli", weights=weights
        )
        estimate = fs.delta_estimate(posterior, delta)
        error = fs.generalization_error(posterior, [0.5, 0.5], delta)
        values.append([estimate.distribution[1], error.total, error.irreducible, error.excess])
        errors.append([estimate.standard_error[1], *error.standard_errors])
    np.testing.assert_allclose(np.mean(errors, 0), np.std(values, 0), rtol=0.2)
    covered = np.abs(values - np.mean(values, 0)) < 1.96 * np.array(errors)
    assert covered.mean() > 0.9
    assert error.kind == "estimate"


def test_gaussian_draws_carry_the_error_of_their_mean_and_split():
    means = chains(np.random.default_rng(2), (2, 60), 0.5)
    posterior = fs.Ensemble(means, chain_axis=0, draw_axis=1, family="gaussian", sd=2)
    own = float(chain_error(torch.tensor(means)).standard_error)
    for delta in (0, 1):  # At both, the estimate's mean is the mean of the draws.
        assert fs.delta_estimate(posterior, delta).standard_error == pytest.approx(own, rel=1e-7)
    series = torch.tensor(fs.divergence(stats.norm(means, 2), stats.norm(1, 2), 0.5))
    expected = float(chain_error(series).standard_error)
    for q in (stats.norm(1, 2), stats.t(1e12, 1, 2)):  # By closed form, and by quadrature.
        assert fs.generalization_error(posterior, q, 0.5).standard_error == pytest.approx(expected)


def test_axes_are_taken_as_named():
    draws = special.softmax(chains(np.random.default_rng(3), (3, 50, 2, 4), 0.5), -1)
    usual = fs.delta_estimate(fs.Ensemble(draws, chain_axis=0, draw_axis=1), 0.5)
    moved = fs.Ensemble(draws.transpose(1, 2, 0, 3), chain_axis=2, draw_axis=0)
    np.testing.assert_allclose(fs.delta_estimate(moved, 0.5).standard_error, usual.standard_error)
    assert usual.standard_error.shape == (2, 4)
    assert (usual.standard_error > 0).all()


def test_chains_that_disagree_are_flagged():
    logits = chains(np.random.default_rng(4), (4, 200), 0) + np.array([[0], [0], [0], [3]])
    posterior = fs.Ensemble(logits, chain_axis=0, draw_axis=1, family="bernoulli")
    assert "R-hat" in fs.generalization_error(posterior, [0.5, 0.5], 1).warnings[0]
