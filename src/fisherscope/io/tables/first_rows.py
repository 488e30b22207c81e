"""Which of a table's first rows are titles, names or data, judged by the rows below them."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from fisherscope.core.errors import FileError
from fisherscope.io.tables.cells import folded, is_missing, is_number, numeral, text_of
from fisherscope.io.tables.dates import is_date
from fisherscope.io.tables.names import matching_columns
from fisherscope.io.tables.records import Layout

_JUDGED_COLUMNS = 60
_TITLES = 4
_UNIT = re.compile(
    r"[(\[].*[)\]]|[%‰$€£-]|°\w?|[kcmµμnd]?[gmls][23²³]?(?:/\S+)?|\S+/[kcmd]?[gmlsh][23²³]?"
    r"|units?|[kmg]?(?:hz|pa|w|wh|j|v)|min|h|hours?|days?|years?|yrs?|lbs?|ft|in|pp[mb]|usd|eur"
    r"|gbp|mmhg|bpm|kcal|deg ?[cf]?|pct|percent|count",
    re.I,
)

Row = list[str]


def extent(row: Row) -> int:
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell), 0)


def is_value(cell: str) -> bool:
    """Return whether a cell is a date or a number, with or without a unit."""
    return numeral(cell) is not None or is_date(cell)


def are_values(cells: Iterable[str]) -> bool:
    """Return whether a column's cells are mostly values, its gaps aside."""
    present = [cell for cell in cells if not is_missing(cell)]
    return sum(map(is_value, present)) > len(present) / 2


def naming_row(rows: Sequence[Row], name: str) -> int | None:
    """Return the position of the first row that holds `name`, and has only titles above it."""
    before = 0
    for position, row in enumerate(rows):
        cells = list(filter(None, map(str.strip, row)))
        follows_titles = len(cells) > before or (before == 1 and position <= _TITLES)
        if follows_titles and matching_columns(name, [c for c in cells if len(c) < 200]):
            return position
        before = len(cells)
    return None


def has_fractions(cells: Row) -> bool:
    numbers = [found for found in map(numeral, cells) if found and not found.unit]
    return len(numbers) > len(cells) / 2 and any(found.value(".") % 1 for found in numbers)


def unlabelled(row: Row, width: int) -> Row:
    """Return a header without its prefix: NumPy's #, or a word such as "Data:"."""
    if len(row) == width + 1 and (row[0] == "#" or row[0].endswith(":")):
        row = row[1:]
    return [row[0].removeprefix("# "), *row[1:]]


class FirstRows:
    """The first rows of a table, and what its later ones say that a data row looks like."""

    def __init__(self, head: Sequence[Sequence[Any]], layout: Layout) -> None:
        self.rows, self.content = [list(map(text_of, row)) for row in head], layout.content
        self.layout = layout
        if layout.header and not (self.rows and any(self.rows[0])):
            raise FileError(f"--header {layout.header} names an empty row. Rows count from 1.")
        filled = [row for row in self.rows if any(row)]
        if not filled:
            raise FileError("The table is empty. Pass a file with a header and rows of data.")
        several = [row for row in filled if sum(map(bool, row)) > 1] or filled
        self.width = statistics.mode(len(row) for row in reversed(several[len(several) // 3 :]))
        even = [row for row in several if len(row) == self.width]
        self.body = even[len(even) // 3 :]
        self.extent = max(map(extent, self.body))
        self.usual_fill = statistics.median(sum(map(bool, row)) for row in self.body)
        half = _JUDGED_COLUMNS // 2
        judged = [j for j in range(self.width) if j < half or j >= self.width - half]
        self.valued = [j for j in judged if are_values(row[j] for row in self.body[-40:])]
        self.labels = {j: Counter[str]() for j in judged if j not in self.valued}
        # Distinct rows only, so that a repeated header does not pass for labels.
        for row in {"\n".join(row).lower(): row for row in even}.values():
            for j, counts in self.labels.items():
                counts[folded(row[j])] += 1

    def _is_full(self, row: Row) -> bool:
        return sum(map(bool, row)) > self.usual_fill / 2 and not row[0].startswith("# ")

    def _words(self, row: Row) -> int:
        """Count the words in columns of numbers or dates."""
        cells = [row[j] for j in self.valued if j < len(row)]
        return sum(not (is_missing(cell) or is_value(cell)) for cell in cells)

    def _has_value(self, row: Row) -> bool:
        return any(is_number(row[j]) or is_date(row[j]) for j in self.valued if j < len(row))

    def _known_labels(self, row: Row) -> int:
        cells = [(j, folded(row[j])) for j in self.labels if j < len(row) and row[j]]
        return sum(self.labels[j][cell] > 1 for j, cell in cells)

    def _is_worded(self, row: Row) -> bool:
        """Return whether a row has names where the data have values."""
        if sum(map(bool, row)) <= self.usual_fill / 2 or extent(row) > self.width:
            return False
        if self._known_labels(row) > len(self.labels) / 2:
            return False
        return self._words(row) > len(self.valued) / 2

    def _is_data(self, row: Row) -> bool:
        return self._is_full(row) and self._has_value(row) and self._could_be_data(row)

    def _could_be_data(self, row: Row) -> bool:
        is_known = self._has_value(row) or self._known_labels(row) > 0
        return is_known and len(row) == self.width and not self._words(row)

    def holds_units(self, row: Row) -> bool:
        cells = [row[j] for j in self.valued if j < len(row) and row[j]]
        units = sum(bool(_UNIT.fullmatch(cell)) and not is_missing(cell) for cell in cells)
        if self._has_value(row) or self._known_labels(row):
            return False
        return units > 0 and units >= sum(not is_missing(cell) for cell in cells) / 2

    def locate(self, target: str | None, *, named: bool) -> tuple[int, bool]:
        """Return the position of the header, or else of the first data row, and which it is."""
        if self.content == "draws":
            # A bad draw must not pass for a title: a title has no number, and a header below it.
            titles = [not (self._is_full(row) or any(map(is_number, row))) for row in self.rows]
            first = titles.index(min(titles))
            return (first, True) if self._names_draws(self.rows[first]) else (0, first > 0)
        naming = naming_row(self.rows, target) if named and target else None
        if naming is not None and self.content == "texts":
            return naming, True
        if (start := self._after_prose()) is not None:
            # Units may stand between the names and the data.
            above = [
                i for i in range(start) if any(self.rows[i]) and not self.holds_units(self.rows[i])
            ]
            names = unlabelled(self.rows[above[-1]], self.width)
            is_header = named and len(names) == self.width and self._is_worded(names)
            return (above[-1], True) if is_header else (start, False)
        if named and (position := self._worded_header()) is not None:
            return self._naming(target, position), True
        full = [i for i, row in enumerate(self.rows) if self._is_full(row)]
        fitting = [i for i in full if self.width - 1 <= len(self.rows[i]) <= self.width + 1]
        first = (fitting or full or [next(i for i, row in enumerate(self.rows) if any(row))])[0]
        is_header = named and self._names_columns(self.rows[first])
        if naming is not None and not (is_header and matching_columns(target, self.rows[first])):
            # The line that names the target is the header, however badly it fits the rows.
            is_placed = naming == first - 1 or (naming in full and not self.valued)
            if is_placed and not self._known_labels(self.rows[naming]):
                return naming, True
        if is_header:
            return first, True
        # Data rows with many gaps are not titles.
        while first and self._could_be_data(self.rows[first - 1]):
            first -= 1
        return first, False

    def _after_prose(self) -> int | None:
        """Return where the data begin below lines of text that were split into too many cells.

        Some short line of that text would otherwise pass for the header.
        """
        runs = (
            i for i in range(len(self.rows) - 2) if all(map(self._is_data, self.rows[i : i + 3]))
        )
        start = next(runs, 0)
        is_long = [
            extent(row) > self.width + 1 and not self._has_value(row) for row in self.rows[:start]
        ]
        above = self.rows[: start - is_long[::-1].index(True)] if sum(is_long) > 2 else []
        fitting = [row for row in above if self._is_full(row) and extent(row) <= self.width]
        is_named = any(matching_columns(self.layout.target, row) for row in fitting)
        return start if fitting and not is_named else None

    def _naming(self, target: str | None, best: int) -> int:
        """Return `best`, unless it lacks the target and a worded row just after it has that."""
        for position, row in enumerate(self.rows[best:], start=best):
            if target is None or (self._is_data(row) and position > best + 2):
                break
            if self._is_worded(row) and matching_columns(target, row):
                return position
        return best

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
            return self.content == "data" or all(len(cell.split()) <= 3 for cell in row)
        repeating = [j for j, counts in self.labels.items() if len(counts) < counts.total() / 4]
        if any(j < len(row) and not is_missing(row[j]) for j in repeating):
            return not self._known_labels(row)
        # Numbered or yearly columns: 0, 1, 2 or 2019, 2020, 2021.
        numbers = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 9]
        counts_up = all(b == a + 1 for a, b in pairwise(numbers))
        return len(numbers) >= max(3, len(self.valued) - 1) and counts_up

    def _names_draws(self, row: Row) -> bool:
        # pandas names the columns of a bare array 0, 1, 2, ...
        if row in ([str(start + i) for i in range(len(row))] for start in (0, 1)):
            return not all(cell.isdecimal() for cells in self.body for cell in cells)
        # It leaves the name of its index blank; but so is a draw that has lost a value.
        is_indexed = row[0] == "" and not has_fractions([cells[0] for cells in self.body])
        if is_indexed or {"chain", "draw", "iteration"} & {c.lower().strip("._") for c in row}:
            return True
        return not any(is_number(c) or c.lower().lstrip("+-") in ("inf", "nan") for c in row)
