"""Sequential Monte Carlo, for integrals that rare parameter values dominate.

A pilot lays a ladder of targets from the uniform density to the integrand at the largest n.
Independent islands of particles climb it, and their spread gives the interval.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fisherscope.core.spectra_arrays import joined
from fisherscope.core.survey import SMC, Sample
from fisherscope.dimension.formula import determined_counts, log_cube_counts
from fisherscope.dimension.integral.budget import OutOfBudget
from fisherscope.dimension.integral.islands import climb
from fisherscope.dimension.integral.normaliser import Normaliser
from fisherscope.dimension.integral.pilot import PILOT_PARTICLES, Ladder, lay_ladder
from fisherscope.dimension.integral.problem import Problem, relative_error
from fisherscope.dimension.integral.targets import CubeCount
from fisherscope.execution.runner import Scoped
from fisherscope.numerics.log_means import log_sums_by_group

_PILOT, _TRACE_PILOT, _ISLANDS, _TRACES = 2, 3, 4, 5
_FEWEST_ISLANDS = 8
_FEWEST_PARTICLES = 16
# Of an island's log estimate. More particles cost in proportion; fewer make the mean skewed.
_AIMED_VARIANCE, _TOLERATED_VARIANCE = 0.7, 1.5


@dataclass(frozen=True)
class _Design:
    """The size of one island. `attempt` counts the designs that proved too small."""

    ladder: Ladder
    particles: int
    trace_size: int
    attempt: int = 0


def least_cost(problem: Problem, uniform: Sample) -> float:
    """Return a low estimate of the evaluations before the first interval, from uniform draws."""
    scale = max(problem.resolutions) * problem.engine.d / uniform.spectra.traces.mean()
    rungs = 4 + log_cube_counts(uniform.spectra.eigenvalues, scale).std() / 0.6
    return rungs * (10 * PILOT_PARTICLES + 4 * _FEWEST_ISLANDS * _FEWEST_PARTICLES)


def sample_by_smc(problem: Problem, uniform: Sample) -> Sample | None:
    """Add islands until the tolerance is met. Return None if the first ones do not fit."""
    best, top = None, max(problem.resolutions) * problem.engine.d
    # Stages are named by all that sets their work, so a checkpoint never mistakes one for another.
    scope = f"smc to {top!r} after {len(uniform.log_weights)}"
    problem = replace(problem, runner=Scoped(problem.runner, scope))
    with suppress(OutOfBudget):
        normaliser = Normaliser(problem, (_TRACE_PILOT,), uniform)
        ladder = lay_ladder(problem, (_PILOT,), CubeCount(normaliser.typical, 0.0, top))
        design = _first_design(problem, ladder, normaliser, top)
        sample, wanted = None, _FEWEST_ISLANDS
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
            if _is_too_noisy(sample, top) and (
                _room(problem, larger, normaliser, None) >= max(_FEWEST_ISLANDS, islands / 4)
            ):
                design, sample, wanted = larger, None, _FEWEST_ISLANDS
                continue
            growth = 1.1 * (error / problem.tolerance) ** 2 if problem.tolerance else math.inf
            wanted = max(4, math.ceil(islands * (min(growth, 3) - 1)))
    return best


def _first_design(problem: Problem, ladder: Ladder, normaliser: Normaliser, top: float) -> _Design:
    """Split the work between the climb and the normaliser so that their errors cost alike."""
    slope = determined_counts(ladder.top.spectra.eigenvalues, top / normaliser.typical).mean() / 2
    trace_variance = slope**2 * normaliser.unit_variance
    ratio = math.sqrt(
        trace_variance / normaliser.unit_cost * ladder.cost / max(ladder.variance, 0.1)
    )
    particles = 8 * math.ceil(max(_FEWEST_PARTICLES, ladder.variance / _AIMED_VARIANCE) / 8)
    while True:
        # Sobol points beat their variance formula, so round down to a power of two.
        trace_size = 1 << int(math.log2(max(_FEWEST_PARTICLES, ratio * particles)))
        design = _Design(ladder, particles, trace_size)
        if particles == 8 or _room(problem, design, normaliser, None) >= _FEWEST_ISLANDS:
            return design
        particles -= 8


def _enlarged(design: _Design) -> _Design:
    """Either few particles or slow mixing may be at fault, so double both."""
    rungs = tuple(replace(rung, moves=2 * rung.moves) for rung in design.ladder.rungs)
    ladder = replace(design.ladder, rungs=rungs)
    return _Design(ladder, 2 * design.particles, 4 * design.trace_size, design.attempt + 1)


def _room(problem: Problem, design: _Design, normaliser: Normaliser, sample: Sample | None) -> int:
    """Return how many more islands fit in the budget and in the sample."""
    cost = design.particles * design.ladder.cost + design.trace_size * normaliser.unit_cost
    free = problem.most_draws - (0 if sample is None else len(sample.log_weights))
    draws = design.particles * (len(design.ladder.rungs) + 1)
    return int(min(problem.budget.affordable() / cost, free / draws))


def _with_islands(
    problem: Problem, design: _Design, normaliser: Normaliser, sample: Sample | None, count: int
) -> Sample:
    first = 0 if sample is None else len(sample.mean_traces)
    key = (design.attempt, design.particles, first, count)
    run = climb(problem, (_ISLANDS, *key), design.ladder, count, design.particles)
    traces = normaliser.means((_TRACES, *key), count, design.trace_size)
    if sample is None:
        return Sample(SMC, run.spectra, run.log_weights, run.islands, traces)
    return Sample(
        SMC,
        joined([sample.spectra, run.spectra]),
        np.concatenate([sample.log_weights, run.log_weights]),
        np.concatenate([sample.replicates, first + run.islands]),
        np.concatenate([sample.mean_traces, traces]),
    )


def _is_too_noisy(sample: Sample, top: float) -> bool:
    logs = log_cube_counts(sample.spectra.eigenvalues, top / sample.mean_traces.mean())
    means = log_sums_by_group(logs + sample.log_weights, sample.replicates)
    traces = sample.mean_traces / sample.mean_traces.mean()
    return bool(max(means.var(ddof=1), 4 * traces.var(ddof=1)) > _TOLERATED_VARIANCE)
