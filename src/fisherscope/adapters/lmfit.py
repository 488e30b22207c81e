"""lmfit's fits: their free parameters, bounds, constraints, weights and data."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import lmfit
import numpy as np
from lmfit.minimizer import MinimizerResult
from lmfit.model import ModelResult

from fisherscope.adapters.adapted import Adapted
from fisherscope.adapters.curves import AdaptedCurve
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.models.curves.calls import Calls
from fisherscope.models.curves.curve import CurveAtPoints
from fisherscope.models.curves.layout import as_points, same_points

_NO_POINTS = (
    "A fit of a residual function cannot predict at other points. Pass its Minimizer in their "
    "place, or use an lmfit Model or an fs.CurveModel."
)


def adapt(model: Any, X: Any) -> Adapted:
    if isinstance(model, ModelResult):
        return _model_fit(model, X)
    if isinstance(model, lmfit.Minimizer) and isinstance(model.result, MinimizerResult):
        model, X = model.result, model if X is None else X
    if isinstance(model, MinimizerResult):
        return _residual_fit(model, X)
    raise InputError(
        f"An lmfit {type(model).__name__} holds no fit. Pass what its fit or minimize returns."
    )


class FreeParameters:
    """A private copy of a fit's parameters, driven by the values of those that vary."""

    def __init__(self, params: Any) -> None:
        self._params = copy.deepcopy(params)
        self.names = [name for name, one in params.items() if one.vary and not one.expr]
        if not self.names:
            raise InputError("Every parameter of the fit is fixed. Let at least one vary.")
        self.fixed = {name: one.value for name, one in params.items() if not (one.vary or one.expr)}
        self._tied = [name for name, one in params.items() if one.expr]
        self.theta, lower, upper = np.array(
            [(params[name].value, params[name].min, params[name].max) for name in self.names], float
        ).T.copy()
        self.limits = lower, upper

    def at(self, theta: Any) -> Any:
        for name, value in zip(self.names, theta, strict=True):
            self._params[name].value = float(value)
        if self._tied:
            self._params.update_constraints()
        return self._params

    @property
    def derived(self) -> dict[str, Callable[[np.ndarray], float]]:
        return {name: partial(self._value_of, name) for name in self._tied}

    def _value_of(self, name: str, theta: np.ndarray) -> float:
        return float(self.at(theta)[name].value)


def _model_fit(result: Any, X: Any) -> Adapted:
    if result.data is None or result.best_fit is None:
        raise InputError("The ModelResult has not been fitted. Pass what model.fit returns.")
    if type(result.model)._residual is not lmfit.Model._residual:
        raise UnsupportedError(
            "The model defines its own residual. Pass a Minimizer of that residual instead."
        )
    free, keywords = FreeParameters(result.params), dict(result.userkws or {})
    varying = [name for name in result.model.independent_vars if np.ndim(keywords.get(name, 0))]
    function = partial(_evaluated, result.model, free, keywords, varying)
    own = as_points(
        keywords[varying[0]] if len(varying) == 1 else {name: keywords[name] for name in varying}
    )
    fitted = Calls(function, own, free.names, free.theta, free.limits)
    y, sd = fitted.layout.arranged(result.data, "data"), _noise(result, fitted)
    warnings = _cautions(result, result.reduce_fcn)
    curve = _bound(fitted, free, varying, sd, X)
    return AdaptedCurve(
        curve,
        curve.places,
        warnings=warnings,
        y=y.reshape(curve.shape) if curve.calls is fitted else None,
        knows_noise=not result.scale_covar,
        variable=varying[0] if len(varying) == 1 else "x",
        derived=free.derived,
        fixed=free.fixed,
    )


def _bound(
    fitted: Calls, free: FreeParameters, varying: list[str], sd: np.ndarray, points: Any
) -> CurveAtPoints:
    """Return the fit's curve on these points, or on its own."""
    rebind = partial(_bound, fitted, free, varying, sd)
    if points is None:
        return CurveAtPoints(fitted, free.names, free.theta, rebind, sd=sd)
    calls = Calls(fitted.function, _named(points, varying), free.names, free.theta, free.limits)
    if same_points(calls.x, fitted.x):
        return rebind(None)
    # Weights belong to the fit's own points, so other points get their typical size.
    typical = np.full(len(calls.first), np.mean(sd**-2.0) ** -0.5)
    curve = CurveAtPoints(calls, free.names, free.theta, rebind, sd=typical)
    if np.ptp(sd):
        curve.warnings.append(
            "The fit's weights do not say how noisy these new points are, so each is given "
            f"the mean weight, an sd of {typical[0]:.3g}."
        )
    return curve


def _evaluated(
    model: Any,
    free: FreeParameters,
    keywords: dict[str, Any],
    varying: list[str],
    x: Any,
    theta: Any,
) -> Any:
    points = {varying[0]: x} if len(varying) == 1 else x
    return model.eval(free.at(theta), **(keywords | points))


def _named(points: Any, varying: list[str]) -> Any:
    """Return new points as `_evaluated` takes them."""
    if isinstance(points, Mapping) or hasattr(points, "columns"):
        if missing := [name for name in varying if name not in points]:
            raise InputError(f"The points lack the independent variable {missing[0]!r}. Add it.")
        named = as_points({name: points[name] for name in varying})
        return named[varying[0]] if len(varying) == 1 else named
    if len(varying) != 1:
        raise InputError(
            f"The model's independent variables are {varying}. Pass a dict or a data frame."
        )
    return as_points(points)


def _noise(result: Any, calls: Calls) -> np.ndarray:
    """Return each value's sd as lmfit's standard errors take it."""
    given = 1.0 if result.weights is None else result.weights
    weights = np.abs(calls.layout.arranged(given, "weights", shared=True))
    if not weights.all():
        raise InputError(
            "Some weights are 0, and lmfit still counts those points in its degrees of freedom. "
            "Leave them out of the data, and fit again."
        )
    return _scale(result, result.scale_covar) / weights


def _scale(result: Any, from_residuals: bool) -> float:
    return float(result.redchi) ** 0.5 if from_residuals and result.redchi > 1e-200 else 1.0


def _residual_fit(result: Any, objective: Any) -> Adapted:
    """Return the residuals as a curve whose data are all zero."""
    scaled, reduce = True, None
    if isinstance(objective, lmfit.Minimizer):
        scaled, reduce = objective.scale_covar, objective.reduce_fcn
        call, omit = objective.userfcn, objective.nan_policy == "omit"
        args, keywords = objective.userargs, objective.userkws
    elif callable(objective):
        call, omit, args, keywords = objective, False, (), {}
    elif objective is not None:
        raise UnsupportedError(_NO_POINTS)
    else:
        raise InputError(
            "A MinimizerResult does not hold the function that was minimised. Pass the Minimizer "
            "after it, as conf_interval needs one too, or a function of the parameters alone: "
            "(result, lambda params: residual(params, x, data))."
        )
    free = FreeParameters(result.params)
    residuals = partial(_residuals, call, args, keywords, free)
    try:
        first = residuals(None, free.theta)
    except Exception as error:
        raise InputError(
            f"The residual function fails, with {type(error).__name__}: {error}. Pass one that "
            "takes the parameters alone: lambda params: residual(params, x, data)."
        ) from error
    kept = np.flatnonzero(np.isfinite(first)) if omit else np.arange(len(first))
    if len(first) == 1:
        raise UnsupportedError(
            "The objective returns one number, which says nothing about the noise. Return the "
            "array of residuals."
        )
    if not np.isclose(np.square(first[kept]).sum(), result.chisqr, rtol=1e-3, atol=1e-20):
        raise InputError(
            "The residuals at the fitted parameters do not give the fit's chi-square. Pass the "
            "function and the data that were fitted."
        )
    calls = Calls(residuals, kept.astype(float), free.names, free.theta, free.limits)
    sd = np.full(len(kept), _scale(result, scaled))
    curve = CurveAtPoints(calls, free.names, free.theta, _refuse_points, sd=sd)
    return AdaptedCurve(
        curve,
        curve.places,
        warnings=_cautions(result, reduce),
        y=np.zeros(curve.shape),
        knows_noise=not scaled,
        derived=free.derived,
        fixed=free.fixed,
    )


def _residuals(
    call: Any, args: Any, keywords: Any, free: FreeParameters, places: Any, theta: Any
) -> np.ndarray:
    found = np.asarray(call(free.at(theta), *args, **keywords)).ravel()
    found = found.view(np.float64) if found.dtype == np.complex128 else found
    return found if places is None else found[places.astype(int)]


def _refuse_points(_: Any) -> CurveAtPoints:
    raise UnsupportedError(_NO_POINTS)


def _cautions(result: Any, reduce: Any) -> tuple[str, ...]:
    found = []
    if not getattr(result, "success", True):
        found.append("lmfit reports that the fit did not converge. Fit it again.")
    robust = (getattr(result, "call_kws", None) or {}).get("loss", "linear") != "linear"
    if robust or getattr(reduce, "__name__", None) not in (None, "reduce_chisquare"):
        found.append(
            "The fit did not minimise the sum of squares, and the noise is still taken to be "
            "Gaussian."
        )
    return tuple(found)
