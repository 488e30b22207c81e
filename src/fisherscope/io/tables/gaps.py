"""What missing values cost: rows or, where that would be most of them, columns."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import counted, listed
from fisherscope.io.tables.columns import Column
from fisherscope.io.tables.records import DroppedRows

# A column with fewer gaps than this share is worth the rows that it costs.
_SPARSE = 0.2
_USUAL_CODES = (-99999, -9999, -999, -99, 999, 9999, 99999)


def costly_columns(columns: dict[str, Column], needed: Collection[str]) -> dict[str, str]:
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


def suspected_codes(columns: Iterable[Column]) -> Iterator[str]:
    """Yield a warning for each extreme such as -999 that lies far from the other values."""
    for column in columns:
        if column.kind != "number":
            continue
        for code in (np.nanmin(column.values), np.nanmax(column.values)):
            if code not in _USUAL_CODES:
                continue
            others = column.values[(column.values != code) & ~column.absent()]
            if len(others) and np.abs(others - code).min() > _clearance(others, code):
                yield (
                    f"{column.name!r} has {counted((column.values == code).sum(), 'value')} of "
                    f"{code:g}, far from the rest. If that means missing, pass --missing={code:g}."
                )


def _clearance(others: np.ndarray, code: float) -> float:
    # Among positive values, a negative code stands out however wide they spread.
    return 0 if code < 0 <= others.min() else np.ptp(others)
