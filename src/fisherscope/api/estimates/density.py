"""A measure for each input, as the user sees it."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator
from fisherscope.divergences.cumulative import Cumulative
from fisherscope.divergences.distributions import exported
from fisherscope.divergences.finite import Finite
from fisherscope.divergences.laws import ScalarLaw
from fisherscope.execution.memory import require_memory
from fisherscope.generalization.posterior import Measure
from fisherscope.numerics.real_arrays import Origin, as_float64, real_array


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
        points, origin = self._points("y", y)
        inside = points.isfinite()
        if isinstance(law, Finite) or (isinstance(law, ScalarLaw) and law.discrete):
            inside = inside & (points >= 0) & (points % 1 == 0)
        if isinstance(law, Finite):
            inside = inside & (points < law.outcomes)
            index = points.where(inside, 0).long()[..., None]
            logs = law.logs().expand(*points.shape, -1).gather(-1, index)[..., 0]
        else:
            assert isinstance(law, ScalarLaw)
            logs = law.log_prob(points.where(inside, 0))
        return origin.restore((logs + log_mass).where(inside, -math.inf))

    def cdf(self, y: Any) -> Any:
        """Return the share of the mass at or below y, which broadcasts with the inputs."""
        return self._cumulative("cdf", *self._points("y", y))

    def quantile(self, p: Any) -> Any:
        """Return the least y whose `cdf` is at least p, which broadcasts with the inputs."""
        shares, origin = self._points("p", p)
        if not ((shares > 0) & (shares < 1)).all():
            raise InputError(
                "p must lie strictly between 0 and 1. For the 95th percentile pass 0.95."
            )
        return self._cumulative("ppf", shares, origin)

    def sample(self, size: Any = (), *, seed: int = 0) -> Any:
        """Return independent draws of shape (*size, *inputs), the same for the same seed."""
        sizes = [whole_number("size", n, least=0) for n in (size if np.ndim(size) else [size])]
        shape = (*sizes, *self._measure.law.shape)
        self._require_room(shape)
        # Strictly between 0 and 1.
        cells = generator(whole_number("seed", seed, least=0)).integers(2**52, size=shape)
        return self._cumulative("ppf", torch.tensor((cells + 0.5) / 2**52), self._origin)

    def _points(self, name: str, values: Any) -> tuple[Tensor, Origin]:
        array, inputs = real_array(name, values), self._measure.law.shape
        points = as_float64(array, self._measure.log_mass.device)
        if points.isnan().any():
            raise InputError(f"{name} contains NaN. Remove or replace those entries.")
        try:
            shape = np.broadcast_shapes(points.shape, inputs)
        except ValueError:
            raise InputError(
                f"The shapes of {name} {tuple(points.shape)} and the inputs {inputs} do not "
                f"broadcast. For several values at every input, pass shape "
                f"{(points.numel(), *[1] * len(inputs))}."
            ) from None
        self._require_room(shape)
        return points.expand(shape), Origin.of(self._origin, array)

    def _require_room(self, shape: tuple[int, ...]) -> None:
        law = self._measure.law
        require_memory(
            40 * math.prod(shape) * (law.depth if isinstance(law, ScalarLaw) else 1),
            job=f"The distribution at points of shape {shape}",
            remedy="Check that shape, or ask for it in parts.",
            device=self._measure.log_mass.device,
        )

    @cached_property
    def _distribution(self) -> Any:
        return exported(self._measure.law, Origin()) or Cumulative(self._measure.law)

    def _cumulative(self, method: str, values: Tensor, origin: Origin) -> Any:
        found = getattr(self._distribution, method)(values.detach().cpu().numpy())
        return origin.restore(torch.tensor(found))

    def __repr__(self) -> str:
        law = self._measure.law
        return f"Density({law.name} on {law.support}, shape={law.shape})"
