"""PennyLane's operations and measurements in the terms of a `Circuit`."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, reduce
from typing import Any

import numpy as np
import pennylane as qml

from fisherscope.adapters.pennylane.tracing import UntraceableError, expression, is_traced
from fisherscope.circuits.circuit import Channel, Fixed, Measurement, Observable, Rotation, rotation
from fisherscope.circuits.observables import (
    AS_MEANS,
    MAX_DENSE_QUBITS,
    PauliSum,
    matrix_observable,
    measure_matrix,
    measure_paulis,
    pauli_observable,
    require_dense,
)
from fisherscope.core.errors import UnsupportedError

_MATRIX_QUBITS = 4
# PennyLane adds 1e-14 to a channel's probabilities, which would lend rank to one that is off.
_KRAUS_PADDING = 2e-14
# The commonest gates whose class alone settles their matrix, or their generator.
_CONSTANTS = (qml.CNOT, qml.CZ, qml.Hadamard, qml.X, qml.Y, qml.Z, qml.S, qml.T, qml.SWAP)
_ROTATIONS = (
    *(qml.RX, qml.RY, qml.RZ, qml.PhaseShift, qml.CRX, qml.CRY, qml.CRZ),
    *(qml.IsingXX, qml.IsingYY, qml.IsingZZ, qml.ControlledPhaseShift),
)


def gates(operations: Iterable[Any], wire_of: Mapping[Any, int]) -> Iterator[Any]:
    """Return the gates and channels of operations whose parameters are numbers or symbols.

    Raises:
        UntraceableError: For an operation that is not a product of such gates.
    """
    return (gate for gate in _with_phases(operations, wire_of) if gate.wires)


def _with_phases(operations: Iterable[Any], wire_of: Mapping[Any, int]) -> Iterator[Any]:
    """Yield gates, with global phases as gates on no wires: under a control they matter."""
    for operation in operations:
        if isinstance(operation, qml.ops.Conditional):
            raise UntraceableError(operation.name)
        wires = tuple(wire_of[wire] for wire in operation.wires)
        traced = any(map(is_traced, operation.data))
        small = len(wires) <= (_MATRIX_QUBITS if operation.has_decomposition else MAX_DENSE_QUBITS)
        kind: Any = type(operation)
        if kind in _CONSTANTS:
            yield Fixed(wires, _of_class(kind))
        elif kind in _ROTATIONS:
            yield rotation(wires, _of_class(kind), expression(operation.data[0]))
        elif isinstance(operation, qml.operation.Channel):
            if traced:
                raise UntraceableError(operation.name)
            kraus = np.array(qml.math.unwrap(list(operation.kraus_matrices())), complex)
            if kraus.ndim != 3:
                raise UntraceableError("a batch of channels")
            kept = [one for one in kraus if abs(one).max() ** 2 > _KRAUS_PADDING]
            yield Channel(wires, tuple(kept))
        elif isinstance(operation, qml.GlobalPhase):
            yield rotation((), np.ones((1, 1), complex), expression(operation.data[0]))
        elif not wires or isinstance(operation, qml.Barrier | qml.Snapshot | qml.WireCut):
            continue
        elif small and not traced and operation.has_matrix:
            matrix = _matrix(operation, operation.wires)
            identity = np.eye(len(matrix))
            if matrix.ndim != 2 or not abs(matrix @ matrix.conj().T - identity).max() < 1e-6:
                raise UntraceableError(operation.name)
            yield Fixed(wires, matrix)
        elif small and traced and isinstance(operation, qml.ops.Exp):
            generator = _matrix(operation.base, operation.wires)
            yield rotation(wires, generator, expression(operation.coeff * 1j))
        elif small and traced and len(operation.data) == 1 and operation.has_generator:
            generator = _matrix(operation.generator(), operation.wires)
            yield rotation(wires, -generator, expression(operation.data[0]))
        elif small and isinstance(operation, qml.ops.Controlled):
            controls = tuple(wire_of[wire] for wire in operation.control_wires)
            for gate in _with_phases([operation.base], wire_of):
                yield _controlled(gate, controls, operation.control_values)
        elif operation.has_decomposition:
            yield from _with_phases(operation.decomposition(), wire_of)
        else:
            raise UntraceableError(operation.name)


def _controlled(gate: Fixed | Rotation, controls: tuple[int, ...], values: Any) -> Fixed | Rotation:
    on = np.diag(reduce(np.kron, [np.eye(2)[int(value)] for value in values]))
    if isinstance(gate, Rotation):
        return Rotation(controls + gate.wires, np.kron(on, gate.generator), gate.angle)
    off = np.kron(np.eye(len(on)) - on, np.eye(len(gate.matrix)))
    return Fixed(controls + gate.wires, np.kron(on, gate.matrix) + off)


@cache
def _of_class(kind: Any) -> np.ndarray:
    wires = range(kind.num_wires)
    if kind in _CONSTANTS:
        return _matrix(kind(wires), wires)
    return -_matrix(kind(0.0, wires).generator(), wires)


def _matrix(operator: Any, wires: Any) -> np.ndarray:
    return np.array(qml.math.unwrap([qml.matrix(operator, wire_order=wires)])[0], dtype=complex)


def measurement(process: Any, wire_of: Mapping[Any, int]) -> Measurement:
    """Return the experiment behind `qml.probs` or `qml.expval`."""
    probabilities = isinstance(process, qml.measurements.ProbabilityMP)
    observable = process.obs
    expectation = isinstance(process, qml.measurements.ExpectationMP) and observable is not None
    if not (probabilities or expectation) or process.mv is not None:
        raise UnsupportedError(
            f"The QNode returns {process}, which does not declare outcomes on its wires. Return "
            "qml.probs of wires, or qml.expval of an observable; or, for the information in the "
            'state itself, pass family="quantum".'
        )
    if probabilities:
        wires = tuple(wire_of[wire] for wire in process.wires or wire_of)
        turns = [] if observable is None else observable.diagonalizing_gates()
        basis = [gate for gate in gates(turns, wire_of) if isinstance(gate, Fixed)]
        return Measurement(tuple(basis), wires, np.arange(2 ** len(wires)))
    if observable.pauli_rep is not None:
        return measure_paulis(_words(observable, wire_of))
    require_dense(len(observable.wires), f"The observable {observable.name!r}", AS_MEANS)
    wires = tuple(wire_of[wire] for wire in observable.wires)
    if isinstance(observable, qml.SparseHamiltonian):
        return measure_matrix(observable.sparse_matrix().toarray().astype(complex), wires)
    return measure_matrix(_matrix(observable, observable.wires), wires)


def mean(process: Any, wire_of: Mapping[Any, int]) -> Measurement | Observable:
    """Return what `qml.probs` or `qml.expval` is the mean of."""
    if not isinstance(process, qml.measurements.ExpectationMP) or process.obs is None:
        if not isinstance(process, qml.measurements.ProbabilityMP) or process.mv is not None:
            raise UntraceableError(str(process))
        return measurement(process, wire_of)
    observable, qubits = process.obs, len(wire_of)
    if observable.pauli_rep is not None:
        return pauli_observable(_words(observable, wire_of), qubits)
    wires = tuple(wire_of[wire] for wire in observable.wires)
    if observable.has_sparse_matrix:
        return matrix_observable(observable.sparse_matrix(), wires, qubits)
    require_dense(len(wires), f"The observable {observable.name!r}")
    return matrix_observable(_matrix(observable, observable.wires), wires, qubits)


def _words(observable: Any, wire_of: Mapping[Any, int]) -> PauliSum:
    return [
        (complex(qml.math.unwrap([value])[0]), {wire_of[w]: p for w, p in word.items()})
        for word, value in observable.pauli_rep.items()
    ]
