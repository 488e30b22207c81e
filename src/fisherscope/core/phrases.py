"""Pieces of notes and messages."""

import math
from collections.abc import Callable, Collection, Iterable
from itertools import islice


def number(value: float, digits: int = 4) -> str:
    """Format a number for a table: thousands separated, and about `digits` significant."""
    if math.isfinite(value) and 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def counted(number: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quoted(value: object, width: int = 60) -> str:
    """Return a cell or a name in quotes, shortened, with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= width else text[: width - 1] + "…")


def first_few(items: Collection[object], most: int = 4, show: Callable[[object], str] = str) -> str:
    """Return "a, b, c, d and 5 more"."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(show, islice(items, most))) + more


def listed(values: Iterable[object], most: int = 4) -> str:
    """Return the first few values in quotes, and how many more there are."""
    return first_few(list(values), most, quoted)


def diverged(transitions: int) -> tuple[str, ...]:
    """Return the warning that a sampler's divergences call for, if it had any."""
    warning = f"{transitions:,} of its transitions diverged, so the draws may be biased."
    return (warning,) if transitions else ()
