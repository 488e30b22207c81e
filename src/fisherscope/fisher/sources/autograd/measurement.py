"""From a module's outputs to the vectors that, sent backwards, give the Jacobian's rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.seeds import generator
from fisherscope.families import Family
from fisherscope.families.base import root_operator
from fisherscope.families.roots import Root, sampled_root
from fisherscope.models.batch import Batch
from fisherscope.models.readout import Readout, by_input
from fisherscope.models.session import Session

# Backward passes in float32 would underflow from cotangents that are all below the first size,
# and crawl through subnormal numbers from any below the second.
_BOOSTED_BELOW, _NEGLIGIBLE = 1e-10, 1e-28


@dataclass(frozen=True)
class OutputMap:
    """How a model's outputs are read, and what they mean.

    Attributes:
        label_seed: Seeds one sampled label a position, or None for the exact expectation.
        whitening: A family whose root is used in place of `family`'s own.
    """

    readout: Readout
    family: Family
    label_seed: int | None = None
    whitening: Family | None = None

    def outputs(self, session: Session, arguments: Batch) -> Tensor:
        """Run the model, and return shape (inputs, positions, k)."""
        outputs = self.readout.read(session.call(arguments), self.family)[0]
        return self.readout.positions(by_input(outputs, len(arguments)), arguments)

    def root(self, outputs: Tensor, batch: Batch) -> Root:
        if self.label_seed is None:
            return root_operator(self.whitening or self.family, outputs.double())
        # By input and position, so that neither batching nor padding changes a label.
        streams = (generator(self.label_seed, index) for index in batch.index.tolist())
        uniforms = np.stack([stream.random(outputs.shape[1]) for stream in streams])
        return sampled_root(outputs.double(), torch.from_numpy(uniforms).to(outputs.device))


class Cotangents:
    """The chosen rows of each input's root, in the precision of the outputs.

    Attributes:
        weights: A random weight for each row, shape (inputs, rows).
        mixture: The rows' weighted sum, in float64. Its gradient checks all the rows at once.
        boost: The factor by which all cotangents were enlarged.
    """

    def __init__(self, root: Root, outputs: Tensor, rows: Tensor) -> None:
        self.root, self.rows, self._outputs = root, rows.to(outputs.device), outputs
        self.count = rows.shape[1]
        random = torch.Generator().manual_seed(0)
        self.weights = torch.randn(rows.shape, generator=random, dtype=torch.float64).to(
            outputs.device
        )
        self.boost = 1.0
        self.mixture = self._combined(self.rows, self.weights)
        largest = float(self.mixture.abs().max())
        if outputs.dtype != torch.float64 and 1e-200 < largest < _BOOSTED_BELOW:
            self.boost = 1 / largest
            self.mixture = self.mixture * self.boost

    def row(self, index: int) -> Tensor:
        """Return each input's row number `index`, shaped like the outputs."""
        rows = self.rows[:, index, None]
        return self.rounded(self._combined(rows, torch.full_like(self.weights[:, :1], self.boost)))

    def rounded(self, cotangent: Tensor) -> Tensor:
        if self._outputs.dtype == torch.float64:
            return cotangent
        return torch.nn.functional.hardshrink(cotangent.to(self._outputs.dtype), _NEGLIGIBLE)

    def _combined(self, rows: Tensor, weights: Tensor) -> Tensor:
        inputs, positions, _ = self._outputs.shape
        spread = weights.new_zeros(inputs, positions * self.root.rows)
        spread.scatter_add_(1, rows.clamp(min=0), weights * (rows >= 0))
        return self.root.pull(spread.view(inputs, positions, -1))
