"""Three matrices of rank at most k that lie below F, each with a bound on what it leaves out.

Each function returns eigenvalues that are at most F's own, and further values v such that
log det(I + cF) ≤ Σ log(1 + c·eigenvalues) + Σ log(1 + c·v) for every c ≥ 0.
"""

from functools import partial

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator
from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Sums
from fisherscope.fisher.bounds.kronecker import Basis, Diagonals, rotated
from fisherscope.fisher.fisher_side import add_fisher
from fisherscope.fisher.gram_side import gram_sums
from fisherscope.fisher.passes import Passes, zeros_in
from fisherscope.fisher.products import fisher_products
from fisherscope.fisher.source import Jacobian, Source
from fisherscope.numerics.symmetric import descending_eigenvalues

_POWER_PASSES = 2
# With no more rows than this many blocks of them, every block is decomposed.
_ROW_BLOCKS = 4


def nystrom(passes: Passes, diagonal: Diagonals, rank: int, seed: int) -> tuple[Tensor, Tensor]:
    """F₀ = FQ(QᵀFQ)⁻¹QᵀF for a dense basis Q; then Hadamard's inequality on F - F₀."""
    source = passes.source
    _require(source, 6 * rank * source.d)
    start = torch.from_numpy(generator(seed, 0).standard_normal((rank, source.d))).to(source.device)
    products = rotated(start.mul_(diagonal.columns), source, diagonal.basis, back=True)
    for step in range(_POWER_PASSES + 1):
        basis = torch.linalg.qr(products.T)[0].T.contiguous()
        products = fisher_products(passes, basis, f"subspace {step + 1}")
    values, vectors = torch.linalg.eigh(basis @ products.T)
    # Inverting rounding noise could push F₀ above F.
    kept = values > 1e-13 * values[-1].abs()
    factor = (vectors[:, kept] * values[kept].rsqrt()).T @ products
    remainder = diagonal.columns - rotated(factor, source, diagonal.basis).square_().sum(dim=0)
    eigenvalues = descending_eigenvalues(factor @ factor.T)
    return torch.nn.functional.pad(eigenvalues, (0, rank - len(eigenvalues))), remainder


def kept_rows(passes: Passes, diagonal: Diagonals, rank: int) -> tuple[Tensor, Tensor]:
    """The Gram matrix of the longest rows; then Fischer's inequality on the others."""
    _require(passes.source, rank**2)
    lengths, order = diagonal.rows.sort(descending=True, stable=True)
    live = max(1, int(lengths.count_nonzero()))
    starts = range(0, live if live <= _ROW_BLOCKS * rank else rank, rank)
    found = []
    for start in starts:
        chosen = order[start : min(live, start + rank)].sort()[0]
        lower = gram_sums(passes, chosen=chosen.cpu(), stage=f"rows from {start}")["matrix"]
        lower = lower.to(lengths).div_(passes.source.observations)
        missed = (lower.diagonal() - diagonal.rows[chosen]).abs().sum()
        if (
            passes.source.streamed
            and missed > 1e-2 * lengths.sum() * len(chosen) / live + 1e-2 * lower.trace()
        ):
            raise InputError("The DataLoader's order changes between passes. Turn off shuffling.")
        found.append(descending_eigenvalues(lower))
        del lower
    return found[0], torch.cat([*found[1:], lengths[starts[-1] + rank :]])


def compression(passes: Passes, diagonal: Diagonals, rank: int) -> tuple[Tensor, Tensor]:
    """QᵀFQ for the strongest Kronecker directions; then Fischer's inequality on the others.

    The directions of each parameter form a rectangle, so that its block stays factored.
    """
    source = passes.source
    _require(source, 2 * rank**2)
    remainder = diagonal.columns.clone()
    shares = torch.zeros_like(remainder, dtype=torch.bool).index_fill_(
        0, remainder.topk(rank)[1], True
    )
    sides: Basis = []
    side = 0
    for parameter, bases in zip(source.parameters, diagonal.basis, strict=True):
        entries = remainder[parameter.columns].view(parameter.shape)
        rows, columns = _rectangle(entries, int(shares[parameter.columns].sum()))
        entries[rows[:, None], columns] = 0
        left, right = (
            kept if full is None else full[:, kept]
            for full, kept in zip(bases, (rows, columns), strict=True)
        )
        sides.append((left, right))
        side += len(rows) * len(columns)
    lower = passes.over_rows("compression", partial(_accumulate_compression, sides, side))["matrix"]
    return descending_eigenvalues(lower.to(remainder).div_(source.observations)), remainder


def _rectangle(entries: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return the rows and columns of at most `most` entries that hold much of the spectrum."""
    rows, columns = (entries.sum(dim=axis).argsort(descending=True)[:most] for axis in (1, 0))
    if not most:
        return rows, columns
    # A concave weight, as the log-determinant has: breadth counts for more than a few peaks.
    held = entries[rows][:, columns].pow(0.25).cumsum(dim=0).cumsum(dim=1)
    heights = torch.arange(1, len(rows) + 1, device=entries.device)
    widths = (most // heights).clamp(max=len(columns))
    best = int(held[heights - 1, widths - 1].argmax())
    return rows[: best + 1], columns[: int(widths[best])]


def _accumulate_compression(
    sides: Basis, side: int, source: Source, jacobian: Jacobian, sums: Sums
) -> None:
    placed, offset = [], 0
    for index, kept in enumerate(sides):
        size = torch.Size(0 if part is None else part.shape[-1] for part in kept).numel()
        if size and index in jacobian.blocks:
            placed.append((offset, jacobian.blocks[index].projected(*kept)))
        offset += size
    add_fisher(zeros_in(sums, "matrix", source, side, side), placed)


def _require(source: Source, entries: int) -> None:
    require_memory(
        8 * entries, job="The lower bound", remedy="Lower max_rank.", device=source.device
    )
