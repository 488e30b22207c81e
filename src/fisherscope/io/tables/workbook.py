"""Spreadsheets: XLSX, and the XLS, XLSB and ODS files that the same library reads."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import listed
from fisherscope.execution.memory import require_memory
from fisherscope.io.tables import limits
from fisherscope.io.tables.body import named_columns, stray_rows
from fisherscope.io.tables.cells import text_of
from fisherscope.io.tables.header import HEAD_ROWS, find_header
from fisherscope.io.tables.names import matching_columns
from fisherscope.io.tables.numerals import is_number
from fisherscope.io.tables.records import RawTable

_SPAN = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def read_workbook(
    path: Path, *, sheet: str | int | None, header: int | None, target: str | None
) -> RawTable:
    """Return the table on the sheet named, or else on the only sheet that can be meant."""
    try:
        _check_unpacked_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = book.sheet_names
            if sheet is not None:
                names = [_sheet_named(sheet, names)]
            if len(names) == 1:
                return _read_sheet(book, names[0], header, target)
            tables = {name: _table_if_any(book, name, header, target) for name in names}
    except (CalamineError, zipfile.BadZipFile, NotImplementedError) as error:
        raise FileError(
            f"The file is not a workbook that can be read ({error}). If it is an archive, unpack "
            "it; if it is damaged or has a password, save it again as XLSX or CSV."
        ) from None
    return _only_table(tables, target)


def _check_unpacked_size(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.check_bytes(size, "Unpacked, the workbook")
        require_memory(3 * size, job="Reading the workbook", remedy="Save the sheet as CSV.")
        for member in archive.infolist():
            if not member.filename.startswith("xl/worksheets/") or member.flag_bits & 1:
                continue
            with archive.open(member) as xml:
                span = _SPAN.search(xml.read(4096))
            # One cell in a far corner makes the library allocate the whole rectangle.
            if span:
                columns = sum((c - 64) * 26**i for i, c in enumerate(reversed(span[1])))
                if columns * int(span[2]) > limits.MAX_CELLS:
                    limits.check_shape(int(span[2]), columns)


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
    limits.check_shape(sheet.height, sheet.width)
    rows = sheet.to_python(skip_empty_area=False) if sheet.height else []
    notes: list[str] = []
    found = find_header(rows[: HEAD_ROWS + (header or 0)], header, target, notes)
    cells = np.array(rows[found.rows_above_data :], object).reshape(-1, found.width)
    del rows
    cells[cells == ""] = np.nan
    frame = pd.DataFrame(cells, index=np.arange(len(cells)) + found.rows_above_data + 1)
    frame = frame.infer_objects()
    frame = frame[~stray_rows(frame, found, notes)].infer_objects()
    frame = named_columns(frame, found, notes)
    return RawTable(frame, tuple(notes), has_header=found.cells is not None)


def _table_if_any(book: Any, name: str, header: int | None, target: str | None) -> RawTable | None:
    try:
        table = _read_sheet(book, name, header, target)
    except FileError:
        return None
    return table if min(table.frame.shape) > 1 else None


def _has_numbers(table: RawTable) -> bool:
    head = table.frame.head(20)
    return any(head[name].map(lambda c: is_number(text_of(c))).mean() > 0.5 for name in head)


def _only_table(sheets: dict[str, RawTable | None], target: str | None) -> RawTable:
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
    if len(names) > 1:
        raise FileError(
            f"The workbook has tables on several sheets: {listed(names, most=20)}. Choose one "
            "with --sheet."
        )
    table, others = tables[names[0]], [name for name in sheets if name != names[0]]
    note = f"Read sheet {names[0]!r}, and not {listed(others)}; --sheet chooses another."
    return replace(table, notes=(note, *table.notes))
