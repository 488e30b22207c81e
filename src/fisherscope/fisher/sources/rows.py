"""Jacobian rows from a model that differentiates itself."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.execution.fingerprint import digest
from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Notes
from fisherscope.fisher.blocks import Block, Dense
from fisherscope.fisher.sources.base import (
    DrawBatches,
    Jacobian,
    Linearizer,
    Parameter,
    Piece,
    Source,
)
from fisherscope.models.batch import Batch
from fisherscope.models.parameters import group_parameters, matches
from fisherscope.models.rows import RowModel

_PIECE_BYTES = 2**27


class RowSource(Source):
    """Holds the parameters that `params` leaves out at their current values.

    Attributes:
        chosen: The places of θ's entries among the model's, or None for all.
    """

    def __init__(self, model: RowModel, X: Any, params: Any = None) -> None:
        self.model, self._params, self._whole = model, params, Batch.of(X)
        self._names, self.chosen = list(model.names), None
        if params is not None:
            places = sorted(matches({name: i for i, name in enumerate(model.names)}, params))
            self._names, self.chosen = [model.names[i] for i in places], torch.tensor(places)
            if model.theta is None and len(places) < model.d:
                raise InputError(
                    "params= holds the other weights at their values, and this circuit has none. "
                    "Pass all its weights with the inputs, as (X, weights), or as (weights,) if "
                    "it has no inputs. A domain then covers the chosen ones alone."
                )
        if model.bounds is not None:
            lower, upper = (self._kept(torch.tensor(end)).numpy() for end in model.bounds)
            self.bounds = lower, upper
        self._divide({})
        self.inputs = self.observations = len(self._whole)
        self.rows = self.inputs * model.rows_per_input
        self.family, self.device, self.warnings = model.family, model.device, []
        self.by_differences = model.by_differences
        self.rounding = torch.finfo(torch.float64).eps
        require_memory(
            model.bytes_per_pair, job="One input", remedy="Use a smaller model.", device=self.device
        )
        self._inputs_at_once = max(1, _PIECE_BYTES // model.bytes_per_pair)

    @property
    def names(self) -> Sequence[str]:
        return self._names

    def held(self) -> dict[str, float]:
        if self.chosen is None or self.model.theta is None:
            return {}
        free = set(self._names)
        values = zip(self.model.names, self.model.theta.tolist(), strict=True)
        return {name: value for name, value in values if name not in free}

    def outputs(self, thetas: Tensor | None = None) -> Tensor:
        thetas = self.current()[None] if thetas is None else thetas

        def at(some: Tensor, batch: Batch) -> Tensor:
            if not (some.requires_grad and torch.is_grad_enabled()):
                return self.model.outputs(*self._arguments(some, batch)).cpu()
            outputs, derivatives = self.model.jacobians(*self._arguments(some, batch))
            # Zero, with the derivatives as its own.
            step = (some - some.detach())[:, None, None, :, None]
            return outputs.cpu() + (self._kept(derivatives).cpu() @ step)[..., 0]

        chunks = thetas.split(max(1, self._inputs_at_once // self.inputs))
        batches = list(self._batches(self._inputs_at_once))
        return torch.cat([torch.cat([at(some, b) for b in batches], dim=1) for some in chunks])

    def output_jacobians(self, theta: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        thetas = (self.current() if theta is None else theta)[None]
        for batch in self._batches(self._inputs_at_once):
            outputs, derivatives = self.model.jacobians(*self._arguments(thetas, batch))
            yield outputs[0].flatten(1), self._kept(derivatives[0]).flatten(1, 2)

    def regroup(self, layers: Any) -> None:
        keys = {name: place for place, name in enumerate(self._names)}
        self._divide(group_parameters(keys, keys, layers))

    def _divide(self, groups: dict[str, str]) -> None:
        """Make a `Parameter` of each run of entries that share an array and a group."""
        self.parameters = []
        array_of = _grouping(self.model.names)
        runs = groupby(self._names, key=lambda name: (array_of(name), groups.get(name)))
        for (array, group), members in runs:
            start, size = self.d if self.parameters else 0, len(list(members))
            self.parameters.append(Parameter(array, start, (size,), 8 * size, group))

    def stacked_inputs(self) -> Batch:
        return self._whole

    def on_inputs(self, X: Any) -> Source:
        return RowSource(*self.model.on_inputs(X), self._params)

    def current(self) -> Tensor:
        if self.model.theta is None:
            raise InputError(
                "The model holds no weights of its own. Pass them as domain=fs.Draws(weights), "
                "or average over a domain such as fs.Box(0, 1)."
            )
        return self._kept(self.model.theta)

    def fingerprint(self) -> str:
        # The model's code is known by its outputs, which a checkpoint holds beside this.
        return digest(self._names, self.family, self.model.theta, self._whole.args)

    def pieces(self) -> Iterator[Piece]:
        rows = torch.arange(self.model.rows_per_input)
        for members in torch.arange(self.inputs).split(self._inputs_at_once):
            yield Piece(self._whole, members, rows.expand(len(members), -1))

    @contextmanager
    def linearizer(
        self, theta: Tensor | None, active: Collection[int] | None = None
    ) -> Iterator[Linearizer]:
        thetas = (self.current() if theta is None else theta)[None]

        def linearize(piece: Piece) -> Jacobian:
            (rows,), (errors,) = self._rows(thetas, piece.batch)
            whole = piece.rows.equal(torch.arange(rows.shape[1]).expand(len(rows), -1))
            values = rows if whole else rows[torch.arange(len(rows))[:, None], piece.rows]
            indices = range(len(self.parameters)) if active is None else active
            blocks: dict[int, Block] = {
                i: Dense(values[..., self.parameters[i].columns, None]) for i in indices
            }
            route, warnings = frozenset([self.model.engine]), frozenset(self.model.warnings)
            notes = Notes(float(errors.square().sum()), frozenset(indices), route, warnings)
            return Jacobian(piece, blocks, notes, errors)

        yield linearize

    def across_draws(self, thetas: Tensor) -> DrawBatches:
        return DrawBatches(
            engine=self.model.engine,
            opened=lambda: nullcontext(self._columns),
            batches=self._batches,
            pair_bytes=self.model.bytes_per_pair,
            warnings=self.model.warnings,
            thread_safe=self.model.thread_safe,
            bytes_to_share=2**20,
        )

    def _columns(self, thetas: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        rows, errors = self._rows(thetas, batch)
        yield rows.flatten(1, 2).mT, errors.square().sum(dim=1)

    def _batches(self, size: int) -> Iterator[Batch]:
        if size >= self.inputs:
            return iter([self._whole])
        return (self._whole.take(slice(at, at + size)) for at in range(0, self.inputs, size))

    def _rows(self, thetas: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        rows, errors = self.model.measured_rows(*self._arguments(thetas, batch))
        return self._kept(rows), self._kept(errors)

    def _kept(self, values: Tensor) -> Tensor:
        return values if self.chosen is None else values[..., self.chosen]

    def _arguments(self, thetas: Tensor, batch: Batch) -> tuple[Tensor, Tensor | None]:
        thetas = thetas.detach()
        if self.chosen is not None and self.model.theta is not None:
            thetas = self.model.theta.expand(len(thetas), -1).index_copy(1, self.chosen, thetas)
        return thetas, batch.args[0] if batch.args else None


def _grouping(names: Sequence[str]) -> Callable[[str], str]:
    """Group names by array. A lone array of several axes holds layers, along its first axis."""
    if "," in names[0] and names[0].partition("[")[0] == names[-1].partition("[")[0]:
        return lambda name: name.partition(",")[0] + "]"
    return lambda name: name.partition("[")[0]
