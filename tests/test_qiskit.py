import inspect
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Pauli, SparsePauliOp
from qiskit_machine_learning import QiskitMachineLearningError, neural_networks
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.primitives import QMLSampler
from qiskit_machine_learning.utils import algorithm_globals

import fisherscope as fs
from fisherscope.adapters.adapted import adapt
from tests.adapters.qiskit.networks import layered, network, parity

SIZES = [5000, 10**6]


def entangled():
    x, a, b = Parameter("x"), Parameter("a"), Parameter("b")
    circuit = QuantumCircuit(2)
    circuit.ry(x + 1, 0)
    circuit.crx(a * x, 0, 1)
    circuit.ry(b, 1)
    circuit.rxx(2 * a, 0, 1)
    return circuit


def turned(**options):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("θ"), 0)
    return network(circuit, **options)


class Logistic(neural_networks.NeuralNetwork):
    def __init__(self):
        super().__init__(2, 2, False, 2)

    def _forward(self, x, w):
        p = 1 / (1 + np.exp(-x @ w))
        return np.c_[p, 1 - p]

    def _backward(self, x, w):
        slope = self._forward(x, w).prod(axis=1)[:, None] * x
        return None, np.stack([slope, -slope], axis=1)


class Damped(neural_networks.EstimatorQNN):
    def __init__(self):
        circuit = entangled()
        a, b, x = circuit.parameters
        super().__init__(circuit=circuit, input_params=[x], weight_params=[a, b])

    def _forward(self, x, w):
        return super()._forward(x, w) / 2

    def _backward(self, x, w):
        return None, super()._backward(x, w)[1] / 2


NETWORKS = {
    "own forward": Damped,
    "sampler": lambda: network(layered(2)),
    "parity": lambda: network(layered(3), interpret=parity, output_shape=2),
    "unused classes": lambda: network(
        entangled(), interpret=lambda k: 3 - k // 2 * 2, output_shape=5
    ),
    "estimator": lambda: network(entangled(), [Pauli("ZX"), Pauli("II"), SparsePauliOp("YI", -1)]),
    "no inputs": turned,
    "classical": Logistic,
}


@pytest.fixture(autouse=True)
def _restore_qiskit_s_seed():
    seed = algorithm_globals.random_seed
    yield
    algorithm_globals.random_seed = seed


def program(module, name, qnn):
    """Return all that a program sees, written against Qiskit's interface."""
    algorithm_globals.random_seed = 42
    estimate = getattr(module, name)(qnn=qnn, weight_samples=2, input_samples=2)
    gradients, outputs = estimate.run_monte_carlo()
    fishers = estimate.get_fisher_information(gradients=gradients, model_outputs=outputs)
    normalized, trace = estimate.get_normalized_fisher(normalized_fisher=fishers)
    dimensions = estimate.get_effective_dimension(dataset_size=SIZES)
    np.testing.assert_allclose(estimate._get_effective_dimension(normalized, SIZES), dimensions)
    estimate.weight_samples, estimate.input_samples = estimate.weight_samples[:1], 1
    one = estimate.get_effective_dimension(5000)
    return estimate.input_samples, gradients, outputs, fishers, normalized, trace, dimensions, one


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("EffectiveDimension", kind) for kind in NETWORKS),
        ("LocalEffectiveDimension", "estimator"),
    ],
)
def test_only_the_import_changes(name, kind):
    ours, theirs = (
        program(module, name, NETWORKS[kind]()) for module in (fs.qiskit, neural_networks)
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert (type(found), np.shape(found)) == (type(expected), np.shape(expected))
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("name", fs.qiskit.__all__)
def test_the_methods_and_their_arguments_are_qiskit_s(name):
    def interface(cls):
        members = [n for n in dir(cls) if n == "__init__" or not n.startswith("_")]
        return {
            n: [(p.name, p.default) for p in inspect.signature(getattr(cls, n)).parameters.values()]
            if callable(getattr(cls, n))
            else getattr(cls, n).fset is not None
            for n in members
        }

    assert interface(getattr(fs.qiskit, name)) == interface(getattr(neural_networks, name))


def test_a_subclass_s_own_steps_are_used():
    class Diagonal(fs.qiskit.EffectiveDimension):
        def get_fisher_information(self, gradients, model_outputs):
            return np.broadcast_to(np.eye(4), (len(gradients), 4, 4))

    kappa = 5000 / (2 * np.pi * np.log(5000))
    found = Diagonal(network(layered(2))).get_effective_dimension(5000)
    assert found == pytest.approx(4 * np.log1p(kappa) / np.log(kappa))


def test_a_network_with_a_forward_of_its_own_is_never_taken_for_its_circuit():
    X, theta = np.array([[0.3]]), np.array([0.4, 0.9])
    with pytest.raises(fs.FisherscopeError, match="forward pass of its own"):
        fs.effective_dimension(Damped(), X, n=100, domain=fs.Draws([theta]))
    spectrum = fs.fisher_spectrum(TorchConnector(Damped(), theta), X, family="gaussian")
    slopes = Damped().backward(X, theta)[1]
    assert spectrum.eigenvalues.max() == pytest.approx(np.square(slopes).sum(), rel=1e-5)


def test_a_hybrid_network_is_told_when_its_quantum_layer_passes_no_gradient_back():
    for passes in (False, True):
        layer = TorchConnector(network(entangled(), input_gradients=passes), np.ones(2))
        warnings = adapt(torch.nn.Sequential(torch.nn.PReLU(), layer), None).warnings
        assert any("input_gradients=False" in warning for warning in warnings) != passes


def test_a_scaled_observable_has_the_information_that_qiskit_loses():
    qnn = turned(observables=SparsePauliOp("Z", 2))
    found = {}
    for module in (fs.qiskit, neural_networks):
        estimate = module.EffectiveDimension(qnn, np.array([[0.5], [2.0]]))
        found[module] = estimate.get_fisher_information(*estimate.run_monte_carlo()).ravel()
    np.testing.assert_allclose(found[fs.qiskit], 1)
    assert abs(found[neural_networks] - 1).min() > 0.5


def test_an_outcome_of_probability_zero_keeps_its_limit():
    kappa = 5000 / (2 * np.pi * np.log(5000))
    estimate = fs.qiskit.EffectiveDimension(turned(), [[0.0], [1.0]])
    with pytest.warns(UserWarning, match="limit"):
        assert estimate.get_effective_dimension(5000) == pytest.approx(
            np.log1p(kappa) / np.log(kappa)
        )
    with pytest.warns(UserWarning, match="leaves its information out"):
        estimate.run_monte_carlo()


def test_shots_are_left_out_with_a_warning():
    estimate = fs.qiskit.LocalEffectiveDimension(turned(sampler=QMLSampler(shots=10)), [2.0])
    with pytest.warns(UserWarning, match="shots or noise"):
        assert estimate.get_effective_dimension(5000) > 1


@pytest.mark.parametrize("size", [1e6, np.int64(10**6), [10**6], np.array([1e6]), (1e6,)])
def test_a_dataset_size_is_any_number(size):
    estimate = fs.qiskit.EffectiveDimension(turned(), np.int64(2))
    assert estimate.get_effective_dimension(size) == estimate.get_effective_dimension(10**6)
    assert np.ndim(estimate.get_effective_dimension(size)) == 0


def test_a_dataset_too_small_for_the_scale_is_refused():
    with pytest.raises(fs.FisherscopeError, match="Pass n of 19 or more"):
        fs.qiskit.EffectiveDimension(turned()).get_effective_dimension(18)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("EffectiveDimension", {"weight_samples": np.ones(4)}),
        ("EffectiveDimension", {"input_samples": np.ones((2, 3))}),
        ("LocalEffectiveDimension", {"weight_samples": np.ones((2, 4))}),
    ],
)
def test_bad_samples_raise_an_error_of_both_libraries(name, options):
    with pytest.raises(QiskitMachineLearningError, match="shape") as caught:
        getattr(fs.qiskit, name)(network(layered(2)), **options)
    assert isinstance(caught.value, fs.FisherscopeError)


ODD = st.one_of(
    st.integers(-1, 3),
    st.sampled_from([None, "2", 2.5, True, [[1], [2, 3]]]),
    arrays.arrays(float, arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=2)),
    arrays.arrays(float, (2, 1), elements=st.floats(0.1, 3)),
)


def assert_one_weight_counts(name, weights):
    kappa = 5000 / (2 * np.pi * np.log(5000))
    estimate = getattr(fs.qiskit, name)(turned(), weights)
    assert estimate.get_effective_dimension(5000) == pytest.approx(np.log1p(kappa) / np.log(kappa))
    return estimate


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        *(("EffectiveDimension", w) for w in (1, 3, [[0.5], [2]], np.ones((2, 1), np.float32))),
        *(("LocalEffectiveDimension", w) for w in (1, 3, 2.5, [0.5], np.ones((1, 1), int))),
    ],
)
def test_counts_lists_and_arrays_are_accepted_as_samples(name, weights):
    estimate = assert_one_weight_counts(name, weights)
    fishers = estimate.get_fisher_information(*estimate.run_monte_carlo())
    assert estimate.get_normalized_fisher(fishers)[1] == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:An outcome has probability 0")
@given(ODD, ODD, st.sampled_from(fs.qiskit.__all__))
def test_odd_arguments_give_the_right_number_or_a_clear_error(weights, other, name):
    with suppress(fs.FisherscopeError):
        estimate = assert_one_weight_counts(name, weights)
        estimate.get_normalized_fisher(estimate.get_fisher_information(other, weights))
