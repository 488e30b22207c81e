"""The whole spectrum at one θ, from the smaller of the Fisher and Gram matrices."""

from dataclasses import replace

import torch
from torch import Tensor

from fisherscope.core.phrases import first_few
from fisherscope.core.spectra import Layer, Spectra
from fisherscope.execution import progress
from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Notes, Totals
from fisherscope.fisher.exact.decompose import above_noise_floor, decomposed, require_finite
from fisherscope.fisher.exact.fisher_side import accumulate_fisher
from fisherscope.fisher.exact.gram_side import gram_sums
from fisherscope.fisher.passes import Passes
from fisherscope.fisher.sources.base import Parameter, Source

_ROUTES = ("layer-wise", "vmap", "loop", "columns")


def matrix_sums(passes: Passes, *, fisher_side: bool, layers: bool = False) -> Totals:
    """Return the lower triangle of F or of the Gram matrix as "matrix", with the notes."""
    source = passes.source
    side = source.d if fisher_side else source.rows
    require_memory(
        2 * 8 * side**2,
        job=f"A matrix of side {side:,}",
        remedy="Lower max_rank to get bounds, or pass fewer inputs or parameters (params=).",
        device=source.device,
    )
    if fisher_side:
        sums = passes.over_rows("fisher matrix", accumulate_fisher)
    else:
        sums = gram_sums(passes, layers=layers)
    require_finite(sums["matrix"].diagonal())
    sums["matrix"] = sums["matrix"].to(source.device).div_(source.observations)
    return sums


def noise_trace(source: Source, notes: Notes, trace: Tensor) -> Tensor:
    """Return the trace of the rounding errors' matrix: as measured, plus one rounding an entry."""
    return (notes.noise / source.observations + source.rounding**2 * trace.cpu())[None]


def all_warnings(source: Source, notes: Notes) -> list[str]:
    warnings = [*source.warnings, *sorted(notes.warnings)]
    if unused := [p.name for i, p in enumerate(source.parameters) if i not in notes.used]:
        warnings.append(
            "These parameters affect no output here, and still count in d: "
            f"{first_few(unused, 6)}. Freeze them, or choose others with params=."
        )
    return warnings


def routes_of(notes: Notes) -> str:
    known = [route for route in _ROUTES if route in notes.routes]
    return " + ".join([*known, *sorted(notes.routes - set(known))]) or "none"


def parameters_by_layer(source: Source) -> dict[str, list[Parameter]]:
    layers: dict[str, list[Parameter]] = {}
    for parameter in source.parameters:
        layers.setdefault(parameter.layer, []).append(parameter)
    return layers


def exact_spectrum(passes: Passes, *, layers: bool) -> Spectra:
    source = passes.source
    fisher_side = source.d <= source.rows
    sums = matrix_sums(passes, fisher_side=fisher_side, layers=layers)
    lower = sums.pop("matrix")
    noise = noise_trace(source, sums.notes, lower.trace())
    engine = f"{routes_of(sums.notes)}, {'Fisher' if fisher_side else 'Gram'} side"
    found = []
    for name, members in parameters_by_layer(source).items() if layers else ():
        if fisher_side:
            columns = torch.cat([torch.arange(p.columns.start, p.columns.stop) for p in members])
            own = decomposed(lower[columns[:, None], columns][None], noise, engine, [])
        else:
            values = sums.get(f"layer:{name}", lower.new_zeros(1))[None] / source.observations
            own = above_noise_floor(values, values.sum(dim=1), noise, engine, [])
        found.append(Layer(name, sum(parameter.size for parameter in members), own))
    with progress.task("Eigenvalues"):
        whole = decomposed(lower[None], noise, engine, all_warnings(source, sums.notes))
    return replace(whole, layers=tuple(found))
