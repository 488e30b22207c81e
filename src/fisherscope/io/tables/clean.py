"""From a table's cells to complete rows of typed columns, with every loss accounted for."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import InputError, TooLargeError
from fisherscope.core.phrases import counted, quoted
from fisherscope.io.tables import screening
from fisherscope.io.tables.cells import decimal_mark, text_of
from fisherscope.io.tables.dates import parse_dates
from fisherscope.io.tables.inference import typed_columns
from fisherscope.io.tables.limits import MAX_LEVELS, check_shape
from fisherscope.io.tables.missing_codes import suspected_codes
from fisherscope.io.tables.names import matching_columns, unique_names
from fisherscope.io.tables.records import CleanTable, Column, LeftOut, RawTable


def clean_table(
    table: RawTable | pd.DataFrame,
    *,
    target: str,
    drop: Iterable[str] = (),
    missing: Iterable[str | float] = (),
    keep: Iterable[str] = (),
    use: Iterable[str] = (),
    categorical: Iterable[str] = (),
    date_order: str | None = None,
    decimal: str | None = None,
) -> CleanTable:
    """Type the columns, leave out those that are no predictors, and drop incomplete rows.

    Names are matched despite letter case and spaces. Where several are taken, one string will do,
    with commas between them. The keywords are those of `fs.report`, and `keep`.

    Args:
        table: What `read_table` returns, or a data frame, which is left as found.
        keep: Columns that must be in the frame, whether or not they are predictors: a group, a
            time or a formula's variables. The limit on labels does not apply to them.

    Examples:
        >>> frame = pd.DataFrame(
        ...     {"ID": [1, 2, 3, 4], "Dose": ["1,5", "2", "n/a", "3"], "Cured": list("NyYY")}
        ... )
        >>> table = clean_table(frame, target="cured")
        >>> table.target, table.predictors, table.frame["Dose"].tolist(), table.rows_dropped
        ('Cured', ('Dose',), [1.5, 2.0, 3.0], 1)
    """
    keep, use, categorical = _items(keep), _items(use), _items(categorical)
    raw = _as_raw(table, [target, *keep, *use, *categorical])
    if decimal is not None:
        raw = replace(raw, decimal=decimal_mark(decimal))
    names = list(raw.frame.columns)
    if date_order is not None:
        one_of("--date-order", date_order, ("dmy", "mdy"))
    target = raw.find(target, "--target", _header_hint(raw))
    drop, kept = _find_all(drop, raw, "--drop"), _find_all(keep, raw, "Column")
    use, labels = _find_all(use, raw, "--use"), _find_all(categorical, raw, "--categorical")
    needed = {target, *kept, *use}
    if clash := [name for name in drop if name in needed]:
        raise InputError(f"Column {clash[0]!r} is needed, but --drop names it. Take it off --drop.")

    wanted = replace(raw, frame=raw.frame.drop(columns=drop)) if drop else raw
    columns = typed_columns(wanted, _missing_codes(missing), labels)
    reasons = dict.fromkeys(drop, "named by --drop")
    for name, column in columns.items():
        if name != target and name not in use and (reason := screening.why_left_out(column)):
            reasons[name] = reason
    usable = {n: c for n, c in columns.items() if n in needed or n not in reasons}
    reasons |= screening.sparse_columns(usable, needed)
    usable = {n: c for n, c in usable.items() if n in needed or n not in reasons}
    for name, column in usable.items():
        usable[name] = _final_type(column, name == target, name in kept, name in use, date_order)

    complete, dropped, warnings = screening.complete_rows(usable, target)
    rows = slice(None) if complete.all() else np.flatnonzero(complete)
    for name, column in usable.items():
        values = column.values[rows]
        if name not in reasons and values.min() == values.max():
            if name == target:
                raise _one_value(column, complete)
            reasons[name] = screening.CONSTANT + ("" if complete.all() else " used")
    usable = {n: c for n, c in usable.items() if n in (target, *kept) or n not in reasons}
    left_out = tuple(LeftOut(name, reasons[name]) for name in names if name in reasons)
    if len(usable) == 1:
        raise _no_predictors(target, left_out)
    doubts = [text for c in usable.values() for text in (*c.warnings, *suspected_codes(c))]
    return CleanTable(
        frame=pd.DataFrame({name: column.at(rows) for name, column in usable.items()}),
        target=target,
        predictors=tuple(name for name in usable if name != target and name not in reasons),
        kept=tuple(kept),
        positions=np.flatnonzero(complete),
        dropped=dropped,
        left_out=left_out,
        notes=(*raw.notes, *(note for column in usable.values() for note in column.notes)),
        warnings=(*raw.warnings, *warnings, *doubts),
    )


def _as_raw(table: Any, wanted: list[Any]) -> RawTable:
    if isinstance(table, RawTable):
        return table
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"The table is a {type(table).__name__}. Pass a pandas data frame or a file's path."
        )
    if table.empty:
        raise InputError("The data frame is empty. Pass one with rows and columns.")
    check_shape(*table.shape)
    notes: list[str] = []
    frame = table.copy(deep=False)
    frame.columns = names = unique_names(table.columns, notes)
    # A level of the index is a column if it is asked for by name.
    for level, name in enumerate(map(text_of, table.index.names)):
        if any(matching_columns(w, [name]) and not matching_columns(w, names) for w in wanted):
            frame[name] = table.index.get_level_values(level)
    return RawTable(frame, tuple(notes))


def _header_hint(raw: RawTable) -> str | None:
    if raw.has_header is False:
        return "No header was found; if there is one, pass its row as --header."
    if raw.has_header and raw.frame.shape[1] == 1:
        return "If the file has more columns than that, pass --delimiter."
    hint = "If those are not its names, pass their row as --header, or 0 for none."
    return hint if raw.has_header else None


def _items(values: Any) -> list[Any]:
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if is_several else [] if values is None else [values]


def _find_all(wanted: Any, raw: RawTable, flag: str) -> list[str]:
    found = []
    for item in _items(wanted):
        whole = not isinstance(item, str) or matching_columns(item, list(raw.frame))
        found += [raw.find(p, flag) for p in ([item] if whole else item.split(","))]
    return found


def _missing_codes(missing: Any) -> list[str]:
    """Return the codes. "-999,-99" is two of them, but "-99,9" is one number."""
    codes = [text_of(code) for code in _items(missing)]
    lists = [code for code in codes if not re.fullmatch(r"-?\d+,\d\d?", code)]
    return [*codes, *(part.strip() for code in lists for part in code.split(","))]


def _final_type(
    column: Column, is_target: bool, is_kept: bool, is_used: bool, date_order: str | None
) -> Column:
    """Return a needed column in its final type, or raise if it has none."""
    name = column.name
    if column.ambiguity is not None:
        raise column.ambiguity
    if column.kind == "other" or (is_target and column.kind == "date"):
        holds = "dates" if column.kind == "date" else "neither numbers nor labels"
        raise InputError(f"Column {name!r} holds {holds}. Choose a column of numbers or labels.")
    if column.kind == "date":
        stamps = np.append(parse_dates(name, column.levels, date_order), np.datetime64("NaT"))
        if not is_used:
            return replace(column, kind="instant", values=stamps[column.values])
        days = (stamps - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
        note = f"{name!r} is read as days since 1970."
        return Column(name, "number", days[column.values], notes=[note])
    if not (is_target or is_kept or is_used) and screening.numbers_are_codes(column):
        positions, numbers = pd.factorize(column.values, sort=True)
        note = (
            f"{name!r} is named like an identifier, so it is read as labels; --use keeps numbers."
        )
        levels = list(map(text_of, numbers))
        return replace(column, kind="label", values=positions, levels=levels, notes=[note])
    if column.kind == "label" and (is_target or not is_kept) and len(column.levels) > MAX_LEVELS:
        remedy = "Choose another target" if is_target else "Leave it out with --drop"
        raise TooLargeError(
            f"Column {name!r} has {len(column.levels):,} different labels, over the limit of "
            f"{MAX_LEVELS:,}. {remedy}, or merge its rare labels."
        )
    return column


def _one_value(target: Column, complete: np.ndarray) -> InputError:
    value = target.values[complete][0]
    if target.kind == "label":
        what = f"a single class, {quoted(target.levels[value])},"
    else:
        what = f"the single value {text_of(value)}"
    return InputError(
        f"The target {target.name!r} has {what} in the {counted(complete.sum(), 'complete row')}, "
        "so there is nothing to predict. Choose a target that varies."
    )


def _no_predictors(target: str, left_out: tuple[LeftOut, ...]) -> InputError:
    if not left_out:
        return InputError(
            f"The table has no column but the target {target!r}. If the file has more, pass "
            "--delimiter."
        )
    reasons = "; ".join(f"{quoted(item.column)} ({item.reason})" for item in left_out[:8])
    return InputError(
        f"No predictor is left. Left out: {reasons}. To use one all the same, name it with --use."
    )
