"""Blocks of one parameter, added across its uses or stacked across batches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fisherscope.fisher.blocks.base import Block, Dense, Sum, sum_of
from fisherscope.fisher.blocks.lookup import Lookup
from fisherscope.fisher.blocks.outer import Outer


def _form(block: Block) -> tuple[object, ...]:
    if isinstance(block, Sum):
        return tuple(map(_form, block.terms))
    return (type(block), isinstance(block, Outer) and block.transposed)


def _operand(block: Outer | Lookup) -> Tensor:
    return block.activations if isinstance(block, Outer) else block.ids


def _like(block: Outer | Lookup, gradients: Tensor, operand: Tensor) -> Block:
    if isinstance(block, Outer):
        return Outer(gradients, operand.to(gradients), block.transposed)
    return Lookup(gradients, operand, block.shape[0])


def added(uses: Sequence[Block]) -> Block:
    """Return the sum of a parameter's gradients over its uses."""
    by_form: dict[object, list[Block]] = {}
    for use in uses:
        by_form.setdefault(_form(use), []).append(use)
    terms = []
    for alike in by_form.values():
        factored = [use for use in alike if isinstance(use, Outer | Lookup)]
        if len(alike) == 1:
            terms.append(alike[0])
        elif factored:
            # A second use is the same as further positions.
            gradients = torch.cat([use.gradients for use in factored], dim=2)
            terms.append(_like(factored[0], gradients, torch.cat(list(map(_operand, factored)), 1)))
        else:
            terms.append(Dense(sum_of(use.tile(slice(0, use.shape[0])) for use in alike)))
    return terms[0] if len(terms) == 1 else Sum(terms)


def stacked(blocks: Sequence[Block | None], inputs: Sequence[int]) -> Block | None:
    """Return one block for several batches of `inputs` inputs. None stands for zeros."""
    present = [block for block in blocks if block is not None]
    if not present or len(blocks) == 1:
        return blocks[0]
    first, uniform = present[0], len(set(map(_form, present))) == 1
    if uniform and isinstance(first, Sum):
        columns = [
            stacked([b.terms[term] if isinstance(b, Sum) else None for b in blocks], inputs)
            for term in range(len(first.terms))
        ]
        return Sum([column for column in columns if column is not None])
    if uniform and isinstance(first, Outer | Lookup):
        gradients = _padded(blocks, inputs, lambda block: block.gradients)
        return _like(first, gradients, _padded(blocks, inputs, _operand))
    return Dense(_padded(blocks, inputs, lambda block: block.tile(slice(0, block.shape[0]))))


def _padded(
    blocks: Sequence[Block | None], inputs: Sequence[int], part: Callable[[Any], Tensor]
) -> Tensor:
    tensors = [None if block is None else part(block) for block in blocks]
    present = [tensor for tensor in tensors if tensor is not None]
    sizes = [max(sizes) for sizes in zip(*(tensor.shape[1:] for tensor in present), strict=True)]
    whole = max(present, key=Tensor.element_size).new_zeros(sum(inputs), *sizes)
    for place, tensor in zip(whole.split(list(inputs)), tensors, strict=True):
        if tensor is not None:
            place[tuple(map(slice, tensor.shape))] = tensor
    return whole
