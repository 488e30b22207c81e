"""Checks of scalar arguments."""

import difflib
import numbers
import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from fisherscope.core.errors import InputError


def real_number(name: str, value: Any, *, above: float | None = None) -> float:
    """Return `value` as a finite float, which must exceed `above` if that is given."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not abs(value) <= sys.float_info.max:
        raise InputError(f"{name}={value!r} is not a finite number. Pass one.")
    if above is not None and float(value) <= above:
        raise InputError(f"{name}={value!r} is too small. Pass a number above {above:g}.")
    return float(value)


def whole_number(name: str, value: Any, *, least: int = 1) -> int:
    """Return `value` as an int of at least `least`. Whole floats such as 1e4 are accepted."""
    if real_number(name, value) % 1 or value < least:
        raise InputError(f"{name}={value!r} is not usable. Pass a whole number, {least} or more.")
    return int(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` if it is among `choices`, else suggest the nearest."""
    if isinstance(value, str) and value in choices:
        return value
    nearest = difflib.get_close_matches(str(value), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"Unknown {name} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def switch(name: str, value: Any) -> bool:
    """Return `value` as a bool. A string such as "false" would otherwise count as true."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} is a {type(value).__name__}. Pass True or False.")
    return bool(value)
