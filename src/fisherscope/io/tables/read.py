"""Reading a table from a file of any supported kind."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from fisherscope.core.errors import FileError, InputError
from fisherscope.execution.memory import require_memory
from fisherscope.io.tables import limits
from fisherscope.io.tables.delimited import read_delimited
from fisherscope.io.tables.parquet import is_parquet, read_parquet
from fisherscope.io.tables.records import Layout, RawTable
from fisherscope.io.tables.workbook import WORKBOOK_STARTS, read_workbook
from fisherscope.io.unpacking import unpacked

_OTHER_FILES = {
    **dict.fromkeys((b"\x1f\x8b", b"\xfd7zXZ"), "compressed twice, or piped in compressed"),
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"7z\xbc\xaf": "compressed with 7-Zip",
    b"%PDF": "a PDF",
    b"SQLite format": "a database",
}


def read_table(path: str | os.PathLike[str], **flags: Any) -> RawTable:
    """Read a CSV, TSV, XLSX or Parquet file, compressed or not, told by its content.

    The keywords are the fields of `Layout`. Titles, notes, totals, empty rows and repeated
    headers are skipped, and listed in the notes.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The table is a {type(path).__name__}. Pass a path or a data frame.")
    layout = Layout(**flags)
    try:
        with unpacked(Path(path)) as source, source.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            limits.check_bytes(size, "The file")
            start = file.peek(16)[:16]
            if is_parquet(start):
                _refuse(layout, "Parquet", "sheet", "delimiter", "header")
                return replace(read_parquet(source), decimal=layout.decimal)
            if start.startswith(WORKBOOK_STARTS):
                _refuse(layout, "a workbook", "delimiter", "encoding")
                return replace(read_workbook(source, layout), decimal=layout.decimal)
            for signature, kind in _OTHER_FILES.items():
                if start.startswith(signature):
                    raise FileError(f"The file is {kind}. Pass a CSV, TSV, XLSX or Parquet file.")
            _refuse(layout, "text", "sheet")
            require_memory(4 * size, job="Reading the file", remedy=limits.FEWER_ROWS)
            return read_delimited(source, file.read(), layout)
    except OSError as error:
        raise FileError(
            f"Cannot read {os.fspath(path)!r}: {error.strerror or error}. Check the path."
        ) from None


def _refuse(layout: Layout, kind: str, *flags: str) -> None:
    for flag in flags:
        if layout.content == "data" and getattr(layout, flag) is not None:
            raise InputError(f"--{flag} does not apply, as the file is {kind}. Leave it out.")
