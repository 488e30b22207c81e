"""For each kind of prior: the data sets that it can give, and the posterior after each."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import special

from fisherscope.core.errors import InputError
from fisherscope.divergences.finite import Form
from fisherscope.execution.memory import require_memory
from fisherscope.generalization.conjugate.base import Conjugate
from fisherscope.generalization.conjugate.dirichlet import Dirichlet
from fisherscope.generalization.conjugate.regression import LinearRegression
from fisherscope.generalization.draws.measure_draws import MeasureDraws
from fisherscope.generalization.draws.weights import Weights
from fisherscope.generalization.posterior import Posterior
from fisherscope.numerics import count_vectors
from fisherscope.numerics.real_arrays import finite_tensor


class Experiment(ABC):
    """A prior, and how data arise from it."""

    @abstractmethod
    def simulated(self, n: int, random: np.random.Generator) -> Any:
        """Return one data set, from a distribution drawn from the prior."""

    @abstractmethod
    def posteriors(self, datasets: Sequence[Any]) -> list[Posterior]:
        """Return posteriors whose first axes, joined, run over the data sets."""

    def values_a_dataset(self, n: int) -> int:
        return n

    def extreme_datasets(self, n: int) -> list[Any]:
        """Return possible data sets that a simulation would miss, and on which rules break."""
        return []

    def enumerated(self, n: int, most: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Return every possible data set and its probability, if there are at most `most`."""
        return None


class _Counts(Experiment):
    """One whose data are the counts of finitely many categories, and so can be listed."""

    categories: int

    @abstractmethod
    def _possible(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those of all the count vectors that are possible, and their probabilities."""

    def enumerated(self, n: int, most: int) -> tuple[np.ndarray, np.ndarray] | None:
        count = math.comb(n + self.categories - 1, self.categories - 1)
        if count > most:
            return None
        job = f"Listing every data set of n={n:,}"
        require_memory(80 * self.categories * count, job=job, remedy="Lower max_enumerated.")
        return self._possible(count_vectors.count_vectors(n, self.categories))

    def values_a_dataset(self, n: int) -> int:
        return self.categories


def experiment(prior: Any, X: Any) -> Experiment:
    if isinstance(prior, LinearRegression) != (X is not None):
        raise InputError("X= gives the inputs of a LinearRegression prior. Pass both or neither.")
    if isinstance(prior, LinearRegression):
        return _Regression(prior, X)
    if isinstance(prior, Conjugate) and not prior._batch:
        return _Multinomial(prior) if isinstance(prior, Dirichlet) else _Conjugate(prior)
    if isinstance(prior, MeasureDraws) and len(prior.shape) == 1:
        return _Candidates(prior)
    raise InputError(
        "This prior cannot generate data. Pass one conjugate prior from "
        "fs.posteriors, or an Ensemble of probabilities with no axis of inputs."
    )


class _Conjugate(Experiment):
    def __init__(self, prior: Conjugate) -> None:
        self.prior = type(prior)(**{k: v.detach().cpu().numpy() for k, v in prior._values.items()})

    def simulated(self, n: int, random: np.random.Generator) -> Any:
        return self.prior._simulated(n, random)

    def posteriors(self, datasets: Sequence[Any]) -> list[Posterior]:
        return [self.prior.update(np.stack(datasets))]


class _Multinomial(_Conjugate, _Counts):
    def __init__(self, prior: Dirichlet) -> None:
        super().__init__(prior)
        self.categories = len(prior.concentration)

    def _possible(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return counts, count_vectors.dirichlet_multinomial(counts, self.prior.concentration)

    def extreme_datasets(self, n: int) -> list[Any]:
        return [n * (np.arange(self.categories) == only) for only in (0, self.categories - 1)]


class _Regression(Experiment):
    def __init__(self, prior: LinearRegression, X: Any) -> None:
        self.prior, self.X = prior, finite_tensor("X", X).detach().cpu().numpy()
        if self.X.ndim != 2:
            raise InputError(f"X has shape {self.X.shape}. Pass one row an input.")
        prior.predict(self.X)

    def simulated(self, n: int, random: np.random.Generator) -> Any:
        return self.prior._simulated(self.X, n, random)

    def posteriors(self, datasets: Sequence[Any]) -> list[Posterior]:
        return [self.prior.update(*data).predict(self.X[None]) for data in datasets]

    def values_a_dataset(self, n: int) -> int:
        return (n + len(self.X)) * self.X.shape[1]


class _Candidates(_Counts):
    """The truth is one of the ensemble's members."""

    def __init__(self, draws: MeasureDraws) -> None:
        ((_, block),) = draws.blocks("Reading the prior", whole_rows=True)
        members = block.measure().detach().cpu().numpy()
        if not np.allclose(members.sum(1), 1):
            raise InputError("The prior's members do not sum to 1, so they give no data. Fix them.")
        self.members = members / members.sum(1, keepdims=True)
        self.weights = draws.weights.values.detach().cpu()
        self.categories = members.shape[1]

    def simulated(self, n: int, random: np.random.Generator) -> Any:
        return random.multinomial(n, random.choice(self.members, p=self.weights.numpy()))

    def posteriors(self, datasets: Sequence[Any]) -> list[Posterior]:
        members = self.members[None, :, None]
        weights = (torch.from_numpy(special.softmax(self._log_joint(c))) for c in datasets)
        return [MeasureDraws(members, Form.MEASURE, Weights(w, None)) for w in weights]

    def _possible(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = np.array([np.logaddexp.reduce(self._log_joint(row)) for row in counts])
        return counts[logs > -np.inf], np.exp(logs[logs > -np.inf])

    def _log_joint(self, counts: np.ndarray) -> np.ndarray:
        return count_vectors.log_multinomial(counts, self.members) + torch.log(self.weights).numpy()
