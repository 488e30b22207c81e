"""Every kind of `X`, as batches that can be read again and again."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from fisherscope.core.errors import InputError
from fisherscope.execution.random_state import random_state_kept, random_state_saved
from fisherscope.models.batch import Batch, joined
from fisherscope.models.isolation import unborrowed

# A loader with less data than this is read once and kept. A larger one streams on every pass.
_KEEP_BYTES = 2**26
# Small batches of a loader are joined until they reach either size.
_JOIN_BYTES, _JOIN_INPUTS = 2**23, 2048


class Inputs:
    """The inputs of a model. Each pass yields the same rows, and leaves random state as found.

    Attributes:
        count: The number of inputs; 1 for a model with none.
        streamed: Whether each pass reads a loader again.
    """

    def __init__(self, X: Any) -> None:
        self._loader: Iterable[Any] | None = None
        self._kept: list[Batch] = []
        self._checksum = 0.0
        if isinstance(X, Dataset):
            raise InputError("X is a Dataset. Wrap it in a torch.utils.data.DataLoader.")
        if isinstance(X, DataLoader | Iterator):
            self._read_loader(X)
        else:
            self._kept = [Batch.of(X)]
            self.count = len(self._kept[0])
        self.streamed = self._loader is not None

    def __iter__(self) -> Iterator[Batch]:
        if self._loader is None:
            yield from self._kept
            return
        count, checksum = 0, 0.0
        for batch in _loaded(self._loader):
            count, checksum = count + len(batch), checksum + _checksum(batch)
            yield batch
        if count != self.count or not np.isclose(checksum, self._checksum, rtol=1e-11, atol=0):
            raise InputError(
                "The DataLoader gave different rows on two passes. Turn off random augmentation "
                "and sampling, or collect its batches into a tensor."
            )

    def _read_loader(self, loader: Iterable[Any]) -> None:
        self.count = size = 0
        for batch in _loaded(loader):
            self.count += len(batch)
            self._checksum += _checksum(batch)
            size += _size(batch)
            self._kept.append(batch)
            # An iterator cannot be read twice.
            if size > _KEEP_BYTES and isinstance(loader, DataLoader):
                self._loader, self._kept = loader, []
        if not self.count:
            raise InputError("X is empty: the loader gave no batches. Pass inputs.")


def _size(batch: Batch) -> int:
    return sum(tensor.nbytes for tensor in batch.tensors)


def _checksum(batch: Batch) -> float:
    sizes = (t.abs() if t.is_floating_point() else t for t in batch.tensors)
    return sum(float(size.sum(dtype=torch.float64)) for size in sizes)


def _loaded(loader: Iterable[Any]) -> Iterator[Batch]:
    waiting: list[Batch] = []
    count = size = 0
    for item in replayed(loader):
        if isinstance(item, list | tuple) and item:
            item = tuple(item[0]) if isinstance(item[0], list) else item[0]
        batch = Batch.of(item if isinstance(item, Mapping | tuple) else (item,), count)
        count += len(batch)
        if waiting and (
            size >= _JOIN_BYTES
            or count - int(waiting[0].index[0]) > _JOIN_INPUTS
            or batch.layout != waiting[0].layout
        ):
            yield joined(waiting)
            waiting, size = [], 0
        # A copy, since a loader may fill one buffer again and again.
        waiting.append(batch.map(torch.clone))
        size += _size(batch)
    if waiting:
        yield joined(waiting)


def replayed(loader: Iterable[Any]) -> Iterator[Any]:
    """Yield the loader's items under random states of its own, the same on every pass."""
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    owned = [getattr(holder, "generator", None) for holder in (loader, sampler)]
    generators = [generator for generator in owned if isinstance(generator, torch.Generator)]
    with unborrowed(), random_state_kept(0, generators):
        items, resume = iter(loader), random_state_saved(generators)
    end = object()
    while True:
        with unborrowed(), random_state_kept(generators=generators):
            resume()
            item, resume = next(items, end), random_state_saved(generators)
        if item is end:
            return
        yield item
