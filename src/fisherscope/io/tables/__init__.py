"""Tables as people save them: `read_table` finds the cells, `clean_table` types them."""

from fisherscope.io.tables.clean import clean_table
from fisherscope.io.tables.names import find_column
from fisherscope.io.tables.read import read_table
from fisherscope.io.tables.records import CleanTable, DroppedRows, LeftOut, RawTable

__all__ = [
    "CleanTable",
    "DroppedRows",
    "LeftOut",
    "RawTable",
    "clean_table",
    "find_column",
    "read_table",
]
