"""The estimate that a model is fitted to, prepared so that each step of the fit is cheap."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.divergences import integrals
from fisherscope.divergences.integrals import law_divergence
from fisherscope.divergences.laws import Law, NormalLaw, PoissonLaw, ScalarLaw
from fisherscope.execution.memory import require_memory
from fisherscope.generalization.posterior import Measure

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
