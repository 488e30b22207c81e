"""Parquet files, whose columns come named and typed."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from fisherscope.core.errors import FileError, failing_as
from fisherscope.core.extras import import_extra
from fisherscope.execution.memory import require_memory
from fisherscope.io.tables import limits
from fisherscope.io.tables.names import unique_names
from fisherscope.io.tables.records import RawTable


def is_parquet(start: bytes) -> bool:
    """Tell the magic bytes from a first column that is called PAR1."""
    return re.match(rb"PAR1[^\t\n\r -~]", start) is not None


def read_parquet(path: Path) -> RawTable:
    """Return the table. A named pandas index becomes a column; an unnamed one is row labels."""
    arrow = import_extra("pyarrow", extra="parquet")
    parquet = import_extra("pyarrow.parquet", extra="parquet")
    with failing_as("The Parquet file is damaged or cut short", "Save it again."):
        with parquet.ParquetFile(path, page_checksum_verification=True) as file:
            facts = file.metadata
            limits.check_shape(facts.num_rows, len(file.schema_arrow))
            size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
            size = max(size, 8 * facts.num_rows * len(file.schema_arrow))
            require_memory(2 * size, job="Reading the table", remedy=limits.FEWER_ROWS)
            table = file.read()
        # Reading does not check that strings are UTF-8.
        table.validate(full=True)
        table = _with_range_index(arrow, table)
        stored = [j for j, name in enumerate(table.column_names) if "__index_level_" not in name]
        table = table.select(stored)
        notes: list[str] = []
        table = table.rename_columns(unique_names(table.column_names, notes))
        table = _convertible(arrow, table, notes)
        frame = table.to_pandas(ignore_metadata=True, split_blocks=True, self_destruct=True)
    if frame.empty:
        raise FileError("The table has no rows of data. Pass a file with some.")
    frame.index = np.arange(1, len(frame) + 1)
    return RawTable(frame, tuple(notes))


def _with_range_index(arrow: Any, table: Any) -> Any:
    """pandas stores an evenly spaced index, such as years, as three numbers and no column."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index.get("name") is not None:
            values = range(index["start"], index["stop"], index["step"])
            # Another tool may have kept the description, and only some of the rows.
            if len(values) == len(table):
                table = table.append_column(str(index["name"]), arrow.array(values, arrow.int64()))
    return table


def _convertible(arrow: Any, table: Any, notes: list[str]) -> Any:
    """Turn into text what Arrow can hold and Python cannot, such as a time with nanoseconds."""
    for place, (name, kind) in enumerate(zip(table.column_names, table.schema.types, strict=True)):
        # A type's name shows what is nested in it too. Only these need the trial conversion.
        if not re.search(r"\b(?:time\d|date\d|timestamp)", str(kind)):
            continue
        try:
            table[place].to_pandas()
        except (arrow.ArrowException, ValueError, OverflowError, KeyError):
            problem = f"Python cannot hold the values of {name!r}, whose type is {kind}"
            with failing_as(problem, "Save the table without that column."):
                table = table.set_column(place, name, table[place].cast(arrow.string()))
            notes.append(f"{name!r} is read as text, as Python cannot hold its {kind} values.")
    return table
