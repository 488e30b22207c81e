"""The mean trace of F, estimated afresh for each island.

An error of 1% in it moves the log cube count by 1% of half the determined directions, so it
needs more draws than an island has particles.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.survey import Sample
from fisherscope.dimension.blocks import block_size
from fisherscope.dimension.integral.islands import climb
from fisherscope.dimension.integral.ladder import lay_ladder
from fisherscope.dimension.integral.particles import Key
from fisherscope.dimension.integral.points import SOBOL_DIMENSIONS, Points
from fisherscope.dimension.integral.problem import Integral
from fisherscope.dimension.integral.targets import TracePower, traces_of
from fisherscope.execution.runner import Sums
from fisherscope.fisher.engine import Engine
from fisherscope.numerics.monte_carlo import effective_size, log_sums_by_group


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
            run = climb(problem, key, self._ladder, islands, size)
            weights = np.exp(
                run.log_weights - log_sums_by_group(run.log_weights, run.islands)[run.islands]
            )
            return np.bincount(run.islands, weights * run.spectra.traces)

        def blocks() -> Iterator[Tensor]:
            sobol = problem.engine.d <= SOBOL_DIMENSIONS
            for island in range(islands):
                points = Points(problem.region, problem.seed, [(*key, island)], sobol=sobol)
                for normals, _ in points.blocks(size, block_size(problem.engine)):
                    yield problem.region.place(torch.from_numpy(normals))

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
