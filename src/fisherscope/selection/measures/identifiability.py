"""What the data cannot tell about a linear model, from its Fisher matrix with no prior."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import special

from fisherscope.core.findings import Coefficient, Combination, Identifiability
from fisherscope.selection.data.design import NEGLIGIBLE, DesignMatrix
from fisherscope.selection.fitting.likelihoods import CategoricalLikelihood, Likelihood

# An effect not known to within one unit (a standard deviation of the target, or a factor e in
# the odds or the rate) is unresolved.
UNRESOLVED_WIDTH = 1.0

_Z = float(special.ndtri(0.975))
_MOST_COMBINATIONS = 10
_LEAST_WEIGHT = 0.05
# Beyond this, a variance is the reciprocal of rounding error.
_LARGEST_VARIANCE = 1e9


def identify(
    information: np.ndarray, design: DesignMatrix, likelihood: Likelihood, tolerance: float
) -> Identifiability:
    """Return the unresolved combinations of columns, and the rows that each coefficient needs.

    A coefficient needs n·(1.96·se/tolerance)² rows, with se² its entry of (nF)⁻¹. Among several
    classes it is the log odds of the pair that is least well known.

    Args:
        information: The weights' nF with the intercept eliminated, shape (k·rank, k·rank).
        design: Names the columns.
        likelihood: Says what the k outputs mean.
        tolerance: The 95% half-width to reach.
    """
    rows, rank = design.features.shape
    outputs = likelihood.outputs
    values, vectors = np.linalg.eigh(information)
    root = vectors / np.sqrt(values.clip(1e-14 * values.max(initial=1.0)))
    # Named coefficients β give the weights mixing @ β, so only its row space can be estimated.
    left, singular, estimable = np.linalg.svd(design.mixing, full_matrices=False)
    root = (left / singular).T @ root.reshape(outputs, rank, outputs * rank)

    by_column = (estimable.T @ root).transpose(1, 0, 2)
    variances = _worst_variances(by_column @ by_column.transpose(0, 2, 1), likelihood)
    aliased = (estimable**2).sum(axis=0) < 1 - NEGLIGIBLE
    widths = _half_widths(np.where(aliased, np.inf, variances))
    with np.errstate(over="ignore"):
        needed = np.ceil(rows * (widths / tolerance) ** 2)
    coefficients = map(Coefficient, design.names, widths.tolist(), needed.tolist())

    # The log odds of two classes are √2 times an orthonormal contrast.
    scale = 2 / outputs if isinstance(likelihood, CategoricalLikelihood) else 1
    variances, directions = np.linalg.eigh(scale * np.tensordot(root, root, ([0, 2], [0, 2])))
    widths = _half_widths(variances.clip(0))
    weak = np.flatnonzero(widths > UNRESOLVED_WIDTH)[::-1]
    found = [(null, math.inf) for null in islice(_dependencies(design), _MOST_COMBINATIONS)]
    found += [(directions[:, i] @ estimable, widths[i]) for i in weak[:_MOST_COMBINATIONS]]
    return Identifiability(
        unresolved_count=len(design.names) - rank + len(weak),
        unresolved=tuple(_named(*item, design.names) for item in found[:_MOST_COMBINATIONS]),
        coefficients=tuple(coefficients),
    )


def _half_widths(variances: np.ndarray) -> np.ndarray:
    return np.where(variances < _LARGEST_VARIANCE, _Z * np.sqrt(variances), np.inf)


def _worst_variances(covariances: np.ndarray, likelihood: Likelihood) -> np.ndarray:
    if not isinstance(likelihood, CategoricalLikelihood):
        return covariances[:, 0, 0]
    logits = likelihood.contrasts @ covariances @ likelihood.contrasts.T
    own = logits.diagonal(axis1=1, axis2=2)
    return (own[:, :, None] + own[:, None, :] - 2 * logits).max(axis=(1, 2))


def _dependencies(design: DesignMatrix) -> Iterator[np.ndarray]:
    """Yield each column that earlier ones determine, as weights on the columns that sum to zero."""
    rank, columns = design.mixing.shape
    if rank == columns:
        return
    basis = np.zeros((rank, rank))
    free: list[int] = []
    for index, column in enumerate(design.mixing.T):
        rest = column - column @ basis.T @ basis
        rest -= rest @ basis.T @ basis
        if len(free) < rank and (size := np.linalg.norm(rest)) > 10 * NEGLIGIBLE:
            basis[len(free)] = rest / size
            free.append(index)
        else:
            weights = np.zeros(columns)
            weights[free], weights[index] = np.linalg.lstsq(design.mixing[:, free], column)[0], -1
            yield weights / np.linalg.norm(weights)


def _named(weights: np.ndarray, half_width: float, names: tuple[str, ...]) -> Combination:
    shown = np.flatnonzero(np.abs(weights) >= _LEAST_WEIGHT * np.abs(weights).max())
    weights = weights * np.sign(weights[shown[0]])
    return Combination({names[i]: float(weights[i]) for i in shown}, float(half_width))
