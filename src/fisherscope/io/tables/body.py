"""The rows under a header that are not data: blanks, repeated headers, totals and notes."""

import re

import numpy as np
import pandas as pd

from fisherscope.core.errors import FileError
from fisherscope.io.tables.cells import folded, is_missing, text_of
from fisherscope.io.tables.dates import is_date
from fisherscope.io.tables.header import Header
from fisherscope.io.tables.names import unique_names
from fisherscope.io.tables.numerals import numeral
from fisherscope.io.tables.phrases import counted, quoted

_TAIL_ROWS = 300
_TOTAL = re.compile(
    r"(?:grand |sub)?(?:totals?|sum|summe|gesamt|mean|average|avg|median|std\.? ?dev)"
    r"(?: ?\(.*\))?:?"
)
# Alone, these could be data: SD is also South Dakota.
_AFTER_A_TOTAL = ("sd", "std", "se", "n", "count", "min", "max")


def stray_rows(frame: pd.DataFrame, header: Header, notes: list[str]) -> np.ndarray:
    """Return a mask of the rows that are not data. Columns are numbered from 0."""
    blank = _blank_rows(frame)
    repeats = _repeated_headers(frame, header.cells)
    comments = _comment_rows(frame)
    stray = blank | repeats | comments
    footer = _footer(frame, stray) or _bare_totals(frame, stray)
    stray[list(footer)] = True
    last_data = np.flatnonzero(~stray).max(initial=0)
    if gaps := int(blank[:last_data].sum()):
        notes.append(f"Skipped {counted(gaps, 'empty row')}.")
    if repeats.any():
        notes.append(f"Skipped {counted(int(repeats.sum()), 'row')} repeating the header.")
    if comments.any():
        notes.append(f"Skipped {counted(int(comments.sum()), 'comment row')} beginning with #.")
    if footer:
        notes.append(
            f"Skipped {counted(len(footer), 'row')} of totals or notes below the data, from "
            f"{quoted(footer[min(footer)])}."
        )
    return stray


def named_columns(frame: pd.DataFrame, header: Header, notes: list[str]) -> pd.DataFrame:
    """Return `frame` under its names, without the columns that have neither name nor values."""
    if frame.empty:
        raise FileError(
            "The table has no rows of data. Pass a file with some or, if the wrong row was taken "
            "for the header, pass --header."
        )
    cells = [*(header.cells or []), *[""] * frame.shape[1]]
    used = [j for j in frame.columns if cells[j] or not _is_blank(frame[j]).all()]
    if gaps := sum(j < max(used, default=0) for j in set(frame.columns) - set(used)):
        notes.append(f"Skipped {counted(gaps, 'empty column')}.")
    frame = frame[used] if len(used) < frame.shape[1] else frame
    frame.columns = unique_names([cells[j] for j in used], notes)
    return frame


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind not in "iufbM"


def _is_blank(column: pd.Series) -> np.ndarray:
    if not _is_text(column):
        return column.isna().to_numpy()
    cells = column.to_numpy(object)
    spaces = np.fromiter((isinstance(c, str) and not c.strip() for c in cells), bool, len(cells))
    return column.isna().to_numpy() | spaces


def _mask(frame: pd.DataFrame, positions: np.ndarray) -> np.ndarray:
    mask = np.zeros(len(frame), bool)
    mask[positions] = True
    return mask


def _still_blank(frame: pd.DataFrame, columns: list[int]) -> np.ndarray:
    """Return the positions of the rows that are blank in all of `columns`."""
    positions = np.arange(len(frame))
    for j in sorted(columns, key=lambda j: _is_text(frame[j])):
        positions = positions[_is_blank(frame[j].iloc[positions])]
        if not len(positions):
            break
    return positions


def _blank_rows(frame: pd.DataFrame) -> np.ndarray:
    return _mask(frame, _still_blank(frame, list(frame.columns)))


def _comment_rows(frame: pd.DataFrame) -> np.ndarray:
    if frame.shape[1] < 2 or not _is_text(frame[0]):
        return np.zeros(len(frame), bool)
    positions = _still_blank(frame, list(frame.columns[1:]))
    hashed = [str(cell).startswith("#") for cell in frame[0].iloc[positions]]
    return _mask(frame, positions[np.array(hashed, bool)])


def _repeated_headers(frame: pd.DataFrame, names: list[str] | None) -> np.ndarray:
    worded = [
        (j, folded(name))
        for j, name in enumerate((names or [])[: frame.shape[1]])
        if not is_missing(name) and numeral(name) is None
    ]
    if not worded or not all(_is_text(frame[j]) for j, _ in worded):
        return np.zeros(len(frame), bool)
    positions = np.arange(len(frame))
    for j, name in worded:
        cells = frame[j].iloc[positions].to_numpy(object)
        same = [isinstance(cell, str) and folded(text_of(cell)) == name for cell in cells]
        positions = positions[np.array(same, bool)]
    return _mask(frame, positions)


def _ends_in_data(tail: pd.DataFrame) -> bool:
    """Settle the usual case quickly: a footer has words, and none that its column has had."""
    words = 0
    for j, dtype in tail.dtypes.items():
        if dtype.kind not in "iufbM" and len(cells := tail[j].tolist()) > 1:
            text = text_of(cells[-1])
            if not (is_missing(text) or _is_value(text)):
                if cells[-1] in cells[: len(cells) * 2 // 3]:
                    return True
                words += 1
    return not words


def _footer(frame: pd.DataFrame, stray: np.ndarray) -> dict[int, str]:
    """Return the text of each total or note at the end, by position."""
    positions = np.flatnonzero(~stray)[-_TAIL_ROWS:]
    if _ends_in_data(frame.iloc[positions, :100]):
        return {}
    rows = [list(map(text_of, row)) for row in frame.iloc[positions, :100].to_numpy(object)]
    body = rows[: max(1, len(rows) * 2 // 3)]
    if len(rows) < 3:
        return {}
    columns = [[cell for cell in cells if cell] for cells in zip(*body, strict=True)]
    valued = [sum(map(_is_value, cells[:40])) > len(cells[:40]) / 2 for cells in columns]
    known = [{folded(cell) for cell in cells} for cells in columns]
    usual_fill = float(np.median([sum(map(bool, row)) for row in body]))
    gaps = np.flatnonzero(np.diff(positions) > 1)
    last_gap = gaps[-1] if len(gaps) else len(rows)
    footer = {}
    for i in range(len(rows) - 1, len(body) - 1, -1):
        filled = [(j, cell) for j, cell in enumerate(rows[i]) if cell]
        words = [(j, folded(cell)) for j, cell in filled if not _is_value(cell)]
        words = [(j, word) for j, word in words if not is_missing(word)]
        if not words or any(word in known[j] for j, word in words):
            break
        has_values = any(valued[j] and _is_value(cell) for j, cell in filled)
        sparse = len(filled) <= max(1, usual_fill / 2)
        is_total = _TOTAL.fullmatch(words[0][1]) is not None or (
            words[0][1] in _AFTER_A_TOTAL and _TOTAL.fullmatch(folded(rows[i - 1][words[0][0]]))
        )
        is_prose = not has_values and (sparse or any(valued[j] for j, _ in words))
        is_detail = words[0][0] == filled[0][0] and (
            words[0][1].endswith(":") or (i > last_gap and len(filled) < usual_fill)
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


def _is_value(cell: str) -> bool:
    return numeral(cell) is not None or is_date(cell)
