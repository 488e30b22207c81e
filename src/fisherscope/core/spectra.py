"""What an engine finds out about Fisher matrices, before any normalisation."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Ceilings:
    """Guaranteed upper bounds on a matrix that was too large to decompose.

    For every c ≥ 0, each draw and each bound, log det(I + cF) ≤ Σ counts·log(1 + c·values).

    Attributes:
        values: Shape (draws, bounds, terms).
        counts: The same shape; zero for padding.
    """

    values: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class Layer:
    """The diagonal block of F that belongs to one module's d parameters."""

    name: str
    d: int
    spectra: "Spectra"


@dataclass(frozen=True, eq=False)
class Spectra:
    """The eigenvalues of F at one or more parameter values, in float64.

    Attributes:
        eigenvalues: Descending, shape (draws, k), with zeros for those under the noise floor.
            With `ceilings`, each is at most the eigenvalue of F of the same rank.
        traces: The exact trace of each F, shape (draws,). Zero where F is only rounding noise.
        noise_floors: The size below which an eigenvalue could be rounding, shape (draws,).
        engine: The method that computed them.
        warnings: What a result built on them should say.
        ceilings: Upper bounds, or None if F was fully decomposed.
        layers: Each module's own block, if asked for.
    """

    eigenvalues: np.ndarray
    traces: np.ndarray
    noise_floors: np.ndarray
    engine: str
    warnings: tuple[str, ...] = ()
    ceilings: Ceilings | None = None
    layers: tuple[Layer, ...] = ()
