"""What the two papers' measures say about one candidate, and how far to trust them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from fisherscope.core.findings import Identifiability, Mean
from fisherscope.core.phrases import listed
from fisherscope.core.seeds import MEASURED_ROWS, generator
from fisherscope.execution.progress import track
from fisherscope.selection.comparison.decision import standard_error
from fisherscope.selection.comparison.trial import Trial
from fisherscope.selection.data.folds import Folds
from fisherscope.selection.data.hazards import separated_classes
from fisherscope.selection.data.targets import Target
from fisherscope.selection.fitting.likelihoods import CategoricalLikelihood, Likelihood
from fisherscope.selection.fitting.threads import threads_for
from fisherscope.selection.measures import predictive
from fisherscope.selection.measures.capacity import Capacity, measure_capacity
from fisherscope.selection.measures.identifiability import identify
from fisherscope.selection.measures.posterior import WeightPosterior, laplace

# Each fold's posterior costs d³, so a large model is checked on fewer folds.
_LARGE_MODEL, _LARGE_MODEL_ROWS = 1_000, 300
# The Laplace predictive is clearly worse beyond this many nats a row, and two standard errors.
_WORSE = 0.02
_EXACT_FIT = 1e-9
_OVERDISPERSED = 1.5
_CHANCE = 1e-3


@dataclass(frozen=True)
class Explanation:
    """`noise` is in the units of the standardised target. `doubts` make the errors unreliable."""

    capacity: Capacity
    noise: float
    delta_error: Mean
    laplace_loss_increase: Mean
    identifiability: Identifiability | None
    separated: tuple[str, ...]
    doubts: tuple[str, ...]


def sample_size(likelihood: Likelihood) -> int:
    """Return the most rows to integrate over. A row's cost grows with the classes squared."""
    return min(2_000, max(50, 200_000 // likelihood.outputs**2))


def sampled_rows(rows: int, likelihood: Likelihood, seed: int) -> np.ndarray:
    return np.sort(generator(seed, MEASURED_ROWS).permutation(rows)[: sample_size(likelihood)])


def sample_mean(values: np.ndarray, rows: int, scatter: float = 0.0) -> Mean:
    """Return the mean over `rows` rows, from a random sample whose own mean errs by `scatter`."""
    if not np.isfinite(values).all():
        return Mean(math.inf, 0.0)
    size = max(float(np.abs(values).max()), 1.0)
    error = size * (values / size).std(ddof=1) * math.sqrt(1 / len(values) - 1 / rows)
    return Mean(float((values / len(values)).sum()), math.hypot(error, scatter))


def explain(
    trial: Trial, target: Target, folds: Folds, *, delta: float, tolerance: float, seed: int
) -> Explanation:
    problem, fits = trial.problem, trial.fits
    increase = _laplace_loss_increase(trial, folds, seed)
    posterior = laplace(problem, fits.thetas[-1], fits.penalties[-1], fits.trains[-1])
    outputs = problem.architecture.predict(posterior.theta, problem.features)
    sample = sampled_rows(len(problem.y), problem.likelihood, seed)
    covariances = posterior.output_covariances(sample)
    errors, scatter = predictive.delta_errors(
        target.likelihood, outputs[:, sample], covariances, posterior.noise, delta, seed
    )
    capacity = measure_capacity(posterior, trial.parameters)

    separated = []
    if isinstance(target.likelihood, CategoricalLikelihood) and trial.candidate.kind != "baseline":
        separated = separated_classes(target.likelihood.log_probabilities(outputs), target)
    doubts = _doubts(trial, posterior, outputs, capacity.gamma)
    if increase.value > max(_WORSE, 2 * increase.standard_error):
        doubts.insert(0, "the Laplace predictive cross-validates clearly worse than the fit")
    if not np.isfinite(errors).all():
        doubts.append("the posterior is too wide to integrate")
    if inflation := _dependence(trial, folds):
        doubts.append(f"related rows err together, as if there were {inflation:,.0f} times fewer")
    if separated:
        doubts.insert(0, f"the fit (nearly) separates {listed(separated, most=3)} from the rest")

    identifiability = None
    if trial.candidate.kind in ("linear", "formula"):
        information = _without_intercept(posterior) / posterior.noise
        with threads_for(len(information)):
            identifiability = identify(information, trial.design, target.likelihood, tolerance)
    return Explanation(
        capacity=capacity,
        noise=posterior.noise,
        delta_error=sample_mean(errors, len(problem.y), scatter),
        laplace_loss_increase=increase,
        identifiability=identifiability,
        separated=tuple(separated),
        doubts=tuple(doubts),
    )


def _laplace_loss_increase(trial: Trial, folds: Folds, seed: int) -> Mean:
    problem, fits = trial.problem, trial.fits
    first = len(problem.y) - len(trial.losses)
    sample = first + sampled_rows(len(trial.losses), problem.likelihood, seed)
    is_large = problem.architecture.side(len(problem.y)) > _LARGE_MODEL
    enough = min(_LARGE_MODEL_ROWS, len(sample) / 3) if is_large else len(sample)
    gaps: list[np.ndarray] = []
    used: list[np.ndarray] = []
    for fold, block in track(enumerate(folds.tests), "Checking the posterior", len(folds.tests)):
        rows = sample[folds.blocks[sample] == block]
        if not len(rows) or sum(map(len, used)) >= enough:
            continue
        posterior = laplace(problem, fits.thetas[fold], fits.penalties[fold], fits.trains[fold])
        covariances = posterior.output_covariances(rows)
        outputs, y = trial.outputs[:, rows - first], problem.y[rows]
        losses = predictive.log_losses(
            problem.likelihood, outputs, covariances, posterior.noise, y, seed
        )
        gaps.append(losses - trial.losses[rows - first])
        used.append(rows)
    gap = np.concatenate(gaps)
    if not np.isfinite(gap).all():
        return Mean(math.inf, 0.0)
    return Mean(float(gap.mean()), standard_error(gap, folds.clusters[np.concatenate(used)]))


def _doubts(
    trial: Trial, posterior: WeightPosterior, outputs: np.ndarray, gamma: float
) -> list[str]:
    y, family, doubts = trial.problem.y, trial.problem.likelihood.name, []
    if len(trial.design.names) >= len(y):
        doubts.append("there are no more rows than columns")
    if family == "gaussian" and posterior.noise < _EXACT_FIT:
        doubts.append("the fit is exact, so there is no noise to measure errors by")
    if family == "poisson":
        rates, spare = np.exp(outputs[0]).clip(1e-100), max(len(y) - gamma, 1)
        dispersion = ((y - rates) ** 2 / rates).sum() / spare
        if dispersion > max(_OVERDISPERSED, 1 + 3 * math.sqrt(2 / spare)):
            doubts.append(f"the counts vary {dispersion:.3g} times as much as Poisson counts do")
    return doubts


def _dependence(trial: Trial, folds: Folds) -> float | None:
    """Return how many times the clusters inflate the variance of a mean residual, if clearly.

    The Fisher matrix takes rows as independent. The decision's standard errors do not.
    """
    residuals = trial.problem.likelihood.loss_and_slope(trial.outputs, trial.y)[1]
    clusters = folds.clusters[-len(trial.y) :]
    apart = np.bincount(clusters, (residuals**2).sum(axis=0))
    if not apart.any():
        return None
    inflation = sum((np.bincount(clusters, each) ** 2).sum() for each in residuals) / apart.sum()
    # Satterthwaite's degrees of freedom, as a few clusters can hold most of the error.
    freedom = 1 / ((apart / apart.sum()) ** 2).sum()
    by_chance = special.chdtri(freedom, _CHANCE) / freedom
    return inflation if inflation > max(_OVERDISPERSED, by_chance) else None


def _without_intercept(posterior: WeightPosterior) -> np.ndarray:
    """Return the Schur complement: what the rows tell about the weights alone."""
    matrix, cut = posterior.information, -posterior.problem.architecture.outputs
    across = matrix[cut:, :cut]
    return matrix[:cut, :cut] - across.T @ np.linalg.lstsq(matrix[cut:, cut:], across)[0]
