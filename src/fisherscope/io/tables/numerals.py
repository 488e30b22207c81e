"""Numbers as people write them: 1,234.5 and 1.234,5 and (12) and $3 and 5 kg."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fisherscope.core.errors import FileError, InputError
from fisherscope.core.phrases import quoted

_CURRENCY = "[$€£¥₹₩₽]"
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


def numeral(text: str) -> Numeral | None:
    """Return the readings of `text`, or None if it is no number."""
    if len(text) > 64:
        return None
    if not text.isascii():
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


def plain_values(cells: list[object], decimal: str | None) -> np.ndarray:
    """Return the cells that are plainly numbers, and NaN for the rest. This is the fast path."""
    matches = _PLAIN[decimal].fullmatch
    values = np.array([cell if type(cell) is float else math.nan for cell in cells])
    written = [i for i, cell in enumerate(cells) if type(cell) is str and matches(cell)]
    if written:
        texts = ";".join([str(cells[i]) for i in written])
        values[written] = list(map(float, texts.translate(_BARE_DIGITS[decimal or "."]).split(";")))
    return values


def is_number(text: str) -> bool:
    """Return whether `text` is a number, perhaps of money or per cent, but with no other unit."""
    found = numeral(text)
    return found is not None and not any(letter.isalpha() for letter in found.unit)


def shown_mark(numerals: Iterable[Numeral | None]) -> str | None:
    """Return the decimal mark that most of the numbers which admit only one reading have."""
    lead = sum(math.isnan(n.comma) - math.isnan(n.point) for n in numerals if n is not None)
    return None if lead == 0 else "." if lead > 0 else ","


def grouping_implies(texts: list[str]) -> str | None:
    """Return the decimal mark of a column such as 950 and 1,250, whose own mark groups thousands.

    A writer of decimals who pads 1,250 with a zero would have padded 950 too.
    """
    if not any(re.fullmatch(r"-?[1-9]\d{1,2}", text) for text in texts):
        return None
    for grouping, decimal in (",.", ".,"):
        if any(re.fullmatch(rf"-?[1-9]\d{{0,2}}[{grouping}]\d\d0", text) for text in texts):
            return decimal
    return None


def ambiguous_number(column: str, text: str) -> FileError:
    found = numeral(text)
    assert found is not None
    return FileError(
        f"Column {column!r} has numbers such as {quoted(text)}, and nothing in the table shows "
        f"the decimal mark. Pass --decimal . to read it as {found.point:g}, or --decimal , to "
        f"read it as {found.comma:g}."
    )
