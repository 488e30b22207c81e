"""A few forward passes that find out what kind of model this is, and refuse the unanswerable."""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor, nn

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families import Family
from fisherscope.families.base import MatrixFreeFamily
from fisherscope.families.discrete import already_linked
from fisherscope.fisher.sources.autograd.guard import REENTRANT, gradients
from fisherscope.fisher.sources.autograd.measurement import OutputMap
from fisherscope.fisher.sources.layerwise.recorder import Recorder
from fisherscope.fisher.sources.layerwise.taps import GradientEdges
from fisherscope.models.batch import Batch
from fisherscope.models.channels import UNSURE_AXIS, misplaced_features
from fisherscope.models.isolation import REENTRANT_WARNING
from fisherscope.models.readout import Readout, by_input
from fisherscope.models.session import TorchModel, running

# Differences between outputs that rounding can explain: relative to the largest, and absolute.
_ROUNDING = {torch.float32: (1e-3, 1e-5), torch.float64: (1e-6, 1e-12)}
# How many inputs the model is tried on.
_FEW = 5
_RESHAPES = ("View", "Reshape", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Select", "Slice")


@dataclass(frozen=True)
class Trace:
    """What one forward pass showed. Sizes are for one input.

    Attributes:
        outputs: Shape (inputs, positions, k).
        branches: Whether Python read a tensor's value.
        narrow: Whether a tensor was made in less than float32.
        forward_bytes: Of the tensors that the pass made.
        gradient_bytes: Of one row's gradients, before they are compacted.
        row_bytes: For each parameter, of one row of its block.
        tapped: Whether each parameter can take the layer-wise route.
        last_operation: The name of the last node of the graph that is not a reshape.
        features: Where the outputs hold their features, if that may not be the last axis.
    """

    outputs: Tensor
    family: Family
    branches: bool
    narrow: bool
    forward_bytes: int
    gradient_bytes: int
    row_bytes: list[int]
    tapped: list[bool]
    last_operation: str
    features: str | None


def traced(model: TorchModel, readout: Readout, family: Family | None, batch: Batch) -> Trace:
    with model.session() as session:
        arguments = session.arguments(batch)
        with Recorder(session.leaves, GradientEdges().keep) as recorder:
            returned = running(lambda: session.call(arguments))
        outputs, family = readout.read(returned, family)
        node, features = outputs.grad_fn, misplaced_features(outputs, family)
        outputs = readout.positions(by_input(outputs, len(batch)), batch)
        sizes = [leaf.nbytes for leaf in session.leaves.values()]
    while node is not None and any(word in node.name() for word in _RESHAPES):
        node = node.next_functions[0][0]
    count, width = len(batch), model.dtype.itemsize
    factored = [0] * len(sizes)
    awkward = set(recorder.elsewhere)
    for tap in recorder.taps:
        operand = 0 if tap.use.operand is None else tap.use.operand.numel()
        # A convolution's operand grows as it is unfolded into patches.
        patches = tap.use.argument.shape[2:].numel()
        factored[tap.parameter] += (tap.shape.numel() + operand * patches) * width // count
        if not tap.layouts(count):
            awkward.add(tap.parameter)
    tapped = [size > 0 and index not in awkward for index, size in enumerate(factored)]
    both = zip(tapped, factored, sizes, strict=True)
    row_bytes = [min(small, whole) if fast else whole for fast, small, whole in both]
    points = {tap.point: tap.shape.numel() * width for tap in recorder.taps}
    written = sum(size for size, fast in zip(sizes, tapped, strict=True) if not fast)
    return Trace(
        outputs=outputs.detach(),
        family=family,
        branches=recorder.branches,
        narrow=recorder.narrow,
        forward_bytes=recorder.produced // count,
        gradient_bytes=sum(points.values()) // count + written,
        row_bytes=row_bytes,
        tapped=tapped,
        last_operation="" if node is None else node.name(),
        features=features,
    )


def first_trace(
    model: TorchModel, readout: Readout, family: Family | None, batch: Batch
) -> tuple[Trace, Batch]:
    """Find a way to run the model on some of `batch`, and return the trace and those inputs."""
    for name, part in model.module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and part.running_mean is None:
            raise UnsupportedError(
                f"The BatchNorm layer {name!r} keeps no running statistics, so each output "
                "depends on the other inputs. Use track_running_stats=True, or LayerNorm."
            )
        if any(getattr(part, "observer_enabled", ())):
            raise UnsupportedError(
                f"The quantisation observer of {name!r} keeps learning in eval mode, so each "
                "output depends on the earlier inputs. Apply disable_observer to the model."
            )
    several = batch.take(_spread(batch) if batch.tensors else slice(1))
    integers = any(not tensor.is_floating_point() for tensor in batch.tensors)
    failures, either = [], (False, True)
    for sample in (several, batch.take(slice(1))):
        for model.widened, model.floats_only in product(either, either if integers else [False]):
            try:
                trace = traced(model, readout, family, sample)
            except InputError as error:
                if REENTRANT_WARNING in str(error):
                    raise UnsupportedError(REENTRANT) from error
                failures.append(error)
                continue
            if trace.narrow and not model.widened:
                continue
            _find_aliases(model, OutputMap(readout, trace.family), sample)
            return (traced(model, readout, family, sample) if model.aliased else trace), sample
        # A model that runs on a batch and returns the wrong shape must not pass on one input.
        if any(error.__cause__ is None for error in failures):
            break
    raise next((error for error in failures if error.__cause__ is None), failures[0])


def _spread(batch: Batch) -> Tensor:
    return torch.linspace(0, len(batch) - 1, _FEW).long()


def _find_aliases(model: TorchModel, measurement: OutputMap, sample: Batch) -> None:
    originals = model.parameters()
    for model.aliased in (False, True):
        with model.session() as session:
            outputs = measurement.outputs(session, session.arguments(sample.take(slice(2))))
            found = gradients(outputs, originals, torch.ones_like(outputs))
        reached = [name for name, g in zip(model.names, found, strict=True) if g is not None]
        if not reached:
            return
    raise UnsupportedError(
        f"The model uses {reached[0]} through a tensor that was computed before its forward "
        "pass, or a reference that cannot be replaced. Read it from its module inside forward."
    )


def plain_outputs(model: TorchModel, measurement: OutputMap, batches: list[Batch]) -> list[Tensor]:
    with model.session() as session:
        return [
            running(lambda: measurement.outputs(session, session.arguments(batch))).detach()  # noqa: B023
            for batch in batches
        ]


def agree(first: Tensor, second: Tensor) -> bool:
    relative, absolute = _ROUNDING.get(first.dtype, _ROUNDING[torch.float32])
    if first.shape != second.shape:
        return False
    largest = float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, 0, relative * largest + absolute, equal_nan=True)


def check_rows(model: TorchModel, measurement: OutputMap, trace: Trace, sample: Batch) -> None:
    """Refuse a model that is random, or whose output for one input depends on the others."""
    # In their order, which a model of packed sequences may need.
    others = torch.tensor([1, 3, 3]) % len(sample)
    mixes = len(sample) > 1 and not trace.branches
    batches = [sample, sample] + ([sample.take(others)] if mixes else [])
    first, again, *second = plain_outputs(model, measurement, batches)
    if not (agree(first, again) and agree(first, trace.outputs)):
        raise UnsupportedError(
            "The model gives different outputs for the same inputs, even in eval mode. Turn off "
            "its sampling, its state, and any dropout called with training=True."
        )
    if second and not agree(first[others], second[0]):
        raise UnsupportedError(
            "The model's output for one input depends on the other inputs of the batch, so it "
            "has no Fisher matrix per input. Remove statistics taken across the batch; for a "
            "graph or a series, pass the whole of it as one input."
        )


def depends_on_batch_size(model: TorchModel, measurement: OutputMap, batch: Batch) -> bool:
    """Whether a large batch changes its outputs, as an expert with a fixed capacity would."""
    if len(batch) <= _FEW:
        return False
    few = _spread(batch)
    together, apart = plain_outputs(model, measurement, [batch, batch.take(few)])
    return not agree(together[few], apart)


def doubts(model: TorchModel, trace: Trace) -> list[str]:
    """Return warnings about a model that runs, but may not mean what the user thinks."""
    found = _link_warnings(trace) + ([UNSURE_AXIS] if trace.features else [])
    for part in model.module.modules():
        own = type(part).train.__module__.partition(".")[0] not in ("torch", "transformers", "peft")
        if own and part.training:
            return [
                *found,
                f"{type(part).__name__} has a train() of its own, which was not called: only its "
                "training flag was cleared. If eval() does more than that, call it first.",
            ]
    return found


def _link_warnings(trace: Trace) -> list[str]:
    family = trace.family
    links = family._inverse_links if isinstance(family, MatrixFreeFamily) else ()
    linked = any(trace.last_operation.startswith(f"{link}Backward") for link in links)
    return [already_linked(family.name)] if linked else []
