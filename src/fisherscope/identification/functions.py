"""Functions of θ: a parameter, a combination, or a quantity that the user wrote."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import first_few, quoted
from fisherscope.numerics.differences import differentiate


@dataclass(frozen=True, eq=False)
class Function:
    """A function of θ.

    Attributes:
        call: Gives NaN where it fails.
        exact_gradient: Shape (d,), if it is known.
        index: Its place in θ, if it is a parameter.
    """

    call: Callable[[np.ndarray], float]
    exact_gradient: Callable[[np.ndarray], np.ndarray] | None = None
    index: int | None = None

    @classmethod
    def parameter(cls, index: int, d: int) -> "Function":
        unit = np.eye(1, d, index)[0]
        return cls(lambda theta: float(theta[index]), lambda _: unit, index)

    def measured_gradient(
        self, theta: np.ndarray, lower: np.ndarray, upper: np.ndarray
    ) -> np.ndarray:
        """Return the gradient and a bound on its error, shape (2, d)."""
        if self.exact_gradient is not None:
            return np.vstack([self.exact_gradient(theta), np.zeros(len(theta))])

        def evaluate(thetas: np.ndarray) -> np.ndarray:
            return np.array([[self.call(one)] for one in thetas])

        slopes = differentiate(evaluate, theta[None], lower, upper).at(0)
        return np.vstack([slopes.jacobian, slopes.errors])

    def gradient(self, theta: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the gradient well enough for a search, by these steps if need be."""
        if self.exact_gradient is not None:
            return self.exact_gradient(theta)
        found = np.zeros(len(theta))
        value = self.call(theta)
        for i, step in enumerate(steps):
            moved = theta.copy()
            moved[i] += step
            found[i] = (self.call(moved) - value) / (moved[i] - theta[i])
        return np.nan_to_num(found, nan=0, posinf=0, neginf=0)


def of_theta(
    function: Any,
    names: Sequence[str],
    theta: np.ndarray,
    derived: Mapping[str, Callable[[np.ndarray], float]],
    held: Mapping[str, float],
) -> Callable[[np.ndarray], float]:
    """Return the user's function as one of θ, which is NaN where it fails.

    Its arguments may also be named after the `derived` quantities and the `held` parameters.
    """
    if not callable(function):
        raise InputError(f"{function!r} is not a function. Pass one of the parameters.")
    arguments = inspect.signature(function).parameters.values()
    readers: dict[str, Any] = {name: itemgetter(place) for place, name in enumerate(names)}
    readers |= derived
    readers |= {name: lambda _, value=value: value for name, value in held.items()}
    plain = [one for one in arguments if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    needed = [one.name for one in plain if one.name in readers or one.default is one.empty]
    kinds = {one.kind for one in arguments}
    unknown = [name for name in needed if name not in readers]

    def called(values: np.ndarray) -> Any:
        if not unknown and inspect.Parameter.VAR_KEYWORD in kinds:
            return function(**{name: readers[name](values) for name in (*names, *needed)})
        if needed and not unknown:
            return function(**{name: readers[name](values) for name in needed})
        return function(values.copy()) if len(needed) == 1 else function(*values)

    if unknown and (len(unknown) < len(needed) or len(needed) not in (1, len(names))):
        raise InputError(
            f"The function takes {quoted(unknown[0])}, which is no parameter. Name its arguments "
            f"after any of {first_few(names, 8)}, or take one array of them all."
        )

    def call(values: np.ndarray) -> float:
        try:
            return float(np.asarray(called(values)).item())
        except (ArithmeticError, ValueError, TypeError):
            return math.nan

    try:
        with np.errstate(all="ignore"):
            value = np.asarray(called(theta), float)
    except Exception as error:
        raise InputError(
            f"The function fails at the parameters, with {type(error).__name__}: {error}. Name its "
            f"arguments after any of {first_few(names, 8)}."
        ) from error
    if value.size != 1 or not np.isfinite(value).all():
        raise InputError(
            f"The function returns {quoted(value)} at the parameters. Return one finite number, "
            f"from arguments named after any of {first_few(names, 8)}."
        )
    return call
