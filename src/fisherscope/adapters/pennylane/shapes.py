"""The shapes of weights that were not given, from how the quantum function indexes them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import autoray
import numpy as np

from fisherscope.adapters.pennylane.terms import Symbol, Terms, UntraceableError

# How many values a gate can take at once, as in qml.Rot(*w[i]), and one more.
_UNPACKED_LENGTHS = range(1, 5)


def probed_shapes(run: Callable[..., Any], names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Return the only shapes that suit `run`'s arguments `names`, or raise what stops it."""

    def trial(length: int | None) -> dict[str, _Usage]:
        usages = {name: _Usage(length) for name in names}
        run(**{name: _Probe(usage) for name, usage in usages.items()})
        return usages

    try:
        usages = trial(None)
    except _OpenLengthError:
        fitting = {}
        for length in _UNPACKED_LENGTHS:
            with suppress(Exception):
                fitting[length] = trial(length)
        if len(fitting) != 1 or _UNPACKED_LENGTHS[-1] in fitting:
            raise
        (usages,) = fitting.values()
        # With two axes unpacked, the length that suits one would be a guess at the other.
        if sum(len(usage.unpacked) for usage in usages.values()) != 1:
            raise
    return {name: tuple(usage.extents) for name, usage in usages.items()}


class _OpenLengthError(UntraceableError):
    pass


class _Usage:
    """The largest index asked for on each axis of one argument, and the axes iterated over."""

    def __init__(self, length: int | None) -> None:
        self.length = length
        self.extents: list[int] = []
        self.unpacked: set[int] = set()

    def reach(self, axis: int, extent: int) -> None:
        self.extents += [0] * (axis + 1 - len(self.extents))
        self.extents[axis] = max(self.extents[axis], extent)


class _Probe(Symbol):
    """Stands for an array of any size. What depends on the size, such as `len`, fails."""

    def __init__(self, usage: _Usage, depth: int = 0) -> None:
        super().__init__(("weight", 0))
        self._usage, self._depth = usage, depth

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        lengths = []
        for axis, one in enumerate(keys, self._depth):
            if isinstance(one, slice):
                start, stop = operator.index(one.start or 0), operator.index(one.stop)
                lengths.append(len(range(start, stop, one.step or 1)))
            else:
                start, stop = operator.index(one), operator.index(one) + 1
            if start < 0 or stop <= 0:
                raise UntraceableError("an index from the end")
            self._usage.reach(axis, stop)
        return _filled(lengths) if lengths else _Probe(self._usage, self._depth + len(keys))

    def reshape(self, *shape: Any, **_: Any) -> Terms:
        lengths = np.ravel(shape).tolist()
        if min(lengths) < 0:
            raise UntraceableError("a length of -1")
        self._usage.reach(self._depth, int(np.prod(lengths)))
        return _filled(lengths)

    view = reshape

    def __iter__(self) -> Iterator[Any]:
        if self._usage.length is None:
            raise _OpenLengthError("a loop over the weights")
        self._usage.unpacked.add(self._depth)
        return (self[index] for index in range(self._usage.length))


autoray.register_backend(_Probe, "numpy")


def _filled(shape: list[int]) -> Terms:
    array = np.empty(shape, object)
    array.fill(Symbol(("weight", 0)))
    return array.view(Terms)
