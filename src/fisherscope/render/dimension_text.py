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


def at_least(value: float, is_bound: bool = True) -> str:
    """Format a number that may be only a lower bound. Such a one is marked, and rounded down."""
    if not is_bound:
        return number(value)
    unit = 10.0 ** max(0, 3 - math.floor(math.log10(value))) if value > 0 else 1
    return f"≥ {number(math.floor(round(value * unit, 6)) / unit)}"


def ends(value: float, lower: float, upper: float) -> list[str]:
    """Format a value and its ends, rounded outward so that they claim no more than is known."""
    if lower == upper or not value:
        return [number(value), number(lower), number(upper)]
    places = 3 - math.floor(math.log10(value))
    if math.isfinite(upper):
        places = min(max(places, 1 - math.floor(math.log10(upper - lower))), places + 3)
    places = max(places, 0)
    unit = 10.0**places
    low = math.floor(lower * unit) / unit
    high = math.ceil(upper * unit) / unit if math.isfinite(upper) else upper
    return [f"{x:,.{places}f}" for x in (value, low, high)]


def outward(value: float, lower: float, upper: float) -> list[str]:
    """Format a code length and its ends to three decimals, with the ends rounded outward."""
    low = math.floor(lower * 1000) / 1000 if math.isfinite(lower) else lower
    high = math.ceil(upper * 1000) / 1000 if math.isfinite(upper) else upper
    return _marked(value, lower, upper, [f"{x:,.3f}" for x in (value, low, high)])


def marked_ends(value: float, lower: float, upper: float, is_low: bool = False) -> list[str]:
    """Format as `ends` does, and mark a value that is its own lower end, or is known to be low."""
    cells = ends(value, lower, upper)
    return [at_least(value), *cells[1:]] if is_low else _marked(value, lower, upper, cells)


def _marked(value: float, lower: float, upper: float, cells: list[str]) -> list[str]:
    return [f"≥ {cells[1]}", *cells[1:]] if value == lower < upper else cells


def noise_note(trace: float | None = None) -> str:
    """Say what the dimension leaves out, and where to find it."""
    shown = "" if trace is None else f" (tr F = {number(trace, 3)})"
    return f"The dimension ignores the noise level{shown}. For standard errors, use fs.identify."


def provenance(sample: Sample, setting: Setting) -> str:
    """Say where, on what and how the spectra were computed."""
    place = f"{'At the' if sample.method == POINT else 'Over'} {setting.domain}"
    if sample.method in _METHODS:
        place += f", by {_METHODS[sample.method]} ({setting.evaluations:,} evaluations)"
    inputs = f"{setting.inputs:,} input{'s' * (setting.inputs > 1)}" if setting.inputs else ""
    return f"{place}; {inputs or 'no inputs'}; {setting.family}. Engine: {sample.spectra.engine}."
