"""Nodes and weights for the mean of a smooth function of a standard normal vector."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from fisherscope.core.seeds import generator

REPLICATES = 8


@dataclass(frozen=True, eq=False)
class Rule:
    """One deterministic rule, or several independent random ones whose spread is their error.

    Attributes:
        nodes: Shape (replicates, nodes, dimensions).
        weights: Positive, summing to 1, the same for each replicate. Shape (nodes,).
    """

    nodes: np.ndarray
    weights: np.ndarray


def hermite(order: int, dimensions: int = 1) -> Rule:
    """Return the Gauss-Hermite product rule, exact to degree 2·order - 1."""
    nodes, weights = special.roots_hermitenorm(order)
    grid = _grid(np.arange(order), dimensions)
    products = weights[grid].prod(axis=1)
    return Rule(nodes[grid][None], products / products.sum())


def lattice(step: float, radius: float, dimensions: int) -> Rule:
    """Return the trapezoid rule on a ball, which resolves features too sharp for Gauss's rule."""
    reach = math.ceil(radius / step)
    nodes = step * _grid(np.arange(-reach, reach + 1), dimensions)
    squares = np.square(nodes).sum(axis=1)
    inside = squares <= radius**2
    return Rule(nodes[inside][None], special.softmax(-squares[inside] / 2))


def rotated_axes(rotations: int, dimensions: int, seed: int) -> Rule:
    """Return random rules on the axes of random rotations, each exact to degree 3.

    Two rotations take their radii from Gauss's rule, which suits a nearly polynomial function.
    More take one from each stratum of the radius's distribution.
    """
    replicates = []
    for replicate in range(REPLICATES):
        rng = generator(seed, rotations, replicate)
        if rotations == 2:
            middle = dimensions / 2 + 1
            sides = np.array([-1, 1]) * math.sqrt(middle)
            halves, shares = middle + sides, 1 - 1 / sides
        else:
            strata = (np.arange(rotations) + rng.random(rotations)) / rotations
            halves, shares = special.gammaincinv(dimensions / 2, strata), np.ones(rotations)
            halves *= dimensions / 2 / halves.mean()
        axes = np.linalg.qr(rng.standard_normal((rotations, dimensions, dimensions)))[0].mT
        ends = np.concatenate([axes, -axes], axis=1) * np.sqrt(2 * halves)[:, None, None]
        replicates.append(ends.reshape(-1, dimensions))
    weights = np.repeat(shares, 2 * dimensions)
    return Rule(np.stack(replicates), weights / weights.sum())


def _grid(points: np.ndarray, dimensions: int) -> np.ndarray:
    return np.stack(np.meshgrid(*[points] * dimensions, indexing="ij"), -1).reshape(-1, dimensions)
