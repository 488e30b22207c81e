"""The choice among candidates, from their losses on the same held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

# A lead of fewer nats than this, over all the rows together, is less than one more row could
# overturn. Between near-perfect or near-identical fits, the standard error does not show that.
LEAST_LEAD = 1.0
_WILD = 1.0


@dataclass(frozen=True, eq=False)
class Decision:
    """Indices into the candidates, and one value for each.

    Attributes:
        differences: The mean log loss above the best candidate's.
        standard_errors: Of those differences, paired by row.
        tied: Those within one standard error or `LEAST_LEAD` of the best, simplest first.
        wild: Whether one cluster puts a candidate over a nat a row behind, which rules it out.
    """

    best: int
    differences: np.ndarray
    standard_errors: np.ndarray
    tied: list[int]
    wild: np.ndarray

    @property
    def recommended(self) -> int:
        return self.tied[0]


def standard_error(values: np.ndarray, clusters: np.ndarray) -> float:
    """Return the standard error of the mean, when only whole clusters are independent."""
    count = len(np.unique(clusters))
    sums = np.bincount(clusters, values - values.mean())
    return float(np.sqrt(sums @ sums * count / max(count - 1, 1)) / len(values))


def decide(losses: np.ndarray, parameters: Sequence[int], clusters: np.ndarray) -> Decision:
    """Apply the one-standard-error rule to held-out log losses of shape (candidates, rows)."""
    best = int(losses.mean(axis=1).argmin())
    gaps = losses - losses[best]
    differences = gaps.mean(axis=1)
    errors = np.array([standard_error(gap, clusters) for gap in gaps])
    # One wild cluster makes the standard error as large as the difference. That is no tie.
    worst = np.array([np.bincount(clusters, gap).max() for gap in gaps])
    wild = (differences > _WILD) & (worst > 0.9 * gaps.sum(axis=1))
    close = (differences <= np.maximum(errors, LEAST_LEAD / gaps.shape[1])) & ~wild
    tied = sorted(np.flatnonzero(close).tolist(), key=lambda i: (parameters[i], differences[i]))
    return Decision(best, differences, errors, tied, wild)


def recommendation(decision: Decision, names: Sequence[str]) -> str:
    """Return the decision as one sentence. The first name is the baseline's."""
    chosen, others = decision.recommended, [names[index] for index in decision.tied[1:]]
    rivals = " or ".join(filter(None, [", ".join(others[:-1]), *others[-1:]]))
    if chosen == 0:
        tie = f", which cannot be told apart from {rivals}" if others else ""
        return f"Use {names[0]}: no model predicts new rows clearly better than a constant{tie}."
    if others:
        return (
            f"Use {names[chosen]}: it is the simplest of the models that tie for best, and these "
            f"data cannot tell it apart from {rivals}."
        )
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
