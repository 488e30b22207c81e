"""COMP_n of one model, and several fitted models ranked by their total description length."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fisherscope.api.by_model import ByModel
from fisherscope.api.result import Result
from fisherscope.core.phrases import number
from fisherscope.description.complexity import ParametricComplexity
from fisherscope.description.ranking import Length
from fisherscope.render.dimension_text import CLAIMS, outward
from fisherscope.render.summary import Summary


@dataclass(frozen=True, repr=False, eq=False)
class Complexity(Result, ParametricComplexity):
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

    def _summary(self) -> Summary:
        is_exact = self.kind == "exact"
        columns = ["n", "nats", "lower", "upper", "remainder"]
        numbers = map(np.ravel, (self.n, self.value, self.lower, self.upper, self.remainder))
        rows = [
            [number(n), *outward(value, lower, value if is_exact else upper), number(left_out, 2)]
            for n, value, lower, upper, left_out in zip(*numbers, strict=True)
        ]
        title, work, shown = "Rissanen's approximation to COMP_n", "Fisher matrices", 5
        if self.log_volume is None:
            title, work, shown = "COMP_n", "tables", 2 if is_exact else 4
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


@dataclass(frozen=True, repr=False, eq=False)
class DescriptionLengths(ByModel[Length]):
    """A read-only mapping from each model's name to its `Length`, shortest first.

    Attributes:
        decided: Whether the first model's lead exceeds every known error. With `exact=True`, a
            maximum on which two searches agree counts as found.
        n: The number of observations.
        unit: "nats" or "bits".
        seed: Of every random choice.
        warnings: What to know before relying on the order.
    """

    decided: bool
    n: int
    unit: str
    seed: int
    warnings: tuple[str, ...]

    @property
    def best(self) -> Any:
        """The name of the model with the shortest description."""
        return next(iter(self))

    def _summary(self) -> Summary:
        columns = ["model", "parameters", "data", "complexity", "total", "lower", "upper", "excess"]
        least = self[self.best].value
        rows = [
            [
                *(str(name), f"{each.d:,}", f"{each.data:,.3f}", _complexity(each)),
                *outward(
                    each.value, each.lower, each.value if each.kind == "exact" else each.upper
                ),
                f"{each.value - least if each.value > least else 0:,.3f}",
            ]
            for name, each in self.items()
        ]
        if all(each.kind == "exact" for each in self.values()):
            columns, *rows = ([*row[:5], row[7]] for row in (columns, *rows))
        verdict = f"Shortest: {self.best}{'' if self.decided else ', but not decisively'}."
        title = f"Description lengths of {self.n:,} observations, in {self.unit}"
        return Summary(title, columns, rows, [verdict], self.warnings)

    def _fields(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "_entries"}
        return {"best": str(self.best), **own, "models": dict(self._entries)}


def _complexity(length: Length) -> str:
    upper = math.inf if length.kind == "bounds" else length.complexity
    return outward(length.complexity, length.complexity, upper)[0]
