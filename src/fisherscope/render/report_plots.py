"""The report's plots. A model keeps its colour in all of them."""

import math
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from fisherscope.core.findings import Findings, ModelFindings
from fisherscope.core.phrases import number
from fisherscope.render.figures import GUIDE, colour, from_zero, literal, panels
from fisherscope.render.report_text import label, loss_text
from fisherscope.render.summary import printable

Draw = Callable[[Axes, Findings], None]

_PLATE = {"facecolor": "white", "edgecolor": "none", "pad": 1}
_THOUSANDS = FuncFormatter(lambda value, _: number(value))


def overview(findings: Findings, *, managed: bool) -> Figure:
    """Return the decision, the counts and the curves side by side, under the recommendation."""
    height = max(4.2, 1.4 + 0.6 * len(findings.models))
    figure, axes = panels(3, size=(4.3, height), managed=managed)
    for draw, panel in zip((draw_decision, draw_counts, draw_curves), axes, strict=True):
        draw(panel, findings)
    sentence = textwrap.fill(printable(findings.recommendation), 135)
    figure.get_layout_engine().set(h_pad=0.1, w_pad=0.1)  # type: ignore[call-arg, union-attr]
    figure.suptitle(literal(sentence), fontsize=12.5, fontweight="bold")
    return figure


def single(draw: Draw, findings: Findings) -> Figure:
    height = max(3.3, 1 + 0.55 * len(findings.models))
    figure, axes = panels(size=(4.8, height), managed=False)
    draw(axes[0], findings)
    return figure


def draw_decision(panel: Axes, findings: Findings) -> None:
    models, edge = findings.models, _edge(findings)
    best = min(model.log_loss for model in models)
    decimals = max(0, 1 - math.floor(math.log10(edge)))
    left = best - 0.14 * edge
    for row, model in enumerate(models):
        shade, text = _colour(row), loss_text(model.log_loss, decimals)
        if model.difference > edge:
            panel.plot(best + edge, row, ">", color=shade, markersize=8)
            _beside(panel, f"{text}, off the scale", (best + edge, row), (-9, 0), ha="right")
            continue
        panel.errorbar(model.log_loss, row, xerr=model.standard_error, fmt="o", color=shade, ms=8)
        _beside(panel, text, (model.log_loss, row), (0, 12), ha="center", bbox=_PLATE)
        left = min(left, model.log_loss - model.standard_error - 0.04 * edge)
    panel.axvline(best, color=GUIDE, linestyle=":", linewidth=1, zorder=0)
    panel.set_xlim(max(left, best - edge), best + 1.06 * edge)
    panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    panel.ticklabel_format(axis="x", useOffset=False)
    panel.set_xlabel("held-out log loss ± paired standard error")
    panel.set_title("Which predicts best?", loc="left")
    _name_rows(panel, findings, first=0)


def draw_counts(panel: Axes, findings: Findings) -> None:
    widest = max(max(m.parameters, m.effective_dimension.value) for m in findings.models)
    bars = (("parameters", 0.2), ("resolved", 0.5), ("effective dimension", 1.0))
    for row, model in list(enumerate(findings.models))[1:]:
        counts = (model.parameters, model.resolved, model.effective_dimension.value)
        for step, ((what, alpha), count) in enumerate(zip(bars, counts, strict=True)):
            place = row + 0.26 * (step - 1)
            panel.barh(place, count, 0.24, color=_colour(row), alpha=alpha, linewidth=0)
            _beside(panel, f"{number(count, 3)} {what}", (count, place), (4, 0))
    largest = max(model.effective_dimension.value for model in findings.models)
    panel.set_xlim(0, max(1.65 * widest, 2.1 * largest))
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    panel.xaxis.set_major_formatter(_THOUSANDS)
    panel.set_xlabel("directions in parameter space")
    panel.set_title(f"How much do {findings.rows_used:,} rows resolve?", loc="left")
    _name_rows(panel, findings, first=1)
    panel.grid(False)


def draw_curves(panel: Axes, findings: Findings) -> None:
    for index, model in list(enumerate(findings.models))[1:]:
        shade, curve = _colour(index), model.curve
        panel.plot(
            curve.n, curve.effective_dimension, color=shade, lw=2, label=_label(findings, model)
        )
        panel.plot(findings.rows_used, model.effective_dimension.value, "o", color=shade)
    panel.axvline(findings.rows_used, color=GUIDE, linestyle=":", linewidth=1, label="this table")
    panel.set(xscale="log", xlabel="rows", ylabel="effective dimension")
    from_zero(panel, room=0.35)
    panel.xaxis.set_major_formatter(_THOUSANDS)
    panel.yaxis.set_major_formatter(_THOUSANDS)
    panel.xaxis.set_minor_formatter(NullFormatter())
    panel.set_title("And with more rows?", loc="left")
    panel.legend(fontsize=9, edgecolor="none", framealpha=0.9)


def draw_forecast(panel: Axes, findings: Findings) -> None:
    styles = {"reliable": "-", "rough": "--", "unreliable": ":"}
    for index, model in list(enumerate(findings.models))[1:]:
        rows, errors = np.transpose([(step.rows, step.error) for step in model.forecast])
        mark = (
            "" if model.forecast_reliability == "reliable" else f" ({model.forecast_reliability})"
        )
        line = f"o{styles[model.forecast_reliability]}"
        panel.plot(rows, errors, line, color=_colour(index), label=_label(findings, model) + mark)
    panel.set(xlabel="rows", ylabel="expected log loss above the truth")
    from_zero(panel)
    panel.set_xscale("log")
    panel.set_xticks(rows, [number(n) for n in rows])
    panel.minorticks_off()
    panel.set_title("What would more rows buy?", loc="left")
    panel.legend(frameon=False, fontsize=9)


def _edge(findings: Findings) -> float:
    """Return the largest difference to draw. A hopeless model would squash the close ones."""
    reaches = sorted(model.difference + model.standard_error for model in findings.models)
    tied = [m for m in findings.models if m.name in findings.indistinguishable]
    edge = max(reaches[1], 1e-4, *(model.difference + model.standard_error for model in tied))
    for reach in reaches:
        edge = max(edge, reach) if reach < 8 * edge else edge
    return 1.15 * edge


def _colour(index: int) -> str:
    return colour(index - 1) if index else GUIDE


def _label(findings: Findings, model: ModelFindings) -> str:
    return literal(printable(label(findings, model)))


def _beside(panel: Axes, text: str, point: Any, offset: tuple[int, int], **style: Any) -> None:
    panel.annotate(text, point, offset, textcoords="offset points", va="center", size=9, **style)


def _name_rows(panel: Axes, findings: Findings, *, first: int) -> None:
    models = findings.models[first:]
    panel.set_yticks(
        range(first, len(findings.models)), [_label(findings, model) for model in models]
    )
    for tick, model in zip(panel.get_yticklabels(), models, strict=True):
        tick.set_fontweight("bold" if model.name == findings.recommended else "normal")
    panel.set_ylim(len(findings.models) - 0.5, first - 0.6)
    panel.tick_params(axis="y", length=0)
