"""One use of a parameter, and where the inputs lie among the axes of its output."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fisherscope.fisher.blocks import Block, Outer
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
