"""From a matrix to its spectrum, with rounding noise told apart from small eigenvalues."""

import math

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.core.spectra import Ceilings, Spectra
from fisherscope.numerics.symmetric import descending_eigenvalues

# F counts as zero once rounding errors make up this share of its trace.
_ONLY_NOISE = 1e-3


def require_finite(values: Tensor) -> None:
    if not values.isfinite().all():
        raise InputError(
            "The Fisher matrix is not finite: a derivative is infinite or NaN at these parameters "
            "and inputs. Look for infinite inputs, and for a root or a logarithm of zero."
        )


def decomposed(lower: Tensor, noise: Tensor, engine: str, warnings: list[str]) -> Spectra:
    """Return the spectra of matrices (draws, side, side), which it may destroy.

    `noise` is the trace of the rounding errors' own matrix, shape (draws,).
    """
    traces = lower.diagonal(dim1=-2, dim2=-1).sum(dim=-1)
    require_finite(traces)
    return above_noise_floor(descending_eigenvalues(lower), traces, noise, engine, warnings)


def noise_floors(noise: Tensor, largest: Tensor, side: int) -> Tensor:
    """Return the size under which an eigenvalue could be the rows' rounding, or the solver's."""
    return noise + max(8, math.sqrt(side)) * torch.finfo(torch.float64).eps * largest


def above_noise_floor(
    eigenvalues: Tensor,
    traces: Tensor,
    noise: Tensor,
    engine: str,
    warnings: list[str],
    ceilings: Ceilings | None = None,
) -> Spectra:
    """Return spectra with zeros in place of the eigenvalues that rounding could have made."""
    eigenvalues, traces, noise = eigenvalues.cpu(), traces.cpu(), noise.cpu()
    floors = noise_floors(noise, eigenvalues[:, 0].abs(), eigenvalues.shape[-1])
    real = noise < _ONLY_NOISE * traces
    eigenvalues = torch.where(real[:, None] & (eigenvalues > floors[:, None]), eigenvalues, 0)
    return Spectra(
        eigenvalues=eigenvalues.numpy(),
        traces=torch.where(real, traces, 0).numpy(),
        noise_floors=floors.numpy(),
        engine=engine,
        warnings=tuple(dict.fromkeys(warnings)),
        ceilings=ceilings,
    )
