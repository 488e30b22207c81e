import numpy as np
import pennylane as qml
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector

import fisherscope as fs
from fisherscope.api.prepare import prepare
from tests.adapters.qiskit.networks import network

TURNS, PHASE = ParameterVector("turn", 2), Parameter("φ")


def three_qubits():
    """Each weight turns a qubit of its own, with information 1, 4 and 9."""
    circuit = QuantumCircuit(3)
    circuit.ry(TURNS[0], 0)
    circuit.ry(2 * TURNS[1], 1)
    circuit.ry(3 * PHASE, 2)
    return network(circuit, weight_params=[PHASE, *TURNS]), (np.array([0.3, 0.4, 0.5]),)


@pytest.mark.parametrize(
    ("params", "trace"),
    [(None, 14), ("turn", 5), ("turn[1]", 4), (TURNS, 5), ([PHASE, TURNS[0]], 10), ("φ", 9)],
)
def test_qiskit_s_parameters_are_chosen_by_name_or_as_objects(params, trace):
    assert fs.fisher_spectrum(*three_qubits(), params=params).mean_trace == pytest.approx(trace)


@pytest.mark.parametrize("family", [None, "quantum"])
def test_each_vector_of_parameters_is_a_layer(family):
    layers = fs.fisher_spectrum(*three_qubits(), layers=True, family=family).layers(1e4).layers
    assert [layer.name for layer in layers] == ["φ", "turn"]


def test_a_qnode_s_weights_are_named_by_argument_and_a_lone_array_holds_the_layers():
    @qml.qnode(qml.device("default.qubit"))
    def circuit(weights, phi=0.2):
        qml.BasicEntanglerLayers(weights, [0, 1])
        qml.RX(phi, 0)
        return qml.probs()

    weights = np.arange(1.0, 7).reshape(3, 2)
    both = prepare(circuit, {"weights": weights, "phi": 0.2}).source
    assert list(both.names)[-2:] == ["weights[2, 1]", "phi"]
    assert [one.layer for one in both.parameters] == ["weights", "phi"]
    layers = fs.fisher_spectrum(circuit, (weights,), layers=True).layers(1e4).layers
    assert [layer.name for layer in layers] == ["weights[0]", "weights[1]", "weights[2]"]
    part = prepare(circuit, (weights,), params="weights[1]").fisher_matrices()
    np.testing.assert_allclose(part, prepare(circuit, (weights,)).fisher_matrices()[:, 2:4, 2:4])


@pytest.mark.parametrize("by_name", [False, True])
def test_weights_that_were_passed_with_the_inputs_serve_new_inputs_too(by_name):
    @qml.qnode(qml.device("default.qubit"))
    def circuit(w, x):
        qml.RY(w[0] * x, 0)
        return qml.expval(qml.Z(0))

    x, w = np.array([0.5, 1.0, 1.5]), np.array([0.7])
    arguments = {"x": x, "w": w} if by_name else (w, x)
    family = fs.families.Gaussian(sd=0.1)
    posterior = fs.posteriors.Laplace(circuit, arguments, family=family, prior_precision=1)
    estimate = fs.delta_estimate(posterior.predict(np.array([2.0])), delta=1)
    assert np.ravel(estimate.mean) == pytest.approx(np.cos(1.4))


def test_a_sampler_s_classes_keep_their_numbers_when_some_cannot_occur():
    circuit = QuantumCircuit(1)
    circuit.ry(PHASE, 0)
    qnn = network(circuit, interpret=lambda reading: 3 - 2 * reading, output_shape=5)
    found = prepare(qnn, (np.array([0.8]),)).source.outputs()
    np.testing.assert_allclose(found.ravel(), qnn.forward(None, [0.8]).ravel(), atol=1e-9)


def test_a_torch_layer_s_parameters_are_chosen_as_objects():
    @qml.qnode(qml.device("default.qubit"))
    def circuit(inputs, first, second):
        qml.RY(first + 2 * second, 0)
        return qml.expval(qml.Z(0))

    layer = qml.qnn.TorchLayer(circuit, {"first": 1, "second": 1})
    for params, trace in ((layer.second, 4), ([layer.first], 1), (layer.parameters(), 5)):
        assert fs.fisher_spectrum(layer, params=params).mean_trace == pytest.approx(trace)


def test_choosing_some_weights_of_a_circuit_that_holds_none_asks_for_them():
    qnn, _ = three_qubits()
    with pytest.raises(fs.FisherscopeError, match=r"\(X, weights\)"):
        fs.fisher_spectrum(qnn, params="turn", domain=fs.Box(0, 1))
    every = fs.fisher_spectrum(qnn, params=["φ", "turn"], domain=fs.Draws([[0.3, 0.4, 0.5]]))
    assert every.mean_trace == pytest.approx(14)
