"""Where a table of data, draws or texts begins: its header, below any titles."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, quoted
from fisherscope.io.tables.cells import folded, is_missing, is_number, numeral, text_of
from fisherscope.io.tables.dates import is_date
from fisherscope.io.tables.names import matching_columns
from fisherscope.io.tables.records import Layout

HEAD_ROWS = 200
_JUDGED_COLUMNS = 60
_TITLES = 4
_ROW_NAME = re.compile(
    r"(?i:^|\b|_)(?i:id|name|patient|subject|participant|sample|index)$|[a-z]I[Dd]$"
)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[%‰$€£-]|°\w?|[kcmµμnd]?[gmls][23²³]?(?:/\S+)?|\S+/[kcmd]?[gmlsh][23²³]?"
    r"|units?|[kmg]?(?:hz|pa|w|wh|j|v)|min|h|hours?|days?|years?|yrs?|lbs?|ft|in|pp[mb]|usd|eur"
    r"|gbp|mmhg|bpm|kcal|deg ?[cf]?|pct|percent|count",
    re.I,
)

Row = list[str]


@dataclass(frozen=True)
class Header:
    """The cells that name the columns, None if there are none, and the rows above the data.

    `doubt` says how the names may belong to other columns than they were given to.
    """

    cells: Row | None
    rows_above_data: int
    width: int
    doubt: str | None = None


def find_header(head: Sequence[Sequence[Any]], layout: Layout, notes: list[str]) -> Header:
    """Find the header among the first rows, which go `HEAD_ROWS` past it, and note any titles."""
    header, target, content = layout.header, layout.target, layout.content
    sample = _Sample(head[(header or 1) - 1 :], layout)
    position, named = (0, True) if header else sample.locate(target, named=header != 0)
    cells = sample.rows[position]
    position += (header or 1) - 1
    flag = "; --header names the header's row." if content == "data" else "."
    above = [" ".join(filter(None, map(text_of, row))) for row in head[:position]]
    if titles := list(filter(None, above)):
        notes.append(
            f"Skipped {counted(len(titles), 'row')} above the table, from {quoted(titles[0])}{flag}"
        )
    if not named and content != "draws":
        notes.append(
            f"The table has no header, so its columns are called column_1, column_2 and so on{flag}"
        )
    if content == "texts" and named and len(cells) == 1 and not matching_columns(target, cells):
        notes.append(f"The first row, {quoted(cells[0])}, is taken for a header.")
    if content != "data":
        return Header(cells if named else None, position + named, len(cells))
    if not named:
        return Header(None, position, sample.width)
    # NumPy writes its header as a comment.
    if cells[0] == "#" and len(cells) == sample.width + 1:
        cells = cells[1:]
    cells = [cells[0].removeprefix("# "), *cells[1:]]
    cells, doubt = _lined_up(cells, sample, position + 1)
    below = [text_of(cell) for row in head[position + 1 : position + 2] for cell in row]
    if units := sample.holds_units(below):
        notes.append(f"Skipped row {position + 2}, which holds units.")
    return Header(cells, position + 1 + units, max(sample.width, len(cells)), doubt)


def _lined_up(names: Row, sample: "_Sample", number: int) -> tuple[Row, str | None]:
    """Return a name for each column. R writes none above its row names, so its header is short."""
    first, *second = ([row[j] for row in sample.body] for j in range(min(2, sample.width)))
    could_name_rows = len(set(first)) == len(first) and not _has_fractions(first)
    # Under a name such as patient there are no measurements: the last name is the missing one.
    if _ROW_NAME.search(names[0]) and second and _has_fractions(second[0]):
        could_name_rows = False
    if could_name_rows and sample.extent == sample.width == _extent(names) + 1:
        if len(names) < sample.width:
            return ["", *names], (
                f"The header is one name short, so the first column is taken for R's row names, "
                f"and {quoted(names[0])} names the second. If another name is missing, add it."
            )
        if names[0]:
            return names, (
                f"The header has no name for the last column. If the first holds R's row names, "
                f"and not {quoted(names[0])}, move the header one cell to the right."
            )
    if len(names) < sample.extent:
        widest = next(row for row in sample.body if _extent(row) == sample.extent)
        raise FileError(
            f"Row {number} names {counted(len(names), 'column')}, and the rows below it have "
            f"{sample.extent}, ending in {quoted(widest[sample.extent - 1])}. Add the missing "
            "names, or put quotation marks around cells that hold the delimiter, such as numbers "
            f"with decimal commas.{sample.layout.other_flags()}"
        )
    return names, None


def _has_fractions(cells: Row) -> bool:
    numbers = [found for found in map(numeral, cells) if found and not found.unit]
    return len(numbers) > len(cells) / 2 and any(found.value(".") % 1 for found in numbers)


def _extent(row: Row) -> int:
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


class _Sample:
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
        self.extent = max(map(_extent, self.body))
        self.usual_fill = statistics.median(sum(map(bool, row)) for row in self.body)
        half = _JUDGED_COLUMNS // 2
        judged = [j for j in range(self.width) if j < half or j >= self.width - half]
        self.valued = [j for j in judged if are_values(row[j] for row in self.body[-40:])]
        self.labels = {j: Counter[str]() for j in judged if j not in self.valued}
        # Distinct rows only, so that a repeated header does not pass for labels.
        for row in {tuple(map(folded, row)) for row in even}:
            for j, counts in self.labels.items():
                counts[row[j]] += 1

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
        if sum(map(bool, row)) <= self.usual_fill / 2 or _extent(row) > self.width:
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
        if row[0] == "" or {"chain", "draw", "iteration"} & {c.lower().strip("._") for c in row}:
            return True
        return not any(is_number(c) or c.lower().lstrip("+-") in ("inf", "nan") for c in row)
