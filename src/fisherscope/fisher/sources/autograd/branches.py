"""Models that may treat a batch as a whole, by branching on its values or on its size."""

from collections.abc import Callable

import torch

from fisherscope.execution.runner import Sums, add_into
from fisherscope.fisher.blocks import stacked
from fisherscope.fisher.notes import noted
from fisherscope.fisher.sources.autograd.inspection import agree
from fisherscope.fisher.sources.autograd.linearize import running
from fisherscope.fisher.sources.autograd.measurement import OutputMap
from fisherscope.fisher.sources.base import Jacobian, Piece
from fisherscope.models.batch import Batch
from fisherscope.models.session import Session

_SPLIT = "The model treats its batch as a whole, so each input was run on its own."


def linearized_as_if_alone(
    session: Session, measurement: OutputMap, linearize: Callable[[Piece], Jacobian], piece: Piece
) -> Jacobian:
    """Take the piece whole if each input gets the same output alone, and else input by input."""
    places = [slice(at, at + 1) for at in range(len(piece.members))]
    batch = piece.batch

    def outputs(batch: Batch) -> torch.Tensor:
        return running(lambda: measurement.outputs(session, session.arguments(batch))).detach()

    together = outputs(batch)
    if all(agree(together[place], outputs(batch.take(place))) for place in places):
        return linearize(piece)
    singles = [linearize(Piece(piece.whole, piece.members[at], piece.rows[at])) for at in places]
    notes: Sums = noted(noise=0, used=torch.zeros(len(session.model.names)), warnings=[_SPLIT])
    for single in singles:
        add_into(notes, single.notes)
    ones = [1] * len(singles)
    blocks = {i: stacked([one.blocks.get(i) for one in singles], ones) for i in session.leaves}
    return Jacobian(piece, {i: block for i, block in blocks.items() if block is not None}, notes)
