"""The check of a batched route against the guarded Fisher matrix at one draw."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fisherscope.fisher.exact.many_draws import matrices_alone
from fisherscope.fisher.exact.spectrum import all_warnings, matrix_sums, noise_trace
from fisherscope.fisher.passes import Passes
from fisherscope.fisher.sources.base import DrawBatches, Source


def first_that_agrees(
    source: Source, candidates: Sequence[DrawBatches], theta: Tensor
) -> tuple[DrawBatches | None, bool]:
    """Return the first candidate that reproduces F at `theta`, shape (1, d).

    The flag is false if F is nearly all rounding there, and so can tell nothing.
    """
    sums = matrix_sums(Passes.local(source, theta[0]), fisher_side=True)
    expected = sums["matrix"].tril()
    noise_share = float(noise_trace(source, sums, expected.trace()) / expected.trace().cpu())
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
            candidate.warnings.extend(all_warnings(source, sums))
            differentiable = _passes_gradients(source, candidate, theta)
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
