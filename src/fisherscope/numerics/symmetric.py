"""Symmetric float64 matrices of which only the lower triangle is kept."""

from concurrent.futures import ThreadPoolExecutor

import scipy.linalg
import torch
from torch import Tensor

# From this side, looking for zero rows costs little beside the decomposition.
_LARGE = 768
_STRIP = 512
_COPY_BYTES = 2**28


def add_row_products(lower: Tensor, rows: Tensor) -> None:
    """Add `rows @ rows.T` to a lower triangle, in about half the operations of the product."""
    side = len(rows)
    strip = min(_STRIP, max(64, side // 8 // 32 * 32))
    for start in range(0, side, strip):
        stop = min(side, start + strip)
        lower[start:stop, :stop].addmm_(rows[start:stop], rows[:stop].T)


def row_products(rows: Tensor) -> Tensor:
    """Return `rows @ rows.mT` for a batch of matrices, skipping some of what symmetry gives."""
    if rows.is_cpu and not rows.requires_grad and torch.get_num_threads() == 1:
        # NumPy calls syrk, which torch lacks; on several threads their two pools would fight.
        array = rows.numpy()
        return torch.from_numpy(array @ array.mT)
    half = rows.shape[1] // 8 * 4
    if half < 16 or rows.requires_grad:
        return rows @ rows.mT
    top, bottom = rows[:, :half] @ rows[:, :half].mT, rows[:, half:] @ rows.mT
    return torch.cat([torch.cat([top, bottom[:, :, :half].mT], dim=2), bottom], dim=1)


def mirrored(lower: Tensor) -> Tensor:
    """Fill the upper triangle in place, and return the matrix."""
    for start in range(0, len(lower), _STRIP):
        stop = start + _STRIP
        corner = lower[start:stop, start:stop]
        corner.copy_(corner.tril() + corner.tril(-1).T)
        lower[start:stop, stop:] = lower[stop:, start:stop].T
    return lower


def descending_eigenvalues(lower: Tensor, *, frugal: bool = False) -> Tensor:
    """Return the eigenvalues of semi-definite matrices (..., side, side), which it may destroy.

    torch's solver is the faster, but takes a copy. If `frugal`, a large matrix gets none.
    """
    side = lower.shape[-1]
    if side < _LARGE:
        return _small_eigenvalues(lower).flip(-1)
    if lower.ndim > 2:
        return torch.stack([descending_eigenvalues(matrix) for matrix in lower])
    lower = _without_zero_rows(lower.contiguous())
    if frugal and lower.is_cpu and lower.nbytes > _COPY_BYTES:
        found = scipy.linalg.eigvalsh(
            lower.numpy().T, lower=False, overwrite_a=True, check_finite=False, driver="evd"
        )
        values = torch.from_numpy(found)
    else:
        values = torch.linalg.eigvalsh(lower)
    return torch.nn.functional.pad(values.flip(-1), (0, side - len(values)))


def _small_eigenvalues(lower: Tensor) -> Tensor:
    threads = torch.get_num_threads()
    if not lower.is_cpu or lower.ndim < 3 or min(threads, len(lower)) < 2 or lower.numel() < 2**14:
        return torch.linalg.eigvalsh(lower)
    # torch decomposes a batch one matrix after another, on one core.
    with ThreadPoolExecutor(threads) as pool:
        return torch.cat(list(pool.map(torch.linalg.eigvalsh, lower.chunk(threads))))


def _without_zero_rows(lower: Tensor) -> Tensor:
    """Pack the rows and columns whose diagonal entry is not zero into the front of the storage."""
    live = lower.diagonal().nonzero()[:, 0]
    if len(live) == len(lower):
        return lower
    packed = lower.view(-1)[: len(live) ** 2].view(len(live), len(live))
    for start in range(0, len(live), _STRIP):
        packed[start : start + _STRIP] = lower[live[start : start + _STRIP]][:, live]
    return packed
