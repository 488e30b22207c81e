"""Fitting a model to the δ-estimate, by way of its fit at δ = 1.

Below δ = 1 the pull towards an outcome fades with the model's own probability for it. So a model
that starts at random can drop whole classes, and then has no gradient. KL(q̂‖q) has no such traps.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.divergences.finite import Finite
from fisherscope.divergences.laws import Law
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import track
from fisherscope.generalization.learning.projection import (
    ProjectionTarget,
    assign,
    fit,
    flat_gradient,
    flat_values,
    gradients,
    infinite_error,
)
from fisherscope.generalization.learning.students import ModuleStudent, Student
from fisherscope.generalization.posterior import Measure, normalised
from fisherscope.numerics.search import Descent

# Lowers a target's excess in place, within a number of passes, to a size of the gradient.
Optimiser = Callable[[ProjectionTarget, int, float], Descent]

# The fit at δ = 1 only has to find the right basin.
_START_TOLERANCE = 1e-4
# The share of the inputs at which a fit may lose the estimate's likeliest class without a warning.
_LOST_SHARE = 0.05


def distil(
    student: Student,
    average: Measure,
    delta: float,
    optimise: Optimiser,
    steps: int,
    tolerance: float,
) -> tuple[Any, Law, Descent, list[str]]:
    """Return the fitted model, its predictions, how the fit went, and warnings."""
    target, spent, first = ProjectionTarget(average, delta, student.start), 0, None
    if delta != 1 and steps > 1:
        given = flat_values(student.leaves)
        # KL(q̂‖q) may be infinite where D_δ is not.
        with suppress(InputError, UnsupportedError):
            mean = ProjectionTarget(normalised(average), 1.0, student.start)
            spent = optimise(mean, steps // 2, max(tolerance, _START_TOLERANCE)).steps
            first = student.fitted()[1]
        if first is None or not _excess(target, first) < _excess(target, student.start):
            assign(student.leaves, given)
    descent = optimise(target, steps - spent, tolerance)
    model, final, warnings = student.fitted()
    warnings += _setbacks(target, student.start, first, final)
    return model, final, replace(descent, steps=spent + descent.steps), warnings


def _setbacks(target: ProjectionTarget, given: Law, first: Law | None, final: Law) -> list[str]:
    """Return a warning if the final predictions are worse than those given, or those at δ = 1."""
    before, after = min(_excess(target, q) for q in (given, first or given)), _excess(target, final)
    if after > 1.01 * before + 1e-9:
        return [
            f"The projection is worse than its start, by {after - before:.3g} nats. Use a smaller "
            "learning_rate, or a model in higher precision."
        ]
    if isinstance(target.law, Finite) and isinstance(first, Finite) and isinstance(final, Finite):
        likeliest = target.law.logs().argmax(-1)
        before, after = (
            float((q.logs().argmax(-1) == likeliest).double().mean()) for q in (first, final)
        )
        if after < before - _LOST_SHARE:
            return [
                f"The projection gives the estimate's likeliest outcome at {after:.0%} of the "
                f"inputs, where the fit at δ = 1 does at {before:.0%}. If that matters, fit at "
                "δ = 1 or use a larger model."
            ]
    return []


def by_lbfgs(student: Student, target: ProjectionTarget, steps: int, tolerance: float) -> Descent:
    excesses = partial(target.mean_excesses, student.parts)
    with student.training():
        return fit(student.leaves, excesses, target.delta, tolerance=tolerance, max_steps=steps)


def by_adam(
    student: ModuleStudent,
    learning_rate: float,
    random: np.random.Generator,
    target: ProjectionTarget,
    epochs: int,
    tolerance: float,
) -> Descent:
    """Take a step for each minibatch, with a learning rate that falls to zero along a cosine."""
    leaves, count = student.leaves, epochs * student.start.shape[0]
    require_memory(
        3 * sum(leaf.nbytes for leaf in leaves),
        job="Adam's state",
        remedy="Fit fewer parameters with params=.",
        device=leaves[0].device,
    )
    optimiser, seen = torch.optim.Adam(leaves), 0
    with student.training():
        for _ in track(range(epochs), "Projecting", epochs):
            for index, law in student.minibatches(random):
                excess = target.excess(law, index) / math.prod(law.shape)
                if not excess.isfinite():
                    raise infinite_error(target.delta)
                for leaf, gradient in zip(leaves, gradients(excess, leaves), strict=True):
                    leaf.grad = gradient
                share = math.cos(math.pi / 2 * seen / count) ** 2
                optimiser.param_groups[0]["lr"] = share * learning_rate
                optimiser.step()
                seen += len(index)
        whole = sum(flat_gradient(part, leaves) for part in target.mean_excesses(student.parts))
    return Descent(flat_values(leaves), float(np.abs(whole).max()), epochs)


@torch.no_grad()
def _excess(target: ProjectionTarget, law: Law) -> float:
    return float(target.excess(law).nan_to_num(math.inf, math.inf)) / target.weights.numel()
