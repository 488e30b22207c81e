"""The columns of the Jacobian that belong to one parameter, in the cheapest exact form.

A block has `rows` rows for each of `inputs` inputs. Each row is the gradient of the parameter,
seen as a matrix of `shape`. Entries may be float32; every product between rows is float64.
"""

from fisherscope.fisher.blocks.base import TILE_ENTRIES, Block, Dense, Sum, matrix_shape, sum_of
from fisherscope.fisher.blocks.combine import added, stacked
from fisherscope.fisher.blocks.lookup import Lookup
from fisherscope.fisher.blocks.outer import Outer

__all__ = [
    "TILE_ENTRIES",
    "Block",
    "Dense",
    "Lookup",
    "Outer",
    "Sum",
    "added",
    "matrix_shape",
    "stacked",
    "sum_of",
]
