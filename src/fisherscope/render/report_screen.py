"""The report's first screen: one table, three findings, any warnings and the decision."""

import math
import re

from fisherscope.core.findings import Findings, ModelFindings
from fisherscope.core.phrases import counted, first_few, number, quoted
from fisherscope.render import report_text as text
from fisherscope.render.summary import Summary

_MOST_EFFECTS = 3
_BASIS = re.compile(r"\b(bs|cc|cr|poly)\(")
_MOST_READING_NOTES = 2


def screen(findings: Findings) -> list[Summary]:
    """Return the sections. In a terminal the last lines are the first to be seen."""
    warnings = [*findings.warnings, *text.doubts(findings, "doubts", "The δ-error is unreliable")]
    return [
        _comparison(findings),
        Summary(
            "Findings", notes=[f"{i}. {line}" for i, line in enumerate(highlights(findings), 1)]
        ),
        *[Summary("Warnings", notes=[f"- {line}" for line in warnings])] * bool(warnings),
        Summary(
            f"Recommendation{'' if findings.decided else ' (undecided)'}",
            notes=[findings.recommendation],
        ),
    ]


def _comparison(findings: Findings) -> Summary:
    def row(model: ModelFindings) -> list[str]:
        gap = (
            text.interval(model.difference, model.standard_error) if model.standard_error else "+0"
        )
        return [
            text.label(findings, model),
            text.verdict(findings, model),
            text.loss_text(model.log_loss),
            "best" if model.name == findings.best else gap,
            text.score_text(model),
            f"{model.effective_dimension.value:,.1f} / {model.parameters:,}",
            text.error_text(model),
        ]

    notes = [*text.legend(findings)]
    notes.append(f"Family: {findings.family} ({findings.family_reason}).")
    dropped = [f"{counted(rows, 'row')} ({why})" for why, rows in findings.dropped.items()]
    if lists := [
        first_few(each, most) for each, most in ((dropped, 2), (findings.left_out, 4)) if each
    ]:
        notes.append(f"Left out: {'; '.join(lists)}.")
    notes += findings._reading_notes[:_MOST_READING_NOTES]
    unseen = len(findings._reading_notes) - _MOST_READING_NOTES
    more = f"{counted(unseen, 'more note')} on the table, and " if unseen > 0 else ""
    notes.append(f"--details, or report.details(), gives {more}every measure and effect.")
    score = "accuracy" if findings.classes else "RMSE"
    return Summary(
        f"{text.title(findings)} {text.rows_in_words(findings)}",
        ("model", "verdict", "log loss", "above best", score, "dimension / d", "δ-error"),
        [row(model) for model in findings.models],
        notes,
        text_columns=2,
    )


def highlights(findings: Findings) -> list[str]:
    """Return the three most useful findings: the effects, what is unknown, and what rows buy."""
    chosen = next(model for model in findings.models if model.name == findings.recommended)
    linear = [model for model in findings.models if model.identifiability]
    found = []
    if linear:
        model = chosen if chosen.identifiability else min(linear, key=lambda each: each.log_loss)
        found += [*_effects(findings, model), *_unknowns(findings, model)]
    fitted = min(findings.models[1:], key=lambda each: (each is not chosen, each.log_loss))
    gain = [] if fitted.forecast_doubts else [_gain(findings, fitted)]
    return [*found, *gain, *_capacity(findings, fitted), _gain(findings, fitted)][:3]


def _effects(findings: Findings, model: ModelFindings) -> list[str]:
    found, name = model.identifiability, text.label(findings, model)
    assert found is not None
    if not (known := [each for each in found.coefficients if math.isfinite(each.half_width)]):
        return []
    clear = [each for each in text.by_clarity(known) if abs(each.estimate) > each.half_width]
    how = "" if found.covariance == "model" else f" The intervals use {found.covariance_reason}."
    if not clear:
        return [f"In {name}, no effect can be told from zero at the 95% level.{how}"]
    # One column of a spline means nothing alone.
    clear = [each for each in clear if not _BASIS.search(each.name)] or clear
    has_pairs = len(findings.classes) > 2
    parts = [
        f"{text.interval(each.unit_estimate, each.unit_half_width)} "
        f"{'for' if each.is_level else 'per unit of'} {each.name}"
        + (f" ({' against '.join(map(quoted, each.classes))})" if has_pairs else "")
        for each in clear[:_MOST_EFFECTS]
    ]
    scale = "the log odds" if has_pairs else text.scale(findings, clear[0])
    level = "95%, but rough" if found.doubts else "95%"
    return [f"In {name}, the clearest effects on {scale} ({level}): {'; '.join(parts)}.{how}"]


def _unknowns(findings: Findings, model: ModelFindings) -> list[str]:
    found = model.identifiability
    assert found is not None
    if unbounded := text.one_sided(findings, model):
        return unbounded
    if found.unresolved:
        count = counted(found.unresolved_count, "combination")
        worst = text.combination(found.unresolved[0])
        return [f"The rows leave {count} of standardised columns unresolved. The worst is {worst}"]
    if not found.coefficients:
        return []
    worst_known = max(found.coefficients, key=lambda each: each.half_width)
    start = f"The least known effect is that of {worst_known.name}"
    if math.isinf(worst_known.half_width):
        return [f"{start}, which cannot be told from other columns'."]
    start += f": ±{number(worst_known.half_width, 2)} once standardised"
    if worst_known.half_width <= findings.half_width:
        return [f"{start}, so every effect is known to ±{findings.half_width:g}."]
    rows = f"{text.rows_text(worst_known.rows_needed)} rows"
    rows += ", in groups like today's," * (found.covariance == "clustered")
    return [f"{start}. About {rows} would bring it to ±{findings.half_width:g}."]


def _gain(findings: Findings, model: ModelFindings) -> str:
    now, twice = model.forecast[:2]
    mark = "" if model.forecast_reliability == "reliable" else f" ({model.forecast_reliability})"
    return (
        f"If {text.label(findings, model)} is right, twice the rows would lower its log loss by "
        f"{number(twice.gain, 2)}, and no number of rows by over {number(now.error, 2)}{mark}."
    )


def _capacity(findings: Findings, model: ModelFindings) -> list[str]:
    name, baseline = text.label(findings, model), findings.models[0]
    score = "accuracy" if findings.classes else "RMSE"
    return [
        f"The held-out {score} of {name} is {text.score_text(model)}, against "
        f"{text.score_text(baseline)} for a constant.",
        f"The data, and not the penalty, set about {model.mackay_gamma:,.0f} of its "
        f"{model.parameters:,} parameters.",
    ]
