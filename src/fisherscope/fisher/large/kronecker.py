"""An orthonormal basis in which F is nearly diagonal, and F's exact diagonal in it (EKFAC).

Each parameter's gradients G are rotated to Lᵀ·G·R. Any orthonormal L and R give true bounds;
the eigenvectors of Σ GGᵀ and Σ GᵀG give good ones.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Notes, Sums
from fisherscope.fisher.blocks import Block, Dense, Outer
from fisherscope.fisher.exact.decompose import require_finite
from fisherscope.fisher.passes import Passes, zeros_in
from fisherscope.fisher.sources.base import Jacobian, Source
from fisherscope.numerics.symmetric import add_row_products

_LARGEST_ROTATION = 4096

Basis = list[tuple[Tensor | None, Tensor | None]]


@dataclass(frozen=True, eq=False)
class Diagonals:
    """Two ways to split the trace of F.

    Attributes:
        columns: The diagonal of F in `basis`, shape (d,).
        rows: The diagonal of the Gram matrix, counted along the pieces.
    """

    basis: Basis
    columns: Tensor
    rows: Tensor
    notes: Notes


def kronecker_basis(passes: Passes, max_rank: int) -> Basis:
    """Take one pass. A thinned one is after speed, and does not turn biases."""
    source = passes.source
    largest = min(max_rank, _LARGEST_ROTATION)
    rotated_sides = [side for p in source.parameters for side in p.shape if side <= largest]
    require_memory(
        16 * (source.d + sum(side**2 for side in rotated_sides)),
        job=f"Bounding a Fisher matrix of {source.d:,} parameters",
        remedy="Choose fewer parameters with params=, or lower max_rank.",
        device=source.device,
    )
    moments = passes.over_rows("basis", partial(_accumulate_moments, largest, passes.span is None))

    def eigenvectors(key: str) -> Tensor | None:
        if key not in moments:
            return None
        require_finite(moments[key])
        return torch.linalg.eigh(moments.pop(key).to(source.device))[1]

    return [(eigenvectors(f"0:{i}"), eigenvectors(f"1:{i}")) for i in range(len(source.parameters))]


def diagonals(passes: Passes, basis: Basis | None = None) -> Diagonals:
    """Take one pass. With no basis, the parameters keep their own coordinates."""
    source = passes.source
    basis = basis or [(None, None)] * len(source.parameters)
    sums = passes.over_rows("diagonal", partial(_accumulate_squares, basis))
    starts = sorted(int(key[5:]) for key in sums if key.startswith("rows:"))
    rows = torch.cat([sums.pop(f"rows:{start}") for start in starts]).to(source.device)
    require_finite(rows)
    columns = sums.pop("columns").to(source.device).div_(source.observations)
    return Diagonals(basis, columns, rows / source.observations, sums.notes)


def rotated(vectors: Tensor, source: Source, basis: Basis, *, back: bool = False) -> Tensor:
    """Return vectors (k, d) in the basis's coordinates, or `back` from them."""
    result = torch.empty_like(vectors)
    for parameter, (left, right) in zip(source.parameters, basis, strict=True):
        matrices = vectors[:, parameter.columns].unflatten(1, parameter.shape)
        if left is not None:
            matrices = (left if back else left.T) @ matrices
        if right is not None:
            matrices = matrices @ (right.T if back else right)
        result[:, parameter.columns] = matrices.flatten(1)
    return result


def _factors(block: Block, axis: int) -> Tensor | None:
    """Return A with AAᵀ = Σ GGᵀ for axis 0 and Σ GᵀG for axis 1, treating positions as rows."""
    if isinstance(block, Dense):
        return block.values.movedim(2 + axis, 0).flatten(1)
    if not isinstance(block, Outer):
        return None
    g, a = block.gradients.double(), block.activations.double()
    if axis == block.transposed:
        return (g * a.norm(dim=2)[:, None, :, None]).flatten(0, 2).T
    return (a * g.norm(dim=3).norm(dim=1)[..., None]).flatten(0, 1).T


def _accumulate_moments(
    largest: int, biases: bool, source: Source, jacobian: Jacobian, sums: Sums
) -> None:
    for index, block in jacobian.blocks.items():
        for axis, side in enumerate(block.shape if biases or min(block.shape) > 1 else ()):
            if 1 < side <= largest and (factors := _factors(block, axis)) is not None:
                add_row_products(
                    zeros_in(sums, f"{axis}:{index}", source, side, side), factors.double()
                )


def _accumulate_squares(basis: Basis, source: Source, jacobian: Jacobian, sums: Sums) -> None:
    columns = zeros_in(sums, "columns", source, source.d)
    rows = zeros_in(sums, f"rows:{jacobian.piece.start}", source, jacobian.piece.rows.numel())
    for index, block in jacobian.blocks.items():
        by_row, by_column = block.projected(*basis[index]).squares()
        rows += by_row
        columns[source.parameters[index].columns] += by_column
