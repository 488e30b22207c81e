"""What a covariance says about the weakest directions, and about the data that are still needed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

LEVEL = 0.95
Z = float(special.ndtri((1 + LEVEL) / 2))

_LEAST_WEIGHT = 0.05


def critical_value(freedom: float) -> float:
    """Return the standard errors in a half-width, if the noise was estimated on `freedom`."""
    return Z if np.isinf(freedom) else float(special.stdtrit(freedom, (1 + LEVEL) / 2))


def rows_needed(
    rows: float, half_widths: ArrayLike, wanted: ArrayLike, least: int = 1
) -> np.ndarray:
    """Return rows·(half-width/wanted)², rounded up, but at least the `least` that a fit needs."""
    with np.errstate(over="ignore", divide="ignore"):
        return np.maximum(np.ceil(rows * np.square(np.divide(half_widths, wanted))), least)


def weakest_directions(root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal axes of the covariance root·rootᵀ, for a root of shape (d, any).

    Returns:
        Their standard errors, largest first, and the axes as rows of length 1.
    """
    axes = linalg.svd(root, full_matrices=False)[0].T
    return np.array([linalg.norm(row) for row in axes @ root]), axes


def main_weights(weights: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    """Return the weights that matter by name, with the sign that makes the first positive."""
    shown = np.flatnonzero(np.abs(weights) >= _LEAST_WEIGHT * np.abs(weights).max())
    return {names[i]: float(weights[i] * np.sign(weights[shown[0]])) for i in shown.tolist()}
