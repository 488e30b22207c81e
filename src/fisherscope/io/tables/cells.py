"""The text of one cell, and the spellings of a missing value."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

# Missing in any column and in any letter case.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "(null)", "\\n", "?"}
    | {".", "..", "...", "#n/a", "#na", "#n/a n/a", "#div/0!", "#value!", "#ref!", "#num!"}
    | {"#name?", "#null!", "missing", "(missing)", "(blank)", "not available"}
)
# Missing among numbers, but often a real label: pain is "none", a test is "-".
MISSING_OR_LABEL = frozenset(
    {"none", "nil", "unknown", "-", "--", "---", "–", "—", "*", "nd", "n.d.", "not applicable"}
)

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u200b\u200e\u200f\u2060\ufeff]")


def text_of(cell: Any) -> str:
    """Return a cell as text with single spaces. 12 and 12.0 give "12", and nothing gives ""."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    elif isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else str(cell).removesuffix(".0")
    elif cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    text = str(cell)
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def folded(text: str) -> str:
    """Return what two spellings share if they differ only in letter case or character width."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def is_missing(text: str) -> bool:
    """Return whether `text` would be a missing value among numbers."""
    key = folded(text)
    return key in MISSING or key in MISSING_OR_LABEL
