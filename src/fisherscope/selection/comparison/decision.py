"""The choice among candidates, from their losses on the same held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

# A lead of fewer nats than this, over all the rows together, is less than one more row could
# overturn. Between near-perfect or near-identical fits, the standard error does not show that.
LEAST_LEAD = 1.0
_WILD = 1.0
# The folds share their training rows, so a standard error of their losses is somewhat too small
# (Bengio and Grandvalet 2004). A clear lead is this many times the 95% margin.
_CAUTION = 1.25
# In nats a row, which for a number is about the share of extra error. Simplicity is worth the
# first in any tie, and up to the second within one standard error.
_SLIGHT, _DEAREST = 0.015, 0.1


@dataclass(frozen=True, eq=False)
class Decision:
    """Indices into the candidates, and one value for each.

    Attributes:
        differences: The mean log loss above the best candidate's.
        standard_errors: Of those differences, paired by row.
        recommended: The simplest of those that are hardly behind the best.
        tied: That one, and then all others that the best does not clearly beat, simplest first.
        wild: Whether one cluster puts a candidate over a nat a row behind, which rules it out.
        decided: Whether the best is clearly ahead of every other.
        contenders: Those among which other folds could change the choice; often none.
    """

    best: int
    differences: np.ndarray
    standard_errors: np.ndarray
    recommended: int
    tied: list[int]
    wild: np.ndarray
    decided: bool
    contenders: list[int]


def standard_error(values: np.ndarray, clusters: np.ndarray) -> float:
    """Return the standard error of the mean, when only whole clusters are independent."""
    count = len(np.unique(clusters))
    sums = np.bincount(clusters, values - values.mean())
    return float(np.sqrt(sums @ sums * count / max(count - 1, 1)) / len(values))


def decide(
    losses: np.ndarray,
    parameters: Sequence[int],
    clusters: np.ndarray,
    by_round: Sequence[np.ndarray] = (),
) -> Decision:
    """Apply the one-standard-error rule, and say whether its choice is clear.

    Args:
        losses: Held-out log losses, shape (candidates, rows).
        parameters: Each candidate's number.
        clusters: Rows with the same number are not independent.
        by_round: Each candidate's mean loss under each set of folds, if those were repeated.
    """
    best = int(losses.mean(axis=1).argmin())
    gaps, least = losses - losses[best], LEAST_LEAD / losses.shape[1]
    differences = gaps.mean(axis=1)
    errors = np.array([standard_error(gap, clusters) for gap in gaps])
    for index, means in enumerate(by_round):
        if len(means) == len(by_round[best]) > 1:
            variance = np.var(means - by_round[best], ddof=1) / len(means)
            errors[index] = np.sqrt(errors[index] ** 2 + variance)
    # One wild cluster makes the standard error as large as the difference. That is no tie.
    worst = np.array([np.bincount(clusters, gap).max() for gap in gaps])
    wild = (differences > _WILD) & (worst > 0.9 * gaps.sum(axis=1))

    def within(margins: np.ndarray) -> list[int]:
        found = np.flatnonzero((differences <= np.maximum(margins, least)) & ~wild).tolist()
        return sorted(found, key=lambda index: (parameters[index], differences[index]))

    margins = _CAUTION * special.stdtrit(max(len(np.unique(clusters)) - 1, 1), 0.975) * errors
    close = within(margins)
    chosen = within(np.maximum(np.minimum(margins, _SLIGHT), np.minimum(errors, _DEAREST)))[0]
    decided = int((differences <= np.maximum(margins, least)).sum()) == 1
    # Other folds move a difference by up to about half a standard error.
    near = within(margins + errors / 2)
    is_open = differences[near[0]] > least or (wild & (differences <= margins)).any()
    contenders = np.flatnonzero(differences <= np.maximum(margins + errors / 2, least)).tolist()
    tied = [chosen, *(index for index in close if index != chosen)]
    return Decision(
        best, differences, errors, chosen, tied, wild, decided, contenders * bool(is_open)
    )


def recommendation(decision: Decision, names: Sequence[str], parameters: Sequence[int]) -> str:
    """Return the decision as one sentence. The first name is the baseline's."""

    def either(indices: Sequence[int]) -> str:
        words = [names[index] for index in indices]
        return " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))

    chosen, others = decision.recommended, decision.tied[1:]
    if others:
        if chosen == 0:
            why = "no model predicts new rows clearly better than a constant, and"
        elif all(parameters[chosen] <= parameters[index] for index in others):
            why = "it is the simplest of the models that tie for best, and"
        elif chosen == decision.best:
            why = "it scores best, but"
        else:
            why = "it is simple and close to the best, but"
        return f"Use {names[chosen]}: {why} these rows cannot tell it apart from {either(others)}."
    if not decision.decided:
        rivals = either(np.flatnonzero(decision.wild).tolist())
        return (
            f"Use {names[chosen]}: it scores best, but without one row or group these rows cannot "
            f"tell it apart from {rivals}."
        )
    if chosen == 0:
        return f"Use {names[0]}: a constant predicts new rows better than every model."
    return f"Use {names[chosen]}: it predicts new rows better than every other model."


def stacking_weights(losses: np.ndarray) -> np.ndarray:
    """Return the weights of the mixture with the lowest held-out log loss, shape (candidates,)."""
    densities = special.softmax(-losses, axis=0)

    # With Σw added, the minimum over w ≥ 0 sums to one by itself.
    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixture = weights @ densities + 1e-12
        return weights.sum() - np.log(mixture).mean(), 1 - densities @ (1 / mixture) / len(mixture)

    start = np.full(len(losses), 1 / len(losses))
    # A few EM steps keep the search away from the walls, where the logarithm is steep.
    for _ in range(10):
        start = start * (1 - objective(start)[1])
    options = {"ftol": 1e-15, "gtol": 1e-10}
    bounds = [(0, None)] * len(losses)
    weights = optimize.minimize(objective, start, jac=True, bounds=bounds, options=options).x
    return weights / weights.sum()
