"""The report's tables and their notes, shared by the terminal and the page."""

import math
from collections.abc import Iterable
from dataclasses import replace

from fisherscope.core.findings import Coefficient, Combination, Findings, ModelFindings
from fisherscope.core.phrases import counted, first_few, number, quoted
from fisherscope.render.summary import Summary

_TERMINAL_ROWS = 20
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


def legend(findings: Findings) -> list[str]:
    labels = {model.name: label(findings, model) for model in findings.models}
    return [f"{short}: {name}" for name, short in labels.items() if short != name]


def verdict(findings: Findings, model: ModelFindings) -> str:
    if model.name == findings.recommended:
        return "use"
    return "tied" if model.name in findings.indistinguishable else "worse"


def score_text(model: ModelFindings) -> str:
    if model.rmse is None:
        return f"{model.accuracy:.1%}"
    # Trailing zeros stay, so that close values line up.
    return f"{model.rmse:#.4g}" if model.rmse < 999 else number(model.rmse)


def error_text(model: ModelFindings) -> str:
    mark = "" if model.reliability == "reliable" else f" ({model.reliability})"
    return small(model.delta_error.value) + mark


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
        return [
            label(findings, model),
            verdict(findings, model),
            loss_text(model.log_loss),
            "best" if is_best else f"+{loss_text(model.difference)}",
            "" if is_best else loss_text(model.standard_error),
            score_text(model),
        ]

    rule = (
        "A gap of under 2.5 paired standard errors (more with few groups), or under one nat over "
        "all the rows together, is a tie. Of the tied models, the simplest that is hardly behind "
        "is recommended"
    )
    score = "accuracy" if findings.classes else "RMSE"
    return Summary(
        "The decision: loss on held-out rows, in nats a row (lower is better)",
        ("model", "verdict", "log loss", "above best", "standard error", score),
        [row(model) for model in findings.models],
        [
            *legend(findings),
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
        how = model.sampling
        return [
            label(findings, model),
            f"{how.draws:,} draws, R-hat {how.r_hat:.2f}" if how.chains else "Laplace",
            error_text(model),
            small(model.excess_error.value),
            f"{model.mixture_weight:.2f}",
        ]

    return Summary(
        f"How far from the best possible prediction (δ = {findings.delta:g})",
        ("model", "posterior", "δ-error", "excess over mixture", "weight in mixture"),
        [row(model) for model in findings.models],
        [
            "The δ-error is the uncertainty if this model is right. It is not for ranking: a "
            "wrong, small model is sure of itself.",
            *doubts(findings, "doubts"),
        ],
        text_columns=2,
    )


def doubts(findings: Findings, field: str, start: str = "Unreliable") -> list[str]:
    """Return a sentence for each doubt in a field of the models, with those that share it."""
    doubted: dict[str, list[str]] = {}
    for model in findings.models:
        for doubt in getattr(model, field):
            doubted.setdefault(doubt, []).append(label(findings, model))
    return [f"{start} for {', '.join(names)}: {why}." for why, names in doubted.items()]


def forecast(findings: Findings) -> Summary:
    steps = findings.models[0].forecast
    return Summary(
        "What more rows would buy: expected log loss above the truth, if the model is right",
        ("model", "forecast is", *(f"×{s.times} rows" if s.times > 1 else "now" for s in steps)),
        [
            [
                label(findings, model),
                model.forecast_reliability,
                *(small(step.error) for step in model.forecast),
            ]
            for model in findings.models
        ],
        doubts(findings, "forecast_doubts"),
        text_columns=2,
    )


def coefficients(findings: Findings, model: ModelFindings, most: int) -> Summary:
    found, has_pairs = model.identifiability, len(findings.classes) > 2
    assert found is not None
    bounded = [each for each in found.coefficients if not each.one_sided]
    shown = bounded
    if len(bounded) > most:
        ranked = by_clarity(bounded)
        shown = [
            *ranked[: most // 2],
            *sorted(ranked[most // 2 :], key=lambda c: c.half_width)[-(most // 2) :],
        ]

    def row(each: Coefficient) -> list[str]:
        name = [each.name, *[" against ".join(each.classes)] * has_pairs]
        if math.isinf(each.half_width):
            return [*name, "not known at all", "", "never"]
        own = interval(each.unit_estimate, each.unit_half_width)
        return [*name, own, interval(each.estimate, each.half_width), rows_text(each.rows_needed)]

    notes = one_sided(findings, model)
    if bounded:
        notes += [
            f"Effects are on {scale(findings, bounded[0])}, for one of a column's own units or for "
            f"a level against the commonest. Standardised, they are in {_UNITS[findings.family]} "
            "for one standard deviation.",
            f"The 95% intervals use {found.covariance_reason}.",
        ]
        if found.nested:
            notes.append(
                "A later term of the same columns is measured apart from the earlier ones, whose "
                "effects are therefore averages over the table."
            )
        if any(math.isinf(each.half_width) for each in shown):
            notes.append(
                "Never: in rows like these, the effect cannot be told from other columns'."
            )
        if found.doubts:
            notes.append(f"Read these as rough at best: {'; '.join(found.doubts)}.")
    if len(bounded) > most:
        notes.append(
            f"These are the clearest and the least known of {len(bounded):,}; the JSON lists all."
        )
    if found.unresolved:
        worst, count = found.unresolved[:_MOST_COMBINATIONS], found.unresolved_count
        more = f" ({len(worst)} of {count:,})" if count > len(worst) else ""
        notes += [f"Combinations of columns whose standardised effect is not known to ±1{more}:"]
        notes += [f"({place}) {combination(each)}" for place, each in enumerate(worst, 1)]
    elif not found.unresolved_count:
        notes.append("Every combination of columns has its standardised effect resolved to ±1.")
    return Summary(
        f"The effects in {model.name}, and what the data cannot tell about them",
        (
            "column",
            *["log odds of"] * has_pairs,
            "effect",
            "standardised",
            f"rows for ±{findings.half_width:g}",
        ),
        [row(each) for each in shown],
        notes,
        text_columns=1 + has_pairs,
    )


def by_clarity(effects: Iterable[Coefficient]) -> list[Coefficient]:
    """Return the effects by how many half-widths they lie from zero, the most first."""
    return sorted(effects, key=lambda each: -abs(each.estimate) / max(each.half_width, 1e-300))


def scale(findings: Findings, effect: Coefficient) -> str:
    """Return what an effect changes."""
    if len(findings.classes) > 2:
        return "the log odds of the least known pair of classes"
    if effect.classes:
        return f"the log odds of {quoted(effect.classes[0])} against {quoted(effect.classes[1])}"
    return (
        findings.target if findings.family == "gaussian" else f"the log rate of {findings.target}"
    )


def one_sided(findings: Findings, model: ModelFindings) -> list[str]:
    """Return the sentence on the effects that separation leaves unbounded, if there are any."""
    effects = model.identifiability.coefficients if model.identifiability else ()
    if not (names := [each.name for each in effects if each.one_sided]):
        return []
    which = f"the effect{'s' * (len(names) > 1)} of {first_few(names, 3)}"
    if len(names) == len(effects) > 3:
        which = f"all {len(names):,} effects in {label(findings, model)}"
    cause = "The classes are separated" if findings.classes else "Some rows' counts are all zero"
    return [f"{cause}, so the data bound {which} on one side only, if at all."]


def interval(estimate: float, half_width: float) -> str:
    """Return "+1.23 ± 0.10", with the estimate rounded where the half-width's two digits end."""
    size = max(abs(estimate), half_width)
    if not 1e-4 <= size < 1e7 or half_width < 1e-6 * size:
        return f"{estimate:+.4g} ± {half_width:.2g}"
    decimals = max(0, 1 - math.floor(math.log10(half_width)))
    return f"{estimate:+,.{decimals}f} ± {half_width:,.{decimals}f}"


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


def rows_text(count: float) -> str:
    return number(float(f"{count:.3g}"), 3)


def small(value: float) -> str:
    return "0" if value < 1e-12 else number(value, 3)
