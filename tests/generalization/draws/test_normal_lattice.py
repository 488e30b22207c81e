"""Gaussian draws, on the lattice and off it, against a far finer sum in NumPy."""

import numpy as np
import pytest
import torch
from scipy import special, stats

import fisherscope as fs
from fisherscope.generalization.draws.normal_lattice import lattice_sums

RNG = np.random.default_rng(0)
# Four inputs: draws that agree, that disagree, far from zero, and of very different widths.
MEANS = RNG.normal(size=(2, 10, 4)) * [0.1, 1.5, 0.3, 0.1] + [0, 0, 1e6, 0]
SDS = np.exp(RNG.normal(size=(2, 10, 4)) * 0.2)
SDS[0, 0, 3] = 0.01
WEIGHTS = RNG.dirichlet(np.ones(20))


def finely(row, delta, weights=WEIGHTS, nodes=50_001):
    means, sds = MEANS[..., row].ravel(), SDS[..., row].ravel()
    y, step = np.linspace(-20, 20, nodes, retstep=True)
    logs = stats.norm.logpdf(y[:, None], means - means[0], sds)
    density = np.exp(special.logsumexp(delta * logs, 1, weights) / delta)
    mean = np.average(y, weights=density)
    return density.sum() * step, means[0] + mean, np.average((y - mean) ** 2, weights=density)


def ensemble(weights=WEIGHTS, **axes):
    return fs.Ensemble(MEANS, family="gaussian", sd=SDS, weights=weights.reshape(2, 10), **axes)


@pytest.mark.parametrize("delta", [-0.5, 0.05, 1, 3])
def test_mass_and_moments_are_right_whichever_rule_an_input_takes(delta):
    draws = ensemble(chain_axis=0, draw_axis=1)
    found = fs.delta_estimate(draws, delta)
    expected = np.transpose([finely(row, delta) for row in range(4)])
    np.testing.assert_allclose([found.mass, found.mean, found.variance], expected, 1e-9, 1e-12)
    served = lattice_sums(draws._draws.members, draws._draws.weights, delta).mean.isfinite()
    assert served[[0, 2, 3]].tolist() == [True, True, False]


@pytest.mark.parametrize("delta", [0.5, 1])
def test_the_standard_error_follows_from_how_each_draw_moves_the_mean(delta):
    draws = ensemble(chain_axis=0, draw_axis=1)
    found = fs.delta_estimate(draws, delta).standard_error
    for row in (1, 3):
        nudged = [(1 - 1e-7) * WEIGHTS + 1e-7 * unit for unit in np.eye(20)]
        moves = np.array([finely(row, delta, weights, 8001)[1] for weights in nudged]) * 1e7
        expected = draws._draws.weights.standard_error(torch.tensor(moves - moves.mean()))
        assert found[row] == pytest.approx(float(expected), rel=1e-4)
