import numpy as np
import pennylane as qml
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Operator, SparsePauliOp, random_hermitian

import fisherscope as fs
from fisherscope.api.prepare import prepare
from tests.adapters.qiskit.networks import layered, network, point
from tests.circuits.oracle import assert_close, slopes

HERMITIAN = random_hermitian(4, seed=0).data
SUM = SparsePauliOp(["XY", "ZI", "YY", "II", "XX"], [0.5, -2, 1, 7, 0.3])
W = np.array([0.7, -1.2, 0.4])


def assert_means(model, arguments, forward, theta, tolerance=1e-8):
    engine = prepare(model, arguments, family=fs.families.Gaussian(sd=0.5))
    expected = slopes(forward, theta)
    assert_close(engine.fisher_matrices()[0], 4 * expected @ expected.T, tolerance)
    assert_close(engine.source.outputs().ravel(), forward(theta), tolerance)
    return engine.spectra().engine


@pytest.mark.parametrize(
    ("options", "sweep"),
    [
        ({"observables": SUM}, "adjoint"),
        ({"observables": [SUM, *map(SparsePauliOp, ["II", "IY", "ZX", "XI"])]}, "tangents"),
        ({}, "tangents"),
        ({"interpret": lambda k: 2 * (k == 1), "output_shape": 3}, "adjoint"),
        ({"interpret": lambda k: 2 * (k == 1), "output_shape": 5}, "tangents"),
    ],
)
def test_a_qnn_s_outputs_are_means(options, sweep):
    qnn = network(layered(2), **options)
    X, theta = point(qnn)
    assert sweep in assert_means(qnn, (X, theta), lambda w: qnn.forward(X, w).ravel(), theta)


def test_an_operator_is_read_in_qiskit_s_order_of_qubits():
    qnn = network(layered(2), [SparsePauliOp.from_operator(HERMITIAN)])
    X, theta = point(qnn)
    dense = network(layered(2), [Operator(HERMITIAN)])
    assert_means(dense, (X, theta), lambda w: qnn.forward(X, w).ravel(), theta)


RETURNS = {
    "sum": lambda w: qml.expval(0.5 * qml.X(0) @ qml.Y(1) - 2 * qml.Z(2) + qml.Y(0) + qml.I(1)),
    "matrix": lambda w: qml.expval(qml.Hermitian(HERMITIAN, [2, 0]) + qml.Projector([1], 1)),
    "several": lambda w: (qml.probs(op=qml.Y(1)), qml.expval(qml.Hadamard(2))),
    "variance": lambda w: qml.var(qml.Z(0) + qml.X(1)),
    "trained": lambda w: qml.expval(w[0] * qml.Z(0)),
}


@pytest.mark.parametrize(
    ("kind", "noisy"), [*((kind, False) for kind in RETURNS), ("sum", True), ("several", True)]
)
def test_a_qnode_s_outputs_are_means(kind, noisy):
    @qml.qnode(qml.device("default.mixed" if noisy else "default.qubit"))
    def circuit(w):
        for wire in range(3):
            qml.Rot(0.2, w[wire], 0.5, wire)
            qml.CRX(w[wire - 1], [wire, (wire + 1) % 3])
        if noisy:
            qml.AmplitudeDamping(0.2, 1)
        return RETURNS[kind](w)

    engine = assert_means(
        circuit, (W,), lambda w: np.hstack([circuit(w)] if kind != "several" else circuit(w)), W
    )
    assert ("PennyLane" in engine) == (kind in ("variance", "trained"))


def test_an_ising_hamiltonian_on_sixteen_qubits_needs_no_eigenbasis():
    circuit, theta = QuantumCircuit(16), np.linspace(0.2, 2.5, 16)
    for qubit, angle in enumerate(ParameterVector("w", 16)):
        circuit.ry(angle, qubit)
    terms = [("ZZ", [i, i + 1], 1) for i in range(15)] + [("X", [i], 0.5) for i in range(16)]
    qnn = network(circuit, SparsePauliOp.from_sparse_list(terms, 16))
    energy = lambda w: np.cos(w[1:]) @ np.cos(w[:-1]) + np.sin(w).sum() / 2  # noqa: E731
    assert_means(qnn, (theta,), lambda w: np.array([energy(w)]), theta)
    with pytest.raises(fs.FisherscopeError, match='family="gaussian"'):
        fs.fisher_spectrum(qnn, (theta,))


def test_another_family_is_refused_with_those_that_fit():
    qnn = network(layered(2))
    with pytest.raises(fs.FisherscopeError, match='"gaussian" or "quantum"'):
        fs.fisher_spectrum(qnn, point(qnn), family="categorical")


@pytest.mark.parametrize("sd", [0.1, np.full(4, 0.1)], ids=["one", "each"])
def test_a_plan_with_an_sd_takes_expectations_as_means(sd):
    @qml.qnode(qml.device("default.qubit"))
    def circuit(x, w):
        qml.RY(w[0] * x, 0)
        return qml.expval(qml.Z(0))

    x = np.array([0.5, 1.0, 2.0, 3.0])
    plan = fs.design(circuit, x, count=1, sd=sd, domain=fs.Draws([[1.0]]))
    assert list(plan.indices) == [2]
    assert plan.standard_errors["w[0]"] == pytest.approx(0.1 / (2 * np.sin(2)))
