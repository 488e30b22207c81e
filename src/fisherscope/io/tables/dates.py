"""Dates and times in their usual spellings."""

import re
import warnings

import numpy as np
import pandas as pd

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import quoted

_MONTH = (
    r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
    r"(?:uary?|ruary?|ch|z|il|[eiy]|ust|t|tember|ober|ember)?\.?"
)
_DAY = r"(?:[0-2]?\d|3[01])"
_YEAR = r"(?:1[5-9]|2[01])\d\d"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]\.?m\.?)?"
_ZONE = r" ?(?:z|[a-z]{3,4})? ?(?:[+-]\d\d(?::?\d\d)?)?"
_DAY_AND_MONTH = rf"(?P<first>{_DAY})[-/.] ?(?P<second>{_DAY})[-/.] ?(?:{_YEAR}|\d\d)"
_CALENDAR = "|".join(
    [
        rf"{_YEAR}[-/.][01]?\d[-/.]{_DAY}",
        _DAY_AND_MONTH,
        rf"{_DAY}(?:st|nd|rd|th|\.)?[-/ ]?(?:of )?{_MONTH}(?:[-/, ]*(?:{_YEAR}|\d\d))?",
        rf"{_MONTH}[-/ ]{_DAY}(?:st|nd|rd|th)?(?:[-/, ]+(?:{_CLOCK}{_ZONE} )?(?:{_YEAR}|\d\d))?",
        rf"{_MONTH}[-/, ]*{_YEAR}|{_YEAR}[-/ ]{_MONTH}(?:[-/ ]{_DAY})?",
        rf"{_YEAR}[-/](?:0\d|1[0-2])|[01]?\d/{_YEAR}|{_YEAR}[- ]?(?:q[1-4]|w[0-5]\d)",
        rf"{_YEAR}年\d\d?月(?:\d\d?日)?|{_YEAR}\d{{4}}t\d{{4,6}}z?",
    ]
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DATE = re.compile(rf"{_WEEKDAY}(?:{_CALENDAR})(?:(?:t|,? |, at ){_CLOCK}{_ZONE})?|{_CLOCK}", re.I)
_DATE_NAME = re.compile(r"\b(?:date|datum|fecha|datetime|timestamp|dob|created|updated|epoch)\b")
_TIME_NAME = re.compile(r"\b(?:time|day|ts|at|when)\b")


def is_date(text: str) -> bool:
    return len(text) < 64 and _DATE.fullmatch(text) is not None


def numbers_are_dates(words: str, values: np.ndarray) -> bool:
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


def parse_dates(column: str, texts: list[str], date_order: str | None) -> np.ndarray:
    """Return datetime64 values, in UTC where a zone is given, with NaT for what is no date."""
    matches = [_DATE.fullmatch(text) if len(text) < 64 else None for text in texts]
    numeric = [match for match in matches if match and match["first"]]
    day_first = _day_comes_first(column, numeric, date_order)
    cells = pd.Series([match[0] if match else None for match in matches], dtype=object)
    year_first = cells.str.match(_YEAR, na=False)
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
    days_first = [date[0] for date in dates if int(date["first"]) > 12]
    months_first = [date[0] for date in dates if int(date["second"]) > 12]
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
        if int(date["first"]) != int(date["second"]) and "." not in date[0][:3]:
            raise InputError(
                f"Column {column!r} has dates such as {quoted(date[0])}, in which the day or the "
                "month could come first. Pass --date-order dmy or --date-order mdy."
            )
    return True
