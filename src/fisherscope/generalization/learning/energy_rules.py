"""Rules (11) and (12): descent directions for q ∝ exp(-E), from samples alone.

Standard errors come from the scatter of consecutive runs of samples, so they allow for
correlation that is much shorter than a run.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

# Takes a run of samples and one coefficient for each. Returns Σ coefficient·∂E/∂w.
Pull = Callable[[slice, np.ndarray], np.ndarray]


class SampleMean(NamedTuple):
    value: np.ndarray
    variance: np.ndarray


def split_runs(count: int, runs: int) -> list[slice]:
    ends = np.linspace(0, count, min(runs, count) + 1).astype(int)
    return [slice(start, stop) for start, stop in pairwise(ends)]


def mean_gradient(pull: Pull, runs: list[slice]) -> SampleMean:
    """Return the mean of ∂E/∂w over the samples."""
    sizes = np.array([run.stop - run.start for run in runs])
    sums = np.stack([pull(run, np.ones(run.stop - run.start)) for run in runs])
    mean = sums.sum(0) / sizes.sum()
    return SampleMean(mean, _variance(sums - sizes[:, None] * mean, sizes.sum()))


def boltzmann_direction(clamped: SampleMean, free: SampleMean) -> SampleMean:
    """Return (11), -∂KL(p‖q)/∂w = ⟨∂E/∂w⟩_q - ⟨∂E/∂w⟩_p."""
    return SampleMean(free.value - clamped.value, free.variance + clamped.variance)


def reinforcement_direction(pull: Pull, runs: list[slice], rewards: np.ndarray) -> SampleMean:
    """Return (12), -∂KL(q‖p)/∂w = Cov_q(-∂E/∂w, log p + E), given log p + E at each sample.

    It is the covariance, not the plain product, that cancels both normalising constants.
    """
    count, centred = len(rewards), rewards - rewards.mean()
    sums = np.stack([pull(run, -centred[run]) for run in runs])
    totals = np.array([[centred[run].sum(), run.stop - run.start] for run in runs])
    means = np.stack([-mean_gradient(pull, runs).value, sums.sum(0) / count])
    return SampleMean(sums.sum(0) / (count - 1), _variance(sums - totals @ means, count))


def _variance(deviations: np.ndarray, count: int) -> np.ndarray:
    if len(deviations) == 1:
        return np.full(deviations.shape[1], np.inf)
    return (deviations**2).sum(0) * len(deviations) / (len(deviations) - 1) / count**2
