"""How much of a fit the table resolves, and what more rows would buy."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fisherscope.core.findings import Curve, Dimension, Forecast
from fisherscope.core.spectra import POINT, Sample, Spectra
from fisherscope.dimension.formula import Scale
from fisherscope.dimension.reading import Reader
from fisherscope.execution.blas import threads_for
from fisherscope.generalization import forecast
from fisherscope.selection.measures.posterior import WeightPosterior

MULTIPLES = (1, 2, 5, 10)

# The curve runs over these multiples of the table's rows, but not where κ is near 1.
_CURVE = 10 ** (np.arange(-12, 13) / 6)
_LEAST_CURVE_ROWS = 40


@dataclass(frozen=True)
class Capacity:
    dimension: Dimension
    resolved: int
    gamma: float
    curve: Curve
    forecast: tuple[Forecast, ...]


def measure_capacity(posterior: WeightPosterior, parameters: int) -> Capacity:
    """Return the measures of a fit to all rows.

    Args:
        posterior: Of that fit.
        parameters: Its d, which includes any directions that the table's columns do not span.
    """
    rows, likelihood = len(posterior.problem.y), posterior.problem.likelihood
    fisher = posterior.information / rows
    spectra = _spectra(fisher.copy())
    reader = Reader(Sample.even(POINT, spectra), parameters, rows * likelihood.outputs)
    sizes = sorted({rows, *(n for n in np.round(rows * _CURVE).tolist() if n >= _LEAST_CURVE_ROWS)})
    readings = [reader.read(Scale().resolution(n)) for n in sizes]
    here = sizes.index(rows)

    # In units of the prior's standard deviations, α is 1 for the intercept and the weights alike.
    units = posterior.precisions**-0.5
    fisher *= units
    fisher *= units[:, None]
    whitened = _spectra(fisher).eigenvalues[0]
    gammas = [forecast.well_determined(whitened, 1, n) for n in sizes]
    error = (
        forecast.regression_error if likelihood.name == "gaussian" else forecast.information_rate
    )
    errors = [error(whitened, 1, times * rows) for times in MULTIPLES]

    reading = readings[here]
    return Capacity(
        dimension=Dimension(reading.kind, reading.value, reading.lower, reading.upper),
        resolved=round(reading.resolved),
        gamma=gammas[here],
        curve=Curve(
            n=tuple(map(int, sizes)),
            effective_dimension=tuple(r.value for r in readings),
            resolved=tuple(round(r.resolved) for r in readings),
            mackay_gamma=tuple(gammas),
        ),
        forecast=tuple(
            Forecast(times, times * rows, later, errors[0] - later)
            for times, later in zip(MULTIPLES, errors, strict=True)
        ),
    )


def _spectra(matrix: np.ndarray) -> Spectra:
    """Decompose a symmetric matrix, which is overwritten."""
    trace = np.trace(matrix)
    with threads_for(len(matrix)):
        values = linalg.eigvalsh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")[::-1]
    floor = np.finfo(float).eps * np.sqrt(len(values)) * values[0]
    values = np.where(values > floor, values, 0)
    return Spectra(values[None], np.array([trace]), np.array([floor]), "exact")
