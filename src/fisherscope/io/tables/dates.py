"""Dates and times in their usual spellings."""

import re
import warnings

import numpy as np
import pandas as pd
from dateutil import parser

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import quoted

_DAY_AND_MONTH = re.compile(r"(?:^|\D )([0-2]?\d|3[01])[-/.] ?([0-2]?\d|3[01])[-/.] ?\d\d")
_MONTH = re.compile(
    r"(?<![a-z])(jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
    r"(?:uary?|ruary?|ch|z|il|[eiy]|ust|t|tember|ober|ember)?(?![a-z])"
)
_GERMAN = {"mär": "mar", "mai": "may", "okt": "oct", "dez": "dec"}
_NUMERIC = re.compile(r"\d[-/.] ?\d\d?[-/.] ?\d\d|\d{4}[-/.]\d\d?[-/.]\d|\d:\d\d|\d{8}t")
# Months, quarters, weeks and durations, of which dateutil knows only some.
_PERIOD = re.compile(r"[12]\d{3}([-/](0\d|1[012])|[- ]?[qw]\d\d?|年.+)|\d\d?/[12]\d{3}|\d\d:\d\d")


def _parsable(text: str) -> str | None:
    """dateutil would also take 12, 5a, 10-14 or May, so a date must show more than that."""
    text, months = _MONTH.subn(lambda month: _GERMAN.get(month[1], month[1]), text[:80].lower())
    is_named = months and re.search(r"(?<!\d)(\d\d?|\d{4})(?!\d)", text)
    return text.upper() if is_named or _NUMERIC.search(text) or _PERIOD.fullmatch(text) else None


def is_date(text: str) -> bool:
    if len(text) >= 64 or (date := _parsable(text)) is None:
        return False
    try:
        return bool(_PERIOD.fullmatch(date.lower()) or parser.parse(date, ignoretz=True))
    except (ValueError, ArithmeticError):
        return False


def parse_dates(column: str, texts: list[str], date_order: str | None) -> np.ndarray:
    """Return datetime64 values, in UTC where a zone is given, with NaT for what is no date."""
    numeric = list(filter(None, map(_DAY_AND_MONTH.search, texts)))
    day_first = _day_comes_first(column, numeric, date_order)
    cells = pd.Series(map(_parsable, texts), dtype=object)
    year_first = cells.str.match(r"\d{4}", na=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stamps = _stamps(cells.where(year_first), format="ISO8601")
        # Only the day-and-month spellings may see `dayfirst`: it would also swap 2024/01/02.
        for chosen, first in ((year_first.to_numpy(), False), (~year_first.to_numpy(), day_first)):
            left = chosen & np.isnat(stamps)
            stamps[left] = _stamps(cells[left], format="mixed", dayfirst=first)
    return stamps


def _stamps(cells: pd.Series, **spelling: object) -> np.ndarray:
    stamps = pd.to_datetime(cells, errors="coerce", utc=True, **spelling)
    return stamps.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)


def _day_comes_first(column: str, dates: list[re.Match[str]], date_order: str | None) -> bool:
    days_first = [date.string for date in dates if int(date[1]) > 12]
    months_first = [date.string for date in dates if int(date[2]) > 12]
    against = {"dmy": months_first, "mdy": days_first, None: days_first and months_first}
    if clash := against[date_order]:
        raise InputError(
            f"Column {column!r} has the date {quoted(clash[0])}, whose day and month are in "
            f"another order than {'--date-order says' if date_order else 'those of other rows'}. "
            "Write every date as 2024-01-31."
        )
    if date_order or days_first or months_first:
        return date_order == "dmy" or bool(days_first)
    for date in dates:
        if int(date[1]) != int(date[2]) and "." not in date[0]:
            raise InputError(
                f"Column {column!r} has dates such as {quoted(date.string)}, in which the day or "
                "the month could come first. Pass --date-order dmy or --date-order mdy."
            )
    return True
