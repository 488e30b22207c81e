"""Qiskit's instructions as constant gates and rotations, with their angles as formulas."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import AnnotatedOperation, ControlFlowOp, Gate, ParameterExpression
from qiskit.circuit.library import HamiltonianGate, PauliEvolutionGate, UnitaryGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, SparsePauliOp
from qiskit_machine_learning.circuit.library.raw_feature_vector import ParameterizedInitialize

from fisherscope.circuits.circuit import Fixed, Load, Rotation, rotation
from fisherscope.circuits.expressions import Expression, combine, variables
from fisherscope.circuits.observables import pauli_matrix, require_dense
from fisherscope.core.errors import InputError, UnsupportedError

_ONE = np.diag([0, 1]).astype(complex)
# Generators, with the gate's first qubit as the most significant.
_GENERATORS = {
    **{f"r{word.lower()}": pauli_matrix(word) / 2 for word in (*"XYZ", "XX", "YY", "ZZ", "ZX")},
    **{f"cr{axis}": np.kron(_ONE, pauli_matrix(axis.upper()) / 2) for axis in "xyz"},
    **dict.fromkeys(("p", "u1"), -_ONE),
    **dict.fromkeys(("cp", "cu1"), -np.kron(_ONE, _ONE)),
}
_BINARY = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide", "POW": "pow"}
_UNARY = {
    **{name.upper(): name for name in ("sin", "cos", "tan", "exp", "log", "abs", "sign")},
    **{f"A{name.upper()}": f"arc{name}" for name in ("sin", "cos", "tan")},
}
IDLE = ("barrier", "delay")
_MATRIX_QUBITS = 4

TROTTER = (
    "A PauliEvolutionGate has terms that do not commute. It is taken as the exact exponential, as "
    "in Qiskit's state vectors; decompose the circuit first to get its product formula instead."
)


class Translation:
    """The gates of a circuit that has no measurements. Qiskit's last qubit becomes wire 0."""

    def __init__(self, circuit: Any, symbols: Mapping[Any, Expression]) -> None:
        self.gates: list[Fixed | Rotation] = []
        self.loads: list[Load] = []
        self.warnings: list[str] = []
        self._symbols = symbols
        self._circuit(circuit, tuple(reversed(range(circuit.num_qubits))))

    def _circuit(self, circuit: Any, wires: tuple[int, ...]) -> None:
        wire_of = dict(zip(circuit.qubits, wires, strict=True))
        for instruction in circuit.data:
            on = tuple([wire_of[qubit] for qubit in instruction.qubits])
            if not instruction.is_standard_gate():
                self._operation(instruction.operation, on)
            elif on:
                self._standard(instruction, on)

    def _standard(self, instruction: Any, wires: tuple[int, ...]) -> None:
        name = instruction.name
        angles = [_formula(value, self._symbols, name) for value in instruction.params]
        if not any(isinstance(value, ParameterExpression) for value in instruction.params):
            self.gates.append(Fixed(wires[::-1], instruction.matrix))
        elif name in _GENERATORS:
            self.gates.append(rotation(wires, _GENERATORS[name], angles[0]))
        elif name in ("u", "u3"):
            for axis, position in (("rz", 2), ("ry", 0), ("rz", 1)):
                self.gates.append(rotation(wires, _GENERATORS[axis], angles[position]))
        else:
            self._circuit(instruction.operation.definition, wires)

    def _operation(self, operation: Any, wires: tuple[int, ...]) -> None:
        name = operation.name
        if name in IDLE or not wires or (name == "reset" and self._unused(wires)):
            return
        refuse_control_flow(operation)
        if name == "reset":
            raise UnsupportedError(
                "The circuit has a 'reset' on a qubit that is in use, so its state is not one "
                "state vector. Use a fresh qubit in its place."
            )
        if isinstance(operation, ParameterizedInitialize):
            self._load(operation, wires)
        elif isinstance(operation, PauliEvolutionGate):
            self._evolution(operation, wires)
        elif isinstance(operation, HamiltonianGate):
            time = _formula(operation.params[1], self._symbols, name)
            self.gates.append(rotation(wires[::-1], np.array(operation.params[0], complex), time))
        elif (matrix := _constant_matrix(operation)) is not None:
            self.gates.append(Fixed(wires[::-1], matrix))
        else:
            self._circuit(_definition(operation), wires)

    def _unused(self, wires: tuple[int, ...]) -> bool:
        parts: list[Any] = [*self.gates, *self.loads]
        return all(set(part.wires).isdisjoint(wires) for part in parts)

    def _load(self, operation: Any, wires: tuple[int, ...]) -> None:
        amplitudes = [_formula(value, self._symbols, operation.name) for value in operation.params]
        if not self._unused(wires) or any(variables(one, "weight") for one in amplitudes):
            raise UnsupportedError(
                f"The gate {operation.name!r} (raw_feature_vector) holds weights, or resets qubits "
                "that are in use. Put it first, and give it inputs only."
            )
        self.loads.append(Load(wires[::-1], tuple(amplitudes)))

    def _evolution(self, gate: Any, wires: tuple[int, ...]) -> None:
        if (product := exact_product(gate)) is not None:
            self._circuit(product, wires)
            return
        require_dense(len(wires), "A PauliEvolutionGate whose terms do not commute")
        time = _formula(gate.time, self._symbols, gate.name)
        self.gates.append(rotation(wires[::-1], _hamiltonian(gate).to_matrix(), time))
        self.warnings = [TROTTER]


def refuse_control_flow(operation: Any) -> None:
    if isinstance(operation, ControlFlowOp):
        raise UnsupportedError(
            f"The circuit has the control flow {operation.name!r}, which is not supported. Unroll "
            "loops, and replace conditions on measurements by controlled gates."
        )


def exact_product(gate: Any) -> Any:
    """Return a Pauli evolution as a circuit, or None if its terms do not commute."""
    hamiltonian = _hamiltonian(gate)
    x, z = hamiltonian.paulis.x.astype(int), hamiltonian.paulis.z.astype(int)
    if ((x @ z.T + z @ x.T) % 2).any():
        return None
    return PauliEvolutionGate(hamiltonian, gate.time).definition


def _hamiltonian(gate: Any) -> Any:
    parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    convert = SparsePauliOp.from_sparse_observable
    return SparsePauliOp.sum([p if isinstance(p, SparsePauliOp) else convert(p) for p in parts])


def _constant_matrix(operation: Any) -> np.ndarray | None:
    """Return the matrix of a small gate with no parameters left, or None."""
    small = isinstance(operation, Gate) and operation.num_qubits <= _MATRIX_QUBITS
    if not (small or isinstance(operation, UnitaryGate)) or operation.is_parameterized():
        return None
    try:
        return Operator(operation).data
    except (QiskitError, TypeError):
        return None


def _definition(operation: Any) -> Any:
    """Return a circuit of simpler gates that does the same."""
    alone = QuantumCircuit(operation.num_qubits)
    try:
        if isinstance(operation, AnnotatedOperation) or operation.name == "clifford":
            alone.append(operation, alone.qubits)
            return transpile(
                alone, basis_gates=["u", "cx"], optimization_level=0, qubits_initially_zero=False
            )
        if getattr(operation, "definition", None) is not None:
            return operation.definition
        if hasattr(operation, "to_matrix"):
            alone.unitary(operation.to_matrix(), alone.qubits)
            return alone
        cause = "it is a noise channel, or has no definition"
    except (QiskitError, TypeError, ValueError) as error:
        cause = str(error).strip("'. ")
    raise UnsupportedError(
        f"The instruction {operation.name!r} cannot be simulated as a unitary gate: {cause}. "
        "Remove it, or define it by standard gates."
    )


def _formula(value: Any, symbols: Mapping[Any, Expression], gate: str) -> Expression:
    """Return a gate's parameter as a formula in `symbols`."""
    if not isinstance(value, ParameterExpression) or not value.parameters:
        number = complex(value)
        if number.imag or not math.isfinite(number.real):
            raise UnsupportedError(
                f"The gate {gate!r} has {value} in an angle. Write it with finite, real numbers."
            )
        return number.real
    if value in symbols:
        return symbols[value]
    if unbound := sorted(symbol.name for symbol in value.parameters if symbol not in symbols):
        raise InputError(
            f"The gate {gate!r} has unbound parameters: {', '.join(unbound)}. Assign them, or "
            "list them in the network's input_params or weight_params."
        )

    # The stack program by which Qiskit saves an expression. The public route, through SymPy,
    # takes longer to import than most circuits take to run.
    stack: list[Expression] = []
    for step in value._qpy_replay:
        name = str(step.op).rpartition(".")[2]
        stack += [_formula(one, symbols, gate) for one in (step.lhs, step.rhs) if one is not None]
        if name in _BINARY:
            stack[-2:] = [combine(_BINARY[name], stack[-2], stack[-1])]
        elif name.removeprefix("R") in _BINARY:
            stack[-2:] = [combine(_BINARY[name[1:]], stack[-1], stack[-2])]
        elif name in _UNARY:
            stack[-1] = combine(_UNARY[name], stack[-1])
        elif name != "CONJ":
            raise UnsupportedError(
                f"The gate {gate!r} has the operation {name} in an angle, which is not supported. "
                "Write the angle with arithmetic and elementary functions."
            )
    return stack[-1]
