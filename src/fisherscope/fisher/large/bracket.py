"""A spectrum below F's and several ceilings above it, which bracket log det(I + cF) for all c."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.spectra import ROUGH_CURVE, Ceilings, Layer, Spectra
from fisherscope.execution import progress
from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Notes
from fisherscope.fisher.blocks.base import DENSE_ENTRIES
from fisherscope.fisher.exact.decompose import above_noise_floor, decomposed, noise_floors
from fisherscope.fisher.exact.spectrum import (
    all_warnings,
    exact_spectrum,
    matrix_sums,
    noise_trace,
    parameters_by_layer,
    routes_of,
)
from fisherscope.fisher.large import minorants
from fisherscope.fisher.large.cholesky import factored
from fisherscope.fisher.large.kronecker import Diagonals, diagonals, kronecker_basis
from fisherscope.fisher.passes import Passes
from fisherscope.fisher.sources.base import Source
from fisherscope.fisher.sources.restricted import Restricted

# Bins of equal ratio, over this many powers of e below the largest value.
_BINS, _SPAN = 2048, 48.0
_MOST_FACTORS = 2


class LogDet(NamedTuple):
    """log det(I + cF) at one c.

    Attributes:
        value: Under bounds the lower end, which is the nearer; of an interval, its middle.
        kind: "exact"; "bounds", which are guaranteed; or "interval", at 95%.
        resolved: The number of eigenvalues at or above 1/c, where a factor counted them.
    """

    value: float
    lower: float
    upper: float
    kind: str
    resolved: int | None = None

    @property
    def error(self) -> float:
        """How far from `value` the truth can lie, as a share of it."""
        reach = max(self.upper - self.value, self.value - self.lower)
        return reach / self.value if self.value > 0 else math.inf if reach else 0.0


class Bracket:
    """All that is guaranteed about one F, from whatever has been computed so far.

    Attributes:
        methods: What has been, in words, by its kind.
        exact: The whole spectrum, once it is known.
    """

    def __init__(self, source: Source, trace: float, notes: Notes) -> None:
        self.trace, self._d, self.warnings = trace, source.d, all_warnings(source, notes)
        self.methods = {"routes": routes_of(notes)}
        self.exact: Spectra | None = None
        self._trace = torch.tensor([trace], dtype=torch.float64)
        self._noise = noise_trace(source, notes, self._trace[0])
        self._eigenvalues = self._trace * 0
        self._ceilings: list[tuple[Tensor, Tensor]] = []
        self._factors: dict[float, LogDet] = {}
        self._bounds: Spectra | None = None

    @classmethod
    def from_diagonals(cls, source: Source, diagonal: Diagonals) -> "Bracket":
        bracket = cls(source, float(diagonal.rows.sum()), diagonal.notes)
        for values in (diagonal.columns, diagonal.rows):
            bracket.add_diagonal(values)
        return bracket

    def scale(self, resolution: float) -> float:
        """Return the c at which cF is κF̂."""
        trace = self.trace if self.exact is None else float(self.exact.traces[0])
        return resolution * self._d / (trace or 1.0)

    def add_diagonal(self, values: Tensor) -> None:
        """Add that of F in any basis, or of the Gram matrix: a ceiling by Hadamard's inequality."""
        self._ceilings.append(_binned(values))
        self.add_eigenvalues(values.max()[None])

    def add_ceiling(self, values: Tensor, count: int) -> None:
        self._ceilings.append((values, torch.full_like(values, count)))
        self._bounds = None

    def add_eigenvalues(self, values: Tensor) -> None:
        """Add lower bounds on the largest, in descending order."""
        width = max(len(values), len(self._eigenvalues))
        both = (_padded(each.cpu(), width) for each in (values, self._eigenvalues))
        self._eigenvalues = torch.maximum(*both).clamp(min=0)
        self._bounds = None

    def add_minorant(self, method: str, eigenvalues: Tensor, remainder: Tensor) -> None:
        """Add what a function of `minorants` returns."""
        eigenvalues, (values, counts) = eigenvalues.clamp(min=0).cpu(), _binned(remainder)
        counts = torch.cat([(eigenvalues > 0).double(), counts])
        self._ceilings.insert(0, (torch.cat([eigenvalues, values]), counts))
        self.add_eigenvalues(eigenvalues)
        self.methods["bounds"] = f"bounds from {method}"

    def can_factorise(self, scale: float, side: int) -> bool:
        """Whether 1/c lies well above the noise floor."""
        return scale * float(noise_floors(self._noise, self._trace, side)) < 1e-2

    def add_factors(self, lower: Tensor, rest: Tensor, scales: Sequence[float]) -> bool:
        """Factorise F, or the Gram matrix of some rows, at each c. Return whether all are exact.

        `rest` holds the squared lengths of any rows left out.
        """
        lower, whole, exact = lower.cpu(), not rest.any(), True
        for scale in scales:
            found = factored(lower, scale, self._noise, count=whole)
            if found and whole and found.exact:
                value = found.value
                self._factors[scale] = LogDet(value, value, value, "exact", found.resolved)
                continue
            exact = False
            if found:
                least = max(0.0, found.value - found.allowance)
                most = found.value + float((scale * rest).log1p_().sum())
                self._factors[scale] = LogDet(least, least, most, "bounds")
        self.methods["factor"] = f"Cholesky factor of side {len(lower):,}"
        return exact

    def decompose(self, lower: Tensor, side: str) -> None:
        """Find the whole spectrum, from the whole matrix of that side."""
        engine = f"{self.methods['routes']}, {side} side"
        with progress.task("Eigenvalues"):
            self.exact = decomposed(lower[None], self._noise, engine, self.warnings)

    def spectra(self, width: int = 0) -> Spectra:
        """Return the bounds that hold for every c, with at least `width` eigenvalues."""
        if self.exact is not None:
            return self.exact
        terms = max(width + _BINS, *(len(values) for values, _ in self._ceilings))
        values, counts = (
            torch.stack([_padded(each, terms) for each in part])[None].numpy()
            for part in zip(*self._ceilings, strict=True)
        )
        eigenvalues = _padded(self._eigenvalues, max(width, len(self._eigenvalues)))[None]
        engine, ceilings = ", ".join(self.methods.values()), Ceilings(values, counts)
        return above_noise_floor(
            eigenvalues, self._trace, self._noise, engine, self.warnings, ceilings
        )

    def at(self, scale: float) -> LogDet:
        self._bounds = self._bounds or self.spectra()
        found = log_det(self.exact or self._bounds, scale)
        factor = self._factors.get(scale)
        if factor is None or found.kind == "exact":
            return found
        if factor.kind == "exact":
            return factor
        lower = max(found.lower, factor.lower)
        return LogDet(lower, lower, max(lower, min(found.upper, factor.upper)), "bounds")


def log_det(spectra: Spectra, scale: float) -> LogDet:
    """Return what the first draw's spectrum says of log det(I + scale·F)."""
    lower = float(np.log1p(scale * spectra.eigenvalues[0]).sum())
    if spectra.ceilings is None or not spectra.traces[0]:
        return LogDet(lower, lower, lower, "exact")
    terms = spectra.ceilings.counts[0] * np.log1p(scale * spectra.ceilings.values[0])
    return LogDet(lower, lower, max(lower, float(terms.sum(axis=1).min())), "bounds")


def factorised(passes: Passes, resolutions: Sequence[float]) -> Bracket:
    """Return the exact values at c = κ·d / tr F by factors, or by eigenvalues if noise matters."""
    source = passes.source
    side = "Fisher" if source.d <= source.rows else "Gram"
    sums = matrix_sums(passes, fisher_side=side == "Fisher")
    lower = sums.pop("matrix")
    bracket = Bracket(source, float(lower.trace()), sums.notes)
    bracket.methods["side"] = f"{side} side"
    bracket.add_diagonal(lower.diagonal())
    scales = sorted(set(map(bracket.scale, resolutions)))
    # Past a few n the eigenvalues are the cheaper, and they alone can tell a matrix of pure noise.
    worthwhile = len(scales) <= _MOST_FACTORS and bracket.spectra().traces[0]
    # A solver's error is allowed for eigenvalue by eigenvalue.
    rough = ROUGH_CURVE in bracket.methods["routes"]
    if rough or not (worthwhile and bracket.add_factors(lower, lower[0, :0], scales)):
        bracket.decompose(lower, side)
    return bracket


def bounded(passes: Passes, max_rank: int) -> tuple[Bracket, Diagonals, Tensor | None]:
    """Return the bounds at this rank, with the diagonals and any Nyström factor behind them."""
    source, factor = passes.source, None
    dense = max_rank * source.d <= DENSE_ENTRIES
    entries = 4 * max_rank * source.d if dense else (1 + (source.rows > source.d)) * max_rank**2
    require_memory(
        8 * entries, job="The lower bound", remedy="Lower max_rank.", device=source.device
    )
    diagonal = diagonals(passes, kronecker_basis(passes, max_rank))
    bracket = Bracket.from_diagonals(source, diagonal)
    if dense:
        factor = minorants.nystrom_factor(passes, diagonal, max_rank)
        bracket.add_minorant("Nyström", *minorants.nystrom(passes, diagonal, max_rank, factor))
    elif source.rows <= source.d:
        bracket.add_minorant("kept rows", *minorants.kept_rows(passes, diagonal, max_rank))
    else:
        found = minorants.compression(passes, diagonal, max_rank)
        bracket.add_minorant("Kronecker directions", *found)
    return bracket, diagonal, factor


def bounded_spectrum(passes: Passes, max_rank: int, *, layers: bool) -> Spectra:
    whole = bounded(passes, max_rank)[0].spectra(max_rank)
    return replace(whole, layers=layer_spectra(passes, max_rank) if layers else ())


def _padded(values: Tensor, length: int) -> Tensor:
    return torch.nn.functional.pad(values, (0, length - len(values)))


def _binned(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and count of each bin. log(1 + cv) is concave, so means keep a ceiling."""
    totals, counts = values.new_zeros(2, _BINS)
    largest = float(values.max()) if len(values) else 0.0
    for some in values.split(2**22):
        if len(some := some[some > 0]):
            bins = ((math.log(largest) - some.log()) * (_BINS / _SPAN)).long().clamp(0, _BINS - 1)
            totals += bins.bincount(some, _BINS)
            counts += bins.bincount(minlength=_BINS)
    return (totals / counts.clamp(min=1)).cpu(), counts.cpu()


def layer_spectra(passes: Passes, max_rank: int) -> tuple[Layer, ...]:
    """Measure each layer on its own, so that those that fit are exact."""
    found = []
    for name, members in parameters_by_layer(passes.source).items():
        source = Restricted(passes.source, members)
        own = Passes.local(source, passes.theta)
        if min(source.d, source.rows) <= max_rank:
            spectra = exact_spectrum(own, layers=False)
        else:
            spectra = bounded_spectrum(own, max_rank, layers=False)
        found.append(Layer(name, source.d, replace(spectra, warnings=())))
    return tuple(found)
