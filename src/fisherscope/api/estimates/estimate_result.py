"""The δ-estimate, as the user sees it."""

import itertools
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.api.estimates.density import Density
from fisherscope.api.result import Result
from fisherscope.core.phrases import number
from fisherscope.divergences import integrals
from fisherscope.divergences.distributions import exported
from fisherscope.divergences.finite import Finite
from fisherscope.divergences.laws import ScalarLaw
from fisherscope.generalization.posterior import Measure, log_measure, normalised
from fisherscope.numerics.real_arrays import Origin
from fisherscope.render.summary import Summary

_ROWS_SHOWN = 12


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Result):
    """The δ-optimal prediction at each input.

    Attributes:
        delta: The δ for which it is optimal.
        measure: p̂ = ⟨p^δ⟩^(1/δ), the best positive measure. An array for finitely many
            outcomes; otherwise an object with `log_prob(y)` and `mass`.
        distribution: q̂ = p̂/Z, the best distribution. An array for finitely many outcomes; a
            scipy or torch distribution if it is normal, Student t or Poisson; otherwise an
            object with `log_prob`, `cdf`, `quantile` and `sample`.
        mass: Z, for each input.
        log_mass: log Z, which does not underflow.
        standard_error: The Monte Carlo error of each probability, or else of `mean`. It is zero
            unless the posterior is sampled.
        warnings: What to know before trusting it.
        kind: "exact"; "estimate" for a sampled posterior; or "unreliable" if its sampler failed.
    """

    delta: float
    measure: Any
    distribution: Any
    mass: Any
    log_mass: Any
    standard_error: Any
    warnings: tuple[str, ...]
    kind: str = "exact"
    _average: Measure = field(kw_only=True)
    _origin: Origin = field(kw_only=True)

    @classmethod
    def _of(
        cls,
        average: Measure,
        delta: float,
        origin: Origin,
        error: Tensor | None = None,
        warnings: tuple[str, ...] = (),
        kind: str = "exact",
    ) -> "Estimate":
        law, log_mass = average.law, average.log_mass
        if isinstance(law, Finite):
            like = law.measure()
            measure, distribution = origin.restore(log_measure(average).exp()), origin.restore(like)
        else:
            like, measure = log_mass, Density(average, origin)
            distribution = exported(law, origin) or Density(normalised(average), origin)
        error = torch.zeros_like(like) if error is None else error
        mass, logs, errors = (origin.restore(v) for v in (log_mass.exp(), log_mass, error))
        fields = (delta, measure, distribution, mass, logs, errors, warnings, kind)
        return cls(*fields, _average=average, _origin=origin)

    def log_prob(self, y: Any) -> Any:
        """Return log q̂(y). Finitely many outcomes are numbered from 0."""
        return self._density.log_prob(y)

    def cdf(self, y: Any) -> Any:
        """Return the probability under q̂ of y or less. y broadcasts with the inputs."""
        return self._density.cdf(y)

    def quantile(self, p: Any) -> Any:
        """Return the least y whose `cdf` is at least p. p broadcasts with the inputs.

        At δ = 1, the quantiles 0.025 and 0.975 bound the 95% posterior predictive interval.

        Examples:
            >>> import fisherscope as fs
            >>> members = fs.Ensemble([-1.0, 1.0], draw_axis=0, family="gaussian", sd=1)
            >>> fs.delta_estimate(members, delta=1).quantile([0.025, 0.975]).round(3)
            array([-2.646,  2.646])
        """
        return self._density.quantile(p)

    def sample(self, size: Any = (), *, seed: int = 0) -> Any:
        """Return independent draws from q̂, shape (*size, *inputs), the same for the same seed."""
        return self._density.sample(size, seed=seed)

    @cached_property
    def _density(self) -> Density:
        return Density(normalised(self._average), self._origin)

    @property
    def mean(self) -> Any:
        """The mean of q̂ at each input."""
        return self._origin.restore(self._moments[0])

    @property
    def variance(self) -> Any:
        """The variance of q̂ at each input."""
        return self._origin.restore(self._moments[1])

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        law = self._average.law
        if isinstance(law, ScalarLaw):
            return integrals.moments(law)
        assert isinstance(law, Finite)
        probabilities = law.measure()
        outcomes = torch.arange(law.outcomes).to(probabilities)
        mean = probabilities @ outcomes
        return mean, (probabilities * (outcomes - mean[..., None]) ** 2).sum(-1)

    def _fields(self) -> dict[str, Any]:
        if isinstance(self._average.law, Finite):
            own = {"measure": self.measure, "distribution": self.distribution}
        else:
            own = {"family": self._average.law.name, "mean": self.mean, "variance": self.variance}
        return {
            "delta": self.delta,
            "kind": self.kind,
            **own,
            "mass": self.mass,
            "log_mass": self.log_mass,
            "standard_error": self.standard_error,
            "warnings": self.warnings,
        }

    def _summary(self) -> Summary:
        law = self._average.law
        if isinstance(law, Finite):
            labels = ["input", "outcome"] if law.shape else ["outcome"]
            values = {"probability": self.distribution, "standard error": self.standard_error}
            values["measure"] = self.measure
            title = f"δ-estimate on {law.support}"
        else:
            labels = ["input"] if law.shape else []
            values = {"mean": self.mean, "standard error": self.standard_error}
            values |= {"sd": self.variance**0.5, "mass": self.mass}
            title = f"δ-estimate on {law.support} ({law.name})"
        if not self.standard_error.any():
            del values["standard error"]
        shape = tuple(next(iter(values.values())).shape)
        rows = []
        for index in itertools.islice(np.ndindex(shape), _ROWS_SHOWN):
            place = [", ".join(map(str, index[: len(law.shape)]))] if law.shape else []
            place += map(str, index[len(law.shape) :])
            digits = {name: 2 if name == "standard error" else 6 for name in values}
            rows.append([*place, *(number(v[index].item(), digits[k]) for k, v in values.items())])
        notes = []
        if math.prod(shape) > _ROWS_SHOWN:
            notes.append(f"The first {_ROWS_SHOWN} of {math.prod(shape):,} rows are shown.")
        columns = [*labels, *values]
        title = f"{title}, δ = {self.delta:g}"
        return Summary(title, columns, rows, notes, self.warnings, text_columns=len(labels))
