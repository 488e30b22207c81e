"""Draws from an ArviZ `DataTree` or `InferenceData`, or from an xarray `Dataset`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import InputError

_SAMPLE_DIMENSIONS = ("chain", "draw")


def arviz_draws(data: Any, variable: str | None, sd: Any, group: str) -> tuple[np.ndarray, Any]:
    """Return a variable with shape (chains, draws, ...), and `sd`, looked up if it is a name."""
    variables = _variables(data, group)
    values = _named(variables, variable)
    missing = [name for name in _SAMPLE_DIMENSIONS if name not in values.dims]
    if missing:
        raise InputError(
            f"The variable {variable!r} has dimensions {values.dims}, and no {missing[0]!r}, so "
            'its draw axis is unnamed. Name two of them "chain" and "draw".'
        )
    values = values.transpose(*_SAMPLE_DIMENSIONS, ...)
    if not isinstance(sd, str):
        return values.to_numpy(), sd
    spread = _named(variables, sd)
    if not set(spread.dims) <= set(values.dims):
        raise InputError(
            f"{sd!r} has dimensions {spread.dims}, but {variable!r} only {values.dims}. Name a "
            "standard deviation that goes with those means."
        )
    shared = [name for name in values.dims if name not in spread.dims]
    return values.to_numpy(), spread.expand_dims(shared).transpose(*values.dims).to_numpy()


def _variables(data: Any, group: str) -> Mapping[str, Any]:
    groups = list(data.children) if hasattr(data, "children") else []
    if type(data).__name__ == "InferenceData":
        groups = list(data.groups())
    if groups:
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
