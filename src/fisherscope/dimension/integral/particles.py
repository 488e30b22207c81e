"""A population of particles, in islands that never exchange any."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax

from fisherscope.core.seeds import generator
from fisherscope.core.spectra import Spectra
from fisherscope.core.spectra_arrays import joined
from fisherscope.dimension.blocks import block_size, unpacked
from fisherscope.dimension.integral.moves import ParticleBlock, Rung, move_block
from fisherscope.dimension.integral.points import Points
from fisherscope.dimension.integral.problem import Integral
from fisherscope.fisher.engine import Engine

Key = tuple[int, ...]


@dataclass(frozen=True)
class Particles:
    """Normal vectors, shape (particles, d), island after island, and their spectra."""

    normals: np.ndarray
    spectra: Spectra


@dataclass(frozen=True)
class Scores:
    """Means over the particles, for each move of a rung.

    Attributes:
        acceptance: The probability of accepting.
        jump: Half the squared standardised step, which is 1 for an independent draw.
        change: Half the squared change of the log density.
    """

    acceptance: np.ndarray
    jump: np.ndarray
    change: np.ndarray


def scattered(problem: Integral, key: Key, count: int) -> Particles:
    """Return `count` independent uniform draws."""
    problem.budget.require(count)
    normals, _ = Points(problem.region, problem.seed, [key], sobol=False).take(count)
    thetas = problem.region.place(torch.from_numpy(normals))
    blocks = (block.clone() for block in thetas.split(block_size(problem.engine)))
    return Particles(normals, problem.spectra(f"particles {key}", blocks, optional=True))


def resampled(problem: Integral, key: Key, log_weights: np.ndarray) -> np.ndarray:
    """Return each new particle's parent, for weights of shape (islands, particles each).

    Systematic resampling: a particle's number of copies is within 1 of its expectation.
    """
    islands, size = log_weights.shape
    teeth = (generator(problem.seed, *key).random((islands, 1)) + np.arange(size)) / size
    edges = softmax(log_weights, axis=1).cumsum(axis=1)[:, :-1]
    parents = [np.searchsorted(*pair, side="right") for pair in zip(edges, teeth, strict=True)]
    return (np.array(parents) + size * np.arange(islands)[:, None]).ravel()


def moved(
    problem: Integral, key: Key, rung: Rung, normals: np.ndarray, logs: np.ndarray
) -> tuple[Particles, Scores]:
    """Move particles whose log densities under the rung's target are `logs`."""
    problem.budget.require(rung.cost * len(normals))
    size = _particles_in_a_block(problem.engine, len(normals))
    blocks = (
        ParticleBlock(
            problem.region,
            rung,
            normals[start : start + size],
            logs[start : start + size],
            (problem.seed, *key, start),
        )
        for start in range(0, len(normals), size)
    )
    parts = []
    for part in problem.runner.each(f"moves {key}", move_block, problem.engine, blocks):
        problem.budget.require(0)
        problem.budget.charge(rung.cost * len(part["normals"]))
        parts.append(part)
    scores = np.sum([part["scores"].numpy() for part in parts], axis=0) / len(normals)
    particles = Particles(
        np.concatenate([part["normals"].numpy() for part in parts]),
        joined([unpacked(part) for part in parts]),
    )
    return particles, Scores(*scores.T)


def _particles_in_a_block(engine: Engine, count: int) -> int:
    """Return a size that cuts `count` into one block, or an even number of equal ones.

    Workers wait for each other at every rung, so an odd or short block leaves one idle.
    """
    # Smaller blocks would spend their time on the overhead of a call.
    usual = max(block_size(engine, effort=8, most=256), block_size(engine, most=8))
    return -(-count // max(1, 2 * round(count / usual / 2)))
