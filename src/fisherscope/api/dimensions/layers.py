"""The effective dimension of each layer, or group of parameters."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fisherscope.api.dimensions.dimension_result import EffectiveDimension
from fisherscope.api.result import Result
from fisherscope.core.errors import InputError
from fisherscope.core.phrases import number
from fisherscope.core.spectra import Layer
from fisherscope.dimension.reading import KINDS, LayerReadings, from_sampled_labels, read_layer
from fisherscope.render.dimension_text import at_least, marked_ends
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_ADDITIVE = "Layers' dimensions do not add up to the whole"
_NUMBERS = ("value", "lower", "upper", "resolved")


@dataclass(frozen=True)
class LayerDimension:
    """One layer or group, on the whole model's scale and on its own.

    On the common scale its block of F̂ is normalised by the whole model's trace, so layers can be
    compared, and none exceeds the whole. A layer whose block is zero has dimension 0.

    Attributes:
        name: That of the module or the group.
        d: Its number of selected parameters.
        trace_share: Its part of the whole Fisher matrix's trace.
        kind: What the ends claim, on both scales. Beyond `max_rank`, counts are lower bounds.
        value: What `effective_dimension` gives with `params=` set to this layer alone.
        lower: Its lower end.
        upper: Its upper end.
        resolved: The resolved count on that scale.
        common: The dimension on the common scale.
        common_lower: Its lower end.
        common_upper: Its upper end.
        common_resolved: The resolved count on the common scale.
        share: `common` over the whole model's dimension. Layers overlap, so shares add up to 1 or
            more. Unless both are exact, it is `common_lower` over the whole's upper end; under
            sampled labels, it is the ratio of two estimates.
    """

    name: str
    d: int
    trace_share: float
    kind: str
    value: float = 0.0
    lower: float = 0.0
    upper: float = 0.0
    resolved: float = 0.0
    common: float = 0.0
    common_lower: float = 0.0
    common_upper: float = 0.0
    common_resolved: float = 0.0
    share: float = 0.0


@dataclass(frozen=True, repr=False, eq=False)
class Layers(Result):
    """A table of layers at one n.

    Attributes:
        layers: One for each group, or module with selected parameters, in the model's order.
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
        """Draw each layer's dimension and resolved count, on the common scale, as bars."""
        from fisherscope.render import dimension_plots

        whole, rows = self.whole, self.layers
        total = marked_ends(whole.value, whole.lower, whole.upper)[0]
        return dimension_plots.layer_bars(
            [f"{layer.name} (d = {layer.d:,})" for layer in rows],
            np.array([[*_common_ends(x), x.common_resolved] for x in rows]).T,
            any(map(self._has_lower_counts, rows)),
            f"{NOT_ADDITIVE}: {total} at n = {number(whole.n)}",
        )

    def _summary(self) -> Summary:
        whole, sampled = self.whole, self.whole.spectrum._setting.sampled
        columns = ["layer", "kind", "parameters", "trace", "share"]
        table = [[*columns, "common", "lower", "upper", "resolved", "own scale"]]
        for x in self.layers:
            is_exact = x.kind == whole.kind == "exact"
            share = f"{x.share:.1%}" if is_exact else f"≥ {math.floor(1000 * x.share) / 10:.1f}%"
            share = f"≈ {x.share:.1%}" if sampled else share
            facts = [x.name, x.kind, f"{x.d:,}", f"{x.trace_share:.1%}", share]
            count = at_least(x.common_resolved, self._has_lower_counts(x))
            table.append(
                [
                    *facts,
                    *marked_ends(*_common_ends(x), sampled),
                    count,
                    marked_ends(x.value, x.lower, x.upper, sampled)[0],
                ]
            )
        ((_, *total),) = whole._rows()
        table.append(["(whole)", whole.kind, f"{whole.d:,}", "100.0%", "100.0%", *total, total[0]])
        if whole.kind == "exact" and all(x.kind == "exact" for x in self.layers):
            table = [[row[0], *row[2:6], *row[8:]] for row in table]
        notes = [
            "Compare layers by their share and common dimension, which are on the whole model's "
            "scale. On its own scale, a layer is normalised by its own trace.",
            f"{NOT_ADDITIVE}: they have directions in common.",
        ]
        title, text = (
            f"Effective dimension by layer at n = {number(whole.n)}",
            table[0].count("kind"),
        )
        return Summary(title, table[0], table[1:], notes, self.warnings, text_columns=1 + text)

    def _has_lower_counts(self, layer: LayerDimension) -> bool:
        spectrum = self.whole.spectrum
        partial = spectrum._is_bounded or spectrum._setting.sampled
        return layer.kind == "bounds" or (layer.kind != "exact" and partial)

    def _fields(self) -> dict[str, Any]:
        return {
            "layers": self.layers,
            "whole": self.whole._fields(),
            "note": f"{NOT_ADDITIVE}.",
            "warnings": self.warnings,
        }


def layer_table(whole: EffectiveDimension) -> Layers:
    """Return the layers of `whole`'s spectrum, at its n."""
    if not whole.spectrum._sample.spectra.layers:
        raise InputError("This result holds no layers. Compute it with layers=True.")
    if np.ndim(whole.n):
        raise InputError("A table of layers is for one n. Pass a number, not a list.")
    spectrum, (reading,) = whole.spectrum, whole._readings
    layers, unit = spectrum._sample.spectra.layers, spectrum.mean_trace / whole.d
    pairs = reading.layers or [
        read_layer(layer, whole.method, spectrum._setting.rows, unit, whole.kappa)
        for layer in layers
    ]
    return Layers(tuple(_row(*each, whole) for each in zip(layers, pairs, strict=True)), whole)


def _row(layer: Layer, pair: LayerReadings, whole: EffectiveDimension) -> LayerDimension:
    name = layer.name or "(root)"
    if pair is None:
        return LayerDimension(name, layer.d, 0.0, "exact")
    own, common = pair
    share = common.lower / whole.upper
    if whole.spectrum._setting.sampled:
        own, common = map(from_sampled_labels, pair)
        share = common.value / whole.value
    numbers = [*(getattr(x, end) for x in (own, common) for end in _NUMBERS), share]
    trace_share = float(layer.spectra.traces.mean()) / whole.spectrum.mean_trace
    kind = max(own.kind, common.kind, key=KINDS.index)
    return LayerDimension(name, layer.d, trace_share, kind, *numbers)


def _common_ends(layer: LayerDimension) -> tuple[float, float, float]:
    return layer.common, layer.common_lower, layer.common_upper
