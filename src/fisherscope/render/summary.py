"""A titled table with notes, as plain text and as HTML. Every cell is text, never markup."""

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

_WIDTH = 96


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@dataclass(frozen=True)
class Summary:
    """What a result shows. The first `text_columns` columns align left, and the rest right."""

    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    text_columns: int = 1

    def text(self) -> str:
        lines = [printable(self.title)]
        if self.rows:
            table = [[printable(cell) for cell in row] for row in (self.columns, *self.rows)]
            widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
            table.insert(1, ["-" * width for width in widths])
            lines += [self._aligned(row, widths) for row in table]
        for remark in self._remarks():
            lines += textwrap.wrap(printable(remark), _WIDTH, subsequent_indent="  ")
        return "\n".join(lines)

    def html(self) -> str:
        def cells(tag: str, row: Sequence[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in row) + "</tr>"

        body = "".join(cells("td", row) for row in self.rows)
        table = f"<table><thead>{cells('th', self.columns)}</thead><tbody>{body}</tbody></table>"
        remarks = "".join(f"<p>{html.escape(remark)}</p>" for remark in self._remarks())
        return f"<div><b>{html.escape(self.title)}</b>{table if body else ''}{remarks}</div>"

    def _remarks(self) -> list[str]:
        return [*self.notes, *(f"Warning: {warning}" for warning in self.warnings)]

    def _aligned(self, row: Sequence[str], widths: Sequence[int]) -> str:
        cells = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if index < self.text_columns else padding + cell)
        return ("  " + "  ".join(cells)).rstrip()
