"""The weights of a posterior's draws."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fisherscope.numerics.autocorrelation import chain_error


@dataclass(frozen=True, eq=False)
class Weights:
    """One weight a draw, chain after chain.

    Attributes:
        values: They sum to 1, shape (chains·draws,).
        chains: The number of Markov chains, or None for a fixed ensemble.
    """

    values: Tensor
    chains: int | None

    def without_idle(self, draws: Tensor, axis: int = 0) -> Tensor:
        """Replace each draw of weight 0 by the heaviest, so that it cannot give 0·inf."""
        idle = self.values == 0
        if not idle.any():
            return draws
        order = torch.arange(len(idle), device=idle.device)
        return draws.index_select(axis, order.where(~idle, self.values.argmax()))

    def mean(self, values: Tensor) -> Tensor:
        """Return the weighted mean over the first axis."""
        idle = (self.values == 0).reshape(-1, *[1] * (values.ndim - 1))
        return torch.tensordot(self.values, values.where(~idle, 0) if idle.any() else values, 1)

    def influences(self, values: Tensor) -> Tensor:
        """Return a series (chains, draws, ...) whose plain mean errs as the weighted mean does."""
        scale = (len(self.values) * self.values).reshape(-1, *[1] * (values.ndim - 1))
        return (scale * (values - self.mean(values))).unflatten(0, (self.chains or 1, -1))

    def standard_error(self, values: Tensor) -> Tensor:
        """Return the Monte Carlo error of the weighted mean over the first axis."""
        return chain_error(self.influences(values)).standard_error
