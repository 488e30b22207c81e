"""Products with a fit's Jacobian J, which is formed only if it is small.

A layer's part of J is g ⊗ a: the outputs' gradient at the layer, and the layer's input.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fisherscope.execution.blas import threads_for
from fisherscope.selection.fitting.architecture import Architecture

_TILE_VALUES = 2**22


class LayerJacobian(NamedTuple):
    """One layer. Its last input is the 1 that multiplies the biases.

    Attributes:
        places: Of its parameters in θ, shape (out, in + 1).
        inputs: Shape (rows, in + 1).
        gradients: Shape (rows, outputs, out).
    """

    places: np.ndarray
    inputs: np.ndarray
    gradients: np.ndarray


def jacobian_factors(
    network: Architecture, theta: np.ndarray, features: np.ndarray
) -> list[LayerJacobian]:
    """Return the layers, from the last to the first."""
    values = network.activations(theta[None], features)
    inputs = [features, *(value[0].T for value in values[:-1])]
    layers = network.layers(np.stack([theta, np.arange(network.d)]))
    gradients = np.tile(np.eye(network.outputs), (len(features), 1, 1))
    factors = []
    for (weights, biases), below in zip(layers[::-1], inputs[::-1], strict=True):
        places = np.column_stack([weights[1], biases[1]]).astype(int)
        factors.append(
            LayerJacobian(places, np.column_stack([below, np.ones(len(below))]), gradients)
        )
        if below is not features:
            gradients = gradients @ weights[0] * (1 - below**2)[:, None, :]
    return factors


def dense_jacobian(factors: list[LayerJacobian]) -> np.ndarray:
    """Return J, shape (rows, outputs, d)."""
    jacobian = np.empty((*factors[0].gradients.shape[:2], sum(f.places.size for f in factors)))
    for places, inputs, gradients in factors:
        jacobian[:, :, places] = gradients[..., None] * inputs[:, None, None, :]
    return jacobian


def output_covariances(factors: list[LayerJacobian], covariance: np.ndarray) -> np.ndarray:
    """Return JΣJᵀ for each row, shape (rows, outputs, outputs).

    Contracting Σ with the inputs first costs d² a row, however many outputs there are.
    """
    total = np.zeros_like(factors[0].gradients)
    for index, left in enumerate(factors):
        for right in factors[: index + 1]:
            block = covariance[np.ix_(left.places.T.ravel(), right.places.ravel())]
            block = block.reshape(left.inputs.shape[1], -1)
            step = max(16, _TILE_VALUES // block.shape[1])
            for rows in (slice(at, at + step) for at in range(0, len(total), step)):
                half = left.inputs[rows] @ block
                half = half.reshape(len(half), -1, right.inputs.shape[1])
                units = (half @ right.inputs[rows, :, None]).reshape(
                    len(half), len(left.places), -1
                )
                part = left.gradients[rows] @ units @ right.gradients[rows].mT
                total[rows] += part if left is right else part + part.mT
    return (total + total.mT) / 2


def weight_products(left: list[LayerJacobian], right: list[LayerJacobian]) -> np.ndarray:
    """Return JJᵀ between two sets of rows, less the intercept: (rows, outputs, rows, outputs)."""
    total = np.zeros(left[0].gradients.shape[:2] + right[0].gradients.shape[:2])
    for depth, (one, other) in enumerate(zip(left, right, strict=True)):
        inputs = slice(None if depth else -1)
        flat = [layer.gradients.reshape(-1, len(layer.places)) for layer in (one, other)]
        products = one.inputs[:, inputs] @ other.inputs[:, inputs].T
        total += (flat[0] @ flat[1].T).reshape(total.shape) * products[:, None, :, None]
    return total


def spanning_jacobian(factors: list[LayerJacobian]) -> np.ndarray:
    """Return J in an orthonormal basis of the weights that it spans, with the intercept last.

    Any root of the Gram matrix JJᵀ is that. A prior that treats all weights alike is the same in
    this basis, so every prediction and every eigenvalue above zero is too.

    Returns:
        Shape (rows, outputs, rank + outputs).
    """
    last = factors[0]
    rows, outputs, _ = last.gradients.shape
    side = rows * outputs
    with threads_for(side):
        gram = weight_products(factors, factors)
        root, pivots, rank, _ = linalg.lapack.dpstrf(gram.reshape(side, side), lower=True)
    weights = np.tril(root)[np.argsort(pivots), :rank]
    return np.concatenate([weights.reshape(rows, outputs, rank), last.gradients], axis=2)
