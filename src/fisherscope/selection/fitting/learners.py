"""How linear models and networks are fitted, along a path of penalties or at given ones."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy import linalg

from fisherscope.core.seeds import STARTING_WEIGHTS, generator
from fisherscope.execution.blas import threads_for
from fisherscope.selection.fitting import lbfgs
from fisherscope.selection.fitting.information import linear_information
from fisherscope.selection.fitting.problem import FittingProblem

Fits = tuple[np.ndarray, np.ndarray]

# On standardised columns, this is about how far the outputs have moved.
_STALE = 0.2


class Learner(ABC):
    """Fits one model to several sets of blocks at once. `trains` has shape (fits, blocks).

    Attributes:
        penalties: The penalties to try, strongest first.
        overshoot: The search stops once the held-out loss is this many times its lowest.
    """

    penalties: np.ndarray
    overshoot: float

    def __init__(self, problem: FittingProblem) -> None:
        self.problem = problem
        # What one row tells about an output. Counts of 1,000 need penalties 1,000 times as large.
        is_counts = problem.likelihood.name == "poisson"
        self.unit = 10.0 ** round(math.log10(max(problem.y.mean(), 1))) if is_counts else 1.0

    @abstractmethod
    def path(self, trains: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the fits, shape (fits, d), at each of `penalties`, well enough to rank those."""

    @abstractmethod
    def fit(self, trains: np.ndarray, penalties: np.ndarray) -> Fits:
        """Return the fits, shape (fits, d), and whether each converged."""

    def _with_intercepts(self, theta: np.ndarray, trains: np.ndarray) -> np.ndarray:
        problem = self.problem
        thetas = np.tile(theta, (len(trains), 1))
        for start, train in zip(thetas, trains, strict=True):
            constant = problem.likelihood.constant_fit(problem.y[problem.rows(train)])
            start[-len(constant) :] = constant
        return thetas


class _Linear(Learner):
    def __init__(self, problem: FittingProblem) -> None:
        super().__init__(problem)
        rows, inputs = problem.features.shape
        strongest = math.ceil(math.log10(rows * self.unit)) + 2
        self.penalties = 10 ** np.arange(strongest, -4.1, -0.5) if inputs else np.ones(1)


class Ridge(_Linear):
    """Linear least squares, in closed form from each block's cross products."""

    overshoot = math.inf

    def __init__(self, problem: FittingProblem) -> None:
        super().__init__(problem)
        self._products = []
        for block in map(slice, problem.edges[:-1], problem.edges[1:]):
            y = problem.y[block]
            columns = np.column_stack([problem.features[block], np.ones_like(y), y])
            self._products.append(columns.T @ columns)

    def path(self, trains: np.ndarray) -> Iterator[np.ndarray]:
        yield from np.stack([self._solve(train, self.penalties) for train in trains], axis=1)

    def fit(self, trains: np.ndarray, penalties: np.ndarray) -> Fits:
        thetas = [self._solve(*case) for case in zip(trains, penalties[:, None], strict=True)]
        return np.concatenate(thetas), np.ones(len(trains), bool)

    def _solve(self, train: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        products = np.sum([self._products[block] for block in np.flatnonzero(train)], axis=0)
        # With the intercept eliminated, one decomposition serves every penalty.
        means = products[-2] / (products[-2, -2] + self.problem.architecture.precisions(0.0)[-1])
        centred = products - np.outer(products[-2], means)
        with threads_for(len(centred)):
            values, vectors = np.linalg.eigh(centred[:-2, :-2])
        weights = (centred[-1, :-2] @ vectors / (values.clip(0) + penalties[:, None])) @ vectors.T
        return np.column_stack([weights, means[-1] - weights @ means[:-2]])


class GeneralizedLinear(_Linear):
    """Logistic and Poisson regression, by L-BFGS with a recent Hessian as its preconditioner.

    A Hessian costs as much as d gradients, so all the fits share one until they move away from it.
    """

    overshoot = 1.5

    def __init__(self, problem: FittingProblem) -> None:
        super().__init__(problem)
        self._anchor = np.full(problem.architecture.d, np.inf)
        self._fisher = np.empty((0, 0))

    def path(self, trains: np.ndarray) -> Iterator[np.ndarray]:
        thetas = self._with_intercepts(np.zeros(self.problem.architecture.d), trains)
        for penalty in self.penalties:
            thetas, _ = self._solve(trains, penalty, thetas, tolerance=1e-6)
            yield thetas

    def fit(self, trains: np.ndarray, penalties: np.ndarray) -> Fits:
        thetas = self._with_intercepts(np.zeros(self.problem.architecture.d), trains)
        converged = np.zeros(len(trains), bool)
        for penalty in np.unique(penalties):
            same = penalties == penalty
            thetas[same], converged[same] = self._solve(
                trains[same], penalty, thetas[same], tolerance=1e-12
            )
        return thetas, converged

    def _solve(
        self, trains: np.ndarray, penalty: float, thetas: np.ndarray, *, tolerance: float
    ) -> Fits:
        problem = self.problem
        thetas, converged = thetas.copy(), np.zeros(len(trains), bool)
        for attempt in range(40):
            left = np.flatnonzero(~converged)
            theta, train = thetas[left[0]], trains[left[0]]
            rows = train @ np.diff(problem.edges)
            if attempt or np.linalg.norm(theta - self._anchor) > _STALE:
                self._anchor = theta.copy()
                self._fisher = linear_information(problem, theta, train) / rows
            hessian = rows * self._fisher
            ridge = problem.architecture.precisions(penalty) + 1e-12 * hessian.diagonal()
            with threads_for(len(theta)):
                factor = linalg.cho_factor(hessian + np.diag(ridge), check_finite=False)
            thetas[left], converged[left] = lbfgs.minimize(
                problem.objective(trains[left], np.full(len(left), penalty)),
                thetas[left],
                tolerance=tolerance,
                max_steps=20,
                precondition=lambda rows, factor=factor: (  # type: ignore[misc]
                    linalg.cho_solve(factor, rows.T, check_finite=False).T
                ),
            )
            if converged.all():
                break
        return thetas, converged


class Network(Learner):
    """A tanh network, by full-batch L-BFGS in float32.

    Every fit begins at the same seeded weights. A warm start from a stronger penalty would
    inherit its dead units.
    """

    overshoot = 1.3

    def __init__(self, problem: FittingProblem, random: np.random.Generator) -> None:
        super().__init__(problem)
        self.penalties = self.unit * np.array([100, 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.001])
        self._single = dataclasses.replace(problem, features=problem.features.astype(np.float32))
        start = np.zeros((1, problem.architecture.d), np.float32)
        for weights, biases in problem.architecture.layers(start):
            weights[:] = random.normal(size=weights.shape) / math.sqrt(max(weights.shape[2], 1))
            # With zero biases the network is an odd function, and slow to learn any other.
            biases[:] = random.normal(size=biases.shape) / 2
        self._start = start[0]

    def path(self, trains: np.ndarray) -> Iterator[np.ndarray]:
        # A small table's time goes to Python, which a larger batch shares out.
        is_small = len(self.problem.y) * sum(self.problem.architecture.widths[1:]) < 10_000
        for penalties in self.penalties.reshape(-1, 5 if is_small else 1):
            repeated = np.tile(trains, (len(penalties), 1))
            thetas, _ = self._solve(repeated, penalties.repeat(len(trains)), 1e-5, 150)
            yield from np.split(thetas, len(penalties))

    def fit(self, trains: np.ndarray, penalties: np.ndarray) -> Fits:
        return self._solve(trains, penalties, 1e-6, 1000)

    def _solve(self, trains: np.ndarray, penalties: np.ndarray, a_row: float, steps: int) -> Fits:
        thetas, converged = lbfgs.minimize(
            self._single.objective(trains, penalties),
            self._with_intercepts(self._start, trains),
            tolerance=a_row * len(self.problem.y) * 0.1,
            max_steps=steps,
            patience=5,
        )
        return thetas.astype(float), converged


def learner_for(problem: FittingProblem, seed: int, repeat: int = 0) -> Learner:
    if not problem.architecture.is_linear:
        return Network(problem, generator(seed, STARTING_WEIGHTS, *[repeat] * bool(repeat)))
    return Ridge(problem) if problem.likelihood.name == "gaussian" else GeneralizedLinear(problem)
