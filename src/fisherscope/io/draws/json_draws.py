"""Draws in JSON: posteriordb's list of chains, an object of named arrays, or one bare array."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fisherscope.core.errors import FileError, failing_as
from fisherscope.execution.memory import require_memory
from fisherscope.io.draws.variables import DrawnVariable, chosen_columns, from_columns
from fisherscope.io.tables.dialect import as_utf8, unfenced

_LAYOUT = 'Write a list of chains, such as [{"theta[1]": [0.2, 0.3], "theta[2]": [0.8, 0.7]}].'


def read_json(path: Path, variable: str | None, sd: str | None) -> DrawnVariable:
    require_memory(12 * path.stat().st_size, job="Reading it", remedy="Save the draws as .npy.")
    with failing_as("It is not one JSON value, or is cut off", _LAYOUT):
        content = json.loads(unfenced(as_utf8(path.read_bytes())[0], []))
    parts = content if isinstance(content, list) else [content]
    if not parts or not all(isinstance(part, dict) for part in parts):
        chosen_columns([], 1, variable, sd, from_stan=False)  # Refuses a name, as there is none.
        return DrawnVariable(_numbers("list", content))
    names = list(parts[0])
    is_chains = parts is content and _are_chains(parts)
    grids = chosen_columns(names, len(names), variable, sd, from_stan=is_chains)
    read = {}
    for role, grid in grids.items():
        arrays = [_numbers(repr(names[j]), [p.get(names[j]) for p in parts]) for j in grid.flat]
        if len({array.shape for array in arrays}) > 1:
            raise FileError(f"Its JSON arrays differ in length. {_LAYOUT}")
        table = np.stack(arrays, -1).reshape(*arrays[0].shape, *grid.shape)
        # Each item of a list that holds no chains is one draw.
        is_nested = (is_chains or parts is not content) and arrays[0].ndim > 1
        read[role] = np.concatenate(table) if is_nested else table
    if is_chains:
        read["chain"] = np.arange(len(parts)).repeat(len(read["values"]) // len(parts))
    return from_columns(read, [])


def _are_chains(parts: list[dict[str, Any]]) -> bool:
    """Tell a few long chains from many records, each of which holds one draw of a vector."""
    lengths = [len(values) if isinstance(values, list) else 0 for values in parts[0].values()]
    return min(lengths, default=0) >= len(parts)


def _numbers(name: str, nested: Any) -> np.ndarray:
    remedy = f"Give every chain each variable, with equally many draws. {_LAYOUT}"
    with failing_as(f"Its JSON {name} is not an array of numbers", remedy):
        array = np.array(nested, np.float64)
    if array.size == 0 or np.isnan(array).any():
        raise FileError(f"Its JSON {name} has null, NaN or nothing where numbers belong. {remedy}")
    return array
