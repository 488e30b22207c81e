"""What the two papers' measures say about one candidate, and how far to trust them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from fisherscope.core.findings import Identifiability, Mean, Sampling
from fisherscope.core.phrases import listed, quoted
from fisherscope.core.seeds import MEASURED_ROWS, generator
from fisherscope.execution.blas import threads_for
from fisherscope.execution.progress import track
from fisherscope.selection.comparison.decision import standard_error
from fisherscope.selection.comparison.trial import Trial
from fisherscope.selection.data.folds import Folds
from fisherscope.selection.data.hazards import separated_classes
from fisherscope.selection.data.targets import Target
from fisherscope.selection.fitting.likelihoods import CategoricalLikelihood, Likelihood
from fisherscope.selection.measures import predictive, sampling
from fisherscope.selection.measures.capacity import Capacity, measure_capacity
from fisherscope.selection.measures.identifiability import identify
from fisherscope.selection.measures.posterior import WeightPosterior, laplace
from fisherscope.selection.preparation import Options

# Each fold's posterior costs d³, so a large model is checked on fewer folds.
_LARGE_MODEL, _LARGE_MODEL_ROWS = 1_000, 300
# The Laplace predictive is clearly worse beyond this many nats a row, and two standard errors.
_WORSE = 0.02
_EXACT_FIT = 1e-9
_OVERDISPERSED = 1.5
_CHANCE = 1e-3
# A network's chains only explore one fit's surroundings, and so are never more than rough.
_LARGEST_R_HAT = {"rough": 1.5, "reliable": 1.1}
_MOST_DIVERGENCES = 0.05


class Verdict(NamedTuple):
    reliability: str
    doubts: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Explanation:
    """One candidate's measures, in the units of the standardised target.

    Attributes:
        draws: Of θ, shape (chains, draws, d), if the Laplace posterior was not to be trusted.
        predictive_noise: The variance of a new number about its prediction's mean.
        dispersion: How many times as much as Poisson counts the counts vary, if clearly more.
    """

    capacity: Capacity
    posterior: WeightPosterior
    draws: np.ndarray | None
    sampling: Sampling
    predictive_noise: float
    dispersion: float
    delta_error: Mean
    laplace_loss_increase: Mean
    identifiability: Identifiability | None
    separated: tuple[str, ...]
    error_verdict: Verdict
    forecast_verdict: Verdict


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


def explain(trial: Trial, target: Target, folds: Folds, options: Options) -> Explanation:
    problem, fits, likelihood = trial.problem, trial.fits, target.likelihood
    increase = _laplace_loss_increase(trial, folds, options.seed)
    posterior = laplace(problem, fits.thetas[-1], fits.penalties[-1], fits.trains[-1])
    outputs = problem.architecture.predict(posterior.theta, problem.features)
    capacity = measure_capacity(posterior, trial.parameters)

    separated = []
    if isinstance(likelihood, CategoricalLikelihood) and trial.candidate.kind != "baseline":
        separated = separated_classes(likelihood.log_probabilities(outputs), target)
    shape = []
    if separated:
        which = (
            "every class" if len(separated) == len(target.classes) else listed(separated, most=3)
        )
        shape.append(f"the fit (nearly) separates {which} from the rest")
    if increase.value > max(_WORSE, 2 * increase.standard_error):
        shape.append("the Laplace predictive cross-validates clearly worse than the fit")
    scarce = _scarcity(trial, posterior)
    dispersion, inflation = _dispersion(trial, outputs, capacity.gamma), _dependence(trial, folds)
    noise = [f"the counts vary {dispersion:.3g} times as much as Poisson counts do"] * (
        dispersion > 1
    )
    if inflation:
        noise.append(f"related rows err together, as if there were {inflation:,.0f} times fewer")

    usual = "rough" if trial.candidate.hidden else "reliable"
    # For a linear model of numbers, Laplace's posterior is the true one.
    is_exact = likelihood.name == "gaussian" and (
        problem.architecture.is_linear or posterior.noise < _EXACT_FIT
    )
    error, chains = _delta_error(posterior, outputs, options, sample=bool(shape) and not is_exact)
    doubts = shape if chains is None else _chain_doubts(chains, usual)
    doubts = [
        *doubts,
        *scarce,
        *["the posterior is too wide to integrate"] * math.isinf(error.value),
    ]
    is_imprecise = chains is not None and chains.scatter > 2 * sampling.PRECISION * error.value

    identifiability = None
    if trial.candidate.kind in ("linear", "formula"):
        related = (
            quoted(options.group)
            if options.group is not None
            else "equal rows"
            if inflation
            else None
        )
        with threads_for(len(posterior.theta)):
            identifiability = identify(
                posterior,
                trial.design,
                target,
                folds,
                tolerance=options.half_width,
                clustered_by=related,
                doubts=(*shape[: bool(separated)], *scarce),
            )
    # In-sample residuals flatter a network, and know nothing of a new group or a later time.
    spread = posterior.noise
    if likelihood.name == "gaussian" and (inflation or trial.candidate.hidden):
        spread = max(spread, trial.score - spread * capacity.gamma / len(problem.y))
    return Explanation(
        capacity=capacity,
        posterior=_for_predictions(posterior, is_needed=chains is None),
        draws=None if chains is None else chains.thetas,
        sampling=Sampling() if chains is None else chains.record,
        predictive_noise=spread,
        dispersion=dispersion,
        delta_error=error,
        laplace_loss_increase=increase,
        identifiability=identifiability,
        separated=tuple(separated),
        error_verdict=_verdict([*doubts, *noise], "rough" if is_imprecise else usual),
        forecast_verdict=_verdict([*shape, *scarce, *noise], usual),
    )


def _verdict(doubts: list[str], usual: str) -> Verdict:
    return Verdict("unreliable" if doubts else usual, tuple(doubts))


def _for_predictions(posterior: WeightPosterior, *, is_needed: bool) -> WeightPosterior:
    """Drop the large matrices that a report need not keep."""
    lean = replace(posterior, information=np.empty((0, 0)))
    return lean if is_needed else replace(lean, covariance=lean.information, spanning=None)


def _delta_error(
    posterior: WeightPosterior, outputs: np.ndarray, options: Options, *, sample: bool
) -> tuple[Mean, sampling.SampledError | None]:
    problem, delta, seed = posterior.problem, options.delta, options.seed
    rows = sampled_rows(len(problem.y), problem.likelihood, seed)
    if not sample:
        # The baseline's rows are all alike.
        some = rows if problem.features.shape[1] else rows[:1]
        covariances = posterior.output_covariances(some)
        errors, scatter = predictive.delta_errors(
            problem.likelihood, outputs[:, some], covariances, posterior.noise, delta, seed
        )
        if np.isfinite(errors).all() or problem.likelihood.name == "gaussian":
            return sample_mean(np.resize(errors, len(rows)), len(problem.y), scatter), None
    chains = sampling.sample(posterior, rows, delta, seed)
    return sample_mean(chains.errors, len(problem.y), chains.scatter), chains


def _chain_doubts(chains: sampling.SampledError, usual: str) -> list[str]:
    doubts = []
    if chains.r_hat > _LARGEST_R_HAT[usual]:
        doubts.append("the sampler's chains disagree")
    if chains.divergences > _MOST_DIVERGENCES:
        doubts.append("the sampler's trajectories often diverge")
    return doubts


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


def _scarcity(trial: Trial, posterior: WeightPosterior) -> list[str]:
    doubts = []
    if len(trial.design.names) >= len(trial.problem.y):
        doubts.append("there are no more rows than columns")
    if trial.problem.likelihood.name == "gaussian" and posterior.noise < _EXACT_FIT:
        doubts.append("the fit is exact, so there is no noise to measure errors by")
    return doubts


def _dispersion(trial: Trial, outputs: np.ndarray, gamma: float) -> float:
    """Return how many times as much as Poisson counts the counts vary, or 1 unless clearly more."""
    y = trial.problem.y
    if trial.problem.likelihood.name != "poisson":
        return 1.0
    rates, spare = np.exp(outputs[0]).clip(1e-100), max(len(y) - gamma, 1)
    dispersion = float(((y - rates) ** 2 / rates).sum() / spare)
    return dispersion if dispersion > max(_OVERDISPERSED, 1 + 3 * math.sqrt(2 / spare)) else 1.0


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
