"""Markov moves of a block of particles, with gradients or without.

A particle is a normal vector z that the region maps to θ. Every move rotates z, about a Gaussian
fitted to the target, into a fresh velocity, which leaves that Gaussian unchanged in any number of
dimensions. So only what the Gaussian misses is left for the Metropolis test to reject.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from fisherscope.core.seeds import generator
from fisherscope.dimension.blocks import packed
from fisherscope.dimension.integral.targets import TemperedDensity
from fisherscope.domains.region import Region
from fisherscope.execution.runner import Sums
from fisherscope.fisher.engine import Engine

# A small turn of every coordinate (preconditioned Crank-Nicolson); a full turn of a few, which
# suits integrands that jump or oscillate; and turns with gradient kicks between them.
TURN, REDRAW, HAMILTONIAN = "turn", "redraw", "hamiltonian"
_MOST_KICKS = 10
_GRADIENT_COST = 3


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
        careful: Whether densities must come from spectra, with their noise floor.
    """

    target: TemperedDensity
    centre: np.ndarray
    spread: np.ndarray
    moves: tuple[Move, ...]
    careful: bool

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
    """Make the rung's moves.

    Returns:
        The packed spectra and `normals` of the moved particles, and `scores`, shape (moves, 3):
        sums over particles of the chance of acceptance, and of half the expected squared change
        in position and in log density.
    """
    walker = _Walker(engine, block)
    scores = np.array([walker.step(move) for move in block.rung.moves])
    normals = torch.from_numpy(walker.normals)
    return packed(engine.spectra(block.region.place(normals))) | {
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
        energy = _half_square(self.normals) + _half_square(velocity) - self._logs
        angles = self._angles(move)
        for _ in range(move.kicks):
            position, velocity = _rotated(position, velocity, angles / 2)
            normals = centre + spread * position
            velocity = velocity + angles * (spread * (self._gradient(normals) - normals) + position)
            position, velocity = _rotated(position, velocity, angles / 2)
        if not move.kicks:
            position, velocity = _rotated(position, velocity, angles)
        proposed = centre + spread * position
        logs = self._log_densities(proposed)
        gain = energy - (_half_square(proposed) + _half_square(velocity) - logs)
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
        thetas = self._region.place(torch.from_numpy(normals))
        allowed = self._region.allows(thetas)
        logs = np.where(allowed, np.nan, -np.inf)
        target = self._rung.target
        if allowed.any() and not self._rung.careful:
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


def _rotated(
    position: np.ndarray, velocity: np.ndarray, angles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    cos, sin = np.cos(angles), np.sin(angles)
    return cos * position + sin * velocity, cos * velocity - sin * position


def _half_square(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows) / 2
