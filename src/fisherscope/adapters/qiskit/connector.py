"""A `TorchConnector` inside a hybrid network."""

from functools import partial
from typing import Any

import numpy as np
import torch
from qiskit_machine_learning.connectors import TorchConnector
from torch import Tensor

from fisherscope.adapters.adapted import overrides
from fisherscope.adapters.qiskit.networks import (
    TranslatedNetwork,
    inexact_primitive,
    is_plain,
    translate,
)
from fisherscope.circuits.means import CircuitMeans
from fisherscope.circuits.translation import trial_weights
from fisherscope.core.errors import FisherscopeError, UnsupportedError


def quantum_layer(name: str, layer: Any) -> tuple[dict[str, Any], list[str]]:
    """Return replacements for a layer's methods, and what the result should say of the layer."""
    if not isinstance(layer, TorchConnector):
        return {}, []
    qnn, methods = layer.neural_network, {}
    try:
        network = _translated(layer)
        methods["forward"], notes = partial(_forward, network.model), list(network.warnings)
    except FisherscopeError as error:
        cause = str(error).partition(". ")[0]
        notes = [f"The layer {name!r} runs on Qiskit's own, much slower, derivatives. {cause}."]
    if qnn.num_inputs and not qnn.input_gradients:
        fate = "are counted here, but are never trained" if methods else "count as unused"
        notes.append(
            f"The quantum layer {name!r} has input_gradients=False, so any parameters that act "
            f"only through its inputs {fate}. Build its network with input_gradients=True."
        )
    return methods, notes


# Autograd refuses constants that were made in inference mode.
@torch.inference_mode(False)
def _translated(layer: Any) -> TranslatedNetwork:
    qnn = layer.neural_network
    if overrides(layer, "qiskit_machine_learning", "forward") or not is_plain(qnn):
        raise UnsupportedError("It has a forward pass of its own")
    X = next(trial_weights(2 * qnn.num_inputs, None)).reshape(2, qnn.num_inputs)
    network = translate(qnn, X if qnn.num_inputs else None, family="gaussian")
    theta = next(trial_weights(qnn.num_weights, None))
    # The rest of the network was trained on Qiskit's outputs, even where they read the wrong bits.
    ours = network.model.forward([theta], X).numpy()
    if not inexact_primitive(qnn) and np.isfinite(ours).all():
        theirs = qnn.forward(X.numpy(), theta.numpy())
        theirs = np.reshape(theirs.todense() if qnn.sparse else theirs, (-1, ours.shape[1]))
        if not np.allclose(ours, theirs, rtol=1e-6, atol=1e-6):
            raise UnsupportedError("Its outputs are not those that its circuit declares")
    return network


def _forward(model: CircuitMeans, layer: Any, input_data: Tensor | None = None) -> Tensor:
    x = torch.zeros(0) if input_data is None else input_data
    qnn = layer.neural_network
    if x.shape[-1:] != (qnn.num_inputs,):
        return TorchConnector.forward(layer, x)  # For Qiskit's own error.
    outputs = model.forward([layer.weight], x).to(layer.weight.dtype)
    return outputs.reshape(*x.shape[:-1], *qnn.output_shape)
