"""Matrices and spectra of many draws of a small model, a chunk of draws at a time."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.spectra import Ceilings, Layer, Spectra
from fisherscope.execution import progress
from fisherscope.execution.memory import require_memory
from fisherscope.fisher.blocks import sum_of
from fisherscope.fisher.decompose import decomposed, require_finite
from fisherscope.fisher.source import DrawBatches, Source
from fisherscope.numerics.symmetric import row_products

Found = TypeVar("Found")

# About the size of a CPU's cache. A GPU needs more to be kept busy.
_CHUNK_BYTES = {"cpu": 2**25, "cuda": 2**30}


def chunked_matrices(
    source: Source,
    draws: DrawBatches,
    thetas: Tensor,
    finish: Callable[[Tensor], Found],
    *,
    fisher_side: bool,
) -> list[Found]:
    """Return `finish` of F, or of the Gram matrix, for consecutive chunks of `thetas`."""
    side = source.d if fisher_side else source.rows
    budget = _CHUNK_BYTES.get(source.device.type, _CHUNK_BYTES["cpu"])
    # Fewer rows than this in a product would spend its time adding into the matrix.
    least = -(-min(side, 256) * source.inputs // source.rows)
    size = min(
        source.inputs, max(budget // draws.pair_bytes, min(least, 2**28 // draws.pair_bytes), 1)
    )
    draw_bytes = size * draws.pair_bytes + 16 * side * source.d
    require_memory(draw_bytes, job="One draw", remedy="Use a smaller model.", device=source.device)
    found = []
    with draws.opened() as columns, progress.task("Draws", len(thetas)) as advance:
        for chunk in thetas.split(max(1, budget // draw_bytes)):
            parts = (columns(chunk, batch) for batch in draws.batches(size))
            if fisher_side:
                matrices = sum_of(map(row_products, parts))
            else:
                matrices = row_products(torch.cat(list(parts), dim=2).mT)
            require_finite(matrices.diagonal(dim1=1, dim2=2))
            found.append(finish(matrices / source.observations))
            advance(len(chunk))
    return found


def batched_spectra(source: Source, draws: DrawBatches, thetas: Tensor) -> Spectra:
    fisher_side = source.d <= source.rows
    engine = f"{draws.engine}, {'Fisher' if fisher_side else 'Gram'} side"

    def finish(matrices: Tensor) -> Spectra:
        noise = draws.noise(matrices.diagonal(dim1=1, dim2=2).sum(dim=1))
        return decomposed(matrices, noise, engine, [*source.warnings, *draws.warnings])

    return concatenated(
        chunked_matrices(source, draws, thetas.detach(), finish, fisher_side=fisher_side)
    )


def concatenated(found: Sequence[Spectra]) -> Spectra:
    """Return the draws of several spectra of one model as one record."""
    if len(found) == 1:
        return found[0]
    bounded = [spectra.ceilings for spectra in found if spectra.ceilings is not None]
    ceilings = None
    if bounded:
        ceilings = Ceilings(
            _joined([c.values for c in bounded]), _joined([c.counts for c in bounded])
        )
    layers = [
        Layer(alike[0].name, alike[0].d, concatenated([layer.spectra for layer in alike]))
        for alike in zip(*(spectra.layers for spectra in found), strict=True)
    ]
    return Spectra(
        eigenvalues=_joined([spectra.eigenvalues for spectra in found]),
        traces=np.concatenate([spectra.traces for spectra in found]),
        noise_floors=np.concatenate([spectra.noise_floors for spectra in found]),
        engine=max((spectra.engine for spectra in found), key=len),
        warnings=tuple(dict.fromkeys(text for spectra in found for text in spectra.warnings)),
        ceilings=ceilings,
        layers=tuple(layers),
    )


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    width = max(array.shape[-1] for array in arrays)
    edges = [(0, 0)] * (arrays[0].ndim - 1)
    return np.concatenate([np.pad(a, [*edges, (0, width - a.shape[-1])]) for a in arrays])
