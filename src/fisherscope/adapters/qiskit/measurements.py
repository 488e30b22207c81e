"""What a network measures, and its circuit without the measurements."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import PauliEvolutionGate, UnitaryGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, SparseObservable, SparsePauliOp
from qiskit_machine_learning.neural_networks import SamplerQNN

from fisherscope.adapters.qiskit.gates import IDLE, exact_product, refuse_control_flow
from fisherscope.circuits.circuit import Measurement, Observable, require_states
from fisherscope.circuits.observables import (
    matrix_observable,
    measure_matrix,
    measure_paulis,
    pauli_observable,
)
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families import Family, Gaussian
from fisherscope.families.names import QUANTUM

# Qiskit's simulator would form the whole matrix of a block, so wider ones are opened first.
_WIDEST_BLOCK = 8


class SplitCircuit:
    """A circuit, split into its gates and its final measurements.

    Attributes:
        measured: For each classical bit that is written, the qubit that it reads.
        used: The qubits that any gate acts on.
    """

    def __init__(self, circuit: Any) -> None:
        self.measured: dict[int, int] = {}
        self.used: set[int] = set()
        self._read: set[int] = set()
        self._gates: list[tuple[Any, list[int]]] = []
        self._walk(circuit, range(circuit.num_qubits), range(circuit.num_clbits))

    def _walk(self, circuit: Any, qubits: Iterable[int], clbits: Iterable[int]) -> None:
        index = dict(zip([*circuit.qubits, *circuit.clbits], [*qubits, *clbits], strict=True))
        for instruction in circuit.data:
            name, on = instruction.name, [index[qubit] for qubit in instruction.qubits]
            if name == "measure":
                self.measured[index[instruction.clbits[0]]] = on[0]
                self._read.add(on[0])
            elif name in IDLE:
                continue
            elif (inner := _block_contents(instruction)) is not None:
                self._walk(inner, on, [index[clbit] for clbit in instruction.clbits])
            elif self._read.isdisjoint(on):
                self._gates.append((instruction, on))
                self.used.update(on)
            else:
                raise UnsupportedError(
                    f"The circuit has a mid-circuit 'measure' on qubit "
                    f"{min(self._read.intersection(on))}, before the gate {name!r}. Measure at the "
                    "end only: a CX onto a fresh qubit has the same effect as a measurement."
                )

    def unitary(self, qubits: list[int]) -> Any:
        """Return the gates as a circuit on `qubits` alone, without a device's idle ones."""
        circuit = QuantumCircuit(len(qubits))
        bit_of = dict(zip(qubits, circuit.qubits, strict=True))
        for instruction, on in self._gates:
            circuit._append(instruction.replace(qubits=[bit_of[q] for q in on], clbits=()))
        return circuit


def _block_contents(instruction: Any) -> Any:
    """Return the inside of a block that is wide or holds measurements, or None."""
    if instruction.is_standard_gate():
        return None
    operation = instruction.operation
    refuse_control_flow(operation)
    if not instruction.clbits and len(instruction.qubits) <= _WIDEST_BLOCK:
        return None
    if isinstance(operation, PauliEvolutionGate):
        return exact_product(operation)
    if isinstance(operation, UnitaryGate) or operation.name == "hamiltonian":
        return None
    try:
        return getattr(operation, "definition", None)
    except QiskitError:
        return None


def declared(qnn: Any, parts: SplitCircuit, family: Family) -> tuple[list[int], list[Any], Any]:
    """Return the qubits that matter, the measurements, and a sampler's outcomes' places."""

    def wires(observed: Iterable[int]) -> tuple[list[int], dict[int, int]]:
        qubits = sorted(parts.used.union(observed))
        require_states(len(qubits))
        return qubits, {qubit: wire for wire, qubit in enumerate(reversed(qubits))}

    means = isinstance(family, Gaussian)
    if family is QUANTUM:
        return wires(())[0], [], None
    if isinstance(qnn, SamplerQNN):
        bits = _sampled_qubits(qnn, parts)
        qubits, wire_of = wires(qubit for qubit in bits if qubit is not None)
        sampled, columns = _sampled(qnn, bits, wire_of)
        placed = replace(sampled, labels=columns[sampled.labels]) if means else sampled
        return qubits, [placed], columns
    if parts.measured:
        raise UnsupportedError(
            "The circuit of an EstimatorQNN has a 'measure' before its observables. Call its "
            "remove_final_measurements() before you build the network."
        )
    sums = [_observable_terms(one, qnn._circuit.num_qubits) for one in qnn.observables]
    qubits, wire_of = wires(qubit for terms in sums for qubit in _observed_qubits(terms))
    return qubits, [_estimated(terms, wire_of, means=means) for terms in sums], None


def _sampled_qubits(qnn: Any, parts: SplitCircuit) -> list[int | None]:
    """Return the qubit behind each bit of the integer that `interpret` gets, lowest bit first."""
    circuit = qnn._circuit
    registers = {register.name: register for register in circuit.cregs}
    clbits = registers.get("meas", circuit.clbits)
    qubits = [parts.measured.get(circuit.find_bit(clbit).index) for clbit in clbits]
    # Measured after transpiling: the bits are the device's qubits, not yet the model's.
    if qnn.circuit.layout is not None and qubits == list(range(circuit.num_qubits)):
        return list(qnn.circuit.layout.final_index_layout(filter_ancillas=True))
    return qubits


def _sampled(
    qnn: Any, bits: list[int | None], wire_of: dict[int, int]
) -> tuple[Measurement, np.ndarray]:
    """Return a sampler's measurement, and each outcome's place in the flattened output."""
    qubits = sorted({qubit for qubit in bits if qubit is not None}, reverse=True)
    readings = np.arange(2 ** len(qubits), dtype=np.int64 if len(bits) < 63 else object)
    keys = np.zeros_like(readings)
    for position, qubit in enumerate(bits):
        if qubit is not None:
            keys |= (readings >> (len(qubits) - 1 - qubits.index(qubit)) & 1) << position
    try:
        classes = np.array([qnn.interpret(key) for key in keys.tolist()]).reshape(len(keys), -1)
        classes = classes.astype(np.int64, casting="same_kind")
        # Negative classes count from the end, as they do in Qiskit.
        classes = np.where(classes < 0, classes + qnn.output_shape, classes)
        places = np.ravel_multi_index(tuple(classes.T), qnn.output_shape)
    except Exception as error:
        raise InputError(
            f"The network's interpret function does not map every reading into its output_shape "
            f"{qnn.output_shape} ({type(error).__name__}: {error}). Make them agree."
        ) from error
    columns, labels = np.unique(places, return_inverse=True)
    return Measurement((), tuple(wire_of[qubit] for qubit in qubits), labels), columns


def _observable_terms(observable: Any, qubits: int) -> Any:
    """Return an observable as a dense `Operator`, or as pairs of a coefficient and a word."""
    try:
        if isinstance(observable, SparseObservable):
            observable = SparsePauliOp.from_sparse_observable(observable)
        elif isinstance(observable, dict):
            observable = SparsePauliOp.from_list(list(observable.items()))
        elif not isinstance(observable, Operator):
            observable = SparsePauliOp(observable)
        terms = observable
        if isinstance(observable, SparsePauliOp):
            terms = [
                (complex(coefficient), dict(zip(on, letters, strict=True)))
                for letters, on, coefficient in observable.to_sparse_list()
            ]
    except (QiskitError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"An observable cannot be read ({error}). Pass a SparsePauliOp with numbers as its "
            "coefficients."
        ) from error
    if observable.num_qubits != qubits:
        raise InputError(
            f"An observable acts on {observable.num_qubits} qubits, and the circuit has {qubits}. "
            "Make them agree; after transpiling, call the observable's apply_layout."
        )
    return terms


def _observed_qubits(terms: Any) -> set[int]:
    if isinstance(terms, Operator):
        return set(range(terms.num_qubits))
    return {qubit for _, word in terms for qubit in word}


def _estimated(terms: Any, wire_of: dict[int, int], *, means: bool) -> Measurement | Observable:
    if isinstance(terms, Operator):
        wires = tuple(range(terms.num_qubits))
        if means:
            return matrix_observable(terms.data, wires, len(wires))
        return measure_matrix(terms.data, wires)
    words = [(value, {wire_of[q]: letter for q, letter in word.items()}) for value, word in terms]
    return pauli_observable(words, len(wire_of)) if means else measure_paulis(words)
