"""A `TorchLayer` inside a hybrid network."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pennylane as qml
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fisherscope.adapters.adapted import overrides
from fisherscope.adapters.pennylane import nodes, transforms
from fisherscope.adapters.pennylane.arguments import Call, batch_at
from fisherscope.adapters.pennylane.tracing import UntraceableError, symbols
from fisherscope.circuits.means import CircuitMeans
from fisherscope.circuits.translation import trial_weights
from fisherscope.core.errors import FisherscopeError
from fisherscope.families import Gaussian


def quantum_layer(name: str, layer: Any) -> tuple[dict[str, Any], list[str]]:
    """Return replacements for a layer's methods, and what the result should say of the layer."""
    if not isinstance(layer, qml.qnn.TorchLayer):
        return {}, []
    notes = nodes.idealised(layer.qnode, layer.qnode.shots)
    # A device's own noise, if it is not random, is part of what the network computes.
    if overrides(layer, "pennylane", "_evaluate_qnode") or (notes and not layer.qnode.shots):
        return {}, []
    return {"_evaluate_qnode": Evaluation()}, notes


class Evaluation:
    """Runs a layer's QNode, which is translated once the width of its input is known."""

    def __init__(self) -> None:
        self._found: dict[tuple[int, ...], tuple[CircuitMeans, str] | None] = {}

    def __call__(self, layer: Any, x: Tensor) -> Any:
        shape = (1,) * (x.ndim - 1) + x.shape[-1:]
        if shape not in self._found:
            # Another thread is free of the modes that watch and map the network's own operations.
            with ThreadPoolExecutor(1) as pool:
                self._found[shape] = pool.submit(_translated, layer, shape).result()
        if (found := self._found[shape]) is None:
            return qml.qnn.TorchLayer._evaluate_qnode(layer, x)
        model, layout = found
        outputs = model.forward([layer._parameters[name] for name in layer.qnode_weights], x)
        outputs = outputs.to(x.dtype)
        if layout == "tuple":
            return outputs.split(model.sizes, dim=-1)
        return outputs[..., 0] if layout == "scalar" else outputs


def _translated(layer: Any, shape: tuple[int, ...]) -> tuple[Any, str] | None:
    """Return the circuit's model, and whether an input gives a "scalar", "vector" or "tuple"."""
    shapes = {name: tuple(weights.shape) for name, weights in layer.qnode_weights.items()}
    call, family = Call(layer.qnode, {layer.input_arg: shape}, shapes, {}), Gaussian()
    trial, x = (next(trial_weights(size, None)) for size in (call.d, math.prod(shape)))
    try:
        batch = batch_at(call, trial, x)
        if not (shape and transforms.returns_its_results(call, batch)):
            return None
        tape = batch[0][0]
        # Otherwise the function does not take the first axis of its inputs as the layer does.
        if tape.batch_size != (1 if len(shape) > 1 else None):
            return None
        with _NoTensors():
            circuit = nodes.traced(call, tape, family)
        model = circuit and nodes.checked_model(circuit, call, tape, family, x[None], None)
    except FisherscopeError:
        return None
    if model is None:
        return None
    with qml.queuing.AnnotatedQueue():
        returned = layer.qnode.func(
            **call.arguments(symbols("weight", call.d), symbols("input", call.width))
        )
    if isinstance(returned, qml.measurements.ExpectationMP):
        return model, "scalar"
    return model, "tuple" if isinstance(returned, tuple) and len(returned) > 1 else "vector"


class _NoTensors(TorchFunctionMode):
    """Stops a translation that reads a tensor of the network's, which it would take as constant."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(map(torch.is_tensor, qml.pytrees.flatten(args)[0])):
            raise UntraceableError("a tensor from outside the QNode's arguments")
        return func(*args, **(kwargs or {}))
