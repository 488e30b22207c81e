"""New rows, cleaned as the table was. No row is dropped: one that cannot be used gets a reason."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fisherscope.core.errors import FisherscopeError, InputError
from fisherscope.core.phrases import listed, quoted
from fisherscope.io.tables.cells import folded, is_missing, numeral, text_of
from fisherscope.io.tables.clean import clean_table
from fisherscope.io.tables.names import matching_columns, unique_names
from fisherscope.io.tables.read import read_table
from fisherscope.io.tables.records import CleanTable, RawTable
from fisherscope.selection.data.design import is_numeric

_EXAMPLES = 200
# The examples are repeated to outnumber the new cells this many times, up to a limit of rows.
_MAJORITY, _MOST_REPEATED = 60, 200_000


def named_columns(table: RawTable | pd.DataFrame) -> dict[str, pd.Series]:
    """Return the columns under their tidy names, and a data frame's named index with them."""
    frame: pd.DataFrame = table.frame if isinstance(table, RawTable) else table
    index = {
        text_of(name): pd.Series(frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and not isinstance(table, RawTable)
    }
    names = unique_names(frame.columns, [])
    return index | {name: frame.iloc[:, place] for place, name in enumerate(names)}


@dataclass(frozen=True, eq=False)
class _Labels:
    """Each spelling that the table has, with its label."""

    spellings: dict[str, str]
    is_exact: bool
    # If so, how the table spelt them is lost: its 7 may have been 007.
    were_numbers: bool

    def read(self, cells: pd.Series, _: dict[str, Any]) -> np.ndarray:
        loose = {} if self.is_exact else {folded(t): label for t, label in self.spellings.items()}
        # A short file may hold only those labels that look like numbers, such as 01 of 01 and X.
        numbers = {
            (n.point, label)
            for t, label in self.spellings.items()
            if (n := numeral(t)) and not n.unit
        }

        def label(cell: Any) -> str | None:
            text = text_of(cell)
            if found := self.spellings.get(text) or loose.get(folded(text)):
                return found
            if self.were_numbers and (written := numeral(text)) and not written.unit:
                cell = written.point
            equal = [] if isinstance(cell, str) else [x for value, x in numbers if value == cell]
            return equal[0] if len(equal) == 1 else None

        return np.array([label(cell) for cell in cells], object)


@dataclass(frozen=True, eq=False)
class _Numbers:
    """Some of the table's cells, and the numbers that they became.

    What a cell means depends on its column: the decimal mark, the unit, the order of a date. So new
    cells are cleaned among these, and count only if these come out as they did.
    """

    examples: pd.Series
    values: np.ndarray

    def read(self, cells: pd.Series, cleaning: dict[str, Any]) -> np.ndarray:
        guesses = [
            {},
            {"decimal": "."},
            {"decimal": ","},
            {"date_order": "dmy"},
            {"date_order": "mdy"},
        ]
        for guess in guesses:
            agreed = _cleaned(self.examples, cleaning | guess) == self.values
            if agreed.all():
                return self._among_examples(cells, cleaning | guess)
        agreed = _cleaned(self.examples, cleaning) == self.values
        if len(np.unique(self.values[agreed])) < 2 or agreed.all():
            return np.full(len(cells), np.nan)
        return _Numbers(self.examples[agreed], self.values[agreed]).read(cells, cleaning)

    def _among_examples(self, cells: pd.Series, cleaning: dict[str, Any]) -> np.ndarray:
        is_plain = is_numeric(self.examples) and is_numeric(cells)
        rows = 0 if is_plain else max(min(_MAJORITY * len(cells), _MOST_REPEATED), 2 * len(cells))
        copies = 1 + rows // len(self.values)
        parts = [self.examples] * copies + [cells]
        joined = pd.concat(parts if is_plain else [part.astype(object) for part in parts])
        values = _cleaned(joined, cleaning)
        if (values[: len(self.values)] == self.values).all():
            return values[-len(cells) :]
        if len(cells) == 1:
            return np.array([np.nan])
        halves = (cells.iloc[: len(cells) // 2], cells.iloc[len(cells) // 2 :])
        return np.concatenate([self._among_examples(half, cleaning) for half in halves])


def _unambiguous(cell: Any, mark: str) -> Any:
    """Respell 1,250 so that it keeps its own file's meaning among cells with the other mark."""
    if not (isinstance(cell, str) and (found := numeral(text_of(cell))) and found.is_ambiguous):
        return cell
    return re.sub(r"(?<=\d)([.,])(\d{3})", lambda m: f"{m[0]}0" if m[1] == mark else m[2], cell)


def _cleaned(cells: pd.Series, cleaning: dict[str, Any]) -> np.ndarray:
    """Return a column as the numbers that `clean_table` makes of it, with NaN for the rest."""
    frame = pd.DataFrame({"y": np.arange(len(cells)) / 3, "x": cells.reset_index(drop=True)})
    values = np.full(len(cells), np.nan)
    try:
        table = clean_table(frame, target="y", keep="x", use="x", **cleaning)
    except FisherscopeError:
        return values
    if is_numeric(table.frame["x"]):
        values[table.positions] = table.frame["x"]
    return values


@dataclass(frozen=True, eq=False)
class RowReader:
    """What was learned of each column's spelling, and the flags that the table was read with."""

    columns: dict[str, _Labels | _Numbers]
    cleaning: dict[str, Any]
    layout: dict[str, Any] = field(default_factory=dict)
    unnamed: int | None = None  # The number of columns, if the table had no header.

    @classmethod
    def of(
        cls,
        source: RawTable | pd.DataFrame,
        table: CleanTable,
        cleaning: dict[str, Any],
        as_written: Collection[str],
    ) -> "RowReader":
        raw, columns = named_columns(source), dict[str, _Labels | _Numbers]()
        for name, column in table.frame.items():
            if is_numeric(column):
                spaced = np.linspace(0, len(column) - 1, _EXAMPLES).astype(int)
                rows = np.unique([*spaced, column.argmin(), column.argmax()])
                columns[name] = _Numbers(
                    raw[name].iloc[table.positions[rows]], column.to_numpy()[rows]
                )
            elif isinstance(column.dtype, pd.CategoricalDtype):
                cells = raw[name].iloc[table.positions]
                first = ~cells.duplicated().to_numpy()
                spellings = dict(zip(map(text_of, cells[first]), column[first], strict=True))
                columns[name] = _Labels(spellings, name in as_written, is_numeric(cells))
        if not isinstance(source, RawTable):
            return cls(columns, cleaning)
        cleaning = cleaning | {"decimal": cleaning["decimal"] or source.decimal}
        return cls(columns, cleaning, unnamed=len(raw) if source.has_header is False else None)

    def open(self, rows: Any, names: Collection[str]) -> RawTable | pd.DataFrame:
        """Return new rows as a table. A file is first tried with the flags of the table's own."""
        if isinstance(rows, str | os.PathLike):
            try:
                return self._read(rows, names, self.layout)
            except FisherscopeError:
                return self._read(rows, names, {})
        if isinstance(rows, pd.Series | Mapping) and all(np.ndim(v) == 0 for _, v in rows.items()):
            rows = [dict(rows)]
        try:
            if isinstance(rows, pd.DataFrame | Mapping) or all(
                isinstance(r, Mapping) for r in rows
            ):
                return pd.DataFrame(rows)
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"The new rows are a {type(rows).__name__}, with no named columns of one length. Pass "
            "a pandas data frame or a file's path."
        )

    def _read(self, path: Any, names: Collection[str], layout: dict[str, Any]) -> RawTable:
        """The file's own decimal mark comes before the table's."""
        read = partial(read_table, path, keeps_gaps=True, target=next(iter(names), None), **layout)
        table = read()
        # In a file of one column, 1.250 shows no decimal point, and 1,25 looks like two cells.
        is_open = table.decimal is None and table.frame.shape[1] <= 2 and len(names) == 1
        if is_open and self.cleaning["decimal"] in (",", "comma"):
            with suppress(FisherscopeError):
                alone = read(decimal=",", delimiter=";")
                self._matched(alone, names)
                return alone
        self._matched(table, names)
        return table

    def clean(
        self, table: RawTable | pd.DataFrame, names: Collection[str]
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the named columns, and for each row why it cannot be used, or ""."""
        count = len(table.frame if isinstance(table, RawTable) else table)
        columns, reasons = {}, np.full(count, "", object)
        for name, cells in self._matched(table, names).items():
            rule = self.columns[name]
            # As text, lists can be told apart and False differs from 0.
            keys = cells if cells.dtype != object else cells.map(repr)
            codes = pd.factorize(keys, use_na_sentinel=False)[0]
            distinct = cells.iloc[np.unique(codes, return_index=True)[1]]
            present = np.flatnonzero(distinct.notna())
            values = np.full(len(distinct), np.nan, object if isinstance(rule, _Labels) else float)
            if len(present):
                written = distinct.iloc[present]
                if isinstance(rule, _Numbers) and isinstance(table, RawTable) and table.decimal:
                    written = written.map(partial(_unambiguous, mark=table.decimal))
                values[present] = rule.read(written, self.cleaning)
            faults = np.full(len(distinct), "", object)
            for place in np.flatnonzero(pd.isna(values)):
                faults[place] = self._fault(name, text_of(distinct.iloc[place]))
            columns[name], found = values[codes], faults[codes]
            reasons = reasons + np.where((reasons != "") & (found != ""), "; ", "") + found
        return pd.DataFrame(columns, index=range(count)), reasons

    def _fault(self, name: str, text: str) -> str:
        codes = {
            folded(part)
            for code in self.cleaning["missing"]
            for part in (text_of(code), *text_of(code).split(","))
        }
        if is_missing(text) or folded(text) in codes:
            return f"missing value in {quoted(name)}"
        kind = "unseen level" if isinstance(self.columns[name], _Labels) else "unreadable value"
        return f"{kind} {quoted(text)} in {quoted(name)}"

    def _matched(
        self, table: RawTable | pd.DataFrame, names: Collection[str]
    ) -> dict[str, pd.Series]:
        given = named_columns(table)
        if (
            getattr(table, "has_header", None) is False
            and names
            and self.unnamed not in (None, len(given))
        ):
            raise InputError(
                f"The table has {self.unnamed} columns and no header, and the new rows have "
                f"{len(given)}. Give them the same columns; the target's may be empty."
            )
        # A loose match must not take a column that the table has under that very name.
        others = [name for name in given if name not in self.columns]
        found = {
            name: [name] if name in given else matching_columns(name, others) for name in names
        }
        if absent := [name for name, matches in found.items() if len(matches) != 1]:
            raise InputError(
                f"The new rows lack {listed(absent)}, which the model needs. Their columns are "
                f"{listed(given, most=12)}. Name them as in the table."
            )
        return {name: given[matches[0]] for name, matches in found.items()}
