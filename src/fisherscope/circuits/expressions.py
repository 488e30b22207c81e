"""Gate angles as formulas in the weights and inputs, with their exact derivatives.

An expression is a float, `("weight", j)`, `("input", j)`, or `(operation, *operands)`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Expression = Any

OPERATIONS: dict[str, Callable[..., Tensor]] = {
    name: getattr(torch, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "pow", "remainder", "abs", "sign", "exp", "log"),
        *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "tanh"),
    )
}
_VARIABLES = ("weight", "input")


def combine(operation: str, *operands: Expression) -> Expression:
    """Return an operation on expressions, with constants folded."""
    first, last = operands[0], operands[-1]
    if operation == "multiply":
        if isinstance(first, float) and isinstance(last, float):
            return first * last
        if 0.0 in operands:
            return 0.0
        if 1.0 in operands:
            return last if first == 1.0 else first
    if operation == "add" and 0.0 in operands:
        return last if first == 0.0 else first
    if (operation, last) in (("subtract", 0.0), ("divide", 1.0), ("pow", 1.0)):
        return first
    if all(isinstance(operand, float) for operand in operands):
        return OPERATIONS[operation](*torch.tensor(operands, dtype=torch.float64)).item()
    return (operation, *operands)


def variables(expression: Expression, kind: str) -> set[int]:
    """Return the indices of the weights, or of the inputs, in an expression."""
    found, pending = set(), [expression]
    while pending:
        node = pending.pop()
        if isinstance(node, float):
            continue
        if node[0] == kind:
            found.add(node[1])
        elif node[0] not in _VARIABLES:
            pending.extend(node[1:])
    return found


def slopes(expression: Expression) -> dict[int, Expression]:
    """Return the derivative with respect to each weight that an expression holds."""
    if isinstance(expression, float) or expression[0] == "input":
        return {}
    if expression[0] == "weight":
        return {expression[1]: 1.0}
    total: dict[int, Expression] = {}
    for position, operand in enumerate(expression[1:]):
        if inner := slopes(operand):
            outer = _partial(expression, position)
            for weight, slope in inner.items():
                chained = combine("multiply", outer, slope)
                total[weight] = combine("add", total.get(weight, 0.0), chained)
    return total


def _partial(node: Expression, position: int) -> Expression:
    """Return the derivative of one operation with respect to one of its operands."""
    a, b = node[1], node[-1]
    match node[0], position:
        case ("add", _) | ("subtract", 0):
            return 1.0
        case "subtract", _:
            return -1.0
        case "multiply", _:
            return a if position else b
        case "divide", 0:
            return combine("divide", 1.0, b)
        case "divide", _:
            return ("divide", node, ("multiply", -1.0, b))
        case "remainder", _:
            return ("divide", ("subtract", node, a), b) if position else 1.0
        case "pow", 0:
            return combine("multiply", b, combine("pow", a, combine("subtract", b, 1.0)))
        case "pow", _:
            return combine("multiply", node, combine("log", a))
    square = ("multiply", a, a)
    return {
        "abs": ("sign", a),
        "sign": 0.0,
        "exp": node,
        "log": ("divide", 1.0, a),
        "sin": ("cos", a),
        "cos": ("multiply", -1.0, ("sin", a)),
        "tan": ("pow", ("cos", a), -2.0),
        "arcsin": ("pow", ("subtract", 1.0, square), -0.5),
        "arccos": ("multiply", -1.0, ("pow", ("subtract", 1.0, square), -0.5)),
        "arctan": ("divide", 1.0, ("add", 1.0, square)),
        "tanh": ("subtract", 1.0, ("multiply", node, node)),
    }[node[0]]


class Formulas:
    """Expressions that are evaluated together: those of one form cost one pass between them."""

    def __init__(self, expressions: Sequence[Expression]) -> None:
        forms: dict[Any, list[int]] = {}
        for position, expression in enumerate(expressions):
            forms.setdefault(_form(expression), []).append(position)
        self._trees = [_stacked([expressions[i] for i in group]) for group in forms.values()]
        self._order = torch.from_numpy(np.argsort([i for group in forms.values() for i in group]))

    def __call__(self, thetas: Tensor, inputs: Tensor) -> Tensor:
        """Evaluate at `thetas` (draws, d) and `inputs` (inputs, width).

        Returns:
            Shape (expressions, draws, inputs), with 1 for an axis that nothing depends on.
        """
        parts = [_evaluated(tree, thetas, inputs) for tree in self._trees]
        if len(parts) == 1:
            return parts[0]
        shape = [max(part.shape[axis] for part in parts) for axis in (1, 2)]
        return torch.cat([part.expand(-1, *shape) for part in parts]).index_select(0, self._order)


def _form(node: Expression) -> Any:
    if isinstance(node, float):
        return None
    return node[0] if node[0] in _VARIABLES else (node[0], *map(_form, node[1:]))


def _stacked(nodes: Sequence[Expression]) -> Any:
    """Return one tree with a tensor at each leaf, from expressions of the same form."""
    if isinstance(nodes[0], float):
        return torch.from_numpy(np.array(nodes)[:, None, None])
    names, *operands = zip(*nodes, strict=True)
    if names[0] in _VARIABLES:
        return names[0], torch.from_numpy(np.array(operands[0]))
    return (names[0], *map(_stacked, operands))


def _evaluated(tree: Any, thetas: Tensor, inputs: Tensor) -> Tensor:
    if isinstance(tree, Tensor):
        return tree
    if tree[0] == "weight":
        return thetas.T.index_select(0, tree[1]).unsqueeze(2)
    if tree[0] == "input":
        return inputs.T.index_select(0, tree[1]).unsqueeze(1)
    return OPERATIONS[tree[0]](*[_evaluated(operand, thetas, inputs) for operand in tree[1:]])
