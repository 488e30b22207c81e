"""The r × r matrix JJᵀ, summed over parameters."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from fisherscope.execution import progress
from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Sums, Totals
from fisherscope.execution.threads import one_to_a_core
from fisherscope.fisher.blocks import TILE_ENTRIES, Block, Dense, Lookup, Outer, stacked, sum_of
from fisherscope.fisher.exact.fisher_side import WRITE_COST, add_fisher
from fisherscope.fisher.passes import Owner, Passes, numbered, trimmed
from fisherscope.fisher.sources.base import Piece, Source
from fisherscope.numerics.symmetric import add_row_products, descending_eigenvalues, row_products

# Every row of a parameter is needed at once. Beyond this size, parameters take turns.
_GROUP_BYTES = 3 * 2**30
_FEW_ROWS, _CACHED_COLUMNS = 512, 4096


def gram_sums(
    passes: Passes, *, layers: bool = False, chosen: Tensor | None = None, stage: str = "gram"
) -> Totals:
    """Return the lower triangle of JJᵀ as "matrix", with the notes.

    Args:
        passes: The model and θ.
        layers: Whether to add the eigenvalues of each layer's own matrix, as "layer:NAME".
        chosen: Rising indices of the only rows to take, counted along the pieces.
        stage: Names the sum.
    """
    rows = passes.source.rows if chosen is None else len(chosen)
    job = partial(_over_group, passes.theta, layers, chosen)
    return passes.total(stage, job, list(_groups(passes.source, rows)))


def _groups(source: Source, rows: int) -> Iterator[list[int]]:
    group: list[int] = []
    held = 0
    layers: dict[str, dict[int, int]] = {}
    for index, parameter in enumerate(source.parameters):
        layers.setdefault(parameter.layer, {})[index] = parameter.row_bytes * rows
    for layer, sizes in layers.items():
        size = sum(sizes.values())
        require_memory(
            2 * size,
            job=f"Holding the gradients of {layer} for {rows:,} rows",
            remedy="Pass fewer inputs, a smaller max_rank, or fewer parameters with params=.",
            device=source.device,
        )
        if group and held + size > _GROUP_BYTES:
            yield group
            group, held = [], 0
        group, held = [*group, *sizes], held + size
    yield group


def _chosen_pieces(source: Source, chosen: Tensor | None) -> Iterator[Piece]:
    for piece in numbered(source):
        start, stop = piece.start, piece.start + piece.rows.numel()
        if chosen is None:
            yield piece
        elif len(inside := chosen[(chosen >= start) & (chosen < stop)]):
            for some in inside.split(len(piece.members)):
                yield trimmed(piece.only(some - start))


def _over_group(
    theta: Tensor | None, layers: bool, chosen: Tensor | None, owner: Owner, group: list[int]
) -> Sums:
    source = owner.source
    pieces = list(_chosen_pieces(source, chosen))
    sums = Totals()
    found = []
    with source.linearizer(theta, group) as linearize:
        for piece in progress.track(pieces, "Gradients", len(pieces)):
            jacobian = linearize(piece)
            sums.notes += jacobian.notes
            found.append(jacobian.blocks)
    inputs = [len(piece.members) for piece in pieces]
    live = torch.cat([piece.rows.flatten() >= 0 for piece in pieces])
    lower = torch.zeros(len(live), len(live), dtype=torch.float64, device=source.device)
    total = sum(source.parameters[index].size for index in group)
    with progress.task("Gram matrix", total) as advance:
        for layer, indices in groupby(group, key=lambda index: source.parameters[index].layer):
            whole = (stacked([blocks.pop(i, None) for blocks in found], inputs) for i in indices)
            blocks = [block for block in whole if block is not None]
            if layers and blocks:
                sums[f"layer:{layer}"] = _add_layer(lower, blocks)
            else:
                add_gram(lower, blocks)
            advance(sum(block.size for block in blocks))
    sums["matrix"] = lower if live.all() else lower[live][:, live]
    return sums


def _add_layer(lower: Tensor, blocks: Sequence[Block]) -> Tensor:
    """Add a layer's share, and return its own eigenvalues."""
    sizes = [block.size for block in blocks]
    own = lower.new_zeros([min(len(lower), sum(sizes))] * 2)
    if len(own) < len(lower):
        add_gram(lower, blocks)
        add_fisher(own, [(sum(sizes[:place]), block) for place, block in enumerate(blocks)])
    else:
        add_gram(own, blocks)
        lower += own
    return descending_eigenvalues(own.nan_to_num_())


def add_gram(lower: Tensor, blocks: Sequence[Block]) -> None:
    """Add JJᵀ to a lower triangle, by whichever exact route takes fewest operations."""
    for block in _with_biases_merged(blocks):
        if isinstance(block, Lookup):
            _add_by_id(lower, block)
        elif isinstance(block, Outer) and _by_position_is_cheaper(block):
            _add_by_position(lower, block)
        elif lower.is_cpu and len(lower) <= _FEW_ROWS and block.size * len(lower) > TILE_ENTRIES:
            _add_tile_to_a_core(lower, block)
        else:
            for _, values in block.tiles():
                add_row_products(lower, values)


def _add_tile_to_a_core(lower: Tensor, block: Block) -> None:
    """Few rows make products too thin to share between cores, so each core takes whole tiles."""
    height, width = block.shape
    step = max(1, TILE_ENTRIES // (len(lower) * width))

    def products(start: int) -> Tensor:
        values = block.tile(slice(start, min(height, start + step))).reshape(1, len(lower), -1)
        return sum_of(row_products(some.double()) for some in values.split(_CACHED_COLUMNS, 2))[0]

    starts = range(0, height, step)
    with one_to_a_core(len(starts)) as each:
        for more in each(products, starts):
            # In NumPy, since torch's own threads would spin against the busy ones.
            np.add(lower.numpy(), more.numpy(), out=lower.numpy())


def _with_biases_merged(blocks: Sequence[Block]) -> list[Block]:
    """Treat a bias as the weight of a constant feature, so that g·gᵀ is formed once."""
    if len(blocks) == 2 and isinstance(blocks[0], Outer) and isinstance(blocks[1], Dense):
        g, a = blocks[0].gradients, blocks[0].activations
        if torch.equal(g, blocks[1].values.mT.to(g)):
            return [Outer(g, torch.nn.functional.pad(a, (0, 1), value=1.0))]
    return list(blocks)


def _by_position_is_cheaper(block: Outer) -> bool:
    outputs, features = block.gradients.shape[-1], block.activations.shape[-1]
    by_position = block.positions**2 * (outputs + WRITE_COST + features / block.rows**2)
    forming = (2 * block.positions + WRITE_COST) / (block.inputs * block.rows)
    return by_position < block.size * (1 + forming)


def _add_by_position(lower: Tensor, block: Outer) -> None:
    """Add Σ over pairs of positions of (g·g')(a·a')."""
    inputs, rows, positions = block.inputs, block.rows, block.positions
    g, a = block.gradients.double().contiguous(), block.activations.double().contiguous()
    step = max(1, min(max(inputs // 8, 32), int(TILE_ENTRIES**0.5 / 2) // (rows * positions)))
    target = lower.view(inputs, rows, inputs, rows)
    for start in range(0, inputs, step):
        one = slice(start, start + step)
        for other in (slice(first, first + step) for first in range(0, start + 1, step)):
            gradients = torch.tensordot(g[one], g[other], dims=([3], [3]))
            activations = torch.tensordot(a[one], a[other], dims=([2], [2]))[:, None, :, :, None]
            if positions == 1:
                target[one, :, other].addcmul_(
                    gradients[:, :, 0, ..., 0], activations[:, :, 0, ..., 0]
                )
            else:
                target[one, :, other] += gradients.mul_(activations).sum(dim=2).sum(dim=-1)


def _add_by_id(lower: Tensor, block: Lookup) -> None:
    """Add the products of those rows alone that read the same entry of the table."""
    each, ids, values = block.coalesced()
    places = each[:, None] * block.rows + torch.arange(block.rows, device=each.device)
    counts = ids.unique_consecutive(return_counts=True)[1].tolist()
    for rows, gradients in zip(places.split(counts), values.split(counts), strict=True):
        rows, gradients = rows.flatten(), gradients.flatten(0, 1)
        if len(rows) == len(lower):
            add_row_products(lower, gradients)
            continue
        step = max(1, TILE_ENTRIES // len(rows))
        for start in range(0, len(rows), step):
            stop = start + step
            products = gradients[start:stop] @ gradients[:stop].T
            lower.index_put_((rows[start:stop, None], rows[:stop]), products, accumulate=True)
