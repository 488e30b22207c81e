"""Independent runs of sequential Monte Carlo up a fixed ladder."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from fisherscope.core.spectra import Spectra
from fisherscope.core.spectra_arrays import joined
from fisherscope.dimension.integral.ladder import Ladder
from fisherscope.dimension.integral.particles import Key, moved, resampled, scattered
from fisherscope.dimension.integral.problem import Integral


@dataclass(frozen=True)
class Climb:
    """Every particle of every rung. Within an island, Σ w·g(θ) is unbiased for the mean of g."""

    spectra: Spectra
    log_weights: np.ndarray
    islands: np.ndarray


def climb(problem: Integral, key: Key, ladder: Ladder, islands: int, size: int) -> Climb:
    """Run `islands` islands of `size` particles each."""
    particles = scattered(problem, key, islands * size)
    logs = np.zeros(islands * size)
    visited, log_means = [particles.spectra], [np.zeros(islands)]
    for index, rung in enumerate(ladder.rungs):
        higher = rung.target.of_spectra(particles.spectra)
        gains = (higher - logs).reshape(islands, size)
        log_means.append(log_means[-1] + logsumexp(gains, axis=1) - np.log(size))
        parents = resampled(problem, (*key, index), gains)
        normals = particles.normals[parents]
        particles, _ = moved(problem, (*key, index), rung, normals, higher[parents])
        logs = rung.target.of_spectra(particles.spectra)
        visited.append(particles.spectra)
    spectra = joined(visited)
    # Veach's balance heuristic shares each θ among the rungs in proportion to their densities.
    # Taking those from the pilot, not from the island itself, is what keeps the sum unbiased.
    mixture = np.zeros(len(spectra.traces))
    for rung, log_mean in zip(ladder.rungs, ladder.log_means, strict=True):
        mixture = np.logaddexp(mixture, rung.target.of_spectra(spectra) - log_mean)
    excess = np.array(log_means) - np.append(0, ladder.log_means)[:, None]
    return Climb(
        spectra,
        np.repeat(excess.ravel(), size) - mixture - np.log(size),
        np.tile(np.repeat(np.arange(islands), size), len(visited)),
    )
