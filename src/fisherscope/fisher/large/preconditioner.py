"""A = I + cF, brought close to the identity by a factor whose determinant is known."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fisherscope.fisher.large.kronecker import Basis, rotated
from fisherscope.fisher.sources.base import Source
from fisherscope.numerics.lanczos import Floor

# EKFAC overstates the small eigenvalues. At its full power the lower rule closes in more slowly.
_POWER = 0.75


@dataclass(frozen=True, eq=False)
class Outline:
    """F, roughly, in a Kronecker basis. It serves every c.

    Attributes:
        columns: About its diagonal, shape (d,). Errors here cost steps, and nothing else.
        factor: B with BᵀB ≤ F, shape (rank, d).
    """

    basis: Basis
    columns: Tensor
    factor: Tensor | None = None


class Preconditioned:
    """C⁻¹AC⁻ᵀ in the Kronecker basis, where CCᵀ = Δ + cBᵀB.

    Δ is a power of the diagonal of I + c(F - BᵀB), as in EKFAC.

    Attributes:
        known: log det CCᵀ.
        floor: 1/Δ. Once sorted, it is at most the eigenvalues, since A ≥ I + cBᵀB.
    """

    def __init__(
        self, fisher: Callable[[Tensor], Tensor], source: Source, outline: Outline, scale: float
    ) -> None:
        self._fisher, self._source, self._basis, self._scale = fisher, source, outline.basis, scale
        columns = outline.columns
        factor = columns.new_zeros(0, len(columns)) if outline.factor is None else outline.factor
        rest = (columns - factor.norm(dim=0).square()).clamp_(min=0)
        logs = _POWER * (scale * rest).log1p()
        self.floor, self._shrink = Floor((-logs).exp()), (logs / -2).exp()
        # Through QR, the directions are orthonormal to rounding, and so `known` is exact.
        self._directions, triangle = torch.linalg.qr((factor * self._shrink).T)
        turn, lengths, _ = torch.linalg.svd(triangle)
        stretches = (scale * lengths.square()).log1p()
        self._correction = (turn * (stretches / -2).expm1()) @ turn.T
        self.known = float(logs.sum() + stretches.sum())

    def multiply(self, vectors: Tensor) -> Tensor:
        """Return the product with each of the vectors (k, d)."""
        source, scaled = self._source, self._deflated(vectors).mul_(self._shrink)
        products = self._fisher(rotated(scaled, source, self._basis, back=True))
        products = rotated(products, source, self._basis)
        return self._deflated(scaled.add_(products, alpha=self._scale).mul_(self._shrink))

    def _deflated(self, vectors: Tensor) -> Tensor:
        along = vectors @ self._directions @ self._correction
        return vectors.addmm(along, self._directions.T)
