"""A report's predictions as a file that is safe to open in a spreadsheet."""

import csv
import re
from pathlib import Path
from typing import TYPE_CHECKING

from fisherscope.core.phrases import counted, quoted
from fisherscope.render.summary import printable

if TYPE_CHECKING:
    import pandas as pd

_RETYPED = re.compile(r"0\d+|\d+(?:[-/:eE]\d+)+")


def spreadsheet(table: "pd.DataFrame", path: Path) -> bytes:
    """Return CSV or TSV in which no label is a formula."""

    def inert(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@＝＋－＠"))
        return f"'{cell}" if is_formula else cell

    labels = {
        name: table[name].map(inert) for name in table.select_dtypes(exclude=["number", "bool"])
    }
    # Quoted, a label stays in one cell even where the spreadsheet splits at semicolons.
    text = table.assign(**labels).to_csv(
        sep="\t" if path.suffix.lower() == ".tsv" else ",",
        quoting=csv.QUOTE_NONNUMERIC,
        lineterminator="\n",
    )
    # Without its mark, Excel would not take the file for UTF-8.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")


def receipt(table: "pd.DataFrame", path: Path) -> str:
    """Say what was written, and what the reader made of the new rows."""
    reasons = table["reason"][table["reason"] != ""]
    made = counted(len(table) - len(reasons), "prediction")
    lines = [f"Wrote {path}: {made} by {table.attrs['model']}."]
    if len(reasons):
        rest = counted(len(reasons), "more row")
        lines.append(f"For {rest} it gives only a reason, such as: {reasons.iloc[0]}.")
    labels = (label for label in table["prediction"].unique() if isinstance(label, str))
    # An apostrophe would keep these too, but would change them for every other reader.
    if retyped := next(filter(_RETYPED.fullmatch, labels), None):
        lines.append(
            f"A spreadsheet takes a label such as {quoted(retyped)} for a number or a date, unless "
            "its column is imported as text."
        )
    lines += [f"New rows: {note}" for note in table.attrs.get("notes", ())]
    return "\n".join(map(printable, lines))
