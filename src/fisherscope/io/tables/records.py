"""A table before and after cleaning."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class RawTable:
    """The data rows of a file, under their column names.

    Attributes:
        frame: Indexed by the row's number in the file, from 1. A column that holds anything but
            plain numbers is still text.
        notes: What was skipped or assumed, one sentence each.
        decimal: The file's decimal mark, if it was given or the file shows it.
        has_header: Whether a row of names was found; None for a source that names its columns.
        expects_comma: Whether the file is of a kind that often has decimal commas, so that 1.234
            cannot be taken at face value.
    """

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    decimal: str | None = None
    has_header: bool | None = None
    expects_comma: bool = False


@dataclass(frozen=True)
class LeftOut:
    """A column that is not a predictor, and why."""

    column: str
    reason: str


@dataclass(frozen=True)
class DroppedRows:
    """How many rows were dropped for one reason. A row counts once, under its first reason."""

    rows: int
    reason: str


@dataclass(frozen=True, eq=False)
class CleanTable:
    """Complete rows of typed columns.

    Attributes:
        frame: The target, the predictors and the kept columns, in the table's order, indexed from
            0. Numbers are finite float64. Labels are categories of `str`, sorted, all in use. A
            kept column of dates is datetime64.
        target: The target's name in `frame`.
        predictors: The columns that a model may use.
        kept: The names in `frame` of the columns named by `keep`, in that order.
        positions: Where each row of `frame` is in the table given, from 0.
        dropped: The rows dropped, by reason.
        left_out: Every column that is neither the target nor a predictor. A kept one is in
            `frame` all the same.
        notes: What was skipped, retyped or merged, beginning with the reader's notes.
        warnings: Losses large enough to change the conclusions.
    """

    frame: pd.DataFrame
    target: str
    predictors: tuple[str, ...]
    kept: tuple[str, ...]
    positions: np.ndarray
    dropped: tuple[DroppedRows, ...]
    left_out: tuple[LeftOut, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def rows_used(self) -> int:
        return len(self.frame)

    @property
    def rows_dropped(self) -> int:
        return sum(part.rows for part in self.dropped)
