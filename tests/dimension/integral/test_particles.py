"""Every kind of move leaves its target unchanged."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from fisherscope.api.prepare import prepare
from fisherscope.dimension.integral.particles import (
    HAMILTONIAN,
    REDRAW,
    TURN,
    Move,
    ParticleBlock,
    Rung,
    move_block,
)
from fisherscope.dimension.integral.targets import CubeCount, TracePower
from fisherscope.domains.box import BoxRegion
from tests.dimension.known_integrals import rates_by_autograd


@pytest.mark.parametrize("needs_spectra", [False, True])
@pytest.mark.parametrize("kind", [TURN, REDRAW, HAMILTONIAN])
def test_moves_carry_uniform_particles_to_the_target(kind, needs_spectra):
    problem = rates_by_autograd(2, slope=4)
    engine, region = prepare(problem.model, family="poisson"), BoxRegion(problem.domain, 2)
    # At so large a scale the density is ∝ exp(2θ₁ + 2θ₂). The Gaussian is a poor fit on purpose.
    target = CubeCount(1.0, 1.0, 1e8)
    moves = (Move(kind, 0.4),) * (8 if kind == HAMILTONIAN else 50)
    rung = Rung(target, np.array([0.2, 1.0]), np.array([1.3, 0.9]), moves, needs_spectra)
    normals = np.random.default_rng(0).standard_normal((500, 2))
    logs = target.of_spectra(engine.spectra(region.place(torch.from_numpy(normals))))
    moved = move_block(engine, ParticleBlock(region, rung, normals, logs, (0,)))["normals"].numpy()
    thetas = 2 * special.ndtr(moved.ravel()) - 1
    assert stats.kstest(np.expm1(2 * thetas + 2) / np.expm1(4), "uniform").pvalue > 0.005


@pytest.mark.parametrize("target", [CubeCount(2.0, 0.7, 50.0), TracePower(0.3, 0.6)])
def test_the_derivative_of_a_target_matches_autograd(target):
    roots = torch.from_numpy(np.random.default_rng(0).standard_normal((3, 4, 4)))
    matrices = (roots @ roots.mT).requires_grad_()
    (expected,) = torch.autograd.grad(target.of_matrices(matrices).sum(), matrices)
    torch.testing.assert_close(target.derivative(matrices.detach()), expected, rtol=1e-6, atol=1e-9)
