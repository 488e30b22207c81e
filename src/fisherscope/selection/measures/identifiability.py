"""A linear model's effects, and what the data cannot tell about them, with no prior."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from fisherscope.core.findings import Coefficient, Combination, Identifiability
from fisherscope.fisher.exact.factor import Factor
from fisherscope.identification.precision import main_weights, rows_needed
from fisherscope.selection.data.design import NEGLIGIBLE, DesignMatrix
from fisherscope.selection.data.folds import Folds
from fisherscope.selection.data.targets import Target
from fisherscope.selection.fitting.likelihoods import CategoricalLikelihood
from fisherscope.selection.fitting.unpenalised import Maximum, maximum_likelihood
from fisherscope.selection.measures.posterior import LEAST_NOISE, WeightPosterior
from fisherscope.selection.measures.sandwich import Residuals, Sandwich

# An effect not known to within one unit (a standard deviation of the target, or a factor e in
# the odds or the rate) is unresolved.
UNRESOLVED_WIDTH = 1.0

_MOST_COMBINATIONS = 10
# Beyond this, a variance is the reciprocal of rounding error.
_LARGEST_VARIANCE = 1e9
# Separation leaves a variance this large, and this many times that of rows which all count.
_FLAT, _FLATTER = 1e6, 1e5
# A sandwich cannot measure an effect that rests on fewer clusters, so it may only widen it.
_FEWEST_CLUSTERS = 3


@dataclass(frozen=True, eq=False)
class _Spread:
    """The weights' covariance as root·rootᵀ, with a root of shape (outputs, rank, any)."""

    root: np.ndarray
    freedom: np.ndarray | float = math.inf
    name: str = "model"
    reason: str = "the model's own covariance, which takes the rows as independent"


def identify(
    posterior: WeightPosterior,
    design: DesignMatrix,
    target: Target,
    folds: Folds,
    *,
    tolerance: float,
    clustered_by: str | None,
    doubts: tuple[str, ...],
) -> Identifiability:
    """Return each effect with its interval, and the combinations that stay unresolved.

    Among several classes, an effect is the log odds of the pair that is least well known.

    Args:
        posterior: Of the penalised fit, which stands in where the data give no estimate.
        design: Names the columns.
        target: Says what the outputs mean.
        folds: Say which rows are related.
        tolerance: The 95% half-width that `rows_needed` aims for.
        clustered_by: What the folds' clusters are, if the covariance must allow for them.
        doubts: Reasons that the caller has to distrust the intervals.
    """
    problem, (rows, rank) = posterior.problem, design.features.shape
    outputs, spare = problem.likelihood.outputs, rows - rank - 1
    # Named coefficients β give the weights mixing @ β, so only its row space can be estimated.
    left, singular, estimable = np.linalg.svd(design.mixing, full_matrices=False)
    reduction = (left / singular).T
    unmixing = estimable.T @ reduction
    aliased = (estimable**2).sum(axis=0) < 1 - NEGLIGIBLE

    penalised = Maximum(posterior.theta, posterior.information)
    fit = maximum_likelihood(problem, penalised) if spare > 0 and rank else penalised
    theta = (fit or penalised).theta
    predicted = problem.architecture.predict(theta, problem.features)
    values, vectors = np.linalg.eigh((fit or penalised).information)
    root = vectors / np.sqrt(values.clip(1e-14 * values.max(initial=1.0)))
    model = _Spread(root[:-outputs].reshape(outputs, rank, len(root)))
    if problem.likelihood.name == "gaussian":
        squares = np.square(predicted[0] - problem.y).sum()
        noise = max(squares / spare, LEAST_NOISE) if spare > 0 else posterior.noise
        model = _Spread(model.root * math.sqrt(noise), max(spare, 1))

    contrasts = _contrasts(target)
    variances, pairs = _worst_variances(unmixing @ model.root, contrasts)
    one_sided = ~aliased & (fit is None or _is_flat(variances, unmixing, design, target))
    spread = model
    if fit is not None and spare > 0 and rank:
        found = _sandwich(posterior, predicted, unmixing, folds, clustered_by)
        if found is not None:
            spread = _robust(found, root, rank)
            robust, robust_pairs = _worst_variances(unmixing @ spread.root, contrasts)
            trusted = ((found.clusters >= _FEWEST_CLUSTERS) | (robust > variances)) & ~one_sided
            variances = np.where(trusted, robust, variances)
            pairs = np.where(trusted, robust_pairs, pairs)
    unknown = aliased | one_sided
    widths = _half_widths(np.where(unknown, np.inf, variances), spread.freedom)

    weights = (
        np.reshape(each[:-outputs], (outputs, rank)) @ unmixing.T
        for each in (posterior.theta, theta)
    )
    logits = contrasts @ np.where(unknown, *weights)
    unresolved = _dependencies(design)
    weak = [] if fit is None else _weak_directions(spread, reduction, estimable, target)
    unresolved += [(axis, width) for axis, width in weak if not one_sided[np.abs(axis).argmax()]]
    return Identifiability(
        unresolved_count=len(design.names) - (0 if fit is None else rank - len(weak)),
        unresolved=tuple(
            Combination(main_weights(axis, design.names), float(width))
            for axis, width in unresolved[:_MOST_COMBINATIONS]
        ),
        coefficients=_coefficients(logits, pairs, widths, one_sided, design, target, tolerance),
        covariance=spread.name,
        covariance_reason=spread.reason,
        nested=design.has_nested_terms,
        doubts=doubts,
    )


def _contrasts(target: Target) -> np.ndarray:
    """Return the map from outputs to the sorted classes' logits, or to (0, output) for a number."""
    if isinstance(target.likelihood, CategoricalLikelihood):
        return target.likelihood.contrasts[list(target.ranking)]
    return np.array([[0.0], [1.0]])


def _worst_variances(root: np.ndarray, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's largest variance of a log odds, and its pair, shape (2, columns)."""
    by_column = root.transpose(1, 0, 2)
    logits = contrasts @ (by_column @ by_column.mT) @ contrasts.T
    pairs = np.array(np.tril_indices(len(contrasts), -1))
    first, second = pairs
    gaps = logits[:, first, first] + logits[:, second, second] - 2 * logits[:, first, second]
    return gaps.max(axis=1), pairs[:, gaps.argmax(axis=1)]


def _is_flat(
    variances: np.ndarray, unmixing: np.ndarray, design: DesignMatrix, target: Target
) -> np.ndarray:
    """Return which effects are unbounded because the rows that bear on them are fitted exactly."""
    flat = variances > _FLAT
    if target.likelihood.name == "gaussian" or not flat.any():
        return np.zeros_like(flat)
    rarest = np.bincount(target.y).min() / len(target.y) if target.classes else target.y.mean()
    gram = design.features.T @ design.features * min(rarest, 1)
    return flat & (variances > _FLATTER * np.vecdot(unmixing, np.linalg.solve(gram, unmixing.T).T))


def _sandwich(
    posterior: WeightPosterior,
    predicted: np.ndarray,
    unmixing: np.ndarray,
    folds: Folds,
    clustered_by: str | None,
) -> Sandwich | None:
    problem, likelihood = posterior.problem, posterior.problem.likelihood
    # A class's variance follows from its probability, so only related rows can make it wrong.
    if likelihood.name == "categorical" and folds.times is None and not clustered_by:
        return None
    weights = np.ones(len(problem.y))
    if isinstance(likelihood, CategoricalLikelihood):
        logs = likelihood.log_probabilities(predicted)
        weights = np.vecdot(np.exp(logs), -np.expm1(logs))
    elif likelihood.name == "poisson":
        weights = np.exp(predicted[0])
    slopes = likelihood.loss_and_slope(predicted, problem.y)[1]
    if np.abs(slopes).max() < 1e-9:
        return None
    residuals = Residuals(problem.features, weights, slopes, unmixing)
    if folds.times is not None:
        return residuals.serial(folds.times)
    if clustered_by:
        return residuals.clustered(folds, clustered_by)
    why = residuals.unevenness(likelihood.name)
    return None if why is None else residuals.independent(why)


def _robust(found: Sandwich, root: np.ndarray, rank: int) -> _Spread:
    count, outputs, _ = found.scores.shape
    scores = np.hstack([found.scores[..., :-1].reshape(count, -1), found.scores[..., -1]]) @ root
    if count > len(root):
        values, vectors = np.linalg.eigh(scores.T @ scores)
        scores = (vectors * np.sqrt(values.clip(0))).T
    moves = (root[:-outputs] @ scores.T).reshape(outputs, rank, len(scores))
    return _Spread(moves, np.maximum(found.clusters - 1, 2), found.name, found.reason)


def _half_widths(variances: np.ndarray, freedom: np.ndarray | float) -> np.ndarray:
    quantile = special.stdtrit(freedom, 0.975)
    return np.where(variances < _LARGEST_VARIANCE, quantile * np.sqrt(variances.clip(0)), np.inf)


def _coefficients(
    logits: np.ndarray,
    pairs: np.ndarray,
    widths: np.ndarray,
    one_sided: np.ndarray,
    design: DesignMatrix,
    target: Target,
    tolerance: float,
) -> tuple[Coefficient, ...]:
    rows, rank = design.features.shape
    labels = [target.classes[index] for index in target.ranking]
    # With fewer rows than this, some effect or the noise would have no estimate at all.
    least = target.likelihood.outputs * (rank + 1) + (target.likelihood.name == "gaussian")

    def coefficient(column: int) -> Coefficient:
        (first, second), own, width = pairs[:, column], logits[:, column], widths[column]

        def in_units(value: float) -> float:
            return (
                float(value * target.spread / design.units[column]) if design.units[column] else 0.0
            )

        return Coefficient(
            name=design.names[column],
            half_width=float(width),
            rows_needed=float(rows_needed(rows, width, tolerance, least)),
            estimate=float(own[first] - own[second]),
            unit_estimate=in_units(own[first] - own[second]),
            unit_half_width=in_units(width) if math.isfinite(width) else math.inf,
            is_level=bool(design.is_level[column]),
            one_sided=bool(one_sided[column]),
            classes=(labels[first], labels[second]) if labels else (),
            by_class={label: in_units(own[i] - own[0]) for i, label in enumerate(labels) if i},
        )

    with np.errstate(over="ignore"):
        return tuple(map(coefficient, range(len(design.names))))


def _weak_directions(
    spread: _Spread, reduction: np.ndarray, estimable: np.ndarray, target: Target
) -> list[tuple[np.ndarray, float]]:
    """Return the combinations of columns that are not known to ±1, weakest first."""
    root = reduction @ spread.root
    # The log odds of two classes are √2 times an orthonormal contrast.
    scale = 2 / len(root) if target.classes else 1
    variances, directions = np.linalg.eigh(scale * np.tensordot(root, root, ([0, 2], [0, 2])))
    axes = directions.T @ estimable
    freedom = axes**2 @ spread.freedom if np.ndim(spread.freedom) else spread.freedom
    widths = _half_widths(variances, freedom)
    return [(axes[i], widths[i]) for i in np.flatnonzero(widths > UNRESOLVED_WIDTH)[::-1]]


def _dependencies(design: DesignMatrix) -> list[tuple[np.ndarray, float]]:
    """Return weights on the columns that sum to zero, each for one column that others determine."""
    if design.basis is None:
        return []
    nulls = Factor.of(design.mixing, errors=1e-12).free_directions(_MOST_COMBINATIONS)
    return [(null / np.linalg.norm(null), math.inf) for null in nulls]
