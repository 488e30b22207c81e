"""Where a monotone condition stops holding."""

from collections.abc import Callable

_HALVINGS = 20


def last_holding(holds: Callable[[float], bool], low: float, high: float) -> tuple[float, float]:
    """Return close points on either side of the change, or `high` twice if it holds there too."""
    if holds(high):
        return high, high
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low, high
