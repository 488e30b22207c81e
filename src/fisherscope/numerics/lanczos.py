"""Two-sided bounds on tr log A by Lanczos quadrature (Golub and Meurant), with their variance."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# Relative to the diagonal, an off-diagonal entry this small means that the rule is exact.
_EXHAUSTED = 1e-12
_SHIFTS = 32
# How many standard deviations of the products' rounding are allowed for.
_ROUNDING_MARGIN = 4
_SOLVER = 8 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class KrylovProjection:
    """A, as the Krylov space of one probe sees it.

    Attributes:
        matrix: Shape (steps, steps). With exact products it would be symmetric and tridiagonal.
        onward: The entry that leads from the last step out of the space.
        drifts: The size of each step's error, if there was no room to correct it, shape (steps,).
    """

    matrix: np.ndarray
    onward: float
    drifts: np.ndarray

    def affine(self, offset: float, scale: float) -> "KrylovProjection":
        """Return that of offset·I + scale·A, which has the same Krylov space."""
        matrix = scale * self.matrix + offset * np.eye(len(self.matrix))
        return KrylovProjection(matrix, scale * self.onward, scale * self.drifts)

    def first(self, steps: int) -> "KrylovProjection":
        """Return it as it was after fewer steps."""
        onward = float(self.matrix[steps, steps - 1])
        return KrylovProjection(self.matrix[:steps, :steps], onward, self.drifts[:steps])


class Lanczos:
    """The three-term recurrence, for several probes at once.

    Each vector is made orthogonal to as many earlier ones as there is room for, so that no step is
    spent on a large eigenvalue twice. What that removes would be zero with exact products, and so
    measures their error.

    Args:
        multiply: Applies a symmetric A to float64 vectors of shape (probes, d).
        signs: The probes, with entries of ±1, shape (probes, d).
        kept: How many vectors of each probe there is room for.
        dtype: The precision to keep them in, which need not exceed that of the products.
    """

    def __init__(
        self,
        multiply: Callable[[Tensor], Tensor],
        signs: Tensor,
        kept: int,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        self.probes, d = signs.shape
        self._multiply = multiply
        self._current, self._previous = signs / d**0.5, torch.zeros_like(signs)
        self._beta = signs.new_zeros(self.probes, 1)
        self._basis = signs.new_empty(self.probes, min(kept, d), d, dtype=dtype)
        self._entries: list[np.ndarray] = []
        self._strays: list[np.ndarray] = []

    @property
    def steps(self) -> int:
        return len(self._entries)

    @property
    def exhausted(self) -> bool:
        """Whether further steps would change nothing."""
        return self.steps > 0 and not self._beta.any()

    def step(self) -> None:
        current, previous = self._current, self._previous
        following = self._multiply(current).addcmul_(previous, self._beta, value=-1)
        alpha = torch.linalg.vecdot(following, current)[:, None]
        following.addcmul_(current, alpha, value=-1)
        room = self.steps < self._basis.shape[1]
        if room:
            self._basis[:, self.steps] = current
        basis = self._basis[:, : self.steps + 1]
        strays = following.to(basis.dtype)[:, None] @ basis.mT
        following -= (strays @ basis)[:, 0]
        # Past the room, the last kept vector also meets the next one's ghosts, which are no error.
        strays = strays[:, 0, : None if room else -1].double()
        drift = torch.linalg.vecdot(following, previous)[:, None].abs() * (not room)
        beta = following.norm(dim=1, keepdim=True)
        noise = torch.maximum(
            _EXHAUSTED * alpha.abs(), (strays.norm(dim=1, keepdim=True) + drift) / 8
        )
        self._beta = torch.where(beta > noise, beta, 0)
        self._previous = current
        self._current = following.mul_(torch.where(self._beta > 0, 1 / beta, 0))
        self._entries.append(torch.cat([alpha, self._beta, drift], dim=1).cpu().numpy())
        self._strays.append(strays.cpu().numpy())

    def projections(self) -> list[KrylovProjection]:
        """Return one for each probe."""
        found = []
        for probe, entries in enumerate(np.array(self._entries).transpose(1, 2, 0)):
            steps = self.steps if entries[1].all() else int(np.argmin(entries[1])) + 1
            diagonal, beside, drifts = entries[:, :steps]
            matrix = np.diag(diagonal) + np.diag(beside[:-1], 1) + np.diag(beside[:-1], -1)
            for step, strays in enumerate(self._strays[:steps]):
                matrix[: strays.shape[1], step] += strays[probe]
            found.append(KrylovProjection(matrix, float(beside[-1]), drifts))
        return found


class Floor:
    """Positive numbers that, once sorted, are at most the eigenvalues of A.

    The Radau rule puts too much weight on its fixed node, and a shift τ caps the harm. The
    logarithm's slope falls, so tr(log(A + τ) - log A) is at most its value for the floor.

    Attributes:
        shifts: The values of τ to try.
        allowances: The most that each can add.
    """

    def __init__(self, values: Tensor) -> None:
        self.d, self.least = len(values), float(values.min())
        self.shifts = np.append(0, np.geomspace(self.least / 100, float(values.max()), _SHIFTS))
        self.allowances = np.array([float((t / values).log1p_().sum()) for t in self.shifts])


@dataclass(frozen=True, eq=False)
class Rules:
    """What one probe says of tr log A.

    Attributes:
        steps: How many were of use.
        lowers: Values whose expectation lies below it, one for each shift of the floor.
        upper: One whose expectation lies above it.
        rounding: How much of the distance to each end allows for the products' errors.
        variance: A bound on that of zᵀ log(A) z, as this probe estimates it.
        freedom: The degrees of freedom of that estimate: how many eigenvalues make it up.
        slope: tr(I - A⁻¹) or more, by which log det(I + cF) grows with log c.
    """

    steps: int
    lowers: np.ndarray
    upper: float
    rounding: float
    variance: float
    freedom: float
    slope: float

    @property
    def width(self) -> float:
        return self.upper - float(self.lowers.max())


def log_rules(projection: KrylovProjection, floor: Floor) -> Rules:
    """Apply Gauss's rule, which lies above, and the Gauss-Radau rule, which lies below.

    Once the steps resolve the products' own errors, further ones do harm, and are left out.
    """
    found = [_rules(projection, floor)]
    while _blurred(found[-1], floor.d) and (steps := found[-1].steps * 7 // 8):
        found.append(_rules(projection.first(steps), floor))
    return min(found, key=lambda rules: rules.width)


def _blurred(rules: Rules, d: int) -> bool:
    return math.isinf(rules.width) or rules.rounding > max(rules.width / 8, 1e-6 * d)


def _rules(projection: KrylovProjection, floor: Floor) -> Rules:
    d, onward = floor.d, projection.onward
    # The whole symmetric part: cut to three diagonals, its errors would lose their grading.
    symmetric = (projection.matrix + projection.matrix.T) / 2
    ritz, vectors = np.linalg.eigh(symmetric)
    nodes, weights = np.maximum(ritz, floor.least), d * vectors[0] ** 2
    errors = _errors(projection, vectors) + _SOLVER * abs(ritz[-1]) * np.eye(len(ritz))
    sensitivities = np.outer(vectors[0], vectors[0]) * _log_slopes(nodes)
    rounding = d * float(np.linalg.norm(sensitivities * errors))
    upper = float(weights @ np.log(nodes))

    # One more row puts a node under the spectrum. Rounding moves that edge, and a node on the
    # wrong side of it makes nonsense of the rule.
    fixed = min(floor.least, 2 * ritz[0] - floor.least) - errors[0, 0]
    extended = np.pad(symmetric, (0, 1))
    extended[-1, -2:] = onward, fixed + onward**2 * (vectors[-1] ** 2 / (ritz - fixed)).sum()
    radau_nodes, vectors = np.linalg.eigh(extended)
    radau_weights = d * vectors[0] ** 2
    shifted = np.maximum(radau_nodes, fixed) + floor.shifts[:, None]
    logs = np.log(np.maximum(shifted, np.finfo(float).tiny))
    lowers = np.where(fixed + floor.shifts > 0, logs @ radau_weights - floor.allowances, -np.inf)
    if not onward:
        lowers[0] = upper

    # Each node stands for one eigenvalue at least, however little of it this probe holds.
    spreads = [_spread(np.log(nodes), weights, np.maximum(weights, 1))]
    if np.isfinite(lowers[best := lowers.argmax()]) and onward:
        spreads.append(_spread(logs[best], radau_weights, radau_weights))
    variance, freedom = max(spreads)
    slope = float(weights @ (1 - 1 / nodes))
    lowers = np.minimum(lowers, upper) - rounding
    return Rules(len(ritz), lowers, upper + rounding, rounding, variance, freedom, slope)


def _spread(logs: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return 2‖B‖², for B = log A less its mean, and how many eigenvalues that sum is worth."""
    squares = (logs - weights @ logs / weights.sum()) ** 2
    total, fourths = float(counts @ squares), float(counts @ squares**2)
    return 2 * total, total**2 / fourths if fourths else float(counts.sum())


def _errors(projection: KrylovProjection, vectors: np.ndarray) -> np.ndarray:
    """Return how far rounding may have moved each entry, in the basis of Ritz vectors.

    There the errors are graded: large only where the eigenvalues are, and the logarithm is flat.
    Their skew part can be seen, and their symmetric part is of its size.
    """
    errors = abs(vectors.T @ (projection.matrix - projection.matrix.T) @ vectors)
    near = np.pad(errors.diagonal(1), 1)
    np.fill_diagonal(errors, np.maximum(near[1:], near[:-1]))
    drifts = vectors**2 * projection.drifts[:, None]
    return _ROUNDING_MARGIN * np.sqrt(errors**2 + drifts.T @ drifts)


def _log_slopes(nodes: np.ndarray) -> np.ndarray:
    """Return the logarithm's divided differences, which give its derivative at a matrix."""
    ratios = nodes[:, None] / nodes
    close = abs(ratios - 1) < 1e-8
    return np.where(close, 1, np.log(ratios) / np.where(close, 1, ratios - 1)) / nodes
