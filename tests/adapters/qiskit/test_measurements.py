import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit.quantum_info import Operator, Pauli, SparseObservable, SparsePauliOp, random_hermitian
from qiskit.transpiler import CouplingMap
from qiskit_machine_learning.primitives import QMLSampler

import fisherscope as fs
from fisherscope.adapters.qiskit import adapt
from tests.adapters.qiskit.networks import (
    from_forward,
    from_states,
    layered,
    network,
    parity,
    point,
)
from tests.circuits.oracle import assert_close, fisher, matrices

THETA = Parameter("θ")


def turned(angle=THETA, qubits=1):
    circuit = QuantumCircuit(qubits)
    circuit.ry(angle, 0)
    return circuit


def test_a_negative_expectation_has_unit_information():
    assert_close(fisher(network(turned(), Pauli("Z")), None, [2]), [[1]], 1e-14)


def test_a_factor_in_an_angle_counts_squared():
    assert_close(fisher(network(turned(2 * THETA), Pauli("Z")), None, [2]), [[4]], 1e-14)


@pytest.mark.parametrize("coefficients", [[2, 0], [-1e-20, 0], [1, 1e15]])
def test_outcomes_follow_the_eigenvalues_whatever_their_scale(coefficients):
    qnn = network(turned(), SparsePauliOp(["Z", "I"], coefficients))
    assert_close(fisher(qnn, None, [2]), [[1]], 1e-14)


def test_several_observables_are_separate_experiments():
    qnn = network(turned(), [Pauli("Z"), Pauli("X"), Pauli("Y"), Pauli("I")])
    assert_close(fisher(qnn, None, [2]), [[2]], 1e-14)


def test_only_the_measured_wire_and_basis_count():
    circuit = turned(qubits=2)
    circuit.rx(Parameter("φ"), 1)
    assert_close(fisher(network(circuit, Pauli("IZ")), None, [2, 1]), np.diag([1, 0]), 1e-14)
    assert_close(fisher(network(circuit, Pauli("YI")), None, [2, 1]), np.diag([0, 1]), 1e-14)
    circuit.add_register(ClassicalRegister(1))
    circuit.measure(1, 0)
    assert_close(fisher(network(circuit), None, [2, 1]), np.diag([0, 1]), 1e-14)


def test_an_outcome_of_probability_zero_gives_the_limit_and_a_warning():
    model = adapt(network(turned()), None).model
    assert_close(matrices(model, [[0]])[0], [[1]], 1e-14)
    assert "probability 0" in model.warnings[0]


@pytest.mark.parametrize(
    "observable",
    [
        SparsePauliOp("XYZ"),
        SparsePauliOp(["ZII", "IZI", "IIZ"]),
        SparsePauliOp(["XIY", "XZI", "IIY"], [0.1, 0.2, 0.3]),
        SparsePauliOp(["IXX", "IYY", "IZZ"]),
        SparsePauliOp(["XIZ", "ZIZ", "YII"], [1, 0.5, 2]),
        SparseObservable("0+Z"),
        random_hermitian(8, seed=0),
        Operator(np.diag([3, 1, 1, 2, 3, 0, 1, 1])),
    ],
    ids=range(8),
)
def test_an_observable_is_measured_in_its_eigenspaces(observable):
    qnn = network(layered(3, reps=0), [observable])
    X, theta = point(qnn)
    if isinstance(observable, SparseObservable):
        observable = SparsePauliOp.from_sparse_observable(observable)
    values, vectors = np.linalg.eigh(Operator(observable).data)
    labels = np.unique(values.round(9), return_inverse=True)[1]

    def outcomes(state):
        return np.bincount(labels, abs(vectors.conj().T @ state.data) ** 2)

    assert_close(fisher(qnn, X, theta), from_states(qnn, X, theta, outcomes))


@pytest.mark.parametrize(
    ("interpret", "shape"),
    [
        (parity, 2),
        (lambda k: k % 3, 5),
        (lambda k: (k & 1, k > 5), (2, 2)),
        (lambda k: -(k > 2), 2),
    ],
)
def test_interpret_groups_the_readings_as_qiskit_does(interpret, shape):
    qnn = network(
        layered(3, reps=0), interpret=lambda k: np.array(interpret(k), int)[()], output_shape=shape
    )
    X, theta = point(qnn)
    assert_close(fisher(qnn, X, theta), from_forward(qnn, X, theta), 1e-7)


def test_classical_bits_set_the_order_of_a_reading():
    circuit = layered(3, reps=0)
    circuit.add_register(ClassicalRegister(2, "meas"))
    circuit.measure([2, 0], [0, 1])
    qnn = network(circuit, interpret=lambda k: int(k == 1), output_shape=2)
    X, theta = point(qnn)
    assert_close(fisher(qnn, X, theta), from_forward(qnn, X, theta), 1e-7)


@pytest.mark.parametrize("measured_first", [False, True])
def test_a_circuit_laid_out_on_a_large_device_keeps_its_value(measured_first):
    circuit = layered(3)
    X, theta = point(network(circuit))
    options = {"interpret": lambda k: k % 3, "output_shape": 3}
    observable = SparsePauliOp("XIZ")
    sampled = fisher(network(circuit, **options), X, theta)
    estimated = fisher(network(circuit, observable), X, theta)

    if measured_first:
        circuit.measure_all()
    placed = transpile(
        circuit,
        basis_gates=["rz", "sx", "x", "cz"],
        coupling_map=CouplingMap.from_line(100),
        initial_layout=[72, 70, 71],
        optimization_level=1,
        seed_transpiler=0,
    )

    assert_close(fisher(network(placed, **options), X, theta), sampled)
    if not measured_first:
        qnn = network(placed, observable.apply_layout(placed.layout))
        assert_close(fisher(qnn, X, theta), estimated)


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ({}, False),
        ({"sampler": QMLSampler(shots=100)}, True),
        ({"sampler": StatevectorSampler()}, True),
        ({"observables": Pauli("Z")}, False),
        ({"observables": Pauli("Z"), "estimator": StatevectorEstimator()}, True),
        (
            {
                "observables": Pauli("Z"),
                "estimator": StatevectorEstimator(),
                "default_precision": 0,
            },
            False,
        ),
    ],
)
def test_shots_and_noise_are_left_out_and_said_to_be(options, warns):
    qnn = network(turned(), **options)
    assert any("shots or noise" in text for text in adapt(qnn, None).warnings) == warns
    assert_close(fisher(qnn, None, [2]), [[1]], 1e-14)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observables": SparsePauliOp("Z", 1j)}, "Hermitian"),
        ({"observables": Operator([[0, 1], [0, 0]])}, "Hermitian"),
        ({"observables": SparsePauliOp("ZZ")}, "2 qubits, and the circuit has 1"),
        ({"observables": SparsePauliOp("Z", np.array([Parameter("c")]))}, "cannot be read"),
        ({"observables": SparsePauliOp("I")}, "only one outcome"),
        ({"interpret": lambda k: 0, "output_shape": 2}, "only one outcome"),
        ({"interpret": lambda k: 2 * k, "output_shape": 2}, "output_shape"),
        ({"interpret": lambda k: k / 2, "output_shape": 2}, "output_shape"),
        ({"interpret": lambda k: 1 // k, "output_shape": 2}, "ZeroDivisionError"),
    ],
)
def test_a_measurement_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        adapt(network(turned(), **options), None)
