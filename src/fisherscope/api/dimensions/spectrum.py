"""The costly step's result, from which the dimension at any n follows at no cost."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fisherscope.api.dimensions.dimension_result import EffectiveDimension, build_result
from fisherscope.api.dimensions.layers import Layers
from fisherscope.api.result import Result
from fisherscope.core.errors import InputError
from fisherscope.core.phrases import number
from fisherscope.core.spectra import Sample, Setting
from fisherscope.dimension.formula import Scale, sample_sizes
from fisherscope.dimension.measure import NO_INPUTS
from fisherscope.dimension.reading import Reader, Reading
from fisherscope.render.dimension_text import provenance
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fisherscope.render.dimension_plots import DimensionCurve


@dataclass(frozen=True, repr=False, eq=False)
class Spectrum(Result):
    """The eigenvalues of a model's Fisher matrix over a domain; see `fisher_spectrum`."""

    _sample: Sample
    _setting: Setting

    def __post_init__(self) -> None:
        # Refuses a Fisher matrix that is zero now, rather than at first use.
        _ = self._reader

    @property
    def d(self) -> int:
        """The number of selected parameters."""
        return self._setting.d

    @property
    def eigenvalues(self) -> np.ndarray:
        """Those of F, not normalised: descending, shape (draws, k). The other d - k are zero.

        Under bounds they are lower bounds on the k largest.
        """
        return _read_only(self._sample.spectra.eigenvalues)

    @property
    def traces(self) -> np.ndarray:
        """The exact trace of F at each draw, shape (draws,)."""
        return _read_only(self._sample.spectra.traces)

    @property
    def noise_floors(self) -> np.ndarray:
        """The size under which an eigenvalue could be rounding and counts as zero, (draws,)."""
        return _read_only(self._sample.spectra.noise_floors)

    @property
    def weights(self) -> np.ndarray:
        """The share of the domain that each draw stands for, shape (draws,)."""
        return _read_only(self._reader.weights)

    @property
    def mean_trace(self) -> float:
        """The mean of tr F over the domain, so that F̂ = d·F / mean_trace."""
        return self._reader.mean_trace

    @property
    def rank(self) -> int:
        """The most eigenvalues above the noise floor at any draw; under bounds, a lower bound."""
        return self._reader.rank

    @property
    def engine(self) -> str:
        """How the Fisher matrices were computed."""
        return self._sample.spectra.engine

    @property
    def warnings(self) -> tuple[str, ...]:
        """Those that apply at every n."""
        return self._sample.spectra.warnings

    @property
    def trusted_up_to(self) -> float:
        """The n up to which the draws cover the domain well enough to give both ends.

        It is infinite where nothing was integrated, and 0 where no n is covered. Beyond it,
        results are estimates and say so.
        """
        resolution = self._reader.trusted_resolution
        if resolution == 1 or math.isinf(resolution):
            return 0.0 if resolution == 1 else math.inf
        return self._scale(None, None).size(resolution)

    def effective_dimension(
        self, n: Any = None, *, scale: str | None = None, gamma: float | None = None
    ) -> EffectiveDimension:
        """Return the effective dimension at n, a number or a list, without running the model.

        `n` defaults to the number of observations, and the scale to that of `fisher_spectrum`.
        """
        chosen = self._scale(scale, gamma)
        if n is None and not self._setting.inputs:
            raise InputError(NO_INPUTS)
        sizes = sample_sizes(self._setting.observations if n is None else n)
        return build_result(self, sizes, chosen, self._readings(sizes, chosen))

    def layers(
        self, n: Any = None, *, scale: str | None = None, gamma: float | None = None
    ) -> Layers:
        """Return the table of layers at one n. It needs `fisher_spectrum(layers=...)`."""
        return self.effective_dimension(n, scale=scale, gamma=gamma).layers()

    def plot(self, n: Any = None) -> "Figure":
        """Draw the eigenvalues of F̂, with the line 1/κ for each n."""
        from fisherscope.render import dimension_plots

        scale = self._scale(None, None)
        if n is None:
            n = [self._setting.observations] if self._setting.observations > scale.size(1) else []
        sizes = [] if isinstance(n, list) and not n else sample_sizes(n).ravel().tolist()
        lines = {each: 1 / scale.resolution(each) for each in sizes}
        return dimension_plots.spectrum(
            self._reader.eigenvalues, self.weights, lines, self._is_bounded
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically and with no pickle, that `fisherscope.load` reads."""
        from fisherscope.io.stored_spectrum import write_spectrum

        write_spectrum(path, self._sample, self._setting)

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._sample, self._setting.d, self._setting.rows)

    @property
    def _is_bounded(self) -> bool:
        return self._sample.spectra.ceilings is not None

    def _readings(self, sizes: np.ndarray, scale: Scale) -> list[Reading]:
        return [self._reader.read(kappa) for kappa in scale.resolutions(sizes)]

    def _scale(self, name: str | None, gamma: float | None) -> Scale:
        if name is None or (isinstance(name, str) and name == self._setting.scale):
            return Scale(self._setting.scale, self._setting.gamma if gamma is None else gamma)
        return Scale(name, 1.0 if gamma is None else gamma)

    def _curve(self, name: str, scale: Scale, marks: np.ndarray) -> "DimensionCurve":
        """Return the dimension over a range of n that reaches well beyond the marked ones."""
        from fisherscope.render.dimension_plots import DimensionCurve

        first = min(scale.size(10), marks[0].min())
        sizes = np.geomspace(first, min(max(1e3 * first, 100 * marks[0].max()), 1e100), 60)
        whole = self.effective_dimension(sizes, scale=scale.name, gamma=scale.gamma)
        return DimensionCurve(
            name=name,
            line=np.array([sizes, whole.value, whole.lower, whole.upper]),
            resolved=whole.resolved,
            marks=marks,
            thresholds={n: 1 / scale.resolution(n) for n in marks[0]},
            d=self.d,
            rank=None if self._is_bounded else self.rank,
            eigenvalues=self._reader.eigenvalues,
            weights=self.weights,
        )

    def _facts(self) -> dict[str, Any]:
        setting = {name: value for name, value in vars(self._setting).items() if name != "rows"}
        return setting | {
            "engine": self.engine,
            "method": self._sample.method,
            "draws": len(self.traces),
            "rank": self.rank,
            "mean_trace": self.mean_trace,
            "noise_floor": float(self.weights @ self.noise_floors),
            "warnings": self.warnings,
        }

    def _fields(self) -> dict[str, Any]:
        return self._facts() | {
            "bounded": self._is_bounded,
            "trusted_up_to": self.trusted_up_to,
            "mean_eigenvalues": self.weights @ self.eigenvalues,
        }

    def _summary(self) -> Summary:
        bounded = self._is_bounded
        facts = self._facts()
        notes = [provenance(self._sample, self._setting)]
        if bounded:
            notes.append("F was too large to decompose, so dimensions come with bounds.")
        if (limit := self.trusted_up_to) < math.inf:
            notes.append(f"Trusted for n up to {number(limit)}." if limit else "Trusted for no n.")
        row = [f"{facts['draws']:,}", f"{'≥ ' * (bounded or self._setting.sampled)}{self.rank:,}"]
        return Summary(
            f"Fisher spectrum of {self.d:,} parameters",
            ["draws", "rank", "mean trace", "noise floor"],
            [[*row, number(self.mean_trace), number(facts["noise_floor"], 2)]],
            notes,
            self.warnings,
            text_columns=0,
        )


def load(path: str | os.PathLike[str]) -> Spectrum:
    """Read a spectrum that `Spectrum.save` wrote. The file holds numbers and text, never code.

    Raises:
        FisherscopeError: If the file is missing, cut off, corrupt, or of a newer format.

    Examples:
        >>> import pathlib, tempfile, torch, fisherscope as fs
        >>> model = fs.FunctionModel(lambda theta, x: x @ theta, torch.zeros(3))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "linear.spectrum")
        ...     fs.fisher_spectrum(model, torch.eye(3), family="gaussian").save(path)
        ...     round(fs.load(path).effective_dimension(1e6).value, 3)
        3.0
    """
    from fisherscope.io.stored_spectrum import read_spectrum

    return Spectrum(*read_spectrum(path))


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
