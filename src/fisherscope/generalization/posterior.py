"""What `delta_estimate`, `generalization_error` and `project` need of a posterior."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.divergences.laws import Law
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
