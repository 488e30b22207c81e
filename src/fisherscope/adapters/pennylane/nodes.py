"""A QNode as a circuit's model where it can be translated, and as an interface's where not."""

import inspect
import warnings
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from fisherscope.adapters.adapted import Adapted, AdaptedCircuit, overrides, plain_module
from fisherscope.adapters.pennylane import transforms
from fisherscope.adapters.pennylane.arguments import Call, batch_at, read_call, working_call
from fisherscope.adapters.pennylane.gates import gates, mean, measurement
from fisherscope.adapters.pennylane.interface_families import (
    InterfaceMeans,
    InterfaceModel,
    InterfaceState,
)
from fisherscope.adapters.pennylane.tracing import UntraceableError, is_traced, symbols
from fisherscope.circuits.circuit import Circuit, Rotation, require_states
from fisherscope.circuits.expressions import variables
from fisherscope.circuits.simulation import Simulation
from fisherscope.circuits.translation import (
    SMALL_QUBITS,
    circuit_family,
    circuit_model,
    evolved,
    same_state,
    trial_input,
    trial_weights,
)
from fisherscope.core.errors import FisherscopeError, InputError, UnsupportedError
from fisherscope.families import Family, Gaussian
from fisherscope.families.names import QUANTUM
from fisherscope.models.rows import RowModel

_IDEAL_DEVICES = ("default.", "lightning.", "reference.", "null.")
_OTHER_SYSTEMS = ("default.qutrit", "default.gaussian", "strawberryfields")
_WHOLE_STATE = (
    'The QNode returns the density matrix of some wires, and family="quantum" is the information '
    "in the state of all of them."
)


def adapt(model: Any, X: Any, family: Any = None) -> Adapted:
    """Translate a QNode or a `TorchLayer`. Weights follow its arguments, flattened row-major."""
    if isinstance(model, qml.qnn.TorchLayer) and overrides(model, "pennylane", "forward"):
        return plain_module(model, X)
    family = circuit_family(family)
    call, inputs, theta = read_call(model, X)
    if (name := device_name(call.qnode)).startswith(_OTHER_SYSTEMS):
        raise UnsupportedError(f"The device {name!r} does not hold qubits. Use a qubit device.")
    trial, x = next(trial_weights(call.d, theta)), trial_input(inputs)
    call, batch = working_call(call, trial, x)
    if not batch[0]:
        raise transforms.refusal(call)
    one_circuit = transforms.returns_its_results(call, batch)
    if not one_circuit:
        if found := transforms.as_declared(call, batch, trial, x):
            call, batch = found
        one_circuit = bool(found) or (family is QUANTUM and transforms.share_one_state(batch))
        if not (one_circuit or isinstance(family, Gaussian)):
            raise transforms.refusal(call)
    tape = batch[0][0]

    rows: RowModel | None = None
    if one_circuit and (circuit := traced(call, tape, family)):
        _require_width(circuit, call)
        rows = checked_model(circuit, call, tape, family, inputs, theta)
    if rows is None and isinstance(family, Gaussian):
        rows = InterfaceMeans(call, tape, inputs, theta, family)
    elif rows is None:
        rows = (InterfaceState if family is QUANTUM else InterfaceModel)(call, tape, inputs, theta)

    notes = idealised(call.qnode, tape.shots)
    reduced = [
        one for one in tape.measurements if isinstance(one, qml.measurements.DensityMatrixMP)
    ]
    if any(len(one.wires) < len(tape.wires) for one in reduced):
        notes.append(_WHOLE_STATE)
    order = list(inspect.signature(call.qnode.func).parameters)
    by_position = isinstance(X, tuple)
    keys = tuple(order.index(name) if by_position else name for name in call.inputs)
    tensors = getattr(model, "qnode_weights", {})
    return AdaptedCircuit(
        rows, inputs, warnings=tuple(notes), arguments=X, input_keys=keys, tensors=tensors
    )


def device_name(qnode: Any) -> str:
    return str(getattr(qnode.device, "short_name", qnode.device.name))


def idealised(qnode: Any, shots: Any) -> list[str]:
    """Return a warning if the QNode itself does not run the circuit exactly."""
    name, readout_error = device_name(qnode), getattr(qnode.device, "readout_err", None)
    if not (shots or readout_error) and name.startswith(_IDEAL_DEVICES):
        return []
    return [
        f"The QNode runs on {name} with shots or the device's own noise. They are left out: "
        "this is the Fisher matrix of the circuit as written, from exact states."
    ]


def traced(call: Call, numeric: Any, family: Family) -> Circuit | None:
    """Return the `numeric` tape's circuit with formulas for angles, or None if it has none."""
    wire_of = {label: wire for wire, label in enumerate(numeric.wires)}
    require_states(len(wire_of))
    read = mean if isinstance(family, Gaussian) else measurement
    try:
        with warnings.catch_warnings(action="ignore"), qml.QueuingManager.stop_recording():
            tape = call.tape(symbols("weight", call.d), symbols("input", call.width))
            processes = [] if family is QUANTUM else tape.measurements
            observed = [one.obs for one in processes if one.obs is not None]
            if any(is_traced(value) for observable in observed for value in observable.data):
                raise UntraceableError("an observable")
            found = tuple(gates(tape.operations, wire_of))
            measured = tuple(read(process, wire_of) for process in processes)
    except FisherscopeError:
        raise
    # The function and PennyLane's templates can fail in any way on a symbol in place of a number.
    except Exception:
        return None
    return Circuit(len(wire_of), call.d, found, measured)


def _require_width(circuit: Circuit, call: Call) -> None:
    """Refuse columns beyond those that the circuit reads, as PennyLane would pass them over."""
    angles = [gate.angle for gate in circuit.gates if isinstance(gate, Rotation)]
    read = max([index for angle in angles for index in variables(angle, "input")], default=-1) + 1
    match list(call.inputs.values()):
        case [(width,) | (1, width)] if 0 < read < width:
            raise InputError(
                f"X has {width} columns, and the QNode reads only the first {read}. Pass X with "
                f"shape (inputs, {read})."
            )


def checked_model(
    circuit: Circuit,
    call: Call,
    tape: Any,
    family: Family,
    inputs: Tensor | None,
    theta: Tensor | None,
) -> Simulation | None:
    """Return the model if it gives PennyLane's own state. `tape` is at the first trial weights."""
    trial, qubits = next(trial_weights(call.d, theta)), circuit.qubits
    model = circuit_model(circuit, inputs, theta, call.names, family)
    noisy = model.circuit.qubits > qubits

    def reference(theta: Tensor, x: Tensor | None) -> np.ndarray:
        operations = (tape if theta.equal(trial) else batch_at(call, theta, x)[0][0]).operations
        if qubits <= SMALL_QUBITS and not noisy and all(map(_has_matrix, operations)):
            wire_of = {label: wire for wire, label in enumerate(tape.wires)}
            return evolved(((o.matrix(), map(wire_of.get, o.wires)) for o in operations), qubits)
        script = qml.tape.QuantumScript(operations, [qml.state()])
        name = "default.mixed" if transforms.is_noisy([script]) else "default.qubit"
        device = qml.device(name, wires=tape.wires, seed=0)
        with torch.no_grad():
            state = qml.math.unwrap(qml.execute([script], device, diff_method=None))[0]
        if not noisy:
            return state
        interleaved = np.arange(2 * qubits).reshape(2, -1).T.ravel()
        return state.reshape((2,) * 2 * qubits).transpose(interleaved)

    try:
        return model if same_state(model, inputs, reference) else None
    except FisherscopeError:
        raise
    except Exception:
        return None


def _has_matrix(operation: Any) -> bool:
    plain = all(isinstance(value, float) for value in operation.data)
    return plain and operation.has_matrix and 0 < len(operation.wires) <= 3
