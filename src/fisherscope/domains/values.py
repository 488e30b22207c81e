"""Arrays of parameter values, as users pass them."""

import math
from typing import Any

import numpy as np
import torch

from fisherscope.core.errors import InputError
from fisherscope.execution.memory import require_memory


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
