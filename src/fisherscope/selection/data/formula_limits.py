"""Formulas that would take hours, refused from their syntax before anything is evaluated."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fisherscope.core.errors import InputError, TooLargeError
from fisherscope.selection.data.limits import check_design

_MOST_PRODUCTS = 200_000
_HIGHEST_ORDER = 10
# Without their lower-order terms, formulaic takes seconds to code more factors than this.
_MOST_FACTORS_ALONE = 6
_BASIS_LIMITS = {"df": 1_000, "degree": 100}
# The arguments of each basis that follow its column.
_BASES = {"bs": ("df", "knots", "degree"), "cc": ("df",), "cr": ("df",), "poly": ("degree",)}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def check_expansion(text: str, node: Any, columns: int) -> int:
    """Return the most terms that a node of formulaic's tree gives, if they can be listed."""
    if not hasattr(node, "operator"):
        return 1
    added = 0
    # A long sum is a deep tree, so its left side is followed in a loop.
    while hasattr(node, "operator") and node.operator.symbol == "+" and len(node.args) == 2:
        node, added = node.args[0], added + check_expansion(text, node.args[1], columns)
    if added:
        return added + check_expansion(text, node, columns)
    symbol, counts = node.operator.symbol, [check_expansion(text, x, columns) for x in node.args]
    if symbol == ".":
        return columns
    if symbol in ("+", "-"):
        return sum(counts)
    count = math.prod(counts)
    if symbol in ("**", "^") and (power := next(_leaves(node.args[1]), "")).isdecimal():
        # Every ordered choice of terms is multiplied out, one factor at a time.
        exponent = int(power) if len(power) < 4 else _MOST_PRODUCTS
        products = max(counts[0], 2 if exponent > _HIGHEST_ORDER else 1) ** min(exponent, 30)
        count = sum(math.comb(counts[0], k + 1) for k in range(min(exponent, counts[0], 30)))
        products = max(products, products * exponent // 3)
    else:
        count = products = count if symbol == ":" else count + sum(counts)
    if products > _MOST_PRODUCTS:
        raise TooLargeError(
            f"The formula {text!r} expands to over {_MOST_PRODUCTS:,} products of columns. Use "
            "interactions of a lower order."
        )
    return count


def _leaves(node: Any) -> Any:
    if hasattr(node, "operator"):
        for child in node.args:
            yield from _leaves(child)
    else:
        yield str(node)


def check_terms(text: str, terms: Any, levels: Callable[[str], int | None], rows: int) -> None:
    """Refuse terms that are too wide, or whose constants are absurd.

    Args:
        text: The formula, for messages.
        terms: formulaic's, with each column under its alias.
        levels: Gives an expression's number of levels, or None if it is a number.
        rows: The table's.
    """
    counts, widths = {}, {}
    for expression in {factor.expr for term in terms for factor in term.factors}:
        counts[expression] = count = levels(expression)
        sizes = _basis_sizes(text, ast.parse(expression.strip(), mode="eval"), rows)
        widths[expression] = max([1, *sizes]) if count is None else max(count - 1, 1)
    check_design(text, rows, sum(math.prod(widths[f.expr] for f in t.factors) for t in terms))
    for term in terms:
        factors = sum(counts[factor.expr] is not None for factor in term.factors)
        is_alone = factors > _MOST_FACTORS_ALONE and len(terms) < 2**factors
        if is_alone or len(term.factors) > _HIGHEST_ORDER:
            raise TooLargeError(
                f"The formula {text!r} multiplies {len(term.factors)} columns in one term, and the "
                f"limit is {_MOST_FACTORS_ALONE if is_alone else _HIGHEST_ORDER}. Use interactions "
                "of a lower order."
            )


def _basis_sizes(text: str, tree: ast.AST, rows: int) -> list[int]:
    """Return the size of each spline or polynomial, after checking all the arithmetic."""
    sizes = []
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp):
            for part in (node, node.left, node.right):
                if not _is_column(part):
                    _number(text, part)
        elif isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in _BASES:
            given: dict[Any, ast.expr] = dict(zip(_BASES[name], node.args[1:], strict=False))
            given |= {keyword.arg: keyword.value for keyword in node.keywords}
            for argument, limit in _BASIS_LIMITS.items():
                if argument in given and ast.unparse(given[argument]) != "None":
                    sizes.append(int(_number(text, given[argument])))
                    check_design(text, rows, sizes[-1])
                    if sizes[-1] > limit:
                        raise TooLargeError(
                            f"The formula {text!r} gives {name} a {argument} of {sizes[-1]:,}, and "
                            f"the limit is {limit:,}. Pass a smaller one; 3 to 10 are usual."
                        )
    return sizes


def _is_column(node: ast.AST) -> bool:
    """Return whether an expression is an array, on which no operation can take long."""
    if isinstance(node, ast.Name):
        return node.id.startswith("column")
    if isinstance(node, ast.Call):
        arguments = [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
        return any(map(_is_column, arguments))
    if isinstance(node, ast.Subscript | ast.Attribute):
        return _is_column(node.value)
    is_operation = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)
    return is_operation and any(map(_is_column, ast.iter_child_nodes(node)))


def _number(text: str, node: ast.AST) -> float:
    """Evaluate a constant in floats, which overflow at once where Python's integers would grow."""

    def value(node: Any) -> float:
        if isinstance(node, ast.BinOp | ast.UnaryOp):
            operands = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
            return _ARITHMETIC[type(node.op)](*map(value, operands))  # type: ignore[operator]
        if isinstance(node, ast.Call):
            (argument,), name = map(value, node.args), ast.unparse(node.func).removeprefix("np.")
            return argument if name == "I" else float(getattr(np, name)(argument))
        return math.pi if ast.unparse(node) == "np.pi" else 1.0 * node.value

    try:
        if math.isfinite(number := value(node)):
            return number
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError):
        pass
    raise InputError(
        f"The formula {text!r} holds a constant that is not a finite number. Use ordinary numbers."
    )
