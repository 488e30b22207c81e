"""The candidates' held-out scores, over further folds where the call is close."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fisherscope.execution.progress import track
from fisherscope.selection.comparison.decision import Decision, decide
from fisherscope.selection.comparison.trial import Trial, run_trial
from fisherscope.selection.data.folds import Folds, stratified_folds
from fisherscope.selection.data.targets import Target

_MOST_ROUNDS = 5
# Rows times parameters, over all further rounds. Larger jobs vary less with their folds.
_MOST_WORK = 1e6


@dataclass(frozen=True, eq=False)
class RoundMeans:
    """Means over the rounds, for each candidate.

    Attributes:
        losses: Shape (candidates, held-out rows).
        scores: The share of right classes, or the mean squared error.
        rounds: How many times each was cross-validated.
    """

    decision: Decision
    losses: np.ndarray
    scores: list[float]
    rounds: list[int]


def compare(trials: Sequence[Trial], target: Target, folds: Folds, seed: int) -> RoundMeans:
    """Decide, with new folds and first weights for the contenders while that could change it."""
    losses, scores = [[trial.losses] for trial in trials], [[trial.score] for trial in trials]
    parameters, clusters = [t.parameters for t in trials], folds.clusters[-len(trials[0].losses) :]

    def comparison() -> RoundMeans:
        means = np.array([np.mean(each, axis=0) for each in losses])
        by_round = [np.mean(each, axis=1) for each in losses]
        decision = decide(means, parameters, clusters, by_round)
        return RoundMeans(
            decision, means, [float(np.mean(s)) for s in scores], list(map(len, losses))
        )

    found = comparison()
    contenders = found.decision.contenders
    work = len(target.y) * sum(parameters[index] for index in contenders)
    repeats = range(1, min(_MOST_ROUNDS, 1 + int(_MOST_WORK / max(work, 1))))
    is_fixed = folds.times is not None or folds.clusters.max() < len(folds.tests)
    if is_fixed and not any(trials[index].candidate.hidden for index in contenders):
        return found
    for repeat in track(repeats, "Repeating the folds", len(repeats)):
        if not found.decision.contenders:
            break
        dealt = folds
        if not is_fixed:
            dealt = stratified_folds(
                target.strata(), folds.clusters, len(folds.tests), seed, repeat
            )
        order = np.argsort(dealt.blocks, kind="stable")
        for index in contenders:
            first = trials[index]
            design = replace(first.design, features=first.design.features[order])
            again = run_trial(
                first.candidate,
                design,
                replace(target, y=target.y[order]),
                dealt.at(order),
                seed,
                repeat,
            )
            losses[index].append(again.losses[np.argsort(order[-len(again.losses) :])])
            scores[index].append(again.score)
        found = comparison()
    return found
