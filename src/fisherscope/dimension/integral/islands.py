"""Independent runs of sequential Monte Carlo up a fixed ladder, each with its own mean trace.

An error of 1% in that trace moves the log cube count by 1% of half the determined directions, so
it needs more draws than an island has particles.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor

from fisherscope.core.spectra import SMC, Sample, joined
from fisherscope.dimension.blocks import block_size
from fisherscope.dimension.integral.ladder import Ladder, lay_ladder
from fisherscope.dimension.integral.particles import Key, draw_particles, move_particles, resample
from fisherscope.dimension.integral.problem import Integral
from fisherscope.dimension.integral.targets import TracePower, traces_of
from fisherscope.domains.points import SOBOL_DIMENSIONS, Points
from fisherscope.execution.runner import Sums
from fisherscope.fisher.engine import Engine
from fisherscope.numerics.monte_carlo import effective_size, log_sums_by_group


def climb(problem: Integral, key: Key, ladder: Ladder, islands: int, size: int) -> Sample:
    """Run `islands` islands of `size` particles each, and return every particle of every rung.

    Within an island, Σ w·g(θ) is unbiased for the mean of g. That also gives its mean trace.
    """
    particles = draw_particles(problem, key, islands * size)
    logs = np.zeros(islands * size)
    visited, log_means = [particles.spectra], [np.zeros(islands)]
    for index, rung in enumerate(ladder.rungs):
        higher = rung.target.of_spectra(particles.spectra)
        gains = (higher - logs).reshape(islands, size)
        log_means.append(log_means[-1] + logsumexp(gains, axis=1) - np.log(size))
        parents = resample(problem, (*key, index), gains)
        normals = particles.normals[parents]
        particles, _ = move_particles(problem, (*key, index), rung, normals, higher[parents])
        logs = rung.target.of_spectra(particles.spectra)
        visited.append(particles.spectra)
    spectra = joined(visited)
    # Veach's balance heuristic shares each θ among the rungs in proportion to their densities.
    # Taking those from the pilot, not from the island itself, is what keeps the sum unbiased.
    mixture = np.zeros(len(spectra.traces))
    for rung, log_mean in zip(ladder.rungs, ladder.log_means, strict=True):
        mixture = np.logaddexp(mixture, rung.target.of_spectra(spectra) - log_mean)
    excess = np.array(log_means) - np.append(0, ladder.log_means)[:, None]
    log_weights = np.repeat(excess.ravel(), size) - mixture - np.log(size)
    members = np.tile(np.repeat(np.arange(islands), size), len(visited))
    weights = np.exp(log_weights - log_sums_by_group(log_weights, members)[members])
    traces = np.bincount(members, weights * spectra.traces)
    return Sample(SMC, spectra, log_weights, members, traces, max(problem.resolutions))


def has_rare_traces(sample: Sample) -> bool:
    """Return whether a few of these uniform draws carry the mean trace."""
    return effective_size(sample.spectra.traces) < len(sample.spectra.traces) / 10


class Normaliser:
    """Averages traces over Sobol points, or climbs a ladder of its own where they are rare.

    Attributes:
        typical: A first estimate of the mean trace.
        unit_cost: Evaluations for each unit of `size`.
        unit_variance: The relative variance of an estimate, times its `size`.
    """

    def __init__(self, problem: Integral, key: Key, uniform: Sample) -> None:
        traces = uniform.spectra.traces
        self._problem, self._ladder = problem, None
        self.typical, self.unit_cost = float(traces.mean()), 1
        self.unit_variance = float((traces / self.typical).var())
        if has_rare_traces(uniform):
            unit = self.typical / 100
            self._ladder = lay_ladder(problem, key, TracePower(unit, 0.0))
            self.typical = max(self.typical, unit * math.expm1(self._ladder.log_means[-1]))
            self.unit_cost, self.unit_variance = self._ladder.cost, self._ladder.variance

    def means(self, key: Key, islands: int, size: int) -> np.ndarray:
        """Return an independent estimate for each island, from `size` draws or particles."""
        problem = self._problem
        if self._ladder is not None:
            return climb(problem, key, self._ladder, islands, size).mean_traces

        def blocks() -> Iterator[Tensor]:
            sobol = problem.engine.d <= SOBOL_DIMENSIONS
            for island in range(islands):
                points = Points(problem.region, problem.seed, [(*key, island)], sobol=sobol)
                for normals, _ in points.blocks(size, block_size(problem.engine)):
                    yield problem.region.thetas(normals)

        problem.budget.require(islands * size)
        traces = []
        for part in problem.runner.each(f"traces {key}", _traces, problem.engine, blocks()):
            problem.budget.require(0)
            problem.budget.charge(len(part["traces"]))
            traces.append(part["traces"].numpy())
        return np.concatenate(traces).reshape(islands, size).mean(axis=1)


def _traces(engine: Engine, thetas: Tensor) -> Sums:
    with torch.no_grad():
        return {"traces": traces_of(engine.matrices(thetas)).cpu()}
