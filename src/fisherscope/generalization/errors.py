"""The generalisation error E_δ(q|z) = ⟨D_δ(p, q)⟩ (equation 6), split in two (Theorem 6)."""

import math

import torch
from torch import Tensor

from fisherscope.divergences.finite import Finite
from fisherscope.divergences.measures import outcome_shares
from fisherscope.divergences.pairs import law_divergence
from fisherscope.generalization.posterior import Measure, Posterior, delta_average


def normalised(average: Measure) -> Measure:
    """Return q̂ = p̂/Z."""
    return Measure(average.law, torch.zeros_like(average.log_mass))


def irreducible_error(
    posterior: Posterior, average: Measure, delta: float, *, normalized: bool
) -> Tensor:
    """Return the error of q̂, or without `normalized` that of p̂, for each input."""
    spread = posterior._spread(average, delta)
    if not normalized:
        return spread
    # D_δ(p̂, q̂) is the divergence between their masses, Z and 1.
    return spread + outcome_shares(average.log_mass, spread.new_zeros(()), delta, log=True)


def least_error(posterior: Posterior, delta: float) -> Tensor:
    """Return E(q̂), the least error that any distribution can have, for each input."""
    return irreducible_error(posterior, delta_average(posterior, delta), delta, normalized=True)


def excess_error(average: Measure, q: Measure, delta: float, *, normalized: bool) -> Tensor:
    """Return Z^δ·D_δ(q̂, q) for a distribution q, or without `normalized`, D_δ(p̂, q)."""
    if not normalized and isinstance(average.law, Finite):
        return outcome_shares(log_measure(average), log_measure(q), delta, log=True).sum(-1)
    shapes = law_divergence(average.law, q.law, delta)
    scale = (delta * average.log_mass + (1 - delta) * q.log_mass).exp()
    excess = torch.where((shapes == 0) | (shapes == math.inf), shapes, scale * shapes)
    if normalized:
        return excess
    return excess + outcome_shares(average.log_mass, q.log_mass, delta, log=True)


def log_measure(measure: Measure) -> Tensor:
    """Return the logarithm of a measure on finitely many outcomes."""
    assert isinstance(measure.law, Finite)
    return measure.law.logs() + measure.log_mass[..., None]
