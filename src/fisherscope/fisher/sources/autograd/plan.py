"""Whether to differentiate by rows, by columns or with sampled labels, and in what sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fisherscope.fisher.blocks.base import DENSE_ENTRIES
from fisherscope.fisher.sources.autograd.inspection import Trace
from fisherscope.fisher.sources.autograd.survey import Survey
from fisherscope.numerics.partition import even_share

# Fixed, so that free memory never changes how sums are rounded.
_PIECE_BYTES, _PIECE_INPUTS, _PIECE_ROWS = 2**29, 4096, 128
# The most entries of one input's Jacobian that are found a column at a time.
_COLUMN_ENTRIES = 2**27
# A language model with more tokens than this has its labels sampled, unless columns serve.
_EXACT_VOCABULARY = 1024


@dataclass(frozen=True)
class Plan:
    """How the rows of the Jacobian are found.

    Attributes:
        per_position: The rows that each prediction gives.
        run: The rows that each input of a piece gives.
        written_bytes: What one row takes once it is written out for a product.
        by_columns: Whether there is one backward pass a parameter, and not one a row.
        sampled: Whether labels are sampled.
    """

    per_position: int
    run: int
    written_bytes: int
    by_columns: bool = False
    sampled: bool = False

    def row_bytes(self, trace: Trace) -> int:
        factored = 0 if self.by_columns else 2 * trace.gradient_bytes + sum(trace.row_bytes)
        return factored + self.written_bytes

    def input_bytes(self, trace: Trace) -> int:
        forward = 2 * trace.forward_bytes + 64 * trace.outputs[0].numel()
        return forward + self.run * self.row_bytes(trace)

    def inputs_at_once(self, trace: Trace) -> int:
        return max(1, min(_PIECE_INPUTS, _PIECE_BYTES // self.input_bytes(trace)))


def planned(
    survey: Survey,
    *,
    d: int,
    per_position: int,
    max_rank: int,
    may_sample: bool,
    has_columns: Callable[[], bool],
) -> Plan:
    """Return the plan, given the rows of one prediction's exact root."""
    positions = max(trace.outputs.shape[1] for trace in survey.traces.values())
    rows = positions * per_position
    if d <= max_rank and max(2 * d, _PIECE_ROWS) < rows <= _COLUMN_ENTRIES // d and has_columns():
        return Plan(per_position, rows, 12 * d, by_columns=True)
    sampled = may_sample and per_position >= _EXACT_VOCABULARY
    per_position = 1 if sampled else per_position
    writes_out = d <= survey.positions * per_position or max_rank * d <= DENSE_ENTRIES
    plan = Plan(per_position, 1, 8 * min(d, max_rank) * writes_out, sampled=sampled)
    most = min(_PIECE_ROWS, _PIECE_BYTES // max(map(plan.row_bytes, survey.traces.values())))
    # Where inputs differ in length, runs of one position need no padding.
    uneven = survey.masked or len(survey.traces) > 1
    return replace(plan, run=even_share(per_position * (1 if uneven else positions), most))
