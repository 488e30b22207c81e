"""Draws from a proposal, and their importance weights for the volume element sqrt det F."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from fisherscope.description.extent import Extent, map_toward_walls
from fisherscope.description.proposal import Proposal
from fisherscope.description.trials import RepeatedTrials
from fisherscope.dimension.blocks import block_size, in_blocks
from fisherscope.dimension.effort import Budget
from fisherscope.domains.box import Box, BoxRegion
from fisherscope.domains.points import Points
from fisherscope.execution.fingerprint import digest
from fisherscope.execution.runner import Runner, Sums

_CANDIDATES_AT_ONCE = 2**14
_EPSILON = torch.finfo(torch.float64).eps


@dataclass(frozen=True)
class Candidates:
    """Those of `tried` draws that the constraint allows.

    Attributes:
        normals: As the proposal drew them, shape (draws, d).
        mapped: After the map toward the walls, which is where the model is run.
        stretches: The log Jacobian of that map, shape (draws,).
        streams: The Sobol sequence that each came from.
    """

    normals: np.ndarray
    mapped: np.ndarray
    stretches: np.ndarray
    streams: np.ndarray
    tried: int

    def __len__(self) -> int:
        return len(self.normals)

    def __add__(self, other: "Candidates") -> "Candidates":
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        normals, mapped, stretches, streams = map(np.concatenate, pairs)
        return Candidates(normals, mapped, stretches, streams, self.tried + other.tried)

    @property
    def allowed_share(self) -> float:
        return len(self) / self.tried

    def first(self, count: int) -> "Candidates":
        normals, mapped, stretches, streams = (array[:count] for array in self._arrays())
        tried = round(len(normals) / self.allowed_share)
        return Candidates(normals, mapped, stretches, streams, tried)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.normals, self.mapped, self.stretches, self.streams


@dataclass(frozen=True)
class Weighed:
    """Logarithms of importance weights.

    Attributes:
        logs: Of each draw's weight.
        ceiling: Of their sum, with all that rounding could hide.
        faces: Of the sums for F without each parameter in turn, shape (d,).
    """

    logs: np.ndarray
    ceiling: float
    faces: np.ndarray


@dataclass(frozen=True)
class VolumeSampler:
    """One integral. `axes` are those along which draws are crowded toward the walls."""

    experiment: RepeatedTrials
    extent: Extent
    seed: int
    budget: Budget
    runner: Runner
    axes: tuple[int, ...] = ()

    def points(self, keys: Sequence[tuple[int, ...]]) -> Points:
        """Return one scrambled Sobol sequence for each key, of the kind that proposals map."""
        return Points(BoxRegion(Box(0, 1), self.extent.d + 2), self.seed, keys, sobol=True)

    def candidates(self, proposal: Proposal, points: Points, count: int) -> Candidates:
        blocks = points.blocks(count, _CANDIDATES_AT_ONCE)
        found = (self.admitted(proposal.draw(normals), streams) for normals, streams in blocks)
        return reduce(Candidates.__add__, found)

    def admitted(self, normals: np.ndarray, streams: np.ndarray) -> Candidates:
        normals = self.extent.kept_inside(normals)
        mapped, stretches = map_toward_walls(self.extent, normals, self.axes)
        kept = self.extent.region.admits(mapped)
        return Candidates(normals[kept], mapped[kept], stretches[kept], streams[kept], len(kept))

    def weigh(self, proposal: Proposal, drawn: Candidates) -> Weighed:
        thetas = self.extent.region.thetas(drawn.mapped)
        size = min(block_size(part, most=2048) for part, _ in self.experiment.parts)
        # Named by its draws, so that a checkpoint never mistakes one stage for another.
        stage, blocks = f"volume {digest(thetas)}", in_blocks(thetas, size)
        densities = torch.from_numpy(proposal.log_density(drawn.normals) - drawn.stretches)
        logs, ceilings, faces = [], [], []
        found = self.runner.each(stage, volume_elements, self.experiment, blocks)
        for part, density in zip(found, densities.split(size), strict=True):
            logs.append(part["logs"] - density)
            ceilings.append((part["ceilings"] - density).logsumexp(dim=0))
            faces.append((part["faces"] - density[:, None]).logsumexp(dim=0))
            self.budget.charge(len(density))
        return Weighed(
            torch.cat(logs).numpy(),
            float(torch.stack(ceilings).logsumexp(dim=0)),
            torch.stack(faces).logsumexp(dim=0).numpy(),
        )


def volume_elements(experiment: RepeatedTrials, thetas: Tensor) -> Sums:
    """Return logarithms for each θ.

    Returns:
        `logs`, of sqrt det F, which is -inf where F is singular to rounding; `ceilings`, of the
        most that rounding could hide; and `faces`, shape (draws, d), of sqrt det F without each
        parameter in turn.
    """
    matrices = experiment.fisher_matrices(thetas).cpu()
    diagonal = matrices.diagonal(dim1=1, dim2=2)
    tiny = torch.finfo(torch.float64).tiny
    noise = (4 * experiment.rounding) ** 2 * diagonal.sum(dim=1, keepdim=True)
    noise = noise + experiment.roughness**2 * diagonal
    scales = torch.maximum(diagonal, noise).clamp_min(tiny)
    # With a unit diagonal, small eigenvalues come from dependence and never from the units of θ.
    roots = scales.rsqrt()
    values, vectors = torch.linalg.eigh(matrices * roots[:, :, None] * roots[:, None, :])
    squares = vectors.square()
    floors = 4 * experiment.d * _EPSILON + torch.einsum("ni,nij->nj", noise / scales, squares)
    regular = (values > 4 * floors).all(dim=1)
    log_scale = scales.log().sum(dim=1)
    safe = values.clamp_min(tiny)
    logs = torch.where(regular, (log_scale + safe.log().sum(dim=1)) / 2, -math.inf)
    variances = torch.einsum("nij,nj->ni", squares, 1 / safe.clamp_min(_EPSILON))
    return {
        "logs": logs,
        "ceilings": (log_scale + (safe + floors).log().sum(dim=1)) / 2,
        "faces": logs[:, None] + (variances.log() - scales.log()) / 2,
    }
