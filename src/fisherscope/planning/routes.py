"""The route that fits a problem, and the one for large networks."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import TooLargeError
from fisherscope.execution.memory import require_memory
from fisherscope.fisher.engine import MAX_RANK
from fisherscope.planning.dense import is_small, written_out
from fisherscope.planning.greedy import WoodburyCovariance, greedy
from fisherscope.planning.information import SMALLER
from fisherscope.planning.problem import Problem, Solution, efficiency


def solve(problem: Problem) -> Solution:
    source, prior, measured = problem.candidates.source, problem.prior, problem.measured
    known = 0 if measured is None else measured.source.rows
    dense_bytes = 8 * source.rows * source.d * len(problem.thetas)
    if (
        not is_small(source.inputs, source.rows, source.d)
        and prior.min() == prior.max() > 0
        and all(points.even for points in (problem.candidates, measured) if points)
        and known <= MAX_RANK
        and (known <= source.d or dense_bytes > 2**29)
    ):
        return _on_the_gram_side(problem)
    if source.d > MAX_RANK:
        raise TooLargeError(
            f"A plan for {source.d:,} parameters needs one number as prior_precision, one sd, and "
            f"at most {MAX_RANK:,} measured outputs. Pass those, or choose at most {MAX_RANK:,} "
            "parameters with params=, such as the last layer's."
        )
    require_memory(4 * dense_bytes, job="The candidates' derivatives", remedy=SMALLER)
    return written_out(problem)


def _on_the_gram_side(problem: Problem) -> Solution:
    source, measured, precision = problem.candidates.source, problem.measured, problem.prior[0]
    per_input = source.rows // source.inputs
    known = 0 if measured is None else measured.source.rows
    size = 8 * (problem.count * per_input * source.d + 3 * known**2) * len(problem.thetas)
    require_memory(size, job="The plan's covariance", remedy=SMALLER, device=source.device)
    draws, given, goals = [], [], []
    for theta in problem.thetas:
        pool, warnings = problem.candidates.factored(
            theta, max(16, 2**24 // per_input // (known + 1))
        )
        seen = measured.factored(theta, measured.source.inputs)[0][0] if measured else None
        draws.append(WoodburyCovariance(pool, seen, float(precision)))
        goals.append(gradients := torch.tensor(problem.gradients(theta)[0]).to(source.device))
        if problem.goals:
            _, sizes, span = torch.linalg.svd(gradients / gradients.norm(dim=1)[:, None], False)
            given.append(draws[-1].given(span[sizes > 1e-8]))
    choice = greedy(draws, given, problem.count, problem.repeats)
    worth = np.mean([one.gains() for one in draws], axis=0)
    worth -= np.mean([one.gains() for one in given], axis=0) if given else 0
    least = efficiency(choice, 0.0, len(problem.goals) or source.d)
    errors = partial(_gram_errors, draws, goals)
    gain, notes = choice.value / 2, tuple(warnings)
    return Solution(
        choice.counts,
        least,
        gain,
        worth / 2,
        "greedy choice on the Gram side",
        errors,
        None,
        notes,
    )


def _gram_errors(draws: Sequence[WoodburyCovariance], goals: Sequence[Tensor]) -> np.ndarray:
    variances = [
        torch.cat(
            [one.diagonal(), (one.times(rows) * rows).sum(dim=1) if len(rows) else rows[:, 0]]
        )
        for one, rows in zip(draws, goals, strict=True)
    ]
    return torch.stack(variances).clamp_min(0).sqrt().cpu().numpy()
