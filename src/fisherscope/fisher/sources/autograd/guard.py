"""The run-time check of per-input gradients against one plain backward pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fisherscope.core.errors import UnsupportedError
from fisherscope.fisher.blocks import Block, matrix_shape
from fisherscope.fisher.sources.autograd.measurement import Cotangents

REENTRANT = (
    "The model uses re-entrant gradient checkpointing, which hides the gradients of its "
    "parameters. Pass use_reentrant=False to checkpoint, or turn checkpointing off."
)
_TOLERANCE = {torch.float32: 2e-4, torch.float64: 1e-10}
# With few parameters one sample says little about the noise, and more cost nothing.
_RESCALINGS, _FEW = (1.3717, 0.7229, 1.1591, 0.8837), 64


def gradients(
    outputs: Tensor, targets: Sequence[Any], cotangent: Tensor, *, create_graph: bool = False
) -> list[Any]:
    """Return the gradient for each target, or None if it plays no part. The graph is kept."""
    if not outputs.requires_grad or not targets:
        return [None] * len(targets)
    try:
        found = torch.autograd.grad(
            outputs,
            targets,
            cotangent,
            retain_graph=True,
            create_graph=create_graph,
            allow_unused=True,
        )
    except RuntimeError as error:
        if "use_reentrant" in str(error):
            raise UnsupportedError(REENTRANT) from error
        raise UnsupportedError(
            f"Autograd cannot differentiate the model: {error} Make sure that a plain backward "
            "pass works in eval mode."
        ) from error
    return [g.to_dense() if g is not None and g.is_sparse else g for g in found]


class Guard:
    """Each parameter's gradient under random weights for every row, times a random vector.

    A block that misses a use of its parameter, or gives a row to the wrong input, disagrees.

    Attributes:
        expected: By parameter index, for those that the outputs depend on.
        at_points: The same pass's gradients at the tapped outputs.
    """

    def __init__(
        self,
        outputs: Tensor,
        leaves: Mapping[int, Tensor],
        cotangents: Cotangents,
        points: Sequence[Any] = (),
    ) -> None:
        self._outputs, self._leaves, self._cotangents = outputs, leaves, cotangents
        widths = {index: matrix_shape(leaf.shape)[1] for index, leaf in leaves.items()}
        # Signs, so that squared norms are unbiased for those of the whole gradient.
        signs = torch.randint(
            2, (max(widths.values()),), generator=torch.Generator().manual_seed(1)
        )
        self._vectors = {i: (2 * signs[:width] - 1).to(leaves[i]) for i, width in widths.items()}
        found = gradients(
            outputs, [*leaves.values(), *points], cotangents.rounded(cotangents.mixture)
        )
        self.expected = self._probed(found[: len(leaves)], list(leaves))
        self.moving = [
            i
            for i, g in zip(leaves, found, strict=False)
            if g is not None and (self.expected[i].any() or g.any())
        ]
        self.at_points = found[len(leaves) :]
        self.total = sum(_square(value) for value in self.expected.values())

    def discrepancy(self, index: int, block: Block) -> float | None:
        """Return the squared difference from plain autograd, or None if it exceeds rounding."""
        expected, vector = self.expected[index], self._vectors[index]
        difference = _square(block.probe(self._cotangents.weights, vector) - expected)
        # A gradient that is zero in exact arithmetic has only the others' rounding to go by.
        floor = (30 * torch.finfo(vector.dtype).eps) ** 2 * self.total
        allowed = _TOLERANCE[vector.dtype] ** 2 * _square(expected) + floor
        return difference if difference <= allowed else None

    def noise(self, indices: Sequence[int]) -> float:
        """Return the squared rounding error of these gradients: they should scale exactly."""
        leaves = [self._leaves[index] for index in indices]
        few = sum(leaf.numel() for leaf in leaves) < _FEW
        errors = [0.0]
        for factor in _RESCALINGS[: None if few else 1] if leaves else ():
            cotangent = self._cotangents.rounded(self._cotangents.mixture * factor)
            again = self._probed(gradients(self._outputs, leaves, cotangent), indices)
            errors.append(
                sum(_square(again[i].double() / factor - self.expected[i]) for i in again)
            )
        return max(errors)

    def _probed(self, found: Sequence[Any], indices: Sequence[int]) -> dict[int, Tensor]:
        return {
            index: gradient.reshape(matrix_shape(gradient.shape)) @ self._vectors[index]
            for index, gradient in zip(indices, found, strict=True)
            if gradient is not None
        }


def _square(values: Tensor) -> float:
    return float(values.double().square().sum())
