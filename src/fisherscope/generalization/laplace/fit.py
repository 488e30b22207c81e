"""The covariance of a fit, by whichever side is the smaller, and the noise that goes with it."""

from functools import cached_property

import numpy as np
from scipy import optimize
from torch import Tensor

from fisherscope.core.errors import InputError, TooLargeError, UnsupportedError
from fisherscope.execution.memory import require_memory
from fisherscope.families import Family, Gaussian
from fisherscope.families.glm import PowerVariance, split_weights
from fisherscope.fisher.engine import Engine
from fisherscope.generalization.laplace.covariance import LaplaceCovariance, ParameterSide
from fisherscope.generalization.laplace.gram_covariance import GramSide

_FEWER = "Choose fewer with params=, such as those of the last layer"
# Up to this many parameters their own side is quick, and it is the more accurate.
_FEW = 2000
_PLAIN_ERROR = 1e-6


class Information:
    """JᵀJ, at the noise that the engine's family has, for multiples of one prior.

    Attributes:
        warnings: About the latest covariance.
    """

    def __init__(self, engine: Engine, prior: np.ndarray) -> None:
        d, rows, most, flat = engine.d, engine.rows, engine.max_rank, int((prior == 0).sum())
        if min(d, max(rows, flat)) > most:
            cause = f"{rows:,} rows of derivatives" if rows > most else f"a flat prior on {flat:,}"
            raise TooLargeError(
                f"The model has {d:,} parameters and {cause}, and a Laplace posterior needs one of "
                f"those within max_rank={most:,}. {_FEWER}, or raise max_rank."
            )
        self._engine, self._parameter_side = engine, ParameterSide(engine)
        self.warnings: list[str] = []

    def covariance(self, prior: np.ndarray) -> LaplaceCovariance:
        """Return (JᵀJ + diag(prior))⁻¹."""
        d, rows, most = self._engine.d, self._engine.rows, self._engine.max_rank
        flat, self.warnings = int((prior == 0).sum()), []
        if max(rows, flat) <= most and (d > most or d > max(_FEW, 2 * rows, 4 * flat)):
            found = self._gram_side.covariance(prior)
            if found and found.error <= _PLAIN_ERROR:
                return found
            if found and d > most:
                self.warnings.append(
                    f"The prior is so weak beside the data that rounding may change a variance by "
                    f"{found.error:.0e} of itself. Standardise X, or raise prior_precision."
                )
                return found
            if d > most:
                raise UnsupportedError(
                    "The prior is so weak beside the data that rounding swamps it. Standardise X, "
                    f"raise prior_precision, or raise max_rank to the {d:,} parameters."
                )
        require_memory(48 * d**2, job="The Laplace posterior", remedy=f"{_FEWER}.")
        return self._parameter_side.covariance(prior)

    @cached_property
    def _gram_side(self) -> GramSide:
        return GramSide(self._engine.source)


def pearson_squares(family: Family, outputs: Tensor, y: Tensor) -> Tensor:
    """Return each observation's squared residual over its variance, for outputs (..., k)."""
    unit, means, weights = split_weights(family, outputs)
    if isinstance(unit, Gaussian):
        return weights * ((y - means) / unit.sd).square()
    if isinstance(unit, PowerVariance):
        return weights * (y - means.exp()).square() / (unit.power * means).exp() / unit.dispersion
    means, log_variances = means.chunk(2, dim=-1)
    return weights * (y - means).square() / log_variances.exp()


def with_noise(
    information: Information, prior: np.ndarray, squares: float, n: float, *, relative: bool
) -> tuple[LaplaceCovariance, float]:
    """Return Σ/s and the factor s = squares/(n - γ) on the noise variance. γ is MacKay's.

    Args:
        information: At s = 1.
        prior: Each parameter's prior precision or, if `relative`, s times it.
        squares: The sum of the squared residuals, each over its variance at s = 1.
        n: The number of observations.
        relative: See `prior`. If false, γ itself depends on s, and the two are solved together.
    """
    refusal = InputError(
        "The model fits y exactly, so y says nothing about the noise. Pass "
        "family=fs.families.Gaussian(sd=...)."
    )
    if not 0 < squares < np.inf:
        raise refusal
    relative, guess = relative or not prior.any(), squares / n
    covariance = information.covariance(prior if relative else guess * prior)
    shares = covariance.data_shares()

    def spare(ratio: float) -> float:
        return n - float((shares / (shares + ratio * (1 - shares))).sum())

    widest = 1.0 if relative else 1e12
    if spare(widest) < 1e-6 * n:
        raise refusal
    if relative:
        return covariance, squares / spare(1.0)
    noise = guess * optimize.brentq(lambda r: r * spare(r) - n, 1.0, widest, maxiter=500)
    return information.covariance(noise * prior), noise
