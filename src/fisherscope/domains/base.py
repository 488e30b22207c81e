"""What the domains share: how samplers see one, and the check of the values that define one."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.execution.memory import require_memory


class Region(ABC):
    """The image of a standard normal vector, which is how samplers see a box or a ball.

    Attributes:
        d: The number of parameters.
        low, high: The corners of the smallest box around it, shape (d,).
        log_volume: Of the whole box or ball, before any constraint.
        constrained: Whether `allows` can be false.
        fills_box: Whether it is all of that box, as quadrature needs.
    """

    d: int
    low: np.ndarray
    high: np.ndarray
    log_volume: float
    fills_box: bool
    constrained: bool = False

    @abstractmethod
    def place(self, normals: Tensor) -> Tensor:
        """Map standard normal rows, shape (draws, d), smoothly to uniform parameter values."""

    def allows(self, thetas: Tensor) -> np.ndarray:
        """Return which rows satisfy the constraint, shape (draws,)."""
        return np.ones(len(thetas), dtype=bool)

    def thetas(self, normals: np.ndarray) -> Tensor:
        """Return `place` of an array."""
        return self.place(torch.from_numpy(normals))

    def admits(self, normals: np.ndarray) -> np.ndarray:
        """Return which rows of `normals` are placed inside the constraint."""
        if not self.constrained:
            return np.ones(len(normals), dtype=bool)
        return self.allows(self.thetas(normals))


def finite_array(name: str, values: Any) -> np.ndarray:
    """Return a read-only float64 copy of a number, list, array or tensor."""
    if isinstance(values, np.ndarray | torch.Tensor):
        size = 8 * math.prod(values.shape)
        require_memory(2 * size, job=f"A copy of {name}", remedy="Pass fewer values.")
    try:
        array = np.array(_without_tensors(values))
    except (TypeError, ValueError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "iuf" or np.ma.is_masked(values):
        raise InputError(f"{name} must hold real numbers in a regular shape. Pass such an array.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Pass finite numbers.")
    array = array.astype(np.float64, order="C", copy=False)
    array.flags.writeable = False
    return array


def _without_tensors(values: Any) -> Any:
    if isinstance(values, torch.Tensor):
        tensor = values.detach().cpu()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(values, list | tuple):
        return [_without_tensors(item) for item in values]
    return values
