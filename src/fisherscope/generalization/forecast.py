"""What n observations teach, from the spectrum of F and a Gaussian prior of precision α."""

import numpy as np
from scipy import optimize


def information_rate(eigenvalues: np.ndarray, precision: float, n: float) -> float:
    """Return G'(n) = ½ tr F(αI + nF)⁻¹, what one more observation adds.

    G(n) = ½ log det(I + nF/α) is the information gained. Its slope is the error E₀ of a
    linear-Gaussian model, and every E_δ of a regular model as n grows.
    """
    return float((eigenvalues / (precision + n * eigenvalues)).sum() / 2)


def well_determined(eigenvalues: np.ndarray, precision: float, n: float) -> float:
    """Return MacKay's γ = 2nG'(n), the number of parameters that the data set, not the prior."""
    return 2 * n * information_rate(eigenvalues, precision, n)


def regression_error(eigenvalues: np.ndarray, precision: float, n: float) -> float:
    """Return the error E₁ of a linear-Gaussian model, expected over n random inputs.

    Random inputs cover the directions unevenly, so they teach less than nF. With ε the variance
    of a prediction over that of the noise, ε = Σ λ/(α + nλ/(1 + ε)) and E₁ ≈ ½ log(1 + ε).
    """

    def surplus(error: float) -> float:
        epsilon = 2 * information_rate(eigenvalues, precision, n * np.exp(-2 * error))
        return error - np.log1p(epsilon) / 2

    # The prior's own error lies above the root, which is the only one.
    prior = np.log1p(eigenvalues.sum() / precision) / 2
    return float(optimize.brentq(surplus, 0, prior + 1, xtol=1e-300)) if prior > 0 else 0.0
