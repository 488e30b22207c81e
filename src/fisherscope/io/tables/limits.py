"""The largest tables that are read. Each limit is checked before the work that it guards."""

from fisherscope.core.errors import TooLargeError

MAX_BYTES = 4 * 10**9
MAX_CELLS = 500 * 10**6
MAX_COLUMNS = 10_000
MAX_LEVELS = 1_000

FEWER_ROWS = "Save a sample of the rows, or fewer columns."


def check_bytes(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise TooLargeError(
            f"{what} is {size / 1e9:,.1f} GB, over the limit of {MAX_BYTES / 1e9:g} GB. "
            f"{FEWER_ROWS}"
        )


def check_shape(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TooLargeError(
            f"The table has {columns:,} columns, over the limit of {MAX_COLUMNS:,}. Save fewer "
            "columns or, if each column is an observation, transpose the table."
        )
    if rows * columns > MAX_CELLS:
        raise TooLargeError(
            f"The table spans {rows:,} rows and {columns:,} columns, over the limit of "
            f"{MAX_CELLS:,} cells. {FEWER_ROWS}"
        )
