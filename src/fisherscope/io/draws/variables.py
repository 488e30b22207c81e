"""One variable of a file of draws, and its entries in columns such as p.1.2 or p[1,2]."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, InputError
from fisherscope.core.phrases import diverged

_INDEXED = re.compile(r"(?P<name>.+?)(?:\[(?P<bracketed>[^\]]*)\]|\.(?P<dotted>\d+(?:\.\d+)*))")
# As ArviZ, CmdStanPy and R's posterior package write them.
_CHAIN_COLUMNS = ("chain", "chain__", ".chain")
_DRAW_COLUMNS = ("draw", "draw__", ".draw", "iter__", ".iteration", "iteration")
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


def with_axes_of(sd: np.ndarray, values: np.ndarray, shared: int = 0) -> np.ndarray:
    """Return `sd` with an axis for each of the means', found by its length.

    The first `shared` axes, of chains and draws, are known to be the same in both.
    """
    if sd.ndim >= values.ndim:
        return sd
    lengths = tuple(length for length in sd.shape[shared:] if length > 1)
    choices = combinations(range(shared, values.ndim), len(lengths))
    fits = [axes for axes in choices if tuple(values.shape[axis] for axis in axes) == lengths]
    if len(fits) != 1:
        raise FileError(
            f"Its standard deviations, of shape {sd.shape[shared:]}, go with the means, of shape "
            f"{values.shape[shared:]}, in {'more than one' if fits else 'no'} way. Save one for "
            "each mean, as Stan's rep_matrix or NumPy's broadcast_to does."
        )
    kept = {*range(shared), *fits[0]}
    return sd.reshape([length if axis in kept else 1 for axis, length in enumerate(values.shape)])


def chosen_columns(
    header: list[str], width: int, variable: str | None, sd: str | None, from_stan: bool
) -> dict[str, np.ndarray]:
    """Return the columns to read, each in its shape, as "values", "sd", "chain" and "divergent"."""
    if ".log_weight" in header:
        raise FileError("Its draws are weighted by .log_weight. Resample them, and save them anew.")
    grids = _variable_columns(header, width, variable, sd, from_stan)
    for column, title in enumerate(map(str.lower, header)):
        if title in (*_CHAIN_COLUMNS, "divergent__", "n_divergent__"):
            grids["chain" if title in _CHAIN_COLUMNS else "divergent"] = np.array(column)
    return grids


def from_columns(read: dict[str, np.ndarray], warnings: list[str]) -> DrawnVariable:
    """Return the variable, given what `chosen_columns` asked for, with one row a draw."""
    warnings += diverged(int(np.count_nonzero(read.get("divergent", ()))))
    values = read["values"]
    sd = with_axes_of(read["sd"], values, shared=1) if "sd" in read else None
    if "chain" not in read:
        return DrawnVariable(values, sd, False, tuple(warnings))
    order = _chain_order(read["chain"])
    return DrawnVariable(values[order], None if sd is None else sd[order], True, tuple(warnings))


def _variable_columns(
    header: list[str], width: int, variable: str | None, sd: str | None, from_stan: bool
) -> dict[str, np.ndarray]:
    """Return the columns of the values and of their standard deviation, each in its shape."""
    if not header:
        if variable is not None or sd is not None:
            raise InputError("Its columns have no names. Drop --variable, and give --sd a number.")
        return {"values": np.arange(width).squeeze()}
    labels = ("", "unnamed: 0", *_CHAIN_COLUMNS, *_DRAW_COLUMNS)
    skipped = {i for i, t in enumerate(header) if t.lower() in labels or t.endswith("__")}
    found = _variables(header, skipped)

    def grid(name: str) -> np.ndarray:
        if name in header and name not in found:
            return np.array(header.index(name))
        return _column_grid(name, found[one_of("variable", name, found)])

    grids = {} if sd is None else {"sd": grid(sd)}
    others = [name for name in found if name != sd]
    if variable is not None or len(others) == 1:
        return grids | {"values": grid(variable or others[0])}
    if from_stan or not others or any(len(found[name]) > 1 for name in others):
        raise InputError(
            f"Name the predictions with --variable. Choose from: {', '.join(others) or 'nothing'}."
        )
    return grids | {"values": np.array([found[name][0][1] for name in others])}


def _variables(header: list[str], skipped: set[int]) -> dict[str, Entries]:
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


def _column_grid(name: str, entries: Entries) -> np.ndarray:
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


def _chain_order(chains: np.ndarray) -> np.ndarray:
    """Return the row of each draw, shape (chains, draws)."""
    lengths = np.unique(chains, return_counts=True)[1]
    if lengths.min() != lengths.max():
        raise FileError(
            f"Its chains have {lengths.min()} to {lengths.max()} draws. Cut them to one length."
        )
    return np.argsort(chains, kind="stable").reshape(len(lengths), -1)
