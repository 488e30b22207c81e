"""Σ from the Gram matrix, for a model with more parameters than J has rows.

Let B be J with each column over the root of its prior precision, and LLᵀ = I + BBᵀ. Woodbury's
identity gives (I + BᵀB)⁻¹ = I - Bᵀ(LLᵀ)⁻¹B, which is MMᵀ for M = I - BᵀL⁻ᵀ(L + I)⁻¹B (Andrews
1968). The few parameters with a flat prior, such as intercepts, are left out of B. With H their
columns and W = L⁻¹H, their own precision is WᵀW.
"""

from functools import cached_property

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import track
from fisherscope.fisher.blocks import Block, stacked
from fisherscope.fisher.exact.decompose import require_finite
from fisherscope.fisher.exact.factor import Factor
from fisherscope.fisher.exact.gram_side import add_gram
from fisherscope.fisher.sources.base import Source
from fisherscope.generalization.laplace.covariance import (
    FreeDirections,
    LaplaceCovariance,
    columns_of,
    rounding_errors,
)
from fisherscope.numerics.symmetric import add_row_products


class GramSide:
    """J, a block for each tensor of parameters and in its cheapest form, ready for any prior."""

    def __init__(self, source: Source) -> None:
        require_memory(
            3 * source.rows * sum(p.row_bytes for p in source.parameters) + 32 * source.rows**2,
            job=f"Holding the derivatives of {source.d:,} parameters at {source.inputs:,} inputs",
            remedy="Choose fewer parameters with params=, such as those of the last layer.",
            device=source.device,
        )
        pieces = list(source.pieces())
        with source.linearizer(None) as linearize:
            found = [linearize(piece).blocks for piece in track(pieces, "Gradients", len(pieces))]
        inputs = [len(piece.members) for piece in pieces]
        self.source, self.rows = source, sum(piece.rows.numel() for piece in pieces)
        self.blocks: dict[int, Block] = {}
        for index in range(len(source.parameters)):
            if block := stacked([blocks.pop(index, None) for blocks in found], inputs):
                self.blocks[index] = block.widened()

    def covariance(self, prior: np.ndarray) -> "GramCovariance | None":
        """Return Σ, or None if the prior is too weak beside the data to survive rounding."""
        spreads = torch.tensor(
            np.where(prior > 0, prior, np.inf) ** -0.5, device=self.source.device
        )
        lower = spreads.new_zeros(self.rows, self.rows)
        for index, block in track(self.blocks.items(), "Gram matrix", len(self.blocks)):
            own = spreads[self.source.parameters[index].columns]
            if own.min() < own.max():
                for columns, values in block.tiles():
                    add_row_products(lower, values * own[columns])
            elif own[0]:
                add_gram(lower, [block.widened(float(own[0]))])
        require_finite(lower.diagonal())
        # The trace bounds the largest eigenvalue, beside which the prior's 1 is rounded.
        error = float(lower.trace()) * 2**-52
        lower.diagonal().add_(1)
        factor, failed = torch.linalg.cholesky_ex(lower)
        return None if failed or error > 0.01 else GramCovariance(self, spreads, factor, error)


class GramCovariance(LaplaceCovariance):
    """Holds L and the blocks of J.

    Attributes:
        error: About the most that rounding can change a variance by, as a share of it.
    """

    def __init__(self, side: GramSide, spreads: Tensor, lower: Tensor, error: float) -> None:
        source, self.error = side.source, error
        self._blocks = [(source.parameters[i].columns, block) for i, block in side.blocks.items()]
        self._spreads, self._lower = spreads, lower
        self._flat = (spreads == 0).nonzero()[:, 0]
        flat = self._flat.cpu().numpy()
        columns = columns_of(source, side.blocks, side.rows, flat)
        self._whitened = self._solved(lower, self._tensor(columns.T))
        self._flat_root, self.free = spreads.new_zeros(0, 0), None
        if len(flat):
            factor = Factor.of(self._whitened.T.cpu().numpy(), rounding_errors(source, columns))
            self._flat_root, self.free = self._tensor(factor.root), FreeDirections.of(flat, factor)
        self.d, self.rank = source.d, source.d - len(flat) + self._flat_root.shape[1]

    def colour(self, normals: np.ndarray) -> np.ndarray:
        given, held = self._tensor(normals), self.d - len(self._flat)
        spread, flat = given.new_zeros(len(given), self.d), given[:, held:] @ self._flat_root.T
        spread[:, self._spreads > 0] = given[:, :held]
        rows = self._solved(self._shifted, self._push(spread)) + flat @ self._whitened
        spread = self._spreads * (
            spread - self._pull(self._solved(self._lower.T, rows, upper=True))
        )
        return spread.index_copy_(1, self._flat, flat).cpu().numpy()

    def pull(self, gradients: np.ndarray) -> np.ndarray:
        scaled, rows, flat = self._parts(self._tensor(gradients))
        held = scaled - self._pull(self._solved(self._shifted.T, rows, upper=True))
        return torch.cat([held[:, self._spreads > 0], flat], dim=1).cpu().numpy()

    def products(self, jacobians: np.ndarray, *, centred: bool = False) -> np.ndarray:
        slopes = self._tensor(jacobians)
        slopes = slopes - slopes.mean(dim=1, keepdim=True) if centred else slopes
        parts = (part.unflatten(0, slopes.shape[:2]) for part in self._parts(slopes.flatten(0, 1)))
        prior, learned, flat = (part @ part.mT for part in parts)
        return (prior - learned + flat).cpu().numpy()

    def data_shares(self) -> np.ndarray:
        # They are the eigenvalues of the hat matrix, I - L⁻ᵀ(I - W(WᵀW)⁻¹Wᵀ)L⁻¹.
        rest = self._solved(self._lower, torch.eye(len(self._lower)).to(self._lower))
        basis = self._whitened.T @ self._flat_root
        rest -= rest @ basis @ basis.T
        return 1 - linalg.eigvalsh((rest @ rest.T).cpu().numpy()).clip(0, 1)

    @cached_property
    def _shifted(self) -> Tensor:
        shifted = self._lower.clone()
        shifted.diagonal().add_(1)
        return shifted

    def _parts(self, gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return a, b and c such that a gradient's variance is |a|² - |b|² + |c|²."""
        scaled = gradients * self._spreads
        rows = self._solved(self._lower, self._push(scaled))
        return scaled, rows, (gradients[:, self._flat] - rows @ self._whitened.T) @ self._flat_root

    def _push(self, vectors: Tensor) -> Tensor:
        """Return B times each row."""
        scaled, zeros = vectors * self._spreads, vectors.new_zeros(len(vectors), len(self._lower))
        return sum((block.push(scaled[:, columns]) for columns, block in self._blocks), zeros)

    def _pull(self, rows: Tensor) -> Tensor:
        """Return Bᵀ times each row."""
        found = rows.new_zeros(len(rows), self.d)
        for columns, block in self._blocks:
            block.pull_into(found[:, columns], rows)
        return found * self._spreads

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self._spreads.device)

    @staticmethod
    def _solved(triangle: Tensor, rows: Tensor, *, upper: bool = False) -> Tensor:
        return torch.linalg.solve_triangular(triangle, rows.T, upper=upper).T
