"""Spreadsheets: XLSX, and the XLS, XLSB and ODS files that the same library reads."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, listed
from fisherscope.io.tables.body import named_columns, stray_rows
from fisherscope.io.tables.cells import text_of
from fisherscope.io.tables.header import HEAD_ROWS, find_header
from fisherscope.io.tables.names import matching_columns
from fisherscope.io.tables.numerals import is_number
from fisherscope.io.tables.records import RawTable
from fisherscope.io.tables.sheets import opened_workbook, sheet_rows, visible_sheets


def read_workbook(
    path: Path, *, sheet: str | int | None, header: int | None, target: str | None
) -> RawTable:
    """Return the table on the sheet named, or else on the only sheet that can be meant."""
    with opened_workbook(path) as book:
        names = book.sheet_names if sheet is None else [_sheet_named(sheet, book.sheet_names)]
        if len(names) == 1:
            return _read_sheet(book, names[0], header, target)
        tables = {name: _table_if_any(book, name, header, target) for name in names}
        return _only_table(tables, target, visible_sheets(book))


def _sheet_named(sheet: str | int, names: list[str]) -> str:
    tidy = {text_of(name): name for name in names}
    if len(matches := matching_columns(sheet, list(tidy))) == 1:
        return tidy[matches[0]]
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise FileError(
        f"--sheet {sheet!r} is not in the workbook. Pass one of {listed(names, most=20)}, or a "
        "position from 1."
    )


def _read_sheet(book: Any, name: str, header: int | None, target: str | None) -> RawTable:
    sheet = book.get_sheet_by_name(name)
    rows = sheet_rows(sheet)
    notes: list[str] = []
    found = find_header(rows[: HEAD_ROWS + (header or 0)], header, target, notes)
    cells = np.array(rows[found.rows_above_data :], object).reshape(-1, found.width)
    del rows
    cells[cells == ""] = np.nan
    _fill_merged(cells, sheet.merged_cell_ranges or [], found.rows_above_data, notes)
    frame = pd.DataFrame(cells, index=np.arange(len(cells)) + found.rows_above_data + 1)
    frame = frame.infer_objects()
    frame = frame[~stray_rows(frame, found, notes)].infer_objects()
    frame = named_columns(frame, found, notes)
    return RawTable(frame, tuple(notes), has_header=found.cells is not None)


def _fill_merged(cells: np.ndarray, ranges: list[Any], above: int, notes: list[str]) -> None:
    """Give a value that is merged down a column to each of its rows. The file holds it once."""
    filled = 0
    for (top, left), (bottom, right) in ranges:
        if above <= top < min(bottom, above + len(cells)) and left == right < cells.shape[1]:
            cells[top - above : bottom - above + 1, left] = cells[top - above, left]
            filled += 1
    if filled:
        notes.append(f"Read {counted(filled, 'merged cell')} as the value of each row spanned.")


def _table_if_any(book: Any, name: str, header: int | None, target: str | None) -> RawTable | None:
    try:
        table = _read_sheet(book, name, header, target)
    except FileError:
        return None
    return table if min(table.frame.shape) > 1 else None


def _has_numbers(table: RawTable) -> bool:
    head = table.frame.head(20)
    return any(head[name].map(lambda c: is_number(text_of(c))).mean() > 0.5 for name in head)


def _only_table(
    sheets: dict[str, RawTable | None], target: str | None, visible: list[str]
) -> RawTable:
    tables = {name: table for name, table in sheets.items() if table is not None}
    if not tables:
        raise FileError(
            f"None of the sheets {listed(sheets)} holds a table. Pass a workbook with a header "
            "and rows of data."
        )
    names = list(tables)
    if target is not None:
        names = [n for n in names if matching_columns(target, list(tables[n].frame))] or names
    elif len(names) > 1:
        names = [name for name in names if _has_numbers(tables[name])] or names
    names = [name for name in names if name in visible] or names
    if len(names) > 1:
        raise FileError(
            f"The workbook has tables on several sheets: {listed(names, most=20)}. Choose one "
            "with --sheet."
        )
    table, others = tables[names[0]], [name for name in sheets if name != names[0]]
    note = f"Read sheet {names[0]!r}, and not {listed(others)}; --sheet chooses another."
    return replace(table, notes=(note, *table.notes))
