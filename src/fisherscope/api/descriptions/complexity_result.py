"""COMP_n of one model, at one or several n."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fisherscope.api.result import Result
from fisherscope.render.dimension_text import CLAIMS, size
from fisherscope.render.summary import Summary, number


@dataclass(frozen=True, repr=False, eq=False)
class Complexity(Result):
    """What `complexity` and `exact_complexity` return, in nats. Numbers are shaped like n.

    Attributes:
        n: The numbers of observations.
        value: COMP_n, or Rissanen's approximation to it.
        lower: The lower end. For the approximation, the ends cover the integral's error alone.
        upper: The upper end, infinite where it is not known.
        kind: "exact"; "bounds", which are guaranteed; "interval", at 95%; or "estimate".
        remainder: The rough size of what the approximation leaves out. It is no bound, and is
            0 for the exact sum.
        log_volume: log ∫ sqrt det F, or None for the exact sum.
        d: The number of parameters.
        domain: The domain, in words.
        method: How the value was found.
        evaluations: The number of Fisher matrices formed, or of tables of counts fitted.
        tolerance: The half-width that was aimed for, or None.
        seed: Of every random choice.
        warnings: What to know before relying on the numbers.
    """

    n: Any
    value: Any
    lower: Any
    upper: Any
    kind: str
    remainder: Any
    log_volume: float | None
    d: int
    domain: str
    method: str
    evaluations: int
    tolerance: float | None
    seed: int
    warnings: tuple[str, ...]

    def _summary(self) -> Summary:
        columns = ["n", "nats", "lower", "upper", "remainder"]
        numbers = map(np.ravel, (self.n, self.value, self.lower, self.upper, self.remainder))
        rows = [
            [size(n), *outward(value, lower, upper), number(left_out, 2)]
            for n, value, lower, upper, left_out in zip(*numbers, strict=True)
        ]
        title, work, shown = "Rissanen's approximation to COMP_n", "Fisher matrices", 5
        if self.log_volume is None:
            title, work, shown = "COMP_n", "tables", 2 if self.kind == "exact" else 4
        return Summary(
            f"{title} for {self.d:,} parameter{'s' * (self.d > 1)} ({CLAIMS[self.kind]})",
            columns[:shown],
            [row[:shown] for row in rows],
            [f"Over {self.domain}, by {self.method}: {self.evaluations:,} {work}."],
            self.warnings,
            text_columns=0,
        )

    def _fields(self) -> dict[str, Any]:
        return dict(vars(self))


def outward(value: float, lower: float, upper: float) -> list[str]:
    """Format a code length and its ends to three decimals, with the ends rounded outward."""
    low = math.floor(lower * 1000) / 1000 if math.isfinite(lower) else lower
    high = math.ceil(upper * 1000) / 1000 if math.isfinite(upper) else upper
    return [f"{x:,.3f}" for x in (value, low, high)]


def shaped(values: Any, like: np.ndarray) -> Any:
    """Return a float for one n, and a read-only array for several."""
    array = np.array(values, dtype=float).reshape(like.shape)
    array.flags.writeable = False
    return array if array.ndim else array.item()
