"""The risk of learning rules against the sample size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fisherscope.render.figures import GUIDE, colour, literal, panels


def learning_curves(
    n: np.ndarray,
    curves: Mapping[str, tuple[np.ndarray, np.ndarray]],
    optimal: np.ndarray,
    delta: float,
) -> Figure:
    """Plot each rule's risk, and its excess over the optimal rule's.

    Every curve has shape (sizes, 2): values and standard errors. Bars span 95%.
    """
    figure, (risks, excesses) = panels(2)
    for index, (name, (risk, excess)) in enumerate(curves.items()):
        infinite = np.isinf(risk[:, 0])
        remark = (
            " (infinite)" if infinite.all() else " (infinite where absent)" * bool(infinite.any())
        )
        _draw(risks, n, risk, color=colour(index), marker="o", label=literal(name + remark))
        # The optimal rule's own excess is rounding, which would stretch the axis to 1e-30.
        shown = np.where(excess[:, :1] > 1e-12 * optimal[:, :1], excess, np.nan)
        _draw(excesses, n, shown, color=colour(index), marker="o")
    _draw(risks, n, optimal, color=GUIDE, marker="_", linestyle="--", label="δ-optimal rule")
    risks.set(title=f"Risk at δ = {delta:g}")
    excesses.set(title="Excess over the δ-optimal rule")
    for panel in (risks, excesses):
        panel.set(xlabel="observations n", ylabel="nats", xscale="log")
        panel.set_xlim(n.min() / 1.3, n.max() * 1.3)
        if any((np.asarray(line.get_ydata(), float) > 0).any() for line in panel.lines):
            panel.set_yscale("log")
    risks.legend(frameon=False)
    return figure


def _draw(panel: Axes, n: np.ndarray, curve: np.ndarray, **style: Any) -> None:
    order = np.argsort(n)
    values, errors = np.where(np.isfinite(curve), curve, np.nan)[order].T
    panel.errorbar(n[order], values, yerr=1.96 * errors, markersize=4, **style)
