"""Each layer's own effective dimension."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fisherscope.api.dimensions.dimension_result import EffectiveDimension
from fisherscope.api.result import Result
from fisherscope.core.errors import InputError
from fisherscope.core.phrases import number
from fisherscope.core.spectra import Layer, Sample
from fisherscope.dimension.reading import Reader
from fisherscope.render.dimension_text import ends
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_ADDITIVE = "Layers' dimensions do not add up to the whole"


@dataclass(frozen=True)
class LayerDimension:
    """What `effective_dimension` gives with `params=` set to this layer alone.

    `trace_share` is its part of the whole Fisher matrix's trace. A layer whose block is zero has
    dimension 0.
    """

    name: str
    d: int
    trace_share: float
    kind: str
    value: float
    lower: float
    upper: float
    resolved: float


@dataclass(frozen=True, repr=False, eq=False)
class Layers(Result):
    """A table of layers at one n.

    Attributes:
        layers: One row for each module that holds selected parameters, in the model's order.
        whole: The result for all of them together.
    """

    layers: tuple[LayerDimension, ...]
    whole: EffectiveDimension

    @property
    def warnings(self) -> tuple[str, ...]:
        """Those of the whole, and the layers whose own bounds say little."""
        wide = [x.name for x in self.layers if 2 * x.lower < x.upper < math.inf]
        if not wide:
            return self.whole.warnings
        return (
            *self.whole.warnings,
            f"The brackets of {', '.join(wide)} are wider than a factor of two, so they are "
            "uninformative. Raise max_rank, or measure each alone with params= and tolerance=.",
        )

    def plot(self) -> "Figure":
        """Draw each layer's dimension and resolved count as bars."""
        from fisherscope.render import dimension_plots

        return dimension_plots.layer_bars(
            [f"{layer.name} (d = {layer.d:,})" for layer in self.layers],
            np.array([[x.value, x.lower, x.upper, x.resolved] for x in self.layers]).T,
            f"{NOT_ADDITIVE}: {number(self.whole.value)} at n = {number(self.whole.n)}",
        )

    def _summary(self) -> Summary:
        whole = self.whole
        total = LayerDimension(
            "(whole)", whole.d, 1, whole.kind, whole.value, whole.lower, whole.upper, whole.resolved
        )
        table = [
            ["layer", "kind", "parameters", "trace", "dimension", "lower", "upper", "resolved"]
        ]
        for x in (*self.layers, total):
            facts = [x.name, x.kind, f"{x.d:,}", f"{x.trace_share:.1%}"]
            table.append([*facts, *ends(x.value, x.lower, x.upper), number(x.resolved)])
        if all(x.kind == "exact" for x in (*self.layers, total)):
            table = [[*row[:5], row[7]] for row in table]
        note = f"{NOT_ADDITIVE}: they share directions, and each is normalised by its own trace."
        title = f"Effective dimension by layer at n = {number(whole.n)}"
        return Summary(title, table[0], table[1:], [note], self.warnings, text_columns=2)

    def _fields(self) -> dict[str, Any]:
        return {
            "layers": self.layers,
            "whole": self.whole._fields(),
            "note": f"{NOT_ADDITIVE}.",
            "warnings": self.warnings,
        }


def layer_table(whole: EffectiveDimension) -> Layers:
    """Return the layers of `whole`'s spectrum, at its n."""
    if np.ndim(whole.n):
        raise InputError("A table of layers is for one n. Pass a number, not a list.")
    return Layers(tuple(_row(x, whole) for x in whole.spectrum._sample.spectra.layers), whole)


def _row(layer: Layer, whole: EffectiveDimension) -> LayerDimension:
    setting, name = whole.spectrum._setting, layer.name or "(root)"
    if not layer.spectra.traces.any():
        return LayerDimension(name, layer.d, 0.0, "exact", 0.0, 0.0, 0.0, 0.0)
    reader = Reader(Sample.even(whole.method, layer.spectra), layer.d, setting.rows)
    x = reader.read(whole.kappa)
    share = reader.mean_trace / whole.spectrum.mean_trace
    if setting.sampled:
        return LayerDimension(name, layer.d, share, "estimate", x.value, 0, math.inf, x.resolved)
    return LayerDimension(name, layer.d, share, x.kind, x.value, x.lower, x.upper, x.resolved)
