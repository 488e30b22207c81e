"""Parquet files, whose columns come named and typed."""

from pathlib import Path

import numpy as np

from fisherscope.core.errors import FileError, FisherscopeError
from fisherscope.core.extras import import_extra
from fisherscope.execution.memory import require_memory
from fisherscope.io.tables import limits
from fisherscope.io.tables.cells import text_of
from fisherscope.io.tables.names import unique_names
from fisherscope.io.tables.records import RawTable


def read_parquet(path: Path) -> RawTable:
    """Return the table. A named pandas index becomes a column; an unnamed one is row labels."""
    arrow = import_extra("pyarrow", extra="parquet")
    try:
        with import_extra("pyarrow.parquet", extra="parquet").ParquetFile(path) as file:
            rows, columns = file.metadata.num_rows, len(file.schema_arrow)
            limits.check_shape(rows, columns)
            require_memory(16 * rows * columns, job="Reading the table", remedy=limits.FEWER_ROWS)
            table = file.read()
        stored = [j for j, name in enumerate(table.column_names) if not _is_row_label(name)]
        table = table.select(stored)
        notes: list[str] = []
        table = table.rename_columns(unique_names(table.column_names, notes))
        frame = table.to_pandas(ignore_metadata=True, split_blocks=True, self_destruct=True)
    except FisherscopeError:
        raise
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise FileError(
            f"The Parquet file is damaged or cut short ({text_of(error)}). Save it again."
        ) from None
    if frame.empty:
        raise FileError("The table has no rows of data. Pass a file with some.")
    frame.index = np.arange(1, len(frame) + 1)
    return RawTable(frame, tuple(notes))


def _is_row_label(name: str) -> bool:
    return name.startswith("__index_level_")
