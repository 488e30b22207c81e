"""The largest eigenvalues of a semi-definite matrix, by Lanczos with thick restarts."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# How much less than its usual share of an eigenvector a random vector may be taken to hold.
_UNLUCKY = 1e3
_BASIS_BYTES, _MOST_VECTORS, _MOST_STEPS = 2**29, 200, 10_000


class RitzPairs(NamedTuple):
    """Descending values (count,), vectors (count, d), and the lengths of their residuals."""

    values: Tensor
    vectors: Tensor
    residuals: Tensor
    converged: bool


def basis_size(d: int, count: int, dtype: torch.dtype) -> int:
    """Return the most vectors that `leading_eigenpairs` holds."""
    return min(d, max(5 * count + 8, min(_MOST_VECTORS, _BASIS_BYTES // (d * dtype.itemsize))))


def leading_eigenpairs(
    multiply: Callable[[Tensor], Tensor], like: Tensor, count: int, random: np.random.Generator
) -> RitzPairs:
    """Return the `count` largest eigenvalues, each as often as it occurs, in float64.

    Args:
        multiply: Applies the matrix to float64 vectors (k, d).
        like: A vector of length d, in the precision of the products and on their device.
        count: At most d.
        random: Gives the starting vectors.
    """
    single = _Krylov(multiply, like, count, 1, random)
    found, steps = single.converge(), single.steps
    del single
    if _misses_a_copy(multiply, like, found, steps, random):
        return _Krylov(multiply, like, count, count, random).converge()
    return found


def _misses_a_copy(
    multiply: Callable[[Tensor], Tensor],
    like: Tensor,
    found: RitzPairs,
    most: int,
    random: np.random.Generator,
) -> bool:
    """Look for a larger eigenvalue than the last, beside the vectors that were found.

    A run from one vector sees each eigenvalue once, however often it occurs. A fresh run amplifies
    another copy at least as a Chebyshev polynomial does, which says how many steps will show it.
    """
    last = float(found.values[-1] + 2 * found.residuals.max())
    larger = found.values[found.values > last]
    if not len(larger) or len(found.values) == len(like):
        return False
    growth = math.acosh(2 * float(larger[-1]) / last - 1)
    steps = 1 + math.log(2 * _UNLUCKY * math.sqrt(len(like))) / max(growth, 1e-6)

    known = found.vectors.to(like.dtype)

    def deflated(vectors: Tensor) -> Tensor:
        _projected_out(vectors := vectors.to(like.dtype, copy=True), known)
        _projected_out(products := multiply(vectors.double()).div_(last).to(like.dtype), known)
        return products

    beside = _Krylov(deflated, like, 1, 1, random).converge(min(most, math.ceil(steps)))
    return float(beside.values[0]) > 1


class _Krylov:
    """An orthonormal basis whose first `done` vectors have been multiplied, and A within it."""

    def __init__(
        self,
        multiply: Callable[[Tensor], Tensor],
        like: Tensor,
        count: int,
        band: int,
        random: np.random.Generator,
    ) -> None:
        self._multiply, self._count, self._band, self._random = multiply, count, band, random
        self._rounding, room = torch.finfo(like.dtype).eps, basis_size(len(like), count, like.dtype)
        self._basis = like.new_empty(room, len(like))
        self._matrix = torch.zeros(room, room, dtype=torch.float64)
        self._done = self._size = self.steps = 0
        # Brings the products near 1, where float32 can square them.
        self._unit = 0.0
        for _ in range(band):
            self._append(None)

    def converge(self, most: int = _MOST_STEPS) -> RitzPairs:
        room, d = self._basis.shape
        for _ in range(most):
            if room < d and self._size + self._band > room:
                self._restart()
            self._step()
            # With many vectors, the small problem would otherwise cost more than the products.
            if self.steps % (1 + self._count // 32) and self._done < d and self.steps < most:
                continue
            values, turn = self._ritz(self._count)
            onward = (self._matrix[self._done : self._size, : self._done] @ turn).norm(dim=0)
            # An eigenvalue's error goes as the square of its residual.
            wanted = self._rounding**0.5 / 10 * values + 8 * self._rounding * values[0]
            if converged := len(values) == self._count and bool((onward <= wanted).all()):
                break
        misses = self._matrix[: self._size, : self._done] @ turn
        misses[: self._done] -= turn * values
        residuals = misses.norm(dim=0) + self._rounding * values[0]
        vectors = (turn.T.to(self._basis) @ self._basis[: self._done]).double()
        vectors /= vectors.norm(dim=1, keepdim=True)
        return RitzPairs(values * self._unit, vectors, residuals * self._unit, converged)

    def _step(self) -> None:
        start, stop = self._done, self._size
        products = self._multiply(self._basis[start:stop].double())
        self._unit = self._unit or float(products.abs().max())
        products = products.div_(self._unit or 1).to(self._basis.dtype)
        columns = self._matrix[:, start:stop]
        # The recent vectors take nearly all, so that one sweep of the rest is usually enough.
        recent = max(0, start - self._band)
        columns[recent:stop] += _projected_out(products, self._basis[recent:stop])
        for _ in range(3):
            before = products.norm(dim=1)
            columns[:stop] += _projected_out(products, self._basis[:stop])
            if (products.norm(dim=1) >= before / 2).all():
                break
        for column, product in zip(columns.T, products, strict=True):
            self._append(product, column, stop)
        self._done, self.steps = stop, self.steps + 1

    def _append(self, vector: Tensor | None, column: Tensor | None = None, known: int = 0) -> None:
        """Add what is new in a vector that is orthogonal to the first `known`, or a random one."""
        size, length = self._size, 0.0
        if vector is not None and column is not None:
            length = float(vector.norm())
            for first in (known, 0, 0) if known < size else ():
                column[first:size] += _projected_out(vector[None], self._basis[first:size])[:, 0]
                before, length = length, float(vector.norm())
                if length >= before / 2:
                    break
        if size == len(self._basis):
            return
        if vector is None or column is None or length <= self._rounding * self._largest():
            normal = self._random.standard_normal(self._basis.shape[1], dtype=np.float32)
            vector = torch.from_numpy(normal).to(self._basis)
            for _ in range(2):
                _projected_out(vector[None], self._basis[:size])
        else:
            column[size] = length
        torch.div(vector, vector.norm(), out=self._basis[size])
        self._size += 1

    def _restart(self) -> None:
        """Keep the best Ritz vectors, and those not yet multiplied."""
        done, size = self._done, self._size
        values, turn = self._ritz(max(self._count, done // 2))
        kept, onward = len(values), self._matrix[done:size, :done] @ turn
        for columns in self._basis.split(2**16, dim=1):
            columns[:kept] = turn.T.to(columns) @ columns[:done]
        self._basis[kept : kept + size - done] = self._basis[done:size].clone()
        self._done, self._size = kept, kept + size - done
        self._matrix.zero_().diagonal()[:kept] = values
        self._matrix[kept : self._size, :kept] = onward

    def _ritz(self, count: int) -> tuple[Tensor, Tensor]:
        matrix = self._matrix[: self._done, : self._done]
        values, vectors = torch.linalg.eigh((matrix + matrix.T) / 2)
        return values.flip(0)[:count].clamp(min=0), vectors.flip(1)[:, :count]

    def _largest(self) -> float:
        return float(self._matrix.abs().max()) / math.sqrt(self._basis.shape[1])


def _projected_out(vectors: Tensor, basis: Tensor) -> Tensor:
    """Remove the vectors' components along the basis, and return them, (len(basis), k)."""
    along = vectors @ basis.T
    vectors.addmm_(along, basis, alpha=-1)
    return along.T.double().cpu()
