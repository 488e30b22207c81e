"""What a reader must know about how the candidates were fitted."""

import math
from collections.abc import Sequence

from fisherscope.core.findings import ModelFindings
from fisherscope.core.phrases import listed
from fisherscope.dimension.formula import Scale
from fisherscope.selection.comparison.decision import Decision
from fisherscope.selection.comparison.trial import LARGEST_LOG_RATE, Trial
from fisherscope.selection.measures.explanation import Explanation, sample_size


def repeats(models: Sequence[ModelFindings]) -> str:
    rounds = max(model.rounds for model in models)
    names = ", ".join(model.name for model in models if model.rounds > 1)
    return f" The call was close, so the test was repeated: {rounds} rounds for {names}." * (
        rounds > 1
    )


def notes(trials: Sequence[Trial], explanations: Sequence[Explanation]) -> list[str]:
    found = [
        "Columns are standardised after any formula, and each factor's columns are whitened. "
        "Dimensions are in those coordinates, so units and baseline levels do not matter."
    ]
    if any(trial.candidate.hidden for trial in trials):
        found.append(
            "Networks have tanh units. A network's dimension describes this one fit, and can "
            "differ widely on another sample."
        )
    pairs = zip(trials, explanations, strict=True)
    if sampled := [trial.candidate.name for trial, e in pairs if e.draws is not None]:
        found.append(
            f"Laplace's posterior failed its check for {', '.join(sampled)}, so the δ-errors and "
            "predictions of those come from Hamiltonian Monte Carlo."
        )
    problem = trials[0].problem
    if problem.likelihood.outputs > 1:
        found.append(
            "With three or more classes, δ-errors come from seeded draws; the JSON gives their "
            "standard errors."
        )
    if len(problem.y) > (sample := sample_size(problem.likelihood)):
        found.append(
            f"The δ-errors and excess errors are means over {sample:,} random rows; the JSON "
            "gives their standard errors."
        )
    return found


def warnings(
    trials: Sequence[Trial], explanations: Sequence[Explanation], decision: Decision
) -> list[str]:
    found = []
    names = [trial.candidate.name for trial in trials]
    if split := [(n, e.separated) for n, e in zip(names, explanations, strict=True) if e.separated]:
        classes = dict.fromkeys(label for _, labels in split for label in labels)
        is_all = len(classes) == trials[0].problem.likelihood.outputs + 1
        which = "every class" if is_all else listed(classes, most=3)
        found.append(
            f"Perfect or near-perfect separation of {which}, by "
            f"{', '.join(name for name, _ in split)}. The penalty, not the data, sets the size "
            "of the weights. The comparison holds, but those forecasts are unreliable."
        )
    if stalled := [trial.candidate.name for trial in trials if not trial.fits.converged.all()]:
        found.append(
            f"Some fits of {', '.join(stalled)} had not converged at the limit of steps. Their "
            "losses are those of the fits as they stood."
        )
    for trial, wild in zip(trials, decision.wild, strict=True):
        if wild:
            found.append(
                "One row or group of rows causes nearly all the extra loss of "
                f"{trial.candidate.name}, which is ruled out whatever its standard error. Look "
                "for an outlier."
            )
        if trial.problem.likelihood.name == "poisson" and trial.outputs.max() >= LARGEST_LOG_RATE:
            found.append(
                f"{trial.candidate.name} predicts a rate above e^{LARGEST_LOG_RATE} for a held-out "
                "row. It is scored at that rate, so its true loss is larger still."
            )
    if (kappa := Scale().resolution(len(trials[0].problem.y))) < math.e:
        found.append(
            f"With so few rows, κ={kappa:.3g} is small and inflates the effective dimension. Read "
            "the resolved count instead."
        )
    return found
