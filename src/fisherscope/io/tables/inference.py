"""Deciding what each column holds. Text is judged once for each distinct cell."""

import math
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, first_few, listed, quoted
from fisherscope.io.tables.cells import (
    MISSING,
    MISSING_OR_CODE,
    MISSING_OR_LABEL,
    Numeral,
    folded,
    numeral,
    plain_values,
    shown_mark,
    text_of,
)
from fisherscope.io.tables.dates import is_date
from fisherscope.io.tables.records import Column, RawTable
from fisherscope.io.tables.units import FEW, on_one_scale

_INFINITIES = frozenset({"inf", "+inf", "-inf", "infinity", "-infinity", "∞", "-∞"})
_GAP_LIKE = MISSING | MISSING_OR_LABEL
_PROBES = 200
_FOOTNOTE = re.compile(r"(?<=[\d%)]) ?(?:[*†‡§]{1,4}|\[\w{1,2}\]|[ᵃᵇᶜᵈᵉ])$")


def typed_columns(
    table: RawTable, missing: Collection[str], categorical: Collection[str]
) -> dict[str, Column]:
    """Type every column. Those in `categorical` become labels, exactly as written."""
    codes = set(map(folded, missing))
    columns, texts = {}, {}
    for name, series in table.frame.items():
        is_free = name not in categorical
        if is_free and _holds_plain_numbers(series):
            columns[name] = Column(name, "number", series.to_numpy(np.float64, na_value=np.nan))
        elif is_free and (bulk := _Cells.of_numbers(series, codes, table.decimal)):
            texts[name] = bulk
        elif series.dtype.kind == "c" or (cells := _Cells.of(series, codes)) is None:
            columns[name] = Column(name, "other", np.full(len(series), -1))
        elif name in categorical or isinstance(series.dtype, pd.CategoricalDtype):
            columns[name] = cells.labels(name, cells.declared_gaps(series), as_written=not is_free)
            columns[name].declared = True
        else:
            texts[name] = cells

    numeric = {name: cells for name, cells in texts.items() if cells.are_numbers()}
    shown = shown_mark(n for cells in numeric.values() for n in cells.numerals[:_PROBES])
    # A spelling that marks gaps among the numbers marks them among the labels too.
    gaps = MISSING | {t for cells in numeric.values() for t in cells.keys if t in MISSING_OR_LABEL}
    for name, cells in texts.items():
        if name in numeric:
            columns[name] = cells.numbers(name, table.decimal or shown, table.expects_comma)
        elif cells.are_dates():
            positions = np.where(cells.present[cells.positions], cells.positions, -1)
            columns[name] = Column(name, "date", positions, cells.texts)
        else:
            columns[name] = cells.labels(name, gaps)
            if cells.words_among_numbers:
                columns[name].stray_texts = cells.words_among_numbers
                columns[name].notes.append(
                    f"{name!r} is read as labels, as it has {listed(cells.words_among_numbers)} "
                    "among its numbers; --missing makes those gaps."
                )
    coded = [n.value(table.decimal or ".") for n in map(numeral, missing) if n and not n.unit]
    return {name: _finite(columns[name], coded) for name in table.frame.columns}


def _holds_plain_numbers(series: pd.Series) -> bool:
    if series.dtype.kind in "iu" and series.notna().any():
        # Float64 would merge neighbouring identifiers of this size.
        return max(int(series.max()), -int(series.min())) <= 2**53
    return series.dtype.kind in "iuf"


def _finite(column: Column, missing: list[float]) -> Column:
    """Return `column` with gaps for its infinities, and for the user's numeric codes."""
    if column.kind == "number":
        values, infinite = column.values, np.isinf(column.values)
        if infinite.any() and column.strays is None:
            column.strays, column.stray_texts = infinite, sorted(set(map(str, values[infinite])))
        if (gaps := infinite | np.isin(values, missing) if missing else infinite).any():
            column.values = np.where(gaps, np.nan, values)
    return column


def _told_apart(series: pd.Series) -> pd.Series:
    """Respell what hashing would merge: False with 0, and a text with its part before a NUL."""
    if series.dtype != object and getattr(series.dtype, "storage", None) != "python":
        return series
    cells = series.tolist()
    kinds = set(map(type, cells))
    truths = kinds & {bool, np.bool_}
    if truths and any(kind in (int, float) or issubclass(kind, np.number) for kind in kinds):
        numbers = {c for c in cells if isinstance(c, int | float | np.number) and c == c}
        # Beside nothing but 0 and 1, they are other spellings of those.
        has_digits = any(type(c) not in truths and c in (0, 1) for c in cells if np.isscalar(c))
        spell = int if has_digits and numbers <= {0, 1} else str
        cells = [spell(cell) if type(cell) in truths else cell for cell in cells]
    elif not any("\0" in cell for cell in cells if type(cell) is str):
        return series
    return pd.Series([text_of(c) if type(c) is str else c for c in cells], dtype=object)


class _Cells:
    """A column's distinct cells. The last stands for no value, so that position -1 finds it."""

    def __init__(self, positions: np.ndarray, cells: list[object], codes: set[str]) -> None:
        self.positions, self.cells = positions, [*cells, None]
        self.texts = [text_of(cell) for cell in self.cells]
        self.keys = ["" if (key := folded(text)) in codes else key for text in self.texts]
        self.counts = np.bincount(positions % len(self.cells), minlength=len(self.cells))
        self.present = np.array([key not in _GAP_LIKE for key in self.keys])
        self.numerals: list[Numeral | None] = []
        self.unit = ""
        self.assumption: str | None = None
        self.words_among_numbers: list[str] = []
        self.bulk: np.ndarray | None = None

    @classmethod
    def of(cls, series: pd.Series, codes: set[str]) -> "_Cells | None":
        try:
            positions, cells = pd.factorize(_told_apart(series))
        except (TypeError, NotImplementedError):
            return None
        if series.dtype.kind == "m":
            cells = cells.total_seconds()
        return cls(positions, cells.tolist(), codes)

    @classmethod
    def of_numbers(cls, series: pd.Series, codes: set[str], decimal: str | None) -> "_Cells | None":
        """Return a long column of plain numbers, of which only the first are judged.

        One of those stands in for the later ones, whose values are kept in `bulk`.
        """
        if len(series) < 4 * _PROBES or isinstance(series.dtype, pd.CategoricalDtype):
            return None
        first = plain_values(series.iloc[:_PROBES].tolist(), decimal)
        if len(np.unique(first[np.isfinite(first)])) <= _PROBES / 2:
            return None
        cells = series.to_numpy(object, copy=True)
        bulk = plain_values(cells.tolist(), decimal)
        bulk[:_PROBES] = np.nan
        cells[np.isfinite(bulk)] = cells[np.isfinite(first).argmax()]
        found = cls.of(pd.Series(cells, dtype=object), codes)
        if found is None or not found.are_numbers():
            return None
        if shown_mark(found.numerals) not in (None, decimal or "."):
            return None
        found.bulk = bulk
        return found

    def _probes(self) -> list[int]:
        present = np.flatnonzero(self.present)
        return present[:: max(1, len(present) // _PROBES)].tolist()

    def _numeral(self, i: int) -> Numeral | None:
        cell = self.cells[i]
        if isinstance(cell, float):
            return Numeral(cell, cell, "") if math.isfinite(cell) else None
        if isinstance(cell, int) and abs(cell) > 2**53:
            return None
        text = self.texts[i]
        if not self.present[i]:
            return None
        return numeral(text) or (
            numeral(_FOOTNOTE.sub("", text)) if len(self.cells) > FEW else None
        )

    def are_numbers(self) -> bool:
        """Return whether the cells are numbers, but for a few strays."""
        probes = self._probes()
        if len(probes) > 50 and sum(self._numeral(i) is not None for i in probes) < len(probes) / 3:
            return False
        numerals = [self._numeral(i) if known else None for i, known in enumerate(self.present)]
        self.numerals, self.unit, self.assumption = on_one_scale(
            numerals, self.texts, self.counts * self.present
        )
        is_number = np.array([n is not None for n in self.numerals])
        is_word = self.present & ~is_number & np.array([k not in _INFINITIES for k in self.keys])
        numbers, words = self.counts[is_number].sum(), self.counts[is_word].sum()
        # "5 kg" beside "500 g" is no label or identifier either.
        quantities = [bool(n and " " in t) for n, t in zip(numerals, self.texts, strict=True)]
        if numbers > words or self.counts[quantities].sum() > words / 2 > FEW:
            self.words_among_numbers = [self.texts[i] for i in np.flatnonzero(is_word)]
        if numbers <= words:
            return False
        if words <= max(1, min(2, numbers // 20), numbers // 50):
            return True
        return is_number.sum() > FEW and (words <= numbers / 9 or is_word.sum() <= 5)

    def numbers(self, name: str, decimal: str | None, expects_comma: bool) -> Column:
        """Return the numbers, under the column's own decimal mark or else the table's."""
        written = [(t, n) for t, n in zip(self.texts, self.numerals, strict=True) if n is not None]
        mark = shown_mark(self.numerals) or decimal or _grouping_implies([t for t, _ in written])
        unsure = [(text, found) for text, found in written if found.is_ambiguous]
        values = np.array([np.nan if n is None else n.value(mark or ".") for n in self.numerals])
        by_row = values[self.positions]
        if self.bulk is not None:
            by_row = np.where(np.isfinite(self.bulk), self.bulk, by_row)
        column = Column(name, "number", by_row)
        if mark is None and unsure and (expects_comma or "," in unsure[0][0]):
            text, found = unsure[0]
            column.ambiguity = FileError(
                f"Column {name!r} has numbers such as {quoted(text)}, and nothing in the table "
                f"shows the decimal mark. Pass --decimal . to read it as {found.point:g}, or "
                f"--decimal , to read it as {found.comma:g}."
            )
        elif (i := self._least_plain(mark or ".")) is not None:
            column.notes.append(
                f"In {name!r}, {quoted(self.texts[i])} is read as {text_of(values[i])}."
            )
        if noted := [text for text, _ in written if _FOOTNOTE.search(text)]:
            column.notes.append(
                f"In {name!r}, footnote marks are ignored, as in {listed(noted, 2)}."
            )
        if self.assumption:
            column.warnings.append(
                f"In {name!r}, {self.assumption}. If that is wrong, write every cell in one unit."
            )
        if self.unit:
            column.notes.append(f"{name!r} is read as numbers, without the unit {self.unit!r}.")
        if (stray := self.present & ~np.isfinite(values)).any():
            column.strays = stray[self.positions]
            column.stray_texts = [self.texts[i] for i in np.flatnonzero(stray)]
            column.notes.append(
                f"{name!r} is read as numbers, with {counted(self.counts[stray].sum(), 'cell')} "
                f"({listed(column.stray_texts)}) as missing; --categorical reads it as labels."
            )
        return column

    def _least_plain(self, mark: str) -> int | None:
        """Return a number with the other decimal mark, or else one that is respelt, if any."""
        numbers = [(i, n) for i, n in enumerate(self.numerals) if n is not None]
        odd = (i for i, n in numbers if math.isnan(n.point if mark == "." else n.comma))
        signs = set(",' (" if mark == "." else ".,' (")
        respelt = (i for i, n in numbers if not n.unit and signs & set(self.texts[i]))
        return next(odd, next(respelt, None))

    def are_dates(self) -> bool:
        probes = self._probes()
        dated = [i for i in probes if is_date(self.texts[i])]
        return self.counts[dated].sum() > 0.7 * self.counts[probes].sum()

    def declared_gaps(self, series: pd.Series) -> Collection[str]:
        """Return the spellings that are still gaps in a column which the user calls labels."""
        if isinstance(series.dtype, pd.CategoricalDtype):
            return {""}
        # Among numbered groups, NA is what R writes for a gap.
        is_numbered = all(self._numeral(i) for i in self._probes())
        return MISSING if is_numbered else MISSING - MISSING_OR_CODE

    def labels(self, name: str, gaps: Collection[str], *, as_written: bool = False) -> Column:
        """Return labels in their commonest spellings, in an order that no spelling affects."""
        texts, keys = self.texts, self.texts if as_written else self.keys
        keys = ["" if gap in gaps else key for key, gap in zip(keys, self.keys, strict=True)]
        spelling: dict[str, str] = {}
        merged: dict[str, str] = {}
        for i in np.argsort(-self.counts, kind="stable").tolist():
            if keys[i] and spelling.setdefault(keys[i], texts[i]) != texts[i]:
                merged[texts[i]] = spelling[keys[i]]
        order = sorted(spelling)
        if all(re.fullmatch(r"-?\d+(?:\.\d+)?", key) for key in order):
            order.sort(key=float)
        level_of = {key: level for level, key in enumerate(order)}
        levels = np.array([level_of.get(key, -1) for key in keys])
        column = Column(name, "label", levels[self.positions], [spelling[key] for key in order])
        if merged:
            pairs = [f"{quoted(odd)} as {quoted(usual)}" for odd, usual in merged.items()]
            column.notes.append(
                f"In {name!r}, letter case is ignored, which reads {first_few(pairs, 3)}; "
                "--categorical keeps them apart."
            )
        if unsure := [spelling[key] for key in order if folded(key) in _GAP_LIKE]:
            column.notes.append(
                f"In {name!r}, {listed(unsure)} is read as a label; --missing makes it a gap."
            )
        lost = [
            t
            for t, key in zip(texts, self.keys, strict=True)
            if key in MISSING_OR_CODE and key in gaps
        ]
        if lost and order and all(key.isalpha() and len(key) <= len(lost[0]) for key in order):
            column.warnings.append(
                f"In {name!r}, {quoted(lost[0])} is read as missing, but looks like the other "
                "labels. If it is one, name the column with --categorical."
            )
        return column


def _grouping_implies(texts: list[str]) -> str | None:
    """Return the decimal mark of a column such as 950 and 1,250, whose own mark groups thousands.

    A writer of decimals who pads 1,250 with a zero would have padded 950 too.
    """
    if not any(re.fullmatch(r"-?[1-9]\d{1,2}", text) for text in texts):
        return None
    for grouping, decimal in (",.", ".,"):
        if any(re.fullmatch(rf"-?[1-9]\d{{0,2}}[{grouping}]\d\d0", text) for text in texts):
            return decimal
    return None
