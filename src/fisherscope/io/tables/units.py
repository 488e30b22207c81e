"""Bringing a column's numbers to one scale: 5 kg beside 7, 12% beside 0.05, 1.2k beside 850."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from fisherscope.core.phrases import quoted
from fisherscope.io.tables.cells import CURRENCIES, Numeral

# Up to this many distinct numbers beside a recurring word are levels, as in 0, 1, 2, "3+".
FEW = 10
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "m": 1e6, "mn": 1e6, "B": 1e9, "bn": 1e9}
_PARTS = {"%": 1e-2, "‰": 1e-3}

Numerals = list[Numeral | None]


class OneScale(NamedTuple):
    """A column's distinct cells as numbers of one unit, and what had to be assumed for that."""

    numerals: Numerals
    unit: str = ""
    assumption: str | None = None


def on_one_scale(numerals: Numerals, texts: list[str], counts: np.ndarray) -> OneScale:
    """Return the cells that share a scale, and None for others, such as "5a" or "1st".

    Args:
        numerals: The reading of each distinct cell, or None.
        texts: Those cells as written.
        counts: How many rows hold each, and 0 for a gap.
    """
    if not any(found and found.unit for found in numerals):
        return OneScale(numerals)
    numerals, assumption = _multiplied_out(numerals, texts, counts)
    units = _count_by([found.unit if found else "" for found in numerals], counts)
    del units[""]
    if not units:
        return OneScale(numerals, "", assumption)
    unit, count = units.most_common(1)[0]
    marked = {i: n for i, n in enumerate(numerals) if n and n.unit == unit}
    # Zero is the same in every unit.
    bare = {i: n for i, n in enumerate(numerals) if n and not n.unit and n.value(".")}
    sizes, bare_sizes = ([abs(n.value(".")) for n in part.values()] for part in (marked, bare))
    example, is_symbol = texts[min(marked)], not any(map(str.isalpha, unit))

    if unit in _PARTS and bare and max(bare_sizes) <= 1 < max(sizes) and min(bare_sizes) < 1:
        numerals = [_times(n, _PARTS[unit], "") if n and n.unit == unit else n for n in numerals]
        assumption = f"{quoted(example)} is read as a fraction, like {quoted(texts[min(bare)])}"
        return OneScale([n if n and not n.unit else None for n in numerals], "", assumption)
    is_usual = count > 0.9 * units.total() and count > counts.sum() / 2
    is_many = len(marked) > FEW or (len(marked) > 1 and " " in example)
    if not (is_symbol and (unit != "%" or is_usual or is_many)) and not (is_usual and is_many):
        unit = ""
    numerals = [n if n and n.unit in ("", unit) else None for n in numerals]
    if bare and unit.strip(CURRENCIES):
        # Far from the other numbers, a bare one is more likely in another unit.
        for i, size in zip(bare, bare_sizes, strict=True):
            if unit not in _PARTS and not min(sizes) / 3 <= size <= 3 * max(sizes):
                numerals[i] = None
            else:
                assumption = f"{quoted(texts[i])} is taken to be in {unit}, like {quoted(example)}"
    return OneScale(numerals, unit, assumption)


def _multiplied_out(
    numerals: Numerals, texts: list[str], counts: np.ndarray
) -> tuple[Numerals, str | None]:
    """Read 1.2k as 1200 where the column also has plain numbers, or another multiple."""
    suffixes = [found.unit.strip(CURRENCIES) if found else "" for found in numerals]
    used = _count_by(suffixes, counts)
    del used[""]
    # Alone, m is a metre and B a byte.
    multiples = used.keys() & _MULTIPLES if used.keys() & {"k", "K", "M", "mn", "bn"} else set()
    is_rule = sum(used[suffix] for suffix in multiples) > 0.9 * used.total()
    if not is_rule or sum(found is not None for found in numerals) <= FEW:
        return numerals, None
    sizes = [abs(found.value(".")) if found else 0 for found in numerals]
    bare = [size for size, suffix in zip(sizes, suffixes, strict=True) if size and not suffix]
    short = [size for size, suffix in zip(sizes, suffixes, strict=True) if suffix in multiples]
    # In 45k, 50 and 62k, or 300K and 310, the suffix was only left off some cells.
    if len({_MULTIPLES[s] for s in multiples}) == 1 and (not bare or max(bare) < 10 * min(short)):
        is_apart = bool(bare) and not min(short) / 2 <= np.median(bare) <= 2 * max(short)
        if not is_apart:
            return numerals, None
    scaled = [
        _times(n, _MULTIPLES[s], n.unit.replace(s, "")) if n and s in multiples else n
        for n, s in zip(numerals, suffixes, strict=True)
    ]
    examples = {suffix: text for text, suffix in zip(texts, suffixes, strict=True)}
    meanings = [f"{quoted(examples[s])} as times {_MULTIPLES[s]:,.0f}" for s in sorted(multiples)]
    return scaled, f"suffixes are multiplied out: {', '.join(meanings)}"


def _count_by(keys: list[str], counts: np.ndarray) -> Counter[str]:
    totals: Counter[str] = Counter()
    for key, count in zip(keys, counts.tolist(), strict=True):
        totals[key] += count
    return totals


def _times(found: Numeral, factor: float, unit: str) -> Numeral:
    # Rounded, so that 1.1k is the very float that 1100 is.
    point, comma = (float(f"{value * factor:.15g}") for value in (found.point, found.comma))
    return Numeral(point, comma, unit)
