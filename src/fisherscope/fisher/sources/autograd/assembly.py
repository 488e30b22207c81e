"""The Jacobians of many draws, written out from their blocks."""

import math
import threading
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from fisherscope.fisher.blocks import Block, Dense, Outer
from fisherscope.models.session import TorchModel
from fisherscope.numerics.partition import even_share

# For what a single sample of the rounding errors can miss.
_NOISE_MARGIN = 2
# About the size of a CPU's cache.
_GROUP_ENTRIES = 2**20


class Assembler(threading.local):
    """Keeps one array for each thread, since fresh pages cost more than filling them does."""

    def __init__(self, model: TorchModel) -> None:
        self._sizes = [shape.numel() for shape in model.shapes]
        self._kept = torch.empty(0, dtype=torch.float64, device=model.device)

    def __call__(
        self, blocks: Mapping[int, Block], thetas: Tensor, inputs: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield Jᵀ and its noise for groups of draws that fit the cache; see `Columns`.

        Each block holds every pair of a draw and an input. Unless `thetas` needs gradients, its
        last row is the rounding errors.
        """
        in_place = not thetas.requires_grad
        rows = next((block.rows - in_place for block in blocks.values()), 1)
        step = len(thetas)
        if in_place and self._kept.is_cpu:
            step = even_share(step, max(1, _GROUP_ENTRIES // (thetas.shape[1] * rows * inputs)))
        with torch.set_grad_enabled(not in_place):
            blocks = {index: _simplified(block) for index, block in blocks.items()}
        for start in range(0, len(thetas), step):
            draws = min(step, len(thetas) - start)
            whole = self._array(draws, thetas.shape[1], rows, inputs)
            with torch.set_grad_enabled(not in_place):
                found = self._filled(whole, blocks, start, in_place)
            yield found

    def _filled(
        self, whole: Tensor, blocks: Mapping[int, Block], start: int, in_place: bool
    ) -> tuple[Tensor, Tensor]:
        draws, _, rows, inputs = whole.shape
        noise = whole.new_zeros(draws)

        def inputs_last(values: Tensor) -> Tensor:
            """That axis alone is long enough to vectorise."""
            moved = values.unflatten(0, (-1, inputs))[start : start + draws].permute(0, 3, 2, 1)
            return moved.to(torch.float64, memory_format=torch.contiguous_format, copy=True)

        parts = []
        for index, place in enumerate(whole.split(self._sizes, dim=1)):
            block = blocks.get(index)
            if block is None:
                parts.append(place.zero_())
            elif isinstance(block, Outer):
                g, a = inputs_last(block.gradients[:, :, 0]), inputs_last(block.activations)
                left, right = (a, g[:, :, :rows]) if block.transposed else (g[:, :, :rows], a)
                target = place.unflatten(1, block.shape) if in_place else None
                parts.append(torch.mul(left[:, :, None], right[:, None], out=target).flatten(1, 2))
                if in_place:
                    lengths = g[:, :, rows].square_().sum(dim=1) * a[:, :, 0].square_().sum(dim=1)
                    noise += lengths.sum(dim=1)
            else:
                values = inputs_last(block.tile(slice(0, block.shape[0])).flatten(2))
                parts.append(place.copy_(values[:, :, :rows]) if in_place else values)
                if in_place:
                    noise += values[:, :, rows].square_().sum(dim=(1, 2))
        return (whole if in_place else torch.cat(parts, dim=1)).flatten(2), _NOISE_MARGIN * noise

    def _array(self, *shape: int) -> Tensor:
        size = math.prod(shape)
        if len(self._kept) < size:
            self._kept = self._kept.new_empty(size)
        return self._kept[:size].view(shape)


def _simplified(block: Block) -> Block:
    """Return single outer products as they are, and anything else written out."""
    if isinstance(block, Outer) and block.positions == 1:
        return block
    return Dense(block.tile(slice(0, block.shape[0])))
