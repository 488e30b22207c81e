"""What one cell holds: its text, a gap, or a number such as 1,234.5, 1.234,5, (12) or 5 kg."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fisherscope.core.errors import InputError

# Missing in any column and in any letter case.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "(null)", "\\n", "?"}
    | {".", "..", "...", "#n/a", "#na", "#n/a n/a", "#div/0!", "#value!", "#ref!", "#num!"}
    | {"#name?", "#null!", "missing", "(missing)", "(blank)", "not available"}
)
# Also North America, sodium or a name: labels, where a column is declared to hold those.
MISSING_OR_CODE = frozenset({"na", "nat"})
# Missing among numbers, but often a real label: pain is "none", a test is "-".
MISSING_OR_LABEL = frozenset(
    {"none", "nil", "unknown", "-", "--", "---", "–", "—", "*", "nd", "n.d.", "not applicable"}
)

# NULs pad cells, but within a number they stand where something was lost, and stay in sight.
NUL = "␀"
NULS_IN_NUMBER = r"(?<=[\d.,eE+-])\x00+(?=[\d.,eE+-])"
_STACKED = re.compile(r"(?<=\d)[\t\r\n]\s*(?=\d{3}(?!\d))")
# A power or a footnote, which normalising would make one more digit.
_RAISED_DIGIT = re.compile(r"[\d.,][⁰¹²³⁴-⁹₀-₉①-⑳]|[⁰¹²³⁴-⁹₀-₉①-⑳]\d")
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u200b\u200e\u200f\u2060\ufeff]")
CURRENCIES = "$€£¥₹₩₽"
_CURRENCY = f"[{CURRENCIES}]"
_WRITTEN = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<currency>{_CURRENCY}?) ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][+-]?\d+)?(?P<last_sign>-?)"
    rf" ?(?P<unit>{_CURRENCY}|%|‰|(?:°|[^\W\d_])[\w/°^]{{0,11}})?"
)
# The digits of a number under each decimal mark. The second form is the Indian 12,34,567.
_DIGITS = {
    ".": re.compile(
        r"(?:\d*|[1-9]\d{0,2}([,' ])\d{3}(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?"
    ),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}([.' ])\d{3}(?:\1\d{3})*)(?:,\d+)?"),
}
# Numbers that need no judgement, given the table's mark or none.
_PLAIN = {
    ".": re.compile(
        r" ?-?(?:\d{1,15}|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?(?:[eE][+-]?\d\d?)? ?", re.A
    ),
    ",": re.compile(
        r" ?-?(?:\d{1,15}|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:[eE][+-]?\d\d?)? ?", re.A
    ),
    None: re.compile(r"-?\d{1,15}(?:\.(?:\d\d?|\d{4,}))?", re.A),
}
_LOOKALIKES = str.maketrans("−–’", "--'")
_BARE_DIGITS = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}


def text_of(cell: Any) -> str:
    """Return a cell as text with single spaces. 12 and 12.0 give "12", and nothing gives ""."""
    if isinstance(cell, bytes):
        # Escapes lose nothing: binary identifiers stay distinct.
        cell = cell.decode(errors="backslashreplace")
    elif isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else str(cell).removesuffix(".0")
    elif cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    text = str(cell)
    if not text.isprintable():
        # Two numbers on two lines of a cell must not read as one, such as 120 130.
        text = _INVISIBLE.sub("", re.sub(NULS_IN_NUMBER, NUL, _STACKED.sub("; ", text)))
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).strip(NUL)
    return " ".join(text.split())


def folded(text: str) -> str:
    """Return what two spellings share if they differ only in letter case or character width."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def is_missing(text: str) -> bool:
    """Return whether `text` would be a missing value among numbers."""
    key = folded(text)
    return key in MISSING or key in MISSING_OR_LABEL


class Numeral(NamedTuple):
    """A written number's value under each decimal mark, NaN where that mark cannot apply."""

    point: float
    comma: float
    unit: str

    def value(self, decimal: str) -> float:
        """Return the value under `decimal`, or under the other mark if only that one applies."""
        first, second = (self.point, self.comma) if decimal == "." else (self.comma, self.point)
        return second if math.isnan(first) else first

    @property
    def is_ambiguous(self) -> bool:
        return self.point != self.comma and not math.isnan(self.point - self.comma)


def decimal_mark(decimal: object) -> str:
    """Return the mark that the --decimal flag names."""
    mark = {".": ".", "point": ".", ",": ",", "comma": ","}.get(str(decimal))
    if mark is None:
        raise InputError(f"--decimal {decimal!r} is not a decimal mark. Pass point or comma.")
    return mark


def plain_values(cells: list[object], decimal: str | None) -> np.ndarray:
    """Return the cells that are plainly numbers, and NaN for the rest. This is the fast path."""
    matches = _PLAIN[decimal].fullmatch
    values = np.array([cell if type(cell) is float else math.nan for cell in cells])
    written = [i for i, cell in enumerate(cells) if type(cell) is str and matches(cell)]
    if written:
        texts = ";".join([str(cells[i]) for i in written])
        values[written] = list(map(float, texts.translate(_BARE_DIGITS[decimal or "."]).split(";")))
    return values


def numeral(text: str) -> Numeral | None:
    """Return the readings of `text`, or None if it is no number."""
    if len(text) > 64:
        return None
    if not text.isascii():
        if _RAISED_DIGIT.search(text):
            return None
        text = unicodedata.normalize("NFKC", text).translate(_LOOKALIKES)
    bracketed = text.startswith("(") and text.endswith(")")
    parts = _WRITTEN.fullmatch(text[1:-1] if bracketed else text)
    if parts is None:
        return None
    signs = parts["sign"] + parts["late_sign"] + parts["last_sign"] + "-" * bracketed
    if len(signs) > 1:
        return None
    point, comma = (
        float(signs + parts["digits"].translate(_BARE_DIGITS[mark]) + (parts["exponent"] or ""))
        if _DIGITS[mark].fullmatch(parts["digits"])
        else math.nan
        for mark in ".,"
    )
    if math.isnan(point) and math.isnan(comma):
        return None
    return Numeral(point, comma, parts["currency"] + (parts["unit"] or ""))


def is_number(text: str) -> bool:
    """Return whether `text` is a number, perhaps of money or per cent, but with no other unit."""
    found = numeral(text)
    return found is not None and not any(letter.isalpha() for letter in found.unit)


def shown_mark(numerals: Iterable[Numeral | None]) -> str | None:
    """Return the decimal mark that most of the numbers which admit only one reading have."""
    lead = sum(math.isnan(n.comma) - math.isnan(n.point) for n in numerals if n is not None)
    return None if lead == 0 else "." if lead > 0 else ","
