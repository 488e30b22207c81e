"""Where a table of data, draws or texts begins: its header, below any titles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, quoted
from fisherscope.io.tables.cells import text_of
from fisherscope.io.tables.first_rows import FirstRows, Row, extent, has_fractions, unlabelled
from fisherscope.io.tables.names import matching_columns
from fisherscope.io.tables.records import Layout

HEAD_ROWS = 200
_ROW_NAME = re.compile(
    r"(?i:^|\b|_)(?i:id|name|patient|subject|participant|sample|index)$|[a-z]I[Dd]$"
)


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
    sample = FirstRows(head[(header or 1) - 1 :], layout)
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
    cells = unlabelled(cells, sample.width)
    cells, doubt = _lined_up(cells, sample, position + 1)
    below = [text_of(cell) for row in head[position + 1 : position + 2] for cell in row]
    if units := sample.holds_units(below):
        notes.append(f"Skipped row {position + 2}, which holds units.")
    return Header(cells, position + 1 + units, max(sample.width, len(cells)), doubt)


def _lined_up(names: Row, sample: FirstRows, number: int) -> tuple[Row, str | None]:
    """Return a name for each column. R writes none above its row names, so its header is short."""
    first, *second = ([row[j] for row in sample.body] for j in range(min(2, sample.width)))
    could_name_rows = len(set(first)) == len(first) and not has_fractions(first)
    # Under a name such as patient there are no measurements: the last name is the missing one.
    if _ROW_NAME.search(names[0]) and second and has_fractions(second[0]):
        could_name_rows = False
    if could_name_rows and sample.extent == sample.width == extent(names) + 1:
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
        widest = next(row for row in sample.body if extent(row) == sample.extent)
        raise FileError(
            f"Row {number} names {counted(len(names), 'column')}, and the rows below it have "
            f"{sample.extent}, ending in {quoted(widest[sample.extent - 1])}. Add the missing "
            "names, or put quotation marks around cells that hold the delimiter, such as numbers "
            f"with decimal commas.{sample.layout.other_flags()}"
        )
    return names, None
