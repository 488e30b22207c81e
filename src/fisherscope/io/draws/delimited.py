"""Draws in CSV files, CmdStan's among them. A bad draw is never skipped or filled in."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import quoted
from fisherscope.execution.memory import require_memory
from fisherscope.io.draws.cmdstan import sampling_lines, stan_settings
from fisherscope.io.draws.variables import DrawnVariable, chosen_columns, from_columns
from fisherscope.io.tables.cells import numeral, shown_mark, text_of
from fisherscope.io.tables.delimited import mark_shown_by
from fisherscope.io.tables.dialect import as_utf8, find_dialect, unfenced
from fisherscope.io.tables.header import find_header
from fisherscope.io.tables.records import Layout

# A spreadsheet's #N/A, #DIV/0! or ### in the first column is a bad cell, not a comment.
_COMMENT = re.compile(rb'[ \t"]*#(?!N/A|[A-Z][A-Z/0]*[!?]|#+"?[,;\t])')
# Before version 3.1 pandas reads 17 digits by default, leading zeros included.
_IS_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT = {"float_precision": "round_trip"} if _IS_OLD_PANDAS else {}


def read_csv(path: Path, variable: str | None, sd: str | None) -> DrawnVariable:
    require_memory(8 * path.stat().st_size, job="Reading it", remedy="Save the draws as .npy.")
    every = unfenced(as_utf8(path.read_bytes())[0], []).split(b"\n")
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
    from_stan = header[:1] in (["lp__"], ["lp_approx__"], ["log_p__"]) or bool(
        stan_settings(comments)
    )
    if from_stan:
        first = head[found.rows_above_data] if len(head) > found.rows_above_data else []
        lines = sampling_lines(comments, dict(zip(header, first, strict=False)), lines, warnings)
    if not lines:
        raise FileError("It has a header and no draws. Check that the sampler finished.")

    grids = chosen_columns(header, found.width, variable, sd, from_stan)
    data = b"".join([rows.pop(number) for number in lines])
    for number, width in zip(lines, dialect.widths(data), strict=False):
        if width != found.width:
            raise FileError(
                f"Line {number} {'is cut off' if width < found.width else 'is too long'}: it has "
                f"{width} values, and the first row has {found.width}. Keep one header and whole "
                "rows, with nothing above or below."
            )
    mark = mark_shown_by([row[:50] for row in head])
    wanted = sorted({int(column) for grid in grids.values() for column in grid.flat})
    options = {"usecols": wanted, "decimal": mark or ".", "na_filter": False, "low_memory": False}
    table = _numbers(dialect.frame(data, found.width, **options, **_EXACT), lines, mark)
    read = {name: table[:, np.searchsorted(wanted, grid)] for name, grid in grids.items()}
    if from_stan:
        read.setdefault("chain", np.zeros(len(lines)))
    return from_columns(read, warnings)


def _numbers(frame: pd.DataFrame, lines: list[int], mark: str | None) -> np.ndarray:
    """Return the cells as floats, or name the first that is none."""
    for j in frame.select_dtypes(exclude="number"):
        cells = [text_of(cell) for cell in frame[j]]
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
