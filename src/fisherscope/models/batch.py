"""One call's worth of inputs."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.numerics.real_arrays import real_array

# Targets that travel with a tokenizer's output. The Fisher matrix does not depend on them.
_LABEL_KEYS = ("labels", "label")


def as_tensor(value: Any, name: str = "X") -> Tensor:
    """Return real numbers as a tensor, which may share the caller's memory: never write to it."""
    if isinstance(value, Tensor):
        return torch.as_tensor(real_array(name, value)).detach()
    try:
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        if array.dtype.kind == "O" or array.dtype.itemsize > 8:
            array = array.astype(np.float64)
        elif array.dtype.kind == "u" and array.dtype.itemsize > 1:
            array = array.astype(np.int64 if array.max(initial=0) < 2**63 else np.float64)
        if not array.dtype.isnative or any(stride < 0 for stride in array.strides):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        with warnings.catch_warnings(action="ignore"):  # About read-only arrays.
            return torch.from_numpy(array)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(
            f"{name} is not a rectangular array of real numbers ({error}). Encode categories, "
            "tokenise text and fill missing values first."
        ) from error


def _mapped(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value) if value.ndim else value
    if type(value) in (tuple, list):
        return type(value)(_mapped(item, change) for item in value)
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    return value


def _argument(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        return {key: _argument(item, f"{name}[{key!r}]") for key, item in value.items()}
    if type(value) is tuple or (isinstance(value, list) and any(map(torch.is_tensor, value))):
        return type(value)(_argument(item, f"{name}[{i}]") for i, item in enumerate(value))
    if isinstance(value, list) or np.ndim(value) > 0:
        return as_tensor(value, name)
    return value


@dataclass(frozen=True, eq=False)
class Batch:
    """Arguments for a model. Every tensor with an axis has the inputs along its first.

    Attributes:
        index: Each input's place in the whole data, shape (inputs,).
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    index: Tensor

    @classmethod
    def of(cls, X: Any, start: int = 0) -> "Batch":
        """Check and convert an array, a tuple of arguments, a dict of them, or None."""
        if X is None:
            return cls((), {}, torch.arange(1))
        args: tuple[Any, ...]
        if isinstance(X, Mapping):
            named = {key: value for key, value in X.items() if key not in _LABEL_KEYS}
            args, kwargs = (), _argument(named, "X")
        else:
            args, kwargs = _argument(tuple(X), "X") if isinstance(X, tuple) else (as_tensor(X),), {}
        tensors = cls(args, kwargs, torch.arange(0)).tensors
        lengths = {len(tensor) for tensor in tensors}
        if len(lengths) != 1:
            found = f"first axes of lengths {sorted(lengths)}" if lengths else "no axis of inputs"
            raise InputError(f"X has {found}. Give every array one row an input.")
        for tensor in tensors:
            if not tensor.numel():
                raise InputError(f"X is empty: its shape is {tuple(tensor.shape)}. Pass inputs.")
            # The maximum is NaN if any entry is, and needs no copy.
            if tensor.is_floating_point() and tensor.max().isnan():
                row = start + int(tensor.isnan().reshape(len(tensor), -1).any(dim=1).nonzero()[0])
                raise InputError(f"X has a NaN in row {row}. Drop or fill the missing values.")
        return cls(args, kwargs, torch.arange(start, start + lengths.pop()))

    def __len__(self) -> int:
        return len(self.index)

    @property
    def tensors(self) -> list[Tensor]:
        found: list[Tensor] = []
        _mapped((self.args, self.kwargs), found.append)
        return found

    @property
    def layout(self) -> str:
        """Equal for batches that differ only in their rows."""
        return repr(_mapped((self.args, self.kwargs), lambda t: (t.shape[1:], t.dtype, t.device)))

    def map(self, change: Callable[[Tensor], Tensor], index: Tensor | None = None) -> "Batch":
        args, kwargs = _mapped((self.args, self.kwargs), change)
        return Batch(args, kwargs, self.index if index is None else index)

    def holding(self, tensors: Sequence[Tensor], index: Tensor) -> "Batch":
        """Return the same call with other tensors, given in the order of `tensors`."""
        remaining = iter(tensors)
        return self.map(lambda _: next(remaining), index)

    def take(self, rows: Tensor | slice) -> "Batch":
        return self.map(lambda tensor: tensor[rows], self.index[rows])


def joined(batches: Sequence[Batch]) -> Batch:
    """Return batches of one layout as one."""
    if len(batches) == 1:
        return batches[0]
    columns = zip(*(batch.tensors for batch in batches), strict=True)
    index = torch.cat([batch.index for batch in batches])
    return batches[0].holding([torch.cat(column) for column in columns], index)
