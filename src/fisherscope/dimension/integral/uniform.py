"""Equally weighted draws: scrambled Sobol points, or the plain draws of the literature."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
from torch import Tensor

from fisherscope.core.seeds import UNIFORM_DRAWS
from fisherscope.core.spectra import PLAIN, SOBOL, Sample, Spectra, joined
from fisherscope.dimension.blocks import block_size, operations
from fisherscope.dimension.effort import OutOfBudget
from fisherscope.dimension.error_bars import FEWEST_DRAWS
from fisherscope.dimension.integral.problem import Integral, relative_error
from fisherscope.domains.points import SOBOL_DIMENSIONS, Points

# Cheap models take this many draws before their weights are judged; rare ones show by then.
JUDGED_FROM = 256
_CHEAP_OPERATIONS = 2e10
# F may be zero on most of a domain, as where ReLU units are dead; look this far for the rest.
_SEARCHED = 1024


class UniformDraws:
    """A sample that grows by doubling, in 16 independent replicates."""

    def __init__(self, problem: Integral, *, sobol: bool) -> None:
        sobol = sobol and problem.engine.d <= SOBOL_DIMENSIONS
        keys = [(UNIFORM_DRAWS, replicate) for replicate in range(FEWEST_DRAWS)]
        self._problem, self._method = problem, SOBOL if sobol else PLAIN
        self._points = Points(problem.region, problem.seed, keys, sobol=sobol)
        self._parts: list[Spectra] = []
        self._origins: list[np.ndarray] = []
        self._count = 0
        self._cheap = max(FEWEST_DRAWS, _CHEAP_OPERATIONS / operations(problem.engine))
        self._add(int(max(1, min(FEWEST_DRAWS, problem.budget.affordable()))), optional=False)

    def grow(self, give_up: Callable[[Sample], bool] = lambda sample: False) -> Sample:
        """Add draws until the tolerance is met, the budget is spent, or `give_up` says so."""
        problem = self._problem
        with suppress(OutOfBudget):
            while True:
                sample = self._sample()
                if not sample.spectra.traces.any():
                    if self._count >= min(_SEARCHED, self._cheap):
                        break
                elif self._count >= min(JUDGED_FROM, self._cheap) and (
                    relative_error(problem.readings(sample)) <= problem.tolerance or give_up(sample)
                ):
                    break
                room = min(problem.budget.affordable(), problem.most_draws - self._count)
                if room < max(1, self._count / 100 * (problem.budget.seconds < np.inf)):
                    break
                self._add(int(min(self._count, room)), optional=True)
        return self._sample()

    def _add(self, count: int, *, optional: bool) -> None:
        problem, origins = self._problem, []

        def blocks() -> Iterator[Tensor]:
            for normals, streams in self._points.blocks(count, block_size(problem.engine)):
                origins.append(streams)
                yield problem.region.thetas(normals)

        stage = f"{self._method} {self._count} to {self._count + count}"
        self._parts = [joined([*self._parts, problem.spectra(stage, blocks(), optional=optional)])]
        self._origins += origins
        self._count += count

    def _sample(self) -> Sample:
        # Under a constraint, a stream may have no draw yet.
        replicates = np.unique(np.concatenate(self._origins), return_inverse=True)[1]
        return Sample.even(self._method, self._parts[0], replicates)
