"""The routes for a language model, whose rows are too many: products over the whole vocabulary.

Only the trace is sampled, by Hutch++ (Meyer et al.): a few directions exactly, and random scores
for the rest. That is unbiased, and its error enters the interval.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import UnsupportedError
from fisherscope.execution import progress
from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Notes
from fisherscope.fisher.blocks import TILE_ENTRIES
from fisherscope.fisher.exact.decompose import decomposed
from fisherscope.fisher.large.approach import Approach, Route, Work
from fisherscope.fisher.large.bracket import Bracket, LogDet
from fisherscope.fisher.large.costs import Costs
from fisherscope.fisher.large.products import TapedProducts
from fisherscope.fisher.large.quadrature import Quadrature, View
from fisherscope.fisher.passes import Passes
from fisherscope.numerics.lanczos import Floor
from fisherscope.numerics.monte_carlo import student_factor

_EXACT_DIRECTIONS, _LEAST_SCORES, _MOST_SCORES = 8, 12, 1024
# The most entries of the scores that are held at once.
_SCORE_ENTRIES = 2**26
# Of the tolerance, how much the trace may take.
_TRACE_SHARE = 0.7
# Bounds allow for this many 95% half-widths of the trace.
_TRACE_MARGIN = 4
_ROUTE = "products over the whole vocabulary"


class ByProducts(Approach):
    """Quadrature runs on F itself, so that one run serves every c.

    Args:
        normalised: Whether each c is to be in proportion to 1 / tr F, and so shares its error.
    """

    one_run = True

    def __init__(
        self, passes: Passes, work: Work, costs: Costs, max_rank: int, seed: int, normalised: bool
    ) -> None:
        super().__init__(passes, work, costs, max_rank, seed)
        self._normalised = normalised
        self._run: tuple[torch.dtype, Quadrature] | None = None
        d = self.source.d
        self._at_once = max(1, min(_EXACT_DIRECTIONS, _SCORE_ENTRIES // d))
        require_memory(
            40 * self._at_once * d,
            job="Sampling the trace",
            remedy="Choose fewer parameters with params=.",
            device=self.source.device,
        )
        first, notes = self._scores(range(self._at_once))
        used = (i for i, p in enumerate(self.source.parameters) if first[:, p.columns].any())
        self._notes = replace(notes, used=frozenset(used), routes=frozenset([_ROUTE]))
        self._directions = torch.linalg.qr(first.T)[0].T.contiguous()
        self._eigenvalues, self._drawn = first.new_zeros(0), len(first)
        self._squares: list[float] = first.square().sum(dim=1).tolist()
        while len(self._squares) < 4:
            self._draw()
        self._set_trace()

    def prepare(self, tolerance: float) -> None:
        """Sample the trace until it leaves room: the dimension moves by less than it does."""
        if self.bracket.exact is not None:
            return
        if not len(self._eigenvalues):
            projected = self.multiply(self._directions) @ self._directions.T
            self._eigenvalues = torch.linalg.eigvalsh((projected + projected.T) / 2).flip(0)
            self._squares = []
        while len(self._squares) < _LEAST_SCORES or (
            self.trace_error > _TRACE_SHARE * tolerance and len(self._squares) < _MOST_SCORES
        ):
            self._draw()
            if len(self._squares) >= 4:
                self._set_trace()

    def routes(self, known: Mapping[float, LogDet], tolerance: float) -> Iterator[Route]:
        if (d := self.source.d) <= self.max_rank:
            yield Route("whole", d * self.product + self.costs.eigenvalues(d), self._whole)

    def quadrature(self, scale: float) -> tuple[Quadrature, View]:
        if self._run is None or self._run[0] != self.fisher.dtype:
            floor = Floor(torch.ones(self.source.d, dtype=torch.float64))
            self._run = self.fisher.dtype, Quadrature(self.multiply, floor, self.fisher, self.seed)
        return self._run[1], View(0.0, 1.0, scale, self.trace_error * self._normalised)

    def learn(self, run: Quadrature) -> None:
        for projection in run.latest[:1]:
            # Past the room for its vectors, a run may find one eigenvalue twice.
            steps = len(projection.drifts) - int(np.count_nonzero(projection.drifts))
            matrix = torch.from_numpy(projection.matrix[:steps, :steps])
            self._add_ritz_values(torch.linalg.eigvalsh((matrix + matrix.T) / 2).flip(0))

    def _scores(self, numbers: range) -> tuple[Tensor, Notes]:
        if not isinstance(self.fisher, TapedProducts):
            raise UnsupportedError(
                "The model's backward pass has no derivative, so there are no products over its "
                'whole vocabulary. Load it with attn_implementation="eager".'
            )
        found = self.fisher.scores(self.seed, numbers)
        self.work.charge(len(numbers) * self.product / 2)
        return found

    def _draw(self) -> None:
        """Sample what the exact directions leave of the trace: all of it, until they are known."""
        scores = self._scores(range(self._drawn, self._drawn + min(4, self._at_once)))[0]
        if len(self._eigenvalues):
            scores -= scores @ self._directions.T @ self._directions
        self._drawn += len(scores)
        self._squares += scores.square_().sum(dim=1).tolist()

    def _set_trace(self) -> None:
        count, d = len(self._squares), self.source.d
        trace = float(self._eigenvalues.sum()) + float(np.mean(self._squares))
        reach = student_factor(count) * float(np.std(self._squares, ddof=1)) / math.sqrt(count)
        self.trace_error = reach / trace if trace else 0.0
        self._slack = 1 + _TRACE_MARGIN * self.trace_error
        self.bracket = Bracket(self.source, trace, self._notes)
        self.bracket.methods["trace"] = f"trace sampled to ±{self.trace_error:.1%}"
        self.bracket.add_ceiling(torch.tensor([trace * self._slack / d], dtype=torch.float64), d)
        self._add_ritz_values(self._eigenvalues)

    def _add_ritz_values(self, values: Tensor) -> None:
        # Less any rounding. They stay below F's share of the trace even if that was sampled low.
        self.bracket.add_eigenvalues((values - 1e-5 * values[:1]) / self._slack)

    def _whole(self) -> None:
        """Form F a column at a time. Its want of symmetry measures the products' rounding."""
        d, self._run = self.source.d, None
        remedy = "Pass a smaller max_rank with a tolerance."
        require_memory(24 * d**2, job=f"A matrix of side {d:,}", remedy=remedy)
        matrix = torch.eye(d, dtype=torch.float64, device=self.source.device)
        groups = matrix.split(max(1, min(64, TILE_ENTRIES // d)))
        for some in progress.track(groups, "Fisher matrix", len(groups)):
            some.copy_(self.multiply(some))
        noise = (matrix - matrix.T).norm().cpu()[None]
        warnings = self.bracket.warnings
        self.bracket.exact = decomposed(
            (matrix + matrix.T)[None] / 2, noise, f"{_ROUTE}, Fisher side", warnings
        )
