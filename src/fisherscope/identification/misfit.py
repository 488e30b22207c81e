"""How badly a model fits its data: -2 log likelihood, up to a constant, with its derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fisherscope.families.base import root_operator
from fisherscope.fisher.exact.factor import triangle
from fisherscope.identification.response import Response

# A search needs few digits of its derivatives, and up to here forward differences are cheapest.
_DIFFERENCED_PARAMETERS = 64
_KEPT_ENTRIES = 2**24


@dataclass(frozen=True, eq=False)
class Misfit(ABC):
    """D(θ), in whose units a rise of 1 is one standard error."""

    response: Response

    @abstractmethod
    def values(self, outputs: np.ndarray) -> np.ndarray:
        """Return D for each row of `Response.outputs`, which is infinite where it is undefined."""

    @abstractmethod
    def _terms(
        self, inputs: slice, outputs: np.ndarray, slopes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return these inputs' rows of J and share of -∇D/2, from slopes (inputs, m, d)."""

    def linearised(
        self, theta: np.ndarray, outputs: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return R and b such that D(θ + δ) ≈ D(θ) - 2b·δ + |Rδ|², as in Fisher scoring.

        `steps` are short enough for a forward difference, shape (d,). The third result is the
        outputs' slopes, shape (inputs, m, d), unless they are too many to keep.
        """
        d, slopes = len(theta), None
        if d * len(outputs) > _KEPT_ENTRIES:
            batches = self._own_batches(theta)
        else:
            slopes = self._slopes(theta, outputs, steps)
            batches = iter([self._terms(slice(None), outputs.reshape(len(slopes), -1), slopes)])
        upper, descent = None, np.zeros(d)
        for rows, share in batches:
            upper, descent = triangle(rows, upper), descent + share
        assert upper is not None
        return upper, descent, slopes

    def descent(self, theta: np.ndarray) -> np.ndarray:
        """Return -∇D/2 from the model's own derivatives."""
        return np.sum([share for _, share in self._own_batches(theta)], axis=0)

    def descent_from(self, outputs: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return what -∇D/2 would be at these outputs if the slopes had not changed."""
        return self._terms(slice(None), outputs.reshape(len(slopes), -1), slopes)[1]

    def _slopes(self, theta: np.ndarray, outputs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        response, d = self.response, len(theta)
        if d > _DIFFERENCED_PARAMETERS or response.source.rounding > 1e-10:
            batches = response.source.output_jacobians(torch.from_numpy(theta))
            return np.concatenate([slopes.cpu().numpy() for _, slopes in batches])
        steps = np.where(theta + steps > response.upper, -steps, steps)
        slopes = self._quotients(theta, outputs, steps, np.arange(d))
        if not np.isfinite(slopes).all():
            failed = np.flatnonzero(~np.isfinite(slopes).all(axis=1))
            slopes[failed] = self._quotients(theta, outputs, -steps, failed)
            slopes[~np.isfinite(slopes)] = 0
        return slopes.T.reshape(response.shape[0], -1, d)

    def _quotients(
        self, theta: np.ndarray, outputs: np.ndarray, steps: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        points = (theta + np.diag(steps)[columns]).clip(self.response.lower, self.response.upper)
        return (self.response.outputs(points) - outputs) / (points - theta).sum(
            axis=1, keepdims=True
        )

    def _own_batches(self, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        start = 0
        for outputs, slopes in self.response.source.output_jacobians(torch.from_numpy(theta)):
            inputs, start = slice(start, start + len(outputs)), start + len(outputs)
            yield self._terms(inputs, outputs.cpu().numpy(), slopes.cpu().numpy())


@dataclass(frozen=True, eq=False)
class SquaredError(Misfit):
    """Σ (precision·(y - output))² + constant, for Gaussian noise that does not depend on θ.

    Attributes:
        y: Shape (inputs, positions·k).
        precisions: Each output's 1/sd, shaped like y.
        constant: The part that no θ changes, from the scatter of repeated observations.
    """

    y: np.ndarray
    precisions: np.ndarray
    constant: float = 0.0

    def with_noise(self, factor: float) -> "SquaredError":
        """Return the misfit if every sd were `factor` times as large."""
        return replace(
            self, precisions=self.precisions / factor, constant=self.constant / factor**2
        )

    def values(self, outputs: np.ndarray) -> np.ndarray:
        residuals = (outputs - self.y.ravel()) * self.precisions.ravel()
        return np.fmin(np.vecdot(residuals, residuals) + self.constant, np.inf)

    def _terms(
        self, inputs: slice, outputs: np.ndarray, slopes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        precisions = self.precisions[inputs]
        rows = (slopes * precisions[..., None]).reshape(outputs.size, -1)
        return rows, ((self.y[inputs] - outputs) * precisions).ravel() @ rows


@dataclass(frozen=True, eq=False)
class Deviance(Misfit):
    """-2 log likelihood under the source's family, of a y that `observed` has shaped."""

    y: Tensor

    def values(self, outputs: np.ndarray) -> np.ndarray:
        shaped = torch.from_numpy(outputs).reshape(-1, *self.response.shape)
        logs = self.response.source.family.log_likelihood(shaped, self.y)
        return np.fmin(-2 * logs.sum(dim=(1, 2)).numpy(), np.inf)

    def _terms(
        self, inputs: slice, outputs: np.ndarray, slopes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        family, shape, d = self.response.source.family, self.response.shape, slopes.shape[-1]
        y = self.y if shape[0] == 1 else self.y[inputs]
        with torch.inference_mode(False), torch.enable_grad():
            shaped = torch.tensor(outputs, device="cpu").reshape(-1, *shape[1:]).requires_grad_()
            (scores,) = torch.autograd.grad(family.log_likelihood(shaped, y.clone()).sum(), shaped)
        tangents = torch.from_numpy(slopes).movedim(-1, 0).reshape(d, *shaped.shape)
        rows = root_operator(family, shaped.detach()).push(tangents).flatten(2).numpy()
        rows = (rows * self.response.weights[inputs]).reshape(d, -1).T
        return rows, scores.numpy().ravel() @ slopes.reshape(-1, d)
