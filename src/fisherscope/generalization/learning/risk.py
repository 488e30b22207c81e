"""The mean error of learning rules over data sets (equation 6), by a sum or a simulation."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.seeds import generator
from fisherscope.divergences.laws import joined
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import task
from fisherscope.generalization.learning.experiments import Experiment
from fisherscope.generalization.posterior import (
    Measure,
    delta_average,
    excess_error,
    irreducible_error,
    normalised,
)
from fisherscope.numerics.real_arrays import in_range

_VALUES_AT_ONCE, _DATASETS_AT_ONCE = 2**22, 1024
# Takes a data set, and the support and shape that its prediction must have. A number stands for
# the rule that is optimal for that δ.
Rule = Callable[[Any, str, tuple[int, ...]], Measure] | float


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


def rule_errors(
    rules: Sequence[Rule],
    source: Experiment,
    n: int,
    delta: float,
    *,
    simulations: int,
    max_enumerated: int,
    normalized: bool,
    seed: int,
) -> RuleErrors:
    """Score the rules on every data set of size n, or if there are too many, on simulated ones."""
    listed = source.enumerated(n, max_enumerated)
    total, values = len(listed[0]) if listed else simulations, source.values_a_dataset(n)
    require_memory(32 * values, job=f"A data set of n={n:,}", remedy="Pass a smaller n.")
    step, errors = max(1, min(_DATASETS_AT_ONCE, _VALUES_AT_ONCE // values)), []
    with task(f"Risk at n = {n:,}", total) as advance:
        for start in range(0, total, step):
            datasets = [
                listed[0][i] if listed else source.simulated(n, generator(seed, n, i))
                for i in range(start, min(total, start + step))
            ]
            errors.append(_errors(rules, source, datasets, delta, normalized))
            advance(len(datasets))
    found = np.concatenate(errors, 1)
    if not listed and not 0 < delta < 1 and (rare := source.extreme_datasets(n)):
        # One infinite error on data that can occur makes the mean infinite.
        found[np.isinf(_errors(rules, source, rare, delta, normalized)).any(1)] = np.inf
    return RuleErrors(found, listed[1] if listed else None)


def _errors(
    rules: Sequence[Rule], source: Experiment, datasets: list[Any], delta: float, normalized: bool
) -> np.ndarray:
    """Return E_δ(q|z) for each rule and data set, and last for the δ-estimate."""
    posteriors = source.posteriors(datasets)
    with torch.no_grad():
        parts = [delta_average(posterior, delta) for posterior in posteriors]
        pairs = zip(posteriors, parts, strict=True)
        least = torch.cat([irreducible_error(*p, delta, normalized=normalized) for p in pairs])
    average, errors = _concatenated(parts), []
    for rule in rules:
        if callable(rule):
            given = [rule(data, average.law.support, average.law.shape[1:]) for data in datasets]
            excess = _excess(given, average, delta, normalized)
        else:
            own = _concatenated([delta_average(posterior, rule) for posterior in posteriors])
            q = normalised(own) if normalized else own
            excess = excess_error(average, q, delta, normalized=normalized)
        errors.append(least + excess.detach())
    each = in_range(torch.stack([*errors, least]))
    return each.reshape(len(each), len(datasets), -1).mean(2).cpu().numpy()


def _concatenated(parts: list[Measure]) -> Measure:
    law = joined([part.law for part in parts], torch.cat)
    return Measure(law, torch.cat([part.log_mass for part in parts]))


def _excess(predictions: list[Measure], average: Measure, delta: float, normalized: bool) -> Tensor:
    """Score together all the predictions that have one form."""
    groups = defaultdict(list)
    for index, q in enumerate(predictions):
        groups[q.law.layout].append(index)
    shape, excess = average.law.shape[1:], torch.empty_like(average.log_mass)
    for rows in groups.values():
        qs = [predictions[row] for row in rows]
        law = joined([q.law.expanded(shape) for q in qs]).to(excess.device)
        together = Measure(law, torch.stack([q.log_mass.expand(shape) for q in qs]).to(excess))
        own = Measure(average.law.indexed(rows), average.log_mass[rows])
        excess[rows] = excess_error(own, together, delta, normalized=normalized)
    return excess
