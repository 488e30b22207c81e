"""Reading a table from a file of any supported kind."""

import os
from dataclasses import replace
from pathlib import Path

from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import FileError, InputError
from fisherscope.execution.memory import require_memory
from fisherscope.io.tables import limits
from fisherscope.io.tables.delimited import read_delimited
from fisherscope.io.tables.numerals import decimal_mark
from fisherscope.io.tables.parquet import is_parquet, read_parquet
from fisherscope.io.tables.records import RawTable
from fisherscope.io.tables.sheets import WORKBOOK_STARTS
from fisherscope.io.tables.workbook import read_workbook

_OTHER_FILES = {
    b"\x1f\x8b": "compressed",
    b"\xfd7zXZ": "compressed",
    b"\x28\xb5\x2f\xfd": "compressed",
    b"%PDF": "a PDF",
    b"SQLite format": "a database",
}


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    target: str | None = None,
) -> RawTable:
    """Read a CSV, TSV, XLSX or Parquet file, whose kind is told by its content.

    Titles, notes, totals, empty rows and repeated headers are skipped, and listed in the notes.
    Each keyword is a flag of `fisherscope report`; None means to find out from the file.

    Args:
        path: The file.
        sheet: A workbook's sheet, by name or by position from 1.
        delimiter: One character, or comma, semicolon, tab, pipe or space.
        decimal: The decimal mark, "." or ",".
        encoding: Of a text file, such as "windows-1252".
        header: The row that names the columns, from 1, or 0 if there is none.
        target: A column that the table has, which helps to find its sheet and its header.

    Raises:
        FileError: If the file cannot be read, or is ambiguous. The message names the flag.
        TooLargeError: Beyond the limits on size and columns.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The table is a {type(path).__name__}. Pass a path or a data frame.")
    if decimal is not None:
        decimal = decimal_mark(decimal)
    if header is not None:
        header = whole_number("--header", header, least=0)
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            limits.check_bytes(size, "The file")
            start = file.peek(16)[:16]
            if is_parquet(start):
                _refuse("Parquet", sheet=sheet, delimiter=delimiter, header=header)
                return replace(read_parquet(Path(path)), decimal=decimal)
            if start.startswith(WORKBOOK_STARTS):
                _refuse("a workbook", delimiter=delimiter, encoding=encoding)
                table = read_workbook(Path(path), sheet=sheet, header=header, target=target)
                return replace(table, decimal=decimal)
            for signature, kind in _OTHER_FILES.items():
                if start.startswith(signature):
                    raise FileError(f"The file is {kind}. Pass a CSV, TSV, XLSX or Parquet file.")
            _refuse("text", sheet=sheet)
            require_memory(3 * size, job="Reading the file", remedy=limits.FEWER_ROWS)
            return read_delimited(
                Path(path),
                file.read(),
                delimiter=delimiter,
                decimal=decimal,
                encoding=None if encoding is None else str(encoding),
                header=header,
                target=target,
            )
    except OSError as error:
        raise FileError(
            f"Cannot read {os.fspath(path)!r}: {error.strerror or error}. Check the path."
        ) from None


def _refuse(kind: str, **flags: object) -> None:
    for flag, value in flags.items():
        if value is not None:
            raise InputError(f"--{flag} does not apply, as the file is {kind}. Leave it out.")
