"""Spreadsheets: XLSX, and the XLS, XLSB and ODS files that the same library reads."""

import re
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, listed
from fisherscope.execution.memory import require_memory
from fisherscope.io.tables import limits
from fisherscope.io.tables.body import named_columns, stray_rows
from fisherscope.io.tables.cells import text_of
from fisherscope.io.tables.first_rows import are_values
from fisherscope.io.tables.header import HEAD_ROWS, find_header
from fisherscope.io.tables.names import matching_columns
from fisherscope.io.tables.records import Layout, RawTable

WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DECLARED_CORNER = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>/]*>(?!</)')
_HARMLESS_CELLS = 2**22
_BYTES_A_CELL = 64


def read_workbook(path: Path, layout: Layout) -> RawTable:
    """Return the table on the sheet named, or else on the only sheet that can be meant."""
    try:
        if zipfile.is_zipfile(path):
            _check_archive(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if layout.sheet is None and len(book.sheet_names) != 1:
                return _only_table(book, layout)
            sheet = 1 if layout.sheet is None else layout.sheet
            return _read_sheet(book, _sheet_named(sheet, book.sheet_names), layout)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise FileError(
            f"The file is not a workbook that can be read ({error}). If it is an archive, unpack "
            "it; if it is damaged or has a password, save it again as XLSX or CSV."
        ) from None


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


def _read_sheet(book: Any, name: str, layout: Layout) -> RawTable:
    sheet = book.get_sheet_by_name(name)
    if sheet.height:
        _check_span(sheet.end[0] + 1, sheet.end[1] + 1)
    # From A1 on, so that row numbers are those that the user sees.
    rows = sheet.to_python(skip_empty_area=False) if sheet.height else []
    notes: list[str] = []
    found = find_header(rows[: HEAD_ROWS + (layout.header or 0)], layout, notes)
    cells = np.array(rows[found.rows_above_data :], object).reshape(-1, found.width)
    del rows
    cells[cells == ""] = np.nan
    _fill_merged(cells, sheet.merged_cell_ranges or [], found.rows_above_data, notes)
    frame = pd.DataFrame(cells, index=np.arange(len(cells)) + found.rows_above_data + 1)
    frame = frame.infer_objects()
    frame = frame[~stray_rows(frame, found, layout, notes)].infer_objects()
    frame = named_columns(frame, found, layout, notes)
    warnings = (found.doubt,) if found.doubt else ()
    return RawTable(frame, tuple(notes), has_header=found.cells is not None, warnings=warnings)


def _fill_merged(cells: np.ndarray, ranges: list[Any], above: int, notes: list[str]) -> None:
    """Give a value that is merged down a column to each of its rows. The file holds it once."""
    filled = 0
    for (top, left), (bottom, right) in ranges:
        if above <= top < min(bottom, above + len(cells)) and left == right < cells.shape[1]:
            cells[top - above : bottom - above + 1, left] = cells[top - above, left]
            filled += 1
    if filled:
        notes.append(f"Read {counted(filled, 'merged cell')} as the value of each row spanned.")


def _only_table(book: Any, layout: Layout) -> RawTable:
    sheets, tables, target, content = book.sheet_names, {}, layout.target, layout.content
    for name in sheets:
        with suppress(FileError):
            table = _read_sheet(book, name, layout)
            if content == "texts" or min(table.frame.shape) > 1:
                tables[name] = table
    if not tables:
        raise FileError(
            f"None of the sheets {listed(sheets)} holds a table. Pass a workbook with a header "
            "and rows of data."
        )
    names = list(tables)
    if target is not None:
        names = [n for n in names if matching_columns(target, list(tables[n].frame))] or names
    elif len(names) > 1:
        heads = {name: tables[name].frame.head(20).map(text_of) for name in names}
        names = [name for name in names if heads[name].apply(are_values).any()] or names
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    names = [name for name in names if name in visible] or names
    remedy = "--sheet" if content == "data" else "a --variable that only it has"
    if len(names) > 1:
        raise FileError(
            f"The workbook has tables on several sheets: {listed(names, most=20)}. Choose one "
            f"with {remedy}."
        )
    table, others = tables[names[0]], [name for name in sheets if name != names[0]]
    note = f"Read sheet {names[0]!r}, and not {listed(others)}; {remedy} chooses another."
    return replace(table, notes=(note, *table.notes))


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.check_bytes(size, "Unpacked, the workbook")
        require_memory(3 * size, job="Reading the workbook", remedy="Save the sheet as CSV.")
        for member in archive.infolist():
            if member.filename.startswith("xl/worksheets/") and not member.flag_bits & 1:
                with archive.open(member) as xml:
                    _check_corner(xml)


def _check_corner(xml: IO[bytes]) -> None:
    """One value in a far corner makes the library allocate the whole rectangle, or abort."""
    text = xml.read(4096)
    declared = _DECLARED_CORNER.search(text)
    if declared and _column_number(declared[1]) * int(declared[2]) <= _HARMLESS_CELLS:
        return
    # The declared corner is optional, and counts cells that are only formatted.
    rows = columns = 0
    while len(text) > 256:
        if cells := _FILLED_CELL.findall(text):
            rows = max(rows, int(cells[-1][1]))
            columns = max(columns, *map(_column_number, {letters for letters, _ in cells}))
        text = text[-256:] + xml.read(2**20)
    if rows * columns > _HARMLESS_CELLS:
        _check_span(rows, columns)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _check_span(rows: int, columns: int) -> None:
    limits.check_shape(rows, columns)
    require_memory(
        _BYTES_A_CELL * rows * columns,
        job=f"A sheet that spans {rows:,} rows and {columns:,} columns",
        remedy="Clear any cells far from the table, or save the sheet as CSV.",
    )
