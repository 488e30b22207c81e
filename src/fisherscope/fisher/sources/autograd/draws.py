"""Jacobians of a small module at many draws at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from fisherscope.families.base import check_outputs
from fisherscope.fisher.blocks import Block, Dense, added, sum_of
from fisherscope.fisher.sources.autograd.assembly import Assembler
from fisherscope.fisher.sources.autograd.general import per_input_outputs
from fisherscope.fisher.sources.autograd.guard import gradients
from fisherscope.fisher.sources.autograd.measurement import OutputMap
from fisherscope.fisher.sources.base import Columns, DrawBatches
from fisherscope.fisher.sources.layerwise.recorder import Recorder
from fisherscope.fisher.sources.layerwise.taps import Tap
from fisherscope.models.batch import Batch
from fisherscope.models.session import Session, TorchModel

# Any factor that changes the rounding.
_RESCALING = 1.3717


class MappedDraws:
    """Maps the forward pass over draws, and differentiates it with plain autograd."""

    def __init__(self, model: TorchModel, measurement: OutputMap, tapped: bool) -> None:
        self.model, self.measurement, self.tapped = model, measurement, tapped
        self.warnings: list[str] = []
        # Only the forward pass touches the module, which threads share.
        self._forward = threading.Lock()
        self._tap_shapes: dict[tuple[str, int], list[torch.Size]] = {}

    def offered(self, batches: Callable[[int], Iterator[Batch]], pair_bytes: int) -> DrawBatches:
        engine = f"batched draws ({'layer-wise' if self.tapped else 'vmap'})"
        return DrawBatches(
            engine,
            self._opened,
            batches,
            pair_bytes,
            self.warnings,
            thread_safe=True,
            factored=self.tapped,
        )

    @contextmanager
    def _opened(self) -> Iterator[Columns]:
        find = self._from_taps if self.tapped else self._from_views
        assemble = Assembler(self.model)
        with self.model.session() as session:
            yield lambda thetas, batch: assemble(find(session, thetas, batch), thetas, len(batch))

    def _cotangents(self, outputs: Tensor, batch: Batch, differentiable: bool) -> Iterator[Tensor]:
        for warning in check_outputs(self.measurement.family, outputs):
            if warning not in self.warnings:
                self.warnings.append(warning)
        root = self.measurement.root(outputs if differentiable else outputs.detach(), batch)
        shape = (*outputs.shape[:-1], root.rows)
        for unit in torch.eye(shape[-2] * shape[-1], dtype=torch.float64, device=outputs.device):
            yield root.pull(unit.view(shape[-2:]).expand(shape)).to(outputs.dtype)

    def _gradients(
        self, outputs: Tensor, targets: list[Tensor], batch: Batch, differentiable: bool
    ) -> list[Tensor | None]:
        """Return each target's gradient for every row, and then a row of their rounding errors.

        Gradients are linear in the cotangent, so whatever breaks that is rounding. Draws differ
        in it by orders of magnitude, so each is measured, unless θ needs gradients.
        """
        cotangents = list(self._cotangents(outputs, batch, differentiable))
        if not differentiable:
            cotangents.append(_RESCALING * sum_of(iter(cotangents)))
        found = [gradients(outputs, targets, c, create_graph=differentiable) for c in cotangents]
        rows = [None if each[0] is None else torch.stack(each) for each in zip(*found, strict=True)]
        for stack in () if differentiable else rows:
            if stack is not None:
                stack[-1].sub_(sum_of(iter(stack[:-1])), alpha=_RESCALING)
        return rows

    def _from_views(self, session: Session, thetas: Tensor, batch: Batch) -> dict[int, Block]:
        differentiable = thetas.requires_grad
        views = {
            index: value.unsqueeze(1).expand(-1, len(batch), *value.shape[1:]).requires_grad_()
            for index, value in session.unflattened(thetas).items()
        }
        one_draw = partial(per_input_outputs, session, self.measurement, session.arguments(batch))
        with self._forward:
            outputs = torch.vmap(one_draw)(views)
        found = self._gradients(outputs, list(views.values()), batch, differentiable)
        return {
            index: Dense(g.reshape(len(g), len(thetas) * len(batch), -1, 1).transpose(0, 1))
            for index, g in enumerate(found)
            if g is not None
        }

    def _from_taps(self, session: Session, thetas: Tensor, batch: Batch) -> dict[int, Block]:
        differentiable, draws = thetas.requires_grad, len(thetas)
        zero = torch.zeros((), dtype=self.model.dtype, device=self.model.device)
        # Tensors inside vmap cannot be asked for their gradient, but a zero added to them can.
        shifts = [zero.expand(draws, *s).requires_grad_() for s in self._shapes(session, batch)]
        arguments = session.arguments(batch)
        taps: list[Tap] = []

        def one_draw(
            values: dict[int, Tensor], shifts: list[Tensor]
        ) -> tuple[Tensor, dict[int, Tensor]]:
            remaining = iter(shifts)
            recorder = Recorder(
                values, lambda t: t + next(remaining), differentiable=differentiable
            )
            with session.replacing(values), recorder:
                outputs = self.measurement.outputs(session, arguments)
            taps.extend(recorder.taps)
            return outputs, {
                i: t.use.operand for i, t in enumerate(taps) if t.use.operand is not None
            }

        with self._forward:
            outputs, operands = torch.vmap(one_draw)(session.unflattened(thetas), shifts)
        found = self._gradients(outputs, shifts, batch, differentiable)
        uses: dict[int, list[Block]] = {}
        with torch.set_grad_enabled(differentiable):
            for place, tap in enumerate(taps):
                if (gradient := found[tap.point]) is not None:
                    layout = tap.layouts(len(batch))[0]
                    g = tap.arranged(gradient.flatten(0, 1), layout).unflatten(0, (-1, draws))
                    a = operands.get(place)
                    a = None if a is None else tap.arranged(a, layout).flatten(0, 1)
                    block = tap.block(g.flatten(1, 2).transpose(0, 1), a)
                    uses.setdefault(tap.parameter, []).append(block)
            return {index: added(alike) for index, alike in uses.items()}

    def _shapes(self, session: Session, batch: Batch) -> list[torch.Size]:
        key = (batch.layout, len(batch))
        if key not in self._tap_shapes:
            kept: list[Tensor] = []

            def keep(output: Tensor) -> Tensor:
                kept.append(output)
                return output

            with self._forward, Recorder(session.leaves, keep):
                self.measurement.outputs(session, session.arguments(batch))
            self._tap_shapes[key] = [output.shape for output in kept]
        return self._tap_shapes[key]
