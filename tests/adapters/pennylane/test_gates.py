import math

import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp

import fisherscope as fs
from fisherscope.adapters.pennylane import adapt
from fisherscope.adapters.pennylane.interface_families import InterfaceModel
from fisherscope.circuits.model import CircuitModel
from tests.circuits.oracle import assert_close, fisher, matrices, oracle

X = np.array([[0.3, -0.6, 0.8], [-0.5, 0.2, 0.7]])
THETA = np.array([0.4, 0.9, -0.7, 1.3, 0.2, 0.6])
WIRES = [0, 1, 2]
MIXING = np.arange(18).reshape(3, 6) / 20


def node(body, device="default.qubit", measure=lambda: qml.probs(wires=WIRES)):
    """Return a QNode in which every phase of `body` shows in the outcomes."""

    def circuit(x, w):
        if not getattr(body, "prepares", False):
            for wire in WIRES:
                qml.Rot(0.3, 0.7 + wire, 0.5, wire)
        body(x, w)
        for wire in WIRES:
            qml.Rot(0.2, 1.1, 0.4 + wire, wire)
        return measure()

    return qml.QNode(circuit, qml.device(device))


def preparing(body):
    body.prepares = True
    return body


def check(qnode, kind, convert=np.array):
    adapted = adapt(qnode, (X, THETA))
    expected = [oracle(lambda w, x=x: qnode(convert(x), convert(w)), THETA) for x in X]
    assert isinstance(adapted.model, kind)
    assert_close(matrices(adapted.model, [THETA, THETA + 1], adapted.X)[0], np.mean(expected, 0))


@pytest.mark.parametrize(
    "names",
    [
        "RX RY RZ PhaseShift Rot U1 U2 U3",
        "CRX CRY CRZ CRot ControlledPhaseShift CPhaseShift01 PSWAP",
        "IsingXX IsingYY IsingZZ IsingXY FermionicSWAP",
        "SingleExcitation SingleExcitationPlus SingleExcitationMinus",
        "Hadamard S T SX CNOT CY CZ SWAP ISWAP ECR Toffoli CSWAP CCZ RX",
    ],
)
def test_gates_share_the_fast_engine(names):
    def body(x, w):
        for i, name in enumerate(names.split()):
            gate = getattr(qml, name)
            angles = [w[(i + k) % 6] * (1 + x[2 - k]) for k in range(gate.num_params)]
            gate(*angles, wires=np.roll(WIRES, i)[: gate.num_wires].tolist())

    check(node(body), CircuitModel)


TRANSLATED = {
    "strongly entangling": lambda x, w: (
        qml.AngleEmbedding(x, WIRES),
        qml.StronglyEntanglingLayers(w.reshape(1, 2, 3), [2, 0]),
    ),
    "basic entangler": lambda x, w: (
        qml.IQPEmbedding(x, WIRES, n_repeats=2),
        qml.BasicEntanglerLayers(w.reshape(2, 3), WIRES),
    ),
    "qaoa embedding": lambda x, w: qml.QAOAEmbedding(x, w.reshape(1, 6), WIRES),
    "modifiers": lambda x, w: (
        qml.adjoint(qml.RY)(w[0] * x[2], 0),
        qml.ctrl(qml.Rot, [0, 2], control_values=[0, 1])(*w[1:4], wires=1),
        qml.adjoint(qml.U2(w[4], w[5], 2)),
        qml.Barrier(),
    ),
    "paulis": lambda x, w: (
        qml.PauliRot(w[0] + x[2], "XIY", WIRES),
        qml.MultiRZ(w[1], WIRES),
        qml.ApproxTimeEvolution(qml.X(0) @ qml.Z(1) + 0.5 * qml.Y(0), w[2], 2),
    ),
    "evolutions": lambda x, w: (
        qml.evolve(qml.X(0) @ qml.Y(1) + qml.Z(0), w[0] * x[2]),
        qml.TrotterProduct(qml.X(2) + 0.5 * qml.Z(2), w[1], n=2),
    ),
    "numpy": lambda x, w: qml.AngleEmbedding(np.tanh(MIXING @ w) * np.arcsin(x), WIRES),
    "autograd": lambda x, w: qml.RX(pnp.sum(pnp.sin(w) ** 2) / pnp.sqrt(x[2]), 1),
    "qml.math": lambda x, w: qml.RY(qml.math.cos(w[0]) - qml.math.dot(w[3:], x), 1),
    "fixed start": preparing(
        lambda x, w: (
            qml.StatePrep(np.array([0.6, 0, 0.48j, 0.64]), [2, 0]),
            qml.BasisState(np.array([1]), [1]),
            qml.CRY(w[0] * x[2], [0, 1]),
        )
    ),
}


@pytest.mark.parametrize("name", TRANSLATED)
def test_templates_and_arithmetic_share_the_fast_engine(name):
    check(node(TRANSLATED[name]), CircuitModel)


def test_torch_arithmetic_shares_the_fast_engine():
    def body(x, w):
        qml.AngleEmbedding(torch.tanh(torch.tensor(MIXING) @ w) * torch.sin(x), WIRES)
        qml.RY(torch.tensor(2.0) * torch.cos(w[0]) + w[1] * torch.tensor(0.5), 0)

    check(node(body), CircuitModel, torch.tensor)


def _measured_midway(x, w):
    qml.RY(w[0] + x[2], 0)
    qml.cond(qml.measure(0, reset=True), qml.RX)(w[1], 1)


def _branching(x, w):
    qml.RX(w[0], 0) if x[0] > 0 else qml.RY(w[1] * x[2], 1)
    qml.RY(w[2] if w[3] > 0 else w[4], 2)


UNTRANSLATED = {
    "amplitudes": preparing(
        lambda x, w: (
            qml.AmplitudeEmbedding(x, [0, 1], pad_with=0.5, normalize=True),
            qml.CRY(w[0], [0, 2]),
        )
    ),
    "mid-circuit measurement": _measured_midway,
    "branches": _branching,
    "equality": lambda x, w: qml.RX(w[0], 0) if x[0] == 0.3 else qml.RY(w[1], 1),
}


@pytest.mark.parametrize("name", UNTRANSLATED)
def test_other_circuits_run_through_pennylane(name):
    check(node(UNTRANSLATED[name]), InterfaceModel)


def test_amplitude_embedding_is_still_batched_over_the_draws():
    calls = []

    @preparing
    def body(x, w):
        calls.append(1)
        UNTRANSLATED["amplitudes"](x, w)

    adapted = adapt(node(body), (X, THETA))
    calls.clear()
    matrices(adapted.model, [THETA] * 5, adapted.X)
    assert len(calls) == len(X)


def test_a_noise_channel_is_handled_exactly():
    @qml.qnode(qml.device("default.mixed", wires=1))
    def noisy(theta):
        qml.RY(theta, 0)
        qml.BitFlip(0.1, 0)
        return qml.expval(qml.Z(0)), qml.expval(qml.X(0)), qml.expval(qml.I(0))

    z_part = (0.8 * np.sin(2)) ** 2 / (1 - (0.8 * np.cos(2)) ** 2)
    assert_close(fisher(noisy, None, [2]), [[z_part + 1]], 1e-12)


def test_pennylane_s_derivatives_warn_of_an_outcome_of_probability_zero():
    @qml.qnode(qml.device("default.qubit"))
    def folded(theta):
        qml.RY(theta if theta > -1 else -theta, 0)
        return qml.probs(0)

    model = adapt(folded, {"theta": 0.5}).model
    assert_close(matrices(model, [[1e-6]])[0], [[1]])
    assert not model.warnings
    matrices(model, [[0]])
    assert "probability 0" in model.warnings[0]


@pytest.mark.parametrize("seed", range(4))
def test_random_circuits_match_classical_fisher(seed):
    weights = pnp.array(np.random.default_rng(seed).uniform(0, 6, (2, 4)))

    @qml.qnode(qml.device("default.qubit"))
    def circuit(weights):
        qml.AngleEmbedding(X[0], ["a", 7, "c"], rotation="Y")
        qml.RandomLayers(weights, ["a", 7, "c"], seed=seed)
        return qml.probs()

    expected = qml.gradients.classical_fisher(circuit)(weights)
    assert_close(fisher(circuit, (weights,), weights.ravel()), expected, 1e-12)


@pytest.mark.parametrize("body", [TRANSLATED["qaoa embedding"], UNTRANSLATED["equality"]])
@pytest.mark.parametrize(
    "observable",
    [
        qml.X(0),
        2 * qml.Y(0) @ qml.Z(1),
        qml.Z(0) + qml.Z(1),
        qml.Hamiltonian([1, 0.3], [qml.X(1) @ qml.X(0), qml.Z(1)]),
        qml.Hermitian(np.diag([1.0, 2, 2, 3])[::-1, ::-1] + np.eye(4)[::-1], [1, 0]),
        qml.Projector([1, 0], [0, 1]),
    ],
    ids=range(6),
)
def test_an_expectation_is_measured_in_its_eigenspaces(observable, body):
    values, vectors = np.linalg.eigh(qml.matrix(observable, wire_order=WIRES))
    labels = np.unique(values.round(9), return_inverse=True)[1]
    state = node(body, measure=qml.state)

    def outcomes(w):
        return np.bincount(labels, abs(vectors.conj().T @ state(X[0], w)) ** 2)

    found = fisher(node(body, measure=lambda: qml.expval(observable)), (X[:1], THETA), THETA)
    assert_close(found, oracle(outcomes, THETA))


@pytest.mark.parametrize(
    "measure", [lambda: qml.probs(wires=[2, 0]), lambda: qml.probs(op=qml.X(0) @ qml.Y(2))]
)
def test_probabilities_are_of_the_declared_wires_and_basis(measure):
    check(node(TRANSLATED["qaoa embedding"], measure=measure), CircuitModel)


def test_a_qnode_s_own_transforms_apply():
    noisy = qml.noise.insert(node(TRANSLATED["numpy"]), qml.RX, 0.3, position="end")
    check(noisy, CircuitModel)


@pytest.mark.parametrize(
    "measure", [qml.state, lambda: qml.var(qml.Z(0)), lambda: qml.expval(qml.measure(0))]
)
def test_a_result_with_no_outcomes_is_refused(measure):
    with pytest.raises(fs.FisherscopeError, match=r"qml\.probs"):
        adapt(node(TRANSLATED["numpy"], measure=measure), (X, THETA))


def test_an_observable_that_moves_with_the_weights_is_refused():
    @qml.qnode(qml.device("default.qubit"))
    def circuit(w):
        qml.RY(w[0], 0)
        return qml.expval(w[1] * qml.Z(0) + qml.X(0))

    with pytest.raises(fs.FisherscopeError, match="depends on its weights"):
        adapt(circuit, (THETA,))


@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_weight_that_loses_its_gradient_is_refused():
    def body(x, w):
        qml.RY(w[0] + math.sin(w[1]), 0)

    with pytest.raises(fs.FisherscopeError, match="finite differences"):
        adapt(node(body), (X, THETA))
