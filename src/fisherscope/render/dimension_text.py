"""The words and numbers that results about dimension share."""

import math

from fisherscope.core.survey import PLAIN, POINT, QUADRATURE, SMC, SOBOL, Sample, Setting
from fisherscope.render.summary import number

CLAIMS = {
    "exact": "exact",
    "bounds": "guaranteed bounds",
    "interval": "95% interval",
    "estimate": "estimate",
}
_METHODS = {
    QUADRATURE: "Gauss-Legendre quadrature",
    SOBOL: "scrambled Sobol points",
    PLAIN: "plain draws",
    SMC: "sequential Monte Carlo",
}


def size(n: float) -> str:
    """Format a number of observations."""
    return f"{n:,.0f}" if n < 1e9 and (n >= 1000 or n % 1 == 0) else f"{n:.4g}"


def ends(value: float, lower: float, upper: float) -> list[str]:
    """Format a value and its ends, rounded outward so that they claim no more than is known."""
    if lower == upper or not value:
        return [number(value), number(lower), number(upper)]
    places = 3 - math.floor(math.log10(value))
    if math.isfinite(upper):
        places = min(max(places, 1 - math.floor(math.log10(upper - lower))), places + 3)
    places = max(places, 0)
    unit = 10.0**places
    high = math.ceil(upper * unit) / unit if math.isfinite(upper) else upper
    return [f"{x:,.{places}f}" for x in (value, math.floor(lower * unit) / unit, high)]


def provenance(sample: Sample, setting: Setting) -> str:
    """Say where, on what and how the spectra were computed."""
    place = f"{'At the' if sample.method == POINT else 'Over'} {setting.domain}"
    if sample.method in _METHODS:
        place += f", by {_METHODS[sample.method]} ({setting.evaluations:,} evaluations)"
    inputs = f"{setting.inputs:,} input{'s' * (setting.inputs > 1)}" if setting.inputs else ""
    return f"{place}; {inputs or 'no inputs'}; {setting.family}. Engine: {sample.spectra.engine}."
