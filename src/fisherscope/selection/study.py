"""Cross-validation decides among the candidates, and the two papers' measures explain."""

import math
from collections.abc import Sequence

import numpy as np

from fisherscope.core.findings import Findings, Mean, ModelFindings
from fisherscope.execution.blas import one_thread
from fisherscope.execution.progress import track
from fisherscope.selection import remarks
from fisherscope.selection.comparison.decision import (
    recommendation,
    stacking_weights,
)
from fisherscope.selection.comparison.repeats import RoundMeans, compare
from fisherscope.selection.comparison.trial import Trial, run_trial
from fisherscope.selection.data.targets import Target
from fisherscope.selection.measures.explanation import (
    Explanation,
    explain,
    sample_mean,
    sampled_rows,
)
from fisherscope.selection.measures.mixture import excess_errors
from fisherscope.selection.prediction import CandidatePredictor
from fisherscope.selection.preparation import Options, Prepared


@one_thread()
def study(prepared: Prepared, options: Options) -> tuple[Findings, dict[str, CandidatePredictor]]:
    """Return the findings, and each candidate's predictor by name."""
    target, folds, seed = prepared.target, prepared.folds, options.seed
    trials, explanations = [], []
    for candidate, design in track(prepared.designs.items(), "Models", len(prepared.designs)):
        trials.append(run_trial(candidate, design, target, folds, seed))
        explanations.append(explain(trials[-1], target, folds, options))

    comparison = compare(trials, target, folds, seed)
    decision, weights = comparison.decision, stacking_weights(comparison.losses)
    excesses = _excess_errors(trials, weights, options)
    models = tuple(
        _model(trials[i], explanations[i], target, comparison, i, excesses[i], float(weights[i]))
        for i in range(len(trials))
    )

    table, names = prepared.intake.table, [model.name for model in models]
    sizes = np.bincount(target.y).tolist() if target.classes else []
    findings = Findings(
        target=table.target,
        family=target.likelihood.name,
        family_reason=prepared.intake.family_reason,
        classes=dict(sorted(zip(target.classes, sizes, strict=True))),
        rows_used=table.rows_used,
        rows_dropped=table.rows_dropped,
        dropped={part.reason: part.rows for part in table.dropped},
        predictors=table.predictors,
        left_out={part.column: part.reason for part in table.left_out},
        folds=prepared.folds_in_words + remarks.repeats(models),
        best=names[decision.best],
        recommended=names[decision.recommended],
        indistinguishable=tuple(names[index] for index in decision.tied),
        recommendation=recommendation(decision, names, [model.parameters for model in models]),
        models=models,
        delta=options.delta,
        half_width=options.half_width,
        seed=seed,
        notes=(*table.notes, *remarks.notes(trials, explanations)),
        warnings=(*table.warnings, *remarks.warnings(trials, explanations, decision)),
        decided=decision.decided,
        _reading_notes=table.notes,
    )
    each = zip(names, trials, explanations, strict=True)
    return findings, {
        name: CandidatePredictor(prepared, t, e, options.delta, seed) for name, t, e in each
    }


def _excess_errors(trials: Sequence[Trial], weights: np.ndarray, options: Options) -> list[Mean]:
    rows = len(trials[0].losses)
    sample = sampled_rows(rows, trials[0].problem.likelihood, options.seed)
    errors = excess_errors(
        trials[0].problem.likelihood,
        np.stack([trial.outputs[:, sample] for trial in trials]),
        np.stack([trial.noises[sample] for trial in trials]),
        weights,
        options.delta,
    )
    return [sample_mean(each, rows) for each in errors]


def _model(
    trial: Trial,
    explanation: Explanation,
    target: Target,
    comparison: RoundMeans,
    index: int,
    excess: Mean,
    weight: float,
) -> ModelFindings:
    likelihood, kind, capacity = target.likelihood, trial.candidate.kind, explanation.capacity
    decision, score = comparison.decision, comparison.scores[index]
    return ModelFindings(
        name=trial.candidate.name,
        type=kind,
        parameters=trial.parameters,
        log_loss=float(comparison.losses[index].mean()) + math.log(target.spread),
        difference=float(decision.differences[index]),
        standard_error=float(decision.standard_errors[index]),
        accuracy=score if target.classes else None,
        rmse=None if target.classes else target.spread * math.sqrt(score),
        effective_dimension=capacity.dimension,
        resolved=capacity.resolved,
        mackay_gamma=capacity.gamma,
        curve=capacity.curve,
        delta_error=explanation.delta_error,
        excess_error=excess,
        mixture_weight=weight,
        penalty=float(trial.fits.penalties[-1]) if trial.design.names else 0.0,
        noise_variance=(
            explanation.posterior.noise * target.spread**2
            if likelihood.name == "gaussian"
            else None
        ),
        converged=bool(trial.fits.converged.all()),
        laplace_loss_increase=explanation.laplace_loss_increase,
        forecast=capacity.forecast,
        reliability=explanation.error_verdict.reliability,
        doubts=explanation.error_verdict.doubts,
        identifiability=explanation.identifiability,
        forecast_reliability=explanation.forecast_verdict.reliability,
        forecast_doubts=explanation.forecast_verdict.doubts,
        posterior="laplace" if explanation.draws is None else "sampled",
        sampling=explanation.sampling,
        rounds=comparison.rounds[index],
    )
