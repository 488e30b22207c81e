"""A small run that chooses where to draw, and is then thrown away so that it biases nothing."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from fisherscope.core.errors import InputError
from fisherscope.core.seeds import PROPOSAL_DRAWS, PROPOSAL_FIT, generator
from fisherscope.description.extent import Extent, points_near_walls
from fisherscope.description.proposal import Proposal, fit_mixture, log_sine_density
from fisherscope.description.sampler import Candidates, VolumeSampler
from fisherscope.numerics.monte_carlo import effective_size
from fisherscope.numerics.search import last_holding

_MOST_CANDIDATES, _MOST_COORDINATES = 2**20, 2**24
_MOST_ROUNDS = 40
_PILOT_SHARE = 0.4
# A fit moves only as far as leaves this share of its draws effective.
_KEPT = 0.2
# From the first of these distances from a wall to the second, 1/sqrt grows by 3.5 nats.
_GAPS, _SINGULAR_GROWTH = [1e-3, 1e-6], 1.5
_WALL_PROBES = 8


def first_proposal(extent: Extent) -> Proposal:
    return Proposal.fixed(extent.d, 0.5 * extent.has_faces)


def pilot_draws(
    sampler: VolumeSampler, proposal: Proposal, turn: int, wanted: int, enough: int
) -> Candidates:
    """Return up to `wanted` allowed draws: `enough`, unless the constraint is too thin for that."""
    points = sampler.points([(PROPOSAL_DRAWS, turn)])
    found = sampler.candidates(proposal, points, 1 << (wanted - 1).bit_length())
    most = min(_MOST_CANDIDATES, _MOST_COORDINATES // sampler.extent.d)
    while len(found) < enough and found.tried < most:
        found += sampler.candidates(proposal, points, found.tried)
    if len(found) < min(enough, sampler.extent.d + 2):
        raise InputError(
            f"The domain is empty, or too thin to sample: where held at {len(found)} of "
            f"{found.tried:,} points. Check the condition, or write the model in parameters that "
            "fill a box."
        )
    return found.first(wanted)


def with_singular_walls(sampler: VolumeSampler, normals: np.ndarray) -> VolumeSampler:
    """Add axes to the sampler's map until sqrt det F stays bounded at the walls near `normals`."""
    extent = sampler.extent
    # The map asks the constraint some 45 times a draw, and goes nearer than float32 can resolve.
    if not extent.has_quick_constraint() or sampler.experiment.rounding > 1e-15:
        return sampler
    if sampler.budget.affordable() < 32 * _WALL_PROBES * extent.d:
        return sampler
    uniform = Proposal.fixed(extent.d, 0.0)
    for axis in range(extent.d):
        points = points_near_walls(extent, normals[:_WALL_PROBES], axis, _GAPS)
        cuts = points.shape[1]
        near = sampler.admitted(points.reshape(-1, extent.d), np.arange(2 * cuts))
        logs = np.full(2 * cuts, np.nan)
        if len(near):
            logs[near.streams] = np.nan_to_num(sampler.weigh(uniform, near).logs, neginf=np.nan)
        if (logs[cuts:] - logs[:cuts] > _SINGULAR_GROWTH).sum() > cuts / 4:
            sampler = replace(sampler, axes=(*sampler.axes, axis))
    return sampler


def adapted_proposal(sampler: VolumeSampler, probe: Candidates, tolerance: float) -> Proposal:
    """Return a proposal close to the integrand. `probe` shows how thin the domain is."""
    extent, budget = sampler.extent, sampler.budget
    proposal, size = first_proposal(extent), max(512, 64 * extent.d)
    in_domain = probe.allowed_share >= 0.01
    for turn in range(1, _MOST_ROUNDS):
        spare = _PILOT_SHARE * (budget.spent + budget.affordable()) - budget.spent
        size = int(min(size, spare / 2))
        if size < 4 * extent.d + 16:
            break
        # While hardly any draw is allowed, finding the domain matters more than its walls.
        drawing = sampler if in_domain else replace(sampler, axes=())
        drawn = pilot_draws(drawing, proposal, turn, size, size if in_domain else min(size, 256))
        logs = sampler.weigh(proposal, drawn).logs
        regular = np.isfinite(logs)
        if not regular.any():
            break
        normals, logs, count = drawn.normals[regular], logs[regular], len(regular)
        settled = in_domain and drawn.allowed_share >= 0.05
        in_domain = drawn.allowed_share >= 0.01
        if turn == 1 and settled and (simple := _simple(extent, proposal, normals, logs)):
            return simple
        efficiency = effective_size(softmax(logs)) / count
        # Plain Monte Carlo's cost, which Sobol points only improve on.
        needed = 4 * (1 / efficiency - 1) / max(tolerance, 1e-3) ** 2
        if settled and (efficiency > 0.5 or needed < 4 * size):
            break
        power = _tempering(logs)
        random = generator(sampler.seed, PROPOSAL_FIT, turn)
        proposal = fit_mixture(normals, softmax(power * logs), sine=extent.has_faces, random=random)
        size = int(size * (2 if power == 1 else 1.2))
        if needed < 4 * size and settled:
            break
    return proposal


def _simple(
    extent: Extent, proposal: Proposal, normals: np.ndarray, logs: np.ndarray
) -> Proposal | None:
    """Return one fixed density if it fits alone: Sobol points gain most from a smooth map."""
    elements = logs + proposal.log_density(normals)

    def efficiency(density: np.ndarray | float) -> float:
        own = np.zeros(len(logs)) + density - (elements - logs)
        return math.exp(2 * logsumexp(logs) - logsumexp(logs + elements - density) - logsumexp(own))

    uniform = efficiency(0.0)
    sine = efficiency(log_sine_density(normals)) if extent.has_faces else 0.0
    if uniform > max(sine, 0.9):
        return Proposal.fixed(extent.d, 0.0)
    return Proposal.fixed(extent.d, 1.0) if sine > 0.4 else None


def _tempering(logs: np.ndarray) -> float:
    """Return the highest power, up to 1, of the weights that leaves enough of them effective."""

    def is_even(power: float) -> bool:
        return effective_size(softmax(power * logs)) >= _KEPT * len(logs)

    return last_holding(is_even, 0.0, 1.0)[0]
