"""Variables whose entries are spread over columns such as p.1.2 or p[1,2]."""

import math
import re
from collections import defaultdict

import numpy as np

from fisherscope.core.errors import FileError

_INDEXED = re.compile(r"(?P<name>.+?)(?:\[(?P<bracketed>[^\]]*)\]|\.(?P<dotted>\d+(?:\.\d+)*))")
Entries = list[tuple[tuple[str, ...], int]]


def variables(header: list[str], skipped: set[int]) -> dict[str, Entries]:
    """Return the index and the column of each entry, by variable."""
    found: dict[str, Entries] = defaultdict(list)
    for column, title in enumerate(header):
        if column not in skipped:
            parts = _INDEXED.fullmatch(title)
            if parts is None:
                found[title].append(((), column))
                continue
            index = parts["dotted"].split(".") if parts["dotted"] else parts["bracketed"].split(",")
            found[parts["name"]].append((tuple(map(str.strip, index)), column))
    return dict(found)


def column_grid(name: str, entries: Entries) -> np.ndarray:
    """Return the column of each entry in the variable's own shape, whatever order the file has."""
    indices = [index for index, _ in entries]
    axes = [_ordered(labels) for labels in zip(*indices, strict=False)]
    shape = [len(axis) for axis in axes]
    regular = len(set(map(len, indices))) == 1
    if not (regular and len(set(indices)) == len(indices) == math.prod(shape)):
        raise FileError(
            f"The columns of {name!r} do not fill an array: some are missing or repeated. Keep "
            "each entry once."
        )
    grid = np.empty(shape, int)
    for index, column in entries:
        grid[tuple(axis[label] for axis, label in zip(axes, index, strict=True))] = column
    return grid


def _ordered(labels: tuple[str, ...]) -> dict[str, int]:
    distinct = list(dict.fromkeys(labels))
    if all(label.isdecimal() for label in distinct):
        distinct.sort(key=int)
    return {label: position for position, label in enumerate(distinct)}
