"""How a table is to be read, and the table before and after cleaning."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import InputError
from fisherscope.io.tables.cells import decimal_mark
from fisherscope.io.tables.names import find_column


@dataclass
class Layout:
    """What is known of a file, mostly from the flags of `fisherscope report`. None is unknown."""

    sheet: str | int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None  # Its row from 1, or 0 if there is none.
    target: str | None = None  # A column's name, which helps to find the sheet and the header.
    # Texts stay as written, and a bad draw is never skipped. Only data have units and footers.
    content: Literal["data", "draws", "texts"] = "data"
    keeps_gaps: bool = False  # Whether a row of nothing but gaps is a row, as it is to predict.

    def __post_init__(self) -> None:
        if self.decimal is not None:
            self.decimal = decimal_mark(self.decimal)
        if self.header is not None:
            self.header = whole_number("--header", self.header, least=0)

    def other_flags(self, *flags: str) -> str:
        """Return advice on the flags that might line up the cells, and are not yet given."""
        flags = tuple(
            f"--{f}" for f in flags or ("delimiter", "header") if getattr(self, f) is None
        )
        advice = f" If the layout was guessed wrongly, pass {' or '.join(flags)}."
        return advice if flags and self.content == "data" else ""


@dataclass(frozen=True, eq=False)
class RawTable:
    """The data rows of a file, under their column names.

    Attributes:
        frame: Indexed by the row's number in the file, from 1. A column that holds anything but
            plain numbers is still text.
        notes: What was skipped or assumed, one sentence each.
        warnings: Assumptions that would change the results if they were wrong.
        decimal: The file's decimal mark, if it was given or the file shows it.
        has_header: Whether a row of names was found; None for a source that names its columns.
        expects_comma: Whether the file is of a kind that often has decimal commas, so that 1.234
            cannot be taken at face value.
        encoding_note: The note on how the bytes were decoded, unless as UTF-8 or as the user said.
    """

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    decimal: str | None = None
    has_header: bool | None = None
    expects_comma: bool = False
    encoding_note: str | None = None
    warnings: tuple[str, ...] = ()

    def find(self, wanted: Any, flag: str, hint: str | None = None) -> str:
        """Return the column that `wanted` means. An error says how the names may be misread."""
        try:
            return find_column(wanted, self.frame.columns, flag=flag)
        except InputError as error:
            parts = filter(None, (str(error), self.encoding_note, hint))
            raise InputError(" ".join(parts)) from None


@dataclass(eq=False)
class Column:
    """One typed column.

    Attributes:
        name: Its name.
        kind: What it holds. A "date" is still text, and an "instant" has been parsed. "other" is
            lists, complex numbers and the like.
        values: Float64 for numbers and datetime64 for instants; otherwise positions in `levels`,
            with -1 for none.
        levels: The distinct labels or dates, as text.
        strays: The rows that hold something unusable, as opposed to nothing.
        stray_texts: What those rows hold or, for labels, the words that keep them from being
            numbers.
        notes: What was retyped or merged. They matter only if the column is used.
        warnings: Likewise, what was assumed and would change its values if it were wrong.
        declared: Whether the user gave it as categories.
        ambiguity: Why its numbers cannot be read without a flag.
    """

    name: str
    kind: Literal["number", "label", "date", "instant", "other"]
    values: np.ndarray
    levels: list[str] = field(default_factory=list)
    strays: np.ndarray | None = None
    stray_texts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    declared: bool = False
    ambiguity: Exception | None = None

    def absent(self) -> np.ndarray:
        """Return a mask of the rows without a usable value."""
        return np.isnan(self.values) if self.kind in ("number", "instant") else self.values < 0

    def at(self, rows: np.ndarray | slice) -> np.ndarray | pd.Categorical:
        """Return the values of complete rows, for a data frame."""
        if self.kind in ("number", "instant"):
            return self.values[rows]
        return pd.Categorical.from_codes(self.values[rows], self.levels).remove_unused_categories()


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
