"""The uses of a parameter in one forward pass, and the block that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from fisherscope.fisher.blocks import Block, Outer, added
from fisherscope.fisher.sources.layerwise.rules import Use

# The leading axes, flattened, as (before, inputs, after).
Layout = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Tap:
    """An operation that took a parameter.

    Attributes:
        parameter: Its index.
        transposed: Whether the operation took its transpose.
        shape: Of the operation's output.
        point: The index of that output among those whose gradient is kept.
    """

    parameter: int
    use: Use
    transposed: bool
    shape: torch.Size
    point: int

    def layouts(self, inputs: int) -> list[Layout]:
        """Return each way in which the leading axes could hold `inputs` inputs, likeliest first."""
        leading = self.shape[: self.use.leading]
        total = leading.numel()
        if inputs == 1:
            return [(1, 1, total)]
        found = []
        for axis, size in sorted(enumerate(leading), key=lambda item: item[1] != inputs):
            if size and size % inputs == 0:
                before = leading[:axis].numel()
                found += [before, before * size // inputs]
        return [(before, inputs, total // before // inputs) for before in dict.fromkeys(found)]

    def arranged(self, values: Tensor, layout: Layout) -> Tensor:
        """Turn shape (any, *leading, ...) into (any, inputs, positions, ...)."""
        rest = values.shape[1 + self.use.leading :]
        return values.reshape(len(values), *layout, *rest).transpose(1, 2).flatten(2, 3)

    def block(self, gradients: Tensor, operand: Any) -> Block:
        """Take gradients (inputs, rows, positions, ...) and an operand (inputs, positions, ...)."""
        if operand is not None and operand.is_floating_point():
            operand = operand.to(gradients)
        block = self.use.block(gradients, operand)
        if self.transposed and isinstance(block, Outer):
            return Outer(block.gradients, block.activations, not block.transposed)
        return block


class GradientEdges(list[GradientEdge]):
    """Places in the graph, which stay put if a tensor is later changed in place."""

    def keep(self, output: Tensor) -> Tensor:
        # Changing a view in place would route the graph around its node.
        output = output.clone() if output._is_view() else output
        self.append(get_gradient_edge(output if output.requires_grad else output.requires_grad_()))
        return output


def tapped_block(
    taps: Sequence[Tap], rows: Sequence[Any], mixtures: Sequence[Any], weights: Tensor
) -> Block | None:
    """Return one parameter's block, or None if one of its uses has no axis of inputs.

    Args:
        taps: Its uses.
        rows: For each point, the gradient of every row, shape (rows, *output), or None.
        mixtures: For each point, the gradient of the rows' sum under `weights`.
        weights: Shape (inputs, rows).
    """
    uses = []
    for tap in taps:
        if rows[tap.point] is None:
            continue
        layouts = tap.layouts(len(weights))
        if not layouts:
            return None
        if len(layouts) > 1:
            layouts.sort(
                key=lambda one: _misfit(tap, one, rows[tap.point], mixtures[tap.point], weights)
            )
        operand = tap.use.operand
        if operand is not None:
            operand = tap.arranged(operand.detach()[None], layouts[0])[0]
        block = tap.block(tap.arranged(rows[tap.point], layouts[0]).transpose(0, 1), operand)
        uses.append(block.compacted() if isinstance(block, Outer) else block)
    return added(uses) if uses else None


def _misfit(tap: Tap, layout: Layout, rows: Tensor, mixture: Tensor, weights: Tensor) -> float:
    """Only in the true layout does each entry carry the weights of its own input."""
    before, inputs, _ = layout
    grouped = rows.reshape(len(rows), before, inputs, -1)
    rebuilt = (grouped * weights.T.to(rows)[:, None, :, None]).sum(dim=0)
    return float(torch.dist(rebuilt.flatten(), mixture.flatten()))
