"""The sampler, on densities whose moments are known."""

import numpy as np
import pytest
import torch
from scipy import special

from fisherscope.numerics.autocorrelation import chain_error
from fisherscope.numerics.hamiltonian import Sampler, leap


def sampled(density, d, draws=500, seed=0):
    sampler = Sampler(density, (4, d), np.random.default_rng(seed))
    sampler.warm_up(100)
    return sampler, sampler.draw(draws)


def assert_mean(series, expected):
    found = chain_error(torch.tensor(series))
    assert (abs(series.mean((0, 1)) - expected) < 4 * found.standard_error.numpy()).all()
    assert found.effective_draws.min() > 150


def log_gamma(points):
    return (0.7 * points - np.exp(points)).sum(1), 0.7 - np.exp(points)


def test_a_leap_is_undone_by_reversing_the_velocity():
    start, push = np.random.default_rng(0).normal(size=(2, 3, 5))
    end, velocity = leap(start, push, np.array(0.4), lambda x: log_gamma(x)[1])
    back = leap(end, -velocity, np.array(0.4), lambda x: log_gamma(x)[1])
    np.testing.assert_allclose(back, (start, -push))


def test_a_shifted_and_stretched_gaussian_takes_one_leap_a_draw_in_any_dimension():
    sampler, draws = sampled(lambda x: (-((x - 1) ** 2).sum(1) / 8, (1 - x) / 4), 300, 200)
    assert min(sampler.acceptances) > 0.999
    assert sampler.step > sampler.duration
    assert_mean(((draws - 1) ** 2).mean(-1), 4)


def test_a_skewed_density_has_its_known_moments():
    sampler, draws = sampled(log_gamma, 5, 1000)
    assert_mean(draws, special.digamma(0.7))
    assert_mean((draws - special.digamma(0.7)) ** 2, special.polygamma(1, 0.7))
    assert 0.7 < np.mean(sampler.acceptances) < 0.97


def test_the_duration_grows_to_cross_a_ridge():
    precision = np.linalg.inv([[1, 0.995], [0.995, 1]])
    _, draws = sampled(lambda x: (-(x @ precision * x).sum(1) / 2, -x @ precision), 2, 200)
    assert_mean(draws.sum(-1), 0)
    assert_mean(draws.sum(-1) ** 2, 3.99)


def test_the_edge_of_the_support_is_no_divergence():
    def half_normal(x):
        return np.where(x[:, 0] >= 0, -(x[:, 0] ** 2) / 2, np.nan), np.where(x >= 0, -x, np.nan)

    sampler, draws = sampled(half_normal, 1)
    assert_mean(draws, (2 / np.pi) ** 0.5)
    assert (sampler.divergences, draws.min() >= 0) == (0, True)


def test_a_step_too_long_for_the_density_is_counted_as_divergent():
    sampler = sampled(lambda x: (-(x**4).sum(1), -4 * x**3), 2, 20)[0]
    assert sampler.divergences == 0
    sampler.step, sampler.duration = 2.5, 50
    sampler.draw(5)
    assert sampler.divergences > 15


def test_no_chain_stays_where_it_started_against_a_wall():
    def walled(x):
        beyond = (x - 2).clip(0)
        return -(x**2).sum(1) / 2 - 100 * (beyond**2).sum(1), -x - 200 * beyond

    sampler = Sampler(walled, (64, 8), np.random.default_rng(0))
    sampler.warm_up(60)
    assert np.ptp(sampler.draw(20), axis=1).min() > 0


def test_a_run_can_be_continued_and_keeps_to_its_evaluations():
    (first, whole), (second, part) = sampled(log_gamma, 2, 30), sampled(log_gamma, 2, 10)
    np.testing.assert_array_equal(np.hstack([part, second.draw(20)]), whole)
    spent = first.evaluations
    assert first.draw(10**6, evaluations=50).shape[1] < 50
    assert first.evaluations - spent == pytest.approx(55, abs=10)
