"""A curve's derivatives: by differences, or from a function that has been checked against them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fisherscope.core.errors import InputError
from fisherscope.models.curves.calls import Calls, Function, called, on_a_copy
from fisherscope.models.curves.model import assignments
from fisherscope.numerics.differences import Slopes, differentiate
from fisherscope.numerics.differences.roughness import EPSILON
from fisherscope.numerics.differences.steps import size

# A jac that is off by less, such as one made of forward differences, is used with that error.
_WRONG = 1e-4


def differences(calls: Calls, thetas: np.ndarray) -> Slopes:
    stated = calls.stated_errors if calls.tolerance else None
    return differentiate(calls, thetas, calls.lower, calls.upper, stated_errors=stated)


class CheckedJacobian:
    """A function that gives the derivatives, with its error as measured near one θ."""

    __slots__ = ("__dict__", "_jac")

    def __init__(
        self, jac: Function, calls: Calls, names: Sequence[str], theta: np.ndarray
    ) -> None:
        self._jac, self._calls = jac, calls
        here = differences(calls, theta[None]).at(0)
        self._steps, self._rough = np.nan_to_num(here.steps, nan=np.inf), here.rough
        # At θ alone, a zero or a one among the parameters could hide a mistake.
        move = np.nan_to_num(here.steps) * np.linspace(0.4, 0.7, len(theta))
        nearby = np.where(theta + move < calls.upper, theta + move, theta - move)
        there = differences(calls, nearby[None]).at(0)
        self._relative = self._compared(names, theta, here)
        if np.isfinite(there.jacobian).all():
            self._relative = np.maximum(self._relative, self._compared(names, nearby, there))

    @np.errstate(all="ignore")
    def slopes(self, thetas: np.ndarray) -> Slopes:
        values = self._calls(thetas)
        jacobians = np.full((*values.shape, thetas.shape[1]), np.nan)
        for place in np.flatnonzero(np.isfinite(size(values))):
            jacobians[place] = self._at(thetas[place])
        errors = self._relative * self._scales(values, jacobians)
        steps, rough = np.tile(self._steps, (len(thetas), 1)), np.full(len(thetas), self._rough)
        return Slopes(values, jacobians, errors, steps, rough, np.zeros(thetas.shape, bool))

    def _scales(self, values: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
        return np.abs(jacobian) + np.abs(values)[..., None] / (10 * self._steps)

    def _at(self, theta: np.ndarray) -> np.ndarray:
        layout, d = self._calls.layout, len(theta)
        try:
            found = called(partial(on_a_copy, self._jac), self._calls.x, theta)
            found = found.astype(np.complex128 if layout.is_complex else np.float64)
        except MemoryError:
            raise
        except Exception as error:
            raise InputError(
                f"jac fails, with {type(error).__name__}: {error}. It takes the same arguments as "
                "the function, and returns one rectangular array."
            ) from error
        count = int(np.prod(layout.returned))
        if found.size != count * d or (d > 1 and found.shape[-1] != d):
            raise InputError(
                f"jac returns shape {found.shape}. Return shape ({count}, {d}), with a column for "
                "each parameter, as np.column_stack does."
            )
        return layout.flat(found.reshape(count, d).T.reshape(d, *layout.returned)).T

    @np.errstate(all="ignore")
    def _compared(self, names: Sequence[str], theta: np.ndarray, measured: Slopes) -> np.ndarray:
        """Return each column's relative error, or refuse a column that is plainly wrong."""
        given, comparable = self._at(theta), ~measured.corners & np.isfinite(measured.steps)
        gaps = np.where(comparable, np.abs(given - measured.jacobian), 0 * given)
        slack = _WRONG * size(measured.jacobian.T) + 10 * size(measured.errors.T)
        for column in np.flatnonzero(~(size(gaps.T) <= np.nan_to_num(slack))).tolist():
            row = np.argmax(gaps[:, column])
            raise InputError(
                f"jac disagrees with the function at {assignments(names, theta)}: for "
                f"{names[column]} it gives {given[row, column]:.6g} at value {row}, where the "
                f"slope is {measured.jacobian[row, column]:.6g}. Mend it, or leave jac out."
            )
        # Derivatives through the same solver share its error, so agreement proves little.
        gaps += np.nan_to_num(measured.errors) * measured.rough
        shares = size(gaps.T) / size(self._scales(measured.values, given).T)
        return np.nan_to_num(shares) + 4 * EPSILON
