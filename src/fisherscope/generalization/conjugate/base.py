"""What the conjugate priors share: named parameters, and the update."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.generalization.posterior import Posterior
from fisherscope.numerics.real_arrays import Origin, common_shape, finite_tensor


class Conjugate(Posterior):
    """A prior or posterior. Its parameters may be arrays, which make a batch of them."""

    _worth: ClassVar[str] = "count"

    def __init__(self, **given: Any) -> None:
        self._origin = Origin.of(*given.values())
        tensors = {
            name: finite_tensor(name, value, positive=name != "mean")
            for name, value in given.items()
        }
        shape = common_shape(**{name: tensor.shape for name, tensor in tensors.items()})
        if 0 in shape:
            raise InputError(f"The parameters have shape {shape}, which is empty. Pass values.")
        self._values = {
            name: tensor.to(self._origin.device).expand(shape).clone()
            for name, tensor in tensors.items()
        }

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_values", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self._origin.restore(self._values[name].clone())

    def __repr__(self) -> str:
        shown = (
            f"{name}={np.array2string(value.detach().cpu().numpy(), separator=', ', threshold=12)}"
            for name, value in self._values.items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def effective_sample_size(self) -> Any:
        """The number of observations that the prior and the data together are worth."""
        return getattr(self, self._worth)

    def update(self, data: Any) -> Self:
        """Return the posterior after more data, along the last axis. Other axes make a batch."""
        observed = torch.atleast_1d(finite_tensor("The data", data))
        origin = Origin.of(self._origin, data)
        common_shape(data=observed.shape[:-1], parameters=self._batch)
        values = [value.to(origin.device) for value in self._values.values()]
        updated = self._updated(observed.to(origin.device), *values)
        posterior = type(self)(**dict(zip(self._values, updated, strict=True)))
        posterior._origin = origin
        return posterior

    @property
    def _batch(self) -> tuple[int, ...]:
        return tuple(next(iter(self._values.values())).shape)

    @abstractmethod
    def _updated(self, data: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]: ...

    @abstractmethod
    def _simulated(self, n: int, random: np.random.Generator) -> np.ndarray:
        """Return the data of n observations from one distribution drawn from this prior."""


def require_above(delta: float, lowest: Tensor, reason: str) -> None:
    if (delta <= lowest).any():
        raise InputError(
            f"No estimate exists for δ = {delta:g}: {reason}, so ⟨p^δ⟩ is infinite. Use a δ "
            f"above {float(lowest.detach().max()):.4g}, or more data."
        )
