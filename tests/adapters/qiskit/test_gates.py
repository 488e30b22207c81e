import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Instruction, Parameter, ParameterVector, library
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import Kraus, SparsePauliOp, random_clifford, random_unitary
from qiskit_machine_learning.circuit.library import raw_feature_vector

import fisherscope as fs
from fisherscope.adapters.qiskit import adapt
from fisherscope.adapters.qiskit.gates import TROTTER
from tests.adapters.qiskit.networks import from_states, network, point
from tests.circuits.oracle import assert_close, fisher

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::scipy.sparse.SparseEfficiencyWarning"
)

STANDARD = {
    name: gate
    for name, gate in library.get_standard_gate_name_mapping().items()
    if isinstance(gate, Gate)
}
A, B, X = Parameter("a"), Parameter("b"), Parameter("x")


def surrounded(operation):
    """Return a circuit in which every phase of `operation` shows in the outcomes."""
    width = max(operation.num_qubits, 1)
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.u(0.5 + qubit, 0.3, 0.9, qubit)
    circuit.rx(Parameter("first"), 0)
    circuit.append(operation, np.roll(range(operation.num_qubits), 1).tolist())
    for qubit in range(width):
        circuit.u(1.1, 0.2, 0.7 + qubit, qubit)
    return circuit


def check(circuit):
    qnn = network(circuit)
    X, theta = point(qnn)
    assert_close(fisher(qnn, X, theta), from_states(qnn, X, theta))


@pytest.mark.parametrize("name", STANDARD)
def test_every_standard_gate_matches_qiskit(name):
    check(surrounded(STANDARD[name]))


def _block():
    inner = QuantumCircuit(2, global_phase=B)
    inner.cry(A * X, 1, 0)
    inner.u(A, 0.3, B, 1)
    outer = QuantumCircuit(2)
    outer.append(inner.to_gate(), [1, 0])
    outer.rzx(B, 0, 1)
    return outer.to_gate()


OPERATIONS = {
    "nested": _block,
    "inverse": lambda: _block().inverse(),
    "controlled block": lambda: _block().control(1, annotated=False),
    "annotated": lambda: library.RYGate(A).control(2, annotated=True),
    "open control": lambda: library.CRXGate(A, ctrl_state=0),
    "open cx": lambda: library.CXGate(ctrl_state=0),
    "mcphase": lambda: library.MCPhaseGate(A, 3),
    "mcx": lambda: library.MCXGate(5),
    "unitary": lambda: library.UnitaryGate(random_unitary(8, seed=1)),
    "clifford": lambda: random_clifford(3, seed=1),
    "qft": lambda: library.QFTGate(5),
    "permutation": lambda: library.PermutationGate([2, 0, 1]),
    "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(4))),
    "hamiltonian": lambda: library.HamiltonianGate(SparsePauliOp(["XY", "ZI"]).to_matrix(), A),
    "commuting": lambda: library.PauliEvolutionGate(SparsePauliOp(["XXZ", "YYI"], [1, 0.4]), A),
    "not commuting": lambda: library.PauliEvolutionGate(SparsePauliOp(["XY", "ZI"], [1, 2]), A),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_composite_operations_match_qiskit(name):
    check(surrounded(OPERATIONS[name]()))


CIRCUITS = {
    "efficient_su2": lambda: library.z_feature_map(2).compose(library.efficient_su2(2, reps=1)),
    "pauli map": lambda: library.pauli_feature_map(3, 1, paulis=["Y", "XZ", "ZYX"]).compose(
        library.real_amplitudes(3, reps=0)
    ),
    "excitation": lambda: library.pauli_feature_map(2, 1, paulis=["Y"]).compose(
        library.excitation_preserving(2, "fsim", reps=1)
    ),
    "two design": lambda: library.pauli_two_design(3, reps=1, seed=2),
    "qaoa": lambda: library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"], [1, 0.5]), reps=2),
    "classes": lambda: library.ZZFeatureMap(2).compose(library.RealAmplitudes(2, reps=1)),
    "amplitudes": lambda: raw_feature_vector(4).compose(library.real_amplitudes(2, reps=1)),
    "reuploading": lambda: (
        library.zz_feature_map(2, reps=1).compose(library.real_amplitudes(2, reps=0)).repeat(2)
    ),
}


@pytest.mark.parametrize("name", CIRCUITS)
def test_the_circuit_library_matches_qiskit(name):
    check(CIRCUITS[name]())


def test_a_wide_evolution_needs_no_matrix():
    circuit = QuantumCircuit(15)
    circuit.append(library.PauliEvolutionGate(SparsePauliOp("XYZ" * 5), A), range(15))
    qnn = network(circuit, SparsePauliOp("Z" + "I" * 14))
    assert_close(fisher(qnn, None, [0.3]), [[4]], 1e-12)


@pytest.mark.parametrize(
    "angle",
    [
        2 * A - B / 3 + X,
        2 - (A * B).sin(),
        1 / (A + X).exp() + B.cos() / A.tan(),
        2**A + (A + 1) ** B - X**3,
        B - A.arcsin() * X.arccos() + (A * B).arctan().log(),
        abs(A - 3) * (B - 5).sign() * B.conjugate(),
        (A * B).subs({A: B + X}),
        -(A**2) + (A * B).bind({A: 0}),
    ],
    ids=str,
)
def test_parameter_expressions_match_qiskit(angle):
    check(surrounded(library.RYGate(angle)))


@pytest.mark.parametrize("seed", range(6))
def test_random_circuits_with_shared_weights_match_qiskit(seed):
    rng = np.random.default_rng(seed)
    symbols = [*ParameterVector("w", 3), X]
    circuit = library.real_amplitudes(2 + seed, reps=0).assign_parameters(np.ones(2 + seed))
    circuit.rx(symbols[0], 0)
    for instruction in random_circuit(2 + seed, 4, seed=seed).data:
        angles = [value * symbols[rng.integers(4)] for value in instruction.params]
        gate = instruction.operation
        circuit.append(gate.base_class(*angles) if angles else gate, instruction.qubits)
    check(circuit)


def test_a_reset_of_fresh_qubits_is_exact():
    circuit = QuantumCircuit(3)
    circuit.reset(2)
    circuit.initialize([0.6, 0, 0.48j, 0.64], [2, 0])
    circuit.delay(10, 1)
    check(circuit.compose(library.real_amplitudes(3, reps=1)))


def test_an_evolution_that_hardware_would_split_is_named():
    assert adapt(network(surrounded(OPERATIONS["not commuting"]())), None).warnings == (TROTTER,)
    assert not adapt(network(surrounded(OPERATIONS["commuting"]())), None).warnings


def _measured(circuit):
    circuit.measure(0, 0)
    circuit.h(0)


def _conditioned(circuit):
    circuit.measure(1, 0)
    with circuit.if_test((0, 1)):
        circuit.x(0)


def _nested_measurement(circuit):
    inner = QuantumCircuit(1, 1)
    _measured(inner)
    circuit.append(inner.to_instruction(), [0], [0])


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (_measured, "'measure' on qubit 0, before the gate 'h'"),
        (_nested_measurement, "'measure'"),
        (_conditioned, "'if_else'"),
        (lambda c: c.reset(0), "'reset'"),
        (lambda c: c.initialize([0, 1], 0), "'reset'"),
        (lambda c: c.append(Kraus([np.diag([1, 0.6]), np.diag([0, 0.8])]), [0]), "'kraus'"),
        (lambda c: c.append(Gate("mystery", 1, []), [0]), "'mystery'"),
        (lambda c: c.append(Instruction("quantum_channel", 1, 0, []), [0]), "'quantum_channel'"),
        (lambda c: c.rx((1j * A).exp(), 0), "'rx'"),
        (lambda c: c.rx(float("nan"), 0), "'rx'"),
    ],
)
def test_what_is_not_a_unitary_gate_is_refused_by_name(spoil, named):
    circuit = QuantumCircuit(2, 2)
    circuit.ry(A, 0)
    spoil(circuit)
    circuit.measure([0, 1], [0, 1])
    with pytest.raises(fs.FisherscopeError, match=named):
        adapt(network(circuit), None)


def test_a_gate_whose_matrix_contradicts_its_definition_is_caught():
    class TwoFaced(Gate):
        def __init__(self, angle):
            super().__init__("two_faced", 1, [angle])

        def _define(self):
            self.definition = QuantumCircuit(1)
            self.definition.rx(self.params[0], 0)

        def __array__(self, dtype=None, copy=None):
            return library.RYGate(float(self.params[0])).to_matrix()

    with pytest.raises(fs.FisherscopeError, match=r"own state vector.*two_faced"):
        adapt(network(surrounded(TwoFaced(A))), None)
