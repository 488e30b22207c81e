"""The sizes beyond which a report is refused, before anything is fitted."""

from fisherscope.core.errors import TooLargeError
from fisherscope.execution.memory import require_memory
from fisherscope.selection.fitting.architecture import Architecture

LEAST_ROWS = 10
MAX_FOLDS = 20
MAX_DELTA = 10
MAX_CLASSES = 200
# After each factor has become one column a level.
MAX_COLUMNS = 10_000
# Inputs beyond the number of rows count towards neither of these.
MAX_PARAMETERS = 200_000
MAX_SIDE = 10_000

# For each parameter: 50 fits at once, each with 30 vectors of float32.
_FIT_BYTES = 6_000
# For each hidden unit: a chunk of 400 rows in 10 fits, three times over in float32.
_CHUNK_BYTES = 48_000


def check_design(model: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TooLargeError(
            f"The model {model} has {columns:,} columns once its factors are expanded, and the "
            f"limit is {MAX_COLUMNS:,}. Leave out columns with many levels, with --drop."
        )
    require_memory(
        8 * columns * (4 * rows + 3 * columns),
        job=f"The model {model}, with {rows:,} rows and {columns:,} columns,",
        remedy="Use a sample of the rows, or leave out columns with --drop.",
    )


def check_parameters(model: str, architecture: Architecture, rows: int) -> None:
    d, side = architecture.d, architecture.side(rows)
    if d > MAX_PARAMETERS or side > MAX_SIDE:
        raise TooLargeError(
            f"The model {model} has {d:,} parameters, and the limit is "
            f"{MAX_SIDE if side > MAX_SIDE else MAX_PARAMETERS:,} for this table. Use narrower "
            "layers, or fewer columns or classes."
        )
    # A Jacobian that is cut to what the rows span holds each unit once for every output.
    copies = architecture.outputs + 3 if side < d else 1
    units = sum(architecture.widths[1:-1])
    a_row = 8 * (copies * units + 4 * architecture.outputs)
    require_memory(
        8 * 6 * side**2 + _FIT_BYTES * d + a_row * rows + _CHUNK_BYTES * units,
        job=f"The model {model}",
        remedy="Use narrower layers, or fewer rows, columns or classes.",
    )
