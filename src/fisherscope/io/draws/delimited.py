"""Draws in CSV files, CmdStan's among them. A bad draw is never skipped or filled in."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, InputError
from fisherscope.core.phrases import quoted
from fisherscope.execution.memory import require_memory
from fisherscope.io.draws.cmdstan import sampling_lines, stan_settings
from fisherscope.io.draws.variables import DrawnVariable, column_grid, variables, with_axes_of
from fisherscope.io.tables.cells import numeral, shown_mark
from fisherscope.io.tables.delimited import mark_shown_by
from fisherscope.io.tables.dialect import as_utf8, find_dialect
from fisherscope.io.tables.header import find_header
from fisherscope.io.tables.records import Layout

# A spreadsheet's #N/A, #DIV/0! or ### in the first column is a bad cell, not a comment.
_COMMENT = re.compile(rb'[ \t"]*#(?!N/A|[A-Z][A-Z/0]*[!?]|#+"?[,;\t])')
# As ArviZ, CmdStanPy and R's posterior package write them.
_CHAIN_COLUMNS = ("chain", "chain__", ".chain")
_DRAW_COLUMNS = ("draw", "draw__", ".draw", "iter__", ".iteration", "iteration")


def read_csv(path: Path, variable: str | None, sd: str | None) -> DrawnVariable:
    require_memory(8 * path.stat().st_size, job="Reading it", remedy="Save the draws as .npy.")
    every = as_utf8(path.read_bytes())[0].split(b"\n")
    comments, rows, warnings = {}, {}, list[str]()
    for number, line in enumerate(every, 1):
        if _COMMENT.match(line):
            comments[number] = line.decode().strip('#" \t,;')
        elif line.strip(b' \t,;"') and not (number == 1 and line.startswith(b"sep=")):
            line = re.sub(rb'(?:[ \t,;]"")+$', b"", line) if line.endswith(b'""') else line
            rows[number] = line.rstrip(b" \t,;") + b"\n"
    if not rows:
        raise FileError("It has no rows of data. Check that the sampler finished.")
    if stan_settings(comments) and len(every) in rows:
        raise FileError(
            f"Line {len(every)} is cut off: the file ends in the middle of a row. Let the "
            "sampler finish, or delete that line."
        )
    del every

    start = b"".join(list(rows.values())[:20])
    dialect = find_dialect(start)
    head = list(dialect.rows(start))
    found = find_header(head, Layout(content="draws"), warnings)
    header, lines = found.cells or [], list(rows)[found.rows_above_data :]
    if header and all(map(str.isdecimal, header)):
        warnings.append(f"Its first row, {', '.join(header[:3])}, is taken for a header.")
    from_stan = header[:1] == ["lp__"] or bool(stan_settings(comments))
    if from_stan:
        lines = sampling_lines(comments, lines, warnings)
    if not lines:
        raise FileError("It has a header and no draws. Check that the sampler finished.")
    if ".log_weight" in header:
        raise FileError("Its draws are weighted by .log_weight. Resample them, and save them anew.")

    grids = _chosen_columns(header, found.width, variable, sd, from_stan)
    for column, title in enumerate(map(str.lower, header)):
        if title in (*_CHAIN_COLUMNS, "divergent__"):
            grids["chain" if title in _CHAIN_COLUMNS else "divergent"] = np.array(column)

    data = b"".join([rows.pop(number) for number in lines])
    for number, width in zip(lines, dialect.widths(data), strict=False):
        if width != found.width:
            raise FileError(
                f"Line {number} {'is cut off' if width < found.width else 'is too long'}: it has "
                f"{width} values, and the first row has {found.width}. Keep one header and whole "
                "rows, with nothing below."
            )
    mark = mark_shown_by([row[:50] for row in head])
    wanted = sorted({int(column) for grid in grids.values() for column in grid.flat})
    options = {"usecols": wanted, "decimal": mark or ".", "na_filter": False, "low_memory": False}
    table = _numbers(dialect.frame(data, found.width, **options), lines, mark)
    read = {name: table[:, np.searchsorted(wanted, grid)] for name, grid in grids.items()}
    if divergent := np.count_nonzero(read.get("divergent", ())):
        warnings.append(f"{divergent} of its transitions diverged, so the draws may be biased.")

    chained = from_stan or "chain" in read
    if chained:
        order = _chain_order(read.get("chain", np.zeros(len(lines))))
        read = {name: values[order] for name, values in read.items()}
    spread = with_axes_of(read["sd"], read["values"]) if "sd" in read else None
    return DrawnVariable(read["values"], spread, chained, tuple(warnings))


def _chosen_columns(
    header: list[str], width: int, variable: str | None, sd: str | None, from_stan: bool
) -> dict[str, np.ndarray]:
    """Return the columns of the values and of their standard deviation, each in its shape."""
    if not header:
        if variable is not None or sd is not None:
            raise InputError("Its columns have no names. Drop --variable, and give --sd a number.")
        return {"values": np.arange(width).squeeze()}
    labels = ("", "unnamed: 0", *_CHAIN_COLUMNS, *_DRAW_COLUMNS)
    skipped = {i for i, t in enumerate(header) if t.lower() in labels or t.endswith("__")}
    found = variables(header, skipped)

    def grid(name: str) -> np.ndarray:
        if name in header and name not in found:
            return np.array(header.index(name))
        return column_grid(name, found[one_of("variable", name, found)])

    grids = {} if sd is None else {"sd": grid(sd)}
    others = [name for name in found if name != sd]
    if variable is not None or len(others) == 1:
        return grids | {"values": grid(variable or others[0])}
    if from_stan or not others or any(len(found[name]) > 1 for name in others):
        raise InputError(
            f"Name the predictions with --variable. Choose from: {', '.join(others) or 'nothing'}."
        )
    return grids | {"values": np.array([found[name][0][1] for name in others])}


def _numbers(frame: pd.DataFrame, lines: list[int], mark: str | None) -> np.ndarray:
    """Return the cells as floats, or name the first that is none."""
    for j in frame.select_dtypes(exclude="number"):
        cells = [str(cell).strip() for cell in frame[j]]
        readings = [found if found and not found.unit else None for found in map(numeral, cells)]
        if (mark := mark or shown_mark(readings)) is None and any("," in cell for cell in cells):
            raise FileError(
                "Its commas may mark decimals or thousands. Save it with decimal points."
            )
        values = [r.value(mark or ".") if r else c for r, c in zip(readings, cells, strict=True)]
        frame[j] = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce")
        for row in np.flatnonzero(frame[j].isna())[:1]:
            cell = {"": "an empty cell", "nan": "NaN"}.get(cells[row].lower(), quoted(cells[row]))
            raise FileError(
                f"Line {lines[row]} has {cell} where a number belongs. Correct it, or choose the "
                "columns of numbers with --variable."
            )
    return frame.to_numpy(np.float64)


def _chain_order(chains: np.ndarray) -> np.ndarray:
    """Return the row of each draw, shape (chains, draws)."""
    lengths = np.unique(chains, return_counts=True)[1]
    if lengths.min() != lengths.max():
        raise FileError(
            f"Its chains have {lengths.min()} to {lengths.max()} draws. Cut them to one length."
        )
    return np.argsort(chains, kind="stable").reshape(len(lengths), -1)
