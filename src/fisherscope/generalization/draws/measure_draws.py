"""A posterior given as draws of measures on finitely many outcomes, read a tile at a time."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from fisherscope.divergences.finite import Finite, Form, log_softmax
from fisherscope.divergences.measures import outcome_shares
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import track
from fisherscope.generalization.draws.weights import Weights
from fisherscope.generalization.posterior import Measure, Posterior, log_measure
from fisherscope.numerics.partition import Tile, tiles
from fisherscope.numerics.powers import log_power_mean, scaled_expm1
from fisherscope.numerics.real_arrays import Array, as_float64

# The logarithm of about the smallest double that has all its digits.
_LOG_TINY = -700.0


class MeasureDraws(Posterior):
    """Holds the user's array (chains, draws, *inputs, last) without ever copying all of it."""

    def __init__(self, array: Array, form: Form, weights: Weights) -> None:
        self.array, self.form, self.weights = array, form, weights
        outcomes = 2 if form in (Form.SUCCESS, Form.SUCCESS_LOGIT) else array.shape[-1]
        self.shape = (*array.shape[2:-1], outcomes)

    def blocks(self, label: str, *, whole_rows: bool = False) -> Iterator[tuple[Tile, Finite]]:
        """Yield tiles of (*inputs, outcomes), each with all its draws on a new first axis."""
        device, draws = self.weights.values.device, len(self.weights.values)
        pieces: list[Tile]
        if getattr(self.array, "requires_grad", False) and torch.is_grad_enabled():
            # Each slice would cost a whole array in the backward pass.
            pieces = [(slice(None),) * len(self.shape)]
        elif whole_rows or self.form not in (Form.MEASURE, Form.LOG_MEASURE):
            rows = tiles(self.shape[:-1], device, depth=draws * self.shape[-1])
            pieces = [(*tile, slice(None)) for tile in rows]
        else:
            pieces = list(tiles(self.shape, device, depth=draws))
        for tile in track(pieces, label, len(pieces)):
            block = as_float64(self.array[:, :, *tile], device).flatten(0, 1).contiguous()
            yield tile, Finite(self.weights.without_idle(block), self.form)

    def _average(self, delta: float) -> Measure:
        require_memory(
            48 * math.prod(self.shape),
            job=f"An estimate of shape {self.shape}",
            remedy="Pass fewer inputs at a time.",
            device=self.weights.values.device,
        )
        logs = self.weights.values.new_empty(self.shape)
        for tile, block in self.blocks("Averaging the draws"):
            logs[tile] = log_power_mean(block.logs(), self.weights.values, delta)
        law = Finite(log_softmax(logs), Form.LOG_MEASURE)
        return Measure(law, logs.logsumexp(-1))

    def _spread(self, average: Measure, delta: float) -> Tensor:
        spread = self.weights.values.new_zeros(self.shape[:-1])
        for tile, shares in self._shares(average, delta):
            spread[tile[:-1]] += self.weights.mean(shares).sum(-1)
        return spread

    @torch.no_grad()
    def _draw_errors(self, q: Measure, delta: float) -> Tensor | None:
        if self.weights.chains is None:
            return None
        errors = torch.zeros_like(self.weights.values)
        for _, shares in self._shares(q, delta):
            errors += shares.flatten(1).sum(1)
        return self.weights.influences(errors / math.prod(self.shape[:-1]))

    @torch.no_grad()
    def _estimate_error(self, average: Measure, delta: float) -> Tensor | None:
        if self.weights.chains is None:
            return None
        logs = log_measure(average)
        errors = torch.empty_like(logs)
        for tile, block in self.blocks("Measuring the Monte Carlo error", whole_rows=True):
            # The delta method: each draw moves log p̂ by this much, and q̂ is p̂ normalised.
            estimate = logs[tile].softmax(-1)
            moves = scaled_expm1(block.logs() - logs[tile], delta).where(estimate > 0, 0)
            moves = estimate * (moves - (estimate * moves).sum(-1, keepdim=True))
            errors[tile] = self.weights.standard_error(moves)
        return errors

    def _shares(self, q: Measure, delta: float) -> Iterator[tuple[Tile, Tensor]]:
        """Yield each draw's shares of D_δ(p, q), tile by tile."""
        logs = log_measure(q).expand(self.shape)
        for tile, block in self.blocks("Measuring the draws' errors"):
            if self.form is Form.MEASURE and logs[tile].min() > _LOG_TINY:
                yield tile, outcome_shares(block.values, logs[tile].exp(), delta)
            else:
                yield tile, outcome_shares(block.logs(), logs[tile], delta, log=True)
