"""Modules made from plain things: a function of one flat vector, or a matrix."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from fisherscope.core.errors import InputError
from fisherscope.models.batch import as_tensor


class FunctionModel(torch.nn.Module):
    """A model `f(theta, x)`, written in torch.

    Args:
        f: Takes the parameters, shape (d,), and a batch of inputs, and returns one output an
            input. A model with no inputs gets `x=None`, or may take `theta` alone.
        theta: The current parameters, shape (d,). They are copied. A float32 array sets the
            precision to float32, and anything else to float64.

    Examples:
        >>> import torch, fisherscope as fs
        >>> line = fs.FunctionModel(lambda theta, x: theta[0] + theta[1] * x, [0.0, 1.0])
        >>> x = torch.tensor([-1.0, 1.0])
        >>> round(fs.effective_dimension(line, x, n=1e6, family="gaussian").value, 3)
        2.0
    """

    def __init__(self, f: Callable[..., Any], theta: Any) -> None:
        super().__init__()
        if not callable(f):
            raise InputError(f"f is a {type(f).__name__}. Pass a function f(theta, x).")
        vector = torch.atleast_1d(as_tensor(theta, "theta"))
        if vector.ndim != 1 or not len(vector) or not vector.isfinite().all():
            raise InputError(
                f"theta has shape {tuple(vector.shape)}, and must be a flat vector of finite "
                "numbers. Flatten it, and reshape it inside f."
            )
        dtype = torch.float32 if vector.dtype == torch.float32 else torch.float64
        self.theta = torch.nn.Parameter(vector.to(dtype, copy=True))
        # In a tuple, so that a module passed as f does not add its own parameters.
        self._function = (f, _needs_inputs(f))

    def forward(self, *inputs: Any, **named: Any) -> Any:
        f, needs_inputs = self._function
        if needs_inputs and not inputs and not named:
            inputs = (None,)
        return f(self.theta, *inputs, **named)


def _needs_inputs(f: Callable[..., Any]) -> bool:
    try:
        inspect.signature(f).bind(None)
    except TypeError:
        return True
    except ValueError:  # A built-in with no signature.
        return False
    return False


def linear_layer(weight: np.ndarray, bias: np.ndarray | None) -> nn.Linear:
    """Return a layer with float64 copies of `weight`, shape (out, in), and of `bias`."""
    # On the meta device nothing is initialised, so torch's generator is left as found.
    layer = nn.Linear(weight.shape[1], len(weight), bias=bias is not None, device="meta")
    for name, values in (("weight", weight), ("bias", bias)):
        if values is not None:
            with torch.inference_mode(False):
                copy = torch.from_numpy(np.array(values, np.float64, order="C"))
                setattr(layer, name, nn.Parameter(copy))
    return layer
