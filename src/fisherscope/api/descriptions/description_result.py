"""Several fitted models, ranked by their total description length."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fisherscope.api.descriptions.complexity_result import outward
from fisherscope.api.result import Result
from fisherscope.description.rissanen import settling_size
from fisherscope.render.summary import Summary, number

UNITS = {"nats": 1.0, "bits": math.log(2)}


@dataclass(frozen=True)
class Length:
    """One model's description length, in the unit of the comparison.

    Attributes:
        value: The total: `data` plus `complexity`.
        lower: Its lower end, as `kind` says.
        upper: Its upper end.
        kind: That of the complexity.
        data: Minus the log likelihood at the fitted parameters.
        complexity: COMP_n.
        remainder: The rough size of what the approximation to COMP_n leaves out.
        d: The number of parameters.
        domain: The domain, in words.
    """

    value: float
    lower: float
    upper: float
    kind: str
    data: float
    complexity: float
    remainder: float
    d: int
    domain: str


@dataclass(frozen=True, repr=False, eq=False)
class DescriptionLengths(Result, Mapping[Any, Length]):
    """A read-only mapping from each model's name to its `Length`, shortest first.

    Attributes:
        decided: Whether the first model's lead exceeds every known error. With `exact=True`, a
            maximum on which two searches agree counts as found.
        n: The number of observations.
        unit: "nats" or "bits".
        seed: Of every random choice.
        warnings: What to know before relying on the order.
    """

    _lengths: Mapping[Any, Length]
    decided: bool
    n: int
    unit: str
    seed: int
    warnings: tuple[str, ...]

    @property
    def best(self) -> Any:
        """The name of the model with the shortest description."""
        return next(iter(self))

    def __getitem__(self, name: Any) -> Length:
        return self._lengths[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._lengths)

    def __len__(self) -> int:
        return len(self._lengths)

    def _summary(self) -> Summary:
        columns = ["model", "parameters", "data", "complexity", "total", "lower", "upper", "excess"]
        least = self[self.best].value
        rows = [
            [
                *(str(name), f"{each.d:,}", f"{each.data:,.3f}", f"{each.complexity:,.3f}"),
                *outward(each.value, each.lower, each.upper),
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
        own = {name: value for name, value in vars(self).items() if name != "_lengths"}
        return {"best": str(self.best), **own, "models": dict(self._lengths)}


def doubts_about_order(lengths: Mapping[Any, Length], n: int, unit: str) -> list[tuple[bool, str]]:
    """Return warnings, each with whether it puts the first of `lengths` in doubt."""
    (best, first), *others = lengths.items()
    doubts = []
    for name, other in others:
        lead = other.value - first.value if other.value > first.value else 0
        # The remainder is rough, and mostly lengthens a code, which can only cost the leader.
        left_out = max(2 * first.remainder, other.remainder)
        pair = f"{best!r} leads {name!r} by {lead:.3g} {unit}"
        if other.lower <= first.upper:
            doubts.append((True, f"{pair}, which is within the numerical error."))
        elif other.lower <= first.upper + left_out:
            text = (
                f"n={n:,} is too small for the approximation to order the models: {pair}, and it "
                f"may be off by {left_out:.2g}. For small discrete models, pass exact=True."
            )
            doubts.append((True, text))
    for (name, large), (rival, small) in itertools.permutations(lengths.items(), 2):
        if large.d > small.d and large.remainder and large.complexity <= small.complexity:
            gap = (small.complexity - large.complexity) * UNITS[unit]
            enough = settling_size(n, gap, large.d - small.d)
            text = (
                f"n={n:,} is too small for the approximation to order the models: {name!r} has "
                f"more parameters than {rival!r} and yet the lower complexity, which is impossible "
                f"if it contains it. That lasts up to n={number(enough)}."
            )
            doubts.append((name == best, text))
    return doubts
