"""log det(I + cF) at one c from a factorisation, which takes a seventh of the eigenvalues' time."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from torch import Tensor

from fisherscope.core.seeds import GENERIC_WEIGHTS, generator
from fisherscope.execution import progress
from fisherscope.fisher.exact.decompose import noise_floors
from fisherscope.numerics.symmetric import mirrored

# The share of the value that eigenvalues under the noise floor may be able to make up.
_NEGLIGIBLE = 1e-4
_PROBES, _POWERS = 16, 4


class Factored(NamedTuple):
    """A log-determinant, with the matrix's rounding noise still in it.

    Attributes:
        resolved: The number of eigenvalues at or above 1/c, if they were counted.
        allowance: The most that eigenvalues under the noise floor make up of the value.
    """

    value: float
    resolved: int | None
    allowance: float

    @property
    def exact(self) -> bool:
        return self.allowance <= _NEGLIGIBLE * self.value


def factored(lower: Tensor, scale: float, noise: Tensor, *, count: bool) -> Factored | None:
    """Return log det(I + scale·M), or None if rounding would swamp it.

    Only the upper triangle is written to, so `lower` serves again and no copy is made.

    Args:
        lower: The lower triangle of M, on the CPU.
        scale: c.
        noise: The trace of the rounding errors' matrix.
        count: Whether to count the resolved eigenvalues, which can take twice as long again.
    """
    side, diagonal = len(lower), lower.diagonal().clone()
    # The trace stands in for the largest eigenvalue.
    floor = scale * float(noise_floors(noise, diagonal.sum(), side))
    if floor >= 1:
        return None

    def shifted(shift: float) -> np.ndarray:
        mirrored(lower).diagonal().copy_(diagonal + shift)
        # LAPACK reads by columns, so this upper triangle is its lower one.
        return lower.numpy().T

    try:
        with progress.task("Cholesky factor"):
            factor, failed = lapack.dpotrf(shifted(1 / scale), lower=1, overwrite_a=1, clean=0)
        if failed:
            return None
        value = float(np.log(scale * factor.diagonal() ** 2).sum())
        resolved = None
        if count:
            with progress.task("Counting directions"):
                every = _all_resolved(factor, scale)
                resolved = side if every else _positive_count(shifted(-1 / scale))
    finally:
        lower.diagonal().copy_(diagonal)
    return Factored(value, resolved, (side - (resolved or 0)) * math.log1p(floor))


def _all_resolved(factor: np.ndarray, scale: float) -> bool:
    """Whether (I + cM)⁻¹ is surely below ½, which a few solves can show and spare a second factor.

    ‖B‖ exceeds 8 max ‖Bω‖ over r normal vectors ω with probability under 10⁻ʳ (Halko, Martinsson
    and Tropp, Lemma 4.1). Here B is a power of twice that inverse.
    """
    probes = generator(GENERIC_WEIGHTS).standard_normal((len(factor), _PROBES))
    for _ in range(_POWERS):
        probes = 2 / scale * lapack.dpotrs(factor, probes, lower=1)[0]
        if 8 * np.linalg.norm(probes, axis=0).max() < 1:
            return True
    return False


def _positive_count(matrix: np.ndarray) -> int:
    """Count the eigenvalues that are not negative, by Sylvester's law of inertia on LDLᵀ."""
    work = int(lapack.dsytrf_lwork(len(matrix), lower=1)[0])
    factor, pivots, _ = lapack.dsytrf(matrix, lower=1, lwork=work, overwrite_a=1)
    # Bunch and Kaufman's 2 × 2 blocks each have one eigenvalue of either sign.
    return int((factor.diagonal()[pivots > 0] >= 0).sum() + (pivots < 0).sum() // 2)
