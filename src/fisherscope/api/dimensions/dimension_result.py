"""The effective dimension of one model, or of several side by side, at one or several n."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fisherscope.api.by_model import ByModel
from fisherscope.api.result import Result
from fisherscope.core.phrases import number
from fisherscope.dimension.cautions import cautions
from fisherscope.dimension.formula import Scale, shaped
from fisherscope.dimension.reading import KINDS, Reading, from_sampled_labels
from fisherscope.render.dimension_text import CLAIMS, at_least, marked_ends, noise_note, provenance
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fisherscope.api.dimensions.layers import Layers
    from fisherscope.api.dimensions.spectrum import Spectrum
    from fisherscope.render.dimension_plots import DimensionCurve


@dataclass(frozen=True, repr=False, eq=False)
class EffectiveDimension(Result):
    """What `effective_dimension` returns. Numbers are shaped like n: floats, or arrays.

    Attributes:
        n: The numbers of observations.
        kappa: The resolution κ at each.
        value: The effective dimension. It is never clipped, and can exceed d.
        lower: The lower end. What the ends claim depends on `kind`.
        upper: The upper end, infinite where it is not known.
        kind: "exact"; "bounds", which are guaranteed; "interval", at 95%; or "estimate". With
            several n, the weakest among them.
        resolved: The number of eigenvalues of F̂ at or above 1/κ, averaged over the domain.
        resolved_is_bound: Whether that is only a lower bound, as it is beyond `max_rank`.
        effective_sample_size: How many equally weighted draws the integral is worth.
        d: The number of selected parameters.
        scale: "berezniuk" or "abbas".
        gamma: The constant of the Abbas scale.
        domain: The domain, in words.
        engine: How the Fisher matrices were computed.
        method: How the domain was covered.
        inputs: The number of inputs.
        max_rank: The largest matrix side that was decomposed.
        seed: Of every random choice.
        warnings: What to know before relying on the numbers.
        spectrum: Gives the dimension at any other n, and can be saved.
    """

    n: Any
    kappa: Any
    value: Any
    lower: Any
    upper: Any
    kind: str
    resolved: Any
    resolved_is_bound: bool
    effective_sample_size: Any
    d: int
    scale: str
    gamma: float
    domain: str
    engine: str
    method: str
    inputs: int
    max_rank: int
    seed: int
    warnings: tuple[str, ...]
    spectrum: "Spectrum"
    _readings: Sequence[Reading]

    def plot(self) -> "Figure":
        """Draw the dimension against n, with d and the rank marked, beside the spectrum."""
        from fisherscope.render import dimension_plots

        return dimension_plots.dimension_and_spectrum(self._curve())

    def layers(self) -> "Layers":
        """Return the table of layers at this result's one n. It needs `layers=`."""
        from fisherscope.api.dimensions.layers import layer_table

        return layer_table(self)

    def _curve(self, name: str = "") -> "DimensionCurve":
        marks = np.array([np.ravel(x) for x in (self.n, self.value, self.lower, self.upper)])
        return self.spectrum._curve(name, Scale(self.scale, self.gamma), marks)

    def _rows(self) -> list[list[str]]:
        columns = map(np.ravel, (self.n, self.value, self.lower, self.upper, self.resolved))
        is_low, is_bound = self.spectrum._setting.sampled, self.resolved_is_bound
        return [
            [number(n), *marked_ends(value, lower, upper, is_low), at_least(resolved, is_bound)]
            for n, value, lower, upper, resolved in zip(*columns, strict=True)
        ]

    def _summary(self) -> Summary:
        columns = ["n", "dimension", "lower", "upper", "resolved"]
        rows = self._rows()
        if self.kind == "exact":
            columns, *rows = ([*row[:2], row[4]] for row in (columns, *rows))
        if len(self.spectrum.traces) > 1:
            columns.append("effective draws")
            for row, draws in zip(rows, np.ravel(self.effective_sample_size), strict=True):
                row.append(number(draws, 3))
        formula = Scale(self.scale, self.gamma).formula
        where = provenance(self.spectrum._sample, self.spectrum._setting)
        return Summary(
            f"Effective dimension of {self.d:,} parameters ({CLAIMS[self.kind]})",
            columns,
            rows,
            [f"{where} Scale: {formula}.", noise_note(self.spectrum.mean_trace)],
            self.warnings,
            text_columns=0,
        )

    def _fields(self) -> dict[str, Any]:
        own = {k: v for k, v in vars(self).items() if k not in ("spectrum", "_readings")}
        return own | {k: v for k, v in self.spectrum._facts().items() if k not in own}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(ByModel[EffectiveDimension]):
    """A read-only mapping from each model's name to its result. They print and plot together."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """Every model's warnings, each after the model's name."""
        return tuple(f"{name}: {text}" for name in self for text in self[name].warnings)

    def plot(self) -> "Figure":
        """Draw each model's dimension against n, beside their spectra."""
        from fisherscope.render import dimension_plots

        return dimension_plots.comparison([self[name]._curve(str(name)) for name in self])

    def _summary(self) -> Summary:
        named = [(str(name), result) for name, result in self.items()]
        title = "Effective dimensions"
        return side_by_side(title, "model", named, warnings=self.warnings, text_columns=2)

    def _fields(self) -> dict[str, Any]:
        models = {name: result._fields() for name, result in self.items()}
        return {"models": models, "warnings": self.warnings}


def side_by_side(
    title: str, label: str, results: Sequence[tuple[str, EffectiveDimension]], **layout: Any
) -> Summary:
    """Return one table of several results, each after its own entry in the column `label`."""
    table = [[label, "kind", "parameters", "n", "dimension", "lower", "upper", "resolved", "tr F"]]
    for name, result in results:
        trace = number(result.spectrum.mean_trace, 3)
        table += [[name, result.kind, f"{result.d:,}", *row, trace] for row in result._rows()]
    if all(result.kind == "exact" for _, result in results):
        table = [row[:5] + row[7:] for row in table]
    domains, last = dict.fromkeys(result.domain for _, result in results), results[-1][1]
    note = f"Domain: {'; '.join(domains)}. Scale: {Scale(last.scale, last.gamma).formula}."
    return Summary(title, table[0], table[1:], [note, noise_note()], **layout)


def build_result(
    spectrum: "Spectrum", sizes: np.ndarray, scale: Scale, readings: Sequence[Reading]
) -> EffectiveDimension:
    """Return the result for one reading at each of `sizes`."""
    sample, setting = spectrum._sample, spectrum._setting
    said = cautions(sizes.ravel().tolist(), readings, sample, setting)
    if setting.sampled and not readings[0].narrowed:
        readings = [from_sampled_labels(reading) for reading in readings]

    def column(name: str) -> Any:
        return shaped([getattr(reading, name) for reading in readings], sizes)

    return EffectiveDimension(
        n=shaped(sizes, sizes),
        kappa=column("resolution"),
        value=column("value"),
        lower=column("lower"),
        upper=column("upper"),
        kind=max((reading.kind for reading in readings), key=KINDS.index),
        resolved=column("resolved"),
        resolved_is_bound=any(reading.lower_counts for reading in readings),
        effective_sample_size=column("effective_sample_size"),
        d=setting.d,
        scale=scale.name,
        gamma=scale.gamma,
        domain=setting.domain,
        engine=sample.spectra.engine,
        method=sample.method,
        inputs=setting.inputs,
        max_rank=setting.max_rank,
        seed=setting.seed,
        warnings=(*sample.spectra.warnings, *said),
        spectrum=spectrum,
        _readings=readings,
    )
