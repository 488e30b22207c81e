"""Ways to change how a module's operations run, without touching the module."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)
_DETACHING = (
    Tensor.detach,
    Tensor.detach_,
    torch.detach,
    inspect.getattr_static(Tensor, "data").__get__,
)
_COPYING = (torch.tensor, torch.as_tensor, torch.asarray)
_LOOKUPS = (functional.embedding, functional.embedding_bag)


class Redirection(TorchFunctionMode):
    """Swaps in the stand-ins where a model reaches its parameters through a list or a closure."""

    def __init__(self, standins: dict[int, Tensor]) -> None:
        super().__init__()
        self._standins = standins

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = _each((args, kwargs or {}), lambda v: self._standins.get(id(v), v))
        return func(*args, **kwargs)


class Widening(TorchFunctionMode):
    """Keeps all real numbers in `dtype` or wider, whatever casts or autocast the model asks for."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()
        self._dtype, self._device_type = dtype, device.type

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _CASTS:
            return args[0].to(self._dtype)
        args, kwargs = _each((args, kwargs or {}), self._wide)
        if not torch.is_autocast_enabled(self._device_type):
            return self._wide(func(*args, **kwargs))
        with torch.autocast(self._device_type, enabled=False):
            return self._wide(func(*args, **kwargs))

    def _wide(self, value: Any) -> Any:
        dtype = value.dtype if isinstance(value, Tensor) else value
        narrow = isinstance(dtype, torch.dtype) and dtype.itemsize < self._dtype.itemsize
        if not (narrow and dtype.is_floating_point):
            return value
        return value.to(self._dtype) if isinstance(value, Tensor) else self._dtype


class Reattachment(TorchFunctionMode):
    """Undoes what changes the backward pass alone, so that autograd gives the derivative."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DETACHING:
            return args[0]
        if func is Tensor.register_hook:
            return func(args[0], lambda gradient: None)
        if func in (Tensor.numpy, Tensor.__array__):
            args = (args[0].detach(), *args[1:])
        if func in _LOOKUPS:
            kwargs |= {"scale_grad_by_freq": False}
        if func is torch._C._set_grad_enabled:
            args = (True,)
        if func in _COPYING and args and _holds_tensors(args[0]):
            return _stacked(args[0]).to(kwargs.get("device"), kwargs.get("dtype"), copy=True)
        return func(*args, **kwargs)


class PlainLookups(TorchFunctionMode):
    """Lifts the constraints on an embedding's rows, which autograd respects on purpose."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        lifted = {"max_norm": None} if func in _LOOKUPS else {}
        lifted |= {"padding_idx": None} if func is functional.embedding else {}
        return func(*args, **(kwargs or {}) | lifted)


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_each(item, change) for item in value])
    if type(value) is dict:
        return {key: _each(item, change) for key, item in value.items()}
    return change(value)


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, Tensor) or (
        isinstance(value, list | tuple) and any(map(_holds_tensors, value))
    )


def _stacked(value: Any) -> Tensor:
    """Return what `torch.tensor` makes of nested lists, joined to the tensors in them."""
    if isinstance(value, Tensor):
        return value
    if not _holds_tensors(value):
        return torch.tensor(value)
    parts = [_stacked(item) for item in value]
    # torch.tensor reads a tensor of one entry as a number.
    return torch.stack(
        [
            p.reshape(()) if p is v and p.numel() == 1 else p
            for p, v in zip(parts, value, strict=True)
        ]
    )
