"""JSON that every parser accepts."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    """Return `value` as dicts, lists, strings, booleans and finite numbers.

    Infinities become the strings "inf" and "-inf", which `float` reads back. NaN becomes None.
    """
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def dumps(value: Any) -> str:
    """Return `value` as indented, strict JSON."""
    return json.dumps(plain(value), indent=2, allow_nan=False)
