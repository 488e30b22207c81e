"""δ-projections (Theorems 4 and 8): the member q of a family that minimises D_δ(p̂, q)."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.divergences import integrals
from fisherscope.divergences.integrals import law_divergence
from fisherscope.divergences.laws import Law, NormalLaw, PoissonLaw, ScalarLaw
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import task
from fisherscope.generalization.posterior import Measure
from fisherscope.numerics.search import Descent, descend

_POINTS = 256


def matched_moments(law: ScalarLaw) -> NormalLaw | PoissonLaw:
    """Return the 1-projection on the Gaussians, or for counts on the Poisson distributions."""
    mean, variance = integrals.moments(law)
    if not variance.isfinite().all():
        raise InputError(
            "The estimate has infinite variance, so its KL divergence from every Gaussian is "
            "infinite. Use a δ between 0 and 1, or more data."
        )
    return PoissonLaw(mean) if law.discrete else NormalLaw(mean, variance.sqrt())


class ProjectionTarget:
    """Gives the excess error Z^δ·D_δ(q̂, q) of laws like `example`, up to a constant."""

    def __init__(self, average: Measure, delta: float, example: Law) -> None:
        device = example.tensors()[0][0].device
        self.law, self.delta = average.law.reshaped(example.shape).to(device), delta
        self.weights = (delta * average.log_mass).exp().reshape(example.shape).to(device)
        self.grid: _TrapezoidGrid | None = None
        if isinstance(self.law, ScalarLaw) and type(self.law) is not type(example):
            if delta == 1 and isinstance(example, NormalLaw | PoissonLaw):
                # By Pythagoras this changes the error by a constant, and needs no quadrature.
                self.law = matched_moments(self.law)
            elif 0.01 <= delta <= 0.99 and isinstance(example, NormalLaw):
                self.grid = _TrapezoidGrid(self.law, delta)

    def excess(self, q: Law, index: Any = ...) -> Tensor:
        """Return the sum over the inputs that `index` picks along the first axis."""
        if self.grid is None:
            divergences = law_divergence(self.law.indexed(index), q, self.delta)
        else:
            assert isinstance(q, NormalLaw)
            divergences, doubtful = self.grid.divergences(q, index)
            if doubtful.any():
                own = self.law.indexed(index).indexed(doubtful)
                exact = law_divergence(own, q.indexed(doubtful), self.delta)
                divergences = divergences.masked_scatter(doubtful, exact)
        return (self.weights[index] * divergences).sum()

    def mean_excesses(self, parts: Callable[[], Iterable[tuple[Any, Law]]]) -> Iterator[Tensor]:
        """Yield each part's share of the mean over all inputs."""
        return (self.excess(law, index) / self.weights.numel() for index, law in parts())


class _TrapezoidGrid:
    """q̂^δ on an even grid. The trapezoid rule converges geometrically on such integrands."""

    def __init__(self, law: ScalarLaw, delta: float) -> None:
        centres, widths = law.expanded(law.shape).bumps()
        self.delta, self.finest = delta, widths.amin(-1)
        self.low = (centres - 8 * widths / delta**0.5).amin(-1)
        self.spacing = ((centres + 8 * widths / delta**0.5).amax(-1) - self.low) / (_POINTS - 1)
        require_memory(
            16 * _POINTS * self.low.numel(),
            job="Tabulating the estimate",
            remedy="Use fewer inputs.",
        )
        steps = torch.arange(_POINTS).to(self.low)
        logs = [law.log_prob(self.low + step * self.spacing) for step in steps]
        self.logs = torch.stack(logs, -1).mul_(delta).add_(self.spacing.log()[..., None])

    def divergences(self, q: NormalLaw, index: Any) -> tuple[Tensor, Tensor]:
        """Return D_δ(q̂, q) by equation 1, and where the grid is too coarse or short for it."""
        spacing = self.spacing[index]
        shifted = q.shifted(self.low[index]).mapped(lambda tensor, _: tensor[..., None])
        points = spacing[..., None] * torch.arange(_POINTS).to(spacing)
        terms = (self.logs[index] + (1 - self.delta) * shifted.log_prob(points)).exp()
        even, odd = terms.unflatten(-1, (-1, 2)).sum(-2).unbind(-1)
        trusted = (
            (spacing < torch.minimum(self.finest[index], q.scale))
            & ((even - odd).abs() < 1e-7)
            & (terms[..., 0] + terms[..., -1] < 1e-13)
        )
        return (1 - even - odd) / (self.delta * (1 - self.delta)), ~trusted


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
    d = sum(parameter.numel() for parameter in parameters)
    # L-BFGS keeps twenty pairs of float64 vectors, and a few more besides.
    require_memory(
        440 * d,
        job=f"Fitting {d:,} parameters by L-BFGS",
        remedy="Fit fewer with params=, or pass epochs= to fit by minibatches.",
    )
    start = flat_values(parameters)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        assign(parameters, point)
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
        raise infinite_error(delta)
    assign(parameters, descent.point)
    return descent


def infinite_error(delta: float) -> InputError:
    return InputError(
        f"At δ = {delta:g} the model's error or its gradient is infinite, so it cannot be "
        "fitted: the model and the estimate differ too much in their zeros or tails. Use a "
        "δ strictly between 0 and 1, or start from a wider prediction."
    )


def flat_values(tensors: Iterable[Tensor]) -> np.ndarray:
    return torch.cat([tensor.detach().flatten().cpu().double() for tensor in tensors]).numpy()


@torch.no_grad()
def assign(parameters: Sequence[Tensor], values: np.ndarray) -> None:
    pieces = torch.tensor(values).split([parameter.numel() for parameter in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        parameter.copy_(piece.view_as(parameter))


def flat_gradient(value: Tensor, parameters: Sequence[Tensor]) -> np.ndarray:
    return flat_values(gradients(value, parameters))


def gradients(value: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return a dense gradient for each parameter, leaving its `.grad` untouched."""
    found = torch.autograd.grad(value, parameters, allow_unused=True) if value.requires_grad else ()
    if all(gradient is None for gradient in found):
        raise InputError(
            "The model's outputs do not depend on its parameters. Check that it does not detach "
            "them, and reaches them through its own attributes."
        )
    pairs = zip(parameters, found, strict=True)
    return [torch.zeros_like(p) if g is None else g.to_dense() for p, g in pairs]
