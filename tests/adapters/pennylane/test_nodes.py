import pickle

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fisherscope as fs
from fisherscope.api.prepare import prepare

X = np.array([0.3, -0.6, 1.1])
KAPPA = 100
N = 2 * np.pi * KAPPA
# One weight whose information is the same everywhere.
DIMENSION = np.log1p(KAPPA) / np.log(KAPPA)


def translated(inputs, w):
    qml.RY(inputs + 2 * w, 0)
    return qml.expval(qml.Z(0))


def branching(inputs, w):
    qml.RY(inputs + 2 * w if inputs > 0 else 2 * w, 0)
    return qml.expval(qml.Z(0))


def node(function):
    return qml.QNode(function, qml.device("default.qubit", seed=0))


@pytest.mark.parametrize(
    ("function", "engine"), [(translated, "adjoint"), (branching, "PennyLane")]
)
def test_the_verbs_accept_qnodes_and_leave_the_generators_alone(function, engine):
    before = torch.get_rng_state(), pickle.dumps(np.random.get_state())  # noqa: NPY002

    with torch.no_grad():
        spectrum = fs.fisher_spectrum(node(function), X, domain=fs.Draws([[0.2], [0.7]]))
    current = fs.compare({"qnode": node(function)}, {"inputs": X, "w": 0.4}, n=N)["qnode"]

    assert engine in spectrum.engine
    np.testing.assert_allclose(spectrum.eigenvalues, 4)
    assert current.value == pytest.approx(DIMENSION)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert pickle.dumps(np.random.get_state()) == before[1]  # noqa: NPY002


@pytest.mark.parametrize("function", [translated, branching])
def test_an_engine_survives_pickling_and_use_with_its_fingerprint(function):
    thetas = torch.tensor([[0.0], [0.4]], dtype=torch.float64)
    engine = prepare(node(function), X)
    fingerprint = engine.fingerprint()
    matrices = engine.matrices(thetas)
    copy = pickle.loads(pickle.dumps(engine))

    torch.testing.assert_close(copy.matrices(thetas), matrices)
    assert engine.fingerprint() == copy.fingerprint() == fingerprint
    assert prepare(node(function), X).fingerprint() == fingerprint


@pytest.mark.parametrize("family", [None, "quantum"])
def test_the_checkpoint_of_an_edited_qnode_is_refused(family, tmp_path):
    def trace(scale):
        qnode = node(lambda x, w: translated(x, scale * w))
        options = {"domain": fs.Draws([[0.2], [0.7]]), "family": family, "checkpoint": tmp_path}
        return fs.fisher_spectrum(qnode, X, **options).mean_trace

    assert trace(1) == trace(1) == pytest.approx(4)
    with pytest.raises(fs.FisherscopeError, match="another job"):
        trace(2)


@pytest.mark.parametrize("function", [translated, branching])
def test_weights_that_change_no_outcome_are_an_error_not_noise(function):
    def circuit(x, w):
        result = function(x, 0.3)
        qml.RZ(w, 0)
        qml.QueuingManager.remove(result)
        return qml.apply(result)

    with pytest.raises(fs.FisherscopeError, match="Fisher matrix is zero"):
        fs.effective_dimension(node(circuit), X, n=N, domain=fs.Draws([[0.2], [0.7]]))


@given(
    st.one_of(
        st.sampled_from([None, "x", (), {}, [None], [[1], [2, 3]]]),
        arrays.arrays(
            st.sampled_from([np.float16, np.float64, np.int8, np.bool_, np.complex64]),
            arrays.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=2),
        ),
    )
)
def test_odd_inputs_give_the_right_number_or_a_clear_error(inputs):
    try:
        result = fs.effective_dimension(node(translated), inputs, n=N, domain=fs.Draws([[0.2]]))
    except fs.FisherscopeError:
        return
    assert result.value == pytest.approx(DIMENSION)
