"""One variable of a file of draws, and its entries in columns such as p.1.2 or p[1,2]."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fisherscope.core.errors import FileError

_INDEXED = re.compile(r"(?P<name>.+?)(?:\[(?P<bracketed>[^\]]*)\]|\.(?P<dotted>\d+(?:\.\d+)*))")
Entries = list[tuple[tuple[str, ...], int]]


@dataclass(frozen=True, eq=False)
class DrawnVariable:
    """One variable of one or more files.

    Attributes:
        values: With shape (chains, draws, ...) if `chained`, and else as it was stored.
        sd: The variable named as the standard deviation, with as many axes as `values`.
        chained: Whether the file itself says which axes are the chains and the draws.
        warnings: What the result should say about the file.
    """

    values: np.ndarray
    sd: np.ndarray | None = None
    chained: bool = False
    warnings: tuple[str, ...] = ()


def with_axes_of(sd: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Pad with trailing axes, so that one standard deviation a draw serves every input."""
    return sd.reshape(sd.shape + (1,) * (values.ndim - sd.ndim))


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
    indices, columns = zip(*entries, strict=True)
    axes = []
    for labels in zip(*indices, strict=False):
        is_numbered = all(map(str.isdecimal, labels))
        axes.append(pd.factorize(np.array(labels, float if is_numbered else str), is_numbered)[0])
    shape, is_regular = [axis.max() + 1 for axis in axes], len(set(map(len, indices))) == 1
    if not (is_regular and len(set(indices)) == len(indices) == math.prod(map(int, shape))):
        raise FileError(
            f"The columns of {name!r} do not fill an array: some are missing or repeated. Keep "
            "each entry once."
        )
    return np.array(columns)[np.lexsort(axes[::-1]) if axes else 0].reshape(shape)
