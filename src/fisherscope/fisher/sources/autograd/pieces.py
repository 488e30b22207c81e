"""How a batch's rows are cut into pieces that fit in memory."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fisherscope.fisher.sources.base import Piece
from fisherscope.models.batch import Batch
from fisherscope.numerics.partition import even_share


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
