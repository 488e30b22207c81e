"""What every block can do, and the two forms that need no structure."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

# The size of a temporary array: large enough for fast products, and no burden on memory.
TILE_ENTRIES = 2**22
# The most entries of a dense d × max_rank factor that bounds may hold.
DENSE_ENTRIES = 2**25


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

    def columns(self, wanted: Tensor) -> Tensor:
        """Return some rows of Jᵀ in float64, shape (len(wanted), inputs·rows)."""
        found = wanted.new_empty(len(wanted), self.inputs * self.rows, dtype=torch.float64)
        for columns, values in self.tiles():
            inside = (wanted >= columns.start) & (wanted < columns.stop)
            found[inside] = values[:, wanted[inside] - columns.start].T
        return found

    def push(self, vectors: Tensor) -> Tensor:
        """Return J·v for each vector: shape (k, size) becomes (k, inputs·rows)."""
        return sum_of(vectors[:, columns] @ values.T for columns, values in self.tiles())

    def pull_into(self, target: Tensor, weights: Tensor) -> None:
        """Add Jᵀ·w for each weight vector (k, inputs·rows) to its row of `target` (k, size)."""
        for columns, values in self.tiles():
            target[:, columns].addmm_(weights, values)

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
        return Dense(onto(onto(values, right).mT, left).mT)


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

    def pull_into(self, target: Tensor, weights: Tensor) -> None:
        for term in self.terms:
            term.pull_into(target, weights)

    def projected(self, left: Tensor | None, right: Tensor | None) -> Block:
        return Sum([term.projected(left, right) for term in self.terms])


def sum_of(terms: Iterator[Tensor]) -> Tensor:
    return sum(terms, start=next(terms))


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return how a parameter is seen as a matrix: its first axis against the rest."""
    return (shape[0], torch.Size(shape[1:]).numel()) if shape else (1, 1)


def onto(values: Tensor, basis: Tensor | None) -> Tensor:
    """Project the last axis on a matrix's columns, or keep some of its indices."""
    if basis is None:
        return values
    if not basis.is_floating_point():
        return values[..., basis]
    # As one matrix: torch would treat a transposed batch as many products with a vector.
    return (values.flatten(0, -2) @ basis).unflatten(0, values.shape[:-1])
