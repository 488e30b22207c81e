"""Weighted draws of the volume element, and the pilot that chooses where to draw them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator
from fisherscope.dimension.blocks import block_size
from fisherscope.dimension.description.element import volume_elements
from fisherscope.dimension.description.extent import Extent
from fisherscope.dimension.description.proposal import Proposal, fitted, log_sine_density
from fisherscope.dimension.description.trials import Experiment
from fisherscope.dimension.integral.budget import Budget
from fisherscope.dimension.integral.points import Points
from fisherscope.domains.box import Box, BoxRegion
from fisherscope.execution.fingerprint import digest
from fisherscope.execution.runner import Runner
from fisherscope.numerics.log_means import effective_size, log_sum, shares

_PILOT, _FIT = 11, 12
_CANDIDATES_AT_ONCE, _MOST_CANDIDATES = 2**14, 2**20
_MOST_ROUNDS = 40
_PILOT_SHARE = 0.4
# A fit moves only as far as leaves this share of its draws effective.
_KEPT = 0.2


@dataclass(frozen=True)
class Candidates:
    """The draws that the constraint allows, the stream of each, and how many were tried."""

    normals: np.ndarray
    streams: np.ndarray
    tried: int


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
    experiment: Experiment
    extent: Extent
    seed: int
    budget: Budget
    runner: Runner

    def points(self, keys: Sequence[tuple[int, ...]]) -> Points:
        """Return one scrambled Sobol sequence for each key, of the kind that proposals map."""
        return Points(BoxRegion(Box(0, 1), self.extent.d + 2), self.seed, keys, sobol=True)

    def candidates(self, proposal: Proposal, points: Points, count: int) -> Candidates:
        kept = []
        for uniform, streams in points.blocks(count, _CANDIDATES_AT_ONCE):
            normals = self.extent.kept_inside(proposal.draw(uniform))
            allowed = self.extent.region.admits(normals)
            kept.append((normals[allowed], streams[allowed]))
        normals, streams = map(np.concatenate, zip(*kept, strict=True))
        return Candidates(normals, streams, count)

    def weigh(self, proposal: Proposal, normals: np.ndarray) -> Weighed:
        thetas = self.extent.region.place(torch.from_numpy(normals))
        size = min(block_size(part, most=2048) for part, _ in self.experiment.parts)
        # Named by its draws, so that a checkpoint never mistakes one stage for another.
        stage, blocks = f"volume {digest(thetas)}", (block.clone() for block in thetas.split(size))
        densities = torch.from_numpy(proposal.log_density(normals)).split(size)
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

    def pilot_draws(self, proposal: Proposal, turn: int, wanted: int) -> Candidates:
        """Return `wanted` allowed draws, or as many as a thin constraint yields."""
        points, found, tried = self.points([(_PILOT, turn)]), [], 0
        while sum(map(len, found)) < wanted and tried < _MOST_CANDIDATES:
            more = self.candidates(proposal, points, tried or 1 << (wanted - 1).bit_length())
            found.append(more.normals)
            tried += more.tried
        normals = np.concatenate(found)
        if len(normals) < min(wanted, self.extent.d + 2):
            raise InputError(
                f"The domain is empty, or too thin to sample: where held at {len(normals)} of "
                f"{tried:,} points. Check the condition, or write the model in parameters that "
                "fill a box."
            )
        kept = normals[:wanted]
        return Candidates(kept, np.zeros(len(kept), int), tried * len(kept) // len(normals))

    def first_proposal(self) -> Proposal:
        return Proposal.fixed(self.extent.d, 0.5 * self.extent.has_faces)


def adapted_proposal(sampler: Sampler, tolerance: float) -> Proposal:
    """Return a proposal close to the integrand. Its pilot draws are not used again."""
    extent, budget = sampler.extent, sampler.budget
    proposal, size = sampler.first_proposal(), max(512, 64 * extent.d)
    for turn in range(1, _MOST_ROUNDS):
        spare = _PILOT_SHARE * (budget.spent + budget.affordable()) - budget.spent
        size = int(min(size, spare / 2))
        if size < 4 * extent.d + 16:
            break
        drawn = sampler.pilot_draws(proposal, turn, size)
        logs = sampler.weigh(proposal, drawn.normals).logs
        regular = np.isfinite(logs)
        if not regular.any():
            break
        normals, logs, count = drawn.normals[regular], logs[regular], len(regular)
        roomy = count >= 0.1 * drawn.tried
        if turn == 1 and roomy and (simple := _simple(extent, proposal, normals, logs)):
            return simple
        efficiency = effective_size(shares(logs)) / count
        # Plain Monte Carlo's cost, which Sobol points only improve on.
        needed = 4 * (1 / efficiency - 1) / max(tolerance, 1e-3) ** 2
        if roomy and (efficiency > 0.5 or needed < 4 * size):
            break
        power = _tempering(logs)
        random = generator(sampler.seed, _FIT, turn)
        proposal = fitted(normals, shares(power * logs), sine=extent.has_faces, random=random)
        size = int(size * (2 if power == 1 else 1.2))
        if needed < 4 * size and roomy:
            break
    return proposal


def _simple(
    extent: Extent, proposal: Proposal, normals: np.ndarray, logs: np.ndarray
) -> Proposal | None:
    """Return one fixed density if it fits alone: Sobol points gain most from a smooth map."""
    elements = logs + proposal.log_density(normals)

    def efficiency(density: np.ndarray | float) -> float:
        own = np.zeros(len(logs)) + density - (elements - logs)
        return math.exp(2 * log_sum(logs) - log_sum(logs + elements - density) - log_sum(own))

    uniform = efficiency(0.0)
    sine = efficiency(log_sine_density(normals)) if extent.has_faces else 0.0
    if uniform > max(sine, 0.9):
        return Proposal.fixed(extent.d, 0.0)
    return Proposal.fixed(extent.d, 1.0) if sine > 0.4 else None


def _tempering(logs: np.ndarray) -> float:
    """Return the highest power, up to 1, of the weights that leaves enough of them effective."""
    low, high = 0.0, 1.0
    if effective_size(shares(logs)) >= _KEPT * len(logs):
        return high
    for _ in range(20):
        middle = (low + high) / 2
        even = effective_size(shares(middle * logs)) >= _KEPT * len(logs)
        low, high = (middle, high) if even else (low, middle)
    return low
