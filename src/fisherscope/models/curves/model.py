"""A model written as `scipy.optimize.curve_fit` takes it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import InputError
from fisherscope.core.phrases import counted, first_few

_Kind = inspect.Parameter
_VARIADIC = {_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD}


class CurveModel:
    """A plain function `f(x, a, b, c)`, in NumPy, SciPy or JAX, with values for its parameters.

    Every verb takes one, with `x` in the place of X. `f` always gets the whole of `x`, as in
    `curve_fit`, so it may solve a differential equation. The derivatives come with a measured
    error, which sets the noise floor.

    The noise is Gaussian unless a verb is given `family=`. With "probabilities" `f` returns
    probabilities, and with "poisson" it returns expected counts.

    Args:
        f: Returns one value for each point of `x`, or k of them: with shape (points, k) or
            (k, points), or joined into one flat array. A complex value counts as two.
        popt: The parameters' values, in the order of the signature or as a dict by name.
            Arguments with defaults may be left out, and are then constants.
        jac: Takes the same arguments, and returns the derivatives, shape (values, parameters).
            It is checked against `f`. A JAX function needs none.
        bounds: `(lower, upper)`, each one number or one for each parameter; or a dict of such
            pairs by name. `f` is never called outside them.
        sd: The standard deviation of Gaussian noise, which `curve_fit` calls `sigma`: a number,
            one for each point, or a function of `x` that returns those.

    Attributes:
        names: The parameters' names, in the order of the signature.
        theta: Their values, shape (d,).

    Examples:
        >>> import numpy as np, fisherscope as fs
        >>> def decay(t, a, b, k):
        ...     return a * b * np.exp(-k * t)
        >>> model = fs.CurveModel(decay, [2.0, 1.5, 0.3], bounds=(0, np.inf))
        >>> model
        CurveModel(decay, a=2, b=1.5, k=0.3)
        >>> fs.fisher_spectrum(model, np.linspace(0, 10, 20)).rank
        2
    """

    def __init__(
        self,
        f: Callable[..., Any],
        popt: Any,
        *,
        jac: Callable[..., Any] | None = None,
        bounds: Any = None,
        sd: Any = None,
    ) -> None:
        if not callable(f):
            raise InputError(f"f is a {type(f).__name__}. Pass a function f(x, a, b, ...).")
        if jac is not None and not callable(jac):
            raise InputError(f"jac={jac!r} is not a function. Pass one, or leave jac out.")
        if isinstance(popt, Mapping) or any(isinstance(key, str) for key in _labels(popt)):
            self.names, self._by_position = _names_among(f, list(popt.keys()))
            self.theta = _values([popt[name] for name in self.names])
        else:
            self.theta = _values(popt)
            self.names, self._by_position = _leading_names(f, len(self.theta)), len(self.theta)
        self._f, self._jac, self._sd = f, jac, sd
        self._lower, self._upper = _limits(bounds, self.names)
        require_within(self.names, self.theta, self._lower, self._upper)

    def _call(self, function: Callable[..., Any], x: Any, theta: Any) -> Any:
        split = self._by_position
        if split == len(self.names):
            return function(x, *theta)
        named = dict(zip(self.names[split:], theta[split:], strict=True))
        return function(x, *theta[:split], **named)

    def __repr__(self) -> str:
        name = getattr(self._f, "__name__", type(self._f).__name__)
        return f"CurveModel({name}, {assignments(self.names, self.theta)})"


def assignments(names: Sequence[str], theta: np.ndarray) -> str:
    """Return "a=2, b=1.5"."""
    return first_few([f"{name}={value:.6g}" for name, value in zip(names, theta, strict=True)], 8)


def require_within(
    names: Sequence[str], theta: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> None:
    for name, value, low, high in zip(names, theta, lower, upper, strict=True):
        if not low <= value <= high:
            raise InputError(
                f"{name}={value:g} lies outside its bounds, {low:g} to {high:g}. Keep the "
                "parameters, and any domain, within the bounds."
            )


def _labels(popt: Any) -> Any:
    return popt.keys() if hasattr(popt, "keys") else ()


def _values(popt: Any) -> np.ndarray:
    try:
        theta = None if np.iscomplexobj(popt) else np.array(popt, np.float64, ndmin=1)
    except (TypeError, ValueError, RuntimeError):
        theta = None
    if theta is None or theta.ndim != 1 or not len(theta):
        raise InputError(
            "popt must hold one real number for each parameter. Pass a flat sequence or a dict; "
            "curve_fit returns it first: popt, pcov = curve_fit(...)."
        )
    if not np.isfinite(theta).all():
        raise InputError(f"popt holds NaN or infinity: {theta}. Fit the model again.")
    return theta


def _arguments(f: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the arguments that follow x."""
    try:
        found = list(
            inspect.signature(f.pyfunc if isinstance(f, np.vectorize) else f).parameters.values()
        )
    except ValueError:  # A built-in with no signature.
        return [_Kind("p", _Kind.VAR_POSITIONAL)]
    return found if found and found[0].kind is _Kind.VAR_POSITIONAL else found[1:]


def variable_name(f: Callable[..., Any]) -> str:
    """Return what the function calls its x."""
    with suppress(ValueError, StopIteration):
        first = next(iter(inspect.signature(f).parameters.values()))
        return "x" if first.kind in _VARIADIC else first.name
    return "x"


def _leading_names(f: Callable[..., Any], count: int) -> tuple[str, ...]:
    arguments = _arguments(f)
    names = [one.name for one in arguments if one.kind < _Kind.VAR_POSITIONAL][:count]
    for rest in (one.name for one in arguments if one.kind is _Kind.VAR_POSITIONAL):
        names += [f"{rest}[{place}]" for place in range(count - len(names))]
    if len(names) != count or _missing(arguments, names):
        taken = first_few([one.name for one in arguments], 12) or "nothing"
        raise InputError(
            f"popt has {counted(count, 'value')}, and after x the function takes {taken}. Pass "
            "one value for each. For a function of a vector, pass lambda x, *p: f(x, np.array(p))."
        )
    return tuple(names)


def _names_among(f: Callable[..., Any], keys: list[Any]) -> tuple[tuple[str, ...], int]:
    """Return the keys in the signature's order, and how many of them to pass by position."""
    arguments = _arguments(f)
    kinds = {one.kind for one in arguments}
    named = [one.name for one in arguments if one.kind not in _VARIADIC]
    if not all(isinstance(key, str) for key in keys):
        raise InputError("The keys of popt must be the parameters' names. Pass strings.")
    others = [key for key in keys if key not in named]
    if others and not kinds & _VARIADIC:
        one_of("parameter", others[0], named)
    if missing := _missing(arguments, keys):
        raise InputError(f"popt has no value for {first_few(missing)}. Add it.")
    names = (*(name for name in named if name in keys), *others)
    if others and _Kind.VAR_POSITIONAL in kinds and (_Kind.VAR_KEYWORD not in kinds or not named):
        return names, len(names)
    leading = [one.name for one in arguments if one.kind < _Kind.VAR_POSITIONAL]
    return names, next((at for at, name in enumerate(leading) if name not in keys), len(leading))


def _missing(arguments: list[inspect.Parameter], given: Sequence[str]) -> list[str]:
    needed = (one for one in arguments if one.kind not in _VARIADIC and one.default is one.empty)
    return [one.name for one in needed if one.name not in given]


def _limits(bounds: Any, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(bounds, Mapping):
        for key in bounds:
            one_of("parameter", key, names)
    try:
        if isinstance(bounds, Mapping):
            bounds = zip(*(bounds.get(name, (None, None)) for name in names), strict=True)
        elif hasattr(bounds, "lb"):
            bounds = bounds.lb, bounds.ub
        ends: Any = zip((None, None) if bounds is None else bounds, (-np.inf, np.inf), strict=True)
        lower, upper = (
            np.full(len(names), [far if one is None else float(one) for one in np.ravel(end)])
            for end, far in ends
        )
    except (TypeError, ValueError) as error:
        raise InputError(
            "bounds must be (lower, upper), as curve_fit takes them, each one number or "
            f"{len(names)}. Pass that, or a dict such as {{{names[0]!r}: (0, 1)}}."
        ) from error
    for name, low, high in zip(names, lower, upper, strict=True):
        if not low < high:
            raise InputError(
                f"The bounds of {name}, {low:g} to {high:g}, leave it no room. Pass (lower, "
                "upper); to hold a parameter fixed, give it a default and leave it out of popt."
            )
    return lower, upper
