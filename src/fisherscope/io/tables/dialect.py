"""Which character separates the cells of a text file."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from fisherscope.core.errors import FileError, InputError
from fisherscope.io.tables.numerals import is_number

_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_SAMPLE_BYTES = 2**21
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 50
_LONGEST_CELL = 2**24


@contextmanager
def long_cells() -> Iterator[None]:
    """Lift the csv module's limit of 128 kB a cell, which is shared by the whole process."""
    before = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(before)


@dataclass(frozen=True)
class Dialect:
    """A delimiter. With `aligned`, any run of spaces counts as one."""

    delimiter: str
    aligned: bool = False

    @property
    def skips_spaces(self) -> bool:
        return self.aligned or self.delimiter != " "

    def rows(self, data: bytes) -> Iterator[list[str]]:
        """Yield each row's cells."""
        lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace", newline="\n")
        if self.aligned:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.skips_spaces)
        try:
            yield from reader
        except csv.Error as error:
            raise FileError(
                f"Line {reader.line_num:,} is in a cell too long for a table ({error}). Look for "
                "a quotation mark that is never closed, or pass --delimiter."
            ) from None


def find_dialect(data: bytes, delimiter: str | None) -> Dialect:
    """Return the dialect that splits the first rows most evenly, and into the most numbers."""
    if delimiter is None and data[:4].lower() == b"sep=" and data[5:6] == b"\n":
        delimiter = data[4:5].decode()
    marks = "\t;|, " if delimiter is None else _delimiter_named(delimiter)
    dialects = [Dialect(mark) for mark in marks if mark != " "]
    if " " in marks:
        dialects += [Dialect(" ", aligned=True), Dialect(" ")]
    if len(dialects) == 1:
        return dialects[0]
    scores = {dialect: _score(dialect, data[:_SAMPLE_BYTES]) for dialect in dialects}
    most_even = max(even for even, _ in scores.values())
    if most_even == 0:
        return Dialect(",") if delimiter is None else dialects[0]
    contenders = [dialect for dialect in dialects if scores[dialect][0] >= 0.8 * most_even]
    # Spaces occur inside cells too, so they need the header's vote and no plainer rival.
    if rivals := [dialect for dialect in contenders if dialect.delimiter != " "]:
        only_comma = rivals == [Dialect(",")]
        contenders = rivals + [
            dialect
            for dialect in contenders
            if dialect not in rivals and only_comma and scores[dialect] > scores[rivals[0]]
        ]
    # Decimal commas split rows as evenly as the true delimiter does, but into fewer numbers.
    return max(contenders, key=lambda dialect: scores[dialect][::-1])


def _delimiter_named(delimiter: object) -> str:
    mark = _NAMES.get(delimiter.lower(), delimiter) if isinstance(delimiter, str) else ""
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise InputError(
            f"--delimiter {delimiter!r} is not usable. Pass one character, or one of: comma, "
            "semicolon, tab, pipe, space."
        )
    return mark


def _score(dialect: Dialect, data: bytes) -> tuple[float, float]:
    """Return how many rows have the commonest width, and the share of their text in numbers."""
    try:
        rows = [row for row in islice(dialect.rows(data), _SAMPLE_ROWS) if len(row) > 1]
    except FileError:
        return 0, 0
    if not rows:
        return 0, 0
    # Later rows count for more, so that a long preamble does not outvote a short table.
    votes: Counter[int] = Counter()
    for position, row in enumerate(rows):
        votes[len(row)] += len(rows) + position
    width = votes.most_common(1)[0][0]
    even = [row for row in rows if len(row) == width]
    cells = [cell.strip() for row in even[-20:] for cell in row[:_SAMPLE_CELLS]]
    digits = [(sum(map(str.isalnum, cell)), is_number(cell)) for cell in cells]
    in_numbers = sum(size for size, number in digits if number)
    return len(even), round(in_numbers / max(1, sum(size for size, _ in digits)), 1)
