"""CSV, TSV and their kin. The first rows settle the layout, and the rest is parsed in bulk."""

import io
import re
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, quoted
from fisherscope.execution.memory import require_memory
from fisherscope.io.tables import limits
from fisherscope.io.tables.body import named_columns, stray_rows
from fisherscope.io.tables.cells import (
    MISSING,
    MISSING_OR_CODE,
    is_missing,
    is_number,
    numeral,
    shown_mark,
    text_of,
)
from fisherscope.io.tables.dialect import (
    Dialect,
    as_utf8,
    find_dialect,
    unfenced,
    with_quoting,
    without_padding,
)
from fisherscope.io.tables.header import HEAD_ROWS, Header, find_header
from fisherscope.io.tables.records import Layout, RawTable

_MISSING = sorted(
    {spell(text) for text in MISSING - MISSING_OR_CODE for spell in (str, str.upper)} | {"NaN"}
)
_NO_MARK = "\x01"


def read_delimited(path: Path, saved: bytes, layout: Layout) -> RawTable:
    """Return the table in a text file, given its path and its bytes."""
    header, decimal, content = layout.header, layout.decimal, layout.content
    data, encoding_note = as_utf8(saved, layout.encoding)
    notes = [encoding_note] if encoding_note else []
    data = unfenced(data, notes)
    if layout.keeps_gaps:
        data = data.rstrip(b" \r\n") + b"\n"
    dialect = find_dialect(data, layout.delimiter, layout.target if content == "texts" else None)
    if content == "data":
        if data[:200].lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml", b'{"', b"[{")):
            raise FileError("The file is HTML, XML or JSON. Save it as CSV, TSV, XLSX or Parquet.")
        if (unpadded := without_padding(data, dialect)) is not data:
            notes.append("Skipped the commas or semicolons that pad the ends of the lines.")
            data, dialect = unpadded, find_dialect(unpadded, layout.delimiter)
    elif b'"' in data and (plain := with_quoting(dialect, data)) != dialect:
        notes.append("Quotation marks are read as part of the texts, one row a line.")
        dialect = plain
    head = []
    for row in islice(dialect.rows(data), min(HEAD_ROWS + (header or 0), len(data))):
        limits.check_shape(1, len(row))
        head.append(row)
    found = find_header(head, layout, notes)
    if dialect.delimiter == " " and header != 0:
        _refuse_split_names(head, found)
    rows = len(data) * len(head) // max(1, sum(len(row) + sum(map(len, row)) for row in head))
    require_memory(16 * rows * found.width, job="Reading the table", remedy=limits.FEWER_ROWS)

    options: dict[str, Any] = {"dtype": object, "na_values": [""]}
    if content == "data":
        decimal = decimal or mark_shown_by(head[found.rows_above_data :])
        if decimal == ",":
            notes.append("Numbers are read with a decimal comma; --decimal changes that.")
        # With no sign of the mark yet, 1.234 and 1,234 stay text, for the whole table to settle.
        mark = decimal or ("." if dialect.delimiter == "," else _NO_MARK)
        options = {
            "decimal": mark,
            "na_values": _gaps(data, head[found.rows_above_data :], found.width),
            # A code such as 007 stays text, until the cleaning knows whether it is a label.
            "dtype": {
                column: object
                for row in head[found.rows_above_data :]
                for column, cell in enumerate(row)
                if cell[:1] == "0" and cell[1:].isdigit()
            },
        }
    # Given a path, and whole lines to skip, newer versions of pandas parse on every core.
    is_whole = not any("\n" in cell for row in head[: found.rows_above_data] for cell in row)
    source = path.absolute() if is_whole and path.is_file() and data == saved else data
    parse = partial(dialect.frame, source, **options)
    frame = _data_rows(data, dialect, parse, found, layout, notes)
    warnings: list[str] = []
    if found.doubt:
        # Quoted row names beside bare numbers are plainly R's.
        line = next(islice(io.BytesIO(data), found.rows_above_data, None), b"")
        is_from_r = (
            found.cells and not found.cells[0] and re.match(rb'".*[,; \t][-\d.]+\b(?!")', line)
        )
        (notes if is_from_r else warnings).append(found.doubt)
    return RawTable(
        named_columns(frame, found, layout, notes),
        tuple(notes),
        decimal,
        has_header=found.cells is not None,
        expects_comma=dialect.delimiter == ";",
        encoding_note=encoding_note,
        warnings=tuple(warnings),
    )


def _gaps(data: bytes, rows: list[list[str]], width: int) -> list[str] | dict[int, list[str]]:
    """Return what the parser may take for a gap. Among words, NA is left for the cleaning."""
    # One byte is found much faster than two.
    if b"N" not in data or b"NA" not in data:
        return _MISSING
    gaps = {j: [*_MISSING, "NA"] for j in range(width)}
    for j, cells in enumerate(zip_longest(*rows[:40], fillvalue="")):
        words = [c for c in map(str.strip, cells) if not is_missing(c) and not numeral(c)]
        if len(words) > 1 and words[0].lower() not in ("true", "false"):
            gaps[j] = _MISSING
    return gaps


def _refuse_split_names(head: list[list[str]], found: Header) -> None:
    """Refuse a header with more words than there are columns: which name is whose is unknown."""
    above = found.rows_above_data
    names = found.cells or (head[above - 1] if above else [])
    widest = max(map(len, head[above : above + 5]), default=len(names))
    if sum(map(bool, names)) > widest:
        raise FileError(
            f"The line above the data has {len(names)} words for {counted(widest, 'column')}. Put "
            "quotation marks around names with spaces, or pass --header 0 if it is a title."
        )


def mark_shown_by(rows: list[list[str]]) -> str | None:
    """Return the decimal mark, if the first rows show it."""
    cells = (cell.strip() for row in rows for cell in row if "." in cell or "," in cell)
    numerals = (numeral(cell) for cell in islice(cells, 20_000) if is_number(cell))
    return shown_mark(islice((n for n in numerals if n and not n.is_ambiguous), 300))


def _data_rows(
    data: bytes, dialect: Dialect, parse: partial, header: Header, layout: Layout, notes: list[str]
) -> pd.DataFrame:
    """Return the data, indexed by row number, with columns numbered from 0."""
    width, above = header.width, header.rows_above_data
    try:
        frame = parse(width, skiprows=above)
    except FileError:
        widths = dialect.widths(data)[above:]
        limits.check_shape(len(widths), widths.max(initial=width))
        frame = parse(widths.max(initial=width), skiprows=above)
    if width > 1 and b'"' in data and data.count(b"\n", 0, -1) >= above + len(frame):
        notes += _swallowed_rows(frame, header, dialect.delimiter)[:1]
    stray = stray_rows(frame, header, layout, notes)
    kept = np.flatnonzero(~stray)
    if stray[: len(kept)].any() or frame[stray].notna().to_numpy().any():
        # A second reading types the columns just as the clean file would.
        frame = parse(frame.shape[1], skiprows={*range(above), *(above + np.flatnonzero(stray))})
    frame = frame.iloc[: len(kept)].set_axis(above + 1 + kept)
    for number, *cells in frame.iloc[:, width:].dropna(how="all").itertuples():
        if texts := list(filter(None, map(text_of, cells))):
            raise FileError(
                f"Row {number:,} has more than the table's {width} cells: it goes on with "
                f"{quoted(texts[0])}. Put quotation marks around any cell that holds "
                f"{dialect.delimiter!r}.{layout.other_flags()}"
            )
    if frame[width - 1].isna().any():
        named = max((j + 1 for j, cell in enumerate(header.cells or []) if cell), default=width)
        short = np.flatnonzero(dialect.widths(data) < named) + 1
        if len(short := np.intersect1d(short, frame.index)):
            notes.append(
                f"{counted(len(short), 'row')} had too few cells, first row {short[0]:,}. The "
                "last cells are taken to be the missing ones."
            )
    return frame.iloc[:, :width]


def _swallowed_rows(frame: pd.DataFrame, header: Header, delimiter: str) -> list[str]:
    """Two stray quotation marks make one valid cell of all the rows between them."""
    return [
        f"Row {header.rows_above_data + position + 1:,} has a cell of {breaks + 1:,} lines that "
        "look like rows. If they are, remove the stray quotation marks."
        for _, column in frame.select_dtypes(exclude="number").items()
        for position, cell in enumerate(column.tolist())
        if isinstance(cell, str)
        and (breaks := cell.count("\n"))
        and cell.count(delimiter) == breaks * (header.width - 1)
    ]
