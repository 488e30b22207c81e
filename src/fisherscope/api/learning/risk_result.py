"""The risk of learning rules, as the user sees it."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fisherscope.api.result import Result
from fisherscope.core.arguments import one_of
from fisherscope.core.phrases import number
from fisherscope.render.summary import Summary


class Measured(NamedTuple):
    """A risk, or a difference of risks, with its standard error. Both are shaped like n."""

    value: Any
    standard_error: Any


@dataclass(frozen=True)
class RuleErrors:
    """The error of each rule on each data set of one size, and last that of the optimal rule.

    Attributes:
        errors: Shape (rules + 1, data sets).
        probabilities: Of the data sets, if all were enumerated.
    """

    errors: np.ndarray
    probabilities: np.ndarray | None

    @property
    def kind(self) -> str:
        return "estimate" if self.probabilities is None else "exact"

    def mean(self, values: np.ndarray) -> Measured:
        with np.errstate(invalid="ignore"):
            if self.probabilities is not None:
                # Every data set here is possible, even if its probability has underflowed.
                weighted = np.where(np.isinf(values), values, values * self.probabilities)
                return Measured(float(weighted.sum()), 0.0)
            if not np.isfinite(values).all():
                return Measured(float(values.mean()), math.inf)
            return Measured(float(values.mean()), float(values.std(ddof=1)) / len(values) ** 0.5)


@dataclass(frozen=True, repr=False, eq=False)
class Risk(Result):
    """E_δ(τ) in nats. Every figure is shaped like n: a float for a number, an array for a list.

    Attributes:
        n: The sample sizes.
        delta: Which divergence measures the error.
        value: Each rule's risk, by name.
        standard_error: Of each risk, by name; zero where it is exact.
        optimal: The risk of the δ-optimal rule, as `value` and `standard_error`.
        kind: "exact" if every data set was enumerated, and "estimate" if at any n they were drawn.
        seed: Of the simulation.
        warnings: What to know before trusting it.
    """

    n: Any
    delta: float
    value: dict[str, Any]
    standard_error: dict[str, Any]
    optimal: Measured
    kind: str
    seed: int
    warnings: tuple[str, ...]
    _trials: list[RuleErrors] = field(kw_only=True)

    def difference(self, first: str, second: str) -> Measured:
        """Return the first rule's risk minus the second's, with the error of paired draws."""
        names = list(self.value)
        i, j = (names.index(one_of("rule", name, names)) for name in (first, second))
        with np.errstate(invalid="ignore"):
            means = [trials.mean(trials.errors[i] - trials.errors[j]) for trials in self._trials]
        return shaped_like(self.n, means)

    def plot(self) -> Any:
        """Return a matplotlib figure of the learning curves, and of their excess over the best."""
        from fisherscope.render.learning_curves import learning_curves

        def curve(row: int, less_optimal: bool) -> np.ndarray:
            means = (t.mean(t.errors[row] - less_optimal * t.errors[-1]) for t in self._trials)
            return np.array(list(means))

        curves = {name: (curve(i, False), curve(i, True)) for i, name in enumerate(self.value)}
        return learning_curves(np.atleast_1d(self.n), curves, curve(-1, False), self.delta)

    def _fields(self) -> dict[str, Any]:
        public = {name: value for name, value in vars(self).items() if name != "_trials"}
        return public | {"optimal": self.optimal._asdict()}

    def _summary(self) -> Summary:
        def cell(trials: RuleErrors, errors: np.ndarray) -> str:
            value, error = trials.mean(errors)
            return number(value) + (f" ± {number(error, 2)}" if 0 < error < math.inf else "")

        rows = [
            [f"{n:,}", trials.kind, *(cell(trials, errors) for errors in trials.errors)]
            for n, trials in zip(np.atleast_1d(self.n), self._trials, strict=True)
        ]
        drawn = [t.errors.shape[1] for t in self._trials if t.probabilities is None]
        notes = [
            f"± is one standard error, from {count:,} data sets that the rules share. "
            ".difference(a, b) compares two rules more sharply."
            for count in drawn[:1]
        ]
        columns = ["n", "kind", *self.value, "δ-optimal"]
        title = f"Risk in nats, δ = {self.delta:g}"
        return Summary(title, columns, rows, notes, self.warnings, text_columns=2)


def shaped_like(n: Any, means: list[Measured]) -> Measured:
    return Measured(*np.array(means).T) if np.ndim(n) else means[0]
