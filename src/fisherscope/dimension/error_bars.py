"""The log of the mean cube count over the domain, with a 95% interval where one is honest."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from fisherscope.core.spectra import QUADRATURE, SMC, Sample
from fisherscope.dimension.formula import mean_trace
from fisherscope.numerics.monte_carlo import effective_size, log_sums_by_group, student_factor

# Below this effective sample size, uneven weights say that larger ones have yet to be seen.
_ENOUGH_DRAWS = 100
FEWEST_DRAWS = 16
# The variance of the replicates' logarithms beyond which their mean is a matter of luck.
_NOISIEST = 6.0
# Replicates have a longer right tail than a log-normal, and a few that miss it are both low and
# alike. The allowance for that falls as 1/count; its size is set by benchmarks/coverage.py.
_TAIL = 12.0
# Quadrature rules that agree to the last digit still carry the rounding of their eigenvalues.
_ROUNDING = 1e-9

# A value with its lower and upper end, in nats. The upper is infinite where it is not known.
Ends = tuple[float, float, float]


@dataclass(frozen=True)
class Integrand:
    """The log cube count of each draw at one κ, and how fast its mean falls with log mean tr F."""

    sample: Sample
    resolution: float
    logs: np.ndarray
    slope: float

    def log_mean(self) -> float:
        weights = self.sample.log_weights
        return float(logsumexp(self.logs + weights) - logsumexp(weights))

    def replicate_log_means(self) -> np.ndarray:
        weights, groups = self.sample.log_weights, self.sample.replicates
        sums = log_sums_by_group(self.logs + weights, groups)
        return sums - log_sums_by_group(weights, groups)

    def trace_effects(self) -> np.ndarray:
        """Return what each replicate's own normaliser would add to its log mean."""
        return -self.slope * (self.sample.mean_traces / mean_trace(self.sample) - 1)


def error_bar(integrand: Integrand) -> Ends:
    """Return the log mean, and an interval that includes the error of the normalising trace."""
    method = integrand.sample.method
    if method == QUADRATURE:
        return _between_rules(integrand)
    if len(integrand.sample.mean_traces) == 1:
        return integrand.log_mean(), 0.0, math.inf
    if _is_covered(integrand):
        return _among_replicates(integrand)
    if _is_nearly_flat(integrand):
        sample = integrand.sample
        singly = Sample.even(method, sample.spectra, np.arange(len(sample.replicates)))
        return _among_replicates(replace(integrand, sample=singly))
    return _from_below(integrand)


def _between_rules(integrand: Integrand) -> Ends:
    """Two differences rather than one, since two rules can agree by chance."""
    means = integrand.replicate_log_means()
    value = float(means[-1])
    effects = integrand.trace_effects()
    error = np.abs(means - value + effects).max() + _ROUNDING * value
    sample = integrand.sample
    finest = sample.replicates == len(means) - 1
    # Rules that all miss a narrow peak agree on its flanks, where one node then carries the sum.
    nodes = effective_size(softmax((integrand.logs + sample.log_weights)[finest]))
    if nodes < 4 or np.ptp(sample.mean_traces) > 0.02 * sample.mean_traces[-1]:
        return value, 0.0, math.inf
    return value, value - error, value + error


def _is_covered(integrand: Integrand) -> bool:
    """Return whether the draws reach the part of the domain that carries the integral."""
    sample = integrand.sample
    weights = softmax(integrand.logs + sample.log_weights)
    if sample.method != SMC:
        return _are_even(weights) and _are_even(sample.spectra.traces)
    traces = sample.mean_traces / sample.mean_traces.mean()
    variance = max(integrand.replicate_log_means().var(ddof=1), 4 * traces.var(ddof=1))
    reached = integrand.resolution <= sample.reach or effective_size(weights) >= _ENOUGH_DRAWS
    return reached and variance <= _NOISIEST


def _is_nearly_flat(integrand: Integrand) -> bool:
    """Around a large trained model the log counts differ by a few nats in thousands.

    One draw then carries the sum, yet even the log-normal excess, which overshoots, is slight.
    """
    sample, logs = integrand.sample, integrand.logs
    uniform = sample.method != SMC and _are_even(sample.spectra.traces)
    return uniform and logs.var(ddof=1) <= 0.005 * logs.mean()


def _are_even(weights: np.ndarray) -> bool:
    enough = min(_ENOUGH_DRAWS, 0.75 * len(weights))
    return len(weights) >= FEWEST_DRAWS and effective_size(weights) >= enough


def _among_replicates(integrand: Integrand) -> Ends:
    """Cox's interval for the log of a log-normal mean, widened to hold the plain mean's too."""
    value, means = integrand.log_mean(), integrand.replicate_log_means()
    count = len(means)
    variance = (means + integrand.trace_effects()).var(ddof=1)
    skew = means.var(ddof=1)
    error = student_factor(count) * math.sqrt(variance / count + skew**2 / (2 * (count - 1)))
    error += _ROUNDING * value
    centre = float(means.mean() + skew / 2)
    tail = float(_TAIL * skew / count)
    return value, min(value, centre) - error, max(value, centre) + error + tail


def _from_below(integrand: Integrand) -> Ends:
    """A lower end needs no rare draw: Jensen's and Markov's inequalities each give one."""
    value, means = integrand.log_mean(), integrand.replicate_log_means()
    traces = integrand.sample.spectra.traces
    if integrand.sample.method != SMC and effective_size(traces) < len(traces) / 10:
        # A normaliser that is itself too low would inflate everything.
        return value, 0.0, math.inf
    effects = integrand.trace_effects()
    per_deviation = student_factor(len(means)) / math.sqrt(len(means))
    jensen = means.mean() - per_deviation * (means + effects).std(ddof=1)
    markov = value - math.log(40) - per_deviation * effects.std(ddof=1)
    return value, min(value, float(max(jensen, markov))), math.inf
