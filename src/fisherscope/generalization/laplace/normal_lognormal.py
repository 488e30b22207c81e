"""The δ-estimate of a Gaussian whose mean and log variance are jointly Gaussian.

Given the log variance, the mean integrates out as in Example 2. That leaves one dimension, which
the trapezoid rule turns into a weighted ensemble of scaled Gaussians, good to seven digits.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from fisherscope.core.errors import UnsupportedError
from fisherscope.divergences.laws import NormalLaw
from fisherscope.execution.memory import require_memory
from fisherscope.generalization.conjugate.gaussian import UncertainMean
from fisherscope.generalization.draws.law_draws import LawDraws
from fisherscope.generalization.draws.weights import Weights
from fisherscope.generalization.posterior import Measure, Posterior
from fisherscope.numerics import normal_rules

_MOST_NODES = 1000


@dataclass(frozen=True, eq=False)
class _ScaledNormal(NormalLaw):
    log_mass: Tensor

    def log_prob(self, y: Tensor) -> Tensor:
        return super().log_prob(y) + self.log_mass


class UncertainVariances(Posterior):
    """Gaussians whose pair (mean, log variance) is N(means, covariances), shape (*inputs, 2)."""

    def __init__(self, means: Tensor, covariances: Tensor) -> None:
        self._means, self._covariances = means, covariances

    def _average(self, delta: float) -> Measure:
        # Outside this range the far tail of the variance decides, and no finite rule sees it.
        if not 0 <= delta <= 1:
            raise UnsupportedError(
                f"delta={delta:g} is not supported where a Gaussian's variance is uncertain. Pass "
                "a delta from 0 to 1."
            )
        if delta > 0:
            return self._ensemble(delta)[0]._average(delta)
        mean, log_variance = self._means.unbind(-1)
        of_mean, cross, _, of_log_variance = self._covariances.flatten(-2).unbind(-1)
        variance = (log_variance - of_log_variance / 2).exp()
        log_mass = -of_mean / variance / 2 - of_log_variance / 4
        return Measure(NormalLaw(mean - cross, variance.sqrt()), log_mass)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        if delta == 0:
            return -average.log_mass.expm1()
        # Theorem 6, given each log variance.
        nodes, within = self._ensemble(delta)
        return nodes._spread(average, delta) + within @ nodes.weights.values

    def _ensemble(self, delta: float) -> tuple[LawDraws, Tensor]:
        """Return p̂ given each node's log variance, and the spread about it."""
        mean, log_variance = self._means[..., None].unbind(-2)
        of_mean, cross, _, of_log_variance = self._covariances.flatten(-2)[..., None].unbind(-2)
        sd = of_log_variance.sqrt()
        slope = (cross / sd).where(sd > 0, 0)
        rest = (of_mean - slope**2).clamp(min=0)
        # Neighbouring nodes' Gaussians must overlap, even where the variance is small.
        sharpness = float((slope**2 / (rest + (log_variance - 4 * sd).exp())).max())
        widest = float(sd.max())
        density, radius = math.hypot(math.sqrt(1 + sharpness) / 0.8, widest / 0.4), 7 + widest
        if not 2 * radius * density <= _MOST_NODES:
            raise UnsupportedError(
                "The mean and the log variance are too uncertain to integrate over (the latter's "
                f"standard deviation reaches {widest:.3g}). Pass a larger prior_precision."
            )
        rule = normal_rules.lattice(1 / density, radius, 1)
        z, weights = mean.new_tensor(rule.nodes[0, :, 0]), mean.new_tensor(rule.weights)
        require_memory(
            96 * len(z) * mean.numel(), job="The posterior's nodes", remedy="Pass fewer inputs."
        )
        noise = (log_variance + sd * z).exp()
        given = UncertainMean(mean + slope * z, rest / noise, noise.sqrt())
        own = given._average(delta)
        assert isinstance(own.law, NormalLaw)
        members = _ScaledNormal(own.law.location, own.law.scale, own.log_mass)
        return LawDraws(members, Weights(weights, None)), given._spread(own, delta)

    def __repr__(self) -> str:
        return f"Linearised Laplace posterior for inputs of shape {(*self._means.shape[:-1],)}"
