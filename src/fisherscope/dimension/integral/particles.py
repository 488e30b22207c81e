"""Particles, in islands that never exchange any, and their Markov moves.

A particle is a normal vector z that the region maps to θ. Every move rotates z, about a Gaussian
fitted to the target, into a fresh velocity, which leaves that Gaussian unchanged in any number of
dimensions. So only what the Gaussian misses is left for the Metropolis test to reject.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax

from fisherscope.core.seeds import generator
from fisherscope.core.spectra import Spectra, joined
from fisherscope.dimension.blocks import block_size, from_tensors, in_blocks, to_tensors
from fisherscope.dimension.integral.problem import Integral
from fisherscope.dimension.integral.targets import TemperedDensity
from fisherscope.domains.base import Region
from fisherscope.domains.points import Points
from fisherscope.execution.runner import Sums
from fisherscope.fisher.engine import Engine
from fisherscope.numerics.hamiltonian import half_square, leap, rotated

# A small turn of every coordinate (preconditioned Crank-Nicolson); a full turn of a few, which
# suits integrands that jump or oscillate; and turns with gradient kicks between them.
TURN, REDRAW, HAMILTONIAN = "turn", "redraw", "hamiltonian"
_MOST_KICKS = 10
_GRADIENT_COST = 3

Key = tuple[int, ...]


@dataclass(frozen=True)
class Move:
    """One Metropolis step. `size`, up to 1, is a share of a right angle or of the coordinates."""

    kind: str
    size: float

    @property
    def kicks(self) -> int:
        return min(_MOST_KICKS, max(1, int(0.9 / self.size))) if self.kind == HAMILTONIAN else 0

    @property
    def cost(self) -> int:
        return 1 + _GRADIENT_COST * self.kicks


@dataclass(frozen=True)
class Rung:
    """One target, and how to move under it.

    Attributes:
        centre: The fitted Gaussian's mean, shape (d,).
        spread: Its standard deviations, shape (d,).
        needs_spectra: Whether densities must come from spectra, with their noise floor.
    """

    target: TemperedDensity
    centre: np.ndarray
    spread: np.ndarray
    moves: tuple[Move, ...]
    needs_spectra: bool

    @property
    def cost(self) -> int:
        """Evaluations for one particle, with its final spectrum."""
        return 1 + sum(move.cost for move in self.moves)


@dataclass(frozen=True)
class ParticleBlock:
    """Some particles and their log densities. `key` is the seed and index of their randomness."""

    region: Region
    rung: Rung
    normals: np.ndarray
    logs: np.ndarray
    key: tuple[int, ...]


def move_block(engine: Engine, block: ParticleBlock) -> Sums:
    """Make the rung's moves. Return the new spectra and normals, and the sums behind `Scores`."""
    walker = _Walker(engine, block)
    scores = np.array([walker.step(move) for move in block.rung.moves])
    normals = torch.from_numpy(walker.normals)
    return to_tensors(engine.spectra(block.region.place(normals))) | {
        "normals": normals,
        "scores": torch.from_numpy(scores),
    }


class _Walker:
    def __init__(self, engine: Engine, block: ParticleBlock) -> None:
        self._engine, self._region, self._rung = engine, block.region, block.rung
        self._random = generator(*block.key)
        self.normals, self._logs = block.normals.copy(), block.logs.copy()

    def step(self, move: Move) -> tuple[float, float, float]:
        centre, spread = self._rung.centre, self._rung.spread
        start = position = (self.normals - centre) / spread
        velocity = self._random.standard_normal(position.shape)
        energy = half_square(self.normals) + half_square(velocity) - self._logs
        angles = self._angles(move)

        def gradient(position: np.ndarray) -> np.ndarray:
            normals = centre + spread * position
            return spread * (self._gradient(normals) - normals)

        for _ in range(move.kicks):
            position, velocity = leap(position, velocity, angles, gradient)
        if not move.kicks:
            position, velocity = rotated(position, velocity, angles)
        proposed = centre + spread * position
        logs = self._log_densities(proposed)
        gain = energy - (half_square(proposed) + half_square(velocity) - logs)
        chance = np.exp(np.minimum(gain, 0))
        jumps = np.minimum(np.square(position - start).mean(axis=1), 8)
        changes = np.square(np.where(chance > 0, logs - self._logs, 0))
        accepted = self._random.random(len(chance)) < chance
        self.normals[accepted], self._logs[accepted] = proposed[accepted], logs[accepted]
        return chance.sum(), chance @ jumps / 2, chance @ changes / 2

    def _angles(self, move: Move) -> np.ndarray:
        count, d = self.normals.shape
        if move.kind != REDRAW:
            # Jitter keeps a particle from meeting the same resonance or wall every time.
            return math.pi / 2 * move.size * self._random.uniform(0.7, 1.2, (count, 1))
        lots = self._random.random((count, d))
        last = max(0, round(move.size * d) - 1)
        return math.pi / 2 * (lots <= np.partition(lots, last, axis=1)[:, last, None])

    def _log_densities(self, normals: np.ndarray) -> np.ndarray:
        thetas = self._region.thetas(normals)
        allowed = self._region.allows(thetas)
        logs = np.where(allowed, np.nan, -np.inf)
        target = self._rung.target
        if allowed.any() and not self._rung.needs_spectra:
            with torch.no_grad():
                matrices = self._engine.matrices(thetas[allowed])
            logs[allowed] = target.of_matrices(matrices).cpu().numpy()
        if (open_ := allowed & ~np.isfinite(logs)).any():
            logs[open_] = target.of_spectra(self._engine.spectra(thetas[open_]))
        return logs

    def _gradient(self, normals: np.ndarray) -> np.ndarray:
        """Any function of position keeps the move exact, so a wild gradient may be cut down."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = torch.tensor(normals, requires_grad=True)
            matrices = self._engine.matrices(self._region.place(leaf))
            if not matrices.requires_grad:
                return np.zeros_like(normals)
            derivative = self._rung.target.derivative(matrices.detach())
            (gradient,) = torch.autograd.grad(matrices, leaf, derivative, materialize_grads=True)
        limit = 100 / self._rung.spread
        return np.nan_to_num(gradient.numpy()).clip(-limit, limit)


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


def draw_particles(problem: Integral, key: Key, count: int) -> Particles:
    """Return `count` independent uniform draws."""
    problem.budget.require(count)
    normals, _ = Points(problem.region, problem.seed, [key], sobol=False).take(count)
    thetas = problem.region.thetas(normals)
    blocks = in_blocks(thetas, block_size(problem.engine))
    return Particles(normals, problem.spectra(f"particles {key}", blocks, optional=True))


def resample(problem: Integral, key: Key, log_weights: np.ndarray) -> np.ndarray:
    """Return each new particle's parent, for weights of shape (islands, particles each).

    Systematic resampling: a particle's number of copies is within 1 of its expectation.
    """
    islands, size = log_weights.shape
    teeth = (generator(problem.seed, *key).random((islands, 1)) + np.arange(size)) / size
    edges = softmax(log_weights, axis=1).cumsum(axis=1)[:, :-1]
    parents = [np.searchsorted(*pair, side="right") for pair in zip(edges, teeth, strict=True)]
    return (np.array(parents) + size * np.arange(islands)[:, None]).ravel()


def move_particles(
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
        joined([from_tensors(part) for part in parts]),
    )
    return particles, Scores(*scores.T)


def _particles_in_a_block(engine: Engine, count: int) -> int:
    """Return a size that cuts `count` into one block, or an even number of equal ones.

    Workers wait for each other at every rung, so an odd or short block leaves one idle.
    """
    # Smaller blocks would spend their time on the overhead of a call.
    usual = max(block_size(engine, effort=8, most=256), block_size(engine, most=8))
    return -(-count // max(1, 2 * round(count / usual / 2)))
