"""The δ-estimate of Gaussian outputs of known noise whose mean is Gaussian."""

import numpy as np

from fisherscope.core.errors import UnsupportedError


def mean_mass_and_errors(ratios: np.ndarray, delta: float) -> tuple[np.ndarray, np.ndarray]:
    """Return log Z and E(q̂) for Gaussian outputs with known noise, in closed form.

    The estimate has variance noise·(1 + δs), and Z = Π (1 + δs)^(-(1 - δ)/2δ).

    Args:
        ratios: s, the variance of the mean over that of the noise, shape (inputs,). With several
            outputs, the eigenvalues of that ratio, shape (inputs, outputs).
        delta: Any real number above -1/s.
    """
    ratios = ratios.reshape(len(ratios), -1)
    if delta * ratios.max(initial=0) <= -1:
        raise UnsupportedError(
            f"No estimate exists for delta={delta:g}: the mean is too uncertain. Pass a delta "
            f"above {-1 / ratios.max():.3g}."
        )
    halves = (ratios if abs(delta) < 1e-100 else np.log1p(delta * ratios) / delta).sum(axis=1) / 2
    rate = delta * (1 - delta)
    errors = halves if abs(rate) < 1e-100 else -np.expm1(-rate * halves) / rate
    return -(1 - delta) * halves, errors
