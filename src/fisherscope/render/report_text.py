"""The report's tables and their notes, shared by the terminal and the page."""

import math
from dataclasses import replace

from fisherscope.core.findings import Combination, Findings, ModelFindings
from fisherscope.core.phrases import counted, number
from fisherscope.render.summary import Summary

_TERMINAL_ROWS = 8
_MOST_COMBINATIONS = 5
_MOST_TERMS = 5
_LONGEST_LABEL = 26
_UNITS = {
    "categorical": "log odds",
    "gaussian": "standard deviations of the target",
    "poisson": "log rate",
}


def sections(findings: Findings) -> list[Summary]:
    """Return the whole report for a terminal, where the last lines are the first to be seen."""
    warnings = [f"- {warning}" for warning in findings.warnings]
    return [
        replace(accounts(findings), title=f"{title(findings)} {rows_in_words(findings)}"),
        decision(findings),
        capacity(findings),
        errors(findings),
        forecast(findings),
        *(coefficients(findings, m, _TERMINAL_ROWS) for m in findings.models if m.identifiability),
        *([Summary("Warnings", notes=warnings)] if warnings else []),
        Summary("Recommendation", notes=[findings.recommendation]),
    ]


def title(findings: Findings) -> str:
    return f"Which model predicts {findings.target}?"


def label(findings: Findings, model: ModelFindings) -> str:
    """Return a model's name, or a number for a formula that is too long for a table."""
    if model.type != "formula" or len(model.name) <= _LONGEST_LABEL:
        return model.name
    formulas = [each.name for each in findings.models if each.type == "formula"]
    return f"formula {formulas.index(model.name) + 1}"


def rows_in_words(findings: Findings) -> str:
    return (
        f"{findings.rows_used:,} rows used, {findings.rows_dropped:,} dropped; "
        f"{counted(len(findings.predictors), 'predictor')}."
    )


def accounts(findings: Findings) -> Summary:
    rows = [(counted(n, "row"), reason) for reason, n in findings.dropped.items()]
    classes = f" with {len(findings.classes)} classes" if findings.classes else ""
    return Summary(
        "What was used",
        ("left out", "reason"),
        [*rows, *findings.left_out.items()],
        [f"Family: {findings.family}{classes} ({findings.family_reason}).", *findings.notes],
        text_columns=2,
    )


def decision(findings: Findings) -> Summary:
    def row(model: ModelFindings) -> list[str]:
        is_best = model.name == findings.best
        verdict = "tied" if model.name in findings.indistinguishable else "worse"
        return [
            label(findings, model),
            "use" if model.name == findings.recommended else "best" if is_best else verdict,
            loss_text(model.log_loss),
            "best" if is_best else f"+{loss_text(model.difference)}",
            "" if is_best else loss_text(model.standard_error),
            f"{model.accuracy:.1%}" if model.rmse is None else _padded(model.rmse),
        ]

    labels = {model.name: label(findings, model) for model in findings.models}
    legend = [f"{short}: {name}" for name, short in labels.items() if short != name]
    rule = "Within one paired standard error of the best is a tie"
    tied = [model for model in findings.models if model.name in findings.indistinguishable]
    if any(model.difference > model.standard_error for model in tied):
        rule += ", and so is a gap of under one nat over all the rows together"
    score = "accuracy" if findings.classes else "RMSE"
    return Summary(
        "The decision: loss on held-out rows, in nats a row (lower is better)",
        ("model", "verdict", "log loss", "above best", "standard error", score),
        [row(model) for model in findings.models],
        [
            *legend,
            f"{rule}.",
            f"{findings.folds} Each penalty is chosen inside the training folds.",
        ],
        text_columns=2,
    )


def capacity(findings: Findings) -> Summary:
    def row(model: ModelFindings) -> list[str]:
        noise = [] if model.noise_variance is None else [number(model.noise_variance, 3)]
        return [
            label(findings, model),
            f"{model.parameters:,}",
            f"{model.effective_dimension.value:,.1f}",
            f"{model.resolved:,}",
            f"{model.mackay_gamma:,.1f}",
            number(model.penalty, 3) if model.penalty else "none",
            *noise,
            "yes" if model.converged else "no",
        ]

    columns = ["model", "parameters", "effective dimension", "resolved", "γ", "penalty"]
    return Summary(
        f"How much of each model {findings.rows_used:,} rows resolve",
        [*columns, *["noise variance"] * (findings.family == "gaussian"), "converged"],
        [row(model) for model in findings.models],
    )


def errors(findings: Findings) -> Summary:
    def row(model: ModelFindings) -> list[str]:
        mark = " (unreliable)" if model.doubts else ""
        return [
            label(findings, model),
            f"{_small(model.delta_error.value)}{mark}",
            _small(model.excess_error.value),
            f"{model.mixture_weight:.2f}",
        ]

    doubted: dict[str, list[str]] = {}
    for model in findings.models:
        for doubt in model.doubts:
            doubted.setdefault(doubt, []).append(label(findings, model))
    return Summary(
        f"How far from the best possible prediction (δ = {findings.delta:g})",
        ("model", "δ-error", "excess over mixture", "weight in mixture"),
        [row(model) for model in findings.models],
        [
            "The δ-error is the uncertainty if this model is right. It is not for ranking: a "
            "wrong, small model is sure of itself.",
            *(f"Unreliable for {', '.join(names)}: {why}." for why, names in doubted.items()),
        ],
    )


def forecast(findings: Findings) -> Summary:
    steps = findings.models[0].forecast
    return Summary(
        "What more rows would buy: expected log loss above the truth, if the model is right",
        ("model", "forecast is", *(f"×{s.times} rows" if s.times > 1 else "now" for s in steps)),
        [
            [
                label(findings, model),
                model.reliability,
                *(_small(step.error) for step in model.forecast),
            ]
            for model in findings.models
        ],
        text_columns=2,
    )


def coefficients(findings: Findings, model: ModelFindings, most: int) -> Summary:
    found = model.identifiability
    assert found is not None
    worst = sorted(found.coefficients, key=lambda each: -each.rows_needed)
    notes = [f"Effects are in {_UNITS[findings.family]}, for a standard deviation or a level."]
    if worst and not math.isfinite(worst[0].half_width):
        notes.append("Never: in rows like these, the effect cannot be told from other columns'.")
    if model.doubts:
        notes.append(f"Read these as rough at best: {'; '.join(model.doubts)}.")
    if len(worst) > most:
        notes.append(f"These are the {most} least known of {len(worst):,}; the JSON lists all.")
    if count := found.unresolved_count:
        shown = found.unresolved[: min(most // 3 + 1, _MOST_COMBINATIONS)]
        more = f" (the worst {len(shown)} of {count:,})" if count > len(shown) else ""
        notes += [f"Combinations of columns whose effect is not known to ±1{more}:"]
        notes += [f"({place}) {combination(each)}" for place, each in enumerate(shown, 1)]
    else:
        notes.append("Every combination of columns has its effect resolved to within ±1.")
    return Summary(
        f"What the data cannot tell about {model.name}",
        ("coefficient", "known to (95%)", f"rows for ±{findings.half_width:g}"),
        [
            [each.name, f"±{number(each.half_width, 2)}", _rows(each.rows_needed)]
            if math.isfinite(each.half_width)
            else [each.name, "not known at all", "never"]
            for each in worst[:most]
        ],
        notes,
    )


def combination(found: Combination) -> str:
    """Return "0.71 a - 0.71 b", with its half-width."""
    terms = sorted(found.weights.items(), key=lambda term: -round(abs(term[1]), 2))
    sign = math.copysign(1, terms[0][1])
    parts = [f"{'-' if w * sign < 0 else '+'} {abs(w):.2f} {name}" for name, w in terms]
    rest = len(parts) - _MOST_TERMS
    text = " ".join(parts[:_MOST_TERMS])[2:] + (f" and {rest:,} more" if rest > 0 else "")
    width = found.half_width
    known = f"known to ±{number(width, 2)}" if math.isfinite(width) else "not known at all"
    return f"{text}: {known}."


def loss_text(value: float, decimals: int = 4) -> str:
    return f"{value:.{decimals}f}" if abs(value) < 1e4 else f"{value:.3g}"


def _padded(value: float) -> str:
    """Keep trailing zeros, so that close values line up."""
    return f"{value:#.4g}" if value < 999 else number(value)


def _rows(count: float) -> str:
    return number(float(f"{count:.3g}"), 3)


def _small(value: float) -> str:
    return "0" if value < 1e-12 else number(value, 3)
