"""From files of draws to the estimate and its error, for the command line."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fisherscope.adapters.arviz import netcdf_draws
from fisherscope.api.estimates.estimate import GeneralizationError, delta_estimate, error_split
from fisherscope.api.estimates.estimate_result import Estimate
from fisherscope.api.estimates.predictions import as_prediction, check_comparable, check_normalised
from fisherscope.api.posteriors.ensemble import Axes, Ensemble, scalar_family
from fisherscope.api.result import Result
from fisherscope.core.errors import InputError
from fisherscope.divergences.outputs import USES_LAST_AXIS
from fisherscope.generalization.posterior import Measure
from fisherscope.io.atomic import replacing
from fisherscope.io.draws.read import read_draws
from fisherscope.io.draws.variables import DrawnVariable
from fisherscope.numerics.real_arrays import Origin
from fisherscope.render.summary import Summary

# Stan prints six digits of each probability.
_SUM_TOLERANCE = 1e-3


@dataclass(frozen=True, repr=False, eq=False)
class Combined(Result):
    """The estimate from some files of draws, and the error split."""

    estimate: Estimate
    error: GeneralizationError
    draws: int
    chains: int | None
    warnings: tuple[str, ...]

    @classmethod
    def of(
        cls, ensemble: Ensemble, delta: float, prediction: Path | None, warnings: Sequence[str]
    ) -> "Combined":
        estimate, weights = delta_estimate(ensemble, delta), ensemble._draws.weights
        q = None if prediction is None else _prediction(prediction, estimate._average)
        error = error_split(ensemble, estimate._average, q, estimate.delta, Origin())
        return cls(
            estimate, error, len(weights.values), weights.chains, (*warnings, *error.warnings)
        )

    def save(self, path: Path) -> None:
        fields = self.estimate._fields()
        arrays = {key: value for key, value in fields.items() if hasattr(value, "shape")}
        if "distribution" in arrays:
            table = arrays["distribution"]
            columns = [f"outcome_{index}" for index in range(table.shape[-1])]
        else:
            columns = ["mean", "variance"]
            table = np.stack([arrays[name] for name in columns], -1)
        suffix = path.suffix.lower()
        with replacing(path) as draft, draft.open("wb") as file:
            if suffix == ".npy":
                np.save(file, table)
            elif suffix == ".npz":
                np.savez(file, **arrays)
            elif suffix == ".json":
                file.write(f"{self.to_json()}\n".encode())
            else:
                rows = table.reshape(-1, len(columns))
                np.savetxt(file, rows, "%s", ",", "\r\n", ",".join(columns), comments="")

    def _fields(self) -> dict[str, Any]:
        counts = {"draws": self.draws, "chains": self.chains}
        error = {key: value for key, value in self.error._fields().items() if key != "warnings"}
        return counts | self.estimate._fields() | {"error": error, "warnings": self.warnings}

    def _summary(self) -> Summary:
        summary = self.estimate._summary()
        chains = f" in {self.chains} chain{'s' * (self.chains > 1)}" if self.chains else ""
        title = f"{summary.title}, from {self.draws:,} draws{chains}"
        return replace(summary, title=title, warnings=())

    def __repr__(self) -> str:
        error = replace(self.error._summary(), warnings=self.warnings)
        return f"{self._summary().text()}\n\n{error.text()}"


def read_ensemble(
    paths: Sequence[Path], variable: str | None, family: str | None, axes: Axes, sd: str | None
) -> tuple[Ensemble, tuple[str, ...]]:
    """Return the draws that the command's flags describe, and warnings about them."""
    sd_number = _number(sd)
    draws = read_draws(paths, variable, sd if sd_number is None else None, netcdf=_netcdf)
    chain_axis, draw_axis = _axes(draws, len(paths), *axes)
    family = scalar_family(family, draws.values.ndim - 1 - (chain_axis is not None))
    if (family or "probabilities") in USES_LAST_AXIS:
        draws, chain_axis, draw_axis = _outcomes_last(draws, chain_axis, draw_axis)
    spread = draws.sd if sd_number is None else sd_number
    ensemble = Ensemble(
        draws.values, draw_axis=draw_axis, chain_axis=chain_axis, family=family, sd=spread
    )
    return ensemble, (*draws.warnings, *_unnormalised(draws.values, family))


def _number(text: str | None) -> float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return None


def _netcdf(path: Path, variable: str | None, sd: str | None) -> DrawnVariable:
    values, spread, warnings = netcdf_draws(path, variable, sd)
    return DrawnVariable(values, spread, chained=True, warnings=warnings)


def _axes(
    draws: DrawnVariable, files: int, chain_axis: int | None, draw_axis: int | None
) -> tuple[int | None, int]:
    if draws.chained:
        # Within one such file the draws run down the rows, so 0 says nothing new.
        if chain_axis is not None or draw_axis not in (None, 0):
            raise InputError("The file names its own axes. Drop --chain-axis and --draw-axis.")
        return 0, 1
    shape = draws.values.shape[files > 1 :]
    if draw_axis is None:
        raise InputError(
            f"The draws have shape {shape}, and the draw axis is never guessed. Pass --draw-axis "
            "0 if each row is a draw."
        )
    if files == 1:
        return chain_axis, draw_axis
    if chain_axis is not None or draw_axis not in range(-len(shape), len(shape)):
        raise InputError(
            f"Each file is one chain, of shape {shape}. Pass one of its axes as --draw-axis, and "
            "no --chain-axis."
        )
    return 0, draw_axis % len(shape) + 1


def _outcomes_last(
    draws: DrawnVariable, chain_axis: int | None, draw_axis: int
) -> tuple[DrawnVariable, int | None, int]:
    """Move the named axes to the front: a file cannot be transposed as easily as an array."""
    named, rank = [axis for axis in (chain_axis, draw_axis) if axis is not None], draws.values.ndim
    if len({axis % rank for axis in named if -rank <= axis < rank}) < len(named):
        return draws, chain_axis, draw_axis  # The ensemble says what is wrong with them.
    values = np.moveaxis(draws.values, named, range(len(named)))
    return replace(draws, values=values), None if chain_axis is None else 0, len(named) - 1


def _prediction(path: Path, average: Measure) -> Measure:
    values = read_draws([path], None, None, netcdf=_netcdf).values
    shape = average.law.shape
    if values.ndim == 2 and len(values) == np.prod(shape):
        values = values.reshape(*shape, -1)
    q, origin = as_prediction(str(path), values)
    check_comparable(str(path), q.law, average.law.support, shape)
    check_normalised(str(path), q, origin, "Normalise it, and save six digits or more.")
    return q


def _unnormalised(values: np.ndarray, family: str | None) -> tuple[str, ...]:
    if family not in (None, "probabilities"):
        return ()
    if np.abs(values.sum(-1, dtype=np.float64) - 1).max() <= _SUM_TOLERANCE:
        return ()
    return (
        "The values do not sum to 1 along their last axis, so they are taken as positive "
        "measures. If each is a probability of success, pass --family bernoulli_probabilities.",
    )
