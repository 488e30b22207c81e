"""The rows under a header that are not data: blanks, repeated headers, totals and notes."""

import numpy as np
import pandas as pd

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, quoted
from fisherscope.io.tables.cells import folded, is_missing, text_of
from fisherscope.io.tables.footer import footer_rows, is_value
from fisherscope.io.tables.header import Header
from fisherscope.io.tables.names import unique_names
from fisherscope.io.tables.numerals import is_number, numeral


def stray_rows(frame: pd.DataFrame, header: Header, notes: list[str]) -> np.ndarray:
    """Return a mask of the rows that are not data. Columns are numbered from 0."""
    blank = _blank_rows(frame)
    repeats = _repeated_headers(frame, header.cells)
    comments = _comment_rows(frame)
    repeats |= _repeated_titles(frame, repeats, blank)
    stray = blank | repeats | comments
    footer = footer_rows(frame, stray)
    stray[list(footer)] = True
    _refuse_second_table(frame, header, blank, stray)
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
    numbered = [f"column_{place + 1}" for place in range(len(used))]
    frame.columns = unique_names([cells[j] for j in used] if header.cells else numbered, notes)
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


def _repeated_titles(frame: pd.DataFrame, repeats: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """Return the lone words just above each repeated header, as pasted exports have them."""
    titles = np.zeros(len(frame), bool)
    if repeats.any() and frame.shape[1] > 1:
        lone = _mask(frame, _still_blank(frame, list(frame.columns[1:])))
        for position in np.flatnonzero(repeats):
            while (position := position - 1) >= 0 and lone[position]:
                titles[position] = not (
                    blank[position] or is_value(text_of(frame.iat[position, 0]))
                )
    return titles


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
