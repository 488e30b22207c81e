"""The inputs of a circuit, as one tensor."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from fisherscope.core.errors import InputError
from fisherscope.numerics.real_arrays import finite_tensor


def real_tensor(name: str, values: Any) -> Tensor:
    """Return a float64 copy of an array, tensor, data frame or nested list of finite numbers."""
    tensor = finite_tensor(name, values).detach()
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)


def input_rows(X: Any) -> Tensor:
    """Return the values of a circuit's one input argument, with one input a row."""
    if isinstance(X, DataLoader):
        # Even an unshuffled loader draws from the global generator.
        with torch.random.fork_rng(devices=[]):
            batches = [input_rows(one[0] if isinstance(one, tuple | list) else one) for one in X]
        if len({batch.shape[1:] for batch in batches}) != 1:
            raise InputError("X yields no batches, or batches of different widths. Pass an array.")
        return torch.cat(batches)
    if isinstance(X, tuple | Mapping):
        named = X if isinstance(X, Mapping) else dict(enumerate(X))
        arguments = [value for key, value in named.items() if key != "labels"]
        if len(arguments) != 1:
            raise InputError(
                f"X holds {len(arguments)} arguments, and the circuit takes one. Pass one array, "
                "with a row for each input."
            )
        X = arguments[0]
    rows = torch.atleast_1d(real_tensor("X", X))
    if not len(rows):
        raise InputError("X has no rows. Pass at least one input.")
    return rows
