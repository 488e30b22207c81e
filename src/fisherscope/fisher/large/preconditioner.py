"""A = I + cF, brought close to the identity by a factor whose determinant is known."""

import torch
from torch import Tensor

from fisherscope.fisher.blocks.base import DENSE_ENTRIES
from fisherscope.fisher.large.kronecker import diagonals, rotated
from fisherscope.fisher.large.minorants import nystrom_factor
from fisherscope.fisher.large.products import Products
from fisherscope.fisher.passes import Passes

# EKFAC overstates the small eigenvalues. At its full power the lower rule closes in more slowly.
_POWER = 0.75


class Preconditioned:
    """C⁻¹AC⁻ᵀ in the Kronecker basis, where CCᵀ = Δ + cF₀.

    F₀ ≤ F is Nyström's approximation, and Δ is a power of the diagonal of I + c(F - F₀), as in
    EKFAC. The strongest directions couple the layers, which no diagonal can show: taking them out
    saves most of the Lanczos steps.

    Attributes:
        known: log det CCᵀ.
        floor: 1/Δ. Once sorted, it is at most the eigenvalues, since A ≥ I + cF₀.
    """

    def __init__(self, passes: Passes, fisher: Products, scale: float, max_rank: int) -> None:
        self._source, self._fisher, self._scale = passes.source, fisher, scale
        diagonal = diagonals(passes, max_rank)
        self._basis, d = diagonal.basis, passes.source.d
        rank = min(max_rank, DENSE_ENTRIES // d)
        factor = (
            nystrom_factor(passes, diagonal, rank) if rank else diagonal.columns.new_zeros(0, d)
        )
        rest = (diagonal.columns - factor.norm(dim=0).square()).clamp_(min=0)
        logs = _POWER * (scale * rest).log1p()
        self.floor, self._shrink = (-logs).exp(), (logs / -2).exp()
        # Through QR, the directions are orthonormal to rounding, and so `known` is exact.
        self._directions, triangle = torch.linalg.qr(factor.mul_(self._shrink).T)
        turn, lengths, _ = torch.linalg.svd(triangle)
        stretches = (scale * lengths.square()).log1p()
        self._correction = (turn * (stretches / -2).expm1()) @ turn.T
        self.known = float(logs.sum() + stretches.sum())

    def multiply(self, vectors: Tensor) -> Tensor:
        """Return the product with each of the vectors (k, d)."""
        scaled = self._deflated(vectors).mul_(self._shrink)
        products = self._fisher(rotated(scaled, self._source, self._basis, back=True))
        products = rotated(products, self._source, self._basis)
        return self._deflated(scaled.add_(products, alpha=self._scale).mul_(self._shrink))

    def _deflated(self, vectors: Tensor) -> Tensor:
        along = vectors @ self._directions @ self._correction
        return vectors.addmm(along, self._directions.T)
