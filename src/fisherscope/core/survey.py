"""Spectra over a domain, with all that is needed to read a dimension from them at any n."""

from dataclasses import dataclass

import numpy as np

from fisherscope.core.spectra import Spectra

# These two list their whole domain, so they have no integration error.
POINT, DRAWS = "point", "draws"
QUADRATURE, SOBOL, PLAIN, SMC = "quadrature", "sobol", "plain", "smc"
INTEGRALS = (QUADRATURE, SOBOL, SMC, PLAIN)
METHODS = (POINT, DRAWS, *INTEGRALS)
AUTO = "auto"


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
