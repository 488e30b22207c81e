"""What `design` returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fisherscope.adapters.adapted import Adapted
from fisherscope.adapters.curves import AdaptedCurve
from fisherscope.api.result import Result
from fisherscope.core.phrases import counted, first_few
from fisherscope.core.spectra import ROUGH_CURVE
from fisherscope.domains.draws import Draws
from fisherscope.planning.problem import Problem, Solution
from fisherscope.render import plan_display
from fisherscope.render.plan_display import Pool
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The most predictors that get a column in the table.
_SHOWN = 6


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Result):
    """What `design` returns.

    Attributes:
        indices: The chosen candidates, rising, with one entry for each observation.
        points: Those candidates, in the form in which they were passed. None for a `DataLoader`.
        efficiency: A guaranteed lower bound on the plan's ratio to the best of its size, both in
            det(information)^(1/q) for q parameters or goals, and in `gain` where that is finite.
        gain: The rise in ½ log det of the information about the goal, in nats. Infinite if the
            goal was not determined before.
        goals: The names of the goals. Empty for all the parameters.
        domain: The values of the parameters that were planned for, in words.
        method: How the plan was found.
        kind: "bounds"; or "estimate" where the efficiency is proved only for draws from the
            domain, or for derivatives that hold a solver's error.
        warnings: What to know before relying on the plan.
    """

    indices: np.ndarray
    points: Any
    efficiency: float
    gain: float
    goals: tuple[str, ...]
    domain: str
    method: str
    kind: str
    warnings: tuple[str, ...]
    _names: Sequence[str] = field(repr=False)
    _errors: Callable[[], np.ndarray] = field(repr=False)
    _errors_before: np.ndarray | None = field(repr=False)
    _pool: Pool = field(repr=False)

    @property
    def standard_errors(self) -> Mapping[str, float]:
        """Those to expect after the plan, for each parameter and goal by name.

        Over a domain they are geometric means, which is what the plan makes small.
        """
        return self._named_errors

    @cached_property
    def _named_errors(self) -> dict[str, float]:
        return self._by_name(_typical(self._errors()))

    def plot(self) -> "Figure":
        """Draw the chosen points among the candidates, and what one more of each would add."""
        return plan_display.figure(self._pool)

    def _by_name(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip([*self._names, *self.goals], values.tolist(), strict=True))

    def _summary(self) -> Summary:
        aim = " and ".join(self.goals) or counted(len(self._names), "parameter")
        # Rounded down, so that it remains a lower bound.
        least = math.floor(1000 * self.efficiency + 1e-6) / 1000
        claim = "the best" if self.efficiency == 1 else f"efficiency at least {least:.3f}"
        notes = self._about_errors()
        if math.isfinite(self.gain):
            notes.append(f"It adds {self.gain:.3g} nats of information.")
        notes.append(
            f"Chosen from {counted(len(self._pool.counts), 'candidate')} by {self.method}, "
            f"{self.domain}."
        )
        title = f"Plan of {counted(len(self.indices), 'observation')} for {aim} ({claim})"
        if not self._pool.coordinates and self._pool.counts.max() == 1:
            notes.insert(0, f"Candidates {first_few(self.indices.tolist(), 50)}.")
            return Summary(title, notes=notes, warnings=self.warnings)
        return Summary(title, *plan_display.table(self._pool), notes, self.warnings, text_columns=0)

    def _about_errors(self) -> list[str]:
        if len(self._names) > 1000:
            return []
        draws = self._errors()
        before = None if self._errors_before is None else _typical(self._errors_before)
        others = {"now": before, "at worst": draws.max(axis=0) if len(draws) > 1 else None}
        columns = {key: self._by_name(one) for key, one in others.items() if one is not None}
        return [plan_display.errors_sentence(self.standard_errors, columns, self.goals)]

    def _fields(self) -> dict[str, Any]:
        fields = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        points = self.points.to_dict("list") if hasattr(self.points, "columns") else self.points
        return fields | {"points": points, "standard_errors": self.standard_errors}


def _typical(errors: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return errors[0] if len(errors) == 1 else np.exp(np.log(errors).mean(axis=0))


def plan_of(
    problem: Problem, solution: Solution, adapted: Adapted, candidates: Any, domain: Any
) -> Plan:
    counts, source = solution.counts, problem.candidates.source
    indices = np.repeat(np.arange(len(counts)), counts)
    streamed = isinstance(candidates, torch.utils.data.DataLoader) or source.streamed
    warnings, curve, rough = list(solution.warnings), None, False
    if isinstance(adapted, AdaptedCurve):
        curve = adapted.model.calls.first.reshape(len(counts), -1)
        rough = ROUGH_CURVE in adapted.model.engine
        if adapted.model.calls.depends_on_other_points():
            warnings.append(
                "The function's value at a point depends on the other points, as when a solver "
                "starts from t[0]. The plan holds for the values that it gives on all the "
                "candidates together. Make it start from a fixed time."
            )
    coordinates = {} if streamed else _coordinates(adapted, candidates, len(counts))
    sampled = domain is not None and not isinstance(domain, Draws)
    where = f"on average over {counted(len(problem.thetas), 'draw')}" + f" from {domain}" * sampled
    return Plan(
        indices=indices,
        points=None if streamed else adapted.take(candidates, indices),
        efficiency=float(solution.efficiency),
        gain=float(solution.gain),
        goals=tuple(problem.goals),
        domain="at the current parameters" if domain is None else where,
        method=solution.method,
        kind="estimate" if sampled or rough else "bounds",
        warnings=tuple(warnings),
        _names=problem.names,
        _errors=solution.errors,
        _errors_before=solution.errors_before,
        _pool=Pool(counts, solution.worth, coordinates, curve),
    )


def _coordinates(adapted: Adapted, candidates: Any, count: int) -> dict[str, np.ndarray]:
    """Return each predictor's value at every candidate, if there are few enough to show."""
    x = adapted.variable if isinstance(adapted, AdaptedCurve) else "x"

    def members(places: np.ndarray) -> dict[Any, Any]:
        points = adapted.take(candidates, places)
        if isinstance(points, Mapping) or hasattr(points, "columns"):
            return {str(key): points[key] for key in points}
        return dict(enumerate(points)) if isinstance(points, tuple) else {x: points}

    # Weights and constants that travel with the inputs are the same however many are taken.
    one, two = members(np.zeros(1, int)), members(np.zeros(2, int))
    shapes = {key: np.shape(one[key]) for key in one if np.shape(one[key]) != np.shape(two[key])}
    if sum(map(math.prod, shapes.values())) > _SHOWN or hasattr(one.get(x), "toarray"):
        return {}
    found: dict[str, np.ndarray] = {}
    every = members(np.arange(count))
    for key, shape in shapes.items():
        array = np.array(every[key].tolist() if hasattr(every[key], "tolist") else every[key])
        table = array.reshape(count, -1).T if shape[0] == 1 != np.shape(two[key])[0] else array
        name = key if isinstance(key, str) else x if len(shapes) == 1 else f"{x}[{key}]"
        found |= {name + f"[{i}]" * (len(table) > 1): row for i, row in enumerate(table)}
    return found
