import numpy as np
import pennylane as qml
import pytest

import fisherscope as fs

W = np.array([0.3])


def circuit(weights):
    qml.RY(weights[0], 0)
    return qml.expval(0.6 * qml.Z(0) + 0.8 * qml.X(0))  # Its eigenvalues are ±1, so F = 1.


def node(device=None):
    return qml.QNode(circuit, device or qml.device("default.qubit"))


def processed(function):
    return qml.transform(lambda tape: ([tape], lambda results: function(results[0])))(node())


def extrapolated():
    noisy = qml.noise.insert(qml.device("default.mixed", wires=1), qml.PhaseDamping, 0.1)
    return qml.noise.mitigate_with_zne(
        node(noisy), [1, 3], qml.noise.fold_global, qml.noise.richardson_extrapolate
    )


split = qml.transforms.split_non_commuting
SAME = {
    "single terms": lambda: qml.transforms.split_to_single_terms(node()),
    "several circuits": lambda: split(node()),
    "diagonalised": lambda: qml.transforms.diagonalize_measurements(split(node())),
    "on the device": lambda: node(split(qml.device("default.qubit"))),
    "then compiled": lambda: qml.transforms.merge_rotations(split(node())),
    "passed on": lambda: processed(lambda value: value + 0),
}


@pytest.mark.parametrize("kind", SAME)
def test_a_transform_that_keeps_the_output_keeps_the_matrix(kind):
    qnode = SAME[kind]()
    transforms = len(qnode.compile_pipeline)
    assert fs.fisher_spectrum(qnode, (W,)).mean_trace == pytest.approx(1)
    assert len(qnode.compile_pipeline) == transforms


@pytest.mark.parametrize("function", [abs, lambda v: 0.9 * v, lambda v: qml.math.clip(v, -1, 1)])
def test_processed_results_are_no_measurement_but_are_a_mean_and_keep_their_state(function):
    qnode = processed(function)
    with pytest.raises(fs.FisherscopeError, match="processes their results"):
        fs.fisher_spectrum(qnode, (W,))
    slope = (qnode(W + 1e-6) - qnode(W - 1e-6)) / 2e-6
    assert fs.fisher_spectrum(qnode, (W,), family="gaussian").mean_trace == pytest.approx(slope**2)
    assert fs.fisher_spectrum(qnode, (W,), family="quantum").mean_trace == pytest.approx(1)


def test_an_extrapolation_over_noise_levels_has_no_one_state():
    qnode = extrapolated()
    for family in (None, "quantum"):
        with pytest.raises(fs.FisherscopeError, match="mitigate_with_zne"):
            fs.fisher_spectrum(qnode, (W,), family=family)
    slope = (qnode(W + 1e-6) - qnode(W - 1e-6)) / 2e-6
    assert fs.fisher_spectrum(qnode, (W,), family="gaussian").mean_trace == pytest.approx(slope**2)
