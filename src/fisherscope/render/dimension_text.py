"""The words and numbers that results about dimension share."""

import math

from fisherscope.core.phrases import number
from fisherscope.core.spectra import PLAIN, POINT, QUADRATURE, SMC, SOBOL, Sample, Setting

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


def outward(value: float, lower: float, upper: float) -> list[str]:
    """Format a code length and its ends to three decimals, with the ends rounded outward."""
    low = math.floor(lower * 1000) / 1000 if math.isfinite(lower) else lower
    high = math.ceil(upper * 1000) / 1000 if math.isfinite(upper) else upper
    return [f"{x:,.3f}" for x in (value, low, high)]


def provenance(sample: Sample, setting: Setting) -> str:
    """Say where, on what and how the spectra were computed."""
    place = f"{'At the' if sample.method == POINT else 'Over'} {setting.domain}"
    if sample.method in _METHODS:
        place += f", by {_METHODS[sample.method]} ({setting.evaluations:,} evaluations)"
    inputs = f"{setting.inputs:,} input{'s' * (setting.inputs > 1)}" if setting.inputs else ""
    return f"{place}; {inputs or 'no inputs'}; {setting.family}. Engine: {sample.spectra.engine}."
