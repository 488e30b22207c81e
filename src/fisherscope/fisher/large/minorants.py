"""Three matrices of rank at most k that lie below F, each with a bound on what it leaves out.

`nystrom`, `kept_rows` and `compression` return eigenvalues that are at most F's own, and further
values v such that log det(I + cF) ≤ Σ log(1 + c·eigenvalues) + Σ log(1 + c·v) for every c ≥ 0.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.execution.runner import Sums
from fisherscope.fisher.blocks import TILE_ENTRIES, Block
from fisherscope.fisher.exact.fisher_side import add_fisher
from fisherscope.fisher.exact.gram_side import gram_sums
from fisherscope.fisher.large.kronecker import Basis, Diagonals, rotated
from fisherscope.fisher.passes import Passes, zeros_in
from fisherscope.fisher.sources.base import Jacobian, Source
from fisherscope.numerics.symmetric import add_row_products, descending_eigenvalues

# How many diagonal blocks of the remainder are decomposed; its other entries count one by one.
_COLUMN_BLOCKS = 16
# With no more rows than this many blocks of them, every block is decomposed.
_ROW_BLOCKS = 4


def nystrom_factor(passes: Passes, diagonal: Diagonals, rank: int) -> Tensor:
    """Return B, with at most `rank` rows, in the Kronecker basis: BᵀB = FQ(QᵀFQ)⁻¹QᵀF ≤ F.

    Q holds the strongest directions. A power pass would raise the lower bound by 1 or 2%, and
    loosen the upper one by more.
    """
    source = passes.source
    strongest = diagonal.columns.topk(rank)[1]
    job = partial(_accumulate_strongest, diagonal.basis, strongest)
    products = passes.over_rows("strongest directions", job)["products"]
    products = products.to(diagonal.columns).div_(source.observations)
    for some in products.split(max(1, TILE_ENTRIES // source.d)):
        some.copy_(rotated(some, source, diagonal.basis))
    values, vectors = torch.linalg.eigh(products[:, strongest])
    # Inverting rounding noise could push BᵀB above F.
    kept = values > 1e-13 * values[-1].abs()
    return (vectors[:, kept] * values[kept].rsqrt()).T @ products


def nystrom(
    passes: Passes, diagonal: Diagonals, rank: int, factor: Tensor
) -> tuple[Tensor, Tensor]:
    """Nyström's approximation; then Fischer's inequality on what it leaves of F."""
    source = passes.source
    left, order = (diagonal.columns - factor.square().sum(dim=0)).sort(descending=True)
    groups = order[: min(_COLUMN_BLOCKS * rank, source.d - len(factor))].split(rank)
    sums = passes.over_rows("remainder", partial(_accumulate_groups, diagonal.basis, groups))
    remainder = [left[sum(map(len, groups)) :]]
    for number, group in enumerate(groups):
        lower = sums.pop(f"group:{number}").to(factor).div_(source.observations)
        remainder.append(descending_eigenvalues(lower - factor[:, group].T @ factor[:, group]))
    eigenvalues = descending_eigenvalues(factor @ factor.T) if len(factor) else left[:0]
    return eigenvalues, torch.cat(remainder)


def _in_basis(basis: Basis, jacobian: Jacobian) -> Iterator[tuple[int, Block]]:
    return ((index, block.projected(*basis[index])) for index, block in jacobian.blocks.items())


def _columns(
    source: Source, blocks: Iterable[tuple[int, Block]], rows: int, wanted: Tensor
) -> Tensor:
    """Return the `wanted` rows of Jᵀ."""
    found = torch.zeros(len(wanted), rows, dtype=torch.float64, device=source.device)
    for index, block in blocks:
        local = wanted.to(source.device) - source.parameters[index].offset
        inside = (local >= 0) & (local < block.size)
        if inside.any():
            found[inside] = block.columns(local[inside])
        del block  # Before the next is made.
    return found


def _accumulate_strongest(
    basis: Basis, strongest: Tensor, source: Source, jacobian: Jacobian, sums: Sums
) -> None:
    """Add QᵀF in the parameters' own coordinates, so that one rotated block is held at a time."""
    products = zeros_in(sums, "products", source, len(strongest), source.d)
    columns = _columns(source, _in_basis(basis, jacobian), jacobian.piece.rows.numel(), strongest)
    for index, block in jacobian.blocks.items():
        block.pull_into(products[:, source.parameters[index].columns], columns)


def _accumulate_groups(
    basis: Basis, groups: Sequence[Tensor], source: Source, jacobian: Jacobian, sums: Sums
) -> None:
    blocks = list(_in_basis(basis, jacobian))
    for number, group in enumerate(groups):
        lower = zeros_in(sums, f"group:{number}", source, len(group), len(group))
        add_row_products(lower, _columns(source, blocks, jacobian.piece.rows.numel(), group))


def gram_of(passes: Passes, diagonal: Diagonals, rows: Tensor, start: int = 0) -> Tensor:
    """Return the lower triangle of the Gram matrix of some rows, over the observations."""
    chosen = rows.sort()[0]
    lower = gram_sums(passes, chosen=chosen.cpu(), stage=f"rows from {start}")["matrix"]
    lower = lower.to(diagonal.rows).div_(passes.source.observations)
    missed = (lower.diagonal() - diagonal.rows[chosen]).abs().sum()
    if passes.source.streamed and missed > 1e-2 * lower.trace():
        raise InputError("The DataLoader's order changes between passes. Turn off shuffling.")
    return lower


def kept_rows(passes: Passes, diagonal: Diagonals, rank: int) -> tuple[Tensor, Tensor]:
    """The Gram matrix of the longest rows; then Fischer's inequality on the others."""
    lengths, order = diagonal.rows.sort(descending=True, stable=True)
    live = max(1, int(lengths.count_nonzero()))
    starts = range(0, live if live <= _ROW_BLOCKS * rank else rank, rank)
    found = []
    for start in starts:
        lower = gram_of(passes, diagonal, order[start : min(live, start + rank)], start)
        found.append(descending_eigenvalues(lower, frugal=True))
        del lower
    return found[0], torch.cat([*found[1:], lengths[starts[-1] + rank :]])


def compression(passes: Passes, diagonal: Diagonals, rank: int) -> tuple[Tensor, Tensor]:
    """QᵀFQ for the strongest Kronecker directions; then Fischer's inequality on the others.

    The directions of each parameter form a rectangle, so that its block stays factored.
    """
    source = passes.source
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
    lower = lower.to(remainder).div_(source.observations)
    return descending_eigenvalues(lower, frugal=True), remainder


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
