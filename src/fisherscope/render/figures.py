"""The look that all plots share, on the screen and in files."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GUIDE = "#777777"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def literal(label: object) -> str:
    """Return a label that matplotlib shows as it is: no mathematics, and not hidden."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def panels(
    count: int = 1,
    *,
    size: tuple[float, float] = (5.4, 3.9),
    managed: bool = True,
    rows: int = 1,
) -> tuple[Figure, Sequence[Axes]]:
    """Return a figure with `count` panels side by side in `rows` rows, each of `size` inches.

    A managed figure belongs to pyplot, so that notebooks and `plt.show()` display it. One that
    only goes to a file should not be.
    """
    columns = math.ceil(count / rows)
    inches = (size[0] * columns, size[1] * rows)
    if managed:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=inches, layout="constrained")
    else:
        figure = Figure(figsize=inches, layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.2)
        panel.set_axisbelow(True)
    return figure, axes


def from_zero(panel: Axes, room: float = 0.1) -> None:
    """Start the vertical axis at 0, with this share of the highest point left free above it."""
    top = panel.dataLim.y1
    panel.set_ylim(0, (1 + room) * top if 0 < top < math.inf else 1)


def image(figure: Figure, kind: str) -> bytes:
    """Return a figure as "png", "svg" or "pdf", with the same bytes on every run."""
    buffer = io.BytesIO()
    undated: Any = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    # SVG text stays text, so the reader's own fonts cover every script.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "fisherscope"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format=kind, dpi=140, metadata=undated)
    return buffer.getvalue()
