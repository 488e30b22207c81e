"""A measure on the real line or the counts that has no name in scipy or torch."""

import math
from typing import Any

from fisherscope.core.errors import InputError
from fisherscope.divergences.finite import Finite
from fisherscope.divergences.laws import ScalarLaw
from fisherscope.execution.memory import require_memory
from fisherscope.generalization.posterior import Measure
from fisherscope.numerics.real_arrays import Origin, as_float64, common_shape, real_array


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
