"""A torch module, its inputs and its family, as a source of Jacobian rows."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.execution.fingerprint import digest
from fisherscope.execution.memory import require_memory
from fisherscope.families import Family
from fisherscope.fisher.autograd import inspection
from fisherscope.fisher.autograd.draws import checked_draw_batches
from fisherscope.fisher.autograd.linearize import Linearization
from fisherscope.fisher.autograd.measurement import Measurement
from fisherscope.fisher.autograd.pieces import cut, even_share
from fisherscope.fisher.blocks import matrix_shape
from fisherscope.fisher.source import DrawBatches, Jacobian, Linearizer, Parameter, Piece, Source
from fisherscope.models.batch import Batch
from fisherscope.models.inputs import Inputs
from fisherscope.models.readout import Readout
from fisherscope.models.session import TorchModel

# Fixed, so that free memory never changes how sums are rounded.
_PIECE_BYTES, _PIECE_INPUTS, _PIECE_ROWS = 2**29, 4096, 128
# The most entries of one input's Jacobian that are found a column at a time.
_COLUMN_ENTRIES = 2**27
# A language model with more tokens than this has its labels sampled, unless columns serve.
_EXACT_VOCABULARY = 1024
_BATCHED_PARAMETERS, _BATCHED_ROWS = 1024, 64


class ModuleSource(Source):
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
        self.model, self._inputs = model, inputs
        self.inputs, self.streamed, self.device = inputs.count, inputs.streamed, model.device
        self.rounding = torch.finfo(model.dtype).eps
        first, sample = inspection.first_trace(
            model, readout, family, readout.prepared(next(iter(inputs)))
        )
        self.measurement = Measurement(readout, first.family)
        self.family_name = first.family.name
        inspection.check_rows(model, self.measurement, first, sample)
        self.warnings = inspection.link_warnings(first)
        self._traces = {sample.layout: first}
        self.one_at_a_time = len(sample) == 1
        self._branches = first.branches and not readout.independent
        positions = self._survey(len(sample))
        traces = self._traces.values()
        offsets = (
            torch.tensor([0] + [shape.numel() for shape in model.shapes]).cumsum(dim=0).tolist()
        )
        self.parameters = [
            Parameter(name, offsets[i], matrix_shape(shape), max(t.row_bytes[i] for t in traces))
            for i, (name, shape) in enumerate(zip(model.names, model.shapes, strict=True))
        ]
        self._routes = ["layer-wise"] * len(self.parameters)
        self._plan(first, sample, positions, max_rank, seed)
        self.observations = positions if readout.counts_positions else self.inputs
        self.rows = positions * self._per_position
        self._draw_batches: DrawBatches | None = None
        self._may_batch_draws = (
            not (self._branches or self.sampled or self._masked)
            and self.d <= _BATCHED_PARAMETERS
            and self._most_rows <= _BATCHED_ROWS
        )

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_draw_batches": None}

    def current(self) -> Tensor:
        return self.model.current()

    def fingerprint(self) -> str:
        # The outputs stand in for the model's code, which cannot be hashed.
        outputs = [trace.outputs.bfloat16() for trace in self._traces.values()]
        module = self.model.module
        weights = [*module.named_parameters(), *module.named_buffers()]
        data = [digest(batch.args, batch.kwargs) for batch in self._inputs]
        return digest(repr(module), weights, self.model.names, self.measurement, outputs, data)

    def batches(self, size: int | None = None) -> Iterator[Batch]:
        for batch in map(self.measurement.readout.prepared, self._inputs):
            step = even_share(len(batch), 1 if self.one_at_a_time else size or len(batch))
            if size is None or step == len(batch):
                yield batch
            else:
                yield from (batch.take(slice(at, at + step)) for at in range(0, len(batch), step))

    def pieces(self) -> Iterator[Piece]:
        for batch in self.batches():
            trace = self._traces[batch.layout]
            size = min(_PIECE_INPUTS, _PIECE_BYTES // self._input_bytes(trace, self._run))
            scored = self.measurement.readout.scored(batch)
            shape = (trace.outputs.shape[1], self._per_position)
            yield from cut(
                batch, scored, *shape, run=self._run, size=1 if self.one_at_a_time else size
            )

    @contextmanager
    def linearizer(
        self, theta: Tensor | None, active: Collection[int] | None = None
    ) -> Iterator[Linearizer]:
        with self.model.session(theta, active) as session:

            def linearize(piece: Piece) -> Jacobian:
                linearization = Linearization(session, self.measurement, self._routes, piece)
                return linearization.jacobian(at_current=theta is None)

            yield linearize

    def across_draws(self, thetas: Tensor) -> DrawBatches | None:
        # Branches were found harmless at the current parameters only.
        self.one_at_a_time |= self._branches
        if self._draw_batches is None and self._may_batch_draws:
            pair_bytes = max(trace.forward_bytes for trace in self._traces.values())
            pair_bytes = 3 * pair_bytes + 8 * self.d * self._most_rows
            tapped = all(all(trace.tapped) for trace in self._traces.values())
            found, conclusive = checked_draw_batches(
                self,
                self.model,
                self.measurement,
                self.batches,
                thetas,
                tapped=tapped,
                pair_bytes=pair_bytes,
            )
            if not conclusive:
                return None
            self._draw_batches, self._may_batch_draws = found, found is not None
        return self._draw_batches

    def _survey(self, sampled: int) -> int:
        """Trace each shape of input, and return the number of scored positions."""
        measurement, positions, self._masked = self.measurement, 0, False
        for batch in self.batches():
            if batch.layout not in self._traces:
                sample = batch.take(torch.zeros(min(sampled, 3), dtype=torch.long))
                trace = inspection.traced(
                    self.model, measurement.readout, measurement.family, sample
                )
                self._traces[batch.layout] = trace
            scored = measurement.readout.scored(batch)
            self._masked |= scored is not None
            each = self._traces[batch.layout].outputs.shape[1]
            positions += len(batch) * each if scored is None else int(scored.sum())
        if not positions:
            raise InputError("X has nothing to predict. Pass sequences of two or more tokens.")
        if len({trace.outputs.shape[2] for trace in self._traces.values()}) > 1:
            raise InputError(
                "The last axis of the model's outputs changes from batch to batch. Put what "
                "describes one distribution on that axis, and positions before it."
            )
        if (
            self._branches
            and not self.one_at_a_time
            and not all(map(self._branches_alike, self.batches(256)))
        ):
            self.one_at_a_time = True
            self.warnings.append(
                "The model branches on its batch as a whole, so each input was run on its own."
            )
        return positions

    def _branches_alike(self, batch: Batch) -> bool:
        singles = [batch.take(slice(at, at + 1)) for at in range(len(batch))]
        together, *alone = inspection.plain_outputs(self.model, self.measurement, [batch, *singles])
        return all(map(inspection.agree, together.split(1), alone))

    def _plan(
        self, first: inspection.Trace, sample: Batch, scored: int, max_rank: int, seed: int
    ) -> None:
        """Choose between rows, columns and sampled labels, and how many rows a piece has."""
        positions = max(trace.outputs.shape[1] for trace in self._traces.values())
        self._per_position = self.measurement.root(first.outputs[:1, :1], sample).rows
        self._run = self._most_rows = rows = positions * self._per_position
        # On the Fisher side a row may be written out whole, in float64.
        side = min(self.d, scored * self._per_position)
        self._written = 8 * min(self.d, max_rank) * (side == self.d or max_rank * self.d <= 2**25)
        few = max(2 * self.d, _PIECE_ROWS) < rows and self.d <= max_rank
        if few and rows * self.d <= _COLUMN_ENTRIES and self._has_columns(sample):
            self._routes = ["columns"] * len(self._routes)
        else:
            if (
                self.measurement.readout.counts_positions
                and self._per_position >= _EXACT_VOCABULARY
            ):
                self.measurement = replace(self.measurement, label_seed=seed)
                self.sampled, self._per_position = True, 1
                self.warnings.append(
                    f"The vocabulary of {first.outputs.shape[2]:,} tokens is too large for the "
                    "exact expectation, so one label a token was sampled. This is biased low."
                )
            row_bytes = max(
                self._input_bytes(t, 1) - self._input_bytes(t, 0) for t in self._traces.values()
            )
            most = min(_PIECE_ROWS, _PIECE_BYTES // row_bytes)
            uneven = self._masked or len(self._traces) > 1
            self._run = even_share(
                self._per_position if uneven else positions * self._per_position, most
            )
        require_memory(
            max(self._input_bytes(trace, self._run) for trace in self._traces.values()),
            job="Differentiating one input",
            remedy="Use smaller inputs, or fewer parameters with params=.",
            device=self.device,
        )

    def _has_columns(self, sample: Batch) -> bool:
        """Whether the backward pass can itself be differentiated."""
        with self.model.session() as session:
            outputs = self.measurement.outputs(session, session.arguments(sample.take(slice(1))))
            return inspection.twice_differentiable(outputs, list(session.leaves.values()))

    def _input_bytes(self, trace: inspection.Trace, rows: int) -> int:
        forward = 2 * trace.forward_bytes + 64 * trace.outputs[0].numel()
        if self._routes[0] == "columns":
            return forward + 12 * rows * self.d
        return forward + rows * (2 * trace.gradient_bytes + sum(trace.row_bytes) + self._written)
