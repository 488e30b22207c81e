"""A posterior, its δ-estimate, and the error ⟨D_δ(p, q)⟩ (equation 6) split in two (Theorem 6)."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.divergences.finite import Finite
from fisherscope.divergences.integrals import law_divergence
from fisherscope.divergences.laws import Law
from fisherscope.divergences.measures import outcome_shares
from fisherscope.numerics.real_arrays import Origin


@dataclass(frozen=True)
class Measure:
    """A positive measure for each input: exp(log_mass) times `law`."""

    law: Law
    log_mass: Tensor


class Posterior(ABC):
    """A distribution over the true distribution p, at each of a batch of inputs.

    By Theorem 6, the δ-average and the spread about it settle the error of every estimate.
    """

    _origin: Origin = Origin()
    # What every result built on this posterior should say.
    _warnings: tuple[str, ...] = ()
    # Whether `_draw_errors` holds independent replicates, and not Markov chains.
    _independent_draws = False
    # Whether the draws may not represent the posterior, so that no standard error holds.
    _unreliable = False

    def _reported(self, origin: Origin, warnings: tuple[str, ...] = ()) -> Self:
        """Set the type of array that results come in, and what they say."""
        self._origin, self._warnings = origin, warnings
        return self

    @abstractmethod
    def _average(self, delta: float) -> Measure:
        """Return p̂ = ⟨p^δ⟩^(1/δ), with a log mass of -inf where it is zero."""

    @abstractmethod
    def _spread(self, average: Measure, delta: float) -> Tensor:
        """Return ⟨D_δ(p, p̂)⟩ for each input."""

    def _draw_errors(self, q: Measure, delta: float) -> Tensor | None:
        """Return each draw's part in the mean error of q, shape (chains, draws), if sampled."""
        return None

    def _estimate_error(self, average: Measure, delta: float) -> Tensor | None:
        """Return the Monte Carlo error of q̂'s probabilities, or else of its mean, if sampled."""
        return None


class ConditionalPosterior(ABC):
    """A posterior over a model's parameters, which says nothing until it is given inputs."""

    @abstractmethod
    def predict(self, X: Any) -> Posterior:
        """Return the posterior over the distributions of the outputs at the inputs X."""


def delta_average(posterior: Posterior, delta: float) -> Measure:
    """Return p̂ (Theorem 7), whose law is the δ-estimate q̂ (Theorem 3), or raise if it is zero."""
    average = posterior._average(delta)
    empty = ~(average.log_mass > -math.inf)
    if empty.any():
        where = f" at input {tuple(empty.nonzero()[0].tolist())}" if empty.ndim else ""
        if delta > 0:
            raise InputError(
                f"No estimate exists{where}: every draw has zero mass. Pass positive measures."
            )
        raise InputError(
            f"No estimate exists for δ = {delta:g}{where}: the posterior gives every outcome too "
            "much chance of having no probability, so the δ-average has zero mass. Use a larger "
            "δ; any δ above 0 has an estimate."
        )
    return average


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
