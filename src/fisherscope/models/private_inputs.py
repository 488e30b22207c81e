"""Inputs that can be read at any time without disturbing the loop that also reads them."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from fisherscope.core.errors import InputError


class PrivateInputs:
    """Gives the same X each time.

    Iterating over a loader resets its persistent workers, and advances any counter or generator
    in its sampler, dataset or collate function. So only copies of it are ever iterated over.

    Attributes:
        warnings: Says so if the dataset had to be shared.
    """

    def __init__(self, X: Any, model: Any) -> None:
        self.warnings: list[str] = []
        self._replays = isinstance(X, Iterator)
        self._shared: dict[int, Any] = {id(model): model}
        if self._replays:
            X = [copy.deepcopy(item) for item in X]
        elif isinstance(X, DataLoader):
            self._shared |= {id(array): array for array in _arrays(X, set())}
            X = self._first_copy(X)
        self._X = X

    def fresh(self) -> Any:
        if self._replays:
            return iter(self._X)
        return self._copied(self._X) if isinstance(self._X, DataLoader) else self._X

    def _first_copy(self, loader: DataLoader) -> DataLoader:
        loader = copy.copy(loader)
        loader._iterator = None
        try:
            return self._copied(loader)
        except InputError:
            self._shared[id(loader.dataset)] = loader.dataset
            self.warnings.append(
                "The loader's dataset cannot be copied, so it is read directly. If reading it "
                "changes it, as a generator or a file position of its own would, training is "
                "affected: then pass a tensor of inputs."
            )
            return self._copied(loader)

    def _copied(self, loader: DataLoader) -> DataLoader:
        try:
            return copy.deepcopy(loader, dict(self._shared))
        except Exception as error:
            raise InputError(
                f"The DataLoader cannot be copied ({error}), and reading it would disturb "
                "training. Pass a tensor of inputs."
            ) from error


def _arrays(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the tensors and arrays that a loader holds, which its copies can share."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Tensor | np.ndarray):
        yield value
        return
    if isinstance(value, DataLoader | Dataset | Sampler):
        value = getattr(value, "__dict__", {})
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item, seen)
