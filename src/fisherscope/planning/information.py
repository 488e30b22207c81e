"""What each candidate would tell about the parameters: its Jacobian rows, kept apart by input."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import TooLargeError
from fisherscope.execution import progress
from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Notes
from fisherscope.fisher.blocks import stacked
from fisherscope.fisher.exact.decompose import require_finite
from fisherscope.fisher.exact.spectrum import all_warnings
from fisherscope.fisher.exact.triangle import Rows, jacobian_rows
from fisherscope.fisher.sources.base import Piece, Source
from fisherscope.planning.criterion import triangles
from fisherscope.planning.greedy import Gradients

SMALLER = "Pass fewer candidates, or choose fewer parameters with params=."


@dataclass(frozen=True)
class Sites:
    """A model on some inputs.

    Attributes:
        weights: What to multiply the rows by, shape (inputs, 1) or (inputs, rows of an input).
    """

    source: Source
    weights: np.ndarray | None = None

    @property
    def even(self) -> bool:
        return self.weights is None or not np.ptp(self.weights)

    def summed(self, theta: Tensor | None) -> Rows:
        return jacobian_rows(self.source, theta, self.weights)

    def by_input(self, theta: Tensor | None) -> tuple[np.ndarray, Rows]:
        """Return the rows written out, shape (inputs, at most d, d), and their sum."""
        source, kept = self.source, []

        def keep(piece: Piece, rows: np.ndarray) -> None:
            inputs = piece.whole.index[piece.members][:, None].expand_as(piece.rows)
            kept.append((inputs[piece.rows >= 0].cpu().numpy(), rows))

        total = jacobian_rows(source, theta, self.weights, each=keep)
        owners, rows = (
            one[0] if len(one) == 1 else np.concatenate(one) for one in zip(*kept, strict=True)
        )
        counts = np.bincount(owners, minlength=source.inputs)
        if np.ptp(counts) or (np.diff(owners) < 0).any():
            order = np.argsort(owners, kind="stable")
            ranks = np.arange(len(owners)) - np.repeat(counts.cumsum() - counts, counts)
            padded = np.zeros((source.inputs, counts.max(), source.d))
            padded[owners[order], ranks] = rows[order]
            rows = padded
        rows = rows.reshape(source.inputs, -1, source.d)
        return (triangles(rows) if rows.shape[1] > source.d else rows), total

    def factored(self, theta: Tensor | None, size: int) -> tuple[list[Gradients], list[str]]:
        """Return the rows in their cheapest form, about `size` inputs to a group, and warnings."""
        source = self.source
        require_memory(
            2 * source.rows * sum(parameter.row_bytes for parameter in source.parameters),
            job=f"Holding the gradients of {source.inputs:,} inputs",
            remedy=SMALLER,
            device=source.device,
        )
        scale = 1.0 if self.weights is None else float(self.weights.flat[0])
        groups, waiting, done, notes = [], [], 0, Notes()
        with (
            source.linearizer(theta) as linearize,
            progress.task("Gradients", source.inputs) as add,
        ):
            for piece in _whole_inputs(source, size):
                jacobian = linearize(piece)
                notes += jacobian.notes
                waiting.append((len(piece.members), jacobian.blocks))
                done += len(piece.members)
                add(len(piece.members))
                inputs = [count for count, _ in waiting]
                if sum(inputs) < size and done < source.inputs:
                    continue
                blocks = []
                for index, parameter in enumerate(source.parameters):
                    if block := stacked([one.get(index) for _, one in waiting], inputs):
                        blocks.append((parameter.columns, block.widened(scale)))
                        require_finite(blocks[-1][1].squares()[0])
                groups.append(Gradients(blocks, source.d))
                waiting = []
        return groups, all_warnings(source, notes)


def _whole_inputs(source: Source, size: int) -> list[Piece]:
    found = []
    for piece in source.pieces():
        parts = zip(piece.members.split(size), piece.rows.split(size), strict=True)
        found += [Piece(piece.whole, members, rows) for members, rows in parts]
    order = torch.cat([piece.whole.index[piece.members] for piece in found])
    if not order.equal(torch.arange(source.inputs)) or len({p.rows.shape[1] for p in found}) > 1:
        raise TooLargeError(
            "The inputs have too many outputs each, or unequal numbers of them, to plan for this "
            "many parameters. Choose at most 32 with params=, or a model with one label an input."
        )
    return found
