import pickle

import cloudpickle
import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from torch import nn

import fisherscope as fs
from fisherscope.api.prepare import prepare
from tests.adapters.qiskit.networks import layered, network
from tests.circuits.oracle import assert_close

X = torch.tensor([[0.3, -0.8], [1.1, 0.4], [-0.5, 0.2]])


def by_the_framework(net, X):
    """Return the Gaussian Fisher matrix, with a backward pass of the framework's for each row."""
    rows = []
    for x in X:
        for output in net(x[None]).ravel():
            found = torch.autograd.grad(
                output, list(net.parameters()), retain_graph=True, materialize_grads=True
            )
            rows.append(torch.cat([one.ravel() for one in found]).double())
    return torch.stack(rows).T @ torch.stack(rows) / len(X)


def around(layer, inputs, outputs):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, inputs), layer, nn.Linear(outputs, 1))


def encoded():
    circuit, x, w = QuantumCircuit(2), ParameterVector("x", 2), ParameterVector("w", 2)
    circuit.ry(x[0], 0)
    circuit.rx(x[1] * w[1], 1)
    circuit.cry(w[0], 0, 1)
    return circuit


@pytest.mark.parametrize("observables", [None, [SparsePauliOp(["ZY", "XI"]), SparsePauliOp("ZI")]])
def test_a_connector_gives_qiskit_s_derivatives_without_asking_for_them(observables, monkeypatch):
    qnn = network(encoded(), observables, input_gradients=True)
    net = around(TorchConnector(qnn, [0.4, 1.3]), 2, qnn.output_shape[0])
    expected, before = by_the_framework(net, X), dict(vars(net[1]))
    monkeypatch.delattr(type(qnn), "_backward")
    engine = prepare(net, X, family="gaussian")

    assert_close(engine.fisher_matrices()[0], expected, 1e-5)
    assert_close(engine.fisher_matrices(engine.current().expand(2, -1))[1], expected, 1e-5)
    assert "loop" not in engine.spectra().engine
    assert vars(net[1]).keys() == before.keys()


def test_layers_that_qiskit_cannot_differentiate_through_still_count():
    circuit = raw_feature_vector(4).compose(
        layered(2).assign_parameters([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    )
    circuit.ry(ParameterVector("w", 1)[0], 0)
    net = around(TorchConnector(network(circuit, SparsePauliOp("ZZ")), [0.4]), 4, 1)
    spectrum = fs.fisher_spectrum(net, X, family="gaussian", params="0.bias")
    assert any("never trained" in warning for warning in spectrum.warnings)

    def at(step):
        return torch.func.functional_call(net, {"0.bias": net[0].bias + step}, X).detach()

    squares = sum((at(step) - at(-step)).square().mean() for step in 0.01 * torch.eye(4))
    assert spectrum.mean_trace == pytest.approx(float(squares) / 0.02**2, rel=2e-3)


def test_a_connector_with_its_own_forward_runs_as_it_is_and_says_so():
    class Doubled(TorchConnector):
        def forward(self, x):
            return 2 * super().forward(x)

    net = around(Doubled(network(encoded(), SparsePauliOp("ZI"), input_gradients=True)), 2, 1)
    spectrum = fs.fisher_spectrum(net, X[:1], family="gaussian", params="2")
    assert any("Qiskit's own" in warning for warning in spectrum.warnings)
    assert spectrum.mean_trace == pytest.approx(1 + net[:2](X[:1]).item() ** 2)


class Hybrid(nn.Module):
    def __init__(self, returns):
        super().__init__()
        torch.manual_seed(0)
        self.returns, self.first = returns, nn.Linear(2, 2)
        self.tilt = nn.Parameter(torch.tensor(0.3))
        qnode = qml.QNode(self.circuit, qml.device("default.qubit", wires=2))
        self.quantum = qml.qnn.TorchLayer(qnode, {"weights": (1, 2, 3), "last": 1})

    def circuit(self, inputs, weights, last):
        qml.AngleEmbedding(inputs, [0, 1])
        qml.StronglyEntanglingLayers(weights, [0, 1])
        qml.RY(self.tilt * last if self.returns == "outside" else last, 0)
        means = [qml.expval(qml.Z(0)), qml.expval(qml.Y(1))]
        if self.returns == "probabilities":
            for one in means:
                qml.QueuingManager.remove(one)
            return qml.probs(wires=[1, 0])
        if self.returns == "one":
            qml.QueuingManager.remove(means.pop())
            return means[0]
        return tuple(means) if self.returns == "tuple" else means

    def forward(self, x):
        outputs = self.quantum(self.first(x))
        shapes = {"one": (len(x),), "tuple": (2, len(x), 1), "probabilities": (len(x), 4)}
        assert outputs.shape == shapes.get(self.returns, (len(x), 2))
        return self.tilt * (outputs[..., 0].T if self.returns == "tuple" else outputs)


@pytest.mark.parametrize("returns", ["list", "tuple", "one", "probabilities", "outside"])
def test_a_torch_layer_gives_pennylane_s_derivatives_in_its_layout(returns, monkeypatch):
    net = Hybrid(returns).double()
    expected = by_the_framework(net, X.double())
    if returns != "outside":
        monkeypatch.delattr(qml.QNode, "_impl_call")
    engine = prepare(net, X, family="gaussian")
    assert_close(engine.fisher_matrices()[0], expected, 1e-12)


def test_a_hybrid_s_engine_survives_pickling():
    net = around(TorchConnector(network(encoded(), input_gradients=True), np.ones(2)), 2, 4)
    engine = prepare(net, X, family="gaussian")
    assert_close(pickle.loads(cloudpickle.dumps(engine)).matrices(), engine.matrices(), 1e-12)
