"""The sizes beyond which a report is refused, before anything is fitted."""

from fisherscope.core.errors import TooLargeError
from fisherscope.execution.memory import require_memory

LEAST_ROWS = 10
MAX_FOLDS = 20
MAX_DELTA = 10
MAX_CLASSES = 200
# After each factor has become one column a level.
MAX_COLUMNS = 10_000
# The side of the Fisher matrix. Inputs beyond the table's rank do not count.
MAX_PARAMETERS = 10_000
# Above this, the overlap of predicted counts is that of normal curves, and not summed.
LARGEST_SUMMED_RATE = 300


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


def check_parameters(model: str, parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise TooLargeError(
            f"The model {model} has {parameters:,} parameters to resolve on this table, and the "
            f"limit is {MAX_PARAMETERS:,}. Use narrower layers, or fewer columns or classes."
        )
    require_memory(
        8 * 5 * parameters**2,
        job=f"The Fisher matrix of {model}",
        remedy="Use narrower layers, or fewer columns.",
    )
