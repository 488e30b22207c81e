"""Nested cross-validation of one candidate: fits to the shared folds, scored on unseen rows."""

from dataclasses import dataclass

import numpy as np

from fisherscope.execution.progress import task
from fisherscope.selection.comparison.candidates import Candidate
from fisherscope.selection.data.design import DesignMatrix
from fisherscope.selection.data.folds import Folds
from fisherscope.selection.data.targets import Target
from fisherscope.selection.fitting.architecture import Architecture
from fisherscope.selection.fitting.learners import Learner, learner_for
from fisherscope.selection.fitting.likelihoods import CategoricalLikelihood
from fisherscope.selection.fitting.problem import FittingProblem
from fisherscope.selection.measures.posterior import LEAST_NOISE

# A held-out rate is scored as at most e to this power. Beyond it, float64 skips whole counts.
LARGEST_LOG_RATE = 35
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


@dataclass(frozen=True, eq=False)
class Trial:
    """The arrays cover the held-out rows of each fold in turn, which are the problem's last.

    Attributes:
        outputs: Shape (outputs, rows).
        noises: The variance that each Gaussian prediction claims: the held-out error inside its
            fold's training rows. Training residuals would flatter a flexible model.
        losses: In nats, for the target as the likelihood takes it.
    """

    candidate: Candidate
    design: DesignMatrix
    problem: FittingProblem
    fits: Validated
    outputs: np.ndarray
    noises: np.ndarray
    losses: np.ndarray

    @property
    def parameters(self) -> int:
        return Architecture((len(self.design.names), *self.problem.architecture.widths[1:])).d

    @property
    def y(self) -> np.ndarray:
        return self.problem.y[-len(self.losses) :]

    @property
    def score(self) -> float:
        """The share of right classes, or else the mean squared error."""
        likelihood, outputs = self.problem.likelihood, self.outputs
        if isinstance(likelihood, CategoricalLikelihood):
            return float(np.mean((likelihood.contrasts @ outputs).argmax(axis=0) == self.y))
        means = np.exp(outputs[0]) if likelihood.name == "poisson" else outputs[0]
        return float(np.mean((means - self.y) ** 2))


def run_trial(
    candidate: Candidate,
    design: DesignMatrix,
    target: Target,
    folds: Folds,
    seed: int,
    repeat: int = 0,
) -> Trial:
    """Cross-validate a candidate. The rows of `design` and `target` are sorted by block."""
    network = Architecture((design.features.shape[1], *candidate.hidden, target.likelihood.outputs))
    sizes = np.bincount(folds.blocks)
    edges = np.concatenate([[0], np.cumsum(sizes)])
    problem = FittingProblem(network, target.likelihood, design.features, target.y, edges)
    fits = validate(learner_for(problem, seed, repeat), folds)

    held_out = [design.features[edges[block] : edges[block + 1]] for block in folds.tests]
    outputs = np.hstack(list(map(network.predict, fits.thetas, held_out)))
    if target.likelihood.name == "poisson":
        outputs = np.minimum(outputs, LARGEST_LOG_RATE)
    noises = np.ones(outputs.shape[1])
    if target.likelihood.name == "gaussian":
        noises = np.repeat(np.maximum(2 * fits.inner_losses[:-1], LEAST_NOISE), sizes[folds.tests])
    losses = target.likelihood.log_loss(outputs, target.y[-len(noises) :], noises)
    return Trial(candidate, design, problem, fits, outputs, noises, losses)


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
