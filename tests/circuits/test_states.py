import pickle

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import Statevector
from scipy.linalg import solve_sylvester

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.circuits.states import RANK_CHANGES
from tests.adapters.qiskit.networks import layered, network, point
from tests.circuits.oracle import assert_close, slopes

W = np.array([0.7, -1.2, 0.4])


def matrix(model, X, family="quantum"):
    return prepare(model, X, family=family).fisher_matrices()[0].numpy()


def node(function, device="default.qubit", wires=2):
    return qml.QNode(function, qml.device(device, wires=wires))


def from_vectors(state, theta):
    psi, tangents = state(theta), slopes(state, theta)
    along = tangents @ psi.conj()
    return 4 * (tangents.conj() @ tangents.T - np.outer(along.conj(), along)).real


def from_densities(density, theta):
    """Solve for the symmetric logarithmic derivatives. The shift picks one where ρ is singular."""
    rho = density(theta)
    shifted = rho + 1e-9 * np.eye(len(rho))
    logs = [solve_sylvester(shifted, shifted, 2 * one) for one in slopes(density, theta)]
    return np.array([[np.trace(rho @ a @ b).real for a in logs] for b in logs])


def test_the_quantum_rank_saturates_at_the_dimension_of_the_state_space():
    found = []
    for reps in range(5):
        ansatz = efficient_su2(4, reps=reps)
        arguments = (np.random.default_rng(0).uniform(0, 6, ansatz.num_parameters),)
        quantum = fs.fisher_spectrum(ansatz, arguments, family="quantum")
        found.append((quantum.rank, fs.fisher_spectrum(network(ansatz), arguments).rank))
    assert found == [(8, 4), (16, 12), (24, 15), (30, 15), (30, 15)]


def test_a_qiskit_network_gives_the_matrix_of_qiskit_s_own_states_above_the_classical_one():
    circuit = layered(2)
    circuit.crx(2 * circuit.parameters[-1] * circuit.parameters[0], 0, 1)
    qnn = network(circuit)
    X, theta = point(qnn)
    found = matrix(qnn, (X, theta))
    state = lambda w: Statevector(circuit.assign_parameters([*X[0], *w])).data  # noqa: E731
    assert_close(found, from_vectors(state, theta))
    assert np.linalg.eigvalsh(found - matrix(qnn, (X, theta), None)).min() > -1e-12


@pytest.mark.parametrize("branches", [False, True])
@pytest.mark.parametrize("polar", [0.0, 0.8, np.pi])
def test_the_bloch_sphere_has_its_round_metric(polar, branches):
    def circuit(w):
        qml.RY(w[0] if not branches or w[0] < 100 else 0.0, 0)
        qml.RZ(w[1], 0)
        qml.GlobalPhase(w[2])
        return qml.state()

    found = matrix(node(circuit, wires=1), (np.array([polar, 0.3, 0.5]),))
    np.testing.assert_allclose(found, np.diag([1, np.sin(polar) ** 2, 0]), atol=1e-14)


@pytest.mark.parametrize("p", [0.0, 0.1, 0.75])
def test_a_ghz_state_loses_its_advantage_to_dephasing_and_depolarising(p):
    def circuit(w, channel):
        qml.Hadamard(0)
        qml.CNOT([0, 1])
        qml.CNOT([0, 2])
        for wire in range(3):
            qml.RZ(w[0], wire)
            channel(p, wire)
        return qml.state()

    dephased = node(lambda w: circuit(w, qml.PhaseFlip), "default.mixed", 3)
    depolarised = node(lambda w: circuit(w, qml.DepolarizingChannel), "default.mixed", 3)
    eta = 1 - 4 * p / 3
    kept = ((1 + eta) / 2) ** 3 + ((1 - eta) / 2) ** 3
    assert matrix(dephased, (W[:1],)).item() == pytest.approx(9 * (1 - 2 * p) ** 6)
    assert matrix(depolarised, (W[:1],)).item() == pytest.approx(9 * eta**6 / kept, 1e-10, 1e-20)


@pytest.mark.parametrize("noise", ["rank 2", "rank 4", "trained"])
def test_a_noisy_circuit_solves_the_logarithmic_derivative_s_equation(noise):
    def gates(w):
        qml.RY(w[0], 0)
        qml.RX(w[1], 1)
        qml.CNOT([1, 0])
        qml.AmplitudeDamping(qml.math.sin(w[1]) ** 2 if noise == "trained" else 0.3, 1)
        qml.CRY(w[2], [0, 1])
        if noise == "rank 4":
            qml.DepolarizingChannel(0.2, 0)

    measured = node(lambda w: (gates(w), qml.probs())[1], "default.mixed")
    density = node(lambda w: (gates(w), qml.state())[1], "default.mixed")
    spectrum = fs.fisher_spectrum(measured, (W,), family="quantum")
    found = matrix(measured, (W,))

    assert_close(found, from_densities(density, W), 1e-7)
    assert np.linalg.eigvalsh(found - matrix(measured, (W,), None)).min() > -1e-12
    assert ("PennyLane" in spectrum.engine) == (noise == "trained")
    assert RANK_CHANGES not in spectrum.warnings


@pytest.mark.parametrize(("theta", "expected"), [(0.0, 0.7), (0.01, 1.0)])
def test_a_point_where_the_rank_drops_is_named(theta, expected):
    def circuit(w):
        qml.RY(w[0], 0)
        qml.PhaseDamping(0.3, 0)
        return qml.state()

    noisy = node(circuit, "default.mixed", 1)
    spectrum = fs.fisher_spectrum(noisy, (np.array([theta]),), family="quantum")
    assert spectrum.mean_trace == pytest.approx(expected)
    assert (RANK_CHANGES in spectrum.warnings) == (theta == 0)


def test_a_mid_circuit_measurement_destroys_the_phase():
    def circuit(w):
        qml.RY(w[0], 0)
        qml.RZ(w[1], 0)
        qml.cond(qml.measure(0), qml.RX)(w[2], 1)
        return qml.expval(qml.Z(1))

    expected = np.diag([1, 0, np.sin(W[0] / 2) ** 2])
    assert_close(matrix(qml.QNode(circuit, qml.device("default.qubit")), (W,)), expected)


def sphere(w):
    qml.RY(w[0], 0)
    qml.RZ(w[1], 0)
    return qml.state()


def test_a_box_is_integrated_and_the_engine_pickles():
    box = fs.Box(0, np.pi)
    result = fs.effective_dimension(node(sphere), None, n=2e4 * np.pi, domain=box, family="quantum")
    # F̂ = (4/3) diag(1, sin²θ), and κ = 10,000.
    scale, polar = 4e4 / 3, np.linspace(0, np.pi, 20001)[1:]
    mean = np.sqrt((1 + scale) * (1 + scale * np.sin(polar) ** 2)).mean()
    assert result.value == pytest.approx(2 * np.log(mean) / np.log(1e4), rel=5e-3)
    engine = pickle.loads(pickle.dumps(prepare(node(sphere), (W[:2],), family="quantum")))
    assert list(engine.source.names) == ["w[0]", "w[1]"]
    assert engine.spectra().traces.item() == pytest.approx(1 + np.sin(W[0]) ** 2)


def test_what_has_no_state_or_needs_outcomes_is_refused_with_a_remedy():
    with pytest.raises(fs.FisherscopeError, match="needs a state"):
        fs.fisher_spectrum(torch.nn.Linear(2, 2), torch.ones(3, 2), family="quantum")
    with pytest.raises(fs.FisherscopeError, match='pass family="quantum"'):
        fs.fisher_spectrum(node(sphere), (W[:2],))
    with pytest.raises(fs.FisherscopeError, match="no likelihood"):
        prepare(node(sphere), (W[:2],), family="quantum").source.outputs()
