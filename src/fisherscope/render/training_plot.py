"""The plot of effective dimension against the training step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fisherscope.render.dimension_text import size
from fisherscope.render.figures import colour, from_zero, panels


def dimension_by_step(steps: Sequence[int], sizes: np.ndarray, table: np.ndarray) -> Figure:
    """Draw value, lower end, upper end and resolved count, shape (4, steps, sizes).

    Where no upper end is known, the line is dotted and has no band.
    """
    figure, (left, right) = panels(2)
    marker = "o" if len(steps) < 40 else ""
    for index, n in enumerate(sizes):
        values, lower, upper, resolved = table[:, :, index]
        ink, known = colour(index), np.isfinite(upper)
        style: dict[str, Any] = {
            "color": ink,
            "marker": marker,
            "ms": 3,
            "ls": "-" if known.all() else ":",
        }
        left.plot(steps, values, label=f"n = {size(n)}", **style)
        right.plot(steps, resolved, **style)
        if (upper > lower)[known].any():
            upper = np.where(known, upper, lower)
            left.fill_between(steps, lower, upper, known, color=ink, alpha=0.2, lw=0)
            left.vlines(steps, lower, upper, ink, alpha=0.4, lw=1)
    for axes, label in ((left, "effective dimension"), (right, "resolved count")):
        axes.set(xlabel="step", ylabel=label)
        from_zero(axes)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    left.legend(fontsize="small", framealpha=0.8, edgecolor="none")
    return figure
