"""Sums over all the rows of the Jacobian at one θ."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Protocol

import torch
from torch import Tensor

from fisherscope.execution import progress
from fisherscope.execution.runner import Runner, Sums, Totals
from fisherscope.fisher.sources.base import Jacobian, Piece, Source

# A part is what a checkpoint can lose and a worker is sent. It ends at the first of these.
_PART_INPUTS, _PART_PIECES = 4096, 16

Accumulate = Callable[[Source, Jacobian, Sums], None]


class Owner(Protocol):
    """The object that a runner sends to its workers once."""

    source: Source


@dataclass
class _Local:
    source: Source


@dataclass(frozen=True)
class Passes:
    """`span` thins `over_rows` to the inputs in part of [0, 1), where they are spread evenly."""

    owner: Owner
    theta: Tensor | None
    runner: Runner
    name: str = ""
    span: tuple[float, float] | None = None

    @classmethod
    def local(cls, source: Source, theta: Tensor | None) -> "Passes":
        return cls(_Local(source), theta, Runner())

    @property
    def source(self) -> Source:
        return self.owner.source

    def total(self, stage: str, job: Callable[[Any, Any], Sums], parts: Any) -> Totals:
        return self.runner.total(self.name + stage, job, self.owner, parts)

    def over_rows(self, stage: str, accumulate: Accumulate) -> Totals:
        """Return what `accumulate` adds up over every piece, with the pieces' notes."""
        with progress.task(stage.capitalize(), self.source.rows) as advance:
            job = partial(_over_part, accumulate, self.theta, self.span)
            return self.total(stage, job, _parts(self.source, advance))


def numbered(source: Source) -> Iterator[Piece]:
    start = 0
    for piece in source.pieces():
        yield replace(piece, start=start)
        start += piece.rows.numel()


@dataclass
class _Part:
    """Consecutive pieces, which start at number `first`."""

    first: int
    count: int
    pieces: list[Piece] | None
    streamed: bool

    def __getstate__(self) -> dict[str, Any]:
        # Workers hold stored inputs already, so they need only be told which.
        sent = list(map(trimmed, self.pieces)) if self.streamed and self.pieces else None
        return vars(self) | {"pieces": sent}


def _parts(source: Source, advance: progress.Advance) -> Iterator[_Part]:
    first = 0
    for group in _grouped(numbered(source)):
        yield _Part(first, len(group), group, source.streamed)
        first += len(group)
        advance(sum(int((piece.rows >= 0).sum()) for piece in group))


def _grouped(pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    for piece in pieces:
        group.append(piece)
        if len(group) == _PART_PIECES or sum(len(p.members) for p in group) >= _PART_INPUTS:
            yield group
            group = []
    if group:
        yield group


def trimmed(piece: Piece) -> Piece:
    """Return the piece with its own inputs alone, so that the rest of its batch can go."""
    return replace(piece, whole=piece.batch, members=torch.arange(len(piece.members)))


def _within(span: tuple[float, float], piece: Piece) -> Piece:
    # Multiples of the golden ratio follow no period that the data may have.
    places = piece.whole.index[piece.members].double() * (5**0.5 - 1) / 2 % 1
    inside = (span[0] <= places) & (places < span[1])
    return replace(piece, members=piece.members[inside], rows=piece.rows[inside])


def _over_part(
    accumulate: Accumulate,
    theta: Tensor | None,
    span: tuple[float, float] | None,
    owner: Owner,
    part: _Part,
) -> Sums:
    source = owner.source
    pieces = part.pieces or list(islice(numbered(source), part.first, part.first + part.count))
    if span is not None:
        pieces = [piece for piece in map(partial(_within, span), pieces) if len(piece.members)]
    sums = Totals()
    with source.linearizer(theta) as linearize:
        for piece in progress.track(pieces, "Batches", len(pieces)):
            jacobian = linearize(piece)
            sums.notes += jacobian.notes
            accumulate(source, jacobian, sums)
            # Otherwise two pieces' rows are held while the next is found.
            del jacobian
    return sums


def zeros_in(sums: Sums, key: str, source: Source, *shape: int) -> Tensor:
    """Return the running float64 sum under `key`, which starts at zero."""
    if key not in sums:
        sums[key] = torch.zeros(shape, dtype=torch.float64, device=source.device)
    return sums[key]
