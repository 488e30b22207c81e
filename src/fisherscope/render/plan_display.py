"""A plan of observations, in words and as a picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fisherscope.core.phrases import first_few

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ROWS, _ERRORS, _DOTS = 20, 10, 5000


@dataclass(frozen=True)
class Pool:
    """The candidates.

    Attributes:
        counts: How often the plan observes each.
        worth: What one more observation of each would add after the plan, in nats.
        coordinates: The predictors by name, if they are few.
        curve: What a curve predicts, shape (candidates, outputs).
    """

    counts: np.ndarray
    worth: np.ndarray
    coordinates: Mapping[str, np.ndarray]
    curve: np.ndarray | None


def table(pool: Pool) -> tuple[list[str], list[list[str]]]:
    """Return columns and rows. A stretch of neighbours on a line shares one row."""
    chosen = np.flatnonzero(pool.counts)
    runs = np.split(chosen, len(chosen))
    if len(chosen) > _ROWS and len(pool.coordinates) == 1:
        (x,) = pool.coordinates.values()
        if (x[1:] > x[:-1]).all():
            breaks = (np.diff(chosen) > 1) | (np.diff(pool.counts[chosen]) != 0)
            runs = np.split(chosen, np.flatnonzero(breaks) + 1)
    rows = []
    for run in runs[:_ROWS]:
        ends, times = np.unique(run[[0, -1]]), f"{pool.counts[run[0]]:,}" + " each" * (len(run) > 1)
        columns = (ends, *(x[ends] for x in pool.coordinates.values()))
        rows.append([*(" to ".join(map(_cell, column)) for column in columns), times])
    if len(runs) > _ROWS:
        rest = pool.counts[runs[_ROWS][0] :]
        blanks = [""] * len(pool.coordinates)
        rows.append([f"{np.count_nonzero(rest):,} more", *blanks, f"{rest.sum():,}"])
    return ["candidate", *pool.coordinates, "times"], rows


def _cell(value: Any) -> str:
    return f"{value:.{5 if abs(value) < 1e5 else 12}g}" if isinstance(value, float) else str(value)


def errors_sentence(
    errors: Mapping[str, float], others: Mapping[str, Mapping[str, float]], goals: Sequence[str]
) -> str:
    """Return the standard errors to expect, the goals' first, each beside its `others`."""

    def shown(name: object) -> str:
        beside = ", ".join(f"{key} {_error(one[str(name)])}" for key, one in others.items())
        return f"{name} {_error(errors[str(name)])}" + f" ({beside})" * bool(beside)

    names = list(dict.fromkeys([*goals, *errors]))
    return f"Standard errors to expect: {first_few(names, _ERRORS, shown)}."


def _error(value: float) -> str:
    return f"{value:.3g}" if np.isfinite(value) else "undetermined"


def figure(pool: Pool) -> "Figure":
    from fisherscope.render.figures import literal, panels

    numeric = {name: x for name, x in pool.coordinates.items() if x.dtype.kind in "iuf"}
    varying = {literal(name): x for name, x in numeric.items() if np.ptp(x)}
    drawn, axes = panels(2 if len(varying) == 1 and pool.curve is not None else 1)
    if len(varying) == 2:
        _plane(drawn, axes[0], pool, varying)
        return drawn
    if len(varying) == 1:
        ((label, x),) = varying.items()
    else:
        label, x = "candidates, by rank", np.argsort(np.argsort(-pool.worth)) + 1
    if len(axes) == 2 and pool.curve is not None:
        _line(axes[0], pool, x, pool.curve[:, :7], label)
        axes[0].set(ylabel="prediction", title="Measure at the orange points")
    _line(axes[-1], pool, x, pool.worth[:, None], label, counted=len(axes) == 1)
    axes[-1].set(ylabel="nats", title="What one more observation would add")
    axes[-1].set_ylim(bottom=0)
    return drawn


def _line(
    axes: "Axes", pool: Pool, x: np.ndarray, y: np.ndarray, label: str, counted: bool = True
) -> None:
    from fisherscope.render.figures import colour

    order, chosen = np.argsort(x), np.flatnonzero(pool.counts)
    for place, column in enumerate(y.T):
        axes.plot(x[order], column[order], color=colour(place + (place > 0)))
    for column in y.T:
        axes.plot(x[chosen], column[chosen], "o", color=colour(1), clip_on=False)
    if counted:
        _label_repeats(axes, pool, x, y[:, 0])
    axes.set_xlabel(label)
    axes.margins(y=0.12)
    if x.min() > 0 and np.median(x) < x.max() / 10:
        axes.set_xscale("log")


def _plane(drawn: "Figure", axes: "Axes", pool: Pool, named: Mapping[str, np.ndarray]) -> None:
    from fisherscope.render.figures import colour

    (across, x), (up, y) = named.items()
    some, chosen = slice(None, None, -(-len(x) // _DOTS)), np.flatnonzero(pool.counts)
    dots = axes.scatter(x[some], y[some], c=pool.worth[some], s=14, cmap="Blues", vmin=0)
    drawn.colorbar(dots, label="nats from one more observation")
    axes.plot(x[chosen], y[chosen], "o", color=colour(1))
    _label_repeats(axes, pool, x, y)
    axes.margins(0.08)
    axes.set(xlabel=across, ylabel=up, title="Measure at the orange points")


def _label_repeats(axes: "Axes", pool: Pool, x: np.ndarray, y: np.ndarray) -> None:
    if np.count_nonzero(pool.counts) <= _ROWS:
        for place in np.flatnonzero(pool.counts > 1):
            text, at = f"×{pool.counts[place]:,}", (x[place], y[place])
            axes.annotate(text, at, xytext=(4, 6), textcoords="offset points")
