"""Tanh networks as flat parameter vectors. One with no hidden layer is a linear model."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

# The prior precision of the intercept: wide enough not to matter, yet it keeps a fit finite
# when a class is missing from its rows.
INTERCEPT_PRECISION = 0.01


@dataclass(frozen=True)
class Architecture:
    """Layer widths from the inputs to the outputs.

    A parameter vector holds each layer's weights, row-major, and then its biases, as
    `torch.nn.Linear` does. So the intercept comes last.
    """

    widths: tuple[int, ...]

    @property
    def d(self) -> int:
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(self.widths))

    @property
    def outputs(self) -> int:
        return self.widths[-1]

    @property
    def is_linear(self) -> bool:
        return len(self.widths) == 2

    def side(self, rows: int) -> int:
        """Return the side of the Fisher matrix, once a network's is cut to what `rows` can span."""
        return self.d if self.is_linear else min(self.d, (rows + 1) * self.outputs)

    def layers(self, thetas: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return views of each layer's weights (fits, out, in) and biases (fits, out)."""
        found, start = [], 0
        for fan_in, fan_out in pairwise(self.widths):
            middle = start + fan_in * fan_out
            weights = thetas[:, start:middle].reshape(len(thetas), fan_out, fan_in)
            start = middle + fan_out
            found.append((weights, thetas[:, middle:start]))
        return found

    def precisions(self, penalties: np.ndarray | float) -> np.ndarray:
        """Return each parameter's prior precision at unit noise, shape (..., d)."""
        precisions = np.multiply.outer(penalties, np.ones(self.d))
        precisions[..., -self.outputs :] = INTERCEPT_PRECISION
        return precisions

    def activations(self, thetas: np.ndarray, features: np.ndarray) -> list[np.ndarray]:
        """Return each layer's values, shape (fits, width, rows). The last are the outputs."""
        values: list[np.ndarray] = []
        for weights, biases in self.layers(thetas):
            if values:
                value = weights @ np.tanh(values[-1], out=values[-1])
            else:
                # The fits share their inputs, so one product serves them all.
                stacked = weights.reshape(biases.size, self.widths[0])
                value = (stacked @ features.T).reshape(*biases.shape, len(features))
            value += biases[:, :, None]
            values.append(value)
        return values

    def predict(self, theta: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return one fit's outputs, shape (outputs, rows)."""
        return self.activations(theta[None], features)[-1][0]

    def gradients(
        self, thetas: np.ndarray, features: np.ndarray, values: list[np.ndarray], slope: np.ndarray
    ) -> np.ndarray:
        """Carry the outputs' `slope` back to shape (fits, d). It overwrites `values`."""
        parts = []
        ones = np.ones(len(features), slope.dtype)
        for (weights, _), below in zip(self.layers(thetas)[:0:-1], values[-2::-1], strict=True):
            parts += [slope @ ones, slope @ below.transpose(0, 2, 1)]
            flipped = weights.transpose(0, 2, 1)
            # matmul is slow when the axis that it sums has length one.
            slope = flipped * slope if weights.shape[1] == 1 else flipped @ slope
            slope *= np.subtract(1, np.square(below, out=below), out=below)
        parts += [slope @ ones, slope.reshape(-1, len(features)) @ features]
        return np.concatenate([part.reshape(len(thetas), -1) for part in parts[::-1]], axis=1)
