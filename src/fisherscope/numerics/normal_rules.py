"""Nodes and weights for the mean of a smooth function of a standard normal vector."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from fisherscope.core.seeds import generator


@dataclass(frozen=True, eq=False)
class NormalRule:
    """One deterministic rule, or several independent random ones whose spread is their error.

    Attributes:
        nodes: Shape (replicates, nodes, dimensions).
        weights: Positive, summing to 1, the same for each replicate. Shape (nodes,).
    """

    nodes: np.ndarray
    weights: np.ndarray


def hermite(order: int, dimensions: int = 1) -> NormalRule:
    """Return the Gauss-Hermite product rule, exact to degree 2·order - 1."""
    nodes, weights = special.roots_hermitenorm(order)
    grid = _grid(np.arange(order), dimensions)
    products = weights[grid].prod(axis=1)
    return NormalRule(nodes[grid][None], products / products.sum())


def lattice(step: float, radius: float, dimensions: int) -> NormalRule:
    """Return the trapezoid rule on a ball, which resolves features too sharp for Gauss's rule."""
    reach = math.ceil(radius / step)
    nodes = step * _grid(np.arange(-reach, reach + 1), dimensions)
    squares = np.square(nodes).sum(axis=1)
    inside = squares <= radius**2
    return NormalRule(nodes[inside][None], special.softmax(-squares[inside] / 2))


def rotated_axes(
    replicates: int,
    rotations: int,
    dimensions: int,
    seed: int,
    *,
    gentle: bool,
    by_axis: bool = False,
) -> NormalRule:
    """Return independent rules on the axes of random rotations.

    Each rotation takes its radius from its own stratum of the radius's distribution, or with
    `by_axis` each axis does, which is better for few rotations. For a `gentle`, nearly polynomial
    function, two rotations take theirs from Gauss's rule instead.
    """
    rng = generator(seed, rotations)
    if gentle:
        middle = dimensions / 2 + 1
        sides = np.array([-1, 1]) * math.sqrt(middle)
        half_squares, shares = (middle + sides)[:, None], 1 - 1 / sides
    else:
        count = rotations * (dimensions if by_axis else 1)
        strata = (np.arange(count) + rng.random((replicates, count))) / count
        strata = strata.reshape(replicates, -1, rotations).mT
        half_squares, shares = special.gammaincinv(dimensions / 2, strata), np.ones(rotations)
    axes = np.linalg.qr(rng.standard_normal((replicates, rotations, dimensions, dimensions)))[0].mT
    axes = axes * np.sqrt(2 * half_squares)[..., None]
    ends = np.concatenate([axes, -axes], axis=2)
    weights = np.repeat(shares, 2 * dimensions)
    return NormalRule(ends.reshape(replicates, -1, dimensions), weights / weights.sum())


def _grid(points: np.ndarray, dimensions: int) -> np.ndarray:
    return np.stack(np.meshgrid(*[points] * dimensions, indexing="ij"), -1).reshape(-1, dimensions)
