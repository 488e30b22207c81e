"""Jacobian rows from a model that differentiates itself."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.execution.fingerprint import digest
from fisherscope.execution.memory import require_memory
from fisherscope.fisher.blocks import Dense
from fisherscope.fisher.notes import noted
from fisherscope.fisher.sources.base import (
    DrawBatches,
    Jacobian,
    Linearizer,
    Parameter,
    Piece,
    Source,
)
from fisherscope.models.batch import Batch
from fisherscope.models.rows import RowModel

_PIECE_BYTES = 2**27


class RowSource(Source):
    def __init__(self, model: RowModel, X: Tensor | None, family_name: str) -> None:
        self.model, self.whole = model, Batch.of(X)
        self.parameters = [Parameter("weights", 0, (model.d, 1), 8 * model.d)]
        self.inputs = self.observations = len(self.whole)
        self.rows = self.inputs * model.rows_per_input
        self.family_name, self.device, self.warnings = family_name, model.device, []
        self.rounding = torch.finfo(torch.float64).eps
        self._input_noise = model.noise**2 * model.rows_per_input * model.d
        require_memory(
            model.bytes_per_pair, job="One input", remedy="Use a smaller model.", device=self.device
        )
        # Noted now, since a model adds warnings as it runs. Few jobs need the hash itself.
        self._ingredients = type(model).__name__, vars(model) | {"warnings": None}, X

    def current(self) -> Tensor:
        if self.model.theta is None:
            raise InputError(
                "The model holds no weights of its own. Pass them as domain=fs.Draws(weights), "
                "or average over a domain such as fs.Box(0, 1)."
            )
        return self.model.theta

    def fingerprint(self) -> str:
        return digest(*self._ingredients)

    def pieces(self) -> Iterator[Piece]:
        rows = torch.arange(self.model.rows_per_input)
        size = max(1, _PIECE_BYTES // self.model.bytes_per_pair)
        for members in torch.arange(self.inputs).split(size):
            yield Piece(self.whole, members, rows.expand(len(members), -1))

    @contextmanager
    def linearizer(
        self, theta: Tensor | None, active: Collection[int] | None = None
    ) -> Iterator[Linearizer]:
        thetas = (self.current() if theta is None else theta)[None]

        def linearize(piece: Piece) -> Jacobian:
            rows = self._rows(thetas, piece.batch)[0]
            values = rows[torch.arange(len(rows))[:, None], piece.rows]
            notes = noted(
                noise=self._input_noise * len(rows),
                used=torch.ones(1),
                routes=[self.model.engine],
                warnings=self.model.warnings,
            )
            return Jacobian(piece, {0: Dense(values[..., None])}, notes)

        yield linearize

    def across_draws(self, thetas: Tensor) -> DrawBatches:
        return DrawBatches(
            engine=self.model.engine,
            opened=lambda: nullcontext(self._columns),
            batches=self._batches,
            pair_bytes=self.model.bytes_per_pair,
            warnings=self.model.warnings,
        )

    def _columns(self, thetas: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        columns = self._rows(thetas, batch).flatten(1, 2).mT
        yield columns, columns.new_full((len(thetas),), self._input_noise * len(batch))

    def _batches(self, size: int) -> Iterator[Batch]:
        if size >= self.inputs:
            return iter([self.whole])
        return (self.whole.take(slice(at, at + size)) for at in range(0, self.inputs, size))

    def _rows(self, thetas: Tensor, batch: Batch) -> Tensor:
        return self.model.rows(thetas.detach(), batch.args[0] if batch.args else None)
