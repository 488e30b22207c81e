"""Forward passes of a user's module, which leave it and the process as they were found."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fisherscope.core.errors import FisherscopeError, InputError
from fisherscope.execution.devices import users_default_device
from fisherscope.models.batch import Batch
from fisherscope.models.isolation import borrowed, exact_kernels, unborrowed
from fisherscope.models.session import model_failure


@unborrowed()
def as_module(name: str, model: Any) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise InputError(
            f"{name} is a {type(model).__name__}. Pass a torch.nn.Module, or wrap a function in "
            "fs.FunctionModel."
        )
    if any(nn.parameter.is_lazy(p) or p.is_meta for p in model.parameters()):
        raise InputError(f"{name} has parameters with no values yet. Run or load it first.")
    return model


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Run `module` in eval mode, with gradients enabled and the random state forked."""
    with (
        exact_kernels(module, _example(module).device, torch.get_default_dtype()),
        borrowed(module),
    ):
        yield


def forward(module: nn.Module, batch: Batch) -> Any:
    """Call `module` on copies of the inputs, in its own precision and on its own device."""
    like = _example(module)

    def call(all_floats: bool) -> Any:
        arguments = batch.map(
            lambda t: t.to(
                like.device, like.dtype if all_floats or t.is_floating_point() else None, copy=True
            )
        )
        with users_default_device():
            return module(*arguments.args, **arguments.kwargs)

    # Integers may be ids, or counts and bits that the model expects as real numbers.
    integers = not all(tensor.is_floating_point() for tensor in batch.tensors)
    failures = []
    for all_floats in (False, True) if integers else (False,):
        try:
            return call(all_floats)
        except (FisherscopeError, MemoryError):
            raise
        except Exception as error:
            failures.append(error)
    raise model_failure(failures[0]) from failures[0]


def _example(module: nn.Module) -> Tensor:
    tensors = itertools.chain(module.parameters(), module.buffers())
    return next((t for t in tensors if t.is_floating_point()), torch.empty(0, dtype=torch.float64))
