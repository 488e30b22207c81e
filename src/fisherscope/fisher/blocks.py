"""The columns of the Jacobian that belong to one parameter, in the cheapest exact form.

A block has `rows` rows for each of `inputs` inputs. Each row is the gradient of the parameter,
seen as a matrix of `shape`. Entries may be float32; every product between rows is float64.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

# The size of a temporary array: large enough for fast products, and no burden on memory.
TILE_ENTRIES = 2**22


class Block(ABC):
    inputs: int
    rows: int
    shape: tuple[int, int]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @abstractmethod
    def tile(self, part: slice) -> Tensor:
        """Return some rows of each gradient, shape (inputs, rows, len(part), shape[1])."""

    @abstractmethod
    def probe(self, weights: Tensor, vector: Tensor) -> Tensor:
        """Return the sum of the gradients, weighted by (inputs, rows), times a vector."""

    @abstractmethod
    def widened(self, factor: float = 1.0) -> "Block":
        """Return the block in float64, times `factor`."""

    def dense(self) -> Tensor:
        """Return shape (inputs·rows, size), in the block's own precision."""
        return self.tile(slice(0, self.shape[0])).reshape(-1, self.size)

    def tiles(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield ranges of columns with their float64 values, shape (inputs·rows, columns)."""
        count, (height, width) = self.inputs * self.rows, self.shape
        step = max(1, TILE_ENTRIES // (count * width))
        for start in range(0, height, step):
            stop = min(height, start + step)
            values = self.tile(slice(start, stop)).reshape(count, -1)
            yield slice(start * width, stop * width), values.double()

    def push(self, vectors: Tensor) -> Tensor:
        """Return J·v for each vector: shape (k, size) becomes (k, inputs·rows)."""
        return sum_of(vectors[:, columns] @ values.T for columns, values in self.tiles())

    def pull(self, weights: Tensor) -> Tensor:
        """Return Jᵀ·w for each weight vector: shape (k, inputs·rows) becomes (k, size)."""
        return torch.cat([weights @ values for _, values in self.tiles()], dim=1)

    def squares(self) -> tuple[Tensor, Tensor]:
        """Return the sums of squares of each row and of each column."""
        rows, columns = [], []
        for _, values in self.tiles():
            squared = values.square()
            rows.append(squared.sum(dim=1))
            columns.append(squared.sum(dim=0))
        return sum_of(iter(rows)), torch.cat(columns)

    def projected(self, left: Tensor | None, right: Tensor | None) -> "Block":
        """Return the block of Lᵀ·G·R. A side is None, a matrix of columns, or indices to keep."""
        if left is None and right is None:
            return self
        values = self.tile(slice(0, self.shape[0])).double()
        return Dense(_onto(_onto(values, right).mT, left).mT)


class Dense(Block):
    """Gradients written out, shape (inputs, rows, height, width)."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self.inputs, self.rows, height, width = values.shape
        self.shape = (height, width)

    def tile(self, part: slice) -> Tensor:
        return self.values[:, :, part]

    def probe(self, weights: Tensor, vector: Tensor) -> Tensor:
        return (weights.flatten().to(self.values) @ self.dense()).view(self.shape) @ vector

    def widened(self, factor: float = 1.0) -> Block:
        return Dense(self.values.double() * factor)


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

    def pull(self, weights: Tensor) -> Tensor:
        if not self._contracts_directly(len(weights)):
            return super().pull(weights)
        g, a = self.gradients.double(), self.activations.double().flatten(0, 1)
        pulled = []
        for chunk in weights.unflatten(1, (self.inputs, self.rows)).split(self._chunk()):
            summed = torch.einsum("kbr,brto->btko", chunk, g).reshape(len(a), -1)
            matrices = (summed.T @ a).unflatten(0, (len(chunk), -1))
            pulled.append((matrices.mT if self.transposed else matrices).flatten(1))
        return torch.cat(pulled)

    def squares(self) -> tuple[Tensor, Tensor]:
        if self.positions > 1:
            return super().squares()
        g, a = self.gradients[:, :, 0].double().square(), self.activations[:, 0].double().square()
        columns = g.sum(dim=1).T @ a
        rows = g.sum(dim=2) * a.sum(dim=1, keepdim=True)
        return rows.flatten(), (columns.T if self.transposed else columns).flatten()

    def projected(self, left: Tensor | None, right: Tensor | None) -> Block:
        for_g, for_a = (right, left) if self.transposed else (left, right)
        g, a = _onto(self.gradients.double(), for_g), _onto(self.activations.double(), for_a)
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

    def pull(self, weights: Tensor) -> Tensor:
        g = self.gradients.double().flatten(2)
        tables = g.new_zeros(len(weights), *self.shape)
        for table, weight in zip(tables, weights, strict=True):
            summed = weight.reshape(self.inputs, 1, self.rows) @ g
            table.index_add_(0, self.ids.flatten(), summed.view(-1, self.shape[1]))
        return tables.flatten(1)

    def squares(self) -> tuple[Tensor, Tensor]:
        each, ids, values = self.coalesced()
        squared = values.square()
        rows = squared.new_zeros(self.inputs, self.rows).index_add_(0, each, squared.sum(dim=2))
        columns = squared.new_zeros(self.shape).index_add_(0, ids, squared.sum(dim=1))
        return rows.flatten(), columns.flatten()

    def projected(self, left: Tensor | None, right: Tensor | None) -> Block:
        g = _onto(self.gradients.double(), right)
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


class Sum(Block):
    """A parameter that is used in ways that no one form covers."""

    def __init__(self, terms: list[Block]) -> None:
        self.terms = terms
        self.inputs, self.rows, self.shape = terms[0].inputs, terms[0].rows, terms[0].shape

    def tile(self, part: slice) -> Tensor:
        return sum_of(term.tile(part) for term in self.terms)

    def probe(self, weights: Tensor, vector: Tensor) -> Tensor:
        return sum_of(term.probe(weights, vector) for term in self.terms)

    def widened(self, factor: float = 1.0) -> Block:
        return Sum([term.widened(factor) for term in self.terms])

    def push(self, vectors: Tensor) -> Tensor:
        return sum_of(term.push(vectors) for term in self.terms)

    def pull(self, weights: Tensor) -> Tensor:
        return sum_of(term.pull(weights) for term in self.terms)

    def projected(self, left: Tensor | None, right: Tensor | None) -> Block:
        return Sum([term.projected(left, right) for term in self.terms])


def sum_of(terms: Iterator[Tensor]) -> Tensor:
    return sum(terms, start=next(terms))


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return how a parameter is seen as a matrix: its first axis against the rest."""
    return (shape[0], torch.Size(shape[1:]).numel()) if shape else (1, 1)


def _onto(values: Tensor, basis: Tensor | None) -> Tensor:
    if basis is None:
        return values
    return values @ basis if basis.is_floating_point() else values[..., basis]
