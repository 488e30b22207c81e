"""Where a table begins: its header, below any titles."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, quoted
from fisherscope.io.tables.cells import folded, is_missing, text_of
from fisherscope.io.tables.dates import is_date
from fisherscope.io.tables.names import matching_columns
from fisherscope.io.tables.numerals import is_number, numeral

HEAD_ROWS = 200
_JUDGED_COLUMNS = 60
_UNIT = re.compile(
    r"[(\[].*[)\]]|[%‰$€£-]|°\w?|[kcmµμnd]?[gmls][23²³]?(?:/\S+)?|\S+/[kcmd]?[gmlsh][23²³]?"
    r"|units?|[kmg]?(?:hz|pa|w|wh|j|v)|min|h|hours?|days?|years?|yrs?|lbs?|ft|in|pp[mb]|usd|eur"
    r"|gbp|mmhg|bpm|kcal|deg ?[cf]?|pct|percent|count",
    re.I,
)

Row = list[str]


@dataclass(frozen=True)
class Header:
    """The cells that name the columns, None if there are none, and the rows above the data."""

    cells: Row | None
    rows_above_data: int
    width: int


def find_header(
    head: Sequence[Sequence[Any]], header: int | None, target: str | None, notes: list[str]
) -> Header:
    """Find the header among a table's first rows.

    Args:
        head: The first rows, as far as `HEAD_ROWS` past the header.
        header: The header's row from 1, 0 if there is none, or None to find out.
        target: A name in the header, which tells it from a title that is just as wide.
        notes: Receives what is skipped.
    """
    sample = _Sample(head[(header or 1) - 1 :], header)
    position, named = (0, True) if header else sample.locate(target, named=header != 0)
    cells = sample.rows[position]
    position += (header or 1) - 1
    above = [" ".join(filter(None, map(text_of, row))) for row in head[:position]]
    if titles := list(filter(None, above)):
        notes.append(
            f"Skipped {counted(len(titles), 'row')} above the table, from {quoted(titles[0])}; "
            "--header names the header's row."
        )
    if not named:
        notes.append(
            "The table has no header, so its columns are called column_1, column_2 and so on; "
            "--header names the header's row."
        )
        return Header(None, position, sample.width)
    # NumPy writes its header as a comment.
    if cells[0] == "#" and len(cells) == sample.width + 1:
        cells = cells[1:]
    cells = [cells[0].removeprefix("# "), *cells[1:]]
    # R writes no name above its row names.
    if len(cells) == sample.width - 1 == sample.extent - 1 and sample.first_column_is_distinct():
        cells = ["", *cells]
    if len(cells) < sample.extent:
        raise FileError(
            f"Row {position + 1} names {counted(len(cells), 'column')}, and the rows below it have "
            f"{sample.extent}. Put quotation marks around cells that hold the delimiter, such as "
            "numbers with decimal commas, or pass --delimiter or --header."
        )
    below = [text_of(cell) for row in head[position + 1 : position + 2] for cell in row]
    if units := sample.holds_units(below):
        notes.append(f"Skipped row {position + 2}, which holds units.")
    return Header(cells, position + 1 + units, max(sample.width, len(cells)))


def _extent(row: Row) -> int:
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell), 0)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


class _Sample:
    """The first rows of a table, and what its later ones say that a data row looks like."""

    def __init__(self, head: Sequence[Sequence[Any]], header: int | None) -> None:
        self.rows = [[text_of(cell) for cell in row] for row in head]
        if header and not (self.rows and any(self.rows[0])):
            raise FileError(f"--header {header} names an empty row. Rows count from 1.")
        filled = [row for row in self.rows if any(row)]
        if not filled:
            raise FileError("The table is empty. Pass a file with a header and rows of data.")
        several = [row for row in filled if sum(map(bool, row)) > 1] or filled
        self.width = statistics.mode(len(row) for row in reversed(several[len(several) // 3 :]))
        even = [row for row in several if len(row) == self.width]
        self.body = even[len(even) // 3 :]
        self.extent = max(map(_extent, self.body))
        self.usual_fill = statistics.median(sum(map(bool, row)) for row in self.body)
        half = _JUDGED_COLUMNS // 2
        judged = [j for j in range(self.width) if j < half or j >= self.width - half]
        self.valued = [j for j in judged if self._holds_values(j)]
        self.labels = {j: Counter[str]() for j in judged if j not in self.valued}
        # Distinct rows only, so that a repeated header does not pass for labels.
        for row in {tuple(map(folded, row)) for row in even}:
            for j, counts in self.labels.items():
                counts[row[j]] += 1

    def _holds_values(self, column: int) -> bool:
        cells = [row[column] for row in self.body[-40:] if not is_missing(row[column])]
        values = sum(numeral(cell) is not None or is_date(cell) for cell in cells)
        return values > len(cells) / 2

    def _is_full(self, row: Row) -> bool:
        return sum(map(bool, row)) > self.usual_fill / 2 and not row[0].startswith("# ")

    def _words(self, row: Row) -> int:
        """Count the words in columns of numbers or dates."""
        cells = [row[j] for j in self.valued if j < len(row)]
        return sum(not (is_missing(c) or is_date(c) or numeral(c) is not None) for c in cells)

    def _known_labels(self, row: Row) -> int:
        cells = [(j, folded(row[j])) for j in self.labels if j < len(row) and row[j]]
        return sum(self.labels[j][cell] > 1 for j, cell in cells)

    def _is_worded(self, row: Row) -> bool:
        """Return whether a row has names where the data have values."""
        if sum(map(bool, row)) <= self.usual_fill / 2 or _extent(row) > self.width:
            return False
        if self._known_labels(row) > len(self.labels) / 2:
            return False
        return self._words(row) > len(self.valued) / 2

    def _is_data(self, row: Row) -> bool:
        valued = any(_is_value(row[j]) for j in self.valued if j < len(row))
        return self._is_full(row) and len(row) == self.width and valued and not self._words(row)

    def holds_units(self, row: Row) -> bool:
        cells = [row[j] for j in self.valued if j < len(row) and row[j]]
        units = sum(bool(_UNIT.fullmatch(cell)) and not is_missing(cell) for cell in cells)
        if any(map(_is_value, cells)) or self._known_labels(row):
            return False
        return units > 0 and units >= sum(not is_missing(cell) for cell in cells) / 2

    def first_column_is_distinct(self) -> bool:
        return len({row[0] for row in self.body}) == len(self.body)

    def locate(self, target: str | None, *, named: bool) -> tuple[int, bool]:
        """Return the position of the header, or else of the first data row, and which it is."""
        if named and (position := self._worded_header()) is not None:
            return self._naming(target, position), True
        full = [i for i, row in enumerate(self.rows) if self._is_full(row)]
        fitting = [i for i in full if self.width - 1 <= len(self.rows[i]) <= self.width + 1]
        first = (fitting or full or [next(i for i, row in enumerate(self.rows) if any(row))])[0]
        if named and self._names_columns(self.rows[first]):
            return first, True
        # Data rows with many gaps are not titles.
        while first and self._is_sparse_data(self.rows[first - 1]):
            first -= 1
        return first, False

    def _naming(self, target: str | None, best: int) -> int:
        """Return `best`, unless it lacks the target and a worded row just after it has that."""
        for position, row in enumerate(self.rows[best:], start=best):
            if target is None or (self._is_data(row) and position > best + 2):
                break
            if self._is_worded(row) and matching_columns(target, row):
                return position
        return best

    def _is_sparse_data(self, row: Row) -> bool:
        valued = any(_is_value(row[j]) for j in self.valued if j < len(row))
        return (
            len(row) == self.width
            and not self._words(row)
            and (valued or self._known_labels(row) > 0)
        )

    def _worded_header(self) -> int | None:
        best, data_rows = None, 0
        for position, row in enumerate(self.rows):
            if self._is_worded(row):
                if best is not None and self.holds_units(row):
                    continue
                after_gap = position > 0 and not any(self.rows[position - 1])
                if best is None or len({*row, ""}) + after_gap > len({*self.rows[best], ""}):
                    best, data_rows = position, 0
            elif self._is_data(row):
                data_rows += 1
                # A line of export details can pass for data; several in a row cannot.
                if data_rows > 2:
                    break
        return best

    def _names_columns(self, row: Row) -> bool:
        """Judge a first row that is not plainly words above numbers."""
        if self._known_labels(row) > len(self.labels) / 2:
            return False
        if not self.valued or self._words(row):
            return True
        repeating = [j for j, counts in self.labels.items() if len(counts) < counts.total() / 4]
        if any(j < len(row) and not is_missing(row[j]) for j in repeating):
            return not self._known_labels(row)
        # Numbered or yearly columns: 0, 1, 2 or 2019, 2020, 2021.
        numbers = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 9]
        counts_up = all(b == a + 1 for a, b in pairwise(numbers))
        return len(numbers) >= max(3, len(self.valued) - 1) and counts_up
