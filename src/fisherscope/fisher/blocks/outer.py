"""Gradients of a linear map, kept as outer products."""

import torch
from torch import Tensor

from fisherscope.fisher.blocks.base import TILE_ENTRIES, Block, Dense, onto


class Outer(Block):
    """Gradients Σ over positions of g ⊗ a, or of a ⊗ g if `transposed`.

    Attributes:
        gradients: g, shape (inputs, rows, positions, outputs).
        activations: a, shape (inputs, positions, features), which all rows of an input share.
    """

    def __init__(self, gradients: Tensor, activations: Tensor, transposed: bool = False) -> None:
        self.gradients, self.activations, self.transposed = gradients, activations, transposed
        self.inputs, self.rows, self.positions, outputs = gradients.shape
        features = activations.shape[-1]
        self.shape = (features, outputs) if transposed else (outputs, features)

    def tile(self, part: slice) -> Tensor:
        g, a = self.gradients, self.activations
        if self.positions == 1:
            left, right = (a[:, None], g) if self.transposed else (g, a[:, None])
            return left[..., part].mT * right
        if self.transposed:
            return torch.einsum("bti,brto->brio", a[..., part], g)
        return torch.einsum("brto,bti->broi", g[..., part], a)

    def probe(self, weights: Tensor, vector: Tensor) -> Tensor:
        g = (weights.to(self.gradients)[:, None] @ self.gradients.flatten(2)).flatten()
        g, a = g.view(self.inputs * self.positions, -1), self.activations.flatten(0, 1)
        return (g @ vector) @ a if self.transposed else (a @ vector) @ g

    def widened(self, factor: float = 1.0) -> Block:
        return Outer(self.gradients.double() * factor, self.activations.double(), self.transposed)

    def columns(self, wanted: Tensor) -> Tensor:
        if self.positions > 1:
            return super().columns(wanted)
        down, across = wanted // self.shape[1], wanted % self.shape[1]
        of_g, of_a = (across, down) if self.transposed else (down, across)
        g = self.gradients[:, :, 0].permute(2, 0, 1).contiguous().double()
        return g[of_g].mul_(self.activations.permute(2, 0, 1)[of_a]).flatten(1)

    def push(self, vectors: Tensor) -> Tensor:
        if not self._contracts_directly(len(vectors)):
            return super().push(vectors)
        g, a = self.gradients.double(), self.activations.double()
        matrices = vectors.unflatten(1, self.shape)
        pushed = []
        for chunk in (matrices.mT if self.transposed else matrices).split(self._chunk()):
            moved = (a @ chunk.flatten(0, 1).T).unflatten(-1, (len(chunk), -1))
            pushed.append(torch.einsum("btko,brto->kbr", moved, g).flatten(1))
        return torch.cat(pushed)

    def pull_into(self, target: Tensor, weights: Tensor) -> None:
        if not self._contracts_directly(len(weights)):
            super().pull_into(target, weights)
            return
        g, a = self.gradients.double(), self.activations.double().flatten(0, 1)
        chunks = weights.unflatten(1, (self.inputs, self.rows)).split(self._chunk())
        targets = target.unflatten(1, self.shape).split(self._chunk())
        for chunk, sums in zip(chunks, targets, strict=True):
            summed = chunk.transpose(0, 1).contiguous() @ g.flatten(2)
            summed = summed.unflatten(2, g.shape[2:]).transpose(1, 2).reshape(len(a), -1)
            matrices = (summed.T @ a).unflatten(0, (len(chunk), -1))
            sums.add_(matrices.mT if self.transposed else matrices)

    def squares(self) -> tuple[Tensor, Tensor]:
        if self.positions > 1:
            return super().squares()
        g, a = self.gradients[:, :, 0].double().square(), self.activations[:, 0].double().square()
        columns = g.sum(dim=1).T @ a
        rows = g.sum(dim=2) * a.sum(dim=1, keepdim=True)
        return rows.flatten(), (columns.T if self.transposed else columns).flatten()

    def projected(self, left: Tensor | None, right: Tensor | None) -> Block:
        for_g, for_a = (right, left) if self.transposed else (left, right)
        g, a = onto(self.gradients.double(), for_g), onto(self.activations.double(), for_a)
        return Outer(g, a, self.transposed)

    def compacted(self) -> Block:
        """Drop positions whose gradient is zero, and write the rest out if that is smaller."""
        if self.positions == 1:
            return self
        g, a = self.gradients, self.activations
        live = (g.amax(dim=(1, 3)) != 0) | (g.amin(dim=(1, 3)) != 0)
        needed = max(1, int(live.sum(dim=1).max()))
        if needed < 0.8 * self.positions:
            kept = live.byte().argsort(dim=1, descending=True, stable=True)[:, :needed]
            each = torch.arange(self.inputs, device=g.device)[:, None]
            g, a = g.transpose(1, 2)[each, kept].transpose(1, 2).contiguous(), a[each, kept]
        block = Outer(g, a, self.transposed)
        if block.positions > 1 and self.inputs * self.rows * self.size <= g.numel() + a.numel():
            return Dense(block.tile(slice(None)))
        return block

    def _contracts_directly(self, vectors: int) -> bool:
        return self.positions * vectors < self.rows * (self.positions + vectors)

    def _chunk(self) -> int:
        return max(1, TILE_ENTRIES * self.rows // self.gradients.numel())
