"""Profile likelihoods, and the Jacobian's spectrum against its noise floor."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter
from scipy.interpolate import PchipInterpolator

from fisherscope.identification.intervals import Profile
from fisherscope.identification.quantity import Quantity
from fisherscope.identification.study import Study
from fisherscope.render.figures import GUIDE, colour, literal, panels
from fisherscope.render.identification_text import shown

_PANELS, _ACROSS = 11, 4


def profiles_and_spectrum(study: Study) -> Figure:
    each = [*shown(study, _PANELS)[0], *study.combinations][:_PANELS]
    rows = math.ceil((len(each) + 1) / _ACROSS)
    figure, axes = panels(len(each) + 1, size=(3.1, 2.7), rows=rows)
    across = math.ceil(len(axes) / rows)
    for place, (panel, one) in enumerate(zip(axes, each, strict=False)):
        _profile(panel, one, study.profiles.get(one.expression), study.critical)
        if not place % across:
            panel.set_ylabel("Rise in -2 log likelihood")
    _spectrum(axes[-1], study)
    return figure


def _profile(panel: Axes, one: Quantity, profile: Profile | None, critical: float) -> None:
    shade = colour(0 if one.determined else 1)
    if profile is not None:
        places, heights = _followed(panel, profile, critical)
        panel.plot(places, heights**2, color=shade)
    elif 0 < one.standard_error < math.inf:
        heights = np.linspace(-1.3, 1.3, 101) * critical
        panel.plot(one.value + heights * one.standard_error, heights**2, color=shade, ls=":")
    else:
        panel.plot(one.value + np.array([-0.5, 0.5]) * (one.value or 1), [0, 0], color=shade)
    left, right = panel.get_xlim()
    panel.axvspan(max(one.lower, left), min(one.upper, right), color=shade, alpha=0.1, lw=0)
    panel.axhline(critical**2, color=GUIDE, ls="--", lw=1)
    _label(panel, "95%", 0.46, critical**2)
    panel.set(xlim=(left, right), ylim=(-0.05 * critical**2, 1.5 * critical**2))
    if panel.get_xscale() == "linear":
        panel.xaxis.set_major_locator(MaxNLocator(4))
    linear = profile is None and one.standard_error < math.inf
    verdict = "determined" if one.determined else "not determined"
    panel.set_title(f"{verdict}{', if linear' * (linear and one.determined)}", fontsize="medium")
    panel.set_xlabel(literal(one.expression))


def _label(panel: Axes, text: str, across: float, height: float) -> None:
    axes = panel.get_yaxis_transform()
    panel.text(across, height, text, transform=axes, color=GUIDE, va="bottom", fontsize="small")


def _followed(panel: Axes, profile: Profile, critical: float) -> tuple[np.ndarray, np.ndarray]:
    """Mark the points that were computed, and return a curve through them, in which z is smooth."""
    lower, upper = (end.path for end in profile)
    places, first = np.unique(np.concatenate([lower[:, 0], upper[:, 0]]), return_index=True)
    heights = np.concatenate([-lower[:, 1], upper[:, 1]])[first]
    kept = np.abs(heights) < 1.5 * critical
    places, heights = places[kept], heights[kept]
    panel.plot(places, heights**2, ".", color=GUIDE, ms=4, zorder=3)
    if len(places) < 2:
        return places, heights
    if places[0] > 0 and places[-1] > 30 * places[0]:
        panel.set_xscale("log")
        panel.xaxis.set_minor_formatter(NullFormatter())
        grid = np.geomspace(places[0], places[-1], 200)
        return grid, PchipInterpolator(np.log(places), heights)(np.log(grid))
    if np.abs(places).max() > 100 * (linear := np.abs(lower[0, 0])) > 0:
        panel.set_xscale("symlog", linthresh=10 ** math.ceil(math.log10(linear)))
    grid = np.unique(np.linspace(places[:-1], places[1:], 30))
    return grid, PchipInterpolator(places, heights)(grid)


def _spectrum(panel: Axes, study: Study) -> None:
    factor = study.factor
    singular = np.zeros(factor.d)
    singular[: len(factor.singular)] = factor.singular
    # An exact zero has no place on a logarithmic axis, so it lies at the bottom.
    bottom = factor.floor / 1e3
    places, heights = np.arange(1, factor.d + 1), singular.clip(bottom)
    size = 6 if factor.d <= 50 else 2
    for part, shade in ((slice(factor.rank), 0), (slice(factor.rank, None), 1)):
        panel.semilogy(places[part], heights[part], "o", color=colour(shade), ms=size)
    panel.axhspan(bottom / 3, factor.floor, color=GUIDE, alpha=0.15, lw=0)
    _label(panel, "noise floor", 0.03, factor.floor)
    panel.set(xlim=(0.5, factor.d + 0.5), ylim=(bottom / 3, None), xlabel="Direction")
    panel.set_ylabel("Scaled singular value")
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    panel.set_title(f"rank {factor.rank:,} of {factor.d:,}", fontsize="medium")
