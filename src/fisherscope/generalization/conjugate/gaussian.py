"""The conjugate priors of a Gaussian, whose variance is known or not."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.divergences.laws import Law, NormalLaw, ScalarLaw, StudentTLaw
from fisherscope.generalization.conjugate.base import Conjugate, require_above
from fisherscope.generalization.posterior import Measure, Posterior
from fisherscope.numerics.log_gamma import Segment, log_gamma_gap
from fisherscope.numerics.powers import saturate, scaled_log1p


class UncertainMean(Posterior):
    """Gaussians of known standard deviation `sd` whose mean is N(location, ratio·sd²).

    This is Example 2, and a linear regression at given inputs.
    """

    def __init__(self, location: Tensor, ratio: Tensor, sd: Tensor) -> None:
        self._location, self._ratio, self._sd = torch.broadcast_tensors(location, ratio, sd)

    def _average(self, delta: float) -> Measure:
        require_above(delta, -1 / self._ratio, "the mean is too uncertain")
        law = NormalLaw(self._location, self._sd * (1 + delta * self._ratio).sqrt())
        return Measure(law, -(1 - delta) * scaled_log1p(self._ratio, delta) / 2)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        return saturate(scaled_log1p(self._ratio, delta) / 2, 1 - delta)

    def __repr__(self) -> str:
        return f"Posterior over Gaussian predictions for inputs of shape {(*self._location.shape,)}"


class GaussianMean(Conjugate):
    """The mean μ ~ N(mean, sd²/count) of a Gaussian whose standard deviation is known (Example 2).

    The δ-estimate is Gaussian, with variance sd²·(1 + δ/count).

    Args:
        mean: The best guess of μ.
        count: How many observations that guess is worth.
        sd: The standard deviation of one observation.

    Examples:
        >>> import fisherscope as fs
        >>> fs.posteriors.GaussianMean(0, 1, sd=2).update([1.0, 2.0, 3.0])
        GaussianMean(mean=1.5, count=4., sd=2.)
    """

    def __init__(self, mean: Any, count: Any, sd: Any) -> None:
        super().__init__(mean=mean, count=count, sd=sd)

    def _updated(self, data: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        mean, count, sd = parameters
        count = count + data.shape[-1]
        return mean + (data - mean[..., None]).sum(-1) / count, count, sd

    def _simulated(self, n: int, random: np.random.Generator) -> np.ndarray:
        mean, count, sd = map(float, self._values.values())
        return random.normal(random.normal(mean, sd / count**0.5), sd, n)

    def _prediction(self) -> Posterior:
        mean, count, sd = self._values.values()
        return UncertainMean(mean, 1 / count, sd)

    def _average(self, delta: float) -> Measure:
        return self._prediction()._average(delta)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        return self._prediction()._spread(average, delta)


class NormalGamma(Conjugate):
    """A Gaussian's precision τ ~ Gamma(shape, rate) and mean μ ~ N(mean, 1/(count·τ)).

    For δ > 0 the estimate is Student's t with 2·shape/δ degrees of freedom and squared scale
    rate·(1 + δ/count)/shape. It is Gaussian at δ = 0, and has bounded support below.

    Examples:
        >>> import fisherscope as fs
        >>> fs.posteriors.NormalGamma(0, 1, 1, 1).update([1.0, 2.0, 3.0])
        NormalGamma(mean=1.5, count=4., shape=2.5, rate=3.5)
    """

    def __init__(self, mean: Any, count: Any, shape: Any, rate: Any) -> None:
        super().__init__(mean=mean, count=count, shape=shape, rate=rate)

    def _updated(self, data: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        mean, count, shape, rate = parameters
        n = data.shape[-1]
        shift = (data - mean[..., None]).sum(-1) / (count + n)
        squares = (data - (mean + shift)[..., None]).square().sum(-1) + count * shift**2
        return mean + shift, count + n, shape + n / 2, rate + squares / 2

    def _simulated(self, n: int, random: np.random.Generator) -> np.ndarray:
        mean, count, shape, rate = map(float, self._values.values())
        precision = random.gamma(shape) / rate
        if precision < 1e-250:
            raise InputError("This prior draws variances beyond float64. Use a larger shape.")
        return random.normal(random.normal(mean, (count * precision) ** -0.5), precision**-0.5, n)

    def _average(self, delta: float) -> Measure:
        mean, count, shape, rate = self._values.values()
        require_above(
            delta, -torch.minimum(count, 2 * shape), "the mean or variance is too uncertain"
        )
        scale = (rate * (1 + delta / count) / shape).sqrt()
        law: Law = NormalLaw(mean, scale)
        if delta > 1e-200:
            law = StudentTLaw(2 * shape / delta, mean, scale)
        elif delta < -1e-200:
            law = ScaledBeta(-shape / delta - 0.5, mean, scale * (-2 * shape / delta).sqrt())
        return Measure(law, -(1 - delta) * self._gap(delta))

    def _spread(self, average: Measure, delta: float) -> Tensor:
        return saturate(self._gap(delta), 1 - delta)

    def _gap(self, delta: float) -> Tensor:
        _, count, shape, _ = self._values.values()
        return scaled_log1p(1 / count, delta) / 2 + _precision_gap(shape, delta)


def _precision_gap(shape: Tensor, delta: float) -> Tensor:
    """Return the part of -log Z/(1-δ) that comes from not knowing the precision."""

    def gap(z: Tensor, power: float) -> Tensor:
        return log_gamma_gap(Segment.onward(z, 1.0), power)

    if abs(1 - delta) < 0.01:
        # The formula is 0/0 at δ = 1, but smooth: Chebyshev interpolation is exact to rounding.
        nodes = 1 + 0.1 * np.cos(np.pi * (np.arange(12) + 0.5) / 12)
        others = [np.delete(nodes, i) for i in range(12)]
        weights = [np.prod((delta - o) / (n - o)) for n, o in zip(nodes, others, strict=True)]
        values = torch.stack([_precision_gap(shape, float(node)) for node in nodes], -1)
        return values @ shape.new_tensor(weights)
    log_mass = -(1 - delta / 2) * gap(shape, delta / 2) / 2
    if delta > 1e-200:
        log_mass = log_mass + gap(shape / delta, 0.5) / 4
    elif delta < -1e-200:
        log_mass = log_mass + gap(0.5 - shape / delta, 0.5) / 4 - (-delta / shape / 2).log1p() / 2
    return -log_mass / (1 - delta)


@dataclass(frozen=True, eq=False)
class ScaledBeta(ScalarLaw):
    """A density proportional to (1 - z²)^power on |z| < 1, where z = (y - location)/radius."""

    power: Tensor
    location: Tensor
    radius: Tensor
    name = "scaled beta"

    def log_height(self) -> Tensor:
        """Return the log density at the centre."""
        gap = log_gamma_gap(Segment.onward(self.power + 1, 1.0), 0.5)
        return ((self.power + 1) / math.pi).log() / 2 - gap / 4 - self.radius.log()

    def log_prob(self, y: Tensor) -> Tensor:
        squares = ((y - self.location) / self.radius).square()
        inside = squares < 1
        logs = self.power * torch.log1p(-squares.where(inside, 0)) + self.log_height()
        return logs.where(inside, -math.inf)

    def bumps(self) -> tuple[Tensor, Tensor]:
        return self.location[..., None], self.moments()[1].sqrt()[..., None]

    def moments(self) -> tuple[Tensor, Tensor]:
        return self.location, self.radius**2 / (2 * self.power + 3)
