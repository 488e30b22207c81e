"""A torch module, its inputs and its family, as a source of Jacobian rows."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from fisherscope.core.errors import InputError
from fisherscope.execution.fingerprint import digest
from fisherscope.execution.memory import require_memory
from fisherscope.families import Family, Gaussian
from fisherscope.fisher.blocks import TILE_ENTRIES
from fisherscope.fisher.exact.many_draws import first_that_agrees
from fisherscope.fisher.sources.autograd import inspection
from fisherscope.fisher.sources.autograd.differences import verify
from fisherscope.fisher.sources.autograd.draws import MappedDraws
from fisherscope.fisher.sources.autograd.linearize import Linearization, linearized_as_if_alone
from fisherscope.fisher.sources.autograd.measurement import OutputMap
from fisherscope.fisher.sources.autograd.plan import cut, planned, surveyed
from fisherscope.fisher.sources.autograd.tapes import recording, twice_differentiable
from fisherscope.fisher.sources.base import (
    DrawBatches,
    Jacobian,
    Linearizer,
    OutputBatch,
    Parameter,
    Piece,
    Source,
    Tapes,
)
from fisherscope.models.batch import Batch, joined
from fisherscope.models.channels import CHANNELS, CHANNELS_MOVED
from fisherscope.models.inputs import Inputs
from fisherscope.models.isolation import unborrowed
from fisherscope.models.readout import Readout
from fisherscope.models.session import TorchModel, running
from fisherscope.numerics.partition import even_share

# A larger model keeps the processor busy with one draw at a time.
_BATCHED_PARAMETERS, _BATCHED_ROWS = 1024, 64
# The most pairs of a draw and an input in one forward pass, and the most that they may make.
_FORWARD_PAIRS, _FORWARD_BYTES = 2**15, 2**29
# A tape's forward pass makes this much, or as much as the weights that it reads.
_TAPE_BYTES = 2**25
# Writing one byte of a temporary array takes about as long as this many operations.
_BYTE_OPERATIONS = 6


class ModuleSource(Source):
    """Tries the model on a few inputs when it is made, and plans the work from what it sees.

    Attributes:
        one_at_a_time: Whether a batch of inputs might fail, or differ from each input alone.
    """

    def __init__(
        self,
        model: TorchModel,
        inputs: Inputs,
        readout: Readout,
        family: Family | None,
        *,
        max_rank: int,
        seed: int,
    ) -> None:
        some = readout.prepared(next(iter(inputs)))
        first, sample = inspection.first_trace(model, readout, family, some)
        self.warnings = []
        if first.features == CHANNELS:
            readout = copy.copy(readout)
            readout.channels_first = True
            first = inspection.traced(model, readout, family, sample)
            self.warnings.append(CHANNELS_MOVED)
        self.model, self.measurement = model, OutputMap(readout, first.family)
        self._inputs, self._max_rank, self._seed = inputs, max_rank, seed
        inspection.check_rows(model, self.measurement, first, sample)
        self._takes_batches = len(sample) > 1
        ran_as = model.dtype, model.reattached
        # A model that branches is known to run on the sample alone.
        tried = some if self._takes_batches and not first.branches else sample
        self.warnings += verify(model, self.measurement, first, tried)
        if (model.dtype, model.reattached) != ran_as:
            first = inspection.traced(model, readout, family, sample)
        self._survey = survey = surveyed(
            model, readout, map(readout.prepared, inputs), first, sample
        )
        self._planned = partial(
            planned,
            survey,
            d=model.d,
            per_position=self.measurement.root(first.outputs[:1, :1], sample).rows,
            max_rank=max_rank,
        )
        self._plan = plan = self._planned(
            may_sample=readout.counts_positions,
            has_columns=partial(twice_differentiable, model, self.measurement, sample),
        )
        traces = survey.traces.values()
        require_memory(
            max(map(plan.input_bytes, traces)),
            job="Differentiating one input",
            remedy="Use smaller inputs, or fewer parameters with params=.",
            device=model.device,
        )
        self._branches = not readout.independent and (
            first.branches
            or inspection.depends_on_batch_size(model, self.measurement, next(self.pieces()).batch)
        )
        self.one_at_a_time = self._branches or not self._takes_batches
        offsets = list(accumulate((shape.numel() for shape in model.shapes), initial=0))
        self.parameters = [
            Parameter(name, offsets[i], tuple(shape), max(t.row_bytes[i] for t in traces))
            for i, (name, shape) in enumerate(zip(model.names, model.shapes, strict=True))
        ]
        self.inputs, self.streamed, self.device = inputs.count, inputs.streamed, model.device
        self.observations = survey.positions if readout.counts_positions else inputs.count
        self.rows, self.sampled = survey.positions * plan.per_position, plan.sampled
        self.family = first.family
        self.rounding = max(torch.finfo(model.dtype).eps, model.derivative_error)
        self.warnings += [*inspection.doubts(model, first), *survey.warnings]
        if plan.sampled:
            self.measurement = replace(self.measurement, label_seed=seed)
        self._routes = ["columns" if plan.by_columns else "layer-wise"] * len(self.parameters)
        pass_bytes = max(trace.forward_bytes for trace in traces)
        self._forward_size = max(1, min(_FORWARD_PAIRS, _FORWARD_BYTES // max(1, pass_bytes)))
        self._draw_batches: DrawBatches | None = None
        self._may_batch_draws = not (self._branches or survey.masked)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_draw_batches": None}

    def current(self) -> Tensor:
        return self.model.current()

    def outputs(self, thetas: Tensor | None = None) -> Tensor:
        thetas, tracked = (
            self.current()[None] if thetas is None else thetas,
            torch.is_grad_enabled(),
        )
        with self.opened() as outputs, torch.set_grad_enabled(tracked):
            return outputs(thetas)

    @contextmanager
    def opened(self) -> Iterator[Callable[[Tensor], Tensor]]:
        def at(batch: Batch, theta: Tensor) -> Tensor:
            with session.replacing(session.unflattened(theta.clone())):
                return self.measurement.outputs(session, session.arguments(batch))

        def outputs(thetas: Tensor) -> Tensor:
            found = []
            with torch.set_grad_enabled(thetas.requires_grad and torch.is_grad_enabled()):
                for batch in self.batches(self._forward_size):
                    chunks = thetas.split(max(1, self._forward_size // len(batch)))
                    found.append(torch.cat([_each(partial(at, batch), some) for some in chunks]))
                if len({part.shape[2:] for part in found}) > 1:
                    raise InputError(
                        "The outputs change shape between batches. Pass each shape apart."
                    )
                return torch.cat(found, dim=1).double().cpu()

        with self.model.session(active=()) as session:
            yield outputs

    def output_batches(self, theta: Tensor) -> Iterator[OutputBatch]:
        differentiable = theta.requires_grad and torch.is_grad_enabled()
        for batch in self.batches(self._forward_size):
            with (
                self.model.session(active=()) as session,
                torch.set_grad_enabled(differentiable),
                session.replacing(session.unflattened(theta.clone())),
            ):
                found = running(
                    partial(self.measurement.outputs, session, session.arguments(batch))
                )
            readout, outputs = self.measurement.readout, found.double().cpu()
            yield OutputBatch(batch.index, outputs, readout.scored(batch), readout.targets(batch))

    def output_jacobians(self, theta: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        unit = OutputMap(self.measurement.readout, self.family, whitening=Gaussian())
        routes = ["layer-wise"] * len(self.parameters)
        for whole in self.batches():
            width = self._survey.traces[whole.layout].outputs[0].numel()
            size = max(1, min(4096, TILE_ENTRIES // (width * self.d)))
            for members in torch.arange(len(whole)).split(size):
                piece = Piece(whole, members, torch.arange(width).expand(len(members), -1))
                with self.model.session(theta) as session:
                    linearization = Linearization(session, unit, routes, piece)
                    blocks = linearization.jacobian(at_current=True).blocks
                outputs = linearization.outputs.detach().flatten(1).double()
                derivatives = outputs.new_zeros(outputs.numel(), self.d)
                for index, block in blocks.items():
                    derivatives[:, self.parameters[index].columns] = block.dense()
                yield outputs, derivatives.unflatten(0, outputs.shape)

    def distributions(self, theta: Tensor) -> Iterator[tuple[Batch, Distribution]]:
        for batch in self.batches(self._forward_size):
            with self.model.session(theta, ()) as session:
                law = running(partial(session.call, session.arguments(batch)))
            if not isinstance(law, Distribution):
                return
            yield batch, law

    def _keys(self) -> dict[str, int]:
        return {
            name: id(p) for name, p in self.model.module.named_parameters(remove_duplicate=False)
        }

    def stacked_inputs(self) -> Batch | None:
        if self.streamed or type(self.measurement.readout) is not Readout:
            return None
        return joined(list(self._inputs)) if len(self._survey.traces) == 1 else None

    @unborrowed()
    def on_inputs(self, X: Any) -> Source:
        readout, rank, seed = self.measurement.readout, self._max_rank, self._seed
        model = copy.copy(self.model)
        return ModuleSource(model, Inputs(X), readout, self.family, max_rank=rank, seed=seed)

    @unborrowed()
    def fingerprint(self) -> str:
        # Rounded outputs stand in for the model's code, which cannot be hashed.
        outputs = next(iter(self._survey.traces.values())).outputs.bfloat16()
        module = self.model.module
        weights = [*module.named_parameters(), *module.named_buffers()]
        data = [digest(batch.args, batch.kwargs) for batch in self._inputs]
        # Only when set, since a model that needs neither must keep the hash that it had.
        mended = [name for name in ("reattached", "widened") if getattr(self.model, name)]
        names = self.model.names
        return digest(repr(module), weights, names, self.measurement, outputs, data, *mended)

    def batches(self, size: int | None = None) -> Iterator[Batch]:
        """Yield the inputs in batches of at most `size` that are safe to run as they are."""
        for batch in map(self.measurement.readout.prepared, self._inputs):
            step = even_share(len(batch), 1 if self.one_at_a_time else size or len(batch))
            yield from (batch.take(slice(at, at + step)) for at in range(0, len(batch), step))

    def pieces(self) -> Iterator[Piece]:
        readout, plan = self.measurement.readout, self._plan
        for batch in map(readout.prepared, self._inputs):
            trace = self._survey.traces[batch.layout]
            size = plan.inputs_at_once(trace) if self._takes_batches else 1
            shape = (trace.outputs.shape[1], plan.per_position)
            yield from cut(batch, readout.scored(batch), *shape, run=plan.run, size=size)

    @contextmanager
    def linearizer(
        self, theta: Tensor | None, active: Collection[int] | None = None
    ) -> Iterator[Linearizer]:
        with self.model.session(theta, active) as session:

            def linearize(piece: Piece) -> Jacobian:
                linearization = Linearization(session, self.measurement, self._routes, piece)
                return linearization.jacobian(at_current=theta is None)

            if self._branches and self._takes_batches:
                yield partial(linearized_as_if_alone, session, self.measurement, linearize)
            else:
                yield linearize

    def across_draws(self, thetas: Tensor) -> DrawBatches | None:
        traces = self._survey.traces.values()
        rows = self._plan.per_position * max(trace.outputs.shape[1] for trace in traces)
        small = self.d <= _BATCHED_PARAMETERS and rows <= _BATCHED_ROWS
        if self._draw_batches is None and self._may_batch_draws and small:
            pair_bytes = 3 * max(trace.forward_bytes for trace in traces) + 8 * self.d * rows
            candidates = [
                MappedDraws(self.model, self.measurement, tapped).offered(self.batches, pair_bytes)
                for tapped in ((True, False) if all(all(t.tapped) for t in traces) else (False,))
            ]
            self._draw_batches, conclusive = first_that_agrees(
                self, candidates, thetas[:1].detach()
            )
            self._may_batch_draws = self._draw_batches is not None or not conclusive
        return self._draw_batches

    def tapes(self, *, wide: bool = False) -> Tapes | None:
        model = self.model
        if wide:
            model = copy.copy(model)
            model.hold_weights(wide=True)
        if not twice_differentiable(model, self.measurement, next(self.batches(2))):
            return None
        each = max(1, *(trace.forward_bytes for trace in self._survey.traces.values()))
        batches = partial(self.batches, max(1, max(_TAPE_BYTES, model.bytes) // each))
        opened = partial(recording, model, self.measurement)
        return Tapes(batches, opened, not self.one_at_a_time, model.dtype)

    def part(self, members: Sequence[Parameter]) -> Source:
        module, readout = self.model.module, self.measurement.readout
        with unborrowed():
            chosen = [module.get_parameter(member.name) for member in members]
            model = TorchModel(module, params=chosen, device=self.device)
        model.methods, rank = self.model.methods, self._max_rank
        return ModuleSource(
            model, self._inputs, readout, self.family, max_rank=rank, seed=self._seed
        )

    def unsampled(self) -> Source:
        if not self.sampled:
            return self
        exact = copy.copy(self)
        exact._plan = self._planned(may_sample=False, has_columns=lambda: False)
        exact.measurement, exact.sampled = replace(self.measurement, label_seed=None), False
        exact.rows = self._survey.positions * exact._plan.per_position
        return exact

    def hold_weights(self) -> Tensor | None:
        self.model.hold_weights()
        return None

    def forward_operations(self) -> float:
        from torch.utils.flop_counter import FlopCounterMode

        one, counter = next(self.batches(1)), FlopCounterMode(display=False)
        operations = 2 * self.d
        # The counter's hooks cannot follow a model that differentiates inside its forward pass.
        with suppress(RuntimeError), self.model.session(active=()) as session, counter:
            session.call(session.arguments(one))
            operations = counter.get_total_flops()
        written = self._survey.traces[one.layout].forward_bytes
        return float(self.inputs * (operations + _BYTE_OPERATIONS * written))


def _each(at: Callable[[Tensor], Tensor], thetas: Tensor) -> Tensor:
    if len(thetas) > 1:
        with suppress(Exception):  # Whatever vmap cannot do is done one draw at a time.
            return torch.vmap(at)(thetas)
    return torch.stack([running(partial(at, theta)) for theta in thetas])
