"""Several models' effective dimensions, side by side."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fisherscope.api.dimensions.dimension_result import EffectiveDimension
from fisherscope.api.result import Result
from fisherscope.dimension.scales import Scale
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result, Mapping[Any, EffectiveDimension]):
    """A read-only mapping from each model's name to its result. They print and plot together."""

    _results: Mapping[Any, EffectiveDimension]

    def __getitem__(self, name: Any) -> EffectiveDimension:
        return self._results[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Every model's warnings, each after the model's name."""
        return tuple(f"{name}: {text}" for name in self for text in self[name].warnings)

    def plot(self) -> "Figure":
        """Draw each model's dimension against n, beside their spectra."""
        from fisherscope.render import dimension_plots

        return dimension_plots.comparison([self[name]._curve(str(name)) for name in self])

    def _summary(self) -> Summary:
        table = [["model", "kind", "parameters", "n", "dimension", "lower", "upper", "resolved"]]
        for name, result in self.items():
            table += [[str(name), result.kind, f"{result.d:,}", *row] for row in result._rows()]
        if all(result.kind == "exact" for result in self.values()):
            table = [[*row[:5], row[7]] for row in table]
        first = next(iter(self.values()))
        domains = "; ".join(dict.fromkeys(result.domain for result in self.values()))
        note = f"Domain: {domains}. Scale: {Scale(first.scale, first.gamma).formula}."
        return Summary(
            "Effective dimensions", table[0], table[1:], [note], self.warnings, text_columns=2
        )

    def _fields(self) -> dict[str, Any]:
        models = {name: result._fields() for name, result in self.items()}
        return {"models": models, "warnings": self.warnings}
