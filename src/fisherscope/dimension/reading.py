"""The effective dimension at one resolution, with what the sample can vouch for."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from fisherscope.core.spectra import INTEGRALS, QUADRATURE, ROUGH_CURVE, Layer, Sample
from fisherscope.dimension import formula
from fisherscope.dimension.error_bars import Ends, Integrand, error_bar
from fisherscope.numerics.monte_carlo import effective_size

# From the strongest claim to the weakest.
KINDS = ("exact", "bounds", "interval", "estimate")


@dataclass(frozen=True)
class Reading:
    """The effective dimension at one κ.

    Attributes:
        kind: What `lower` and `upper` claim; one of `KINDS`.
        resolved: The number of eigenvalues of F̂ at or above 1/κ, averaged over the domain.
        determined: Σ κλ/(1 + κλ), averaged as the integral weighs the draws.
        effective_sample_size: Of the draws, as the integral weighs them.
        noise_allowance: The most that eigenvalues under the noise floor could add.
        integration_error: The half-width that is due to the integral alone.
        lower_counts: Whether `resolved` and `determined` are only lower bounds.
        narrowed: Whether it comes from the model itself, and not from the spectra alone.
        shortfall: Why that missed the tolerance, if it did.
        layers: Those of the spectrum's layers, if they were narrowed too.
    """

    resolution: float
    kind: str
    value: float
    lower: float
    upper: float
    resolved: float
    determined: float
    effective_sample_size: float
    noise_allowance: float
    integration_error: float
    lower_counts: bool
    narrowed: bool = False
    shortfall: str = ""
    layers: tuple["LayerReadings", ...] = ()

    @property
    def relative_half_width(self) -> float:
        return (self.upper - self.lower) / 2 / self.value if self.value else math.inf


# On its own scale and on the whole model's, or None for a layer whose block of F is zero.
LayerReadings = tuple[Reading, Reading] | None


class Reader:
    """Reads one sample at any resolution. F̂ is F over `unit`, by default its mean eigenvalue."""

    def __init__(self, sample: Sample, d: int, rows: int, unit: float | None = None) -> None:
        self.sample = sample
        self.mean_trace = formula.mean_trace(sample)
        self._unit = unit or self.mean_trace / d
        self.eigenvalues = sample.spectra.eigenvalues / self._unit
        self._ranks = np.count_nonzero(self.eigenvalues, axis=1)
        self._side = min(d, rows) if sample.spectra.ceilings is None else self.eigenvalues.shape[1]
        self._log_weights = sample.log_weights
        if sample.method == QUADRATURE:
            # The coarser rules only gauge the error.
            finest = sample.replicates == sample.replicates.max()
            self._log_weights = np.where(finest, sample.log_weights, -np.inf)
        self.weights = softmax(self._log_weights)

    @property
    def rank(self) -> int:
        """The largest rank among the draws; under bounds, a lower bound on it."""
        return int(self._ranks.max())

    def read(self, resolution: float) -> Reading:
        """Return the reading at κ = `resolution`, which is above 1."""
        spectra = self.sample.spectra
        logs = formula.log_cube_counts(self.eigenvalues, resolution)
        importance = softmax(self._log_weights + logs)
        determined = float(importance @ formula.determined_counts(self.eigenvalues, resolution))
        value, lower, upper = self._log_mean(logs, resolution, determined / 2)
        integration_error = (upper - lower) / 2
        if spectra.ceilings is not None:
            highs = formula.log_cube_ceilings(spectra.ceilings, self._unit, resolution)
            steeper = formula.log_cube_ceilings(spectra.ceilings, self._unit, resolution * 1.01)
            slope = softmax(self._log_weights + highs) @ (steeper - highs) / math.log(1.01)
            upper = self._log_mean(np.maximum(highs, logs), resolution, slope)[2]
        if rough := ROUGH_CURVE in spectra.engine:
            less, more = self._roughness(resolution, logs, importance)
            lower, upper = lower + less, upper + more
        if math.isinf(upper):
            kind = "estimate"
        elif len(self.sample.mean_traces) > 1:
            kind = "interval"
        elif rough:
            kind = "estimate"
        else:
            kind = "exact" if spectra.ceilings is None else "bounds"
        hidden = np.maximum(self._side - self._ranks, 0) * np.log1p(
            resolution * (spectra.noise_floors / self._unit)
        )
        per_nat = 2 / math.log(resolution)
        return Reading(
            resolution=resolution,
            kind=kind,
            value=per_nat * value,
            lower=per_nat * max(lower, 0.0),
            upper=per_nat * upper,
            resolved=float(self.weights @ (resolution * self.eigenvalues >= 1).sum(axis=1)),
            determined=determined,
            effective_sample_size=effective_size(importance),
            noise_allowance=per_nat * float(importance @ hidden) / 2,
            integration_error=per_nat * integration_error,
            lower_counts=spectra.ceilings is not None,
        )

    def _roughness(self, resolution: float, logs: np.ndarray, shares: np.ndarray) -> list[float]:
        """Return how far the derivatives' measured error could lower and raise the log mean."""
        errors = np.sqrt(self.sample.spectra.noise_floors / self._unit)
        drift = float(self.weights @ errors) / math.sqrt(self.mean_trace / self._unit)
        shifts = []
        # By Weyl's inequality no singular value moves by more than the error; nor does their norm.
        for sign in (-1, 1):
            roots = np.maximum(np.sqrt(self.eigenvalues) + sign * errors[:, None], 0)
            moved = formula.log_cube_counts((roots * (1 + drift) ** sign) ** 2, resolution)
            shifts.append(float(logsumexp(moved - logs, b=shares)))
        return shifts

    def _log_mean(self, logs: np.ndarray, resolution: float, slope: float) -> Ends:
        if self.sample.method in INTEGRALS:
            return error_bar(Integrand(self.sample, resolution, logs, slope))
        value = float(logsumexp(logs + self._log_weights) - logsumexp(self._log_weights))
        return value, value, value

    @cached_property
    def trusted_resolution(self) -> float:
        """The κ up to which readings have two finite ends: 1 for none, infinity for all."""
        if len(self.sample.mean_traces) == 1 and math.isfinite(self.read(math.e).upper):
            return math.inf
        trusted, grid = 1.0, np.geomspace(10**0.25, 1e16, 64)
        for resolution in np.union1d(grid, [max(self.sample.reach, grid[0])]):
            if math.isinf(self.read(resolution).upper):
                return trusted
            trusted = float(resolution)
        return trusted


def from_sampled_labels(reading: Reading) -> Reading:
    """Sampled labels give too little on average, but no end that is sure."""
    return replace(reading, kind="estimate", lower=0.0, upper=math.inf, lower_counts=True)


def read_layer(layer: Layer, method: str, rows: int, unit: float, kappa: float) -> LayerReadings:
    """Return what a layer's spectra say, where the whole model's F̂ is F / `unit`."""
    if not layer.spectra.traces.any():
        return None
    sample = Sample.even(method, layer.spectra)
    own, common = (Reader(sample, layer.d, rows, each).read(kappa) for each in (None, unit))
    return own, common
