"""Draws from a proposal, and their importance weights for the volume element."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch

from fisherscope.description.element import volume_elements
from fisherscope.description.extent import Extent
from fisherscope.description.proposal import Proposal
from fisherscope.description.trials import RepeatedTrials
from fisherscope.description.walls import crowded
from fisherscope.dimension.blocks import block_size
from fisherscope.dimension.integral.budget import Budget
from fisherscope.dimension.integral.points import Points
from fisherscope.domains.box import Box, BoxRegion
from fisherscope.execution.fingerprint import digest
from fisherscope.execution.runner import Runner

_CANDIDATES_AT_ONCE = 2**14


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
class Sampler:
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
        mapped, stretches = crowded(self.extent, normals, self.axes)
        kept = self.extent.region.admits(mapped)
        return Candidates(normals[kept], mapped[kept], stretches[kept], streams[kept], len(kept))

    def weigh(self, proposal: Proposal, drawn: Candidates) -> Weighed:
        thetas = self.extent.region.place(torch.from_numpy(drawn.mapped))
        size = min(block_size(part, most=2048) for part, _ in self.experiment.parts)
        # Named by its draws, so that a checkpoint never mistakes one stage for another.
        stage, blocks = f"volume {digest(thetas)}", (block.clone() for block in thetas.split(size))
        densities = torch.from_numpy(proposal.log_density(drawn.normals) - drawn.stretches).split(
            size
        )
        logs, ceilings, faces = [], [], []
        found = self.runner.each(stage, volume_elements, self.experiment, blocks)
        for part, density in zip(found, densities, strict=True):
            logs.append(part["logs"] - density)
            ceilings.append((part["ceilings"] - density).logsumexp(dim=0))
            faces.append((part["faces"] - density[:, None]).logsumexp(dim=0))
            self.budget.charge(len(density))
        return Weighed(
            torch.cat(logs).numpy(),
            float(torch.stack(ceilings).logsumexp(dim=0)),
            torch.stack(faces).logsumexp(dim=0).numpy(),
        )
