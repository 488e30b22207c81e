"""What a table loses: columns that make no predictor, and rows with gaps."""

import re
from collections.abc import Collection

import numpy as np

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import counted, listed
from fisherscope.io.tables.records import Column, DroppedRows

_DATE_NAME = re.compile(r"\b(?:date|datum|fecha|datetime|timestamp|dob|created|updated|epoch)\b")
_TIME_NAME = re.compile(r"\b(?:time|day|ts|at|when)\b")
_IDENTIFIER = re.compile(r"^id\b|\b(?:id|uuid|guid|identifier)$|^unnamed [01]$")
_PERHAPS_IDENTIFIER = re.compile(r"\b(?:number|no|nr|num|key|code)$|^(?:index|idx|row|obs|)$")
_FEW_LEVELS = 20
CONSTANT = "constant: the same value in every row"
# A column with fewer gaps than this share is worth the rows that it costs.
_SPARSE = 0.2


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
    if _numbers_are_dates(words, values):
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
        if column.stray_texts:
            return (
                f"numbers mixed with {listed(column.stray_texts)}: correct those cells, or make "
                "them gaps with --missing"
            )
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


def _numbers_are_dates(words: str, values: np.ndarray) -> bool:
    """Return whether a column holds serial days, 20240131 or Unix times, and is named so."""
    named = _DATE_NAME.search(words)
    if not (named or _TIME_NAME.search(words)):
        return False
    low, high = values.min(), values.max()
    if low >= 18_000_101 and high <= 21_991_231:
        return bool(np.all((values % 1 == 0) & (values % 100 <= 31) & (values % 10_000 <= 1231)))
    if any(low >= 6e8 * unit and high <= 4e9 * unit for unit in (1, 1e3, 1e6, 1e9)):
        return True
    return bool(named) and low >= 3_000 and high <= 80_000


def sparse_columns(columns: dict[str, Column], needed: Collection[str]) -> dict[str, str]:
    """Return the sparse columns to leave out, emptiest first, until half the rows are complete."""
    absent = {name: column.absent() for name, column in columns.items()}
    possible = ~np.any([absent[name] for name in needed], axis=0)
    gaps = {name: mask[possible] for name, mask in absent.items() if mask.any()}
    rows = int(possible.sum())
    gaps_in_row = sum(gaps.values(), start=np.zeros(rows, int))
    reasons = {}
    for name in sorted(gaps, key=lambda name: -gaps[name].sum()):
        count = int(gaps[name].sum())
        if (gaps_in_row == 0).sum() >= rows / 2 or count < _SPARSE * rows:
            break
        gaps_in_row -= gaps[name]
        reasons[name] = (
            f"too sparse: {count:,} of {rows:,} values are missing, and with it most rows would "
            "be incomplete"
        )
    return reasons


def complete_rows(
    columns: dict[str, Column], target: str
) -> tuple[np.ndarray, tuple[DroppedRows, ...], list[str]]:
    """Return a mask of the rows with every value, why the others go, and a warning if many do."""
    complete = np.ones(len(columns[target].values), bool)
    dropped, gaps = [], {}
    for name in sorted(columns, key=lambda name: name != target):
        column, absent = columns[name], columns[name].absent()
        if not absent.any():
            continue
        gaps[name] = int(absent.sum())
        causes = [(absent, f"missing {'the target ' if name == target else ''}{name!r}")]
        if column.strays is not None:
            reason = f"not a finite number in {name!r}: {listed(column.stray_texts)}"
            causes.insert(0, (column.strays, reason))
        for mask, reason in causes:
            if rows := int((mask & complete).sum()):
                dropped.append(DroppedRows(rows, reason))
                complete &= ~mask
    if gaps.get(target) == len(complete):
        raise InputError(f"The target {target!r} has no values. Choose another with --target.")
    used = int(complete.sum())
    if used >= 0.8 * len(complete):
        return complete, tuple(dropped), []
    emptiest = sorted(gaps, key=lambda name: -gaps[name])[:4]
    account = (
        f"{counted(len(complete) - used, 'row')} of {len(complete):,} lack a value. The most gaps "
        f"are in {', '.join(f'{name!r} ({gaps[name]:,})' for name in emptiest)}; --drop leaves "
        "out a predictor and keeps its rows."
    )
    if used < 2:
        raise InputError(f"Too few rows are complete: {account}")
    return complete, tuple(dropped), [f"The rows used may not be typical: {account}"]
