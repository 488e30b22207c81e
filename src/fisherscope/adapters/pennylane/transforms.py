"""Transforms that split a QNode's circuit, or process its results before they are returned."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from fisherscope.adapters.pennylane.arguments import Call, TapeBatch, batch_at
from fisherscope.core.errors import UnsupportedError

# These only choose how to estimate the observables that the quantum function declares.
_ESTIMATORS = (
    qml.transforms.split_to_single_terms,
    qml.transforms.split_non_commuting,
    qml.transforms.diagonalize_measurements,
)


def is_noisy(tapes: Sequence[Any]) -> bool:
    return any(isinstance(one, qml.operation.Channel) for tape in tapes for one in tape.operations)


def exact_outputs(batch: TapeBatch, **options: Any) -> Tensor:
    """Return what the QNode would return with no shots, as one vector."""
    tapes, finish = batch
    device = qml.device("default.mixed" if is_noisy(tapes) else "default.qubit", seed=0)
    return _vector(finish(qml.execute([t.copy(shots=None) for t in tapes], device, **options)))


def _vector(results: Any) -> Tensor:
    leaves = qml.pytrees.flatten(results)[0]
    return torch.cat([torch.as_tensor(leaf, dtype=torch.float64).flatten() for leaf in leaves])


def returns_its_results(call: Call, batch: TapeBatch) -> bool:
    """Whether there is one circuit, whose results the QNode returns as they are."""
    tapes, finish = batch
    if not _transforms(call.qnode):
        return True
    # Post-processing can fail in any way on results that no circuit could give.
    with suppress(Exception):
        (tape,) = tapes
        zeros, layout = qml.pytrees.flatten(qml.device("null.qubit").execute([tape]))
        for scale in (0.3, -3.0):
            leaves = [_distinct(zero, scale * (1 + place)) for place, zero in enumerate(zeros)]
            expected = _vector(leaves).clone()
            if not _vector(finish(qml.pytrees.unflatten(leaves, layout))).equal(expected):
                return False
        return True
    return False


def _distinct(like: Any, scale: float) -> np.ndarray:
    return scale * np.sqrt(np.arange(2.0, np.size(like) + 2)).reshape(np.shape(like))


def as_declared(
    call: Call, batch: TapeBatch, theta: Tensor, x: Tensor | None
) -> tuple[Call, TapeBatch] | None:
    """Return the call without transforms that split its observables, if it gives the same."""
    qnode = copy.copy(call.qnode)
    for transform in _ESTIMATORS:
        qnode.compile_pipeline.remove(transform)
    while getattr(qnode.device, "transform", None) in _ESTIMATORS:
        qnode.device = qnode.device.original_device
    whole = replace(call, qnode=qnode)
    with suppress(Exception), torch.no_grad():
        found = batch_at(whole, theta, x)
        if returns_its_results(whole, found) and torch.allclose(
            exact_outputs(found), exact_outputs(batch), rtol=1e-9, atol=1e-9
        ):
            return whole, found
    return None


def share_one_state(batch: TapeBatch) -> bool:
    first, *others = (tape.operations for tape in batch[0])
    return all(len(one) == len(first) and all(map(qml.equal, one, first)) for one in others)


def refusal(call: Call) -> UnsupportedError:
    return UnsupportedError(
        f"A transform of the QNode (it has {', '.join(_transforms(call.qnode))}) combines several "
        "circuits or processes their results, so its output is not that of one measurement of one "
        'state. Remove the transform, or pass family="gaussian" to take the output as a mean.'
    )


def _transforms(qnode: Any) -> list[str]:
    found: list[Callable[..., Any]] = [one.tape_transform for one in qnode.compile_pipeline]
    device = qnode.device
    while hasattr(device, "original_device"):
        found.append(device.transform)
        device = device.original_device
    return [getattr(one, "__name__", str(one)) for one in found]
