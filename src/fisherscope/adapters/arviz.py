"""Draws from an ArviZ `DataTree` or `InferenceData`, or from an xarray `Dataset`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, FisherscopeError, InputError
from fisherscope.core.extras import import_extra
from fisherscope.core.phrases import diverged
from fisherscope.execution.memory import require_memory

_SAMPLE_DIMENSIONS = ("chain", "draw")
# A variable of shape (chains, draws, ...), its standard deviation, and warnings.
Draws = tuple[np.ndarray, Any, tuple[str, ...]]


def arviz_draws(data: Any, variable: str | None, sd: Any, group: str) -> Draws:
    """Return a variable, `sd`, looked up if it is a name, and what the sampler warns of."""
    variables = _variables(data, group)
    values = _named(variables, variable)
    missing = [name for name in _SAMPLE_DIMENSIONS if name not in values.dims]
    if missing:
        raise InputError(
            f"The variable {variable!r} has dimensions {values.dims}, and no {missing[0]!r}, so "
            'its draw axis is unnamed. Name two of them "chain" and "draw".'
        )
    values = values.transpose(*_SAMPLE_DIMENSIONS, ...)
    warnings = _divergences(data, group, values)
    if not isinstance(sd, str):
        return values.to_numpy(), sd, warnings
    spread = _named(variables, sd)
    # Dimensions that the user left unnamed are called sigma_dim_0, and can only match by length.
    for own in [name for name in spread.dims if re.fullmatch(rf"{re.escape(sd)}_dim_\d+", name)]:
        free = [name for name in values.dims if name not in spread.dims]
        if len(fits := [name for name in free if values.sizes[name] == spread.sizes[own]]) == 1:
            spread = spread.drop_vars(own, errors="ignore").rename({own: fits[0]})
    if not set(spread.dims) <= set(values.dims):
        raise InputError(
            f"{sd!r} has dimensions {spread.dims}, but {variable!r} only {values.dims}. Name a "
            "standard deviation that goes with those means, or name their shared dimensions alike."
        )
    shared = [name for name in values.dims if name not in spread.dims]
    return (
        values.to_numpy(),
        spread.expand_dims(shared).transpose(*values.dims).to_numpy(),
        warnings,
    )


def _divergences(data: Any, group: str, values: Any) -> tuple[str, ...]:
    """Return a warning if the sampler diverged among the draws that `values` still has."""
    if "prior" in group or "sample_stats" not in _groups(data):
        return ()
    flags = _variables(data, "sample_stats").get("diverging")
    if flags is None:
        return ()
    for name in set(_SAMPLE_DIMENSIONS) & set(flags.coords) & set(values.coords):
        flags = flags.where(flags[name].isin(values[name].to_numpy()), False)
    return diverged(int(flags.sum()))


def netcdf_draws(path: Path, variable: str | None, sd: str | None) -> Draws:
    """Return `arviz_draws` of a file's posterior, where a sole variable need not be named."""
    for backend in ("h5py", "h5netcdf"):
        import_extra(backend, extra="arviz")
    xarray = import_extra("xarray", extra="arviz")
    try:
        with xarray.open_datatree(path, engine="h5netcdf", decode_times=False) as tree:
            variables = _variables(tree, "posterior")
            if variable is None and len(variables.keys() - {sd}) == 1:
                (variable,) = variables.keys() - {sd}
            size = 8 * _named(variables, variable).size
            require_memory(size, job=f"Reading {variable}", remedy="Thin the draws.")
            return arviz_draws(tree, variable, sd, "posterior")
    except FisherscopeError:
        raise
    except Exception as error:  # HDF5 reports damage under many names.
        raise FileError(
            f"It is damaged, or is not ArviZ netCDF ({error}). Save it again."
        ) from None


def _groups(data: Any) -> list[str]:
    if type(data).__name__ == "InferenceData":
        return list(data.groups())
    return list(data.children) if hasattr(data, "children") else []


def _variables(data: Any, group: str) -> Mapping[str, Any]:
    if groups := _groups(data):
        data = data[one_of("group", group, groups)]
    if not hasattr(data, "data_vars"):
        raise InputError(
            f"This is a {type(data).__name__}, not an ArviZ DataTree or an xarray Dataset. For an "
            "array, use fs.Ensemble(array, chain_axis=..., draw_axis=...)."
        )
    return {str(name): values for name, values in data.data_vars.items()}


def _named(variables: Mapping[str, Any], name: str | None) -> Any:
    if name is None:
        raise InputError(
            f"Name the variable that holds the predictions. Choose from: {', '.join(variables)}."
        )
    return variables[one_of("variable", name, variables)]
