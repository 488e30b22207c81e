"""About how much work each route is, in float32 operations. One in float64 counts as two.

Routes are chosen by these counts, and never by the clock, so that a seed fixes the result.
"""

from dataclasses import dataclass, replace

from fisherscope.fisher.blocks import Block, Lookup, Outer, Sum
from fisherscope.fisher.exact.fisher_side import WRITE_COST
from fisherscope.fisher.large.products import Products, RowProducts
from fisherscope.fisher.passes import Passes

# What Python and autograd take to run a small model once.
_CALL = 5e7
# The time of eigenvalues, and of the count by inertia, over that of a Cholesky factor.
_EIGENVALUES, _INERTIA = 7, 2


@dataclass(frozen=True)
class Costs:
    """Those of one model on its inputs.

    Attributes:
        forward: The outputs at all the inputs.
        row: Finding one row of the Jacobian.
        pair: The inner product of two rows.
        push: J·v, given all the rows.
    """

    d: int
    rows: int
    forward: float
    row: float = 0.0
    pair: float = 0.0
    push: float = 0.0

    @classmethod
    def of(cls, passes: Passes) -> "Costs":
        """Look at the form that the rows of two inputs take."""
        source = passes.source
        forward = source.forward_operations()
        if source.sampled:
            return cls(source.d, source.rows, forward)
        piece = next(source.pieces())
        piece = replace(piece, members=piece.members[:2], rows=piece.rows[:2])
        with source.linearizer(passes.theta) as linearize:
            counts = [_block_costs(block) for block in linearize(piece).blocks.values()]
        pair, push = (float(sum(count[place] for count in counts)) for place in (0, 1))
        row = forward / source.inputs + push
        return cls(source.d, source.rows, forward, row, pair, push * source.rows)

    @property
    def over_rows(self) -> float:
        return 3 * self.forward + self.rows * self.row + 10 * _CALL

    @property
    def taped(self) -> float:
        """A product from recorded passes, in float32."""
        return 3 * self.forward + _CALL

    def product(self, fisher: Products) -> float:
        if isinstance(fisher, RowProducts):
            return 2 * self.push + (_CALL / 10 if fisher.kept else self.over_rows)
        return self.taped * fisher.dtype.itemsize / 4

    def gram(self, rows: int) -> float:
        return 3 * rows * self.row + rows**2 / 2 * self.pair

    def fisher_matrix(self) -> float:
        return self.over_rows + self.d * self.push / 2

    def nystrom(self, rank: int) -> float:
        remainder = 2 * min(16 * rank, self.d) * rank * self.rows
        return 6 * self.over_rows + rank * self.push + remainder + 12 * rank**2 * self.d

    @staticmethod
    def factor(side: int, *, count: bool = False) -> float:
        return (1 + _INERTIA * count) * 2 * side**3 / 3

    @staticmethod
    def eigenvalues(side: int) -> float:
        return _EIGENVALUES * Costs.factor(side)


def _block_costs(block: Block) -> tuple[float, float]:
    """Return the costs of a product of one row with another, and with a vector."""
    written = (4.0 * block.size, (4.0 + WRITE_COST) * block.size)
    if isinstance(block, Sum) or not isinstance(block, Outer | Lookup):
        return written
    positions, outputs = block.gradients.shape[2:]
    features = block.activations.shape[-1] if isinstance(block, Outer) else 0
    pair = 4.0 * positions**2 * (outputs + features + WRITE_COST)
    push = positions * outputs * (4.0 * features / block.rows + WRITE_COST)
    return min(pair, written[0]), push
