"""Calling a user's function at many parameter values, at some of which it may fail."""

import copy
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.execution.random_state import random_state_kept
from fisherscope.models.curves.layout import Arrangement, same_points
from fisherscope.models.curves.model import assignments, require_within
from fisherscope.models.curves.solvers import allowed_errors, solver_tolerances

# Takes x and the parameters, shape (d,).
Function = Callable[[Any, Any], Any]

# From this many parameter values on, one call with columns of them is worth trying, provided
# that a call is short enough for its cost to lie in Python.
_MANY, _SHORT = 256, 2048


def called(function: Function, x: Any, theta: Any) -> np.ndarray:
    """Return f's result as an array."""
    result = function(x, theta)
    if isinstance(result, np.ma.MaskedArray):
        return result.filled(np.nan)
    return np.asarray(result.detach() if isinstance(result, Tensor) else result)


def on_a_copy(function: Function, x: Any, theta: Any) -> Any:
    return function(copy.deepcopy(x), theta)


def first_values(function: Function, x: Any, names: Sequence[str], theta: np.ndarray) -> np.ndarray:
    """Return f's result, or say what is wrong with it."""
    at = f"at {assignments(names, theta)}"
    try:
        with np.errstate(all="ignore"):
            values = called(function, x, theta)
        if values.dtype.kind not in "biufc":
            if values.ndim == 0 or values.dtype.kind != "O":
                raise TypeError(f"it returns {str(values)[:40]}, not an array of numbers")
            values = values.astype(np.float64)
    except MemoryError:
        raise
    except Exception as error:
        remedy = (
            "Pass x."
            if x is None
            else "It gets all of x at once, as in curve_fit, and must return an array of numbers."
        )
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"The function fails {at}, with {type(error).__name__}: {cause}. {remedy}"
        ) from error
    if not values.size:
        raise InputError(f"The function returns nothing {at}. Check that its solver succeeds.")
    if not np.isfinite(values).all():
        place = ", ".join(map(str, np.argwhere(~np.isfinite(np.atleast_1d(values)))[0]))
        raise InputError(
            f"The function returns NaN or infinity {at}, first in its value [{place}]. Leave that "
            "point out, or keep to parameters at which the function is defined."
        )
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


class Calls:
    """A function bound to its x.

    Attributes:
        on_all: The function, or a faster form of it that serves this x alone.
        first: Its values at the given θ, shape (N,), point by point.
        tolerance: The relative tolerance of a solver inside it, or 0.
    """

    # Out of `vars`, and so of fingerprints, where `first` stands for them.
    __slots__ = ("__dict__", "function", "on_all", "x")

    def __init__(
        self,
        function: Function,
        x: Any,
        names: Sequence[str],
        theta: np.ndarray,
        limits: tuple[np.ndarray, np.ndarray],
    ) -> None:
        self.function, self.x, self._names, self._theta = function, x, names, theta
        self.lower, self.upper = limits
        self._bounded = bool(np.isfinite(limits).any())
        with random_state_kept(), warnings.catch_warnings(action="ignore"):
            lent = copy.deepcopy(x) if isinstance(x, np.ndarray | dict | tuple) else x
            values = first_values(function, lent, names, theta)
            if not same_points(lent, x):  # It writes to its x, as in x -= x0.
                self.function = partial(on_a_copy, function)
            self.on_all = self.function
            self._tolerances = solver_tolerances(partial(self._on, x))
            self.tolerance = sum(self._tolerances)
            again = first_values(self.function, x, names, theta)
            if values.shape != again.shape or abs(values - again).max() > 1e-12 * abs(values).max():
                raise InputError(
                    "Two calls of the function with the same arguments give different values. "
                    "Leave the noise out of it, or seed its random numbers inside it."
                )
            with np.errstate(all="ignore"):
                self.layout = Arrangement.of(x, values, self._on)
        self._type = values.dtype
        self.first = self.layout.flat(values[None])[0]

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        """Return the values (m, N) at parameters (m, d), with NaN where there are none."""
        if self._bounded:
            inside = ((self.lower <= thetas) & (thetas <= self.upper)).all(axis=1)
            if not inside.all():
                found = np.full((len(thetas), len(self.first)), np.nan)
                found[inside] = self(thetas[inside]) if inside.any() else 0
                return found
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            many = len(thetas) >= _MANY and len(self.first) <= _SHORT and not self.tolerance
            values = self._together(thetas) if many else None
            return self.layout.flat(self._in_turn(thetas) if values is None else values)

    def stated_errors(self, values: np.ndarray) -> np.ndarray:
        """Return the error that a solver's tolerances allow in values (draws, N)."""
        by_point = values.reshape(len(values), self.layout.points, -1)
        return allowed_errors(by_point, *self._tolerances).reshape(values.shape)

    def depends_on_other_points(self) -> bool:
        """Whether the values at the later points change when the earlier ones are left out."""
        later = np.arange(self.layout.points // 3, self.layout.points)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return self.layout.agrees_on(later, self.x, self.first, self._on) is False

    def explain_failure(self, theta: np.ndarray) -> None:
        """Raise the reason why there are no values at θ."""
        require_within(self._names, theta, self.lower, self.upper)
        values = first_values(self.function, self.x, self._names, theta)
        raise InputError(
            f"At {assignments(self._names, theta)} the function returns {values.dtype} values of "
            f"shape {values.shape}, and elsewhere {self._type} of shape {self.layout.returned}. "
            "Keep the domain to parameters at which it works."
        )

    def _on(self, x: Any) -> np.ndarray:
        return called(self.function, x, self._theta)

    def _in_turn(self, thetas: np.ndarray) -> np.ndarray:
        shape, real = self.layout.returned, not self.layout.is_complex
        found = np.empty((len(thetas), *shape), self._type)
        for place, theta in enumerate(thetas):
            try:
                values = called(self.on_all, self.x, theta)
                if real and values.dtype.kind == "c":
                    values = np.where(values.imag, np.nan, values.real)
                # A solver that gives up returns the points that it reached.
                found[place] = values if values.shape == shape else np.nan
            except MemoryError:
                raise
            except Exception:
                found[place] = np.nan
        return found

    def _together(self, thetas: np.ndarray) -> np.ndarray | None:
        """Return the values from one call, if the function broadcasts to the right ones."""
        shape = self.layout.returned
        if len(shape) != 1:
            return None
        try:
            found = called(self.on_all, self.x, thetas.T[..., None].copy())
        except Exception:
            return None
        if found.shape != (len(thetas), *shape) or found.dtype != self._type:
            return None
        # A sum or a maximum over x would now run over the parameters' values too.
        some = np.unique([0, len(thetas) - 1, *thetas.argmin(axis=0), *thetas.argmax(axis=0)])
        alone = self._in_turn(thetas[some])
        agrees = np.allclose(found[some], alone, rtol=1e-14, atol=0, equal_nan=True)
        return found.copy() if agrees else None
