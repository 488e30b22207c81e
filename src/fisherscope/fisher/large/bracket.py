"""A spectrum below F's and several ceilings above it, which bracket log det(I + cF) for all c."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fisherscope.core.spectra import Ceilings, Layer, Spectra
from fisherscope.execution.memory import require_memory
from fisherscope.fisher.blocks.base import DENSE_ENTRIES
from fisherscope.fisher.exact.decompose import above_noise_floor
from fisherscope.fisher.exact.spectrum import (
    all_warnings,
    exact_spectrum,
    noise_trace,
    parameters_by_layer,
    routes_of,
)
from fisherscope.fisher.large import minorants
from fisherscope.fisher.large.kronecker import diagonals
from fisherscope.fisher.passes import Passes
from fisherscope.fisher.sources.restricted import Restricted

# Bins of equal ratio, over this many powers of e below the largest value.
_BINS, _SPAN = 2048, 48.0


def bounded_spectrum(passes: Passes, max_rank: int, *, layers: bool) -> Spectra:
    source = passes.source
    if max_rank * source.d <= DENSE_ENTRIES:
        method, minorant, entries = "Nyström", minorants.nystrom, 4 * max_rank * source.d
    elif source.rows <= source.d:
        method, minorant, entries = "kept rows", minorants.kept_rows, max_rank**2
    else:
        method, minorant, entries = "Kronecker directions", minorants.compression, 2 * max_rank**2
    require_memory(
        8 * entries, job="The lower bound", remedy="Lower max_rank.", device=source.device
    )
    diagonal = diagonals(passes, max_rank)
    eigenvalues, remainder = minorant(passes, diagonal, max_rank)
    eigenvalues = torch.nn.functional.pad(
        eigenvalues.clamp(min=0), (0, max_rank - len(eigenvalues))
    )
    # Hadamard's inequality makes each diagonal a ceiling of its own.
    bounds = [_binned(values) for values in (remainder, diagonal.columns, diagonal.rows)]
    exact = torch.zeros(len(bounds), max_rank, dtype=torch.float64)
    exact[0] = eigenvalues
    values, counts = (torch.stack(part).cpu() for part in zip(*bounds, strict=True))
    ceilings = Ceilings(
        torch.cat([exact, values], dim=1)[None].numpy(),
        torch.cat([(exact > 0).double(), counts], dim=1)[None].numpy(),
    )
    trace, notes = diagonal.rows.sum(), diagonal.notes
    engine = f"{routes_of(notes)}, bounds from {method}"
    noise = noise_trace(source, notes, trace)
    whole = above_noise_floor(
        eigenvalues[None], trace[None], noise, engine, all_warnings(source, notes), ceilings
    )
    return replace(whole, layers=_layers(passes, max_rank) if layers else ())


def _binned(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and count of each bin. log(1 + cv) is concave, so means keep a ceiling."""
    totals, counts = values.new_zeros(2, _BINS)
    largest = float(values.max()) if len(values) else 0.0
    for some in values.split(2**22):
        if len(some := some[some > 0]):
            bins = ((math.log(largest) - some.log()) * (_BINS / _SPAN)).long().clamp(0, _BINS - 1)
            totals += bins.bincount(some, _BINS)
            counts += bins.bincount(minlength=_BINS)
    return totals / counts.clamp(min=1), counts


def _layers(passes: Passes, max_rank: int) -> tuple[Layer, ...]:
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
