"""A QNode as a `CircuitModel` where it can be translated, and as an `InterfaceModel` where not."""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from fisherscope.adapters.adapted import Adapted, overrides
from fisherscope.adapters.pennylane.arguments import Call, read_call
from fisherscope.adapters.pennylane.gates import gates, measurement
from fisherscope.adapters.pennylane.interface import InterfaceModel
from fisherscope.adapters.pennylane.tracing import UntraceableError, is_traced, symbols
from fisherscope.circuits.circuit import Circuit, Rotation, require_states
from fisherscope.circuits.expressions import variables
from fisherscope.circuits.model import CircuitModel
from fisherscope.circuits.verification import same_state, trial_input, trial_weights
from fisherscope.core.errors import FisherscopeError, InputError, UnsupportedError
from fisherscope.models.rows import RowModel

_IDEAL_DEVICES = ("default.", "lightning.", "reference.", "null.")
_OTHER_SYSTEMS = ("default.qutrit", "default.gaussian", "strawberryfields")


def adapt(model: Any, X: Any) -> Adapted:
    """Translate a QNode or a `TorchLayer`. Weights follow its arguments, flattened row-major."""
    if isinstance(model, qml.qnn.TorchLayer) and overrides(model, "pennylane", "forward"):
        return Adapted(model, X)
    call, inputs, theta = read_call(model, X)
    device = call.qnode.device
    name = str(getattr(device, "short_name", device.name))
    if name.startswith(_OTHER_SYSTEMS):
        raise UnsupportedError(f"The device {name!r} does not hold qubits. Use a qubit device.")
    trial = next(trial_weights(call.d, theta))
    call, tape = _working_call(call, trial, trial_input(inputs))
    require_states(len(tape.wires))

    circuit = _traced(call, list(tape.wires), 0 if inputs is None else inputs.shape[1])
    rows: RowModel | None = None
    if circuit is not None:
        _require_width(circuit, call)
        rows = _checked(CircuitModel(circuit, inputs, theta), call, inputs, trial, tape)
    if rows is None:
        rows = InterfaceModel(call, tape, inputs, theta)

    notes = []
    readout_error = getattr(device, "readout_err", None)
    if tape.shots or readout_error or not name.startswith(_IDEAL_DEVICES):
        notes.append(
            f"The QNode runs on {name} with shots or the device's own noise. They are left out: "
            "this is the Fisher matrix of the circuit as written, from exact states."
        )
    return Adapted(rows, inputs, warnings=tuple(notes))


def _working_call(call: Call, theta: Tensor, x: Tensor | None) -> tuple[Call, Any]:
    """Return the call and its circuit, with a batch of one row if the QNode reads x[:, i]."""
    try:
        return call, _tape(call, theta, x)
    except InputError:
        if call.inputs and all(call.inputs.values()):
            batched = replace(call, inputs={n: (1, *shape) for n, shape in call.inputs.items()})
            with suppress(InputError):
                return batched, _tape(batched, theta, x)
        raise


def _tape(call: Call, theta: Tensor, x: Tensor | None) -> Any:
    """Return the circuit at given values, whether its arithmetic is NumPy's or torch's."""
    x = theta.new_zeros(0) if x is None else x
    try:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            return call.tape(theta.numpy().copy(), x.numpy().copy())
        return call.tape(theta.clone(), x.clone())
    except Exception as error:
        shapes = ", ".join(f"{n} of shape {s}" for n, s in {**call.inputs, **call.weights}.items())
        raise InputError(
            f"The QNode does not give one circuit for {shapes} ({type(error).__name__}: {error}). "
            "Check the width of X and the shape of the weights, and remove any transform that "
            "splits the circuit."
        ) from error


def _traced(call: Call, wires: list[Any], width: int) -> Circuit | None:
    """Return the circuit with its angles as formulas, or None if it is not of that kind."""
    wire_of = {label: wire for wire, label in enumerate(wires)}
    try:
        with warnings.catch_warnings(action="ignore"), qml.QueuingManager.stop_recording():
            tape = call.tape(symbols("weight", call.d), symbols("input", width))
            observed = [one.obs for one in tape.measurements if one.obs is not None]
            if any(is_traced(value) for observable in observed for value in observable.data):
                raise UntraceableError("an observable")
            found = tuple(gates(tape.operations, wire_of))
            measured = tuple(measurement(process, wire_of) for process in tape.measurements)
    except FisherscopeError:
        raise
    # The function and PennyLane's templates can fail in any way on a symbol in place of a number.
    except Exception:
        return None
    return Circuit(len(wires), call.d, found, measured)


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


def _checked(
    model: CircuitModel, call: Call, inputs: Tensor | None, trial: Tensor, tape: Any
) -> CircuitModel | None:
    """Return the model if it gives PennyLane's own state vector. `tape` is the one at `trial`."""

    def reference(theta: Tensor, x: Tensor | None) -> np.ndarray:
        operations = (tape if theta.equal(trial) else _tape(call, theta, x)).operations
        script = qml.tape.QuantumScript(operations, [qml.state()])
        device = qml.device("default.qubit", wires=tape.wires, seed=0)
        with torch.no_grad():
            return qml.math.unwrap(qml.execute([script], device, diff_method=None))[0]

    try:
        return model if same_state(model, inputs, reference) else None
    except FisherscopeError:
        raise
    except Exception:
        return None
