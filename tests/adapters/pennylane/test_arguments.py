import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp

import fisherscope as fs
from fisherscope.adapters.pennylane import adapt
from fisherscope.api.prepare import prepare
from tests.circuits.oracle import assert_close, fisher, oracle

X = np.array([[0.3, -0.6]])
THETA = np.array([0.4, 0.9, -0.7, 1.3])
on_qubits = qml.qnode(qml.device("default.qubit"))


def gates(x, angles):
    qml.AngleEmbedding(x, [0, 1], rotation="Y")
    qml.RY(angles[0], 0)
    qml.RX(angles[1], 1)
    qml.CRY(angles[2], [0, 1])
    qml.RY(angles[3], 0)
    return qml.probs([0, 1])


@pytest.fixture(scope="module")
def expected():
    return oracle(lambda w: on_qubits(gates)(X[0], w), THETA)


def nested(w):
    return [w[0][0], w[0][1], w[1, 0], w[1, 1]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: gates(x, w),
        lambda params, inputs: gates(inputs, params),
        lambda theta, image: gates(image, theta),
        lambda x, w: gates(x, nested(w)),
        lambda x, w: gates(x, [*w[:2], *w[2:4]]),
        lambda x, w: gates(x, w.reshape(2, 2).ravel()),
        lambda x, w: gates(x, qml.math.reshape(w, (4,))),
        lambda x, w: gates(x, torch.reshape(w, (4,))),
        lambda x, w: gates(x, w.view(2, 2).flatten()),
        lambda x, w: (lambda a, b: gates(x, [w[0, 0], w[0, 1], a, b]))(*w[1]),
        lambda a, x, b, n_params=3: gates(x, [a, b[0], b[1], b[2]]),
    ],
    ids=range(11),
)
def test_the_weights_shape_follows_from_their_use(function, expected):
    assert adapt(on_qubits(function), X).model.theta is None
    assert_close(fisher(on_qubits(function), X, THETA), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: gates(x, list(w)),
        lambda x, w: gates(x, [w[0], w[1], w[2], w[-1]]),
        lambda x, w: gates(x, [w[i] for i in range(len(w))]),
        lambda x, w: gates(x, w[0:]),
        lambda x, w: ([qml.Rot(*row, wires=0) for row in w], qml.probs(0))[1],
        lambda x, w: (qml.BasicEntanglerLayers(w, [0, 1]), qml.probs(0))[1],
    ],
    ids=range(6),
)
def test_a_shape_that_is_open_is_never_guessed(function):
    with pytest.raises(fs.FisherscopeError, match=r"shape of w cannot be told.*\(X, weights\)"):
        adapt(on_qubits(function), X)


def test_two_weight_arguments_give_one_matrix_with_its_cross_block(expected):
    qnode = on_qubits(lambda first, x, second: gates(x, [*first, *second]))
    arguments = (pnp.array(THETA[:1]), pnp.array(X), torch.tensor(THETA[1:], requires_grad=True))
    np.testing.assert_array_equal(adapt(qnode, arguments).model.theta, THETA)
    assert abs(expected[0, 3]) > 0.1
    assert_close(fisher(qnode, arguments, THETA), expected)


def test_arguments_go_by_name_too_with_several_inputs_and_settings(expected):
    @on_qubits
    def circuit(u, v, weights, flip):
        return gates([u, v], weights[::-1] if flip else weights)

    arguments = {"weights": THETA, "v": X[:, 1], "u": X[:, 0], "flip": False}
    assert_close(fisher(circuit, arguments, THETA), expected)


def test_a_torch_layer_gives_its_trainable_weights_and_is_left_as_found(expected):
    qnode = on_qubits(lambda inputs, a, b, c: gates(inputs, [*a, b, c]))
    values = {"b": torch.tensor(-0.7, dtype=torch.float64), "a": torch.tensor(THETA[:2])}
    values["c"] = torch.tensor(1.3, dtype=torch.float64)
    layer = qml.qnn.TorchLayer(qnode, {"b": (), "a": (2,), "c": ()}, init_method=values)
    layer.qnode_weights["c"].requires_grad_(False)
    order = [2, 0, 1]

    np.testing.assert_array_equal(adapt(layer, X).model.theta, THETA[order])
    assert_close(fisher(layer, X, THETA[order]), expected[np.ix_(order, order)])
    assert all(one.grad is None for one in layer.parameters())
    assert qnode._tape is None


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("given", [False, True])
def test_an_input_of_the_wrong_width_is_refused_by_size(width, given):
    qnode = on_qubits(lambda x, w: gates([x[0], x[1]], w))
    inputs = np.ones((5, width))
    with pytest.raises(fs.FisherscopeError, match=rf"\({width},\)|{width} columns"):
        adapt(qnode, (inputs, THETA) if given else inputs)


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (lambda a, b: gates(a, b), X, "which of the QNode's arguments"),
        (lambda x: gates(x, THETA), X, "no argument left"),
        (lambda x, w: gates(x, w), {"y": X}, "no argument 'y'"),
        (lambda x, w: gates(x, w), (X, THETA, 1), "3 arguments"),
        (lambda x, w: gates(x, w), (X, THETA * np.nan), "w contains NaN"),
        (lambda x, y, w: gates(x, w), (X, THETA, THETA), "number of rows"),
    ],
)
def test_unclear_arguments_are_refused(function, inputs, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        adapt(on_qubits(function), inputs)


def test_shots_are_left_out_and_said_to_be(expected):
    qnode = on_qubits(lambda x, w: gates(x, w))
    assert not adapt(qnode, X).warnings
    assert "shots" in adapt(qml.set_shots(qnode, shots=10), X).warnings[0]
    assert_close(fisher(qml.set_shots(qnode, shots=10), X, THETA), expected)


@pytest.mark.parametrize(("device", "qubits"), [("default.qubit", 50), ("default.mixed", 19)])
def test_too_many_qubits_are_refused_by_number(device, qubits):
    @qml.qnode(qml.device(device))
    def wide(theta):
        for wire in range(qubits):
            qml.RY(theta, wire)
        if device == "default.mixed":
            qml.BitFlip(0.1, 0)
        return qml.probs(0)

    with pytest.raises(fs.FisherscopeError, match=f"Simulating {qubits} "):
        adapt(wide, None)


def test_a_device_without_qubits_is_refused():
    @qml.qnode(qml.device("default.qutrit", wires=1))
    def qutrit(theta):
        qml.TRX(theta, 0)
        return qml.probs(0)

    with pytest.raises(fs.FisherscopeError, match="does not hold qubits"):
        adapt(qutrit, None)


def test_defaults_and_frozen_arguments_are_not_weights(expected):
    with_default = on_qubits(lambda x, w, phi=1.3: gates(x, [w[0], w[1], w[2], phi]))
    frozen = (X, pnp.array(THETA[:3]), pnp.array(1.3, requires_grad=False))
    for arguments in (X, (X, THETA[:3]), frozen):
        assert_close(fisher(with_default, arguments, THETA[:3]), expected[:3, :3])
    assert adapt(on_qubits(lambda x, w=THETA: gates(x, w)), X).model.d == 4


@pytest.mark.parametrize("route", ["circuit", "noisy circuit", "PennyLane"])
def test_a_layer_may_index_its_inputs_as_a_batch(route, expected):
    def circuit(inputs, w):
        qml.RY(inputs[:, 0], 0)
        qml.RY(inputs[:, 1], 1)
        if route != "circuit":
            qml.BitFlip(0 * inputs[0, 0] if route == "PennyLane" else 0.0, 0)
        return gates(np.zeros(2), w)

    layer = qml.qnn.TorchLayer(on_qubits(circuit), {"w": 4}, {"w": torch.tensor(THETA)})
    assert route in adapt(layer, X).model.engine
    assert_close(fisher(layer, X[None], THETA), expected)


def test_a_layer_with_a_forward_of_its_own_runs_as_a_torch_module():
    class Scaled(qml.qnn.TorchLayer):
        def forward(self, inputs):
            return super().forward(2 * inputs)

    qnode = on_qubits(lambda inputs, w: gates(inputs, w))
    layer = Scaled(qnode, {"w": 4}, {"w": torch.tensor(THETA)})
    found = prepare(layer, X, family="probabilities").fisher_matrices()[0]
    assert_close(found.numpy(), oracle(lambda w: qnode(2 * X[0], w), THETA))


def test_noise_that_a_transform_adds_to_the_device_counts(expected):
    device = qml.noise.insert(qml.device("default.mixed", wires=2), op=qml.BitFlip, op_args=0.1)
    qnode = qml.QNode(lambda x, w: gates(x, w), device)
    noisy = oracle(lambda w: qnode(X[0], w), THETA)
    assert abs(noisy - expected).max() > 0.1
    assert_close(fisher(qnode, X, THETA), noisy)


def test_the_one_array_beside_the_inputs_is_the_weights_whatever_its_name(expected):
    with_inputs = on_qubits(lambda x, scale, angles: gates(scale * x, angles))
    assert_close(prepare(with_inputs, (X, 1.0, THETA)).fisher_matrices()[0], expected)
    alone = on_qubits(lambda angles: gates(X[0], angles))
    assert_close(prepare(alone, (THETA,)).fisher_matrices()[0], expected)
    with pytest.raises(fs.FisherscopeError, match="no argument left"):
        adapt(on_qubits(lambda a, b: gates(a, b)), (X, THETA[None]))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda x: gates(X[0], x), (THETA,)),
        (lambda gammas, betas: gates(X[0], [*gammas, *betas]), (THETA[:2], THETA[2:])),
        (lambda a: gates(X[0], [a, *THETA[1:]]), (0.4,)),
    ],
)
def test_a_lone_argument_and_named_angles_are_weights(function, arguments, expected):
    (found,) = prepare(on_qubits(function), arguments).fisher_matrices()
    d = len(np.hstack(arguments))
    assert_close(found, expected[:d, :d])
