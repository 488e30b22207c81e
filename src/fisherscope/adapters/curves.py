"""A `CurveModel` bound to its points."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from fisherscope.adapters.adapted import Adapted
from fisherscope.core.errors import InputError
from fisherscope.models.curves.calls import Calls, Function
from fisherscope.models.curves.curve import CurveAtPoints
from fisherscope.models.curves.derivatives import CheckedJacobian
from fisherscope.models.curves.layout import as_points
from fisherscope.models.curves.model import CurveModel, variable_name


@dataclass(frozen=True)
class AdaptedCurve(Adapted):
    model: CurveAtPoints
    unpenalised = True
    variable: str = "x"

    def arranged(self, values: Any, name: str) -> Any:
        curve = self.model
        if curve.calls.x is None or (name == "y" and _are_tallies(values, curve)):
            return values
        return curve.calls.layout.arranged(values, name, shared=name == "sd").reshape(curve.shape)

    def varied(self, change: Callable[[np.ndarray], np.ndarray], inputs: Any) -> Any:
        x, layout = self.model.calls.x, self.model.calls.layout

        def member(one: Any) -> Any:
            return change(one) if np.shape(one)[:1] == (layout.points,) else one

        if layout.along is None:
            return None
        if isinstance(x, dict):
            return {key: member(one) for key, one in x.items()}
        if isinstance(x, tuple):
            return tuple(map(member, x))
        if hasattr(x, "columns"):
            return type(x)({key: change(x[key].to_numpy()) for key in x.columns})
        if layout.along == "columns":
            return change(x.reshape(len(x), -1).T).T
        return change(x.ravel() if layout.along == "entries" else x)

    def take(self, X: Any, places: np.ndarray) -> Any:
        return self.model.calls.layout.take(self.model.calls.x, places)


def _are_tallies(y: Any, curve: CurveAtPoints) -> bool:
    """Whether y holds class labels, or counts of both outcomes, which the family must read."""
    points, outputs = curve.shape
    return np.shape(y) == ((points,) if outputs > 1 else (points, 2)) and (
        not curve.calls.layout.is_complex
    )


def adapt(model: CurveModel, X: Any) -> Adapted:
    curve = _bound(model, X)
    return AdaptedCurve(
        curve, curve.places, knows_noise=model._sd is not None, variable=variable_name(model._f)
    )


def _bound(model: CurveModel, X: Any) -> CurveAtPoints:
    x, names, theta = as_points(X), model.names, model.theta
    function: Function = partial(model._call, model._f)
    # Only a function that has imported JAX can be written in it.
    jax = import_module("fisherscope.adapters.jax") if "jax" in sys.modules else None
    if jax is not None and jax.computes(function, x, theta):
        function = partial(jax.in_float64, function)
    else:
        jax = None
    bind = partial(Calls, function, names=names, theta=theta, limits=(model._lower, model._upper))
    try:
        calls = bind(x)
    except InputError as error:
        # An array of floats suits most functions. Some index by x, or use a Series' own methods.
        if not (
            isinstance(x, np.ndarray) and isinstance(error.__cause__, AttributeError | IndexError)
        ):
            raise
        calls = bind(X.copy() if hasattr(X, "iloc") else np.array(X))
    given: dict[str, Any] = {"sd": noise_of(model._sd, calls)}
    if model._jac is not None:
        jac: Function = partial(model._call, model._jac)
        jac = jac if jax is None else partial(jax.in_float64, jac)
        given |= {"jacobian": CheckedJacobian(jac, calls, names, theta), "route": "jac"}
    elif jax is not None and (jacobian := jax.own_derivatives(calls, names, theta)):
        given |= {"jacobian": jacobian, "route": "JAX derivatives"}
    return CurveAtPoints(calls, names, theta, partial(_bound, model), **given)


def noise_of(sd: Any, calls: Calls) -> np.ndarray | None:
    """Return the sd of each value, shape (N,), from numbers or a function of x."""
    if sd is None:
        return None
    given = sd(calls.x) if callable(sd) else sd
    try:
        found = calls.layout.arranged(given, "sd", shared=True)
    except InputError as error:
        if callable(sd) or "shape" not in str(error):
            raise
        raise InputError(f"{error} For new points, give sd as a function of x.") from None
    if not 1e-150 <= found.min() <= found.max() <= 1e150:
        raise InputError(
            f"sd runs from {found.min():g} to {found.max():g}. Pass positive numbers: a point "
            "without noise would hold infinite information."
        )
    return found
