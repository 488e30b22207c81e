"""Numbers such as -999 or -200 that probably stand for a missing value."""

import re
from itertools import product

import numpy as np

from fisherscope.core.phrases import counted
from fisherscope.io.tables.cells import text_of
from fisherscope.io.tables.records import Column

_NINES = re.compile(r"(?:-99|999)9*(?:\.9+)?")
# A survey may have several codes side by side, as in 97, 98 and 99.
_MOST_CODES = 3
_NEIGHBOURS = 10


def suspected_codes(column: Column) -> list[str]:
    """Return a warning if extremes that repeat, or are all nines, lie far from the other values."""
    if column.kind != "number":
        return []
    values = column.values
    extremes = np.nanmin(values), np.nanmax(values)
    has_nines = any(map(_is_nines, extremes))
    if not (has_nines or any(np.count_nonzero(values == end) > 1 for end in extremes)):
        return []
    levels, counts = np.unique(values[~column.absent()], return_counts=True)
    if not (has_nines or _has_gap(levels) or _has_gap(levels[::-1])):
        return []
    size, far = len(levels), list[int]()
    # Both ends at once, since a code at one widens the range that the other is judged by.
    for low, high in product(range(min(_MOST_CODES + 1, size)), repeat=2):
        ends = (slice(size - high), low), (slice(None, low - 1 if low else None, -1), high)
        if low + high > len(far) and all(
            _are_codes(levels[inwards], counts[inwards], first) for inwards, first in ends if first
        ):
            far = [*range(low), *range(size - high, size)]
    found = dict(zip(map(text_of, levels[far]), counts[far].tolist(), strict=True))
    if not found:
        return []
    held = " and ".join(f"{counted(count, 'value')} of {code}" for code, count in found.items())
    flags = " ".join(f"--missing={code}" for code in found)
    return [f"{column.name!r} has {held}, far from the rest. If that means missing, pass {flags}."]


def _is_nines(value: float) -> bool:
    return _NINES.fullmatch(text_of(value)) is not None


@np.errstate(over="ignore")
def _has_gap(levels: np.ndarray) -> bool:
    """Rule most columns out quickly: a code lies many steps from its neighbours."""
    steps = np.abs(np.diff(levels[: _NEIGHBOURS + 1]))
    return len(levels) < 2 * _NEIGHBOURS or steps[:_MOST_CODES].max() > steps[_MOST_CODES:].sum()


@np.errstate(over="ignore", invalid="ignore")
def _are_codes(levels: np.ndarray, counts: np.ndarray, first: int) -> bool:
    """Judge the `first` few of the distinct values, which are sorted from one end inwards."""
    codes, rest = levels[:first], levels[first:]
    are_nines = all(map(_is_nines, codes))
    if not len(rest) or not (are_nines or (first < len(rest) and counts[:first].min() > 1)):
        return False
    gap, span = abs(rest[0] - codes[-1]), abs(rest[-1] - rest[0])
    step = np.abs(np.diff(rest[: _NEIGHBOURS + 1])).mean() if len(rest) > 1 else 0
    # A code is a round number, and several lie side by side. 1 is the true end of a proportion.
    is_round = np.all(np.round(codes, 1) == codes) or np.abs(codes).min() > 1e9
    if not (are_nines or (is_round and np.ptp(codes) < gap and codes[0] != 1)):
        return False
    changes_sign = codes.max() < 0 <= rest.min()
    if are_nines:
        return bool(gap > span or changes_sign)
    if len(rest) < _NEIGHBOURS:
        # Few levels are a rating scale with a code, or else a design: 0, 1, 10 and 100 are doses.
        is_scale = span == len(rest) - 1 and bool(np.all(rest % 1 == 0))
        is_rare = counts[:first].sum() < counts[first:].mean()
        if is_scale:
            return bool(gap > 10 * span or (gap > span / 2 + 1 and (is_rare or changes_sign)))
        return bool(gap > 10 * span and (is_rare or changes_sign))
    if gap > span:
        return True
    # A long tail hides a code from the range, but not from its neighbours. Many zeros are real.
    stands_out = counts[:first].min() > 2 * np.median(counts[first : first + _NEIGHBOURS])
    is_common = counts[:first].sum() > counts.sum() / 5 and not changes_sign
    is_wide = changes_sign or gap > abs(rest[len(rest) // 4] - rest[3 * len(rest) // 4]) / 2
    return bool(gap > 10 * step and is_wide and stands_out and not is_common)
