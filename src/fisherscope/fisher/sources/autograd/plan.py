"""From one look at all the inputs to how their rows are found, and in what pieces."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.fisher.blocks.base import DENSE_ENTRIES
from fisherscope.fisher.sources.autograd.inspection import Trace, traced
from fisherscope.fisher.sources.base import Piece
from fisherscope.models.batch import Batch
from fisherscope.models.readout import Readout
from fisherscope.models.session import TorchModel
from fisherscope.numerics.partition import even_share

_SCORES_PADDING = (
    "The model gives an output at every position, and those under padding were counted too. Pass "
    "the Hugging Face model itself, or batches with no padding."
)


@dataclass(frozen=True)
class Survey:
    """What the plan needs to know of the data.

    Attributes:
        traces: One for each layout of batch.
        positions: The number of predictions that count, over all the inputs.
        masked: Whether some do not.
    """

    traces: dict[str, Trace]
    positions: int
    masked: bool
    warnings: list[str]


def surveyed(
    model: TorchModel, readout: Readout, batches: Iterable[Batch], first: Trace, sample: Batch
) -> Survey:
    """Return the survey, given the `first` trace and the `sample` that it ran on."""
    traces, positions, masked = {sample.layout: first}, 0, False
    scores_padding = False
    for batch in batches:
        if batch.layout not in traces:
            few = batch.take(torch.zeros(min(len(sample), 3), dtype=torch.long))
            trace = traced(model, readout, first.family, few)
            traces[batch.layout] = replace(trace, outputs=trace.outputs.to("meta"))
        scored = readout.scored(batch)
        masked |= scored is not None
        each = traces[batch.layout].outputs.shape[1]
        positions += len(batch) * each if scored is None else int(scored.sum())
        mask = batch.kwargs.get("attention_mask")
        if scored is None and each > 1 and isinstance(mask, torch.Tensor):
            scores_padding |= mask.shape[1:] == (each,) and not mask.all()
    if not positions:
        raise InputError("X has nothing to predict. Pass sequences of two or more tokens.")
    if len({trace.outputs.shape[2] for trace in traces.values()}) > 1:
        raise InputError(
            "The last axis of the model's outputs changes from batch to batch. Put what "
            "describes one distribution on that axis, and positions before it."
        )
    return Survey(traces, positions, masked, [_SCORES_PADDING] if scores_padding else [])


# Fixed, so that free memory never changes how sums are rounded.
_PIECE_BYTES, _PIECE_INPUTS, _PIECE_ROWS = 2**29, 4096, 128
# The most entries of one input's Jacobian that are found a column at a time.
_COLUMN_ENTRIES = 2**27
# A language model with more tokens than this has its labels sampled, unless columns serve.
_EXACT_VOCABULARY = 1024


@dataclass(frozen=True)
class JacobianPlan:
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
) -> JacobianPlan:
    """Return the plan, given the rows of one prediction's exact root."""
    positions = max(trace.outputs.shape[1] for trace in survey.traces.values())
    rows = positions * per_position
    if d <= max_rank and max(2 * d, _PIECE_ROWS) < rows <= _COLUMN_ENTRIES // d and has_columns():
        return JacobianPlan(per_position, rows, 12 * d, by_columns=True)
    sampled = may_sample and per_position >= _EXACT_VOCABULARY
    per_position = 1 if sampled else per_position
    writes_out = d <= survey.positions * per_position or max_rank * d <= DENSE_ENTRIES
    plan = JacobianPlan(per_position, 1, 8 * min(d, max_rank) * writes_out, sampled=sampled)
    most = min(_PIECE_ROWS, _PIECE_BYTES // max(map(plan.row_bytes, survey.traces.values())))
    # Where inputs differ in length, runs of one position need no padding.
    uneven = survey.masked or len(survey.traces) > 1
    return replace(plan, run=even_share(per_position * (1 if uneven else positions), most))


def cut(
    batch: Batch, scored: Tensor | None, positions: int, per_position: int, *, run: int, size: int
) -> Iterator[Piece]:
    """Yield pieces of at most `size` inputs with `run` rows each.

    An input with more rows than that appears once for each run of them.

    Args:
        batch: The inputs.
        scored: Which positions count, shape (inputs, positions), or None for all.
        positions: How many each input has.
        per_position: The rows that each gives.
        run, size: The shape of a piece.
    """
    counts = torch.full((len(batch),), positions) if scored is None else scored.sum(dim=1).cpu()
    order = (
        None if scored is None else scored.byte().argsort(dim=1, descending=True, stable=True).cpu()
    )
    runs = -(-counts * per_position // run)
    ends = runs.cumsum(dim=0)
    total = int(ends[-1])
    size = even_share(total, size)
    for start in range(0, total, size):
        numbers = torch.arange(start, min(total, start + size))
        members = torch.searchsorted(ends, numbers, right=True)
        ranks = (numbers - (ends - runs)[members])[:, None] * run + torch.arange(run)
        rows = ranks
        if order is not None:
            places = order[members].gather(1, (ranks // per_position).clamp(max=positions - 1))
            rows = places * per_position + ranks % per_position
        yield Piece(
            batch, members, torch.where(ranks < counts[members, None] * per_position, rows, -1)
        )
