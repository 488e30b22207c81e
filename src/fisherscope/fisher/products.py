"""Products of F with vectors, in memory linear in d."""

from collections.abc import Mapping
from functools import partial

from torch import Tensor

from fisherscope.execution.runner import Sums
from fisherscope.fisher.blocks import TILE_ENTRIES, Block, sum_of
from fisherscope.fisher.passes import Passes, zeros_in
from fisherscope.fisher.source import Jacobian, Source


def fisher_products(passes: Passes, vectors: Tensor, stage: str) -> Tensor:
    """Return F·v for each of the vectors (k, d), in one pass."""
    sums = passes.over_rows(stage, partial(_accumulate, vectors))
    return sums["products"].to(vectors).div_(passes.source.observations)


def add_products(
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
            target[:, columns] += block.pull(pushed)


def _accumulate(vectors: Tensor, source: Source, jacobian: Jacobian, sums: Sums) -> None:
    result = zeros_in(sums, "products", source, *vectors.shape)
    add_products(result, source, jacobian.blocks, vectors.to(result))
