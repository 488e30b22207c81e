"""Where a table ends: totals and notes below the data."""

import re

import numpy as np
import pandas as pd

from fisherscope.io.tables.cells import folded, is_missing, text_of
from fisherscope.io.tables.dates import is_date
from fisherscope.io.tables.numerals import is_number, numeral

_TAIL_ROWS = 300
_TOTAL = re.compile(
    r"(?:grand |sub)?(?:totals?|sum|summe|gesamt|mean|average|avg|median|std\.? ?dev)"
    r"(?: ?\(.*\))?:?"
)
# Alone, these could be data: SD is also South Dakota.
_AFTER_A_TOTAL = ("sd", "std", "se", "n", "count", "min", "max")


def footer_rows(frame: pd.DataFrame, stray: np.ndarray) -> dict[int, str]:
    """Return the text of each total or note at the end, by position. `stray` rows are ignored."""
    return _worded_footer(frame, stray) or _bare_totals(frame, stray)


def is_value(cell: str) -> bool:
    """Return whether a cell is a date or a number, with or without a unit."""
    return numeral(cell) is not None or is_date(cell)


def _ends_in_data(tail: pd.DataFrame) -> bool:
    """Settle the usual case quickly: a footer has words, and none that its column has had."""
    words = 0
    for j, dtype in tail.dtypes.items():
        if dtype.kind not in "iufbM" and len(cells := tail[j].tolist()) > 1:
            text = text_of(cells[-1])
            if not (is_missing(text) or is_number(text)):
                if cells[-1] in cells[: len(cells) * 2 // 3]:
                    return True
                words += 1
    return not words


def _worded_footer(frame: pd.DataFrame, stray: np.ndarray) -> dict[int, str]:
    positions = np.flatnonzero(~stray)[-_TAIL_ROWS:]
    if _ends_in_data(frame.iloc[positions, :100]):
        return {}
    rows = [list(map(text_of, row)) for row in frame.iloc[positions, :100].to_numpy(object)]
    body = rows[: max(1, len(rows) * 2 // 3)]
    if len(rows) < 3:
        return {}
    columns = [[cell for cell in cells if cell] for cells in zip(*body, strict=True)]
    valued = [sum(map(is_value, cells[:40])) > len(cells[:40]) / 2 for cells in columns]
    known = [{folded(cell) for cell in cells} for cells in columns]
    usual_fill = float(np.median([sum(map(bool, row)) for row in body]))
    gaps = np.flatnonzero(np.diff(positions) > 1)
    last_gap = gaps[-1] if len(gaps) else len(rows)
    footer = {}
    for i in range(len(rows) - 1, len(body) - 1, -1):
        filled = [(j, cell) for j, cell in enumerate(rows[i]) if cell]
        # Alone in its row, "60 rows" or a date is a note, not a quantity.
        counts_as_value = is_number if len(filled) == 1 else is_value
        words = [(j, folded(cell)) for j, cell in filled if not counts_as_value(cell)]
        words = [(j, word) for j, word in words if not is_missing(word)]
        if not words or any(word in known[j] for j, word in words):
            break
        has_values = any(valued[j] and counts_as_value(cell) for j, cell in filled)
        sparse = len(filled) <= max(1, usual_fill / 2)
        is_total = _TOTAL.fullmatch(words[0][1]) is not None or (
            words[0][1] in _AFTER_A_TOTAL and _TOTAL.fullmatch(folded(rows[i - 1][words[0][0]]))
        )
        is_prose = not has_values and (sparse or any(valued[j] for j, _ in words))
        is_detail = words[0][0] == filled[0][0] and (
            words[0][1].endswith(":")
            or ((i > last_gap or valued[words[0][0]]) and len(filled) < usual_fill)
        )
        is_sentence = len(words) > max(2, len(filled) / 2) and (
            sum(valued[j] for j, _ in words) > sum(valued[j] for j, _ in filled) / 2
        )
        if not (is_total or is_prose or is_detail or is_sentence):
            break
        footer[int(positions[i])] = " ".join(cell for _, cell in filled)
    return footer


def _bare_totals(frame: pd.DataFrame, stray: np.ndarray) -> dict[int, str]:
    """Return a last row that has no label, but whose numbers add up their columns."""
    positions = np.flatnonzero(~stray)
    if len(positions) < 6:
        return {}
    last, totals = positions[-1], []
    for j in frame.columns[:100]:
        if frame[j].dtype.kind in "iuf" and np.isfinite(total := frame[j].iloc[last]):
            with np.errstate(all="ignore"):
                if not total or not abs(np.nansum(frame[j].to_numpy()[:last]) / total - 1) < 1e-9:
                    return {}
            totals.append(text_of(total))
    return {int(last): " ".join(totals)} if len(totals) > 1 else {}
