"""The δ-estimate of class probabilities whose logits are Gaussian.

No closed form exists. Inputs are grouped by how widely their logits spread, and each group gets
the cheapest quadrature that is good to seven digits, or seeded draws if that is too dear.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg, special
from torch import Tensor

from fisherscope.core.errors import UnsupportedError
from fisherscope.divergences.measures import measure_divergence
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import Advance, task
from fisherscope.numerics import normal_rules
from fisherscope.numerics.normal_rules import NormalRule
from fisherscope.numerics.powers import log_power_mean

_TOLERANCE = 1e-9
# Probabilities evaluated for one group of inputs, beyond which draws replace quadrature. The draws
# of all groups together aim at as many.
_BUDGET = 3e7
_TILE = 2**17


@dataclass(frozen=True, eq=False)
class ClassEstimate:
    """The δ-estimate at each input.

    Attributes:
        log_measure: log p̂, unnormalised, shape (inputs, classes).
        errors: E(q̂), the error of the normalised estimate, shape (inputs,).
        standard_error: Of the mean of `errors`, from the draws; 0 without them.
        replicates: The same from each independent set of draws, on a new first axis, or None if
            quadrature served every input.
    """

    log_measure: np.ndarray
    errors: np.ndarray
    standard_error: float = 0.0
    replicates: "ClassEstimate | None" = None

    @property
    def log_probabilities(self) -> np.ndarray:
        """log q̂. At δ = 1 this is the posterior predictive distribution."""
        return special.log_softmax(self.log_measure, axis=-1)


def class_estimate(
    means: np.ndarray, covariances: np.ndarray, delta: float, *, seed: int = 0, replicates: int = 8
) -> ClassEstimate:
    """Return the δ-estimate and its error under softmax(N(means, covariances)).

    Args:
        means: Logits, shape (inputs, classes). A Bernoulli logit η is the pair (0, η).
        covariances: Of the logits, shape (inputs, classes, classes). They may be singular.
        delta: Any real number.
        seed: For the draws, which only many classes or very wide posteriors need.
        replicates: How many independent sets of draws to make.
    """
    inputs = len(means)
    roots, spreads = _roots_and_spreads(covariances)
    # Spreads within a factor √2 share a rule.
    grades = np.ceil(2 * np.log2(np.maximum(spreads, 1e-3)))
    log_measure, errors, sampled = np.empty(means.shape), np.empty(inputs), []
    with task("Laplace posterior", inputs) as advance:
        for grade in np.unique(grades):
            rows = np.flatnonzero(grades == grade)
            rule = _rule(2 ** (grade / 2), means[rows], delta, seed, replicates, inputs)
            if len(rule.nodes) > 1:
                size = 32 * replicates * means.size
                require_memory(size, job="The posterior's draws", remedy="Pass fewer inputs.")
            logs, own_errors = _integrate(means[rows], roots[rows], rule, delta, advance)
            if len(logs) == 1:
                log_measure[rows], errors[rows] = logs[0].numpy(), own_errors[0].numpy()
            else:
                log_measure[rows], errors[rows] = _pool(logs, own_errors, delta)
                sampled.append((rows, logs.numpy(), own_errors.numpy()))
    if not sampled:
        return ClassEstimate(log_measure, errors)
    each = ClassEstimate(np.tile(log_measure, (replicates, 1, 1)), np.tile(errors, (replicates, 1)))
    for rows, found_logs, found_errors in sampled:
        each.log_measure[:, rows], each.errors[:, rows] = found_logs, found_errors
    standard_error = float(each.errors.mean(axis=1).std(ddof=1)) / math.sqrt(replicates)
    return ClassEstimate(log_measure, errors, standard_error, each)


def _roots_and_spreads(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return C - 1 directions that matter to the softmax, and the widest logit difference's sd."""
    contrasts = linalg.helmert(covariances.shape[-1]).T
    reduced = contrasts.T @ covariances @ contrasts
    if reduced.shape[-1] == 1:
        root = np.sqrt(np.maximum(reduced, 0))
    else:
        root, failed = (part.numpy() for part in torch.linalg.cholesky_ex(torch.tensor(reduced)))
        values, vectors = np.linalg.eigh(reduced[failed > 0])
        root[failed > 0] = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    differences = variances[:, :, None] + variances[:, None, :] - 2 * covariances
    return contrasts @ root, np.sqrt(np.maximum(differences.max(axis=(1, 2)), 0))


def _rule(
    spread: float, means: np.ndarray, delta: float, seed: int, replicates: int, all_inputs: int
) -> NormalRule:
    dimensions = means.shape[1] - 1
    affordable = _BUDGET / means.size
    # The softmax has poles a distance π off the real axis, and a large power sharpens it.
    sharpness = spread * max(1, abs(delta))
    order = next((n for n in range(2, 16) if _hermite_error(n, sharpness) < _TOLERANCE), None)
    if order is not None:
        if dimensions * math.log(order) <= math.log(max(affordable, 32 * dimensions)):
            return normal_rules.hermite(order, dimensions)
    else:
        # The mean of a small probability's power comes from this far out in the tail.
        tilt = abs(delta) * spread
        if delta > 0:
            tilt = min(tilt, 2 * np.ptp(means, axis=1).max() / spread, 30)
        step, radius = min(0.8, 0.8 / spread / math.sqrt(max(1, abs(delta)))), 7 + tilt
        nodes = dimensions * math.log(2 * radius / step)
        if radius <= 37 and nodes <= math.log(min(max(affordable, 300), 2e6)):
            return normal_rules.lattice(step, radius, dimensions)
    if delta * spread < -2:
        raise UnsupportedError(
            f"With delta={delta:g} and logits this uncertain (standard deviation about "
            f"{spread:.2g}), the estimate depends on tails that cannot be integrated. Pass a "
            "delta of 0 or more."
        )
    # Gauss's radii leave a bias, which is far below the standard error only for a narrow spread.
    gentle = sharpness <= 0.5
    axes = np.clip(affordable * len(means) / all_inputs / 2, min(128 * dimensions, 2048), 16_384)
    rotations = 2 if gentle else max(1, int(axes / dimensions / replicates))
    require_memory(
        112 * replicates * rotations * dimensions**2,
        job=f"Drawing the logits of {dimensions + 1:,} classes",
        remedy="Merge rare classes.",
    )
    return normal_rules.rotated_axes(
        replicates, rotations, dimensions, seed, gentle=gentle, by_axis=rotations < dimensions
    )


def _hermite_error(order: int, sharpness: float) -> float:
    """Estimate the error of Gauss's rule, relative to the second-order term."""
    return 16 * math.factorial(order) * (min(sharpness, 9) / math.pi) ** (2 * order - 2) / 10


def _integrate(
    means: np.ndarray, roots: np.ndarray, rule: NormalRule, delta: float, advance: Advance
) -> tuple[Tensor, Tensor]:
    """Return each replicate's log p̂, (replicates, inputs, classes), and its own E(q̂)."""
    inputs, classes = means.shape
    replicates, nodes, dimensions = rule.nodes.shape
    points, weights = torch.from_numpy(rule.nodes).transpose(0, 1), torch.from_numpy(rule.weights)
    points = points.reshape(-1, dimensions)
    logs = weights.new_empty(replicates, inputs, classes)
    errors = weights.new_empty(replicates, inputs)
    step = max(1, _TILE // (len(points) * classes))
    for start in range(0, inputs, step):
        rows = slice(start, start + step)
        shifts = points @ torch.from_numpy(roots[rows]).permute(2, 1, 0).reshape(dimensions, -1)
        # Classes come before inputs, so that sums over a few classes run along whole vectors.
        logits = shifts.view(nodes, replicates, classes, -1).add_(torch.from_numpy(means[rows]).T)
        log_p = torch.log_softmax(logits, dim=2)
        log_measure = log_power_mean(log_p, weights, delta)
        logs[:, rows] = log_measure.mT
        errors[:, rows] = _errors(log_p, weights, log_measure, delta)
        advance(logits.shape[-1])
    return logs, errors


def _errors(log_p: Tensor, weights: Tensor, log_measure: Tensor, delta: float) -> Tensor:
    log_mass = log_measure.logsumexp(1, keepdim=True)
    if delta == 1:
        gaps = (log_p - log_measure).mul_(log_p.exp())
        errors, scale = torch.tensordot(weights, gaps, 1).sum(1), 1.0
    else:
        lost = -log_mass[:, 0]
        errors = (lost if delta == 0 else -torch.expm1(-delta * lost) / delta) / (1 - delta)
        scale = abs(1 - delta)
    # Both forms are good to about 1e-16/scale. Where that is not enough, add up divergences.
    if errors.mean() * scale > 1e-7:
        return errors.clamp_(min=0)
    best = (log_measure - log_mass).mT
    return torch.tensordot(weights, measure_divergence(log_p.mT, best, delta, log=True), 1)


def _pool(logs: Tensor, own_errors: Tensor, delta: float) -> tuple[np.ndarray, np.ndarray]:
    """Return p̂ and E(q̂) of all the draws together: E(q̂) = E(q̂ᵣ) + Zᵣ^δ·D(q̂ᵣ, q̂) in each."""
    pooled = log_power_mean(logs, logs.new_full((len(logs),), 1 / len(logs)), delta)
    log_masses = logs.logsumexp(-1, keepdim=True)
    excess = measure_divergence(logs - log_masses, pooled.log_softmax(-1), delta, log=True)
    errors = own_errors + torch.exp(delta * log_masses[..., 0]) * excess
    return pooled.numpy(), errors.mean(0).numpy()
