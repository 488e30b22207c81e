"""Sequential Monte Carlo, for integrals that rare parameter values dominate.

A pilot lays a ladder of targets from the uniform density to the integrand at the largest n.
Independent islands of particles climb it, and their spread gives the interval.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fisherscope.core.seeds import ISLAND_TRACES, ISLANDS, LADDER_PILOT, TRACE_PILOT
from fisherscope.core.spectra import SMC, Sample, joined
from fisherscope.dimension.blocks import block_size
from fisherscope.dimension.effort import OutOfBudget
from fisherscope.dimension.formula import determined_counts, log_cube_counts
from fisherscope.dimension.integral.islands import Normaliser, climb
from fisherscope.dimension.integral.ladder import Ladder, lay_ladder, pilot_particles
from fisherscope.dimension.integral.problem import Integral, relative_error
from fisherscope.dimension.integral.targets import CubeCount
from fisherscope.execution.runner import Scoped
from fisherscope.numerics.monte_carlo import log_sums_by_group

_FEWEST_ISLANDS = 8
_FEWEST_TRACES = 16
# Of an island's log estimate. A loose tolerance can afford noisy islands, and the skew they bring.
_LEAST_VARIANCE, _MOST_VARIANCE = 0.3, 2.0


@dataclass(frozen=True)
class _Design:
    """The size of one island, for a `variance`. `attempt` counts designs that proved too small."""

    ladder: Ladder
    particles: int
    trace_size: int
    variance: float
    attempt: int = 0


def least_cost(problem: Integral, uniform: Sample) -> float:
    """Return a low estimate of the evaluations before the first interval, from uniform draws."""
    scale = max(problem.resolutions) * problem.engine.d / uniform.spectra.traces.mean()
    rungs = 4 + log_cube_counts(uniform.spectra.eigenvalues, scale).std() / 0.6
    return 20 * rungs * (pilot_particles(problem) + _FEWEST_ISLANDS)


def sample_by_smc(problem: Integral, uniform: Sample) -> Sample | None:
    """Add islands until the tolerance is met. Return None if the first ones do not fit."""
    best, top = None, max(problem.resolutions) * problem.engine.d
    # Stages are named by all that sets their work, so a checkpoint never mistakes one for another.
    scope = f"smc to {top!r} after {len(uniform.log_weights)}"
    problem = replace(problem, runner=Scoped(problem.runner, scope))
    with suppress(OutOfBudget):
        normaliser = Normaliser(problem, (TRACE_PILOT,), uniform)
        ladder = lay_ladder(problem, (LADDER_PILOT,), CubeCount(normaliser.typical, 0.0, top))
        design = _first_design(problem, ladder, normaliser, top)
        # Where islands are cheap, more of them gauge their own spread better.
        cheap = block_size(problem.engine, effort=4) >= 32
        sample, wanted = None, _FEWEST_ISLANDS * 3 // 2 if cheap else _FEWEST_ISLANDS
        while True:
            count = min(wanted, _room(problem, design, normaliser, sample))
            if count < (_FEWEST_ISLANDS if sample is None else 1):
                break
            best = sample = _with_islands(problem, design, normaliser, sample, count)
            error = relative_error(problem.readings(sample))
            if error <= problem.tolerance:
                break
            islands = len(sample.mean_traces)
            larger = _enlarged(design)
            if _variance(sample, top) > 1 + 1.5 * design.variance and (
                _room(problem, larger, normaliser, None) >= max(_FEWEST_ISLANDS, islands / 4)
            ):
                design, sample, wanted = larger, None, _FEWEST_ISLANDS
                continue
            growth = 1.1 * (error / problem.tolerance) ** 2 if problem.tolerance else math.inf
            wanted = max(4, math.ceil(islands * (min(growth, 3) - 1)))
    return best


def _first_design(problem: Integral, ladder: Ladder, normaliser: Normaliser, top: float) -> _Design:
    """Split the work between the climb and the normaliser so that their errors cost alike."""
    slope = determined_counts(ladder.top.spectra.eigenvalues, top / normaliser.typical).mean() / 2
    trace_variance = slope**2 * normaliser.unit_variance
    ratio = math.sqrt(
        trace_variance / normaliser.unit_cost * ladder.cost / max(ladder.variance, 0.1)
    )
    nats = problem.tolerance * ladder.log_means[-1]
    aim = min(max(nats / 2, _LEAST_VARIANCE), _MOST_VARIANCE)
    particles = 4 * math.ceil(max(1, ladder.variance / aim / 4))
    while True:
        # Sobol points beat their variance formula, so round down to a power of two.
        trace_size = 1 << int(math.log2(max(_FEWEST_TRACES, ratio * particles)))
        design = _Design(ladder, particles, trace_size, aim)
        if particles == 1 or _room(problem, design, normaliser, None) >= _FEWEST_ISLANDS:
            return design
        particles = particles * 3 // 4


def _enlarged(design: _Design) -> _Design:
    """Either few particles or slow mixing may be at fault, so double both."""
    rungs = tuple(replace(rung, moves=2 * rung.moves) for rung in design.ladder.rungs)
    ladder = replace(design.ladder, rungs=rungs)
    sizes = 2 * design.particles, 4 * design.trace_size
    return _Design(ladder, *sizes, design.variance, design.attempt + 1)


def _room(problem: Integral, design: _Design, normaliser: Normaliser, sample: Sample | None) -> int:
    """Return how many more islands fit in the budget and in the sample."""
    cost = design.particles * design.ladder.cost + design.trace_size * normaliser.unit_cost
    free = problem.most_draws - (0 if sample is None else len(sample.log_weights))
    draws = design.particles * (len(design.ladder.rungs) + 1)
    return int(min(problem.budget.affordable() / cost, free / draws))


def _with_islands(
    problem: Integral, design: _Design, normaliser: Normaliser, sample: Sample | None, count: int
) -> Sample:
    first = 0 if sample is None else len(sample.mean_traces)
    key = (design.attempt, design.particles, first, count)
    run = climb(problem, (ISLANDS, *key), design.ladder, count, design.particles)
    traces = normaliser.means((ISLAND_TRACES, *key), count, design.trace_size)
    if sample is None:
        return replace(run, mean_traces=traces)
    return Sample(
        SMC,
        joined([sample.spectra, run.spectra]),
        np.concatenate([sample.log_weights, run.log_weights]),
        np.concatenate([sample.replicates, first + run.replicates]),
        np.concatenate([sample.mean_traces, traces]),
        sample.reach,
    )


def _variance(sample: Sample, top: float) -> float:
    logs = log_cube_counts(sample.spectra.eigenvalues, top / sample.mean_traces.mean())
    means = log_sums_by_group(logs + sample.log_weights, sample.replicates)
    traces = sample.mean_traces / sample.mean_traces.mean()
    return float(max(means.var(ddof=1), 4 * traces.var(ddof=1)))
