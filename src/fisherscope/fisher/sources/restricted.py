"""The columns of some parameters, as a source of their own."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fisherscope.execution.fingerprint import digest
from fisherscope.fisher.sources.base import Jacobian, Linearizer, Parameter, Piece, Source
from fisherscope.models.batch import Batch


class Restricted(Source):
    """θ still covers all the parameters of the whole."""

    def __init__(self, whole: Source, members: Sequence[Parameter]) -> None:
        self._whole, self._indices = whole, [whole.parameters.index(p) for p in members]
        self.parameters = [
            replace(parameter, offset=sum(earlier.size for earlier in members[:place]))
            for place, parameter in enumerate(members)
        ]
        self.inputs, self.observations, self.rows = whole.inputs, whole.observations, whole.rows
        self.family, self.rounding, self.device = whole.family, whole.rounding, whole.device
        self.streamed, self.sampled, self.warnings = whole.streamed, whole.sampled, whole.warnings

    def outputs(self, thetas: Tensor | None = None) -> Tensor:
        return self._whole.outputs(thetas)

    def output_jacobians(self, theta: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        columns = [self._whole.parameters[index].columns for index in self._indices]
        for outputs, derivatives in self._whole.output_jacobians(theta):
            yield outputs, torch.cat([derivatives[..., some] for some in columns], dim=-1)

    def stacked_inputs(self) -> Batch | None:
        return self._whole.stacked_inputs()

    def on_inputs(self, X: Any) -> Source:
        whole = self._whole.on_inputs(X)
        return Restricted(whole, [whole.parameters[index] for index in self._indices])

    def current(self) -> Tensor:
        return self._whole.current()

    def fingerprint(self) -> str:
        return digest(self._whole.fingerprint(), self._indices)

    def pieces(self) -> Iterator[Piece]:
        return self._whole.pieces()

    @contextmanager
    def linearizer(
        self, theta: Tensor | None, active: Collection[int] | None = None
    ) -> Iterator[Linearizer]:
        indices = self._indices
        wanted = indices if active is None else [indices[place] for place in active]
        with self._whole.linearizer(theta, wanted) as linearize:

            def restricted(piece: Piece) -> Jacobian:
                whole = linearize(piece)
                blocks = {indices.index(index): block for index, block in whole.blocks.items()}
                used = frozenset(i for i, index in enumerate(indices) if index in whole.notes.used)
                return Jacobian(piece, blocks, replace(whole.notes, used=used))

            yield restricted
