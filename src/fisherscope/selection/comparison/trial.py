"""One candidate, fitted to the shared folds and scored on the rows that it has not seen."""

from dataclasses import dataclass

import numpy as np

from fisherscope.selection.comparison.candidates import Candidate
from fisherscope.selection.comparison.validation import Validated, validate
from fisherscope.selection.data.design import Design
from fisherscope.selection.data.folds import Folds
from fisherscope.selection.data.targets import Target
from fisherscope.selection.fitting.architecture import Architecture
from fisherscope.selection.fitting.learners import learner_for
from fisherscope.selection.fitting.problem import FittingProblem
from fisherscope.selection.measures.posterior import LEAST_NOISE

# A held-out rate is scored as at most e to this power. Beyond it, float64 skips whole counts.
LARGEST_LOG_RATE = 35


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
    design: Design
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


def run_trial(
    candidate: Candidate, design: Design, target: Target, folds: Folds, seed: int
) -> Trial:
    """Cross-validate a candidate. The rows of `design` and `target` are sorted by block."""
    network = Architecture((design.features.shape[1], *candidate.hidden, target.likelihood.outputs))
    sizes = np.bincount(folds.blocks)
    edges = np.concatenate([[0], np.cumsum(sizes)])
    problem = FittingProblem(network, target.likelihood, design.features, target.y, edges)
    fits = validate(learner_for(problem, seed), folds)

    held_out = [design.features[edges[block] : edges[block + 1]] for block in folds.tests]
    outputs = np.hstack(list(map(network.predict, fits.thetas, held_out)))
    if target.likelihood.name == "poisson":
        outputs = np.minimum(outputs, LARGEST_LOG_RATE)
    noises = np.ones(outputs.shape[1])
    if target.likelihood.name == "gaussian":
        noises = np.repeat(np.maximum(2 * fits.inner_losses[:-1], LEAST_NOISE), sizes[folds.tests])
    losses = target.likelihood.log_loss(outputs, target.y[-len(noises) :], noises)
    return Trial(candidate, design, problem, fits, outputs, noises, losses)
