"""The rows under a header that are not data: blanks, repeated headers, totals and notes."""

import re

import numpy as np
import pandas as pd

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, quoted
from fisherscope.io.tables.cells import folded, is_missing, is_number, numeral, text_of
from fisherscope.io.tables.first_rows import are_values, is_value
from fisherscope.io.tables.header import Header
from fisherscope.io.tables.names import unique_names
from fisherscope.io.tables.records import Layout

_TAIL_ROWS = 300
_TOTAL = re.compile(
    r"(?:grand |sub)?(?:totals?|sum|summe|gesamt|mean|average|avg|median|std\.? ?dev)"
    r"(?: ?\(.*\))?:?"
)
# Alone, these could be data: SD is also South Dakota.
_AFTER_A_TOTAL = ("sd", "std", "se", "n", "count", "min", "max")


def stray_rows(frame: pd.DataFrame, header: Header, layout: Layout, notes: list[str]) -> np.ndarray:
    """Return a mask of the rows that are not data. Columns are numbered from 0."""
    lone = _blank_in(frame.iloc[:, 1:])
    blank = lone.copy()
    blank[lone] = _blank_in(frame.iloc[lone, :1])
    repeats = _repeated_headers(frame, header.cells)
    comments, footer = np.zeros(len(frame), bool), {}
    # Notes are told from data by their words, and a text can be any words.
    if layout.content == "data":
        if frame.shape[1] > 1:
            comments[lone] = [str(cell).startswith("#") for cell in frame[0][lone]]
            # Pasted exports repeat their titles too, just above each header.
            for row in np.flatnonzero(repeats):
                while (row := row - 1) >= 0 and lone[row]:
                    repeats[row] = not (blank[row] or is_value(text_of(frame.iat[row, 0])))
        kept = np.flatnonzero(~(blank | repeats | comments))
        footer = _worded_footer(frame, kept[-_TAIL_ROWS:]) or _bare_totals(frame, kept)
    stray = blank | repeats | comments
    stray[list(footer)] = True
    if layout.content == "data":
        _refuse_second_table(frame, header, blank, stray)
    # Many empty rows, or those above a footer, only space the table out.
    if layout.keeps_gaps and not footer and blank.sum() <= max(2, len(frame) / 3):
        stray, blank = stray & ~blank, np.zeros_like(blank)
    last_data = np.flatnonzero(~stray).max(initial=0)
    if gaps := int(blank[:last_data].sum()):
        notes.append(f"Skipped {counted(gaps, 'empty row')}.")
    if repeats.any():
        notes.append(f"Skipped {counted(int(repeats.sum()), 'row')} repeating the title or header.")
    if comments.any():
        notes.append(f"Skipped {counted(int(comments.sum()), 'comment row')} beginning with #.")
    if footer:
        notes.append(
            f"Skipped {counted(len(footer), 'row')} of totals or notes below the data, from "
            f"{quoted(footer[min(footer)])}."
        )
    return stray


def named_columns(
    frame: pd.DataFrame, header: Header, layout: Layout, notes: list[str]
) -> pd.DataFrame:
    """Return `frame` under its names, without the columns that have neither name nor values."""
    if frame.empty:
        raise FileError(
            f"The table has no rows. Pass a file with some.{layout.other_flags('header')}"
        )
    cells = [*(header.cells or []), *[""] * frame.shape[1]]
    used = [j for j in frame.columns if cells[j] or not _blank_in(frame[[j]]).all()]
    if gaps := sum(j < max(used, default=0) for j in set(frame.columns) - set(used)):
        notes.append(f"Skipped {counted(gaps, 'empty column')}.")
    frame = frame[used] if len(used) < frame.shape[1] else frame
    numbered = [f"column_{place + 1}" for place in range(len(used))]
    frame.columns = unique_names([cells[j] for j in used] if header.cells else numbered, notes)
    return frame


def _is_text(dtype: np.dtype) -> bool:
    return dtype.kind not in "iufbM"


def _blank_in(frame: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows with nothing in any column. Numbers rule most out quickly."""
    blank = np.ones(len(frame), bool)
    for j, dtype in sorted(frame.dtypes.items(), key=lambda item: _is_text(item[1])):
        cells = frame[j][blank]
        spaces = [isinstance(c, str) and not c.strip() for c in cells] if _is_text(dtype) else False
        blank[blank] = cells.isna().to_numpy() | np.array(spaces, bool)
        if not blank.any():
            break
    return blank


def _repeated_headers(frame: pd.DataFrame, names: list[str] | None) -> np.ndarray:
    named = enumerate((names or [])[: frame.shape[1]])
    worded = {j: folded(name) for j, name in named if not is_missing(name) and not numeral(name)}
    same = np.full(len(frame), bool(worded) and all(_is_text(frame[j].dtype) for j in worded))
    for j, name in worded.items():
        cells, longest = frame[j][same].tolist(), len(name) + 20
        same[same] = [len(str(c)) < longest and folded(text_of(c)) == name for c in cells]
    return same


def _refuse_second_table(
    frame: pd.DataFrame, header: Header, blank: np.ndarray, stray: np.ndarray
) -> None:
    """Refuse words across the numeric columns after a gap, with numbers below them."""
    after_gap = np.flatnonzero(blank[1:-2] & ~stray[:-3] & ~stray[2:-1] & ~stray[3:]) + 2
    for position in after_gap[:20]:
        before, row, after = (
            list(map(text_of, frame.iloc[position + step, :100])) for step in (-2, 0, 1)
        )
        between = [
            cell
            for above, cell, below in zip(before, row, after, strict=True)
            if is_number(above) and is_number(below)
        ]
        if len(between) > 1 and not any(is_missing(cell) or is_value(cell) for cell in between):
            number = header.rows_above_data + position + 1
            raise FileError(
                f"A second table begins at row {number:,}, with {quoted(between[0])}. Pass "
                f"--header {number} to read it, or remove it to read the first."
            )


def _worded_footer(frame: pd.DataFrame, positions: np.ndarray) -> dict[int, str]:
    """Return the text of each total or note among the last rows, by position."""
    tail = frame.iloc[positions, :100]
    # The usual case, quickly: a footer has words, and none that its column has had.
    texts = [tail[j].tolist() for j, dtype in tail.dtypes.items() if _is_text(dtype) and len(tail)]
    worded = [c for c in texts if not (is_missing(text := text_of(c[-1])) or is_number(text))]
    if len(tail) < 3 or not worded or any(c[-1] in c[: len(c) * 2 // 3] for c in worded):
        return {}
    rows = [list(map(text_of, row)) for row in tail.to_numpy(object)]
    body = rows[: len(rows) * 2 // 3]
    columns = [[cell for cell in cells if cell] for cells in zip(*body, strict=True)]
    valued = [are_values(cells[:40]) for cells in columns]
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


def _bare_totals(frame: pd.DataFrame, positions: np.ndarray) -> dict[int, str]:
    """Return a last row that has no label, but whose numbers add up their columns."""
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
