"""A slow Fisher matrix from any function that gives probabilities, to compare circuits with."""

import numpy as np
import torch

from fisherscope.adapters.adapted import adapt

_STEP = 2e-3


def oracle(probabilities, theta):
    """Return Σ ∂p ∂pᵀ / p by sixth-order finite differences, good to about 1e-10."""
    theta = np.asarray(theta, float)

    def slope(direction):
        ahead = [np.asarray(probabilities(theta + k * _STEP * direction)) for k in (1, 2, 3)]
        behind = [np.asarray(probabilities(theta - k * _STEP * direction)) for k in (1, 2, 3)]
        return np.array([45, -9, 1]) @ (np.array(ahead) - behind) / (60 * _STEP)

    values = np.asarray(probabilities(theta))
    slopes = np.array([slope(direction) for direction in np.eye(len(theta))])[:, values > 1e-14]
    return slopes / values[values > 1e-14] @ slopes.T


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
