"""What a user should know before relying on a reading."""

import math
from collections.abc import Callable, Sequence

from fisherscope.core.phrases import counted, number
from fisherscope.core.spectra import DRAWS, QUADRATURE, ROUGH_CURVE, SMC, Sample, Setting
from fisherscope.dimension.formula import mean_trace
from fisherscope.dimension.reading import Reading

# Relative effects from which a warning is worth its space.
_NOISE_MATTERS = 1e-3
_GROWTH_MATTERS = 0.02

Caution = Callable[[float, Reading, Sample, Setting], str | None]


def cautions(
    sizes: Sequence[float], readings: Sequence[Reading], sample: Sample, setting: Setting
) -> list[str]:
    """Return each kind of warning once, worded for the smallest n at which it applies."""
    found = []
    ordered = sorted(zip(sizes, readings, strict=True), key=lambda pair: pair[0])
    for caution in _CAUTIONS:
        said = [(n, caution(n, reading, sample, setting)) for n, reading in ordered]
        if hits := [(n, text) for n, text in said if text]:
            n, text = hits[0]
            others = f" (and {len(hits) - 1} more)" if len(hits) > 1 else ""
            found.append(f"At n={n:g}{others}, {text}")
    return found


def _small_resolution(n: float, reading: Reading, sample: Sample, setting: Setting) -> str | None:
    if reading.resolution >= math.e:
        return None
    return (
        f"κ={reading.resolution:.3g} is small: the definition divides by log κ, so it diverges as "
        "κ falls to 1. Use a larger n, or read the resolved count."
    )


def _few_inputs(n: float, reading: Reading, sample: Sample, setting: Setting) -> str | None:
    """A mean of N random matrices with γ well-determined directions loses γ²/2N of its log det."""
    if not setting.inputs:
        return None
    loss = reading.determined**2 / (2 * setting.observations * math.log(reading.resolution))
    # The loss is slight beside log κ at a large n, where a new direction would add about 1.
    is_capped = setting.rows < setting.d and reading.resolved >= setting.rows
    if loss <= _GROWTH_MATTERS * reading.value and not is_capped:
        return None
    count = math.floor(reading.determined) if reading.lower_counts else round(reading.determined)
    directions = f"{'at least' if reading.lower_counts else 'about'} {counted(count, 'direction')}"
    s = "s" * (setting.inputs == 1)
    cap = f", and cap{s} the rank at {setting.rows:,}" if setting.rows < setting.d else ""
    return (
        f"too few inputs: {counted(setting.inputs, 'input')} determine{s} {directions}{cap}. The "
        "value holds for these inputs, but would probably still grow with more. Pass more inputs "
        "if they are a sample."
    )


def _no_signal(n: float, reading: Reading, sample: Sample, setting: Setting) -> str | None:
    """No eigenvalue of nF exceeds its trace, which bounds every standard error from below."""
    information = n * mean_trace(sample)
    if information >= 1:
        return None
    return (
        f"n·tr F is {information:.2g}, below 1: these observations teach next to nothing, and "
        f"leave a standard error of {number(information**-0.5, 2)} or more in every direction of "
        "θ. The dimension normalises F, so it does not show that. Check the noise level and the "
        "units of θ, or use fs.identify."
    )


def _noise(n: float, reading: Reading, sample: Sample, setting: Setting) -> str | None:
    if reading.noise_allowance <= _NOISE_MATTERS * reading.value:
        return None
    if ROUGH_CURVE in sample.spectra.engine:
        return None  # Its ends already allow for this.
    return (
        "eigenvalues under the noise floor count as zero; if they are real, they would add up to "
        f"{reading.noise_allowance:.3g}. Use a smaller n, or a float64 model if it is not one."
    )


def _few_draws(n: float, reading: Reading, sample: Sample, setting: Setting) -> str | None:
    size, count = reading.effective_sample_size, len(sample.log_weights)
    carried = f"the effective sample size is {size:.3g} of {count:,} draws"
    if sample.method == DRAWS and size < min(10, count / 5):
        return (
            f"a few draws carry the sum: {carried}. The value is exact for these draws, but "
            "probably low for the region that they came from. Integrate over a Box or Ball."
        )
    if not math.isinf(reading.integration_error):
        return None
    if sample.method == QUADRATURE:
        return (
            "the quadrature rules do not settle, so the error is unknown. Raise the budget; if F "
            "is unbounded at a face, shrink the box."
        )
    if sample.method == SMC:
        return (
            f"the sampler cannot vouch for an upper end ({carried}), and the value is probably "
            "low. Compute the spectrum for this n, with a larger budget if need be."
        )
    return (
        f"too few draws carry the sum ({carried}), so the value is probably low and has no upper "
        'end. Compute it for this n with method="auto" and a larger budget.'
    )


def _wide_bracket(n: float, reading: Reading, sample: Sample, setting: Setting) -> str | None:
    if sample.spectra.ceilings is None or not 2 * reading.lower < reading.upper < math.inf:
        return None
    remedy = (
        " To narrow it, call effective_dimension at the current parameters with tolerance=, raise "
        f"max_rank (now {setting.max_rank:,}; {min(setting.d, setting.rows):,} is exact), use "
        "fewer inputs, or select fewer parameters with params=."
    )
    return (
        f"the bracket from {reading.lower:,.1f} to {reading.upper:,.1f} is wider than a factor of "
        f"two, so it is uninformative.{'' if reading.shortfall else remedy}"
    )


def _missed_tolerance(n: float, reading: Reading, sample: Sample, setting: Setting) -> str | None:
    if reading.narrowed:
        return reading.shortfall
    tolerance, reached = setting.tolerance, reading.relative_half_width
    if tolerance is None or reached <= tolerance:
        return None
    how = f"the half-width is {100 * reached:.2g}%" if reached < math.inf else "one end is unknown"
    remedy = "max_rank" if reading.kind == "bounds" else "budget= or seconds="
    return f"the tolerance of {100 * tolerance:g}% was missed: {how}. Raise {remedy}."


_CAUTIONS: tuple[Caution, ...] = (
    _small_resolution,
    _no_signal,
    _few_draws,
    _missed_tolerance,
    _wide_bracket,
    _noise,
    _few_inputs,
)
