"""Blocks from the taps of one forward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from fisherscope.fisher.blocks import Block, Outer, added
from fisherscope.fisher.sources.layerwise.taps import Layout, Tap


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
