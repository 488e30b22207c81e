"""Qiskit's parameter expressions as formulas."""

import math
from collections.abc import Mapping
from typing import Any

from qiskit.circuit import ParameterExpression

from fisherscope.circuits.expressions import Expression, combine
from fisherscope.core.errors import InputError, UnsupportedError

_BINARY = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide", "POW": "pow"}
_UNARY = {
    **{name.upper(): name for name in ("sin", "cos", "tan", "exp", "log", "abs", "sign")},
    **{f"A{name.upper()}": f"arc{name}" for name in ("sin", "cos", "tan")},
}


def formula(value: Any, symbols: Mapping[Any, Expression], gate: str) -> Expression:
    """Return a gate's parameter as a formula in `symbols`."""
    if not isinstance(value, ParameterExpression) or not value.parameters:
        number = complex(value)
        if number.imag or not math.isfinite(number.real):
            raise UnsupportedError(
                f"The gate {gate!r} has {value} in an angle. Write it with finite, real numbers."
            )
        return number.real
    if value in symbols:
        return symbols[value]
    if unbound := sorted(symbol.name for symbol in value.parameters if symbol not in symbols):
        raise InputError(
            f"The gate {gate!r} has unbound parameters: {', '.join(unbound)}. Assign them, or "
            "list them in the network's input_params or weight_params."
        )

    # The stack program by which Qiskit saves an expression. The public route, through SymPy,
    # takes longer to import than most circuits take to run.
    stack: list[Expression] = []
    for step in value._qpy_replay:
        name = str(step.op).rpartition(".")[2]
        stack += [formula(one, symbols, gate) for one in (step.lhs, step.rhs) if one is not None]
        if name in _BINARY:
            stack[-2:] = [combine(_BINARY[name], stack[-2], stack[-1])]
        elif name.removeprefix("R") in _BINARY:
            stack[-2:] = [combine(_BINARY[name[1:]], stack[-1], stack[-2])]
        elif name in _UNARY:
            stack[-1] = combine(_UNARY[name], stack[-1])
        elif name != "CONJ":
            raise UnsupportedError(
                f"The gate {gate!r} has the operation {name} in an angle, which is not supported. "
                "Write the angle with arithmetic and elementary functions."
            )
    return stack[-1]
