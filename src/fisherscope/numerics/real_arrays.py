"""Arrays of real numbers from NumPy or torch, computed on in float64 and returned as they came."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap

from fisherscope.core.errors import InputError, UnsupportedError

Array = np.ndarray | Tensor


def real_array(name: str, value: Any) -> Array:
    """Return `value` as an array or a tensor of real numbers, without copying one that is."""
    if isinstance(value, list | tuple) and value and all(isinstance(v, Tensor) for v in value):
        if len({(v.shape, v.device) for v in value}) > 1:
            raise InputError(f"The tensors in {name} differ in shape or device. Make them agree.")
        value = torch.stack(list(value))
    if isinstance(value, Tensor):
        if value.is_complex():
            raise InputError(f"{name} is complex. Pass real numbers.")
        if value.is_meta or value.is_nested or value.is_quantized:
            raise InputError(f"{name} is a meta, nested or quantised tensor. Pass a plain one.")
        value = value if value.layout == torch.strided else value.to_dense()
        # torch has almost no arithmetic in 8-bit floats.
        return value.float() if value.is_floating_point() and value.itemsize == 1 else value
    # NumPy would stack these without their masks or labels.
    listed = isinstance(value, list | tuple) and value and hasattr(value[0], "__len__")
    parts = value if listed else [value]
    if any(map(np.ma.is_masked, parts)):
        raise InputError(f"{name} has masked entries. Fill or drop them.")
    check_labels(f"{name}'s parts", parts)
    try:
        array = np.asarray(value)
        if array.dtype == object and not any(isinstance(v, str | None) for v in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(
            f"{name} is not an array of numbers ({error}). Pass a rectangular array or a tensor."
        ) from error
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{name} is a {type(value).__name__} that does not hold real numbers. Pass an array "
            "or a tensor of them."
        )
    return array


def check_labels(names: str, arrays: Sequence[Any]) -> None:
    """Refuse pandas objects whose last axes differ in labels, as two `value_counts` often do."""
    axes = (getattr(array, "axes", None) for array in arrays)
    labels = [own[-1] for own in axes if isinstance(own, list)]
    if any(list(own) != list(labels[0]) for own in labels[1:]):
        raise InputError(
            f"{names} label their outcomes differently, or in another order. Align them first."
        )


def as_float64(array: Array, device: torch.device | None = None) -> Tensor:
    """Return a float64 tensor, which may share the array's memory and must not be written to."""
    if isinstance(array, np.ndarray | np.generic):
        array = np.asarray(array, dtype=np.float64)
        shareable = array.flags.writeable and all(s >= 0 and s % 8 == 0 for s in array.strides)
        array = torch.from_numpy(array if shareable else array.copy())
    return array.to(device=device, dtype=torch.float64)


def extremes(array: Array) -> tuple[float, float]:
    """Return the least and greatest entry: NaN if any entry is, and (inf, -inf) if none exists."""
    if 0 in array.shape:
        return math.inf, -math.inf
    if isinstance(array, Tensor):
        # Under torch.vmap, this looks at all the mapped entries at once.
        array = debug_unwrap(array.detach() if array.is_floating_point() else array.double())
        least, greatest = array.aminmax()
        return float(least), float(greatest)
    return float(array.min()), float(array.max())


def is_transformed(tensor: Tensor) -> bool:
    """Return whether `torch.func` or forward-mode differentiation is following `tensor`."""
    return debug_unwrap(tensor) is not tensor or unpack_dual(tensor).tangent is not None


def check_measure(
    name: str,
    array: Array,
    *,
    log: bool = False,
    remedy: str = "Exponentiate logarithms, or declare them as such.",
) -> None:
    """Refuse entries that no positive measure, or with `log` its logarithm, can have."""
    least, greatest = extremes(array)
    if math.isnan(least):
        raise InputError(f"{name} contains NaN. Remove or replace those entries.")
    if greatest == math.inf:
        raise InputError(f"{name} contains infinity, but a measure is finite. Rescale it.")
    if least < 0 and not log:
        raise InputError(
            f"{name} has a negative entry, {least:g}, but probabilities and measures have none. "
            f"{remedy}"
        )


def finite_tensor(name: str, value: Any, *, positive: bool = False) -> Tensor:
    """Return `value` as a float64 tensor of finite, and optionally positive, numbers."""
    tensor = as_float64(real_array(name, value))
    least, greatest = extremes(tensor)
    if not (least > -math.inf and greatest < math.inf):
        raise InputError(f"{name} contains NaN or infinity. Pass finite numbers.")
    if positive and least <= 0:
        raise InputError(f"{name} contains {least:g}, but must be positive. Pass numbers above 0.")
    return tensor


def in_range(result: Tensor) -> Tensor:
    """Return `result`, unless an overflow on the way to it has left a NaN."""
    if result.isnan().any():
        raise UnsupportedError(
            "The result cannot be computed within the range of float64. Rescale the parameters, "
            "or use a δ of moderate size."
        )
    return result


def precisions(name: str, value: Any, d: int) -> np.ndarray:
    """Return a prior's precision for each of d parameters, from one number or d."""
    found = finite_tensor(name, value).detach().cpu().numpy()
    if found.shape not in ((), (d,)) or found.min() < 0:
        raise InputError(
            f"{name} is not usable for {d} parameters. Pass one number, or {d}, none of them "
            "negative."
        )
    return found * np.ones(d)


def common_shape(**shapes: Sequence[int]) -> tuple[int, ...]:
    """Return the shape that the named shapes broadcast to."""
    try:
        return np.broadcast_shapes(*(tuple(shape) for shape in shapes.values()))
    except ValueError:
        listed = " and ".join(f"{name} {tuple(shape)}" for name, shape in shapes.items())
        raise InputError(f"The shapes of {listed} do not broadcast. Make them match.") from None


@dataclass(frozen=True)
class Origin:
    """Whether the user passed tensors, and of which type, so that results can match."""

    dtype: torch.dtype | None = None
    device: torch.device = torch.device("cpu")  # noqa: RUF009

    @classmethod
    def of(cls, *values: Any) -> "Origin":
        """Return the origin of a result computed from arrays, tensors and other origins."""
        found = [v for v in values if isinstance(v, Tensor | Origin) and v.dtype is not None]
        if not found:
            return cls()
        floats = [v.dtype for v in found if v.dtype is not None and v.dtype.is_floating_point]
        floats = [dtype if dtype.itemsize > 1 else torch.float32 for dtype in floats]
        device = next((v.device for v in found if v.device.type != "cpu"), found[0].device)
        return cls(reduce(torch.promote_types, floats) if floats else torch.float64, device)

    def restore(self, result: Tensor) -> Any:
        """Return `result` as a tensor like the user's, or else as a float64 array or scalar."""
        if self.dtype is None:
            return result.detach().cpu().numpy()[()]
        return result.to(device=self.device, dtype=self.dtype)
