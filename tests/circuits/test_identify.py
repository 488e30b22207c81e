import numpy as np
import pennylane as qml
import pytest
from qiskit.circuit.library import efficient_su2

import fisherscope as fs


@qml.qnode(qml.device("default.qubit"))
def wasteful(idle, tilt, turn, unseen):
    qml.RZ(idle, 0)
    qml.RY(tilt[0], 0)
    qml.RY(tilt[1], 0)
    qml.RZ(turn, 0)
    qml.RX(unseen, 1)
    return qml.expval(qml.Z(0))


def weights(**values):
    given = {"idle": 0.3, "tilt": [0.4, 0.5], "turn": 0.6, "unseen": 0.7} | values
    return {name: qml.numpy.array(value, requires_grad=True) for name, value in given.items()}


def determined(found):
    return [name for name, one in found.parameters.items() if one.determined]


def test_the_state_depends_on_rotations_that_the_measurement_cannot_see():
    classical = fs.identify(wasteful, weights())
    quantum = fs.identify(wasteful, weights(), family="quantum", n=400)
    assert (classical.rank, determined(classical), len(classical.removable)) == (1, [], 4)
    assert (quantum.rank, determined(quantum)) == (3, ["turn", "unseen"])
    assert set(quantum.removable) in ({"idle", "tilt[0]"}, {"idle", "tilt[1]"})
    # The quantum Cramér-Rao bounds, 1/√(nF).
    assert quantum.parameters["unseen"].standard_error == pytest.approx(1 / 20)
    assert quantum.parameters["turn"].standard_error == pytest.approx(1 / 20 / np.sin(0.9))


def test_a_rotation_that_is_idle_at_these_weights_alone_is_not_removable():
    found = fs.identify(wasteful, weights(tilt=[0.0, 0.0]), family="quantum")
    assert found.rank == 2
    assert found.parameters["turn"].reason != found.parameters["idle"].reason
    assert "turn" not in found.removable


def test_removing_the_removable_rotations_keeps_the_quantum_rank():
    ansatz, rng = efficient_su2(3, reps=3), np.random.default_rng(0)
    found = fs.identify(ansatz, (rng.uniform(0, 6, 24),), family="quantum")
    pruned = ansatz.assign_parameters(dict.fromkeys(found.removable, 0))
    assert found.rank == pruned.num_parameters == 2 * 2**3 - 2
    assert fs.fisher_spectrum(pruned, (rng.uniform(0, 6, 14),), family="quantum").rank == 14


@pytest.mark.parametrize("family", [None, "quantum"])
@pytest.mark.parametrize("noise", [0.0, 0.6])
def test_noise_shows_in_the_standard_errors_and_in_a_warning(noise, family):
    @qml.qnode(qml.device("default.mixed", wires=1))
    def circuit(w):
        qml.RY(w[0], 0)
        for _ in range(4):
            qml.DepolarizingChannel(noise, 0)
        return qml.expval(qml.Z(0))

    arguments, length = (np.array([np.pi / 2]),), (1 - 4 * noise / 3) ** 4
    found = fs.identify(circuit, arguments, n=1e4, family=family).parameters["w[0]"]
    warnings = fs.effective_dimension(circuit, arguments, n=1e4, family=family).warnings
    assert found.standard_error == pytest.approx(1 / (100 * length))
    assert any("tr F" in warning for warning in warnings) == (noise > 0)


def test_a_plan_takes_the_weights_from_its_candidates_for_the_measured_inputs_too():
    @qml.qnode(qml.device("default.qubit"))
    def circuit(x, w):
        qml.RY(w[0] * x, 0)
        return qml.state()

    candidates = (np.array([0.5, 2.0, 1.0]), np.array([0.3]))
    plan = fs.design(circuit, candidates, count=1, X=np.array([1.0, 2.0]), family="quantum")
    assert list(plan.indices) == [1]
    assert plan.standard_errors["w[0]"] == pytest.approx(1 / 3)  # F = Σ x².
