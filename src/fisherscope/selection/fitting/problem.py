"""The penalised loss of many fits of one model, each on its own blocks of rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fisherscope.selection.fitting.architecture import Architecture
from fisherscope.selection.fitting.lbfgs import Objective
from fisherscope.selection.fitting.likelihoods import Likelihood

# The activations of one chunk of rows, which should stay in the processor's cache.
_CHUNK_VALUES = 2**17
_LEAST_CHUNK = 400


@dataclass(frozen=True, eq=False)
class FittingProblem:
    """A model and a table whose rows are sorted by block.

    A set of rows is a boolean vector over the blocks, so no fit copies or masks the table.

    Attributes:
        features: Shape (rows, inputs). Losses are computed in its dtype.
        y: Class numbers, standardised values or counts, shape (rows,).
        edges: Block b holds rows edges[b] to edges[b + 1].
    """

    architecture: Architecture
    likelihood: Likelihood
    features: np.ndarray
    y: np.ndarray
    edges: np.ndarray

    @property
    def blocks(self) -> int:
        return len(self.edges) - 1

    def rows(self, blocks: np.ndarray) -> np.ndarray:
        """Return the row mask of a set of blocks."""
        return np.repeat(blocks, np.diff(self.edges))

    def chunks(self, block: int, values_a_row: int) -> Iterator[slice]:
        """Cut a block into even runs of rows."""
        start, stop = self.edges[block : block + 2]
        size = max(_LEAST_CHUNK, _CHUNK_VALUES // max(values_a_row, 1))
        cuts = np.linspace(start, stop, 1 - (start - stop) // size).astype(int)
        return map(slice, cuts[:-1], cuts[1:])

    def objective(self, trains: np.ndarray, penalties: np.ndarray) -> Objective:
        """Return each fit's loss summed over its blocks, plus ½ Σ precision·θ².

        Args:
            trains: Each fit's blocks, shape (fits, blocks).
            penalties: Shape (fits,).
        """
        network = self.architecture
        precisions = network.precisions(penalties).astype(self.features.dtype)
        width = max(network.widths[1:]) + 2
        chunks = [list(self.chunks(b, width * trains[:, b].sum())) for b in range(self.blocks)]

        def evaluate(thetas: np.ndarray, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gradients = precisions[fits] * thetas
            totals = np.vecdot(gradients, thetas).astype(float) / 2
            for users, runs in zip(trains[fits].T, chunks, strict=True):
                some = thetas[users]
                for run in runs if len(some) else ():
                    values = network.activations(some, self.features[run])
                    losses, slope = self.likelihood.loss_and_slope(values[-1], self.y[run])
                    totals[users] += losses.sum(axis=1, dtype=float)
                    gradients[users] += network.gradients(some, self.features[run], values, slope)
            return totals, gradients

        return evaluate

    def block_losses(self, thetas: np.ndarray, block: int) -> np.ndarray:
        """Return each fit's loss summed over one block. A loss that overflows is infinite."""
        totals = np.zeros(len(thetas))
        for run in self.chunks(block, len(thetas) * max(self.architecture.widths[1:])):
            outputs = self.architecture.activations(thetas, self.features[run])[-1]
            with np.errstate(over="ignore"):
                totals += self.likelihood.loss_and_slope(outputs, self.y[run])[0].sum(axis=1)
        return totals
