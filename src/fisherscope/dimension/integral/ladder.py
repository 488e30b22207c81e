"""A small adaptive run that lays out the ladder of targets, and is then thrown away.

Adapting to the very particles that are averaged would bias them. With the ladder fixed first,
every island's estimate is unbiased, and islands are independent.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from fisherscope.core.errors import UnsupportedError
from fisherscope.dimension.blocks import block_size
from fisherscope.dimension.integral.particles import (
    HAMILTONIAN,
    REDRAW,
    TURN,
    Key,
    Move,
    Particles,
    Rung,
    draw_particles,
    move_particles,
    resample,
)
from fisherscope.dimension.integral.problem import Integral
from fisherscope.dimension.integral.targets import TemperedDensity, TracePower
from fisherscope.numerics.monte_carlo import effective_size
from fisherscope.numerics.search import last_holding

# Each step keeps this share of the effective sample size: log weights spread by about 0.5.
_KEPT = 0.8
# The moves of a rung add up to this many independent draws. With less, a lucky lineage keeps its
# lead over many rungs, and islands' estimates grow a long right tail that eight of them miss.
# Without gradients the best particles are the slowest to move, so those moves need more.
_MIXING = {TURN: 1.5, REDRAW: 1.5, HAMILTONIAN: 0.8}
_MOST_MOVES = 60
_BEST_ACCEPTANCE = {TURN: 0.3, REDRAW: 0.3, HAMILTONIAN: 0.65}
# Larger moves are nearly independent draws from the fitted Gaussian. Those drag every island to
# where that Gaussian is typical, and are well accepted there: all islands then agree, too low.
_LARGEST = {TURN: 0.45, REDRAW: 0.3, HAMILTONIAN: 0.45}
# Φ(-5) is 3e-7: particles out here are pressed against a face of the box.
_AT_A_FACE = 5.0


@dataclass(frozen=True)
class Ladder:
    """The rungs above the uniform one, and the last particles that climbed them.

    Attributes:
        log_means: A rough log normalising constant for each rung.
        variance: That of an island's log estimate, times its number of particles.
    """

    rungs: tuple[Rung, ...]
    log_means: np.ndarray
    variance: float
    top: Particles

    @property
    def cost(self) -> int:
        """Evaluations for one particle, from the bottom to the top."""
        return 1 + sum(rung.cost for rung in self.rungs)


def pilot_particles(problem: Integral) -> int:
    """Fewer than 32 would not be quicker for a model so small that a block holds that many."""
    return 32 if block_size(problem.engine, effort=4) >= 32 else 16


def lay_ladder(problem: Integral, key: Key, bottom: TemperedDensity) -> Ladder:
    """Climb from `bottom`, at level 0, to level 1."""
    particles = draw_particles(problem, key, pilot_particles(problem))
    tuner = _Tuner(problem)
    d = problem.engine.d
    rung = Rung(bottom, np.zeros(d), np.ones(d), (), needs_spectra=False)
    rungs: list[Rung] = []
    steps, variance = [], 0.0
    while rung.target.level < 1:
        here = (*key, len(rungs))
        target = _next_target(rung.target, particles)
        logs = target.of_spectra(particles.spectra)
        gains = logs - rung.target.of_spectra(particles.spectra)
        steps.append(logsumexp(gains) - math.log(len(gains)))
        centre, spread = _fitted_gaussian(particles.normals, softmax(gains), rung)
        rung = Rung(target, centre, spread, (), target.feels_noise(particles.spectra))
        parents = resample(problem, here, gains[None])
        rung, particles, mixing = tuner.tune(here, rung, particles.normals[parents], logs[parents])
        rungs.append(rung)
        variance += (len(gains) / effective_size(softmax(gains)) - 1) / math.tanh(mixing / 2)
        if isinstance(target, TracePower):
            _refuse_infinite_trace(particles)
    return Ladder(tuple(rungs), np.cumsum(steps), variance, particles)


def _next_target(target: TemperedDensity, particles: Particles) -> TemperedDensity:
    """Return the highest target, found by bisection, whose weights stay even enough."""
    base = target.of_spectra(particles.spectra)

    def is_even(level: float) -> bool:
        gains = replace(target, level=level).of_spectra(particles.spectra) - base
        return effective_size(softmax(gains)) >= _KEPT * len(gains)

    # A few particles cannot foresee what matters many powers of ten higher.
    _, high = last_holding(is_even, target.level, min(1.0, target.level + 0.25))
    return replace(target, level=high)


def _fitted_gaussian(
    normals: np.ndarray, weights: np.ndarray, previous: Rung
) -> tuple[np.ndarray, np.ndarray]:
    """Move the previous rung's Gaussian as far as so few particles can justify.

    Noise in d fitted means would cost the moves about d/particles nats of acceptance.
    """
    standard = (normals - previous.centre) / previous.spread
    mean = weights @ standard
    log_spread = np.log(np.maximum(weights @ np.square(standard - mean), 0.01)) / 2
    count = effective_size(weights) / 2
    shift = _shrunk(mean, count**-0.5)
    stretch = _shrunk(log_spread + 1 / count, (2 * count) ** -0.5)
    return previous.centre + previous.spread * shift, previous.spread * np.exp(stretch)


def _shrunk(values: np.ndarray, error: float) -> np.ndarray:
    """Keep what the coordinates share, and of the rest only what stands out from the noise."""

    def clear(part: np.ndarray, threshold: float) -> np.ndarray:
        return part * (1 - threshold**2 / np.maximum(np.square(part), threshold**2))

    common = clear(values.mean(), 1.5 * error / math.sqrt(len(values)))
    return common + clear(values - common, error * math.sqrt(2 * math.log(2 * len(values))))


class _Tuner:
    """Tries every kind of move at each rung, and keeps those that go furthest for their cost.

    Where the integrand jumps, as for ReLU nets, Hamiltonian moves are rejected or shrink until
    they lose to the gradient-free ones.
    """

    def __init__(self, problem: Integral) -> None:
        self._problem = problem
        self._sizes = dict(_LARGEST)
        # A trajectory could stray outside a constraint, where the model may be undefined.
        if problem.region.constrained or not problem.engine.differentiable:
            del self._sizes[HAMILTONIAN]

    def tune(
        self, key: Key, rung: Rung, normals: np.ndarray, logs: np.ndarray
    ) -> tuple[Rung, Particles, float]:
        """Return the rung with its moves, the moved particles, and how far the moves mix."""
        for attempt in range(4):
            trial = tuple(Move(kind, size) for kind, size in self._sizes.items())
            tried = replace(rung, moves=trial)
            particles, scores = move_particles(self._problem, (*key, attempt), tried, normals, logs)
            normals, logs = particles.normals, rung.target.of_spectra(particles.spectra)
            for move, acceptance in zip(trial, scores.acceptance, strict=True):
                change = math.exp(1.5 * (acceptance - _BEST_ACCEPTANCE[move.kind]))
                self._sizes[move.kind] = min(_LARGEST[move.kind], max(1e-4, move.size * change))
            if scores.acceptance.max() > 0.1:
                break
        # Position has slow directions that do not matter; the density can hide some that do.
        changes = np.minimum(scores.change / max(logs.var(), 1e-12), 1)
        jumps = np.maximum(np.sqrt(scores.jump * np.maximum(changes, scores.jump / 4)), 1e-6)
        speeds = jumps / [move.cost * _MIXING[move.kind] for move in trial]
        chosen = [i for i in np.argsort(-speeds) if speeds[i] >= 0.7 * speeds.max()]
        order: list[int] = []
        needed = _MIXING[trial[chosen[0]].kind]
        while jumps[order].sum() < needed and len(order) < _MOST_MOVES:
            order.append(chosen[len(order) % len(chosen)])
        rung = replace(rung, moves=tuple(trial[i] for i in order))
        # The pilot only has to keep up, for which half the mixing is enough.
        if extra := int((jumps[order].cumsum() + jumps.sum() < 0.5 * needed).sum()):
            shortened = replace(rung, moves=rung.moves[:extra])
            particles, _ = move_particles(self._problem, (*key, 4), shortened, normals, logs)
        return rung, particles, float(jumps[order].sum())


def _refuse_infinite_trace(particles: Particles) -> None:
    outside = np.abs(particles.normals) > _AT_A_FACE
    if outside.mean(axis=0).max() > 0.1:
        raise UnsupportedError(
            "The mean trace of the Fisher matrix appears to be infinite, so F cannot be "
            "normalised: it grows without bound toward the edge of the domain, as it does for a "
            "probability near 0 or 1. Shrink the domain, or use logits as parameters."
        )
