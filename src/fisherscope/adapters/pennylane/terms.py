"""Stand-ins for numbers, which record the formula that a quantum function makes of them."""

import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import autoray
import numpy as np
from torch import Tensor

from fisherscope.circuits.expressions import OPERATIONS, Expression, combine

_TORCH_NAMES = {
    **{"asin": "arcsin", "acos": "arccos", "atan": "arctan", "cat": "concatenate"},
    **{"mul": "multiply", "sub": "subtract", "div": "divide", "pow": "power"},
    **{name: name for name in ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "tanh", "exp")},
    **{
        name: name
        for name in ("reshape", "log", "sqrt", "abs", "add", "matmul", "dot", "stack", "sum")
    },
}


class UntraceableError(Exception):
    """The circuit needs the value of a weight or an input, or holds a gate with no translation."""


def _through_numpy(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Carry out a torch function on terms with NumPy's function of the same meaning."""
    name = _TORCH_NAMES.get(function.__name__.strip("_"))
    if name is None or kwargs:
        raise UntraceableError(function.__name__)
    result = getattr(np, name)(*map(_without_tensors, args))
    return result.view(Terms) if isinstance(result, np.ndarray) else result


def _without_tensors(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_tensors(item) for item in value]
    return value.detach().numpy() if isinstance(value, Tensor) else value


class Terms(np.ndarray):
    """An array of terms that torch's functions accept too."""

    __torch_function__ = classmethod(_through_numpy)  # type: ignore[var-annotated]


def _binary(operation: str, *, reflected: bool = False) -> Callable[["Symbol", Any], Any]:
    def method(self: "Symbol", other: Any) -> Any:
        other = _without_tensors(other)
        if not isinstance(other, Symbol | numbers.Number | np.ndarray | list):
            return NotImplemented
        if isinstance(other, list) or (isinstance(other, np.ndarray) and other.ndim):
            return np.frompyfunc(lambda item: method(self, item), 1, 1)(other).view(Terms)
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
    """i times a term, which PennyLane's exponentials form on their way to a real angle."""

    shape, ndim = (), 0

    def __init__(self, term: Symbol) -> None:
        self._term = term

    def __mul__(self, factor: complex) -> Any:
        return self._term * np.real_if_close(1j * factor).item()

    __rmul__ = __mul__

    def __truediv__(self, divisor: complex) -> Any:
        return self * (1 / divisor)


# PennyLane finds out how to handle a value from this table.
autoray.register_backend(Symbol, "numpy")
autoray.register_backend(_Imaginary, "numpy")


def terms(kind: str, count: int) -> Terms:
    """Return the weights, or the inputs, as a vector of terms."""
    return np.array([Symbol((kind, index)) for index in range(count)], dtype=object).view(Terms)


def is_traced(value: Any) -> bool:
    return isinstance(value, Symbol | _Imaginary) or getattr(value, "dtype", None) == np.dtype(
        object
    )


def expression(value: Any) -> Expression:
    """Return the formula of a term, or of a real number."""
    if isinstance(value, np.ndarray | Tensor) and value.shape in ((), (1,)):
        value = value.item()
    if isinstance(value, Symbol):
        return value.expression
    if isinstance(value, numbers.Real):
        return float(value)
    raise UntraceableError(f"a {type(value).__name__} in an angle")
