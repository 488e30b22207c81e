"""Routes that work for any operation, at the cost of writing each gradient out."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fisherscope.execution.memory import require_memory
from fisherscope.fisher.blocks import Block, Dense, matrix_shape
from fisherscope.fisher.sources.autograd.guard import gradients
from fisherscope.fisher.sources.autograd.measurement import Cotangents, OutputMap
from fisherscope.models.batch import Batch
from fisherscope.models.session import Session


def _empty(session: Session, indices: Sequence[int], inputs: int, rows: int) -> dict[int, Dense]:
    leaves = {index: session.leaves[index] for index in indices}
    require_memory(
        inputs * rows * sum(leaf.nbytes for leaf in leaves.values()),
        job=f"Writing out the gradients of {session.model.names[indices[0]]} and others",
        remedy="Choose fewer parameters with params=.",
        device=session.model.device,
    )
    return {i: Dense(p.new_zeros(inputs, rows, *matrix_shape(p.shape))) for i, p in leaves.items()}


def per_input_outputs(
    session: Session, measurement: OutputMap, arguments: Batch, values: dict[int, Tensor]
) -> Tensor:
    """Run each input with its own parameters: `values` have the inputs as their first axis."""

    def one(parameters: dict[int, Tensor], tensors: list[Tensor]) -> Tensor:
        alone = arguments.holding([tensor[None] for tensor in tensors], arguments.index[:1])
        with session.replacing(parameters):
            return measurement.outputs(session, alone)[0]

    return torch.vmap(one)(values, arguments.tensors)


def vmapped_blocks(
    session: Session,
    measurement: OutputMap,
    batch: Batch,
    cotangents: Cotangents,
    indices: Sequence[int],
) -> dict[int, Block]:
    """Give each input its own view of the parameters, so that plain autograd keeps them apart.

    Only the forward pass is mapped, so the backward pass needs no batching rules of its own.
    """
    blocks = _empty(session, indices, len(batch), cotangents.count)
    leaves = [session.leaves[index].detach() for index in indices]
    views = [leaf.expand(len(batch), *leaf.shape).requires_grad_() for leaf in leaves]
    values = dict(zip(indices, views, strict=True))
    outputs = per_input_outputs(session, measurement, session.arguments(batch), values)
    for row in range(cotangents.count):
        found = gradients(outputs, views, cotangents.row(row))
        for block, gradient in zip(blocks.values(), found, strict=True):
            if gradient is not None:
                block.values[:, row] = gradient.reshape(len(batch), *block.shape)
    return dict(blocks)


def looped_blocks(
    session: Session,
    measurement: OutputMap,
    batch: Batch,
    cotangents: Cotangents,
    indices: Sequence[int],
) -> dict[int, Block]:
    """One backward pass for each row of each input: the definition itself."""
    blocks = _empty(session, indices, len(batch), cotangents.count)
    leaves = [session.leaves[index] for index in indices]
    rows = [cotangents.row(row) for row in range(cotangents.count)]
    for place in range(len(batch)):
        alone = slice(place, place + 1)
        outputs = measurement.outputs(session, session.arguments(batch.take(alone)))
        for row, cotangent in enumerate(rows):
            found = gradients(outputs, leaves, cotangent[alone])
            for block, gradient in zip(blocks.values(), found, strict=True):
                if gradient is not None:
                    block.values[place, row] = gradient.reshape(block.shape)
    return dict(blocks)


def column_blocks(
    session: Session, outputs: Tensor, cotangents: Cotangents, indices: Sequence[int]
) -> dict[int, Block]:
    """One pass for each parameter, for models with many more outputs than parameters.

    The backward pass is differentiated, since forward mode is wrong or missing for common layers.
    """
    blocks = _empty(session, indices, len(outputs), cotangents.count)
    seed = torch.zeros_like(outputs, requires_grad=True)
    pulled = gradients(outputs, [session.leaves[i] for i in indices], seed, create_graph=True)
    rows, factors = cotangents.rows.clamp(min=0), (cotangents.rows >= 0).double() * cotangents.boost
    for block, gradient in zip(blocks.values(), pulled, strict=True):
        unit = gradient.new_zeros(block.size)
        for column in range(block.size):
            unit[column] = 1
            tangent = gradients(gradient, [seed], unit.view_as(gradient))[0]
            if tangent is not None:
                pushed = cotangents.root.push(tangent.double()).flatten(1)
                block.values.flatten(2)[..., column] = pushed.gather(1, rows) * factors
            unit[column] = 0
    return dict(blocks)
