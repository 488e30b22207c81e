import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Pauli
from qiskit_machine_learning.algorithms import NeuralNetworkClassifier
from qiskit_machine_learning.connectors import TorchConnector
from torch.utils.data import DataLoader, TensorDataset

import fisherscope as fs
from fisherscope.adapters.qiskit import adapt
from tests.adapters.qiskit.networks import from_states, layered, network, parity, point
from tests.circuits.oracle import assert_close, fisher

X = np.array([[0.25, 0.5], [1.0, -2.0], [0.75, 3.0]])
DRAWS = np.random.default_rng(0).uniform(size=(3, 4))


@pytest.fixture(scope="module")
def qnn():
    return network(layered(2))


def test_the_published_curve_of_abbas_et_al():
    qnn = network(layered(4, reps=9), interpret=parity, output_shape=2)
    rng = np.random.RandomState(0)
    weights, inputs = rng.uniform(size=(100, 40)), rng.normal(size=(100, 4))

    result = fs.effective_dimension(
        qnn, inputs, n=[1e3, 1e6], domain=fs.Draws(weights), scale="abbas"
    )

    assert (result.kind, result.d) == ("exact", 40)
    np.testing.assert_allclose(result.value / 40, [0.8210580166, 0.9210913879], rtol=0, atol=1e-10)


def test_weights_and_inputs_follow_the_network_s_order_not_the_circuit_s():
    circuit = layered(2)
    x0, x1, *weights = circuit.parameters
    qnn = network(circuit, input_params=[x1, x0], weight_params=[weights[i] for i in (2, 0, 3, 1)])
    inputs, theta = point(qnn)
    assert_close(fisher(qnn, inputs, theta), from_states(qnn, inputs, theta))


def test_a_circuit_that_changes_later_does_not_change_the_network():
    circuit = layered(2)
    qnn = network(circuit)
    before = fisher(qnn, X, DRAWS[0])
    circuit.rx(Parameter("later"), 0)
    np.testing.assert_array_equal(fisher(qnn, X, DRAWS[0]), before)


def test_spectra_comparisons_and_boxes_accept_networks(qnn):
    models = {"sampler": qnn, "estimator": network(layered(2), Pauli("ZX"))}
    both = fs.compare(models, X, n=1e4, domain=fs.Draws(DRAWS))
    spectrum = fs.fisher_spectrum(qnn, X, domain=fs.Draws(DRAWS))
    assert both["sampler"].value == spectrum.effective_dimension(1e4).value
    assert both["sampler"].value > both["estimator"].value

    # F is 1 everywhere, so the integral is known.
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("θ"), 0)
    boxed = fs.effective_dimension(network(circuit), None, n=200 * np.pi, domain=fs.Box(0, np.pi))
    assert boxed.value == pytest.approx(np.log(101) / np.log(100), rel=1e-9)


def test_the_result_carries_the_circuit_s_warnings():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("θ"), 0)
    result = fs.effective_dimension(network(circuit), None, n=100, domain=fs.Draws([[0.0]]))
    assert any("probability 0" in text for text in result.warnings)


def test_weights_that_change_no_outcome_are_an_error_not_noise():
    circuit = layered(2).assign_parameters([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    circuit.rz(Parameter("a"), 0)
    circuit.rzz(Parameter("b"), 0, 1)
    with pytest.raises(fs.FisherscopeError, match="Fisher matrix is zero"):
        fs.effective_dimension(network(circuit), None, n=1e4, domain=fs.Draws(DRAWS[:, :2]))


def test_a_network_holds_no_weights_so_it_needs_a_domain(qnn):
    with pytest.raises(fs.FisherscopeError, match="Draws"):
        fs.effective_dimension(qnn, X, n=100)


def test_a_connector_and_a_fitted_classifier_bring_their_weights():
    qnn = network(layered(2), interpret=parity, output_shape=2)
    classifier = NeuralNetworkClassifier(
        qnn, optimizer=lambda fun, x0, jac: SimpleNamespace(x=DRAWS[0]), initial_point=DRAWS[1]
    )
    with pytest.raises(fs.FisherscopeError, match="Draws"):
        fs.effective_dimension(classifier, X, n=100)
    classifier.fit(X, np.array([0, 1, 0]))

    expected = fs.effective_dimension(qnn, X, n=100, domain=fs.Draws(DRAWS[:1])).value
    for model in (classifier, TorchConnector(qnn, DRAWS[0])):
        assert fs.effective_dimension(model, X, n=100).value == pytest.approx(expected, rel=1e-6)


def test_equal_networks_give_equal_pickles():
    first, second = (
        adapt(network(layered(2), interpret=lambda k: k % 2, output_shape=2), X) for _ in "ab"
    )
    assert pickle.dumps(first.model) == pickle.dumps(second.model)


@pytest.mark.parametrize(
    "form",
    [
        X.tolist(),
        X.astype(np.float32),
        X[::-1],
        X.reshape(3, 1, 2),
        torch.tensor(X, dtype=torch.bfloat16, requires_grad=True),
        pd.DataFrame(X),
        (X,),
        {"x": X, "labels": [0, 1, 0]},
        DataLoader(TensorDataset(torch.tensor(X), torch.zeros(3)), batch_size=2, shuffle=True),
    ],
    ids=lambda form: type(form).__name__,
)
def test_inputs_come_in_any_form(qnn, form):
    state = torch.get_rng_state()
    assert_close(fisher(qnn, form, DRAWS[0]), fisher(qnn, X, DRAWS[0]), 1e-13)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.ones((5, 3)), r"shape \(5, 3\), and the network has 2 input"),
        (None, r"\(inputs, 2\)"),
        (np.ones((0, 2)), "no rows"),
        ([[1, np.nan]], "NaN or infinity"),
        ([[1, 2], [3]], "not an array"),
        ([[1j, 2]], "not hold real numbers"),
        ("data.csv", "not hold real numbers"),
        ((X, X), "2 arguments"),
    ],
)
def test_bad_inputs_are_refused(qnn, inputs, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        adapt(qnn, inputs)


@given(
    arrays.arrays(
        st.sampled_from([np.float16, np.float64, np.int8, np.bool_, np.complex64]),
        st.one_of(arrays.array_shapes(min_dims=0, min_side=0, max_side=3), st.just((2, 2))),
    )
)
def test_odd_inputs_give_a_dimension_or_a_clear_error(qnn, inputs):
    try:
        result = fs.effective_dimension(qnn, inputs, n=1e6, domain=fs.Draws(DRAWS))
    except fs.FisherscopeError:
        return
    assert inputs.shape[-1] == 2
    assert 0.9 < result.value < 4.001


def test_what_is_not_a_network_with_weights_is_refused():
    with pytest.raises(fs.FisherscopeError, match=r"unbound parameters \(x\[0\], x\[1\], θ\[0\]"):
        fs.effective_dimension(layered(2), X, n=100)
    with pytest.raises(fs.FisherscopeError, match="Pauli is not a network"):
        fs.effective_dimension(Pauli("Z"), X, n=100)
    with pytest.raises(fs.FisherscopeError, match="no weights"):
        fs.effective_dimension(network(QuantumCircuit(1)), None, n=100)


def test_an_estimator_s_circuit_may_not_measure():
    circuit = layered(2)
    circuit.measure_all()
    with pytest.raises(fs.FisherscopeError, match="'measure'"):
        adapt(network(circuit, Pauli("ZZ")), X)


def test_too_many_qubits_are_refused_by_number():
    circuit = QuantumCircuit(40)
    circuit.ry(Parameter("θ"), range(40))
    with pytest.raises(fs.FisherscopeError, match=r"40 qubits.*GB"):
        adapt(network(circuit, interpret=parity, output_shape=2), None)


def test_a_missing_extra_names_the_command_that_installs_it():
    script = """
import importlib, sys
import fisherscope as fs
sys.modules.update(qiskit_machine_learning=None, pennylane=None)
for load in lambda: fs.qiskit, lambda: importlib.import_module("fisherscope.adapters.pennylane"):
    try:
        load()
    except fs.FisherscopeError as error:
        print(error)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert 'pip install "fisherscope[qiskit]"' in output
    assert 'pip install "fisherscope[pennylane]"' in output
