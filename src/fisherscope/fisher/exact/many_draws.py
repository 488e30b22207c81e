"""Matrices and spectra of many draws of a small model, a chunk of draws at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

import torch
from torch import Tensor

from fisherscope.core.spectra import Spectra, joined
from fisherscope.execution import progress
from fisherscope.execution.memory import require_memory
from fisherscope.execution.threads import one_to_a_core
from fisherscope.fisher.blocks import sum_of
from fisherscope.fisher.exact.decompose import decomposed, require_finite
from fisherscope.fisher.exact.spectrum import all_warnings, matrix_sums, noise_trace
from fisherscope.fisher.passes import Passes
from fisherscope.fisher.sources.base import Columns, DrawBatches, Source
from fisherscope.models.batch import Batch
from fisherscope.numerics.symmetric import row_products

Found = TypeVar("Found")

# About the size of a CPU's cache. A GPU needs more to be kept busy.
_CHUNK_BYTES = {"cpu": 2**24, "cuda": 2**30}
# How many more draws fit where their Jacobians are not all written out at once.
_FACTORED_GAIN = 4


def chunked_matrices(
    source: Source,
    draws: DrawBatches,
    thetas: Tensor,
    finish: Callable[[Tensor, Tensor], Found],
    *,
    fisher_side: bool,
) -> list[Found]:
    """Return `finish` of F or the Gram matrix, and of its noise's trace, for chunks of `thetas`."""
    side = source.d if fisher_side else source.rows
    budget = _CHUNK_BYTES.get(source.device.type, _CHUNK_BYTES["cpu"])
    # Fewer rows than this in a product would spend its time adding into the matrix.
    least = -(-min(side, 256) * source.inputs // source.rows)
    size = min(
        source.inputs, max(budget // draws.pair_bytes, min(least, 2**28 // draws.pair_bytes), 1)
    )
    draw_bytes = size * draws.pair_bytes + 16 * side * source.d
    require_memory(draw_bytes, job="One draw", remedy="Use a smaller model.", device=source.device)
    on_cpu = source.device.type == "cpu"
    count = -(-len(thetas) // max(1, budget // draw_bytes))
    if count > 1 and draws.factored and on_cpu and not thetas.requires_grad:
        # Fewer calls spend less in Python, and an even number keeps two cores busy.
        count = 2 * -(-count // (2 * _FACTORED_GAIN))
    spread = draws.thread_safe and on_cpu and not source.streamed
    if count == 1 and spread and len(thetas) * size * draws.pair_bytes > draws.bytes_to_share:
        count = min(2, len(thetas))
    chunks = thetas.tensor_split(count)

    def finished(columns: Columns, chunk: Tensor) -> Found:
        keep, errors = row_products if fisher_side else Tensor.clone, []

        def of_batch(batch: Batch) -> Tensor:
            groups = ((keep(values), error) for values, error in columns(chunk, batch))
            kept, error = (x[0] if len(x) == 1 else torch.cat(x) for x in zip(*groups, strict=True))
            errors.append(error)
            return kept

        parts = map(of_batch, draws.batches(size))
        matrices = sum_of(parts) if fisher_side else row_products(torch.cat(list(parts), dim=2).mT)
        require_finite(matrices.diagonal(dim1=1, dim2=2))
        return finish(matrices / source.observations, sum_of(iter(errors)) / source.observations)

    with draws.opened() as columns, one_to_a_core(len(chunks) * spread) as each:
        return list(progress.track(each(partial(finished, columns), chunks), "Draws", len(chunks)))


def matrices_alone(
    source: Source, draws: DrawBatches, thetas: Tensor, *, fisher_side: bool
) -> list[Tensor]:
    return chunked_matrices(
        source, draws, thetas, lambda matrices, _: matrices.contiguous(), fisher_side=fisher_side
    )


def batched_spectra(source: Source, draws: DrawBatches, thetas: Tensor) -> Spectra:
    fisher_side = source.d <= source.rows
    engine = f"{draws.engine}, {'Fisher' if fisher_side else 'Gram'} side"

    def finish(matrices: Tensor, measured: Tensor) -> Spectra:
        noise = measured + source.rounding**2 * matrices.diagonal(dim1=1, dim2=2).sum(dim=1)
        return decomposed(matrices, noise, engine, [*source.warnings, *draws.warnings])

    return joined(chunked_matrices(source, draws, thetas.detach(), finish, fisher_side=fisher_side))


def first_that_agrees(
    source: Source, candidates: Sequence[DrawBatches], theta: Tensor
) -> tuple[DrawBatches | None, bool]:
    """Return the first candidate that reproduces F at `theta`, shape (1, d).

    The flag is false if F is nearly all rounding there, and so can tell nothing.
    """
    sums = matrix_sums(Passes.local(source, theta[0]), fisher_side=True)
    expected = sums["matrix"].tril()
    noise_share = float(noise_trace(source, sums.notes, expected.trace()) / expected.trace().cpu())
    if not noise_share < 1e-6:
        return None, False
    # Entry by entry, so that a parameter with small gradients is checked too.
    lengths = expected.diagonal().sqrt()
    errors = 500 * source.rounding * lengths + 30 * noise_share**0.5 * lengths.max()
    slack = torch.outer(lengths + errors, lengths + errors) - torch.outer(lengths, lengths)
    for candidate in candidates:
        try:
            (found,) = matrices_alone(source, candidate, theta, fisher_side=True)
        except Exception:  # Whatever vmap cannot do is done one draw at a time.
            continue
        if ((found[0].tril() - expected).abs() <= slack).all():
            candidate.warnings.extend(all_warnings(source, sums.notes))
            differentiable = cache(partial(_passes_gradients, source, candidate, theta))
            return replace(candidate, differentiable=differentiable), True
    return None, True


def _passes_gradients(source: Source, candidate: DrawBatches, theta: Tensor) -> bool:
    first = replace(candidate, batches=lambda size: iter([next(candidate.batches(2))]))
    with torch.inference_mode(False), torch.enable_grad():
        theta = theta.clone().requires_grad_()
        try:
            total = matrices_alone(source, first, theta, fisher_side=True)[0].sum()
            return total.requires_grad and torch.autograd.grad(total, theta)[0] is not None
        except Exception:  # An operation with no second derivative.
            return False
