"""The columns of some parameters, as a source of their own."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from fisherscope.execution.fingerprint import digest
from fisherscope.fisher.sources.base import Jacobian, Linearizer, Parameter, Piece, Source


class Restricted(Source):
    """θ still covers all the parameters of the whole."""

    def __init__(self, whole: Source, members: Sequence[Parameter]) -> None:
        self._whole, self._indices = whole, [whole.parameters.index(p) for p in members]
        self.parameters = [
            replace(parameter, offset=sum(earlier.size for earlier in members[:place]))
            for place, parameter in enumerate(members)
        ]
        self.inputs, self.observations, self.rows = whole.inputs, whole.observations, whole.rows
        self.family_name, self.rounding, self.device = (
            whole.family_name,
            whole.rounding,
            whole.device,
        )
        self.streamed, self.sampled, self.warnings = whole.streamed, whole.sampled, whole.warnings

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
                used = whole.notes["used"][torch.tensor(indices)]
                return Jacobian(piece, blocks, whole.notes | {"used": used})

            yield restricted
