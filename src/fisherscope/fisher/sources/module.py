"""A torch module, its inputs and its family, as a source of Jacobian rows."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate

from torch import Tensor

from fisherscope.execution.fingerprint import digest
from fisherscope.execution.memory import require_memory
from fisherscope.families import Family
from fisherscope.fisher.blocks import matrix_shape
from fisherscope.fisher.draw_guard import first_that_agrees
from fisherscope.fisher.sources.autograd import inspection
from fisherscope.fisher.sources.autograd.branches import linearized_as_if_alone
from fisherscope.fisher.sources.autograd.draws import MappedDraws
from fisherscope.fisher.sources.autograd.linearize import Linearization
from fisherscope.fisher.sources.autograd.measurement import OutputMap
from fisherscope.fisher.sources.autograd.pieces import cut
from fisherscope.fisher.sources.autograd.plan import planned
from fisherscope.fisher.sources.autograd.survey import surveyed
from fisherscope.fisher.sources.base import (
    DrawBatches,
    Jacobian,
    Linearizer,
    Parameter,
    Piece,
    Source,
)
from fisherscope.models.batch import Batch
from fisherscope.models.inputs import Inputs
from fisherscope.models.readout import Readout
from fisherscope.models.session import TorchModel
from fisherscope.numerics.partition import even_share

# A larger model keeps the processor busy with one draw at a time.
_BATCHED_PARAMETERS, _BATCHED_ROWS = 1024, 64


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
        self.model, self.measurement, self._inputs = (
            model,
            OutputMap(readout, first.family),
            inputs,
        )
        inspection.check_rows(model, self.measurement, first, sample)
        self._takes_batches = len(sample) > 1
        self._survey = survey = surveyed(
            model, readout, map(readout.prepared, inputs), first, sample
        )
        self._plan = plan = planned(
            survey,
            d=model.d,
            per_position=self.measurement.root(first.outputs[:1, :1], sample).rows,
            max_rank=max_rank,
            may_sample=readout.counts_positions,
            has_columns=partial(inspection.twice_differentiable, model, self.measurement, sample),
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
            or inspection.changes_in_a_crowd(model, self.measurement, next(self.pieces()).batch)
        )
        self.one_at_a_time = self._branches or not self._takes_batches
        offsets = list(accumulate((shape.numel() for shape in model.shapes), initial=0))
        self.parameters = [
            Parameter(name, offsets[i], matrix_shape(shape), max(t.row_bytes[i] for t in traces))
            for i, (name, shape) in enumerate(zip(model.names, model.shapes, strict=True))
        ]
        self.inputs, self.streamed, self.device = inputs.count, inputs.streamed, model.device
        self.observations = survey.positions if readout.counts_positions else inputs.count
        self.rows, self.sampled = survey.positions * plan.per_position, plan.sampled
        self.family_name, self.rounding = first.family.name, model.rounding
        self.warnings = [*inspection.doubts(model, first), *survey.warnings]
        if plan.sampled:
            self.measurement = replace(self.measurement, label_seed=seed)
            self.warnings.append(
                f"The vocabulary of {first.outputs.shape[2]:,} tokens is too large for the exact "
                "expectation, so one label a token was sampled. This is biased low."
            )
        self._routes = ["columns" if plan.by_columns else "layer-wise"] * len(self.parameters)
        self._draw_batches: DrawBatches | None = None
        self._may_batch_draws = not (self._branches or survey.masked)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_draw_batches": None}

    def current(self) -> Tensor:
        return self.model.current()

    def fingerprint(self) -> str:
        # Rounded outputs stand in for the model's code, which cannot be hashed.
        outputs = next(iter(self._survey.traces.values())).outputs.bfloat16()
        module = self.model.module
        weights = [*module.named_parameters(), *module.named_buffers()]
        data = [digest(batch.args, batch.kwargs) for batch in self._inputs]
        return digest(repr(module), weights, self.model.names, self.measurement, outputs, data)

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
