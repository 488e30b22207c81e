"""The δ-estimate, as the user sees it."""

import itertools
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.api.result import Result
from fisherscope.core.errors import InputError
from fisherscope.core.phrases import number
from fisherscope.divergences import integrals
from fisherscope.divergences.distributions import exported
from fisherscope.divergences.finite import Finite
from fisherscope.divergences.laws import ScalarLaw
from fisherscope.execution.memory import require_memory
from fisherscope.generalization.posterior import Measure, log_measure, normalised
from fisherscope.numerics.real_arrays import Origin, as_float64, common_shape, real_array
from fisherscope.render.summary import Summary

_ROWS_SHOWN = 12


class Density:
    """A positive measure for each input, known by its log density and its mass."""

    def __init__(self, measure: Measure, origin: Origin) -> None:
        self._measure, self._origin = measure, origin

    @property
    def mass(self) -> Any:
        """The integral of the density, for each input."""
        return self._origin.restore(self._measure.log_mass.exp())

    def log_prob(self, y: Any) -> Any:
        """Return the log density at y, which broadcasts with the inputs. It is -inf off support."""
        law, log_mass = self._measure.law, self._measure.log_mass
        array = real_array("y", y)
        origin = Origin.of(self._origin, array)
        points = as_float64(array, log_mass.device)
        if points.isnan().any():
            raise InputError("y contains NaN. Remove or replace those entries.")
        shape = common_shape(y=points.shape, inputs=law.shape)
        require_memory(
            40 * math.prod(shape) * (law.depth if isinstance(law, ScalarLaw) else 1),
            job=f"The density at points of shape {shape}",
            remedy="Check the shape of y, or pass it in parts.",
            device=points.device,
        )
        points = points.expand(shape)
        inside = points.isfinite()
        if isinstance(law, Finite) or (isinstance(law, ScalarLaw) and law.discrete):
            inside = inside & (points >= 0) & (points % 1 == 0)
        if isinstance(law, Finite):
            inside = inside & (points < law.outcomes)
            index = points.where(inside, 0).long()[..., None]
            logs = law.logs().expand(*shape, -1).gather(-1, index)[..., 0]
        else:
            assert isinstance(law, ScalarLaw)
            logs = law.log_prob(points.where(inside, 0))
        return origin.restore((logs + log_mass).where(inside, -math.inf))

    def __repr__(self) -> str:
        law = self._measure.law
        return f"Density({law.name} on {law.support}, shape={law.shape})"


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Result):
    """The δ-optimal prediction at each input.

    Attributes:
        delta: The δ for which it is optimal.
        measure: p̂ = ⟨p^δ⟩^(1/δ), the best positive measure. An array for finitely many
            outcomes; otherwise an object with `log_prob(y)` and `mass`.
        distribution: q̂ = p̂/Z, the best distribution. An array for finitely many outcomes; a
            scipy or torch distribution if it is normal, Student t or Poisson; otherwise an
            object with `log_prob(y)`.
        mass: Z, for each input.
        log_mass: log Z, which does not underflow.
        standard_error: The Monte Carlo error of each probability, or else of `mean`. It is zero
            unless the posterior is sampled.
        warnings: What to know before trusting it.
    """

    delta: float
    measure: Any
    distribution: Any
    mass: Any
    log_mass: Any
    standard_error: Any
    warnings: tuple[str, ...]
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
        fields = (delta, measure, distribution, mass, logs, errors, warnings)
        return cls(*fields, _average=average, _origin=origin)

    def log_prob(self, y: Any) -> Any:
        """Return log q̂(y). Finitely many outcomes are numbered from 0."""
        return Density(normalised(self._average), self._origin).log_prob(y)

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
