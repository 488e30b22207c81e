"""The conjugate prior of categories."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.divergences.finite import Finite, Form, log_softmax
from fisherscope.generalization.conjugate.base import Conjugate
from fisherscope.generalization.posterior import Measure
from fisherscope.numerics.log_gamma import Segment, gap_increase, log_gamma_gap
from fisherscope.numerics.powers import saturate
from fisherscope.numerics.real_arrays import extremes


class Dirichlet(Conjugate):
    """A Dirichlet distribution over the probabilities of categories (Example 1).

    The data are the counts of each category. With A = Σa, the δ-estimate is
    p̂ᵢ = ((aᵢ)_δ / (A)_δ)^(1/δ), where (a)_δ = Γ(a + δ)/Γ(a).

    Args:
        concentration: a, positive, with the categories on the last axis.

    Examples:
        >>> import fisherscope as fs
        >>> posterior = fs.posteriors.Dirichlet([1, 1, 1]).update([7, 2, 0])
        >>> posterior, float(posterior.effective_sample_size)
        (Dirichlet(concentration=[8., 3., 1.]), 12.0)
    """

    def __init__(self, concentration: Any) -> None:
        super().__init__(concentration=concentration)
        if self._values["concentration"].shape[-1:] < (2,):
            raise InputError("A Dirichlet needs two categories or more. Pass a number for each.")

    @property
    def effective_sample_size(self) -> Any:
        """A = Σa: the observations that the prior and the data together are worth."""
        return self._origin.restore(self._values["concentration"].sum(-1))

    @property
    def _batch(self) -> tuple[int, ...]:
        return super()._batch[:-1]

    def _updated(self, data: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        categories = parameters[0].shape[-1]
        if data.shape[-1] != categories or extremes(data)[0] < 0:
            raise InputError(
                f"The data must be {categories} counts, none negative, one for each category. "
                f"Count labels with np.bincount(labels, minlength={categories})."
            )
        return (parameters[0] + data,)

    def _simulated(self, n: int, random: np.random.Generator) -> np.ndarray:
        return random.multinomial(n, random.dirichlet(self.concentration.tolist()))

    def _average(self, delta: float) -> Measure:
        concentration = self._values["concentration"]
        log_means = concentration.log() - concentration.sum(-1, keepdim=True).log()
        gaps = _gaps(concentration, delta)
        logs = log_means - (1 - delta) * gaps
        lost = (1 - delta) * (log_means.exp() * saturate(gaps, 1 - delta)).sum(-1)
        slight = lost.abs() < 0.5
        log_mass = torch.where(slight, torch.log1p(-lost.where(slight, 0)), logs.logsumexp(-1))
        return Measure(Finite(log_softmax(logs), Form.LOG_MEASURE), log_mass)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        concentration = self._values["concentration"]
        means = concentration / concentration.sum(-1, keepdim=True)
        return (means * saturate(_gaps(concentration, delta), 1 - delta)).sum(-1)


def _gaps(concentration: Tensor, delta: float) -> Tensor:
    both = torch.cat([concentration, concentration.sum(-1, keepdim=True)], -1)
    gaps = log_gamma_gap(Segment.onward(both, 1.0), delta)
    parts, whole = gaps[..., :-1], gaps[..., -1:]
    differences = (parts - whole).where(parts.isfinite(), math.inf)
    top = concentration.argmax(-1, keepdim=True)
    largest = Segment.onward(concentration.gather(-1, top), 1.0)
    rest = Segment.onward(concentration.scatter(-1, top, 0).sum(-1, keepdim=True), 0.0)
    exact = -gap_increase(log_gamma_gap, largest, rest, delta, -differences.gather(-1, top))
    return differences.scatter(-1, top, exact)
