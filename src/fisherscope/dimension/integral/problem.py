"""One integral: what is integrated, over what, to what end, and by which workers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from fisherscope.core.spectra import Sample, Spectra, joined
from fisherscope.dimension.blocks import spectra_in_blocks
from fisherscope.dimension.effort import Budget
from fisherscope.dimension.reading import Reader, Reading
from fisherscope.domains.base import Region
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import Engine

# A sample keeps every spectrum; this many eigenvalues take half a gigabyte.
_MOST_EIGENVALUES = 2**26
_MOST_DRAWS = 2**21


@dataclass(frozen=True)
class Integral:
    """The mean over `region` at each of `resolutions`, to a relative half-width of `tolerance`."""

    engine: Engine
    region: Region
    resolutions: tuple[float, ...]
    tolerance: float
    seed: int
    budget: Budget
    runner: Runner

    @property
    def most_draws(self) -> int:
        """How many spectra a sample may hold."""
        side = min(self.engine.side, self.engine.max_rank)
        return min(_MOST_DRAWS, _MOST_EIGENVALUES // side)

    def spectra(self, stage: str, blocks: Iterable[Tensor], *, optional: bool) -> Spectra:
        """Return the spectra of all blocks. Optional work stops with `OutOfBudget` when late."""
        parts: list[Spectra] = []
        for part in spectra_in_blocks(self.engine, self.runner, stage, blocks):
            if optional and parts:
                self.budget.require(0)
            parts.append(part)
            self.budget.charge(len(part.traces))
        return joined(parts)

    def readings(self, sample: Sample) -> list[Reading]:
        reader = Reader(sample, self.engine.d, self.engine.rows)
        return [reader.read(resolution) for resolution in self.resolutions]


def relative_error(readings: Iterable[Reading]) -> float:
    """Return the worst relative half-width that more draws could narrow."""
    return max(x.integration_error / x.value if x.value else math.inf for x in readings)
