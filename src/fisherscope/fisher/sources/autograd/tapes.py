"""Products with the Fisher matrix of a batch, from its recorded forward and backward passes.

The backward pass is linear in what it is sent, so its own derivative gives J·v. That needs no
forward mode, which is wrong or missing for common layers, and no row of J.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge, saved_tensors_hooks

from fisherscope.core.errors import FisherscopeError, UnsupportedError
from fisherscope.families import Categorical
from fisherscope.families.base import check_outputs
from fisherscope.families.roots import Root
from fisherscope.fisher.sources.autograd.guard import gradients
from fisherscope.fisher.sources.autograd.measurement import OutputMap
from fisherscope.fisher.sources.base import Tape
from fisherscope.models.batch import Batch
from fisherscope.models.session import Session, TorchModel, running

# From this many classes, float64 copies of the logits would cost as much as the model does.
_MANY_CLASSES = 256
# Beside a largest entry of 1. Smaller ones would make a float32 pass crawl through subnormals.
_NEGLIGIBLE = 1e-20


@contextmanager
def recording(
    model: TorchModel, measurement: OutputMap, theta: Tensor | None
) -> Iterator[Callable[[Batch], "RecordedBatch"]]:
    """Open the model, to record tapes or use them: gradient checkpointing runs it again."""
    weights = [*model.module.parameters(), *model.held.values()]
    shared = {w.untyped_storage().data_ptr() for w in weights if w.layout is torch.strided}
    with model.session(theta) as session:
        yield partial(RecordedBatch, session, measurement, shared)


def twice_differentiable(model: TorchModel, measurement: OutputMap, sample: Batch) -> bool:
    """Whether differentiating the backward pass gives the Jacobian."""
    with recording(model, measurement, None) as record:
        try:
            return record(sample.take(slice(2))).is_adjoint()
        except FisherscopeError:
            return False


class RecordedBatch(Tape):
    """`shared` holds the addresses of tensors that exist anyway, and do not count in its size."""

    def __init__(
        self, session: Session, measurement: OutputMap, shared: set[int], batch: Batch
    ) -> None:
        self._leaves = list(session.leaves.values())
        arguments = session.arguments(batch)
        # Inputs are copied in case the model writes to them. Held weights may outlast them, too.
        pairs = [] if session.model.held else zip(arguments.tensors, batch.tensors, strict=True)
        saved = _Saved({id(copy): original for copy, original in pairs})
        with saved_tensors_hooks(saved.pack, lambda tensor: tensor):
            outputs = running(lambda: measurement.outputs(session, arguments))
            self._seed = outputs.new_zeros(()).expand_as(outputs).requires_grad_()
            self._pulled = gradients(outputs, self._leaves, self._seed, create_graph=True)
        # The edge keeps the graph, and lets the outputs go.
        self._edge = get_gradient_edge(outputs) if outputs.requires_grad else None
        outputs = outputs.detach()
        self.warnings = check_outputs(measurement.family, outputs)
        scored = measurement.readout.scored(batch)
        scored = None if scored is None else scored.to(outputs.device)[..., None]
        self._metric: _Logits | _AnyOutputs
        if type(measurement.family) is Categorical and outputs.shape[-1] >= _MANY_CLASSES:
            self._metric = _Logits(outputs, scored)
        else:
            root = replace(measurement, label_seed=None).root(outputs, batch)
            self._metric = _AnyOutputs(root, scored)
        shared = shared | {t.untyped_storage().data_ptr() for t in saved.originals.values()}
        own = (size for place, size in saved.sizes.items() if place not in shared)
        self.size = sum(own) + self._metric.entry_bytes * outputs.numel()

    def add_product(self, total: Tensor, vector: Tensor) -> None:
        if largest := max(abs(float(end)) for end in vector.aminmax()):
            cotangent, factor = self._metric.weighted(self._pushed(vector / largest))
            self._add_pulled(total, cotangent, factor * largest)

    def add_score(self, total: Tensor, streams: Sequence[np.random.Generator]) -> None:
        shape = (self._seed.shape[1], self._metric.rows)
        bits = np.stack([stream.integers(2, size=shape, dtype=np.int8) for stream in streams])
        signs = torch.from_numpy(2 * bits - 1).to(self._seed.device)
        self._add_pulled(total, *self._metric.rooted(signs))

    def is_adjoint(self) -> bool:
        """Whether the two passes are each other's transposes: uᵀ(Jv) must be (Jᵀu)ᵀv."""
        random = torch.Generator().manual_seed(0)
        cotangent = torch.randn(self._seed.shape, generator=random).to(self._seed)
        sizes = [leaf.numel() for leaf in self._leaves]
        pulled = torch.zeros(sum(sizes), dtype=torch.float64, device=cotangent.device)
        self._add_pulled(pulled, cotangent, 1.0)
        # So that a parameter with small gradients counts as much as any other.
        least = 1e-8 * pulled.square().sum() + torch.finfo(torch.float64).tiny
        vector = torch.cat([part / (part.square().sum() + least) for part in pulled.split(sizes)])
        pushed = (self._pushed(vector).double() * cotangent).sum()
        return bool(torch.isclose(pushed, pulled @ vector, rtol=1e-4, atol=2e-3))

    def _pushed(self, vector: Tensor) -> Tensor:
        parts = vector.split([leaf.numel() for leaf in self._leaves])
        live = [
            (pulled, part.view_as(pulled).to(pulled))
            for pulled, part in zip(self._pulled, parts, strict=True)
            if pulled is not None and pulled.requires_grad
        ]
        try:
            (tangent,) = torch.autograd.grad(
                [pulled for pulled, _ in live] or self._seed * 0,
                self._seed,
                [part for _, part in live] or self._seed,
                retain_graph=True,
                materialize_grads=True,
            )
        except RuntimeError as error:
            raise UnsupportedError(f"The backward pass has no derivative: {error}") from error
        return tangent

    def _add_pulled(self, total: Tensor, cotangent: Tensor, factor: float) -> None:
        if self._edge is None:
            return
        sent = cotangent.to(self._seed.dtype)
        edge: Any = self._edge
        found = torch.autograd.grad(edge, self._leaves, sent, retain_graph=True, allow_unused=True)
        parts = total.split([leaf.numel() for leaf in self._leaves])
        for part, gradient in zip(parts, found, strict=True):
            if gradient is not None:
                part.view_as(gradient).add_(gradient.to_dense(), alpha=factor)


class _Saved:
    """Counts what a graph keeps. It drops copies of inputs, and the recorded backward's zeros."""

    def __init__(self, originals: dict[int, Tensor]) -> None:
        self.sizes: dict[int, int] = {}
        self.originals = originals

    def pack(self, tensor: Tensor) -> Tensor:
        if tensor.layout is not torch.strided:
            return tensor.detach()
        if (original := self.originals.get(id(tensor))) is not None and _same(tensor, original):
            return original
        # The first entries settle it for nearly every tensor that is not zero.
        if tensor.requires_grad and tensor.ndim and not tensor[:1].any() and not tensor.any():
            return tensor.new_zeros(()).expand_as(tensor)
        storage = tensor.untyped_storage()
        self.sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()


def _same(copy: Tensor, original: Tensor) -> bool:
    forms = [(t.dtype, t.device, t.stride(), t.is_inference()) for t in (copy, original)]
    return forms[0] == forms[1] and torch.equal(copy, original)


class _AnyOutputs:
    """The outputs' own Fisher matrix SᵀS, in float64. Results come with a factor to apply."""

    entry_bytes = 16

    def __init__(self, root: Root, scored: Tensor | None) -> None:
        self._root, self._scored, self.rows = root, scored, root.rows

    def weighted(self, tangent: Tensor) -> tuple[Tensor, float]:
        """Return SᵀS·t."""
        return self.rooted(self._root.push(tangent.double()))

    def rooted(self, weights: Tensor) -> tuple[Tensor, float]:
        """Return Sᵀ·w."""
        weights = weights.double() if self._scored is None else weights.double() * self._scored
        cotangent = self._root.pull(weights)
        largest = float(cotangent.abs().max()) or 1.0
        return torch.nn.functional.hardshrink(cotangent / largest, _NEGLIGIBLE), largest


class _Logits:
    """The same for diag(p) - ppᵀ over a whole vocabulary, in the logits' precision and in place.

    Everything is measured from the likeliest class, so that no step subtracts p from 1.
    """

    def __init__(self, logits: Tensor, scored: Tensor | None) -> None:
        self.rows, self.entry_bytes = logits.shape[-1], logits.element_size()
        logs = torch.log_softmax(logits, dim=-1)
        top, self._pivot = logs.max(dim=-1, keepdim=True)
        logs.scatter_(-1, self._pivot, -torch.inf)
        if scored is not None:
            logs.masked_fill_(~scored, -torch.inf)
        largest = float(logs.max().clamp(min=-1400))
        # The other classes' probabilities are `_unit` times `_rest`.
        self._top, self._unit = top.exp(), float(np.exp(largest))
        self._rest = torch.threshold_(logs.sub_(largest).exp_(), _NEGLIGIBLE, 0)

    def weighted(self, tangent: Tensor) -> tuple[Tensor, float]:
        terms = (tangent - tangent.gather(-1, self._pivot)).mul_(self._rest)
        return self._centred(terms, self._unit * terms.sum(dim=-1, keepdim=True)), self._unit

    def rooted(self, weights: Tensor) -> tuple[Tensor, float]:
        """Return √p·w - p(√p·w), for signs w."""
        terms, root = self._rest.sqrt().mul_(weights), self._unit**0.5
        top = self._top.sqrt() * weights.gather(-1, self._pivot)
        return self._centred(terms, root * (top + root * terms.sum(dim=-1, keepdim=True))), root

    def _centred(self, terms: Tensor, mean: Tensor) -> Tensor:
        terms.addcmul_(self._rest, mean, value=-1)
        return terms.scatter_(-1, self._pivot, -terms.sum(dim=-1, keepdim=True))
