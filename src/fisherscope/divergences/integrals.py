"""Integrals over the outcomes of laws on the real line or the counts."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fisherscope.divergences.closed_forms import closed_form_divergence, has_closed_form
from fisherscope.divergences.finite import Finite, finite_shares
from fisherscope.divergences.laws import Law, ScalarLaw
from fisherscope.divergences.measures import outcome_shares
from fisherscope.divergences.terms import log_shares
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import track
from fisherscope.numerics.quadrature import (
    PanelRule,
    count_ranges,
    count_rule,
    line_rule,
    log_totals,
    panels_at_once,
)

# Where two densities agree to rounding, their divergence is noise of less than this size.
_DIVERGENCE_FLOOR = 1e-18

# Takes points of shape (panels, nodes), then each law with a batch of shape (panels, 1).
Integrand = Callable[..., Tensor]


@dataclass(frozen=True)
class Grid:
    """A rule for some of the inputs, in coordinates centred on the first law.

    Attributes:
        laws: The laws of y - origin, each with a flat batch.
        origin: Shape (inputs,).
    """

    laws: Sequence[ScalarLaw]
    origin: Tensor
    rule: PanelRule

    def pieces(self) -> Iterator[tuple[Tensor, Tensor, Tensor, list[ScalarLaw]]]:
        """Yield owners, points, log weights, and the laws of those owners."""
        for owners, points, log_weights in self.rule.pieces(_depth(self.laws)):
            yield owners, points, log_weights, _owned(self.laws, owners)

    def total(self, weighted: Integrand) -> Tensor:
        """Return each input's sum of `weighted(points, log weights, *laws)` over its nodes."""
        total = torch.zeros_like(self.origin)
        for owners, points, log_weights, laws in self.pieces():
            total = total.index_add(0, owners, weighted(points, log_weights, *laws).sum(1))
        return total.where(~self.rule.infinite, math.inf)


def grids(
    log_integrand: Integrand, *laws: ScalarLaw, floor: float = 0.0, label: str = "Integrating"
) -> Iterator[Grid]:
    """Yield rules that fit `log_integrand`, for the broadcast inputs in row-major order."""
    shape = np.broadcast_shapes((1,), *(law.shape for law in laws))
    laws = tuple(law.expanded(shape) for law in laws)
    device = laws[0].tensors()[0][0].device
    parts = torch.arange(math.prod(shape), device=device).split(max(1, 4096 // _depth(laws)))
    for part in track(parts, label, len(parts)):
        index = torch.unravel_index(part, shape)
        yield _grid(log_integrand, [law.indexed(index) for law in laws], floor)


def log_mass(law: ScalarLaw) -> Tensor:
    """Return the log of the integral of a density that need not be normalised."""
    parts = []
    for grid in grids(_log_density, law):
        logs = [(own.log_prob(y) + log_w).logsumexp(1) for _, y, log_w, (own,) in grid.pieces()]
        parts.append(log_totals(torch.cat(logs), grid.rule.owners, len(grid.origin)))
    return torch.cat(parts).reshape(law.shape)


def moments(law: ScalarLaw) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance."""
    known = law.moments()
    if known is not None:
        return known[0].expand(law.shape), known[1].expand(law.shape)
    return integrated_moments(law)


def integrated_moments(law: ScalarLaw) -> tuple[Tensor, Tensor]:
    means, variances = [], []
    for grid in grids(_log_density, law):
        pieces = [(own.log_prob(y) + log_w).exp() for _, y, log_w, (own,) in grid.pieces()]
        masses, owners, points = torch.cat(pieces), grid.rule.owners, grid.rule.points
        zeros = torch.zeros_like(grid.origin)
        masses = masses / zeros.index_add(0, owners, masses.sum(1))[owners, None]
        mean = zeros.index_add(0, owners, (masses * points).sum(1))
        squares = masses * (points - mean[owners, None]) ** 2
        means.append(grid.origin + mean)
        variances.append(zeros.index_add(0, owners, squares.sum(1)))
    return torch.cat(means).reshape(law.shape), torch.cat(variances).reshape(law.shape)


def law_divergence(p: Law, q: Law, delta: float) -> Tensor:
    """Return D_δ(p, q) for each input: a sum, a closed form, or else by quadrature."""
    shape = np.broadcast_shapes(p.shape, q.shape)
    if isinstance(p, Finite) and isinstance(q, Finite):
        return finite_shares(p, q, delta).sum(-1)
    if has_closed_form(p, q):
        return closed_form_divergence(p, q, delta).expand(shape)
    assert isinstance(p, ScalarLaw)
    assert isinstance(q, ScalarLaw)

    def log_share(y: Tensor, p: ScalarLaw, q: ScalarLaw) -> Tensor:
        return log_shares(p.log_prob(y), q.log_prob(y), delta)

    def weighted(y: Tensor, log_weights: Tensor, p: ScalarLaw, q: ScalarLaw) -> Tensor:
        log_p, log_q = p.log_prob(y) + log_weights, q.log_prob(y) + log_weights
        return outcome_shares(log_p, log_q, delta, log=True)

    parts = [grid.total(weighted) for grid in grids(log_share, p, q, floor=_DIVERGENCE_FLOOR)]
    return torch.cat(parts).reshape(shape)


def _log_density(y: Tensor, law: ScalarLaw) -> Tensor:
    return law.log_prob(y)


def _depth(laws: Sequence[ScalarLaw]) -> int:
    return max(law.depth for law in laws)


def _owned(laws: Sequence[ScalarLaw], owners: Tensor) -> list[ScalarLaw]:
    return [law.mapped(lambda tensor, _: tensor[owners[:, None]]) for law in laws]


def _grid(log_integrand: Integrand, laws: list[ScalarLaw], floor: float) -> Grid:
    origin = laws[0].bumps()[0].detach().median(-1).values
    if laws[0].discrete:
        origin = torch.zeros_like(origin)
    else:
        laws = [law.shifted(origin) for law in laws]

    def log_f(owners: Tensor, points: Tensor) -> Tensor:
        size = panels_at_once(points.shape[1], _depth(laws))
        parts = zip(owners.split(size), points.split(size), strict=True)
        return torch.cat([log_integrand(y, *_owned(laws, own)) for own, y in parts])

    landmarks = torch.cat([_landmarks(law) for law in laws], 1)
    if not laws[0].discrete:
        return Grid(laws, origin, line_rule(log_f, landmarks, floor=floor))
    low, high, infinite = count_ranges(log_f, _thinned(landmarks))
    require_memory(
        40 * float((high - low).sum()),
        job=f"A sum over counts up to {float(high.max()):.3g}",
        remedy="Counts this large are close to Gaussian: describe them so.",
        device=origin.device,
    )
    return Grid(laws, origin, count_rule(low, high, infinite))


def _landmarks(law: ScalarLaw) -> Tensor:
    """Return points across each bump, on a binary grid so that similar bumps share them."""
    centres, widths = (part.detach() for part in law.bumps())
    if law.discrete:
        return torch.cat([centres - 4 * widths, centres, centres + 4 * widths], 1)
    spacing = torch.exp2(torch.log2(3 * widths).round())[..., None]
    steps = torch.arange(-4, 5, device=centres.device)
    return (((centres[..., None] / spacing).round() + steps) * spacing).flatten(1)


def _thinned(landmarks: Tensor) -> Tensor:
    """Keep the extremes and a few between: a sum visits every count in their range anyway."""
    ordered = landmarks.sort(1).values
    return torch.cat([ordered[:, :: max(1, ordered.shape[1] // 16)], ordered[:, -1:]], 1)
