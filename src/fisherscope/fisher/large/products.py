"""Products of F with vectors, in memory linear in d."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from fisherscope.execution.runner import Sums
from fisherscope.execution.threads import one_to_a_core
from fisherscope.fisher.blocks import TILE_ENTRIES, Block, sum_of
from fisherscope.fisher.passes import Passes, zeros_in
from fisherscope.fisher.sources.base import Jacobian, Source

# Gives F·v for each of the vectors (k, d).
Products = Callable[[Tensor], Tensor]


def streamed_products(passes: Passes) -> Products:
    """Return products that each take one pass over the inputs."""
    numbers = itertools.count(1)

    def products(vectors: Tensor) -> Tensor:
        sums = passes.over_rows(f"product {next(numbers)}", partial(_accumulate, vectors))
        return sums["products"].to(vectors).div_(passes.source.observations)

    return products


def kept_products(passes: Passes) -> Products:
    """Return products from a Jacobian that is found once and held in memory."""
    source = passes.source
    with source.linearizer(passes.theta) as linearize:
        kept = [
            {index: block.widened() for index, block in linearize(piece).blocks.items()}
            for piece in source.pieces()
        ]

    def of_piece(vectors: Tensor, blocks: Mapping[int, Block]) -> Tensor:
        result = torch.zeros_like(vectors)
        _add_products(result, source, blocks, vectors)
        return result

    def products(vectors: Tensor) -> Tensor:
        with one_to_a_core(len(kept) * vectors.is_cpu) as each:
            return sum_of(each(partial(of_piece, vectors), kept)).div_(source.observations)

    return products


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
