"""An experiment's inputs, with the repeats of each counted instead of computed again."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import UnsupportedError
from fisherscope.core.spectra import ROUGH_CURVE
from fisherscope.dimension.blocks import operations
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.exact.factor import column_lengths
from fisherscope.fisher.exact.triangle import jacobian_rows
from fisherscope.models.batch import Batch

# Setting up one more engine, and calling it, costs about as much as this many inputs.
_INPUTS_PER_ENGINE = 16
# The overhead of a draw that cannot be batched with others: a few milliseconds.
_UNBATCHED_OPERATIONS = 5e7


@dataclass(frozen=True)
class Trials:
    """The distinct inputs, in order of first appearance, and how often each is presented."""

    inputs: Batch
    counts: np.ndarray


def distinct_trials(engine: Engine, repeats: np.ndarray | None = None) -> Trials | None:
    """Merge equal inputs, each row counting `repeats` times. Return None if they do not stack."""
    whole = engine.source.stacked_inputs()
    if whole is None and repeats is not None:
        raise UnsupportedError("counts= needs inputs of one shape. Pass one row for each trial.")
    if whole is None:
        return None
    columns = [t.reshape(len(whole), -1).cpu().contiguous() for t in whole.tensors]
    keys = np.hstack([np.zeros((len(whole), 1), np.uint8), *map(_as_bytes, columns)])
    rows = keys.view(f"V{keys.shape[1]}").ravel()
    _, first, places = np.unique(rows, return_index=True, return_inverse=True)
    counts = np.bincount(places, repeats)
    order = np.argsort(first)
    order = order[counts[order] > 0]
    return Trials(whole.take(torch.from_numpy(first[order])), counts[order].astype(np.int64))


def engine_on(engine: Engine, inputs: Batch) -> Engine:
    """Return the same model's engine on some of its inputs."""
    if torch.equal(inputs.index, torch.arange(engine.inputs)):
        return engine
    return engine.on_inputs(inputs.kwargs or inputs.args)


class RepeatedTrials:
    """The mean Fisher matrix over the trials, from one engine for each number of repeats.

    Attributes:
        parts: Engines, and the weight of each in the mean.
        operations: A rough cost of one draw. It is not a timing, so it never varies between runs.
        rows: The number of Jacobian rows that are computed, which caps the rank.
        rounding: The relative precision of the derivatives.
        roughness: The relative error of each parameter's derivatives that a solver adds.
    """

    def __init__(self, engine: Engine, repeats: np.ndarray | None = None) -> None:
        self.d, self.rounding = engine.d, engine.source.rounding
        self.parts, self.roughness = _parts(engine, repeats), _roughness(engine)
        unbatched = [not part.source.across_draws(part.current()[None]) for part, _ in self.parts]
        self.operations = sum(operations(part) for part, _ in self.parts)
        self.operations += _UNBATCHED_OPERATIONS * sum(unbatched)
        self.rows = sum(part.rows for part, _ in self.parts)

    def fisher_matrices(self, thetas: Tensor) -> Tensor:
        """Return F at each θ, shape (draws, d, d)."""
        terms = (weight * part.fisher_matrices(thetas).detach() for part, weight in self.parts)
        return sum(terms, next(terms))


def _roughness(engine: Engine) -> Tensor:
    draws = engine.source.across_draws(engine.current()[None])
    if draws is None or ROUGH_CURVE not in draws.engine:
        return torch.zeros(engine.d, dtype=torch.float64)
    rows = jacobian_rows(engine.source)
    lengths = column_lengths(rows.matrix)
    # A column that is zero here says nothing about the error elsewhere in the domain.
    return torch.from_numpy(rows.errors / np.where(lengths > 0, lengths, np.inf)).clamp_max(1)


def _parts(engine: Engine, repeats: np.ndarray | None) -> list[tuple[Engine, float]]:
    trials = distinct_trials(engine, repeats)
    if trials is None:
        return [(engine, 1.0)]
    levels, reduced = np.unique(trials.counts), trials.counts // np.gcd.reduce(trials.counts)
    if reduced.sum() > len(reduced) + _INPUTS_PER_ENGINE * (len(levels) - 1):
        return [_part(engine, trials, level) for level in levels]
    if reduced.sum() == engine.inputs and repeats is None:
        return [(engine, 1.0)]
    rows = torch.from_numpy(np.repeat(np.arange(len(reduced)), reduced))
    return [(engine_on(engine, trials.inputs.take(rows)), 1.0)]


def _part(engine: Engine, trials: Trials, level: int) -> tuple[Engine, float]:
    chosen = trials.counts == level
    share = trials.counts[chosen].sum() / trials.counts.sum()
    return engine_on(engine, trials.inputs.take(torch.from_numpy(chosen))), float(share)


def _as_bytes(rows: Tensor) -> np.ndarray:
    return rows.flatten().view(torch.uint8).view(len(rows), -1).numpy()
