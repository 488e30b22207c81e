"""Columns of texts in CSV, TSV and workbook files, with every cell as it was written.

The reader of data tables does not serve here. It tells notes and gaps from data by their words,
and a text can be any words.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, listed, quoted
from fisherscope.io.tables.cells import text_of
from fisherscope.io.tables.dialect import long_cells
from fisherscope.io.tables.header import HEAD_ROWS
from fisherscope.io.tables.names import matching_columns, unique_names
from fisherscope.io.tables.sheets import opened_workbook, sheet_rows, visible_sheets

Rows = list[list[Any]]
Columns = dict[str, Sequence[Any]]

# It is in no text, so the commas of a lone column need no quotation marks.
_NO_DELIMITER = "\0"
_TITLES = 4
_NUMBERED = re.compile(r"column_\d+")


def delimited_columns(text: str, wanted: str, notes: list[str]) -> Columns:
    """Return the columns by name. `wanted` is a name that the header probably holds."""
    with long_cells():
        return _under_header(_rows(text, _delimiter(text, wanted), notes), wanted, notes)


def workbook_columns(path: Path, wanted: str, notes: list[str]) -> Columns:
    """Return the columns of the only sheet that can be meant."""
    with opened_workbook(path) as book:
        sheets = {name: sheet_rows(book.get_sheet_by_name(name)) for name in visible_sheets(book)}
    names = [name for name, rows in sheets.items() if _naming(rows, wanted) is not None]
    names = names or [name for name, rows in sheets.items() if rows]
    if len(names) > 1:
        raise FileError(
            f"The texts could be on several sheets: {listed(names)}. Name their column with "
            "--variable, or save their sheet as a file of its own."
        )
    return _under_header(sheets[names[0]] if names else [], wanted, notes)


def _split(text: str, delimiter: str, **options: Any) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **options)


def _naming(rows: Iterable[list[Any]], wanted: str) -> int | None:
    """Return the position of the first row that holds the name, and has only titles above it."""
    before = 0
    for position, row in enumerate(islice(rows, HEAD_ROWS)):
        cells = [text for cell in row if (text := str(cell).strip())]
        follows_titles = len(cells) > before or (before == 1 and position <= _TITLES)
        if follows_titles and matching_columns(wanted, [c for c in cells if len(c) < 200]):
            return position
        before = len(cells)
    return None


def _delimiter(text: str, wanted: str) -> str:
    """Go by the header, since texts are full of commas and semicolons."""
    lines = text[: 2**20].split("\n")[:HEAD_ROWS]
    heads = {mark: [next(_split(line, mark), []) for line in lines] for mark in "\t,;|"}
    named = [(_naming(head, wanted), mark) for mark, head in heads.items()]
    if found := [(row, mark) for row, mark in named if row is not None]:
        row, mark = min(found, key=lambda pair: pair[0])
        return mark if len(heads[mark][row]) > 1 else _NO_DELIMITER
    for mark, head in heads.items():
        first, *rest = [row for row in head if row] or [[]]
        is_even = sum(len(row) == len(first) for row in rest) > 0.8 * len(rest)
        if len(first) > 1 and (is_even or not any(" " in cell for cell in first)):
            return mark
    return _NO_DELIMITER


def _rows(text: str, delimiter: str, notes: list[str]) -> Rows:
    """Split by RFC 4180 or, as many corpora are written, with quotation marks as plain text."""
    rows: Rows = []
    try:
        rows.extend(_split(text, delimiter, strict=True))
        fault = None
    except csv.Error as error:
        fault = error
    # Two stray marks can pass for a quoted cell, which then swallows the rows between them.
    if fault or (delimiter != _NO_DELIMITER and len(rows) < text.count("\n")):
        with suppress(csv.Error):
            plain = list(_split(text, delimiter, quoting=csv.QUOTE_NONE))
            is_quoted = re.match(r'\s*"\w+"\s*(?:[\t,;|]|$)', text, re.M) is not None
            if len(set(map(len, plain)) - {0}) == 1 and not is_quoted:
                notes.append("Quotation marks are read as part of the texts, one row a line.")
                return plain
    if fault:
        raise FileError(
            f"Row {len(rows) + 1:,} cannot be split into cells ({fault}). Close its quotation "
            "marks, and double those inside a cell."
        )
    return rows


def _under_header(rows: Rows, wanted: str, notes: list[str]) -> Columns:
    filled = [i for i, row in enumerate(rows) if any(str(cell).strip() for cell in row)]
    if not filled:
        return {}
    if len(filled) > 2 and all(_is_fence(rows[i]) for i in (filled[0], filled[-1])):
        notes.append("Skipped the Markdown fence around the table.")
        # Empty rows in its place keep the row numbers that errors give.
        inside = [row if i > filled[0] else [] for i, row in enumerate(rows[: filled[-1]])]
        return _under_header(inside, wanted, notes)
    named = _naming(rows, wanted)
    top = filled[0] if named is None else named
    header = [text_of(cell) for cell in rows[top]]
    width = len(header)
    if above := filled.index(top):
        notes.append(f"Skipped {counted(above, 'row')} above the header.")
    if named is None and (_NUMBERED.fullmatch(wanted) or _is_text(header)):
        header = [f"column_{j + 1}" for j in range(width)]
        notes.append(f"The table has no header, so its first column is called {header[0]}.")
        body = [rows[i] for i in filled]
    else:
        if named is None and width == 1:
            notes.append(f"The first row, {quoted(header[0])}, is taken for a header.")
        body = [rows[i] for i in filled[above + 1 :] if rows[i] != rows[top]]
        if repeats := len(filled) - above - 1 - len(body):
            notes.append(f"Skipped {counted(repeats, 'row')} repeating the header.")
    for i in filled[above:]:
        if len(rows[i]) > width and any(map(text_of, rows[i][width:])):
            raise FileError(
                f"Row {i + 1:,} has more than the table's {width} cells. Put quotation marks "
                "around any text that holds the delimiter."
            )
    if short := [row for row in body if len(row) < width]:
        notes.append(f"{counted(len(short), 'row')} had too few cells: {quoted(short[0][0])}.")
        for row in short:
            row += [""] * (width - len(row))
    cells = zip(*body, strict=False) if body else [()] * width
    columns = zip(header, unique_names(header, notes), cells, strict=False)
    return {name: column for title, name, column in columns if title or any(column)}


def _is_fence(row: list[Any]) -> bool:
    return re.fullmatch(r"```\w*", "".join(map(text_of, row)).strip()) is not None


def _is_text(row: list[str]) -> bool:
    """Return whether a first row is too wordy to name columns."""
    return any(len(cell.split()) > 3 for cell in row)
