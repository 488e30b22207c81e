"""The δ-divergence between two members of one exponential family.

With A the log partition function, let G = (δA(p) + (1-δ)A(q) - A(δp + (1-δ)q)) / (δ(1-δ)) be its
Jensen gap, which is the KL divergence at δ = 0 and 1. Then D_δ = (1 - exp(-δ(1-δ)G)) / (δ(1-δ)).
The gap is infinite where the blend of the natural parameters leaves their domain.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fisherscope.divergences.laws import (
    DirichletLaw,
    GammaLaw,
    Law,
    MultivariateNormalLaw,
    NormalLaw,
    PoissonLaw,
)
from fisherscope.divergences.measures import outcome_shares
from fisherscope.numerics.log_gamma import (
    Segment,
    entropy_gap,
    gamma_gap,
    gap_increase,
    remainder_gap,
    restricted,
)
from fisherscope.numerics.powers import log_ratio, saturate, scaled_log1p


def has_closed_form(p: Law, q: Law) -> bool:
    return type(p) is type(q) and type(p) in _GAPS


def closed_form_divergence(p: Law, q: Law, delta: float) -> Tensor:
    """Return D_δ(p, q), with the broadcast shape of the two batches."""
    if delta > 0.5:
        p, q, delta = q, p, 1 - delta
    return saturate(_GAPS[type(p)](p, q, delta), delta * (1 - delta))


def _poisson_gap(p: PoissonLaw, q: PoissonLaw, delta: float) -> Tensor:
    return outcome_shares(p.rate, q.rate, delta)


def _gamma_gap(p: GammaLaw, q: GammaLaw, delta: float) -> Tensor:
    shapes = Segment.between(p.concentration, q.concentration)
    return gamma_gap(shapes, Segment.between(p.rate, q.rate), delta)


def _dirichlet_gap(p: DirichletLaw, q: DirichletLaw, delta: float) -> Tensor:
    parts = Segment.between(p.concentration, q.concentration)
    inside = (parts.blend(delta) > 0).all(-1, keepdim=True)
    parts = restricted(parts, inside)
    whole = Segment(*(end.sum(-1, keepdim=True) for end in parts))
    # The remainders of the whole and of its largest part may all but cancel.
    top = parts.blend(delta).argmax(-1, keepdim=True)
    largest = Segment(*(end.gather(-1, top) for end in parts))
    rest = Segment(*(end.scatter(-1, top, 0).sum(-1, keepdim=True) for end in parts))
    remainders = remainder_gap(parts, delta)
    plain = remainder_gap(whole, delta) - remainders.gather(-1, top)
    terms = entropy_gap(parts, whole, delta) + remainders.scatter(-1, top, 0)
    gap = terms.sum(-1, keepdim=True) - gap_increase(remainder_gap, largest, rest, delta, plain)
    return gap.where(inside, math.inf)[..., 0]


def _variance_gap(logs: Tensor, delta: float) -> Tensor:
    """Return (log(1 - δ + δe^L) - δL) / (δ(1-δ)), where e^L is q's variance over p's, δ ≤ ½."""
    near = logs.abs() * max(1, -delta) < 0.5
    small = logs.where(near, 0)
    share = outcome_shares((1 - delta) * small, -delta * small, delta, log=True)
    far = (_log_blend(logs, delta) - logs) / (1 - delta)
    return torch.where(near, scaled_log1p(share, delta * (1 - delta)), far)


def _log_blend(logs: Tensor, delta: float) -> Tensor:
    """Return log(1 - δ + δe^L)/δ, which is inf where the blend is not positive."""
    if delta == 0:
        return logs.expm1()
    huge = logs > 700
    growth = logs.where(~huge, 0).expm1()
    inside = delta * growth > -1
    moderate = scaled_log1p(growth.where(inside, 0), delta).where(inside, math.inf)
    if delta < 0:
        return moderate.where(~huge, math.inf)
    large = torch.logaddexp(logs + math.log(delta), logs.new_tensor(math.log1p(-delta))) / delta
    return torch.where(huge, large, moderate)


def _normal_gap(p: NormalLaw, q: NormalLaw, delta: float) -> Tensor:
    logs = 2 * log_ratio(q.scale, p.scale)
    spread = _variance_gap(logs, delta)
    inside = spread.isfinite()
    log_blend = delta * _log_blend(logs.where(inside, 0), delta)
    distance = (p.location - q.location) / (p.scale.log() + log_blend / 2).exp()
    return ((distance**2 + spread) / 2).where(inside, math.inf)


def _multivariate_normal_gap(
    p: MultivariateNormalLaw, q: MultivariateNormalLaw, delta: float
) -> Tensor:
    first, second = torch.broadcast_tensors(p.covariance, q.covariance)
    change = second - first
    inside = torch.linalg.cholesky_ex((first + delta * change).detach()).info == 0
    blend = torch.linalg.cholesky(first + delta * change.where(inside[..., None, None], 0))
    root, other_root = torch.linalg.cholesky(first), torch.linalg.cholesky(second)
    distance = _whitened(blend, (p.location - q.location)[..., None]).square().sum((-2, -1))

    # The eigenvalues of P⁻¹(Q - P) keep small changes, and the determinants keep large ones.
    moves = torch.linalg.eigvalsh(_whitened(root, _whitened(root, change).mT))
    largest = moves.abs().amax(-1)
    near, gentle = largest < 0.5, largest * abs(delta) < 0.5
    by_moves = _variance_gap(moves.where(near[..., None], 0).log1p(), delta).sum(-1)
    log_blend = scaled_log1p(moves.where(gentle[..., None], 0), delta).sum(-1)
    if delta != 0:
        log_blend = torch.where(gentle, log_blend, _log_det_ratio(blend, root) / delta)
    by_determinants = (log_blend - _log_det_ratio(other_root, root)) / (1 - delta)
    spread = torch.where(near, by_moves, by_determinants)
    return ((distance + spread) / 2).where(inside, math.inf)


def _whitened(root: Tensor, matrix: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(root, matrix, upper=False)


def _log_det_ratio(root: Tensor, base: Tensor) -> Tensor:
    return 2 * log_ratio(root.diagonal(0, -2, -1), base.diagonal(0, -2, -1)).sum(-1)


_GAPS: dict[type, Callable[[Any, Any, float], Tensor]] = {
    NormalLaw: _normal_gap,
    MultivariateNormalLaw: _multivariate_normal_gap,
    PoissonLaw: _poisson_gap,
    GammaLaw: _gamma_gap,
    DirichletLaw: _dirichlet_gap,
}
