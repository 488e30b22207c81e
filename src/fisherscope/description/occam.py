"""log det(I + nF/α), the Occam term, as a function of the prior precision α."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from fisherscope.core.errors import UnsupportedError
from fisherscope.core.spectra import ROUGH_CURVE
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.exact.factor import column_lengths, triangle
from fisherscope.fisher.exact.triangle import jacobian_rows
from fisherscope.fisher.large.anytime import LogDets
from fisherscope.fisher.large.bracket import LogDet, log_det

# Up to these sizes J itself is factored, which keeps directions that JᵀJ would round away.
_ALWAYS_FACTORED, _MOST_FACTORED, _FACTORING_OPERATIONS = 200, 1000, 1e10
# In nats. The derivatives' error is reported from here.
_NEGLIGIBLE = 0.01


class Curvature(ABC):
    """nF, the Fisher matrix of the whole sample.

    Attributes:
        eigenvalues: Its non-zero ones or, unless `is_exact`, lower bounds on the largest.
        trace: Its trace.
        method: How it was computed, in words.
    """

    eigenvalues: np.ndarray
    trace: float
    is_exact: bool
    method: str
    warnings: list[str]

    @abstractmethod
    def log_dets(self, precisions: Sequence[float]) -> list[LogDet]:
        """Return log det(I + nF/α) at each α, as closely as was asked."""

    def band(self, precision: float) -> tuple[float, float]:
        """Return the ends that are known at no further cost."""
        value = float(np.log1p(self.eigenvalues / precision).sum())
        return value, value

    def root(self, precision: float) -> np.ndarray | float:
        """Return S with SSᵀ = (nF + α)⁻¹, shape (d, d), or a number that is safe in its place."""
        return 1 / math.sqrt(self.eigenvalues.max(initial=self.trace / 100) + precision)


def curvature_of(
    engine: Engine, repeats: np.ndarray, tolerance: float | None, seconds: float | None
) -> Curvature:
    """Return nF, with each input counted `repeats` times, by the route that suits its size."""
    d, even = engine.d, not np.ptp(repeats) > 1e-6 * repeats.max()
    cheap = d <= _MOST_FACTORED and engine.rows * d**2 <= _FACTORING_OPERATIONS
    if (d <= _ALWAYS_FACTORED or cheap or not even) and d <= engine.max_rank and not engine.sampled:
        return _Factored(engine, repeats)
    if not even:
        raise UnsupportedError(
            "The rows of y count different numbers of observations, which needs a model with at "
            "most max_rank parameters. Pass one row of X and one class in y for each observation."
        )
    return _Bracketed(engine, engine.observations * float(repeats.mean()), tolerance, seconds)


class _Factored(Curvature):
    is_exact, method = True, "QR of the Jacobian"

    def __init__(self, engine: Engine, repeats: np.ndarray) -> None:
        self._rows = jacobian_rows(engine.source, weights=np.sqrt(repeats)[:, None])
        self.eigenvalues = linalg.svdvals(self._rows.matrix) ** 2
        self.trace, self.warnings = float(self.eigenvalues.sum()), list(self._rows.warnings)

    def log_dets(self, precisions: Sequence[float]) -> list[LogDet]:
        return [self._log_det(precision) for precision in precisions]

    def root(self, precision: float) -> np.ndarray:
        prior = math.sqrt(precision) * np.eye(self._rows.matrix.shape[1], order="F")
        return linalg.lapack.dtrtri(triangle(self._rows.matrix, prior))[0]

    def _log_det(self, precision: float) -> LogDet:
        root = self.root(precision)
        value = -2 * float(np.log(np.abs(root.diagonal()) * math.sqrt(precision)).sum())
        # An error E in J moves it by about 2‖ES‖, and by ‖ES‖² where it is all that there is.
        blur = float(np.linalg.norm(self._rows.errors * column_lengths(root.T)))
        error = 2 * blur + blur**2
        if error <= 2 * _NEGLIGIBLE:
            return LogDet(value, value, value, "exact")
        self.warnings.append(_rounding(error))
        return LogDet(value, max(0.0, value - error), value + error, "estimate")


class _Bracketed(Curvature):
    def __init__(
        self, engine: Engine, n: float, tolerance: float | None, seconds: float | None
    ) -> None:
        self._dets = LogDets(engine, tolerance=tolerance, seconds=seconds)
        self._n, self._side = n, engine.d if engine.sampled else engine.side
        self._update()

    def log_dets(self, precisions: Sequence[float]) -> list[LogDet]:
        scales = [self._n / precision for precision in precisions]
        found = self._dets.at(scales)
        self._update()
        if ROUGH_CURVE in self.method:
            found = [det._replace(kind="estimate") for det in found]
        return list(map(self._with_noise, scales, found)) if self.is_exact else found

    def band(self, precision: float) -> tuple[float, float]:
        found = log_det(self._spectra, self._n / precision)
        return found.lower, found.upper

    def _update(self) -> None:
        """Take what the work so far has added to the guaranteed bounds."""
        self._spectra = spectra = self._dets.spectra
        self.eigenvalues = self._n * spectra.eigenvalues[0][spectra.eigenvalues[0] > 0]
        self.trace, self.is_exact = self._n * float(spectra.traces[0]), spectra.ceilings is None
        self.method, self.warnings = spectra.engine, [*spectra.warnings, *self._dets.warnings]

    def _with_noise(self, scale: float, found: LogDet) -> LogDet:
        """Allow for the eigenvalues under the noise floor, which count as zero."""
        hidden = self._side - len(self.eigenvalues)
        allowance = hidden * math.log1p(scale * self._spectra.noise_floors[0])
        if allowance <= 2 * _NEGLIGIBLE:
            return found
        self.warnings.append(_rounding(allowance))
        return LogDet(found.value, found.lower, found.upper + allowance, "estimate")


def _rounding(error: float) -> str:
    return (
        f"Under so weak a prior, the error of the derivatives could move the evidence by "
        f"{error / 2:.2g} nats. Raise prior_precision, or use a float64 model if it is not one."
    )
