"""δ-projections (Theorems 4 and 8): the member q of a family that minimises D_δ(p̂, q)."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import task
from fisherscope.numerics.search import Descent, descend


def fit(
    parameters: Sequence[Tensor],
    excesses: Callable[[], Iterable[Tensor]],
    delta: float,
    *,
    tolerance: float,
    max_steps: int,
) -> Descent:
    """Minimise the excess error in place, over leaf tensors that the caller owns.

    Args:
        parameters: What the error depends on.
        excesses: Yields parts that add up to it. It may raise `InputError` at a trial point
            whose outputs describe no distribution.
        delta: Which divergence, for a message.
        tolerance: For the largest entry of its gradient.
        max_steps: The most passes over the inputs.
    """
    sizes = [parameter.numel() for parameter in parameters]
    # L-BFGS keeps twenty pairs of float64 vectors, and a few more besides.
    require_memory(
        440 * sum(sizes),
        job=f"Fitting {sum(sizes):,} parameters by L-BFGS",
        remedy="Fit fewer with params=, or train with fs.DeltaLoss.",
    )
    start = torch.cat([p.detach().flatten().cpu().double() for p in parameters]).numpy()

    def move_to(point: np.ndarray) -> None:
        with torch.no_grad():
            for parameter, piece in zip(parameters, torch.tensor(point).split(sizes), strict=True):
                parameter.copy_(piece.view_as(parameter))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        move_to(point)
        advance(1)
        value, gradient = 0.0, np.zeros_like(point)
        try:
            for part in excesses():
                value += part.item()
                gradient += flat_gradient(part, parameters)
        except (InputError, UnsupportedError):
            if np.array_equal(point, start):
                raise
            return math.inf, gradient
        return value, gradient

    with task("Projecting", max_steps) as advance, torch.enable_grad(), np.errstate(all="ignore"):
        descent = descend(objective, start, tolerance=tolerance, max_steps=max_steps)
    if descent.gradient == math.inf:
        raise InputError(
            f"At δ = {delta:g} the model's error or its gradient is infinite, so it cannot be "
            "fitted: the model and the estimate differ too much in their zeros or tails. Use a "
            "δ strictly between 0 and 1, or start from a wider prediction."
        )
    move_to(descent.point)
    return descent


def flat_gradient(value: Tensor, parameters: Sequence[Tensor]) -> np.ndarray:
    """Return the gradient as one float64 vector, leaving each `.grad` untouched."""
    found = torch.autograd.grad(value, parameters, allow_unused=True) if value.requires_grad else ()
    if all(gradient is None for gradient in found):
        raise InputError(
            "The model's outputs do not depend on its parameters. Check that it does not detach "
            "them, and reaches them through its own attributes."
        )
    pieces = (
        torch.zeros_like(p) if g is None else g for p, g in zip(parameters, found, strict=True)
    )
    return torch.cat([piece.to_dense().flatten().cpu().double() for piece in pieces]).numpy()
