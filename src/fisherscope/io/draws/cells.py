"""The rows of a text file of numbers, read strictly: a draw is never skipped or filled in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fisherscope.core.errors import FileError
from fisherscope.io.tables.dialect import Dialect, find_dialect
from fisherscope.io.tables.encoding import as_utf8
from fisherscope.io.tables.numerals import numeral, shown_mark

# A spreadsheet's #N/A, #DIV/0! or ### in the first column is a bad cell, not a comment.
_COMMENT = re.compile(rb'[ \t"]*#(?!N/A|[A-Z][A-Z/0]*[!?]|#+"?[,;\t])')


@dataclass(frozen=True)
class Text:
    """A file split into comments and lines of data, each under its line number.

    Attributes:
        complete: Whether the last line of data ends with a line break.
    """

    comments: dict[int, str]
    lines: dict[int, bytes]
    complete: bool
    dialect: Dialect

    @classmethod
    def of(cls, data: bytes, notes: list[str]) -> "Text":
        every = as_utf8(data, None, notes).split(b"\n")
        comments, lines = {}, {}
        for number, line in enumerate(every, 1):
            if _COMMENT.match(line):
                comments[number] = line.decode(errors="replace").strip('#" \t,;')
            elif line.strip(b' \t,;"\x1a') and not (number == 1 and line.startswith(b"sep=")):
                lines[number] = line
        if not lines:
            raise FileError("It has no rows of data. Check that the sampler finished.")
        head = b"\n".join(list(lines.values())[:50]) + b"\n"
        return cls(comments, lines, len(every) not in lines, find_dialect(head, None))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each line's number and cells, less the empty cells that end it."""
        rows = self.dialect.rows(b"\n".join(self.lines.values()) + b"\n")
        for number in self.lines:
            row = [cell.strip() for cell in next(rows, [])]
            while row and not row[-1]:
                row.pop()
            yield number, row

    def plain_numbers(self, chosen: list[int], width: int, columns: list[int]) -> np.ndarray | None:
        """Return some lines' columns by NumPy's parser, or None if a cell needs judgement."""
        mark = self.dialect.delimiter
        lines, byte = [self.lines[number].strip(b" ") for number in chosen], mark.encode()
        if any(x.count(byte) != width - 1 or x.endswith(byte) or b'"' in x for x in lines):
            return None
        try:
            return np.loadtxt(lines, delimiter=mark, usecols=columns, comments=None, ndmin=2)
        except ValueError:
            return None


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        found = numeral(cell)
        return found is not None and not found.unit
    return True


def numbers(rows: dict[int, list[str]]) -> np.ndarray:
    """Return cells as floats, with a decimal comma if that is what they show."""
    try:
        return np.array(list(rows.values()), dtype=np.float64)
    except ValueError:
        for number, row in rows.items():
            for cell in row:
                if not is_number(cell):
                    found = repr(cell[:40]) if cell else "an empty cell"
                    raise FileError(
                        f"Line {number} has {found} where a number belongs. Correct it, or choose "
                        "the columns of numbers with --variable."
                    ) from None
    cells = [cell for row in rows.values() for cell in row]
    readings = [numeral(cell) for cell in cells]
    mark = shown_mark(readings)
    if mark is None and any("," in cell for cell in cells):
        raise FileError(
            "Its commas may be decimal marks or separate thousands. Save it with decimal points."
        )
    pairs = zip(cells, readings, strict=True)
    values = [float(cell) if found is None else found.value(mark or ".") for cell, found in pairs]
    return np.reshape(values, (len(rows), -1))
