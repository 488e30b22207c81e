"""Gradients of an embedding table, kept by id."""

import torch
from torch import Tensor

from fisherscope.fisher.blocks.base import Block, onto
from fisherscope.fisher.blocks.outer import Outer


class Lookup(Block):
    """Gradients of a table of `height` rows, of which each position reads one.

    Attributes:
        gradients: Shape (inputs, rows, positions, width).
        ids: Shape (inputs, positions).
    """

    def __init__(self, gradients: Tensor, ids: Tensor, height: int) -> None:
        self.gradients, self.ids = gradients, ids
        self.inputs, self.rows, self.positions, width = gradients.shape
        self.shape = (height, width)

    def tile(self, part: slice) -> Tensor:
        height = part.stop - part.start
        each, position = ((self.ids >= part.start) & (self.ids < part.stop)).nonzero().T
        values = self.gradients.new_zeros(self.inputs * height, self.rows, self.shape[1])
        places = each * height + self.ids[each, position] - part.start
        values.index_add_(0, places, self.gradients[each, :, position])
        return values.unflatten(0, (self.inputs, height)).transpose(1, 2)

    def probe(self, weights: Tensor, vector: Tensor) -> Tensor:
        amounts = ((self.gradients @ vector) * weights.to(vector)[..., None]).sum(dim=1)
        return vector.new_zeros(self.shape[0]).index_add_(0, self.ids.flatten(), amounts.flatten())

    def widened(self, factor: float = 1.0) -> Block:
        return Lookup(self.gradients.double() * factor, self.ids, self.shape[0])

    def push(self, vectors: Tensor) -> Tensor:
        g, tables = self.gradients.double().flatten(2), vectors.unflatten(1, self.shape)
        return torch.stack([(g @ t[self.ids].flatten(1)[..., None]).flatten() for t in tables])

    def pull_into(self, target: Tensor, weights: Tensor) -> None:
        g = self.gradients.double().flatten(2)
        for table, weight in zip(target.unflatten(1, self.shape), weights, strict=True):
            summed = weight.reshape(self.inputs, 1, self.rows) @ g
            table.index_add_(0, self.ids.flatten(), summed.view(-1, self.shape[1]))

    def squares(self) -> tuple[Tensor, Tensor]:
        each, ids, values = self.coalesced()
        squared = values.square()
        rows = squared.new_zeros(self.inputs, self.rows).index_add_(0, each, squared.sum(dim=2))
        columns = squared.new_zeros(self.shape).index_add_(0, ids, squared.sum(dim=1))
        return rows.flatten(), columns.flatten()

    def projected(self, left: Tensor | None, right: Tensor | None) -> Block:
        g = onto(self.gradients.double(), right)
        if left is None:
            return Lookup(g, self.ids, self.shape[0])
        if left.is_floating_point():
            return Outer(g, left[self.ids], transposed=True)
        places = torch.full((self.shape[0],), -1, device=g.device)
        places[left] = torch.arange(len(left), device=g.device)
        ids = places[self.ids]
        return Lookup(g * (ids >= 0)[:, None, :, None], ids.clamp(min=0), len(left))

    def coalesced(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the input, id and summed gradients (rows, width) of each pair, ordered by id."""
        each = torch.arange(self.inputs, device=self.ids.device)[:, None]
        pairs, places = (self.ids * self.inputs + each).unique(return_inverse=True)
        g = self.gradients.transpose(1, 2).flatten(0, 1).double()
        values = g.new_zeros(len(pairs), *g.shape[1:]).index_add_(0, places.flatten(), g)
        return pairs % self.inputs, pairs // self.inputs, values
