"""The check of an option that is on or off."""

from typing import Any

import numpy as np

from fisherscope.core.errors import InputError


def switch(name: str, value: Any) -> bool:
    """Return `value` as a bool. A string such as "false" would otherwise count as true."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} is a {type(value).__name__}. Pass True or False.")
    return bool(value)
