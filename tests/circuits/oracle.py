"""A slow Fisher matrix from any function that gives probabilities, to compare circuits with."""

import numpy as np
import torch

from fisherscope.adapters.adapted import adapt

_STEP = 2e-3


def slopes(function, theta):
    """Return a derivative for each weight by sixth-order finite differences, good to 1e-10."""
    theta = np.asarray(theta, float)

    def at(point):
        return np.asarray(function(point))

    def slope(step):
        gaps = [at(theta + k * step) - at(theta - k * step) for k in (1, 2, 3)]
        return np.tensordot([45, -9, 1], gaps, 1) / (60 * _STEP)

    return np.array([slope(step) for step in _STEP * np.eye(len(theta))])


def oracle(probabilities, theta):
    """Return Σ ∂p ∂pᵀ / p."""
    values = np.asarray(probabilities(np.asarray(theta, float)))
    found = slopes(probabilities, theta)[:, values > 1e-14]
    return found / values[values > 1e-14] @ found.T


def matrices(model, thetas, inputs=None):
    """Return a `RowModel`'s Fisher matrix at each draw."""
    rows = model.rows(torch.tensor(np.asarray(thetas, float)), inputs)
    assert rows.shape[2:] == (model.rows_per_input, model.d)
    return (rows.flatten(1, 2).mT @ rows.flatten(1, 2) / rows.shape[1]).numpy()


def fisher(model, X, theta):
    """Return the Fisher matrix of a framework's model, through its adapter."""
    adapted = adapt(model, X)
    return matrices(adapted.model, [theta], adapted.X)[0]


def assert_close(found, expected, tolerance=1e-8):
    assert abs(np.asarray(expected)).max() > 1e-3, "the comparison would be empty"
    np.testing.assert_allclose(
        found, expected, rtol=0, atol=tolerance * abs(np.asarray(expected)).max()
    )
