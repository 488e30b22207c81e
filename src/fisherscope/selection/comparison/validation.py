"""Nested cross-validation of one candidate."""

from dataclasses import dataclass

import numpy as np

from fisherscope.execution.progress import task
from fisherscope.selection.data.folds import Folds
from fisherscope.selection.fitting.learners import Learner

# Penalties whose held-out losses differ by less than this share are tied, and the stronger wins.
_TIE = 1e-6


@dataclass(frozen=True, eq=False)
class Validated:
    """One fit for each fold, and last the fit to all rows.

    Attributes:
        trains: Each fit's blocks, shape (folds + 1, blocks).
        thetas: Shape (folds + 1, d).
        penalties: Each chosen inside its fit's own rows.
        inner_losses: The mean held-out loss that chose each penalty.
        converged: Whether each fit converged.
    """

    trains: np.ndarray
    thetas: np.ndarray
    penalties: np.ndarray
    inner_losses: np.ndarray
    converged: np.ndarray


def validate(learner: Learner, folds: Folds) -> Validated:
    """Choose each fold's penalty on its inner folds, and refit with it."""
    problem = learner.problem
    scored = folds.inner_tests.sum(axis=0) > 0
    # The fit to all rows may use every inner score.
    choosers = np.concatenate([folds.inner_tests, scored[None]])
    rows = choosers.sum(axis=1) @ np.diff(problem.edges)

    lowest = np.full(len(choosers), np.inf)
    penalties = np.full(len(choosers), learner.penalties[0])
    searching = np.ones(len(choosers), bool)
    with task("Choosing the penalty", len(learner.penalties)) as advance:
        for penalty, thetas in zip(
            learner.penalties, learner.path(folds.inner_trains), strict=True
        ):
            losses = np.zeros(scored.shape)
            for block in np.flatnonzero(scored.any(axis=0)).tolist():
                fits = scored[:, block]
                losses[fits, block] = problem.block_losses(thetas[fits], block)
            means = np.where(choosers, losses, 0).sum(axis=(1, 2)) / rows
            better = searching & (means < lowest * (1 - _TIE))
            lowest[better], penalties[better] = means[better], penalty
            searching &= means / learner.overshoot <= lowest
            advance(1)
            if not searching.any():
                break

    trains = np.concatenate([folds.trains, np.ones((1, problem.blocks), bool)])
    thetas, converged = learner.fit(trains, penalties)
    return Validated(trains, thetas, penalties, lowest, converged)
