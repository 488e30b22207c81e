"""Opening a workbook, once its size is known to fit, and reading a sheet's cells."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from fisherscope.core.errors import FileError
from fisherscope.execution.memory import require_memory
from fisherscope.io.tables import limits

WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DECLARED_CORNER = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>/]*>(?!</)')
_HARMLESS_CELLS = 2**22
_BYTES_A_CELL = 64


@contextmanager
def opened_workbook(path: Path) -> Iterator[Any]:
    """Yield the workbook. Damage that shows within the block raises `FileError` too."""
    try:
        if zipfile.is_zipfile(path):
            _check_archive(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            yield book
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise FileError(
            f"The file is not a workbook that can be read ({error}). If it is an archive, unpack "
            "it; if it is damaged or has a password, save it again as XLSX or CSV."
        ) from None


def visible_sheets(book: Any) -> list[str]:
    return [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]


def sheet_rows(sheet: Any) -> list[list[Any]]:
    """Return every row from A1 on, so that their numbers are those that the user sees."""
    if not sheet.height:
        return []
    _check_span(sheet.end[0] + 1, sheet.end[1] + 1)
    return sheet.to_python(skip_empty_area=False)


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
