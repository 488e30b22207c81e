"""A fit's posterior by Hamiltonian Monte Carlo, for when Laplace's is too far from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from fisherscope.core.findings import Sampling
from fisherscope.core.seeds import CHAINS, generator
from fisherscope.execution.progress import task
from fisherscope.numerics.hamiltonian import Sampler
from fisherscope.selection.fitting.architecture import Architecture
from fisherscope.selection.fitting.likelihoods import CategoricalLikelihood, Likelihood
from fisherscope.selection.measures import predictive
from fisherscope.selection.measures.posterior import WeightPosterior

# The standard error to aim for, as a share of the δ-error.
PRECISION = 0.03

# In gradients. Short trajectories tune the step sooner, and mix as well for the same work.
_WARM_UP, _FIRST_RUN, _MOST_LEAPS = 400, 800, 12
# In multiplications. Below the first, a gradient's time is Python's, and more chains are free.
_OVERHEAD, _LONGEST_RUN = 1e6, 8e9
_MOST_CHAINS = 32
# The outputs of all the draws at all the rows, and the draws that are kept for predictions.
_MOST_VALUES, _KEPT_DRAWS = 4e6, 1_000


@dataclass(frozen=True, eq=False)
class SampledError:
    """Draws of θ, shape (chains, draws, d), and what they say of the δ-error.

    Attributes:
        errors: E(q̂) at each measured row.
        scatter: The Monte Carlo error of their mean.
        r_hat: Of the predictions: the root of their spread over all draws, over that within half
            a chain. Weights have no R-hat worth the name, since a network's are not identified.
        divergences: The share of trajectories that blew up.
        count: The draws before thinning.
    """

    thetas: np.ndarray
    errors: np.ndarray
    scatter: float
    r_hat: float
    divergences: float = 0.0
    count: int = 0

    @property
    def record(self) -> Sampling:
        return Sampling(len(self.thetas), self.count, self.r_hat, self.divergences)


def sample(posterior: WeightPosterior, rows: np.ndarray, delta: float, seed: int) -> SampledError:
    """Draw from the penalised likelihood, until the δ-error at `rows` is precise or a limit.

    A linear model's metric is Laplace's covariance. A network's linearisation holds for too short
    a way to be worth d² a step, and its chains only explore the surroundings of this fit.
    """
    problem, network = posterior.problem, posterior.problem.architecture
    work = len(problem.y) * (network.d + 15 * sum(network.widths[1:]))
    # Among separated classes, rare draws carry most of the error, and many chains find them.
    has_classes = problem.likelihood.name == "categorical"
    fewest, most = (4, _MOST_CHAINS if has_classes else 4) if network.is_linear else (2, 4)
    chains = int(np.clip(_OVERHEAD / work, fewest, most))
    # Float32 would round a long table's loss, or a count's, by more than a step changes it.
    is_small = has_classes and len(problem.y) < 1e5
    dtype = np.float32 if is_small else np.float64
    whole = replace(problem, features=problem.features.astype(dtype), edges=problem.edges[[0, -1]])
    objective = whole.objective(np.ones((chains, 1), bool), np.full(chains, posterior.penalty))
    theta, each = posterior.theta.astype(dtype), np.arange(chains)
    forward, backward = _metric(posterior, dtype)

    def density(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        advance(1)
        values, gradients = objective(theta + forward(points.astype(dtype)), each)
        return -values / posterior.noise, -backward(gradients) / posterior.noise

    def summary(points: np.ndarray) -> SampledError:
        count = int(_MOST_VALUES / (chains * len(rows) * (network.outputs + 1)))
        thetas = theta + forward(_thinned(points, max(count, 8)).astype(dtype))
        return _summary(posterior, thetas, problem.features[rows].astype(dtype), delta, seed)

    with (
        task("Sampling the posterior", None) as advance,
        np.errstate(over="ignore", invalid="ignore"),
    ):
        sampler = Sampler(
            density, (chains, network.d), generator(seed, CHAINS), most_leaps=_MOST_LEAPS
        )
        sampler.warm_up(200, _WARM_UP)
        points = sampler.draw(_FIRST_RUN // 4, _FIRST_RUN)
        found = summary(points)
        shortfall = (found.scatter / (PRECISION * found.errors.mean() + 1e-300)) ** 2
        if network.is_linear and shortfall > 1:
            more = min(_FIRST_RUN * 1.5 * shortfall, _LONGEST_RUN / (_OVERHEAD + chains * work))
            points = np.hstack([points, sampler.draw(int(more) // 4 + 1, more)])
            found = summary(points)
    kept = _thinned(found.thetas, _KEPT_DRAWS // chains)
    count = chains * points.shape[1]
    return replace(found, thetas=kept, divergences=sampler.divergences / count, count=count)


def _metric(posterior: WeightPosterior, dtype: type) -> tuple[Callable[..., np.ndarray], ...]:
    """Return the map from the sampler's coordinates to θ - θ̂, and its transpose."""
    if not posterior.problem.architecture.is_linear:
        scale = math.sqrt(posterior.noise / max(posterior.penalty, 1)) / 3
        return (lambda rows: rows * scale,) * 2
    hessian = posterior.information * (1 + 1e-12 * np.eye(len(posterior.theta)))
    upper = linalg.cholesky((hessian + np.diag(posterior.precisions)) / posterior.noise)
    root = linalg.lapack.dtrtri(upper)[0].astype(dtype)
    return (lambda rows: rows @ root.T), (lambda rows: rows @ root)


def _thinned(draws: np.ndarray, most: int) -> np.ndarray:
    """Return an even number of evenly spaced draws from each chain."""
    count = min(draws.shape[1], most) // 2 * 2
    return draws[:, np.linspace(0, draws.shape[1] - 1, count).astype(int)]


def outputs_of(network: Architecture, thetas: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return shape (draws, outputs, rows), for `thetas` of shape (chains, draws, d)."""
    flat = thetas.reshape(-1, network.d)
    step = max(1, 2**21 // (max(network.widths[1:]) * len(features)))
    parts = (flat[at : at + step] for at in range(0, len(flat), step))
    return np.concatenate([network.activations(part, features)[-1] for part in parts])


def moments(likelihood: Likelihood, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gaussian that stands for one output's draws: (1, rows) and (rows, 1, 1).

    For a count it matches the moments of the rate. Those of the log rate would turn a long tail
    towards zero into a long tail towards infinity.
    """
    if likelihood.name != "poisson":
        return outputs.mean(axis=0), outputs[:, 0].var(axis=0)[:, None, None]
    first, second = (
        special.logsumexp(k * outputs, axis=0) - math.log(len(outputs)) for k in (1, 2)
    )
    variances = (second - 2 * first).clip(0)
    return first - variances / 2, variances[0, :, None, None]


def _summary(
    posterior: WeightPosterior, thetas: np.ndarray, features: np.ndarray, delta: float, seed: int
) -> SampledError:
    likelihood, parts = posterior.problem.likelihood, 2 * len(thetas)
    outputs = outputs_of(posterior.problem.architecture, thetas, features).astype(float)
    halves = outputs.reshape(parts, -1, *outputs.shape[1:])
    if isinstance(likelihood, CategoricalLikelihood):
        logs = predictive.log_probabilities(likelihood, halves)
        pooled = predictive.least_errors(logs.flatten(0, 1), delta)
        apart = predictive.least_errors(logs.transpose(0, 1), delta)
    else:
        pooled, *each = (
            predictive.delta_errors(
                likelihood, *moments(likelihood, draws), posterior.noise, delta, seed
            )[0]
            for draws in (outputs, *halves)
        )
        apart = np.array(each)
    if not np.isfinite(apart).all() or not np.isfinite(pooled).all():
        return SampledError(thetas, np.full(len(pooled), np.inf), 0.0, math.inf)
    # Draws lie closer to their own average than to the true one, by a share 1/(effective draws).
    errors = np.maximum(pooled + (pooled - apart.mean(axis=0)) / (parts - 1), 0)
    inflation = errors.mean() / apart.mean() if apart.any() else math.inf
    scatter = apart.mean(axis=1).std(ddof=1) / math.sqrt(parts) * min(inflation, parts)
    return SampledError(thetas, errors, float(scatter), math.sqrt(max(inflation, 1)))
