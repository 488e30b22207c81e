"""A linear model's maximum likelihood fit, whose intervals are centred on the truth."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fisherscope.selection.fitting import lbfgs
from fisherscope.selection.fitting.information import linear_information
from fisherscope.selection.fitting.likelihoods import CategoricalLikelihood
from fisherscope.selection.fitting.problem import FittingProblem

_MOST_HESSIANS = 15


class Maximum(NamedTuple):
    """θ, and nF there at unit noise. Along a direction of separation, θ has only gone far."""

    theta: np.ndarray
    information: np.ndarray


def maximum_likelihood(problem: FittingProblem, start: Maximum) -> Maximum | None:
    """Climb from a penalised fit. Return None if the classes are separated completely."""
    everything, (theta, information) = np.ones(problem.blocks, bool), start
    penalised = problem.objective(everything[None], np.zeros(1))
    intercept = problem.architecture.precisions(0.0)

    def objective(thetas: np.ndarray, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = penalised(thetas, fits)
        return values - thetas**2 @ intercept / 2, gradients - intercept * thetas

    for _ in range(_MOST_HESSIANS):
        ridge = np.eye(len(theta)) * 1e-12 * information.diagonal().max()
        factor = linalg.cho_factor(information + ridge, check_finite=False)
        if problem.likelihood.name == "gaussian":
            for _ in range(3):
                theta = theta - linalg.cho_solve(factor, objective(theta[None], np.arange(1))[1][0])
            break
        (moved,), _ = lbfgs.minimize(
            objective,
            theta[None],
            tolerance=1e-10,
            max_steps=20,
            precondition=lambda rows, factor=factor: (  # type: ignore[misc]
                linalg.cho_solve(factor, rows.T, check_finite=False).T
            ),
        )
        if _separates(problem, moved):
            return None
        # The information changes by about as large a share as the outputs move.
        is_fresh, theta = np.abs(moved - theta).sum() < 1e-4, moved
        if is_fresh:
            break
        information = linear_information(problem, theta, everything)
    return Maximum(theta, information)


def _separates(problem: FittingProblem, theta: np.ndarray) -> bool:
    if not isinstance(problem.likelihood, CategoricalLikelihood):
        return False
    logits = problem.likelihood.contrasts @ problem.architecture.predict(theta, problem.features)
    return bool((logits.argmax(axis=0) == problem.y).all())
