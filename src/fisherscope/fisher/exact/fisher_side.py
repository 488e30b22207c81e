"""The d × d matrix JᵀJ, summed over batches of inputs."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from fisherscope.execution.runner import Sums
from fisherscope.fisher.blocks import TILE_ENTRIES, Block, Outer
from fisherscope.fisher.passes import zeros_in
from fisherscope.fisher.sources.base import Jacobian, Source
from fisherscope.numerics.symmetric import add_row_products

# Writing one entry of a temporary array takes about as long as this many operations of a product.
WRITE_COST = 60
_STRIPS = 8


def accumulate_fisher(source: Source, jacobian: Jacobian, sums: Sums) -> None:
    placed = [(source.parameters[i].offset, block) for i, block in sorted(jacobian.blocks.items())]
    add_fisher(zeros_in(sums, "matrix", source, source.d, source.d), placed)


def add_fisher(lower: Tensor, blocks: Sequence[tuple[int, Block]]) -> None:
    """Add JᵀJ to a lower triangle, from blocks with their first columns, in rising order."""
    done: list[tuple[slice, Outer | Tensor]] = []
    for columns, segment in _segments(blocks):
        done.append((columns, segment))
        for earlier_columns, earlier in done:
            _add_pair(lower[columns, earlier_columns], segment, earlier)


def _sums_classes(block: Block) -> bool:
    """Whether it pays to sum g·gᵀ over an input's rows before multiplying by a·aᵀ."""
    if not isinstance(block, Outer) or block.positions > 1:
        return False
    writes = WRITE_COST * (block.shape[0] ** 2 + block.shape[1] ** 2)
    return writes < 2 * (block.rows - 1) * block.size**2


def _segments(blocks: Sequence[tuple[int, Block]]) -> Iterator[tuple[slice, Outer | Tensor]]:
    """Yield factored blocks, and Jᵀ written out for each run of neighbouring other ones."""
    run: list[tuple[int, Block]] = []
    for offset, block in blocks:
        if run and (_sums_classes(block) or offset != run[-1][0] + run[-1][1].size):
            yield _written_out(run)
            run = []
        if isinstance(block, Outer) and _sums_classes(block):
            wide = Outer(block.gradients.double(), block.activations.double(), block.transposed)
            yield slice(offset, offset + block.size), wide
        else:
            run.append((offset, block))
    if run:
        yield _written_out(run)


def _written_out(run: Sequence[tuple[int, Block]]) -> tuple[slice, Tensor]:
    start, stop = run[0][0], run[-1][0] + run[-1][1].size
    rows = None
    for offset, block in run:
        for columns, values in block.tiles():
            rows = values.new_empty(len(values), stop - start) if rows is None else rows
            rows[:, offset - start :][:, columns] = values
    assert rows is not None
    return slice(start, stop), rows.T


def _add_pair(target: Tensor, first: Outer | Tensor, second: Outer | Tensor) -> None:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        if first is second:
            add_row_products(target, first)
        else:
            target.addmm_(first, second.T)
    elif isinstance(first, Tensor):
        assert isinstance(second, Outer)
        second.pull_into(target, first)
    elif isinstance(second, Tensor):
        first.pull_into(target.T, second)
    elif first.transposed == second.transposed:
        _add_kronecker(target, first, second)
    else:
        for columns, values in second.tiles():
            first.pull_into(target[:, columns].T, values.T)


def _add_kronecker(target: Tensor, first: Outer, second: Outer) -> None:
    """Add Σ over inputs of (Σ over rows of g·g'ᵀ) ⊗ (a·a'ᵀ), in tiles."""

    def factors(block: Outer) -> tuple[Tensor, Tensor]:
        g, a = block.gradients[:, :, 0], block.activations
        return (a, g) if block.transposed else (g, a)

    def products(one: Tensor, other: Tensor) -> Tensor:
        return (one.mT * other if one.shape[1] == 1 else one.mT @ other).flatten(1)

    (left, right), (other_left, other_right) = factors(first), factors(second)
    target = target.unflatten(1, second.shape).unflatten(0, first.shape).transpose(1, 2)
    height, width = first.shape
    tall = max(1, TILE_ENTRIES // (first.inputs * second.shape[0]))
    if first is second:
        tall = min(tall, max(4, height // _STRIPS))
    wide = max(1, TILE_ENTRIES // (max(first.inputs, tall * second.shape[0]) * second.shape[1]))
    for column in range(0, width, wide):
        inner = products(right[..., column : column + wide], other_right)
        for row in range(0, height, tall):
            reach = row + tall if first is second else None
            outer = products(left[..., row : row + tall], other_left[..., :reach])
            tile = target[row : row + tall, :reach, column : column + wide]
            tile += (outer.T @ inner).view(tile.shape)
