"""Plans from rows that are written out, in coordinates that leave out what none determines."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.core.phrases import counted, first_few
from fisherscope.execution import progress
from fisherscope.fisher.blocks import Dense
from fisherscope.fisher.exact.factor import Factor
from fisherscope.fisher.exact.triangle import Rows
from fisherscope.planning.criterion import Choice, Criterion, triangles
from fisherscope.planning.exchange import exchanged
from fisherscope.planning.greedy import Gradients, WoodburyCovariance, greedy
from fisherscope.planning.problem import Problem, Solution, efficiency

# The search stops once the efficiency is within this of 1.
_GAP = 2e-4
# The best plans have information of order 1. With less than this, the ridge is all there is.
_UNKNOWN = 1e-12


def is_small(inputs: int, rows: int, d: int) -> bool:
    """Whether exchanges, which factor a d × d matrix for every trial, take seconds at most."""
    return d <= 32 or (rows == inputs and d <= 200 and inputs * d * d <= 5e8)


class _Draw:
    """The rows at one θ, and coordinates in which observing all candidates alike gives M = I."""

    def __init__(self, problem: Problem, theta: Tensor | None) -> None:
        self._problem, d = problem, len(problem.prior)
        self.rows, total = problem.candidates.by_input(theta)
        self._share = total.scaled(math.sqrt(problem.count / len(self.rows)))
        measured = problem.measured
        self._known = measured.summed(theta) if measured else Rows(np.zeros((1, d)), np.zeros(d))
        self._gradients, self._slack = problem.gradients(theta)
        self.warnings = (*total.warnings, *self._known.warnings)
        self.factor = self._with(self._share.matrix)
        self.root, self.goals = self.factor.root, self.factor.rank
        if problem.goals:
            self._put_goals_last()

    def known(self) -> np.ndarray:
        rows = np.vstack(
            [self._known.matrix @ self.root, self._problem.prior[:, None] ** 0.5 * self.root]
        )
        return triangles(rows)

    def errors(self, counts: np.ndarray) -> np.ndarray:
        """Return the standard errors of the parameters, then the goals, under this plan."""
        used = np.flatnonzero(counts)
        rows = self.rows[used] * np.sqrt(counts[used])[:, None, None]
        factor = self._with(rows.reshape(-1, rows.shape[-1]))
        goals = factor.standard_errors(self._gradients, self._slack)
        return np.concatenate([factor.standard_errors(), goals])

    def _with(self, rows: np.ndarray) -> Factor:
        errors = np.hypot(self._known.errors, self._share.errors * bool(len(rows)))
        return Factor.of(np.vstack([self._known.matrix, rows]), errors, self._problem.prior)

    def _put_goals_last(self) -> None:
        reached = self.factor.determines(self._gradients, self._slack)
        for name in (name for name, ok in zip(self._problem.goals, reached, strict=True) if not ok):
            free = _named(self._problem, self.factor.free)
            raise UnsupportedError(
                f"No choice of these candidates can determine the goal {name!r}: it changes along "
                f"a direction of {free} that leaves every prediction as it is. "
                "fs.identify names what can be determined. Aim at that, add other kinds of "
                "candidates, or hold a parameter fixed with params=." + _besides(self)
            )
        whitened = self._gradients @ self.root
        _, sizes, axes = np.linalg.svd(whitened / np.linalg.norm(whitened, axis=1)[:, None])
        self.root, self.goals = self.root @ axes[::-1].T, int((sizes > 1e-7).sum())


def written_out(problem: Problem) -> Solution:
    thetas = problem.thetas
    each = progress.track(thetas, "Draws", len(thetas)) if len(thetas) > 1 else thetas
    draws = [_Draw(problem, theta) for theta in each]
    criterion, goals = _criterion(problem, draws)
    nothing = np.zeros(len(criterion), int)
    start = criterion.triangle(nothing)
    base = criterion.value(start) if _determines(start, criterion.nuisance) else -math.inf
    missing = int((np.linalg.svd(start, compute_uv=False) ** 2 <= _UNKNOWN).sum(axis=1).max())
    least, invertible, found = -(-missing // criterion.rows.shape[2]), not missing, []
    if problem.count < least and not problem.goals:
        raise _too_few(problem, missing, least)
    if not invertible or is_small(len(criterion), criterion.rows[0, ..., 0].size, criterion.r):
        gap = _GAP * max(min(goals, -base), 1e-6)
        found.append(exchanged(criterion, problem.count, problem.repeats, gap))
    # Where few observations must serve many directions, greedy choice has the better bound.
    if invertible and (not found or efficiency(found[0], base, goals) < 0.9):
        found.append(_greedily(criterion, start, problem))
    choice = max(found, key=lambda one: one.value)
    choice = replace(choice, ceiling=min(one.ceiling for one in found))
    end = criterion.triangle(choice.counts)
    if not _determines(end, criterion.nuisance):
        raise _too_few(problem, missing, max(least, problem.count + 1))
    warnings = [warning for draw in draws for warning in draw.warnings]
    never = np.all([draw.factor.free for draw in draws], axis=0)
    if not problem.goals and never.any():
        warnings.append(
            f"No choice of these candidates determines {_named(problem, never)}. The plan is for "
            f"the {counted(criterion.r, 'combination')} that they can, which fs.identify names."
        )
    errors = np.array([draw.errors(choice.counts) for draw in draws])
    informed = problem.measured is not None or problem.prior.any()
    return Solution(
        choice.counts,
        efficiency(choice, base, goals),
        (choice.value - base) / 2,
        criterion.gains(end) / 2,
        choice.method,
        errors.copy,
        np.array([draw.errors(nothing) for draw in draws]) if informed else None,
        tuple(dict.fromkeys(warnings)),
    )


def _besides(draw: _Draw) -> str:
    """Return the model's warnings for a refusal, which a rough solver may well have caused."""
    return "".join(f" {warning}" for warning in dict.fromkeys(draw.warnings))


def _named(problem: Problem, chosen: np.ndarray) -> str:
    return first_few(list(compress(problem.names, chosen)), 8)


def _criterion(problem: Problem, draws: Sequence[_Draw]) -> tuple[Criterion, float]:
    """Return the criterion, and the mean number of quantities that it is about."""
    r = max(draw.factor.rank for draw in draws)
    if not r or not any(draw.rows.any() for draw in draws):
        raise UnsupportedError(
            "No candidate says anything about the parameters: the predictions do not depend on "
            "them there. Pass other candidates, or other values of the parameters."
            + _besides(draws[0])
        )
    # A draw of lower rank is filled up with directions that are known and never observed.
    rows = np.zeros((len(draws), *draws[0].rows.shape[:2], r))
    known = np.tile(np.eye(r), (len(draws), 1, 1))
    for place, draw in enumerate(draws):
        first = r - draw.factor.rank
        flat = draw.rows.reshape(-1, draw.rows.shape[-1])
        np.matmul(flat, draw.root, out=rows[place].reshape(-1, r)[:, first:])
        known[place, first:, first:] = draw.known()
    if not problem.goals:
        return Criterion(rows, known, 0), float(np.mean([draw.goals for draw in draws]))
    goals = max(draw.goals for draw in draws)
    return Criterion(rows, known, r - goals), goals


def _determines(triangle: np.ndarray, first: int) -> bool:
    """Whether the coordinates from `first` on have information, whatever the others are."""
    least = np.linalg.svd(triangle[:, first:, first:], compute_uv=False).min()
    return bool(least**2 > _UNKNOWN)


def _greedily(criterion: Criterion, start: np.ndarray, problem: Problem) -> Choice:
    def covariance(rows: Tensor) -> WoodburyCovariance:
        block = Dense(rows.contiguous()[:, :, None])
        return WoodburyCovariance(
            [Gradients([(slice(0, block.size), block)], block.size)], None, 1.0
        )

    whitened, nuisance = torch.from_numpy(criterion.whitened(start)), criterion.nuisance
    given = [covariance(rows[..., :nuisance]) for rows in whitened] if nuisance else []
    found = greedy(list(map(covariance, whitened)), given, problem.count, problem.repeats)
    value = criterion.value(criterion.triangle(found.counts))
    return replace(found, value=value, ceiling=max(value, found.ceiling + criterion.value(start)))


def _too_few(problem: Problem, missing: int, least: int) -> InputError:
    what = "the goal" if problem.goals else f"the {counted(missing, 'direction')} not yet known"
    return InputError(
        f"count={problem.count} is too few to determine {what}. Pass count={least} or more, the "
        "points already measured as X=, or prior_precision=."
    )
