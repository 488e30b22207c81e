"""Posteriors under which a model's logits or log rates are Gaussian at each input."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from fisherscope.divergences.finite import Finite, Form
from fisherscope.divergences.laws import PoissonLaw, ScalarLaw
from fisherscope.divergences.measures import measure_divergence
from fisherscope.generalization.laplace.logit_normal import ClassEstimate, class_estimate
from fisherscope.generalization.laplace.poisson_lognormal import (
    count_log_measure,
    count_mass_and_errors,
)
from fisherscope.generalization.posterior import Measure, Posterior, log_measure
from fisherscope.numerics.powers import saturate, scaled_expm1, scaled_log1p

# Independent sets of draws. Their scatter gives a standard error that is itself good to a fifth.
_REPLICATES = 16
Found = TypeVar("Found")


class _Linearized(Posterior, Generic[Found]):
    """Keeps the integrals for the latest δ, which every figure of a result needs."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._latest = shape, dict[float, Found]()

    @abstractmethod
    def _integrate(self, delta: float) -> Found: ...

    @abstractmethod
    def _errors(self, delta: float) -> np.ndarray:
        """Return E(q̂), flat."""

    def _estimate(self, delta: float) -> Found:
        latest = self._latest
        if delta not in latest:
            self._latest = latest = {delta: self._integrate(delta)}
        return latest[delta]

    def _shaped(self, values: np.ndarray) -> Tensor:
        tensor = torch.tensor(values, device=self._origin.device)
        return tensor.reshape(*self._shape, *values.shape[1:])

    def _spread(self, average: Measure, delta: float) -> Tensor:
        return _spread_about_average(average.log_mass, self._shaped(self._errors(delta)), delta)

    def __repr__(self) -> str:
        return f"Linearised Laplace posterior for inputs of shape {self._shape}"


def _spread_about_average(log_mass: Tensor, errors: Tensor, delta: float) -> Tensor:
    """Return (1 - Z)/(1 - δ). Where Z is near 1, E(q̂) holds more of its digits."""
    near = log_mass.abs() < 1e-3
    from_errors = saturate(scaled_log1p(errors.where(near, 0), -delta * (1 - delta)), 1 - delta)
    return from_errors if delta == 1 else from_errors.where(near, -log_mass.expm1() / (1 - delta))


class UncertainLogits(_Linearized[ClassEstimate]):
    """Class probabilities softmax(η) with η ~ N(means, covariances), shape (*inputs, classes)."""

    _independent_draws = True

    def __init__(self, means: np.ndarray, covariances: np.ndarray, seed: int) -> None:
        super().__init__(means.shape[:-1])
        classes = means.shape[-1]
        self._moments = means.reshape(-1, classes), covariances.reshape(-1, classes, classes)
        self._seed = seed

    def _integrate(self, delta: float) -> ClassEstimate:
        return class_estimate(*self._moments, delta, seed=self._seed, replicates=_REPLICATES)

    def _errors(self, delta: float) -> np.ndarray:
        return self._estimate(delta).errors

    def _average(self, delta: float) -> Measure:
        logs = self._shaped(self._estimate(delta).log_measure)
        return Measure(Finite(logs, Form.LOGITS), logs.logsumexp(-1))

    def _replicated(self, values: np.ndarray) -> Tensor:
        return torch.stack([self._shaped(part) for part in values])

    @torch.no_grad()
    def _draw_errors(self, q: Measure, delta: float) -> Tensor | None:
        each = self._estimate(delta).replicates
        if each is None:
            return None
        logs = self._replicated(each.log_measure)
        # Theorem 6, within each set of draws.
        errors = _spread_about_average(logs.logsumexp(-1), self._replicated(each.errors), delta)
        errors += measure_divergence(logs, log_measure(q), delta, log=True)
        return errors.reshape(1, len(errors), -1).mean(-1)

    def _estimate_error(self, average: Measure, delta: float) -> Tensor | None:
        found = self._estimate(delta)
        if found.replicates is None:
            return None
        pooled = self._shaped(found.log_measure)
        # The delta method: each set of draws moves log p̂ by this much.
        moves = scaled_expm1(self._replicated(found.replicates.log_measure) - pooled, delta)
        best = pooled.softmax(-1)
        moves = best * (moves - (best * moves).sum(-1, keepdim=True))
        return moves.std(0) / math.sqrt(len(moves))


@dataclass(frozen=True, eq=False)
class LognormalCounts(ScalarLaw):
    """The δ-average of Poisson laws with log rate N(log_rate, variance), over exp(log_mass)."""

    log_rate: Tensor
    variance: Tensor
    log_mass: Tensor
    delta: float
    name = "δ-average"
    discrete = True

    def log_prob(self, y: Tensor) -> Tensor:
        arrays = (t.detach().cpu().numpy() for t in (y, self.log_rate, self.variance))
        counts, means, variances = arrays
        logs = count_log_measure(counts, means, variances, self.delta)
        return torch.tensor(logs, device=y.device) - self.log_mass

    def bumps(self) -> tuple[Tensor, Tensor]:
        rate = self.log_rate.exp()[..., None]
        return rate, (1 + rate + self.delta * self.variance[..., None] * rate**2).sqrt()

    def moments(self) -> tuple[Tensor, Tensor] | None:
        if self.delta != 1:
            return None
        mean = (self.log_rate + self.variance / 2).exp()
        return mean, mean + mean**2 * self.variance.expm1()


class UncertainLogRates(_Linearized[tuple[np.ndarray, np.ndarray]]):
    """Poisson laws whose log rate is N(means, variances)."""

    def __init__(self, means: np.ndarray, variances: np.ndarray) -> None:
        super().__init__(means.shape)
        self._moments = means.ravel(), variances.ravel()

    def _integrate(self, delta: float) -> tuple[np.ndarray, np.ndarray]:
        return count_mass_and_errors(*self._moments, delta)

    def _errors(self, delta: float) -> np.ndarray:
        return self._estimate(delta)[1]

    def _average(self, delta: float) -> Measure:
        log_mass = self._shaped(self._estimate(delta)[0])
        means, variances = map(self._shaped, self._moments)
        if delta == 0:
            return Measure(PoissonLaw(means.exp()), log_mass)
        return Measure(LognormalCounts(means, variances, log_mass, delta), log_mass)
