"""The δ-estimate of a count whose log rate is Gaussian, by quadrature good to seven digits or more.

p̂(k)^δ = E[Poisson(k | λ)^δ] is integrated about its own mode, for each k. Sums over k run over
the integers up to 40 and, blended smoothly, over a logarithmic grid beyond, so a rate of a
million costs no more than a rate of ten.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from fisherscope.core.errors import UnsupportedError
from fisherscope.execution.progress import task
from fisherscope.numerics import normal_rules

_TILE = 2**16
_WIDEST = 30.0
# The integers hand over to the grid between these counts.
_BLEND_START, _BLEND_END = 4, 44


def count_log_measure(
    counts: np.ndarray, means: np.ndarray, variances: np.ndarray, delta: float
) -> np.ndarray:
    """Return log p̂(counts), broadcast. At δ = 1 this is the log posterior predictive."""
    _check(means, variances, delta)
    return _integrals(counts, means, variances, delta)[0]


def count_mass_and_errors(
    means: np.ndarray, variances: np.ndarray, delta: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return log Z and E(q̂) for each mean and variance of the log rate, shape (inputs,)."""
    _check(means, variances, delta)
    rates = np.exp(means)
    if delta == 0:
        errors = rates * np.expm1(variances / 2)
        return -errors, errors
    # `deficits` is (1 - Z)/(1 - δ). For a narrow posterior its first-order term is the more exact.
    deficits = rates * variances / 2
    log_mass = -(1 - delta) * deficits
    rows = np.flatnonzero(np.maximum(rates, 1) * variances * max(1, delta) > 1e-7)
    with task("Laplace posterior", len(rows)) as advance:
        for part, counts, weights in _count_grids(means[rows], variances[rows], delta):
            at = rows[part]
            logs, gains = _integrals(counts, means[at, None], variances[at, None], delta)
            log_mass[at] = special.logsumexp(logs, b=weights, axis=1)
            deficits[at] = (weights * np.exp(logs) * gains).sum(axis=1)
            advance(len(at))
    if delta == 1:
        return np.zeros_like(means), np.maximum(deficits, 0)
    if abs(1 - delta) < 0.01:
        log_mass = np.log1p(-(1 - delta) * deficits)
    return log_mass, np.maximum(-np.expm1(delta * log_mass) / (delta * (1 - delta)), 0)


def count_means(means: np.ndarray, variances: np.ndarray, delta: float) -> np.ndarray:
    """Return the mean of q̂ for each mean and variance of the log rate, shape (inputs,)."""
    _check(means, variances, delta)
    # Exact at δ = 0 and 1, and to first order in the variance elsewhere.
    found = np.exp(means + delta * variances / 2)
    rows = np.flatnonzero((variances > 1e-7) & (delta not in (0, 1)))
    for part, counts, weights in _count_grids(means[rows], variances[rows], delta):
        at = rows[part]
        logs = _integrals(counts, means[at, None], variances[at, None], delta)[0]
        masses = weights * np.exp(logs - logs.max(axis=1, keepdims=True))
        found[at] = np.vecdot(masses, counts) / masses.sum(axis=1)
    return found


def _count_grids(
    means: np.ndarray, variances: np.ndarray, delta: float
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield some inputs, with counts and weights (inputs, nodes) that sum p̂ over all counts."""
    reach = 7.5 * np.sqrt(delta * variances)
    low = np.exp(means - reach - max(0, 1 - delta) * variances / 2)
    high = np.exp(np.minimum(means + reach + max(0, delta - 1) * variances / 2, 600))
    first, last = low - 7.5 * np.sqrt(low), high + 7.5 * np.sqrt(high) + 12
    integers = np.where(last <= 96, last, np.where(first < _BLEND_END, _BLEND_END, 0))
    start = np.log(np.maximum(first, _BLEND_START))
    steps = 0.7 * np.sqrt(min(delta, 1) * variances + 1 / high)
    steps = np.where(integers > 0, np.minimum(steps, 0.07), steps)
    nodes = np.where(last <= 96, 0, (np.log(last) - start) / steps + 2)
    sizes = (np.ceil(integers / 4) * 4 + 1j * np.ceil(nodes / 8) * 8).ravel()
    for size in np.unique(sizes):
        whole, spaced = int(size.real), int(size.imag)
        rows = np.flatnonzero(sizes == size)
        for part in np.array_split(rows, math.ceil(len(rows) * (whole + spaced) / _TILE)):
            grid = np.exp(start[part, None] + steps[part, None] * np.arange(spaced))
            counts = np.hstack([np.tile(np.arange(whole), (len(part), 1)), grid])
            weights = np.hstack([np.ones((len(part), whole)), grid * steps[part, None]])
            if whole and spaced:
                side = np.where(np.arange(whole + spaced) < whole, -1, 1)
                weights *= special.ndtr(side * (counts - (_BLEND_START + _BLEND_END) / 2) / 2.8)
            yield part, counts, weights


def _check(means: np.ndarray, variances: np.ndarray, delta: float) -> None:
    if delta < 0:
        raise UnsupportedError(
            f"No estimate of a count exists for delta={delta:g}: a negative power of the Poisson "
            "probability has an infinite mean. Pass a delta of 0 or more."
        )
    if variances.max(initial=0) * max(1, delta) > _WIDEST**2 or np.abs(means).max(initial=0) > 200:
        raise UnsupportedError(
            f"The log rates reach {np.abs(means).max():.3g}, with standard deviations up to "
            f"{np.sqrt(variances.max()):.3g}, which no count supports. Use a stronger prior."
        )


def _log_peak(counts: np.ndarray) -> np.ndarray:
    """Return log Poisson(k | k), by Stirling's series where the plain form cancels."""
    large, small = np.maximum(counts, 50), np.minimum(counts, 50)
    inverse = 1 / large
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    plain = special.xlogy(small, small) - small - special.gammaln(small + 1)
    return np.where(counts < 50, plain, -np.log(2 * np.pi * large) / 2 - series)


def _log_pmf(counts: np.ndarray, peaks: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return the log probabilities at the rates max(k, 1)·exp(gaps)."""
    rises = np.expm1(np.minimum(gaps, 100))
    bends = rises - gaps
    if counts.max(initial=0) > 1e6:
        near = np.clip(gaps, -1e-3, 1e-3)
        series = near**2 / 2 * (1 + near / 3 * (1 + near / 4 * (1 + near / 5)))
        bends = np.where(near == gaps, series, bends)
    return np.where(counts > 0, peaks - counts * bends, -1 - rises)


def _integrals(
    counts: np.ndarray, means: np.ndarray, variances: np.ndarray, delta: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return log p̂(k) and, for δ near 1, (p̂₁(k)/p̂(k) - 1)/(1 - δ), where p̂₁ has δ = 1."""
    arrays = np.broadcast_arrays(counts, means, variances)
    counts, means, variances = (np.asarray(array, np.float64).ravel() for array in arrays)
    logs, gains = _flat_integrals(counts, means, variances, delta)
    return logs.reshape(arrays[0].shape), gains.reshape(arrays[0].shape)


def _flat_integrals(
    counts: np.ndarray, means: np.ndarray, variances: np.ndarray, delta: float
) -> tuple[np.ndarray, np.ndarray]:
    if delta == 0:
        lost = np.exp(means) * np.expm1(variances / 2)
        gaps = means - np.log(np.maximum(counts, 1))
        return _log_pmf(counts, _log_peak(counts), gaps) - lost, np.zeros_like(means)
    spreads = np.sqrt(np.maximum(variances, 1e-200))
    modes, gaps, curvatures = _modes(counts, means, spreads, delta)
    widths = spreads / np.sqrt(1 + curvatures)
    grades = np.ceil(np.log2(np.maximum(widths, 2.0**-6)))
    peaks, logs, gains = _log_peak(counts), np.empty_like(means), np.zeros_like(means)
    for grade in np.unique(grades):
        rows = np.flatnonzero(grades == grade)
        t, log_weights = _rule(2.0**grade, spreads[rows].max())
        for at in np.array_split(rows, math.ceil(len(rows) * len(t) / _TILE)):
            log_p = _log_pmf(counts[at], peaks[at], gaps[at] + widths[at] * t)
            # The prior's density over the rule's, in terms that all vanish with δ.
            z, a = modes[at], curvatures[at]
            tilt = (a / (1 + a) * t / 2 - z / np.sqrt(1 + a)) * t - (z**2 + np.log1p(a)) / 2
            centre = _log_pmf(counts[at], peaks[at], gaps[at]) - (z**2 + np.log1p(a)) / (2 * delta)
            powers = delta * (log_p - centre) + tilt
            terms = np.exp(powers + log_weights)
            if delta < 1e-3:
                rises = np.exp(log_weights) * np.expm1(np.minimum(powers, 1))
                rises = np.where(powers < 1, rises, terms - np.exp(log_weights))
                logs[at] = centre + np.log1p(rises.sum(axis=0)) / delta
            else:
                logs[at] = centre + np.log(terms.sum(axis=0)) / delta
            if abs(1 - delta) < 0.01:
                ratios = np.maximum(log_p - logs[at], -1e4)
                slopes = ratios if delta == 1 else np.expm1((1 - delta) * ratios) / (1 - delta)
                gains[at] = (terms * slopes).sum(axis=0) / terms.sum(axis=0)
    return logs, gains


def _modes(
    counts: np.ndarray, means: np.ndarray, spreads: np.ndarray, delta: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each integrand's mode as a z-score and as log(λ/max(k, 1)), and δs²λ there."""
    log_scale = math.log(delta) + 2 * np.log(spreads)
    pull, anchors = np.exp(log_scale) * counts, np.maximum(counts, 1)
    curvatures = special.wrightomega(log_scale + means + pull)
    by_rate = np.log(np.maximum(curvatures, 1)) - log_scale - means
    shifts = np.where(curvatures > 1, by_rate, pull - curvatures)
    gaps = means + shifts - np.log(anchors)
    # At huge counts the mode is closer to log k than that difference can resolve.
    relative = -shifts / np.maximum(pull, 1)
    close = (pull > 1) & (np.abs(relative) < 0.5)
    gaps = np.where(close, np.log1p(np.where(close, relative, 0)), gaps)
    return shifts / spreads, gaps, curvatures


def _rule(width: float, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and log weights, shape (nodes, 1), for an integrand this wide in log λ."""
    if width <= 2.0**-3:
        rule = normal_rules.hermite(6 if width <= 2.0**-6 else 8 if width <= 2.0**-5 else 14)
        return rule.nodes[0], np.log(rule.weights)[:, None]
    # To the left the likelihood falls only exponentially, and leaves the tail to the prior.
    step, reach = min(0.7, 0.35 / width), 7.5 + min(25 * width, 15 * spread / width)
    t = step * np.arange(-math.ceil(reach / step), math.ceil(7.5 / step) + 1)[:, None]
    return t, special.log_softmax(-(t**2) / 2, axis=0)
