"""What a Jacobian J determines, from J itself: forming JᵀJ would square its condition number."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

_EPS = float(np.finfo(float).eps)
# The errors are meant as bounds, but those of a solver are only estimates of bounds.
_MARGIN = 4
# However rough the derivatives, this share of a gradient along a null direction is real.
_PLAIN_LEAK = 0.1


@dataclass(frozen=True, eq=False)
class Factor:
    """The covariance (JᵀJ + prior)⁻¹ as root·rootᵀ, apart from null directions.

    Each column is divided by its own error, up to one constant that gives the most accurate
    column length 1. So units play no part, a column of rounding errors stays small, and one floor
    serves every direction.

    Attributes:
        scaled: A matrix with the singular values of the scaled J, shape (at most d, d).
        scales: What each column was divided by, shape (d,).
        noise: The error of a column of `scaled`.
        root: Shape (d, rank), in the units of θ.
        span: The directions above the floor, orthonormal in the coordinates θ·scales, shape
            (d, rank). None if there is no other.
    """

    scaled: np.ndarray
    scales: np.ndarray
    noise: float
    root: np.ndarray
    span: np.ndarray | None

    @classmethod
    def of(
        cls, matrix: np.ndarray, errors: ArrayLike = 0.0, prior_precision: ArrayLike = 0.0
    ) -> "Factor":
        """Factor J, shape (rows, d), given a bound on the length of each column's error."""
        rows, d = matrix.shape
        if rows >= d and (rows > d or np.tril(matrix, -1).any()):
            matrix = triangle(matrix)
        if np.any(prior_precision):
            matrix = _with_prior(matrix, np.sqrt(np.broadcast_to(prior_precision, d)))
        lengths = column_lengths(matrix)
        errors = np.maximum(errors, 4 * (2 + math.sqrt(rows)) * _EPS * lengths)
        noise = float((errors[lengths > 0] / lengths[lengths > 0]).min(initial=1))
        scales = np.where(errors > 0, errors / noise, 1)
        scaled, floor = matrix / scales, _floor(noise, d)
        if len(scaled) == d and np.abs(scaled.diagonal()).min() > floor:
            inverse = linalg.lapack.dtrtri(scaled)[0]
            # Large pivots can hide a null direction; the size of the inverse cannot.
            if linalg.norm(inverse.ravel("K"), check_finite=False) * floor < 1:
                return cls(scaled, scales, noise, inverse / scales[:, None], None)
        _, singular, vectors = linalg.svd(scaled, full_matrices=False)
        span = vectors[singular > floor].T
        root = span / singular[singular > floor] / scales[:, None]
        factor = cls(scaled, scales, noise, root, span if span.shape[1] < d else None)
        vars(factor)["singular"] = singular
        return factor

    def with_covariance(self, covariance: np.ndarray) -> "Factor":
        """Return the same null directions with another covariance, such as a robust one."""
        sizes = np.sqrt(covariance.diagonal().clip(0))
        sizes = np.where(sizes > 0, sizes, 1)
        values, vectors = linalg.eigh(covariance / sizes / sizes[:, None])
        root = vectors * np.sqrt(values.clip(0)) * sizes[:, None]
        return replace(self, root=root[:, self.d - self.rank :])

    @property
    def d(self) -> int:
        return len(self.scales)

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    @property
    def floor(self) -> float:
        """The singular value up to which the derivatives' error could be the cause."""
        return _floor(self.noise, self.d)

    @cached_property
    def singular(self) -> np.ndarray:
        """The singular values of `scaled`, largest first."""
        return linalg.svdvals(self.scaled)

    @cached_property
    def null(self) -> np.ndarray:
        """The complement of `span`, shape (d, d - rank)."""
        if self.span is None:
            return np.empty((self.d, 0))
        return np.linalg.qr(self.span, mode="complete")[0][:, self.rank :]

    @property
    def log_det(self) -> float:
        """log det(JᵀJ + prior), which is -∞ with a null direction."""
        if self.span is not None:
            return -math.inf
        return 2 * float(np.log(np.abs(self.scaled.diagonal()) * self.scales).sum())

    @property
    def idle(self) -> np.ndarray:
        """Whether each parameter changes nothing on its own, shape (d,)."""
        return column_lengths(self.scaled) <= self.floor

    @cached_property
    def free(self) -> np.ndarray:
        """Whether each parameter moves along a null direction, shape (d,)."""
        if self.span is None:
            return np.zeros(self.d, bool)
        # This sum rounds away a small leak, so it only settles the plain cases.
        free = np.square(self.span).sum(axis=1) < 1 - 2 * _PLAIN_LEAK**2
        rest = np.flatnonzero(~free)
        units = np.zeros((len(rest), self.d))
        units[np.arange(len(rest)), rest] = 1
        free[rest] = ~self.determines(units)
        return free

    def determines(self, gradients: np.ndarray, slack: float = 1e-11) -> np.ndarray:
        """Return whether each gradient, shape (k, d), is orthogonal to the null directions.

        An error E in J turns a null vector v by J⁺Ev, so a determined quantity seems to move along
        it by up to ‖Ev‖ standard errors. `slack` is the gradients' own relative error.
        """
        if self.span is None:
            return np.ones(len(gradients), bool)
        scaled = gradients / self.scales
        sizes = column_lengths(scaled.T)
        leaks = column_lengths((scaled - scaled @ self.span @ self.span.T).T)
        allowed = self.floor / 2 * column_lengths((gradients @ self.root).T) + slack * sizes
        return leaks <= np.minimum(allowed, _PLAIN_LEAK * sizes)

    def standard_errors(
        self, gradients: np.ndarray | None = None, slack: float = 1e-11
    ) -> np.ndarray:
        """Return those of the parameters, or of quantities with these gradients, shape (k, d).

        One that moves along a null direction is infinite.
        """
        if gradients is None:
            return np.where(self.free, np.inf, column_lengths(self.root.T))
        errors = column_lengths((gradients @ self.root).T)
        return np.where(self.determines(gradients, slack), errors, np.inf)

    @cached_property
    def basis(self) -> np.ndarray:
        """`rank` parameters that do the work of all, rising. Early ones are preferred."""
        if self.span is None or not self.rank:
            return np.arange(self.rank)
        # The preference must not outweigh the difference between a pivot and an error.
        least = min(max(1e-4, math.sqrt(self.floor)), 0.5)
        preferred = self.span.T * np.geomspace(1, least, self.d)
        return np.sort(linalg.qr(preferred, mode="r", pivoting=True)[1][: self.rank])

    def free_directions(self, which: int | ArrayLike | None = None) -> np.ndarray:
        """Return sparse null directions in the units of θ, as rows: all, the first few, or some.

        Each raises one parameter outside `basis` by 1, and moves those in it to make up.
        """
        others = np.setdiff1d(np.arange(self.d), self.basis)
        first = which is None or isinstance(which, int)
        others = others[slice(which) if first else np.asarray(which, int)]
        directions = np.zeros((len(others), self.d))
        if self.span is not None and self.rank:
            moves = -np.linalg.solve(self.span[self.basis].T, self.span[others].T).T
            directions[:, self.basis] = moves * self.free[self.basis] * ~self.idle[others, None]
        directions[np.arange(len(others)), others] = 1
        return directions / self.scales * self.scales[others, None]


def column_lengths(matrix: np.ndarray) -> np.ndarray:
    """Return each column's Euclidean length, even where its square would leave float64."""
    sizes = np.maximum(matrix.max(axis=0, initial=0), -matrix.min(axis=0, initial=0))
    return sizes * np.linalg.norm(matrix / np.where(sizes > 0, sizes, 1), axis=0)


def triangle(rows: np.ndarray, above: np.ndarray | None = None, *, diagonal: int = 0) -> np.ndarray:
    """Return the upper triangle R, shape (d, d), with RᵀR = aboveᵀ·above + rowsᵀ·rows.

    Args:
        rows: Shape (any, d).
        above: An upper triangle, which is overwritten.
        diagonal: How many of the last rows are known to be upper triangular.
    """
    d = rows.shape[1]
    above = np.zeros((d, d), order="F") if above is None else above
    return linalg.lapack.dtpqrt(diagonal, min(d, 48), above, rows, overwrite_a=True)[0]


def _with_prior(matrix: np.ndarray, roots: np.ndarray) -> np.ndarray:
    d = len(roots)
    return triangle(matrix, np.diag(roots).T, diagonal=d if len(matrix) == d else 0)


def _floor(noise: float, d: int) -> float:
    # By Weyl's inequality no singular value moves by more than ‖E‖, which is at most noise·√d.
    return noise * max(_MARGIN, math.sqrt(d))
