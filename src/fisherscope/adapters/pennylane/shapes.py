"""The shapes of weights that were not given, from how the quantum function indexes them."""

import operator
from typing import Any

import numpy as np

from fisherscope.adapters.pennylane.terms import Term, Terms, UntraceableError


class ShapeProbe(Term):
    """Stands for an array of any size, and notes the largest index asked for on each axis.

    Whatever depends on the size, such as a loop over it or a negative index, fails.
    """

    def __init__(self, extents: list[int] | None = None, depth: int = 0) -> None:
        super().__init__(("weight", 0))
        self.extents = [] if extents is None else extents
        self._depth = depth

    def _reach(self, axis: int, extent: int) -> None:
        self.extents += [0] * (axis + 1 - len(self.extents))
        self.extents[axis] = max(self.extents[axis], extent)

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
            self._reach(axis, stop)
        return _filled(lengths) if lengths else ShapeProbe(self.extents, self._depth + len(keys))

    def reshape(self, *shape: Any, **_: Any) -> Terms:
        lengths = np.ravel(shape).tolist()
        if min(lengths) < 0:
            raise UntraceableError("a length of -1")
        self._reach(self._depth, int(np.prod(lengths)))
        return _filled(lengths)

    def __iter__(self) -> Any:
        raise UntraceableError("a loop over the weights")


def _filled(shape: list[int]) -> Terms:
    array = np.empty(shape, object)
    array.fill(Term(("weight", 0)))
    return array.view(Terms)
