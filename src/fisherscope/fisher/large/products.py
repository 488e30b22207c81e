"""Products of F with vectors, in memory linear in d."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from fisherscope.core.seeds import TRACE_SCORES, generator
from fisherscope.execution.memory import available_bytes, return_freed_memory
from fisherscope.execution.runner import Notes, Sums, Totals
from fisherscope.execution.threads import one_to_a_core
from fisherscope.fisher.blocks import TILE_ENTRIES, Block, sum_of
from fisherscope.fisher.exact.decompose import require_finite
from fisherscope.fisher.passes import Passes, zeros_in
from fisherscope.fisher.sources.base import Jacobian, Source, Tape, Tapes
from fisherscope.models.batch import Batch

# A Jacobian under the first size is faster than tapes. One under the second is kept, if it is used.
_SMALL_BYTES, _KEEP_BYTES = 2**25, 2**29
# The most to spend on tapes. Recording one again gives the same bits, so this affects time alone.
_TAPE_BYTES = 2**31
# A part is what a worker is sent: this many inputs or batches, whichever comes first.
_PART_INPUTS, _PART_BATCHES = 4096, 16


class Products(ABC):
    """F at one θ, as far as products with it go.

    Attributes:
        dtype: The precision of the products. They are returned and summed in float64.
        notes: What the last pass over the inputs learned.
    """

    dtype = torch.float64
    notes = Notes()

    def __init__(self, passes: Passes) -> None:
        self.passes, self.source = passes, passes.source

    def __call__(self, vectors: Tensor, stage: str = "product") -> Tensor:
        """Return F·v for each of the vectors (k, d). `stage` names the pass in a checkpoint."""
        found = self._summed(vectors, stage).to(vectors).div_(self.source.observations)
        require_finite(found.sum())
        return found

    @abstractmethod
    def _summed(self, vectors: Tensor, stage: str) -> Tensor: ...


def fisher_products(passes: Passes) -> Products:
    """Return the fastest exact products. They are over the whole vocabulary, not sampled labels."""
    source = passes.source
    size = _jacobian_bytes(source)
    if source.sampled or size > _SMALL_BYTES:
        tapes = source.tapes()
        if tapes and (tapes.batched or source.sampled or size > _KEEP_BYTES):
            return TapedProducts(passes, tapes)
    return RowProducts(Passes.local(source.unsampled(), passes.theta) if source.sampled else passes)


def in_float64(passes: Passes) -> Products | None:
    """Return products that round far less than a float32 model's own, if any can be had."""
    if tapes := passes.source.tapes(wide=True):
        return TapedProducts(passes, tapes)
    return None if passes.source.sampled else RowProducts(passes)


def _jacobian_bytes(source: Source) -> int:
    return 2 * source.rows * sum(parameter.row_bytes for parameter in source.parameters)


class RowProducts(Products):
    """Products in float64, from the rows of the Jacobian.

    Attributes:
        kept: Whether those are found once and held, and not found again in each pass.
    """

    def __init__(self, passes: Passes) -> None:
        super().__init__(passes)
        self.kept = _jacobian_bytes(self.source) <= _KEEP_BYTES

    @cached_property
    def _blocks(self) -> list[dict[int, Block]]:
        with self.source.linearizer(self.passes.theta) as linearize:
            pieces = []
            for jacobian in map(linearize, self.source.pieces()):
                pieces.append({index: block.widened() for index, block in jacobian.blocks.items()})
                self.notes += jacobian.notes
            return pieces

    def _summed(self, vectors: Tensor, stage: str) -> Tensor:
        if not self.kept:
            sums = self.passes.over_rows(stage, partial(_accumulate, vectors))
            self.notes = sums.notes
            return sums["products"]

        def of_piece(blocks: Mapping[int, Block]) -> Tensor:
            result = torch.zeros_like(vectors)
            _add_products(result, self.source, blocks, vectors)
            return result

        pieces = self._blocks
        with one_to_a_core(len(pieces) * vectors.is_cpu) as each:
            return sum_of(each(of_piece, pieces))


def _add_products(
    result: Tensor, source: Source, blocks: Mapping[int, Block], vectors: Tensor
) -> None:
    """Add JᵀJ·v for one piece's blocks."""
    placed = [(source.parameters[index].columns, block) for index, block in blocks.items()]
    if not placed:
        return
    step = max(1, 4 * TILE_ENTRIES // (placed[0][1].inputs * placed[0][1].rows))
    for some, target in zip(vectors.split(step), result.split(step), strict=True):
        pushed = sum_of(block.push(some[:, columns]) for columns, block in placed)
        for columns, block in placed:
            block.pull_into(target[:, columns], pushed)


def _accumulate(vectors: Tensor, source: Source, jacobian: Jacobian, sums: Sums) -> None:
    result = zeros_in(sums, "products", source, *vectors.shape)
    _add_products(result, source, jacobian.blocks, vectors.to(result))


class TapedProducts(Products):
    """Products in the model's precision, each for about the cost of a training epoch."""

    def __init__(self, passes: Passes, tapes: Tapes) -> None:
        super().__init__(passes)
        self.dtype = tapes.dtype
        self._shelf = _Shelf(self.source, tapes, passes.theta)
        self._known_parts: list[_Batches] | None = None

    def _summed(self, vectors: Tensor, stage: str) -> Tensor:
        sums = self._total(stage, partial(_add_taped_products, vectors))
        self.notes = sums.notes
        return sums["vectors"]

    def scores(self, seed: int, numbers: range) -> tuple[Tensor, Notes]:
        """Return independent random vectors with covariance F, shape (len(numbers), d)."""
        sums = self._total(f"scores {numbers}", partial(_add_scores, seed, numbers))
        found = sums["vectors"].to(self.source.device) / self.source.observations**0.5
        require_finite(found.sum())
        return found, sums.notes

    def _total(self, stage: str, add: "_Add") -> Totals:
        # Once every tape is kept, a loader need not be read again.
        parts = self._known_parts or self._parts()
        job = partial(_over_tapes, add)
        return self.passes.runner.total(self.passes.name + stage, job, self._shelf, parts)

    def _parts(self) -> Iterator["_Batches"]:
        group: list[Batch] = []
        spans = [range(0)]
        for batch in self._shelf.tapes.batches():
            group.append(batch)
            if len(group) == _PART_BATCHES or sum(map(len, group)) >= _PART_INPUTS:
                spans.append(range(spans[-1].stop, spans[-1].stop + len(group)))
                yield _Batches(spans[-1], group, self.source.streamed)
                group = []
        if group:
            spans.append(range(spans[-1].stop, spans[-1].stop + len(group)))
            yield _Batches(spans[-1], group, self.source.streamed)
        if len(self._shelf.kept) == spans[-1].stop:
            self._known_parts = [_Batches(span, None, False) for span in spans[1:]]


@dataclass
class _Shelf:
    """What a worker is sent once, with the tapes that it has kept since."""

    source: Source
    tapes: Tapes
    theta: Tensor | None
    kept: dict[int, tuple[Tape, list[int]]] = field(default_factory=dict)
    room: float = _TAPE_BYTES

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kept": {}, "room": _TAPE_BYTES}


@dataclass
class _Batches:
    numbers: range
    batches: list[Batch] | None
    streamed: bool

    def __getstate__(self) -> dict[str, Any]:
        # Workers hold stored inputs already. A slice would take its whole storage along.
        sent = [b.map(torch.clone) for b in self.batches or ()] if self.streamed else None
        return vars(self) | {"batches": sent}


_Add = Callable[[Source, Tape, Sequence[int], Sums], None]


def _over_tapes(add: _Add, shelf: _Shelf, part: _Batches) -> Sums:
    numbers, batches, sums = part.numbers, part.batches, Totals()
    if batches is None and not all(number in shelf.kept for number in numbers):
        batches = list(islice(shelf.tapes.batches(), numbers.start, numbers.stop))
    with shelf.tapes.opened(shelf.theta) as record:
        for number in numbers:
            if number in shelf.kept:
                tape, inputs = shelf.kept[number]
            else:
                assert batches is not None
                batch = batches[number - numbers.start]
                tape, inputs = record(batch), batch.index.tolist()
                if tape.size <= shelf.room and 4 * tape.size < available_bytes():
                    shelf.kept[number], shelf.room = (tape, inputs), shelf.room - tape.size
                    if tape.size > _SMALL_BYTES // 4:
                        return_freed_memory()
            add(shelf.source, tape, inputs, sums)
            sums.notes += Notes(warnings=frozenset(tape.warnings))
            del tape  # Before the next is recorded.
    return sums


def _add_taped_products(
    vectors: Tensor, source: Source, tape: Tape, inputs: Sequence[int], sums: Sums
) -> None:
    for total, vector in zip(
        zeros_in(sums, "vectors", source, *vectors.shape), vectors, strict=True
    ):
        tape.add_product(total, vector.to(total))


def _add_scores(
    seed: int, numbers: range, source: Source, tape: Tape, inputs: Sequence[int], sums: Sums
) -> None:
    totals = zeros_in(sums, "vectors", source, len(numbers), source.d)
    for total, number in zip(totals, numbers, strict=True):
        # By input, so that neither batching nor padding changes a sign.
        tape.add_score(total, [generator(seed, TRACE_SCORES, number, index) for index in inputs])
