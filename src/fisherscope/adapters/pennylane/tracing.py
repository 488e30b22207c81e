"""Stand-ins for numbers, which record what a quantum function does: its formulas and indices."""

import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import autoray
import numpy as np
from torch import Tensor

from fisherscope.circuits.expressions import OPERATIONS, Expression, combine

_TORCH_NAMES = {
    **{"asin": "arcsin", "acos": "arccos", "atan": "arctan", "cat": "concatenate"},
    **{"mul": "multiply", "sub": "subtract", "div": "divide", "pow": "power"},
    **{name: name for name in ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "tanh", "exp")},
    **{name: name for name in ("log", "sqrt", "abs", "add", "matmul", "dot", "sum")},
    **{name: name for name in ("reshape", "stack")},
}
# How many values a gate can take at once, as in qml.Rot(*w[i]), and one more.
_UNPACKED_LENGTHS = range(1, 5)


class UntraceableError(Exception):
    """The circuit needs the value of a weight or an input, or holds a gate with no translation."""


def _through_numpy(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Carry out a torch function on symbols with NumPy's function of the same meaning."""
    name = _TORCH_NAMES.get(function.__name__.strip("_"))
    if name is None or kwargs:
        raise UntraceableError(function.__name__)
    result = getattr(np, name)(*map(_without_tensors, args))
    return result.view(SymbolArray) if isinstance(result, np.ndarray) else result


def _without_tensors(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_tensors(item) for item in value]
    return value.detach().numpy() if isinstance(value, Tensor) else value


class SymbolArray(np.ndarray):
    """An array of symbols that torch's functions accept too."""

    __torch_function__ = classmethod(_through_numpy)  # type: ignore[var-annotated]


def _binary(operation: str, *, reflected: bool = False) -> Callable[["Symbol", Any], Any]:
    def method(self: "Symbol", other: Any) -> Any:
        other = _without_tensors(other)
        if not isinstance(other, Symbol | numbers.Number | np.ndarray | list):
            return NotImplemented
        if isinstance(other, list) or (isinstance(other, np.ndarray) and other.ndim):
            return np.frompyfunc(lambda item: method(self, item), 1, 1)(other).view(SymbolArray)
        if operation == "multiply" and isinstance(other, complex) and not other.real:
            return _Imaginary(self * other.imag)
        operands = self.expression, expression(other)
        return Symbol(combine(operation, *(operands[::-1] if reflected else operands)))

    return method


class Symbol:
    """One real number, known only as a formula. NumPy's functions call its methods."""

    shape, ndim = (), 0
    __torch_function__ = classmethod(_through_numpy)  # type: ignore[var-annotated]
    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)
    __mod__ = _binary("remainder")

    def __init__(self, formula: Expression) -> None:
        self.expression = formula

    def __neg__(self) -> "Symbol":
        return self * -1

    def __abs__(self) -> "Symbol":
        return Symbol(combine("abs", self.expression))

    def sqrt(self) -> "Symbol":
        return self**0.5

    def __getattr__(self, name: str) -> Callable[[], "Symbol"]:
        if name not in OPERATIONS:
            raise AttributeError(name)
        return lambda: Symbol(combine(name, self.expression))

    def _needs_value(self, *_: Any) -> NoReturn:
        raise UntraceableError("a branch on a weight or an input")

    # A default answer to any of these would send the function down one branch in silence.
    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _needs_value
    __hash__ = _needs_value


class _Imaginary:
    """i times a symbol, which PennyLane's exponentials form on their way to a real angle."""

    shape, ndim = (), 0

    def __init__(self, symbol: Symbol) -> None:
        self._symbol = symbol

    def __mul__(self, factor: complex) -> Any:
        return self._symbol * np.real_if_close(1j * factor).item()

    __rmul__ = __mul__

    def __truediv__(self, divisor: complex) -> Any:
        return self * (1 / divisor)


def symbols(kind: str, count: int) -> SymbolArray:
    """Return the weights, or the inputs, as a vector of symbols."""
    return np.array([Symbol((kind, index)) for index in range(count)], object).view(SymbolArray)


def is_traced(value: Any) -> bool:
    return isinstance(value, Symbol | _Imaginary) or getattr(value, "dtype", None) == np.dtype("O")


def expression(value: Any) -> Expression:
    """Return the formula of a symbol, or of a real number."""
    if isinstance(value, np.ndarray | Tensor) and value.shape in ((), (1,)):
        value = value.item()
    if isinstance(value, Symbol):
        return value.expression
    if isinstance(value, numbers.Real):
        return float(value)
    raise UntraceableError(f"a {type(value).__name__} in an angle")


def probed_shapes(run: Callable[..., Any], names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Return the only shapes that suit `run`'s arguments `names`, or raise what stops it."""

    def trial(length: int | None) -> dict[str, _Extents]:
        usages = {name: _Extents(length) for name in names}
        run(**{name: _UnsizedArray(usage) for name, usage in usages.items()})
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


class _Extents:
    """The largest index asked for on each axis of one argument, and the axes iterated over."""

    def __init__(self, length: int | None) -> None:
        self.length = length
        self.extents: list[int] = []
        self.unpacked: set[int] = set()

    def reach(self, axis: int, extent: int) -> None:
        self.extents += [0] * (axis + 1 - len(self.extents))
        self.extents[axis] = max(self.extents[axis], extent)


class _UnsizedArray(Symbol):
    """Stands for an array of any size. What depends on the size, such as `len`, fails."""

    def __init__(self, usage: _Extents, depth: int = 0) -> None:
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
        return _filled(lengths) if lengths else _UnsizedArray(self._usage, self._depth + len(keys))

    def reshape(self, *shape: Any, **_: Any) -> SymbolArray:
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


def _filled(shape: list[int]) -> SymbolArray:
    return symbols("weight", 1).repeat(math.prod(shape)).reshape(shape).view(SymbolArray)


# PennyLane finds out how to handle a value from this table.
for _kind in (Symbol, _Imaginary, _UnsizedArray):
    autoray.register_backend(_kind, "numpy")
