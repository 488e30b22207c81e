"""Plots of effective dimension against n or the training step, of spectra, and of layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fisherscope.core.phrases import number
from fisherscope.render.figures import COLOURS, GUIDE, colour, from_zero, literal, panels

_MOST_THRESHOLDS, _MOST_SHARES = 4, 6


@dataclass(frozen=True, eq=False)
class DimensionCurve:
    """One model, ready to draw.

    Attributes:
        line: Rows of n, value, lower and upper end over a wide range of n, shape (4, points).
        resolved: The resolved count at those n.
        marks: The same four rows at the n that were asked for.
        thresholds: 1/κ for each of those n.
        rank: None where it is not known. The eigenvalues and the count are then lower bounds.
        eigenvalues: Of F̂, shape (draws, k).
        weights: The draws' shares of the domain.
    """

    name: str
    line: np.ndarray
    resolved: np.ndarray
    marks: np.ndarray
    thresholds: Mapping[float, float]
    d: int
    rank: int | None
    eigenvalues: np.ndarray
    weights: np.ndarray


def dimension_and_spectrum(curve: DimensionCurve) -> Figure:
    figure, (left, right) = panels(2)
    bounded = curve.rank is None
    _draw_dimension(
        left, curve, colour(0), _named("effective dimension", _is_bound(curve.line[1:]))
    )
    count = _named("resolved count", bounded)
    left.plot(curve.line[0], curve.resolved, color=colour(1), lw=1.2, label=count)
    levels = {f"d = {curve.d:,}": (curve.d, "--")}
    if curve.rank == curve.d:
        levels = {f"d = rank = {curve.d:,}": (curve.d, "--")}
    elif curve.rank is not None:
        levels[f"rank = {curve.rank:,}"] = (curve.rank, ":")
    for label, (height, style) in levels.items():
        left.axhline(height, color=GUIDE, ls=style, lw=1, label=label)
    _finish_dimension(left, curve.d / curve.line[1].max())
    _draw_spectrum(right, curve.eigenvalues, curve.weights, colour(0))
    _finish_spectrum(right, curve.thresholds, bounded)
    return figure


def comparison(curves: Sequence[DimensionCurve]) -> Figure:
    figure, (left, right) = panels(2)
    for index, curve in enumerate(curves):
        rank = "" if curve.rank is None else f", rank {curve.rank:,}"
        label = f"{literal(curve.name)} (d = {curve.d:,}{rank})"
        _draw_dimension(left, curve, colour(index), _named(label, _is_bound(curve.line[1:])))
        _draw_spectrum(right, curve.eigenvalues, curve.weights, colour(index))
    peaks = [curve.line[1].max() for curve in curves]
    _finish_dimension(left, max(peaks) / min(peaks))
    thresholds = {n: at for curve in curves for n, at in curve.thresholds.items()}
    _finish_spectrum(right, thresholds, any(curve.rank is None for curve in curves))
    return figure


def spectrum(
    eigenvalues: np.ndarray, weights: np.ndarray, thresholds: Mapping[float, float], bounded: bool
) -> Figure:
    figure, (axes,) = panels()
    _draw_spectrum(axes, eigenvalues, weights, colour(0))
    _finish_spectrum(axes, thresholds, bounded)
    return figure


def eigenpairs(values: np.ndarray, shares: Mapping[str, np.ndarray]) -> Figure:
    """Draw eigenvalues, and each parameter's share of their vectors. Small ones are pooled."""
    figure, (left, right) = panels(2)
    ranks, bottom = np.arange(1, len(values) + 1), np.zeros(len(values))
    left.plot(ranks, values, ".-", color=colour(0))
    left.set(xlabel="rank", ylabel="eigenvalue of the Fisher matrix")
    from_zero(left)
    names = sorted(shares, key=lambda name: -shares[name].sum())
    for index, name in enumerate(names[:_MOST_SHARES]):
        right.bar(ranks, shares[name], bottom=bottom, color=colour(index), label=literal(name))
        bottom = bottom + shares[name]
    if len(names) > _MOST_SHARES:
        right.bar(ranks, 1 - bottom, bottom=bottom, color=GUIDE, label="the rest")
    right.set(xlabel="rank", ylabel="share of the eigenvector")
    figure.legend(loc="outside right upper", fontsize="small", frameon=False)
    for axes in (left, right):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def layer_bars(labels: Sequence[str], columns: np.ndarray, bounded: bool, title: str) -> Figure:
    """Draw rows of value, lower end, upper end and resolved count, shape (4, layers)."""
    values, lower, upper, resolved = columns
    inches = 5.5 + 0.07 * max(map(len, labels)), 1.6 + 0.32 * len(labels)
    figure, (axes,) = panels(size=inches)
    rows = np.arange(len(labels))
    dimension = _named("effective dimension", _is_bound(columns[:3]))
    axes.barh(rows - 0.2, values, 0.4, color=colour(0), label=dimension)
    axes.barh(rows + 0.2, resolved, 0.4, color=colour(1), label=_named("resolved count", bounded))
    if (wide := np.isfinite(upper) & (upper > lower)).any():
        axes.hlines(rows[wide] - 0.2, lower[wide], upper[wide], "black", label="bounds")
    axes.set_xlabel("on the whole model's scale")
    axes.set_yticks(rows, [literal(label) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(visible=False, axis="y")
    figure.suptitle(title, fontsize="medium")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def dimension_by_step(
    steps: Sequence[int],
    sizes: np.ndarray,
    table: np.ndarray,
    bounded: bool = False,
    layers: Mapping[str, np.ndarray] | None = None,
) -> Figure:
    """Draw value, lower end, upper end and resolved count, shape (4, steps, sizes).

    Where no upper end is known, the line is dotted and has no band. `layers` holds the first
    three for each layer, shape (3, steps).
    """
    figure, (left, right, *third) = panels(3 if layers else 2)
    marker = "o" if len(steps) < 40 else ""
    for index, n in enumerate(sizes):
        values, lower, upper, resolved = table[:, :, index]
        ink, known = colour(index), np.isfinite(upper)
        line = marker + ("-" if known.all() else ":")
        left.plot(steps, values, line, color=ink, ms=3, label=f"n = {number(n)}")
        right.plot(steps, resolved, line, color=ink, ms=3)
        if (upper > lower)[known].any():
            upper = np.where(known, upper, lower)
            left.fill_between(steps, lower, upper, known, color=ink, alpha=0.2, lw=0)
            left.vlines(steps, lower, upper, ink, alpha=0.4, lw=1)
    labels = [
        _named("effective dimension", _is_bound(table[:3])),
        _named("resolved count", bounded),
    ]
    if layers:
        for index, (name, (values, _, _)) in enumerate(layers.items()):
            line = ("-", "--", ":")[index // len(COLOURS) % 3]
            third[0].plot(
                steps, values, marker + line, color=colour(index), ms=3, label=literal(name)
            )
        third[0].legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        labels.append(_named("layer, on the whole's scale", any(map(_is_bound, layers.values()))))
    for axes, label in zip((left, right, *third), labels, strict=True):
        axes.set(xlabel="step", ylabel=label)
        from_zero(axes)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    left.legend(fontsize="small", framealpha=0.8, edgecolor="none")
    return figure


def evidence_by_precision(
    curve: np.ndarray, precision: float, ends: tuple[float, float, float]
) -> Figure:
    """Draw rows of α and the evidence's guaranteed ends, with the result at its own α."""
    figure, (axes,) = panels()
    precisions, lower, upper = curve
    if (upper > lower).any():
        axes.fill_between(precisions, lower, upper, color=colour(0), alpha=0.2, label="bounds")
    else:
        axes.plot(precisions, lower, color=colour(0), label="with θ held fixed")
    axes.vlines(precision, ends[1], ends[2], colour(1))
    axes.plot(precision, ends[0], "o", color=colour(1), label=f"α = {number(precision, 3)}")
    # The penalty grows as α itself, and would flatten the peak.
    top = upper.max()
    depth = 1.5 * max(top - lower[0], top - lower[len(lower) // 2], 1)
    axes.set(xscale="log", ylim=(top - depth, top + depth / 10))
    axes.set(xlabel="prior precision α", ylabel="log evidence, in nats")
    axes.legend(fontsize="small", framealpha=0.8, edgecolor="none")
    return figure


def _is_bound(ends: np.ndarray) -> bool:
    """Return whether any of the values, in the first row, is only its own lower end."""
    values, lower, upper = ends
    return bool(((values == lower) & (lower < upper)).any())


def _named(label: str, is_bound: bool) -> str:
    return f"{label}, at least" if is_bound else label


def _draw_dimension(axes: Axes, curve: DimensionCurve, ink: str, label: str) -> None:
    """Where no upper end is known, the line is dotted and has no band."""
    sizes, values, lower, upper = curve.line
    known = np.isfinite(upper)
    axes.plot(sizes, np.where(known, values, np.nan), color=ink, label=label)
    if not known.all():
        axes.plot(sizes, values, color=ink, ls=":")
    if (upper > lower)[known].any():
        axes.fill_between(sizes, lower, np.where(known, upper, lower), known, color=ink, alpha=0.2)
    sizes, values, lower, upper = curve.marks
    axes.plot(sizes, values, "o", color=ink, ms=4)
    axes.vlines(sizes, lower, np.where(np.isfinite(upper), upper, values), ink)


def _finish_dimension(axes: Axes, span: float) -> None:
    axes.set(xscale="log", xlabel="observations n", ylabel="dimension")
    if span > 30:
        axes.set_yscale("log", nonpositive="mask")
    else:
        from_zero(axes)
    axes.legend(fontsize="small", framealpha=0.8, edgecolor="none")


def _draw_spectrum(axes: Axes, eigenvalues: np.ndarray, weights: np.ndarray, ink: str) -> None:
    """Over a domain: each eigenvalue's median, and a band that holds 80% of the domain."""
    width = np.count_nonzero(eigenvalues, axis=1).max()
    low, middle, high = np.quantile(
        eigenvalues[:, : max(width, 1)], [0.1, 0.5, 0.9], 0, weights=weights, method="inverted_cdf"
    )
    order = np.arange(1, len(middle) + 1)
    axes.plot(order, np.where(middle > 0, middle, np.nan), ".-" if width < 60 else "-", color=ink)
    if (high > low).any():
        axes.fill_between(order, low, high, low > 0, color=ink, alpha=0.2, lw=0)


def _finish_spectrum(axes: Axes, thresholds: Mapping[float, float], bounded: bool) -> None:
    sizes = sorted(thresholds)
    for index in np.unique(np.linspace(0, len(sizes) - 1, _MOST_THRESHOLDS).round())[: len(sizes)]:
        n = sizes[int(index)]
        axes.axhline(thresholds[n], color=GUIDE, ls="--", lw=1)
        place = {"xycoords": ("axes fraction", "data"), "ha": "right", "va": "bottom"}
        axes.annotate(f"1/κ at n = {number(n)}", (1, thresholds[n]), size="small", **place)  # type: ignore[arg-type]
    label = _named("normalised eigenvalue", bounded)
    axes.set(yscale="log", xlabel="index", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
