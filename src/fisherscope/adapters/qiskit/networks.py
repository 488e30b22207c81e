"""A quantum neural network of Qiskit's as a circuit's model."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import Statevector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from scipy.sparse import SparseEfficiencyWarning
from torch import Tensor, nn

from fisherscope.adapters.adapted import Adapted, AdaptedCircuit, overrides, plain_module
from fisherscope.adapters.qiskit import measurements
from fisherscope.adapters.qiskit.gates import Translation
from fisherscope.circuits.circuit import Circuit
from fisherscope.circuits.inputs import input_rows, real_tensor
from fisherscope.circuits.model import CircuitModel
from fisherscope.circuits.simulation import Simulation
from fisherscope.circuits.translation import (
    SMALL_QUBITS,
    circuit_family,
    circuit_model,
    evolved,
    same_state,
)
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families.names import QUANTUM

_LIBRARY = "qiskit_machine_learning"
_FORWARD = ("forward", "_forward", "_preprocess_forward", "_postprocess", "_forward_postprocess")


@dataclass(frozen=True)
class TranslatedNetwork:
    """A translated network.

    Attributes:
        columns: For a sampler, each outcome's place in the flattened output. Else None.
    """

    model: Any
    inputs: Tensor | None
    columns: np.ndarray | None
    warnings: tuple[str, ...]


def adapt(model: Any, X: Any, family: Any = None) -> Adapted:
    """Translate a QNN, or a model that holds one. Its weights follow `weight_params`."""
    qnn = getattr(model, "neural_network", model)
    if isinstance(model, nn.Module) and (
        overrides(model, _LIBRARY, "forward") or not is_plain(qnn)
    ):
        return plain_module(model, X)
    if isinstance(model, QuantumCircuit) and circuit_family(family) is QUANTUM:
        qnn = _all_weights(model, X)
    inputs, theta = X, _held_weights(model)
    if theta is None and is_plain(qnn):
        inputs, theta = _arguments(qnn, X)
    found = translate(qnn, inputs, theta, family)
    keys = [key for key in X if key != "labels"] if isinstance(X, Mapping) else [0]
    return AdaptedCircuit(
        found.model,
        found.inputs,
        warnings=found.warnings,
        arguments=X,
        input_keys=tuple(keys),
        tensors={"*": model.weight} if isinstance(model, nn.Module) else {},
    )


def _all_weights(circuit: Any, X: Any) -> Any:
    """Return a network with no inputs, whose weights are all the circuit's parameters."""
    if not (X is None or (isinstance(X, tuple) and len(X) == 1)):
        raise InputError(
            "A QuantumCircuit does not say which of its parameters are inputs. Pass (weights,) or "
            "None in place of X, or SamplerQNN(circuit=..., input_params=..., weight_params=...)."
        )
    return EstimatorQNN(circuit=circuit, weight_params=circuit.parameters)


def _arguments(qnn: Any, X: Any) -> tuple[Any, Tensor | None]:
    """Return the inputs and any weights, from X or from the arguments of the network's forward."""
    if not isinstance(X, tuple) or len(X) not in (2, 2 if qnn.num_inputs else 1):
        return X, None
    theta = real_tensor("The weight vector", X[-1])
    if theta.shape != (qnn.num_weights,):
        raise InputError(
            f"X holds {len(X)} arguments, and the last has shape {tuple(theta.shape)}. Pass the "
            f"inputs alone, or with weights of shape ({qnn.num_weights},) as (X, weights)."
        )
    return X[0] if len(X) == 2 else None, theta


def is_plain(qnn: Any) -> bool:
    """Whether a network's outputs are those of its circuit, so that it can be translated."""
    return isinstance(qnn, SamplerQNN | EstimatorQNN) and not overrides(qnn, _LIBRARY, *_FORWARD)


def _held_weights(model: Any) -> Tensor | None:
    """Return the weights of a `TorchConnector`, or of a fitted model such as a `VQC`."""
    with suppress(AttributeError, QiskitError):
        held = model.weight if isinstance(model, nn.Module) else model.weights
        return real_tensor("The model's weight vector", held)
    return None


def translate(
    qnn: Any, X: Any, theta: Tensor | None = None, family: Any = None
) -> TranslatedNetwork:
    """Translate a network, and check the result against Qiskit's own state vector."""
    _require_translatable(qnn)
    family = circuit_family(family)
    inputs = _inputs(X, qnn.num_inputs)
    # What the network runs: a copy made when it was built, with its parameters put in order.
    symbols = _symbols(qnn, qnn._circuit)
    parts = measurements.SplitCircuit(qnn._circuit)
    qubits, measured, columns = measurements.declared(qnn, parts, family)
    unitary = parts.unitary(qubits)
    names, width = [one.name for one in qnn.weight_params], math.prod(qnn.output_shape)
    try:
        found = Translation(unitary, symbols)
        gates, loads = tuple(found.gates), tuple(found.loads)
        circuit = Circuit(len(qubits), qnn.num_weights, gates, tuple(measured), loads)
        model = circuit_model(circuit, inputs, theta, names, family, width)
    except RecursionError:
        raise UnsupportedError(
            "An angle's formula, or a block, is nested hundreds deep. Split it over several gates."
        ) from None
    _check(model, inputs, unitary, list(symbols))
    if isinstance(model, CircuitModel) and columns is not None and len(columns) < width:
        model.classes = torch.from_numpy(columns), width
    return TranslatedNetwork(model, inputs, columns, (*found.warnings, *inexact_primitive(qnn)))


def _require_translatable(qnn: Any) -> None:
    if isinstance(qnn, QuantumCircuit):
        names = [parameter.name for parameter in qnn.parameters]
        listed = ", ".join(names[:6]) + (", …" if len(names) > 6 else "")
        raise InputError(
            f"A QuantumCircuit does not say what is measured, or which of its unbound parameters "
            f"({listed or 'it has none'}) are weights. Pass SamplerQNN(circuit=..., "
            "input_params=..., weight_params=...) or an EstimatorQNN. For its state, with every "
            'parameter a weight, pass family="quantum".'
        )
    if not isinstance(qnn, SamplerQNN | EstimatorQNN):
        raise InputError(
            f"{type(qnn).__name__} is not a network that can be read. Pass a SamplerQNN or an "
            "EstimatorQNN, or a model that holds one, such as a VQC."
        )
    if not is_plain(qnn):
        raise UnsupportedError(
            f"{type(qnn).__name__} has a forward pass of its own, so its circuit does not settle "
            "its outputs. Use fisherscope.qiskit.EffectiveDimension, which calls that pass, or "
            "pass a TorchConnector of it with family=."
        )
    if not qnn.num_weights:
        raise InputError("The network has no weights. List them in its weight_params.")


def _inputs(X: Any, width: int) -> Tensor | None:
    if X is None:
        if width:
            raise InputError(f"The network takes inputs. Pass X with shape (inputs, {width}).")
        return None
    rows = input_rows(X)
    if rows.ndim == 1 and width == 1:
        return rows[:, None]
    if rows.shape[-1] != width:
        raise InputError(
            f"X has shape {tuple(rows.shape)}, and the network has {width} input parameters. "
            + (f"Pass X with shape (inputs, {width})." if width else "Pass X=None.")
        )
    if width and not rows.numel():
        raise InputError("X has no rows. Pass at least one input.")
    return rows.reshape(-1, width) if width else None


def _symbols(qnn: Any, circuit: Any) -> dict[Any, tuple[str, int]]:
    """Map the circuit's parameters to leaves of formulas: the inputs, then the weights."""
    by_name = {parameter.name: parameter for parameter in circuit.parameters}
    leaves = [("input", i) for i in range(qnn.num_inputs)]
    leaves += [("weight", j) for j in range(qnn.num_weights)]
    names = [f"{kind}s[{index}]" for kind, index in leaves]
    if unbound := sorted(set(by_name).symmetric_difference(names)):
        raise InputError(
            f"The circuit has unbound or repeated parameters: {', '.join(unbound)}. Assign them, "
            "or list each once in the network's input_params or weight_params."
        )
    return {by_name[name]: leaf for name, leaf in zip(names, leaves, strict=True)}


def _check(model: Simulation, inputs: Tensor | None, unitary: Any, parameters: list[Any]) -> None:
    def reference(theta: Tensor, x: Tensor | None) -> np.ndarray:
        values = [*([] if x is None else x.tolist()), *theta.tolist()]
        bound = unitary.assign_parameters(dict(zip(parameters, values, strict=True)), strict=False)
        return _state_vector(bound)

    try:
        agrees = same_state(model, inputs, reference)
    except QiskitError as error:
        raise UnsupportedError(
            f"Qiskit cannot give this circuit's state vector to check against ({error}). "
            "Transpile the circuit to standard gates first."
        ) from error
    if not agrees:
        raise UnsupportedError(
            "The translated circuit does not give Qiskit's own state vector, so some gate's matrix "
            "differs from its definition. Transpile the circuit to standard gates first. Its gates "
            f"are: {', '.join(unitary.count_ops())}."
        )


def _state_vector(circuit: Any) -> np.ndarray:
    gates, qubits = list(circuit.data), circuit.num_qubits
    if qubits <= SMALL_QUBITS and all(gate.is_standard_gate() for gate in gates):
        wire_of = {qubit: wire for wire, qubit in enumerate(reversed(circuit.qubits))}
        return evolved(((one.matrix, map(wire_of.get, one.qubits[::-1])) for one in gates), qubits)
    with warnings.catch_warnings(action="ignore", category=SparseEfficiencyWarning):
        return Statevector(circuit).data


def inexact_primitive(qnn: Any) -> tuple[str, ...]:
    primitive = qnn.sampler if isinstance(qnn, SamplerQNN) else qnn.estimator
    exact = getattr(primitive, "_exact_mode", False)
    if exact or (isinstance(primitive, StatevectorEstimator) and not qnn.default_precision):
        return ()
    return (
        f"The network's {type(primitive).__name__} is set up with shots or noise. They are left "
        "out: this is the Fisher matrix of the ideal circuit, from exact state vectors.",
    )
