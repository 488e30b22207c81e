"""Tables as people save them: `read_table` finds the cells, `clean_table` types them."""

from fisherscope.io.tables.clean import clean_table
from fisherscope.io.tables.read import read_table

__all__ = ["clean_table", "read_table"]
