"""Equation (1): d_eff = 2 log(mean over Θ of sqrt det(I + κF̂)) / log κ, F̂ = d·F / mean tr F."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fisherscope.core.arguments import one_of, real_number
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.core.spectra import QUADRATURE, ROUGH_CURVE, SMC, Ceilings, Sample

SCALES = ("berezniuk", "abbas")
# Keeps κ times any normalised eigenvalue far from overflow.
_LARGEST_N = 1e100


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
    if mean == 0 and ROUGH_CURVE in sample.spectra.engine:
        cause = " ".join(sample.spectra.warnings)
        raise UnsupportedError(f"The derivatives are lost in their own error. {cause}")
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


@dataclass(frozen=True)
class Scale:
    """κ = n/2π for "berezniuk", and κ = γn/(2π ln n) for "abbas"."""

    name: str = "berezniuk"
    gamma: float = 1.0

    def __post_init__(self) -> None:
        one_of("scale", self.name, SCALES)
        object.__setattr__(self, "gamma", real_number("gamma", self.gamma, above=0))
        if not 1e-50 <= self.gamma <= 1:
            raise InputError(f"gamma={self.gamma:g} is out of range. Pass a number in (0, 1].")
        if self.name != "abbas" and self.gamma != 1:
            raise InputError('gamma belongs to the other scale. Pass scale="abbas", or omit it.')

    @property
    def formula(self) -> str:
        if self.name == "berezniuk":
            return "κ = n/2π"
        return f"κ = {'' if self.gamma == 1 else f'{self.gamma:g}'}n/(2π ln n)"

    def resolution(self, n: float) -> float:
        """Return κ, or refuse an n for which it is not above 1."""
        # n/ln n rises again as n falls from e to 1; that branch means nothing.
        if n <= math.e or self._kappa(n) <= 1:
            raise InputError(
                f"n={n:g} is too small: the effective dimension needs {self.formula} above 1. "
                f"Pass n of {math.floor(self.size(1.0)) + 1:,} or more."
            )
        return self._kappa(n)

    def resolutions(self, sizes: np.ndarray) -> tuple[float, ...]:
        return tuple(self.resolution(float(n)) for n in sizes.flat)

    def size(self, resolution: float) -> float:
        """Return the n at which κ is `resolution`, which is at least 1."""
        n = 2 * math.pi * resolution / self.gamma
        if self.name == "abbas":
            slope = n
            # A contraction by the factor 1/ln n, which is below 0.55.
            for _ in range(64):
                n = slope * math.log(n)
        return n

    def _kappa(self, n: float) -> float:
        kappa = n / (2 * math.pi)
        return kappa if self.name == "berezniuk" else self.gamma * kappa / math.log(n)


def sample_sizes(n: Any) -> np.ndarray:
    """Return n as a float array, with no axis for one number and one axis for several."""
    if hasattr(n, "tolist"):
        n = n.tolist()
    several = isinstance(n, list | tuple | range)
    if several and not len(n):
        raise InputError("n is empty. Pass a number of observations, or a list of them.")
    sizes = [_sample_size(item) for item in (n if several else [n])]
    return np.array(sizes if several else sizes[0])


def shaped(values: Any, like: np.ndarray) -> Any:
    """Return a float for one n, and a read-only array for several."""
    array = np.array(values, dtype=float).reshape(like.shape)
    array.flags.writeable = False
    return array if array.ndim else array.item()


def _sample_size(n: Any) -> float:
    if (isinstance(n, int) and abs(n) > _LARGEST_N) or real_number("n", n) > _LARGEST_N:
        raise InputError(f"n is too large to compute with. Pass at most {_LARGEST_N:g}.")
    return float(n)
