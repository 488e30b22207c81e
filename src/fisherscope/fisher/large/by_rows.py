"""The routes for a model whose Jacobian's rows can all be found: ranks, factors and quadrature."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import torch
from torch import Tensor

from fisherscope.execution.memory import require_memory
from fisherscope.fisher.blocks.base import DENSE_ENTRIES
from fisherscope.fisher.exact.fisher_side import accumulate_fisher
from fisherscope.fisher.large import minorants
from fisherscope.fisher.large.approach import Approach, Route, Work
from fisherscope.fisher.large.bracket import Bracket, LogDet, bounded
from fisherscope.fisher.large.costs import Costs
from fisherscope.fisher.large.kronecker import Basis, diagonals, kronecker_basis
from fisherscope.fisher.large.preconditioner import Outline, Preconditioned
from fisherscope.fisher.large.quadrature import Quadrature, View
from fisherscope.fisher.passes import Passes
from fisherscope.numerics.symmetric import descending_eigenvalues

SMALL_RANK = 1000
# The preconditioner looks at this many inputs, or at this share of them if that is more.
_OUTLINE_INPUTS, _OUTLINE_SHARE = 2000, 0.05
# Nyström's bounds close at a rank of about a third of the log-determinant.
_NATS_A_DIRECTION = 3


class ByRows(Approach):
    """`largest` is the side of the largest matrix to factorise."""

    def __init__(
        self, passes: Passes, work: Work, costs: Costs, max_rank: int, seed: int, largest: int
    ) -> None:
        super().__init__(passes, work, costs, max_rank, seed)
        self._largest, self._looked, self._nystrom_rank = largest, False, 0
        self._outline: Outline | None = None
        self._basis: Basis | None = None
        self._run: tuple[tuple[float, torch.dtype], Quadrature, View] | None = None
        self._share = max(_OUTLINE_SHARE, _OUTLINE_INPUTS / self.source.inputs)
        if max_rank <= SMALL_RANK:
            self.bracket, self._diagonal, factor = bounded(passes, max_rank)
            self._outline = Outline(self._diagonal.basis, self._diagonal.columns, factor)
            self._looked, self._nystrom_rank = True, max_rank
            work.charge(costs.nystrom(max_rank))
        else:
            self._diagonal = diagonals(self.scoped("plain"))
            self.bracket = Bracket.from_diagonals(self.source, self._diagonal)
            self.set_up = 8 * min(1, self._share) * costs.over_rows
            work.charge(costs.over_rows)
        self._lengths, self._order = self._diagonal.rows.sort(descending=True, stable=True)
        self._live = int(self._lengths.count_nonzero())

    def prepare(self, tolerance: float) -> None:
        """Take the longest rows, as many as cost no more than the first pass did."""
        rows = min(SMALL_RANK, self._live)
        while rows > 8 and self.costs.gram(rows) > max(self.costs.over_rows, 1e10):
            rows = rows * 3 // 4
        if not self._looked and rows:
            self._longest_rows(rows, [])
            self.work.charge(self.costs.gram(rows) + self.costs.eigenvalues(rows))

    def routes(self, known: Mapping[float, LogDet], tolerance: float) -> Iterator[Route]:
        costs, d, scales = self.costs, self.source.d, list(known)
        rows = max(self._rows_needed(c, tolerance * known[c].lower) for c in scales)
        if 0 < rows <= self._largest:
            operations, factorise = self._decomposing(rows, scales, whole=rows == self._live)
            run = partial(self._longest_rows, rows, scales if factorise else [])
            yield Route(f"{rows} rows", costs.gram(rows) + operations, run)
        if d <= self._largest and self.bracket.can_factorise(max(scales), d):
            operations = costs.fisher_matrix() + len(scales) * costs.factor(d, count=True)
            yield Route("whole", operations, partial(self._whole, scales))
        largest = known[max(scales)]
        rank = max(32, 2 * self._nystrom_rank, math.ceil(largest.value / _NATS_A_DIRECTION))
        # Under bounds alone the value is their lower end, which says little of the rank to take.
        if largest.kind == "interval" and rank <= min(self.max_rank, DENSE_ENTRIES // d, d - 1):
            yield Route(f"rank {rank}", costs.nystrom(rank), partial(self._nystrom, rank))

    def quadrature(self, scale: float) -> tuple[Quadrature, View]:
        key = scale, self.fisher.dtype
        if self._run is None or self._run[0] != key:
            self._run = None  # Before the next one's vectors are made.
            matrix = Preconditioned(self.multiply, self.source, self._outlined(), scale)
            run = Quadrature(matrix.multiply, matrix.floor, self.fisher, self.seed)
            self._run = key, run, View(matrix.known)
        return self._run[1:]

    def _rows_needed(self, scale: float, width: float) -> int:
        """Return how many rows leave out so little, by Hadamard's inequality."""
        tails = (scale * self._lengths).log1p_().flip(0).cumsum(dim=0)
        rows = int((tails > 0.9 * width).sum())
        # So near the whole, an exact answer costs little more.
        return self._live if 0.95 * self._live <= rows and self._live <= self._largest else rows

    def _decomposing(self, side: int, scales: list[float], *, whole: bool) -> tuple[float, bool]:
        """Return the cost of the cheaper way, and whether that is a factor for each c."""
        factors = eigenvalues = math.inf
        if self.bracket.can_factorise(max(scales), side):
            factors = len(scales) * self.costs.factor(side, count=whole)
        if side <= self.max_rank:
            eigenvalues = self.costs.eigenvalues(side)
        # Eigenvalues serve every n, which is worth a little more work.
        factorise = factors + self.costs.gram(side) / 4 < eigenvalues
        return factors if factorise else eigenvalues, factorise

    def _longest_rows(self, rows: int, scales: list[float]) -> None:
        """Factorise their Gram matrix at each of `scales`, or with none, find its eigenvalues."""
        self._make_room(rows, copies=1 + (rows == self._live and not scales))
        passes, rest = self.scoped(f"{rows} rows"), self._lengths[rows:]
        lower = minorants.gram_of(passes, self._diagonal, self._order[:rows])
        if scales:
            self.bracket.add_factors(lower, rest, scales)
        elif rows == self._live:
            self.bracket.decompose(lower, "Gram")
        else:
            self.bracket.add_minorant("kept rows", descending_eigenvalues(lower, frugal=True), rest)
        self._looked = True

    def _whole(self, scales: list[float]) -> None:
        self._make_room(self.source.d, copies=2)
        lower = self.passes.over_rows("fisher matrix", accumulate_fisher)["matrix"]
        self.bracket.add_factors(lower.div_(self.source.observations), self._lengths[:0], scales)

    def _nystrom(self, rank: int) -> None:
        self._run = self._fisher = None
        size, remedy = 32 * rank * self.source.d, "Lower max_rank."
        require_memory(size, job="The lower bound", remedy=remedy, device=self.source.device)
        passes = self.scoped(f"rank {rank}")
        diagonal = diagonals(passes, self._kronecker_basis())
        factor = minorants.nystrom_factor(passes, diagonal, rank)
        self.bracket.add_diagonal(diagonal.columns)
        self.bracket.add_minorant("Nyström", *minorants.nystrom(passes, diagonal, rank, factor))
        self._nystrom_rank, self._outline = rank, Outline(diagonal.basis, diagonal.columns, factor)

    def _make_room(self, side: int, copies: int) -> None:
        self._run = self._fisher = None
        require_memory(
            8 * copies * side**2,
            job=f"A matrix of side {side:,}",
            remedy="Pass a smaller max_rank with a tolerance, or fewer inputs.",
            device=self.source.device,
        )

    def _kronecker_basis(self) -> Basis:
        if self._basis is None:
            passes = self.scoped("outline", span=(0.0, self._share))
            self._basis = kronecker_basis(passes, self.max_rank)
        return self._basis

    def _outlined(self) -> Outline:
        if self._outline is None:
            # On other inputs than the basis saw, where there are enough: it fits those too well.
            passes = self.scoped("outline", span=(1 - self._share, 1.0))
            columns: Tensor = diagonals(passes, self._kronecker_basis()).columns
            columns *= self.bracket.trace / (float(columns.sum()) or 1.0)
            self._outline = Outline(self._kronecker_basis(), columns)
            self.work.charge(self.set_up)
            self.set_up = 0.0
        return self._outline
