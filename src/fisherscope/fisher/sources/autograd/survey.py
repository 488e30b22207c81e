"""One look at all the inputs: which shapes occur, and how many predictions they give."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from fisherscope.core.errors import InputError
from fisherscope.fisher.sources.autograd.inspection import Trace, traced
from fisherscope.models.batch import Batch
from fisherscope.models.readout import Readout
from fisherscope.models.session import TorchModel

_SCORES_PADDING = (
    "The model gives an output at every position, and those under padding were counted too. Pass "
    "the Hugging Face model itself, or batches with no padding."
)


@dataclass(frozen=True)
class Survey:
    """What the plan needs to know of the data.

    Attributes:
        traces: One for each layout of batch.
        positions: The number of predictions that count, over all the inputs.
        masked: Whether some do not.
    """

    traces: dict[str, Trace]
    positions: int
    masked: bool
    warnings: list[str]


def surveyed(
    model: TorchModel, readout: Readout, batches: Iterable[Batch], first: Trace, sample: Batch
) -> Survey:
    """Return the survey, given the `first` trace and the `sample` that it ran on."""
    traces, positions, masked = {sample.layout: first}, 0, False
    scores_padding = False
    for batch in batches:
        if batch.layout not in traces:
            few = batch.take(torch.zeros(min(len(sample), 3), dtype=torch.long))
            trace = traced(model, readout, first.family, few)
            traces[batch.layout] = replace(trace, outputs=trace.outputs.to("meta"))
        scored = readout.scored(batch)
        masked |= scored is not None
        each = traces[batch.layout].outputs.shape[1]
        positions += len(batch) * each if scored is None else int(scored.sum())
        mask = batch.kwargs.get("attention_mask")
        if scored is None and each > 1 and isinstance(mask, torch.Tensor):
            scores_padding |= mask.shape[1:] == (each,) and not mask.all()
    if not positions:
        raise InputError("X has nothing to predict. Pass sequences of two or more tokens.")
    if len({trace.outputs.shape[2] for trace in traces.values()}) > 1:
        raise InputError(
            "The last axis of the model's outputs changes from batch to batch. Put what "
            "describes one distribution on that axis, and positions before it."
        )
    return Survey(traces, positions, masked, [_SCORES_PADDING] if scores_padding else [])
