"""Unnormalised spectra of Fisher matrices: at some θ, over a domain, and as plain arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# These two list their whole domain, so they have no integration error.
POINT, DRAWS = "point", "draws"
QUADRATURE, SOBOL, PLAIN, SMC = "quadrature", "sobol", "plain", "smc"
INTEGRALS = (QUADRATURE, SOBOL, SMC, PLAIN)
METHODS = (POINT, DRAWS, *INTEGRALS)
AUTO = "auto"
# In the name of an engine whose derivatives hold a solver's error, and not rounding alone.
ROUGH_CURVE = "rough curve"


@dataclass(frozen=True, eq=False)
class Ceilings:
    """Guaranteed upper bounds on a matrix that was too large to decompose.

    For every c ≥ 0, each draw and each bound, log det(I + cF) ≤ Σ counts·log(1 + c·values).

    Attributes:
        values: Shape (draws, bounds, terms).
        counts: The same shape; zero for padding.
    """

    values: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class Layer:
    """The diagonal block of F that belongs to one module's d parameters."""

    name: str
    d: int
    spectra: "Spectra"


@dataclass(frozen=True, eq=False)
class Spectra:
    """The eigenvalues of F at one or more parameter values, in float64.

    Attributes:
        eigenvalues: Descending, shape (draws, k), with zeros for those under the noise floor.
            With `ceilings`, each is at most the eigenvalue of F of the same rank.
        traces: The exact trace of each F, shape (draws,). Zero where F is only rounding noise.
        noise_floors: The size below which an eigenvalue could be rounding, shape (draws,).
        engine: The method that computed them.
        warnings: What a result built on them should say.
        ceilings: Upper bounds, or None if F was fully decomposed.
        layers: Each module's own block, if asked for.
    """

    eigenvalues: np.ndarray
    traces: np.ndarray
    noise_floors: np.ndarray
    engine: str
    warnings: tuple[str, ...] = ()
    ceilings: Ceilings | None = None
    layers: tuple[Layer, ...] = ()


@dataclass(frozen=True, eq=False)
class Sample:
    """Weighted draws, in replicates that each estimate a mean over the domain on their own.

    Random replicates are independent. Those of quadrature are rules, from coarse to fine.

    Attributes:
        method: One of `METHODS`.
        spectra: One for each draw.
        log_weights: Shape (draws,). Σ w·g(θ) / Σ w estimates the mean of g.
        replicates: The replicate of each draw, from 0 with none missing, shape (draws,).
        mean_traces: Each replicate's estimate of the mean of tr F, shape (replicates,).
        reach: The κ up to which a sampler sought out the draws that matter; 0 without one.
    """

    method: str
    spectra: Spectra
    log_weights: np.ndarray
    replicates: np.ndarray
    mean_traces: np.ndarray
    reach: float = 0.0

    @classmethod
    def even(cls, method: str, spectra: Spectra, replicates: np.ndarray | None = None) -> "Sample":
        """Return equally weighted draws, by default as one replicate."""
        count = len(spectra.traces)
        if replicates is None:
            replicates = np.zeros(count, dtype=np.int64)
        means = np.bincount(replicates, spectra.traces) / np.bincount(replicates)
        return cls(method, spectra, np.zeros(count), replicates, means)


@dataclass(frozen=True)
class Setting:
    """What was measured, and what was asked for.

    Attributes:
        d: The number of selected parameters.
        inputs: The number of inputs; 0 for a model that takes none.
        observations: What F is a mean over: inputs, or predicted tokens.
        rows: The number of Jacobian rows, which caps the rank.
        max_rank: The largest matrix side that was decomposed.
        family: What the outputs mean.
        sampled: Whether labels were sampled.
        domain: The domain, in words.
        seed: Of every random choice.
        scale: The name of the scale that n is read on by default.
        gamma: That scale's constant.
        tolerance: The relative half-width aimed for, if any.
        evaluations: How many Fisher matrices the job formed.
    """

    d: int
    inputs: int
    observations: int
    rows: int
    max_rank: int
    family: str
    sampled: bool
    domain: str
    seed: int
    scale: str
    gamma: float
    tolerance: float | None
    evaluations: int


def to_arrays(spectra: Spectra, prefix: str = "") -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return float64 arrays by name, and a description that JSON can hold."""
    own = {name: getattr(spectra, name) for name in ("eigenvalues", "traces", "noise_floors")}
    if spectra.ceilings is not None:
        own |= {"ceiling_values": spectra.ceilings.values}
        own |= {"ceiling_counts": spectra.ceilings.counts}
    arrays = {prefix + name: np.array(array, np.float64, order="C") for name, array in own.items()}
    layers = []
    for index, layer in enumerate(spectra.layers):
        more, words = to_arrays(layer.spectra, f"{prefix}layers.{index}.")
        arrays |= more
        layers.append({"name": layer.name, "d": int(layer.d), **words})
    return arrays, {"engine": spectra.engine, "warnings": list(spectra.warnings), "layers": layers}


def from_arrays(
    arrays: Mapping[str, np.ndarray], words: Mapping[str, Any], prefix: str = ""
) -> Spectra:
    """Undo `to_arrays`."""
    ceilings = None
    if f"{prefix}ceiling_values" in arrays:
        ceilings = Ceilings(arrays[f"{prefix}ceiling_values"], arrays[f"{prefix}ceiling_counts"])
    layers = tuple(
        Layer(layer["name"], layer["d"], from_arrays(arrays, layer, f"{prefix}layers.{index}."))
        for index, layer in enumerate(words["layers"])
    )
    return Spectra(
        arrays[f"{prefix}eigenvalues"],
        arrays[f"{prefix}traces"],
        arrays[f"{prefix}noise_floors"],
        words["engine"],
        tuple(words["warnings"]),
        ceilings,
        layers,
    )


def joined(parts: Sequence[Spectra]) -> Spectra:
    """Return the draws of all `parts`, in order."""
    if len(parts) == 1:
        return parts[0]
    layers = tuple(
        Layer(same[0].name, same[0].d, joined([layer.spectra for layer in same]))
        for same in zip(*(part.layers for part in parts), strict=True)
    )
    return Spectra(
        _stacked([part.eigenvalues for part in parts]),
        np.concatenate([part.traces for part in parts]),
        np.concatenate([part.noise_floors for part in parts]),
        "; ".join(dict.fromkeys(name for part in parts for name in part.engine.split("; "))),
        tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        _joined_ceilings(parts),
        layers,
    )


def _joined_ceilings(parts: Sequence[Spectra]) -> Ceilings | None:
    if all(part.ceilings is None for part in parts):
        return None
    # A spectrum that was fully decomposed is its own ceiling.
    each = [
        part.ceilings
        or Ceilings(part.eigenvalues[:, None], np.ones_like(part.eigenvalues[:, None]))
        for part in parts
    ]
    # Bounds are repeated to fill up, since a bound of zeros would be the least of all.
    slots = np.arange(max(ceilings.values.shape[1] for ceilings in each))
    return Ceilings(
        _stacked([ceilings.values.take(slots, axis=1, mode="wrap") for ceilings in each]),
        _stacked([ceilings.counts.take(slots, axis=1, mode="wrap") for ceilings in each]),
    )


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate along the first axis, padding the last with zeros."""
    width = max(array.shape[-1] for array in arrays)
    whole = np.zeros((sum(map(len, arrays)), *arrays[0].shape[1:-1], width))
    start = 0
    for array in arrays:
        whole[start : start + len(array), ..., : array.shape[-1]] = array
        start += len(array)
    return whole
