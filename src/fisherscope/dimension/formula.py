"""Equation (1): d_eff = 2 log(mean over Θ of sqrt det(I + κF̂)) / log κ, F̂ = d·F / mean tr F."""

import numpy as np

from fisherscope.core.errors import UnsupportedError
from fisherscope.core.spectra import Ceilings
from fisherscope.core.survey import QUADRATURE, SMC, Sample


def log_cube_counts(eigenvalues: np.ndarray, resolution: float) -> np.ndarray:
    """Return log sqrt det(I + κF̂), the log number of unit cubes that cover the model.

    Args:
        eigenvalues: Of F̂, shape (draws, k).
        resolution: κ.

    Returns:
        One value a draw, shape (draws,).
    """
    # log1p: most eigenvalues lie far below 1/κ, and there can be millions of them.
    return np.log1p(resolution * eigenvalues).sum(axis=-1) / 2


def log_cube_ceilings(ceilings: Ceilings, unit: float, resolution: float) -> np.ndarray:
    """Return the least upper bound on each draw's log cube count, for F̂ = F / `unit`."""
    terms = ceilings.counts * np.log1p(resolution * (ceilings.values / unit))
    return terms.sum(axis=-1).min(axis=-1) / 2


def determined_counts(eigenvalues: np.ndarray, resolution: float) -> np.ndarray:
    """Return Σ κλ/(1 + κλ) for each draw: the slope of log det(I + κF̂) against log κ."""
    return (1 - 1 / (1 + resolution * eigenvalues)).sum(axis=-1)


def mean_trace(sample: Sample) -> float:
    """Return the mean of tr F over the domain, or refuse a Fisher matrix that is zero."""
    traces = sample.mean_traces if sample.method in (QUADRATURE, SMC) else sample.spectra.traces
    mean = float(traces[-1] if sample.method == QUADRATURE else traces.mean())
    if mean == 0:
        raise UnsupportedError(
            "The Fisher matrix is zero: the selected parameters do not change the predicted "
            "distribution, so they have no effective dimension. Check params=, family= and the "
            "domain, and that the outputs are not saturated."
        )
    if not np.isfinite(mean):
        raise UnsupportedError(
            "The Fisher matrix is not finite. Check that the model's outputs and derivatives "
            "are finite over the whole domain, or shrink the domain."
        )
    return mean
