"""A model on its inputs as a function of θ alone, which is NaN wherever the model fails."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.execution.patience import OutOfPatience, counting_calls
from fisherscope.families.base import root_operator
from fisherscope.fisher.exact.triangle import Rows, jacobian_rows
from fisherscope.fisher.sources.base import Source

# An evaluation may take this many times its usual work. One of fewer calls holds no solver.
_PATIENCE, _SHORT_CALL = 100, 60
# What that falls to, by half with each that is given up.
_LEAST_PATIENCE = 10


@dataclass(frozen=True, eq=False)
class Response:
    """A model on its inputs, as a function of θ in NumPy.

    Attributes:
        theta: The parameters that were passed, shape (d,).
        lower: The least value of each parameter, shape (d,).
        upper: The greatest.
        weights: The root of how much each row of the source's Jacobian counts, shape
            (inputs, 1) or (inputs, rows of an input).
        abandoned: For each θ at which a solver was given up, which parameters had changed sign.
    """

    source: Source
    theta: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    weights: np.ndarray
    abandoned: list[np.ndarray] = field(default_factory=list)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of the outputs at one θ: (inputs, positions, k)."""
        return tuple(self.source.outputs(torch.from_numpy(self.theta)[None]).shape[1:])

    def outputs(self, thetas: np.ndarray) -> np.ndarray:
        """Return shape (draws, inputs·positions·k), with NaN for a θ at which the model fails."""
        try:
            with self._patiently(thetas, len(thetas)):
                found = self.source.outputs(torch.from_numpy(thetas))
        except InputError:
            if len(thetas) == 1:
                return np.full((1, np.prod(self.shape)), np.nan)
            return np.concatenate([self.outputs(theta[None]) for theta in thetas])
        return found.numpy().reshape(len(thetas), -1)

    def rows(self, theta: np.ndarray) -> Rows:
        # The model is known to be quick at its own θ, and is taken to be so nearby.
        near = np.abs(theta - self.theta) <= np.abs(self.theta) * 0.9
        with nullcontext() if near.all() else self._patiently(theta[None], len(theta) + 4):
            return jacobian_rows(self.source, torch.from_numpy(theta), self.weights)

    @contextmanager
    def _patiently(self, thetas: np.ndarray, evaluations: int) -> Iterator[None]:
        """Count a solver that runs on and on as failing, and avoid the sign that did it."""
        if self._usual_calls < _SHORT_CALL:
            yield
            return
        flipped = (np.sign(thetas) != np.sign(self.theta)).any(axis=0) & (self.theta != 0)
        if not any(signs.any() and flipped[signs].all() for signs in self.abandoned):
            patience = max(_PATIENCE / 2 ** min(len(self.abandoned), 9), _LEAST_PATIENCE)
            with suppress(OutOfPatience):
                with counting_calls(patience * max(self._usual_calls, 1000) * evaluations):
                    yield
                return
            if evaluations == 1:
                self.abandoned.append(flipped)
        raise InputError("The model's solver does not finish at these parameters.")

    @cached_property
    def _usual_calls(self) -> int:
        with counting_calls() as count, suppress(UnsupportedError):
            self.source.outputs(torch.from_numpy(self.theta)[None])
        return count.calls

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return how many standard deviations lie between rows of outputs, shape (draws,)."""
        middle, change = (
            torch.from_numpy(part).reshape(-1, *self.shape)
            for part in ((first + second) / 2, second - first)
        )
        rows = root_operator(self.source.family, middle).push(change).flatten(2).numpy()
        if self.weights.shape[1] > 1:
            rows = rows[..., : self.weights.shape[1]]
        return np.linalg.norm(rows * self.weights, axis=(1, 2))
