"""Columns that make no predictor: identifiers, constants, free text, dates and empty ones."""

import re

import numpy as np

from fisherscope.io.tables.columns import Column
from fisherscope.io.tables.dates import numbers_are_dates

_IDENTIFIER = re.compile(r"^id\b|\b(?:id|uuid|guid|identifier)$|^unnamed [01]$")
_PERHAPS_IDENTIFIER = re.compile(r"\b(?:number|no|nr|num|key|code)$|^(?:index|idx|row|obs|)$")
_FEW_LEVELS = 20
CONSTANT = "constant: the same value in every row"


def words_of(name: str) -> str:
    """Return "passenger id" for PassengerId or passenger_id."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def why_left_out(column: Column) -> str | None:
    """Return why a column is not a predictor, or None if it is one."""
    if column.kind == "other":
        return "holds neither numbers nor labels"
    absent = column.absent()
    gaps, rows = int(absent.sum()), len(absent)
    if gaps == rows:
        return "empty"
    if gaps > rows / 2:
        return f"mostly empty: {gaps:,} of {rows:,} values are missing"
    values = column.values[~absent] if gaps else column.values
    if values.min() == values.max():
        return CONSTANT
    if column.kind == "date":
        return "dates or times"
    if column.kind == "label":
        return _why_not_labels(column, len(values))
    words = words_of(column.name)
    if numbers_are_dates(words, values):
        return "dates or times, stored as numbers"
    return _why_not_numbers(words, values)


def numbers_are_codes(column: Column) -> bool:
    """Return whether a usable numeric column is named like site_id, so that it has no order."""
    if column.kind != "number" or not _IDENTIFIER.search(words_of(column.name)):
        return False
    return _are_whole(column.values[~column.absent()])


def _are_whole(values: np.ndarray) -> bool:
    return all((part == np.floor(part)).all() for part in (values[:100], values))


def _why_not_labels(column: Column, rows: int) -> str | None:
    distinct = len(column.levels)
    shown = f"{distinct:,} different values in {rows:,} rows"
    sample = column.levels[:: max(1, distinct // 200)]
    wordy = sum(level.count(" ") + 1 for level in sample) >= 4 * len(sample)
    if distinct == rows > 2 or distinct > max(rows / 2, 8):
        return f"{'free text' if wordy else 'an identifier'}: {shown}"
    if column.declared or distinct <= _FEW_LEVELS:
        return None
    if wordy and distinct > rows / 10:
        return f"free text: {shown}"
    if _IDENTIFIER.search(words_of(column.name)):
        return f"an identifier, by its name: {shown}"
    return None


def _why_not_numbers(words: str, values: np.ndarray) -> str | None:
    if not _are_whole(values):
        return None
    rows, low, high = len(values), values.min(), values.max()
    named, hinted = _IDENTIFIER.search(words), _PERHAPS_IDENTIFIER.search(words)
    # Chance leaves repeats among this many whole numbers in so short a range.
    counts_rows = rows >= 10 and rows <= high - low + 1 <= (2 * rows if rows >= 50 else rows)
    if not (named or hinted or counts_rows):
        return None
    distinct = len(np.unique(values))
    if counts_rows and distinct == rows and not (low >= 1500 and high <= 2200 and "year" in words):
        return "an identifier: it numbers the rows"
    least = min(_FEW_LEVELS, rows / 2) if named else min(max(_FEW_LEVELS, rows / 4), rows - 1)
    if (named or hinted) and distinct > least:
        return f"an identifier, by its name: {distinct:,} different values in {rows:,} rows"
    return None
