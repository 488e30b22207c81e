"""Posteriors and projections ask nothing about the kind of model, so circuits have them too."""

import numpy as np
import pennylane as qml
import pytest
import torch

import fisherscope as fs

X = np.linspace(-0.6, 0.6, 7)[:, None]
WEIGHTS = np.array([0.9, 1.7])


def closed_form(w, x):
    """The first qubit turns by w₀ + x and the second by w₁."""
    first, second = torch.sin((w[0] + x[:, 0]) / 2) ** 2, torch.sin(w[1] / 2) ** 2
    return torch.stack([a * b for a in (1 - first, first) for b in (1 - second, second)], -1)


@qml.qnode(qml.device("default.qubit", wires=3))
def node(inputs, weights):
    qml.RY(inputs[0], 0)
    qml.RY(weights[0], 0)
    qml.RY(weights[1], 1)
    return qml.probs(wires=[0, 1])


@qml.qnode(qml.device("default.qubit", wires=3))
def with_an_idle_qubit(inputs, weights):
    qml.RY(inputs[0] + weights[0], 0)
    qml.RY(weights[1], 1)
    return qml.probs(wires=[2, 0, 1])


def estimate(model, inputs, **options):
    posterior = fs.posteriors.Laplace(model, inputs, prior_precision=50, **options)
    return posterior, fs.delta_estimate(posterior.predict(inputs), 0.5)


def test_a_circuits_laplace_posterior_is_that_of_its_closed_form():
    posterior, found = estimate(node, (X, WEIGHTS))
    # A measured rotation carries one unit of information about its angle.
    np.testing.assert_allclose(posterior.covariance, np.eye(2) / (7 + 50), atol=1e-12)
    expected = estimate(fs.FunctionModel(closed_form, WEIGHTS), X, family="probabilities")[1]
    np.testing.assert_allclose(found.measure, expected.measure, rtol=1e-7)
    padded = estimate(with_an_idle_qubit, (X, WEIGHTS))[1]
    np.testing.assert_allclose(
        padded.measure, np.pad(expected.measure, ((0, 0), (0, 4))), atol=1e-4
    )


@pytest.mark.parametrize("params", [None, "weights[1]"])
def test_a_circuit_is_projected_on_the_weights_that_made_the_posterior(params):
    teacher = closed_form(torch.tensor(WEIGHTS), torch.tensor(X)).numpy()
    start = np.array([0.9 if params else 1.3, 1.0])
    found = fs.project(
        fs.Ensemble([teacher], draw_axis=0), node, (X, start), delta=0.5, params=params
    )
    np.testing.assert_allclose(found.parameters, WEIGHTS[1:] if params else WEIGHTS, atol=1e-5)
    np.testing.assert_allclose(found.distribution, teacher, atol=1e-5)
    assert found.converged
    assert start[1] == 1


def test_a_circuits_shots_give_a_sampled_posterior_of_the_width_that_they_are_worth():
    counts = (1000 * closed_form(torch.tensor(WEIGHTS), torch.tensor(X))).round()
    posterior = fs.posteriors.Sampled(
        node, (X, WEIGHTS), counts, prior_precision=0, tolerance=1, max_evaluations=700
    )
    np.testing.assert_allclose(posterior.mean, WEIGHTS, atol=0.004)
    np.testing.assert_allclose(posterior.covariance.diagonal(), 1 / 7000, rtol=0.3)
    assert fs.delta_estimate(posterior.predict((X, WEIGHTS)), 1).kind == "estimate"
