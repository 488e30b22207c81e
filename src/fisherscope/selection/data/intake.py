"""From a cleaned table to the rows, predictors and target that every candidate shares."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import counted, listed, quoted
from fisherscope.io.tables.cells import text_of
from fisherscope.io.tables.records import CleanTable, DroppedRows, LeftOut
from fisherscope.selection.data.design import width
from fisherscope.selection.data.hazards import likeness, pure_levels
from fisherscope.selection.data.limits import LEAST_ROWS
from fisherscope.selection.data.targets import Target, choose_family, encode_target

_FEW_ROWS = 50
_FEW_IN_CLASS = 5


@dataclass(frozen=True, eq=False)
class Intake:
    """A table that is fit to model, with every further loss added to its accounts."""

    table: CleanTable
    target: Target
    family_reason: str


def take_in(
    table: CleanTable, *, family: str | None, splitter: str | None, insisted: Collection[str]
) -> Intake:
    """Settle the family, and set aside what would mislead.

    Args:
        table: The cleaned table.
        family: The family that the user asked for, if any.
        splitter: The column that the folds follow, which is no predictor.
        insisted: Columns that stay predictors whatever they look like.
    """
    family, reason = choose_family(table.frame[table.target], family)
    if family == "categorical":
        table = _without_lone_classes(table)
    if table.rows_used < LEAST_ROWS:
        raise InputError(
            f"The table has only {counted(table.rows_used, 'usable row')}, and cross-validation "
            f"needs {LEAST_ROWS} or more. Add rows, or --drop columns with missing values."
        )
    target = encode_target(table.frame[table.target], family)
    if splitter is not None and splitter not in insisted:
        table = leave_out(table, splitter, "it sets the folds")
    table = _without_copies(table, target, insisted)
    table = _warned(table, *_size_warnings(table, target))
    table = _warned(table, *pure_levels(table.frame[list(table.predictors)], target))
    return Intake(table, target, reason)


def _without_lone_classes(table: CleanTable) -> CleanTable:
    """A class with one row cannot be both learned and tested."""
    column = table.frame[table.target]
    lone = ~column.duplicated(keep=False).to_numpy()
    if not lone.any():
        return table
    labels = listed(map(text_of, column[lone]))
    if column[~lone].nunique() < 2 or lone.mean() > 0.25:
        raise InputError(
            f"Too many classes of {table.target!r} have only one row ({labels}), and such a class "
            "cannot be both learned and tested. Add rows, merge classes, or choose another target "
            "or --family."
        )
    reason = f"the only row of its class: {labels}"
    table = replace(
        table,
        frame=table.frame[~lone].reset_index(drop=True),
        positions=table.positions[~lone],
        dropped=(*table.dropped, DroppedRows(int(lone.sum()), reason)),
    )
    return _warned(
        table,
        f"A class with only one row cannot be both learned and tested, so the report leaves out "
        f"{labels}. If that is a misspelling, correct it.",
    )


def _without_copies(table: CleanTable, target: Target, insisted: Collection[str]) -> CleanTable:
    for name in table.predictors:
        if not (found := likeness(table.frame[name], target)):
            continue
        if found == "copy" and name not in insisted:
            table = leave_out(table, name, "a copy of the target")
            action = "It is left out; --use keeps it."
        else:
            action = "Unless it is known before the target is, leave it out with --drop."
        what = "copies" if found == "copy" else "nearly copies"
        table = _warned(table, f"Column {quoted(name)} {what} the target. {action}")
    if not table.predictors:
        reasons = "; ".join(
            f"{quoted(item.column)} ({item.reason})" for item in table.left_out[-8:]
        )
        raise InputError(
            f"No predictor is left. Left out: {reasons}. To use one all the same, name it with "
            "--use."
        )
    return table


def _size_warnings(table: CleanTable, target: Target) -> list[str]:
    rows, warnings = table.rows_used, []
    columns = sum(width(table.frame[name]) for name in table.predictors)
    if columns >= rows:
        warnings.append(
            f"There are {'more columns than' if columns > rows else 'as many columns as'} rows "
            f"({columns:,} and {rows:,}, with a column for each level of a factor). Every fit "
            "leans on its penalty, and the forecasts are unreliable."
        )
    if rows < _FEW_ROWS:
        warnings.append(f"With only {rows} rows, the standard errors are themselves uncertain.")
    sizes = np.bincount(target.y) if target.classes else ()
    if rare := [c for c, size in zip(target.classes, sizes, strict=True) if size < _FEW_IN_CLASS]:
        warnings.append(
            f"There are fewer than {_FEW_IN_CLASS} rows of {listed(rare)}, too few to learn a "
            "class from or to test it in every fold."
        )
    return warnings


def leave_out(table: CleanTable, column: str, reason: str) -> CleanTable:
    others = tuple(item for item in table.left_out if item.column != column)
    return replace(
        table,
        predictors=tuple(name for name in table.predictors if name != column),
        left_out=(*others, LeftOut(column, reason)),
    )


def _warned(table: CleanTable, *warnings: str) -> CleanTable:
    return replace(table, warnings=(*table.warnings, *warnings))
