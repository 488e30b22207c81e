"""Which of a function's values belong to which point of x.

`curve_fit` passes x on untouched and flattens the result, so users lay both out as they please.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from fisherscope.core.errors import InputError, UnsupportedError


def as_points(x: Any, name: str = "x") -> Any:
    """Return a checked copy of x: a float64 array if it can be one, and else of its own type."""
    if isinstance(x, Mapping):
        return {key: _member(value, f"{name}[{key!r}]") for key, value in x.items()}
    if hasattr(x, "columns"):
        for column in x.columns:
            _member(x[column], f"{name}[{column!r}]")
    elif isinstance(x, list | tuple | range) or hasattr(x, "__array__"):
        if isinstance(x, list | tuple) and len({np.shape(one) for one in x[:32]}) > 1:
            return tuple(_member(one, f"{name}[{place}]") for place, one in enumerate(x))
        try:
            array = _floats(x)
        except (TypeError, ValueError):  # Labels or dates, which f may know how to read.
            if isinstance(x, tuple) and np.ndim(x[0]):
                return tuple(_member(one, f"{name}[{place}]") for place, one in enumerate(x))
            return np.array(x)
        if not array.size:
            raise InputError(f"{name} is empty. Pass at least one point.")
        require_finite(array, name)
        return array
    return copy.copy(x)


def _member(value: Any, name: str) -> Any:
    return as_points(value, name) if np.ndim(value) else value


def _floats(value: Any) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(np.float64), np.nan)
    array = np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value)
    if array.dtype.kind in "USMmV":
        raise TypeError(f"its type is {array.dtype}")
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def require_finite(array: np.ndarray, name: str) -> None:
    if not np.isfinite(array).all():
        place = ", ".join(map(str, np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]))
        raise InputError(f"{name}[{place}] is missing or infinite. Drop that point, or fill it.")


def same_points(x: Any, other: Any) -> bool:
    if isinstance(x, dict):
        return x.keys() == other.keys() and all(same_points(x[key], other[key]) for key in x)
    if isinstance(x, tuple):
        return all(map(same_points, x, other))
    return np.array_equal(x, other) if isinstance(x, np.ndarray) else True


def _members(x: Any) -> list[Any]:
    return [one for one in (x.values() if isinstance(x, dict) else x) if np.ndim(one)]


@dataclass(frozen=True, eq=False)
class Arrangement:
    """The arrangement of x and of what f returns.

    Attributes:
        along: How x holds its points: as its "rows", its "columns" (one predictor to a row), its
            "entries", or its "members" (a dict or tuple of arrays). None if that is not known.
        points: How many there are.
        returned: The shape of what f returns.
        by_point: Whether the flattened values run through one point's outputs first.
        is_complex: Whether each value is a real and an imaginary output.
    """

    along: str | None
    points: int
    returned: tuple[int, ...]
    by_point: bool = True
    is_complex: bool = False

    @classmethod
    def of(cls, x: Any, values: np.ndarray, call: Callable[[Any], np.ndarray]) -> "Arrangement":
        """Read it from the shapes. Where several readings fit, `call` f on fewer points."""
        shape, is_complex = values.shape, values.dtype.kind == "c"
        readings = [
            cls(along, math.prod(grid), shape, by_point, is_complex)
            for along, grid in _grids(x)
            for by_point in _orders(grid, shape)
        ]
        readings.sort(key=lambda one: -one.points)
        if len(readings) > 1:
            for one in readings:
                if one.agrees_on(np.arange(one.points - 1), x, one.flat(values[None])[0], call):
                    return one
        # Without that check, a flat array of several outputs cannot be taken apart.
        for one in readings:
            if one.along != "entries" and (len(shape) != 1 or shape[0] == one.points):
                return one
        return cls(None, 1 if x is None or not shape else shape[0], shape, True, is_complex)

    @property
    def outputs(self) -> int:
        """How many real values each point has."""
        return max(1, math.prod(self.returned) // self.points) * (1 + self.is_complex)

    def flat(self, values: np.ndarray) -> np.ndarray:
        """Return values (m, *returned) as real numbers (m, points·outputs), point by point."""
        if not self.returned:
            values = np.repeat(values[:, None], self.points, axis=1)
        if not self.by_point:
            values = values.reshape(len(values), -1, self.points).mT
        values = np.ascontiguousarray(values).reshape(len(values), -1)
        return values.view(np.float64) if self.is_complex else values

    def arranged(self, given: Any, name: str, *, shared: bool = False) -> np.ndarray:
        """Return data in the order of `flat`. If `shared`, one number may serve several values."""
        try:
            array = _floats(given)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} is not an array of numbers ({error}). Pass one.") from error
        require_finite(array, name)
        count, width = math.prod(self.returned), self.outputs // (1 + self.is_complex)
        if array.dtype.kind == "c" and not self.is_complex:
            raise InputError(f"{name} is complex, and the model is real. Pass real numbers.")
        if self.is_complex and array.dtype.kind != "c":
            array = array * (1 + 1j) if shared else array + 0j
        table, parts = (self.points, width), array.squeeze().shape
        if self.returned and parts in (np.empty(self.returned, bool).squeeze().shape, (count,)):
            return self.flat(array.reshape(1, *self.returned))[0]
        if parts == table[::-1] != table:
            array = array.reshape(parts).T
        elif parts != table and (shared or width == 1) and array.size == self.points:
            array = array.reshape(-1, 1)
        elif shared and array.size in (1, width):
            array = array.reshape(1, -1)
        elif parts != table:
            raise InputError(
                f"{name} has shape {array.shape}, and the model returns shape {self.returned} for "
                f"{self.points:,} points. Pass one number for each value"
                + (", each point or each output, or one for all." if shared else ".")
            )
        array = array.squeeze() if parts == table else array
        return np.broadcast_to(array, table).flatten().view(np.float64)

    def take(self, x: Any, places: np.ndarray) -> Any:
        """Return the points of x at these places, as f takes them."""
        if self.along == "members":
            keys = x if isinstance(x, dict) else range(len(x))
            kept = {
                key: x[key][places] if np.shape(x[key])[:1] == (self.points,) else x[key]
                for key in keys
            }
            return kept if isinstance(x, dict) else tuple(kept.values())
        if self.along == "rows":
            return x.iloc[places] if hasattr(x, "iloc") else x[places]
        if self.along == "columns":
            return x.reshape(len(x), -1)[:, places]
        if self.along == "entries":
            return x.ravel()[places]
        raise UnsupportedError(
            f"The model returns shape {self.returned}, and which of those values belong to which "
            "point cannot be told. Return shape (points,) or (points, outputs)."
        )

    def agrees_on(
        self, places: np.ndarray, x: Any, flat: np.ndarray, call: Callable[[Any], np.ndarray]
    ) -> bool | None:
        """Whether `call` on some points alone gives their share of `flat`. None if it fails."""
        expected = flat.reshape(self.points, -1)[places].ravel()
        try:
            fewer = call(self.take(x, places))
            layout = Arrangement(None, len(places), fewer.shape, self.by_point, self.is_complex)
            found = layout.flat(fewer[None])[0]
        except Exception:
            return None
        if found.shape != expected.shape or not len(found):
            return None
        # Loosely, since a solver chooses other steps for other points.
        slack = 1e-2 * (np.abs(expected) + np.abs(flat).mean())
        return bool((np.abs(found - expected) <= slack).all())


def _grids(x: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield each way in which x could hold points, with their shape."""
    if isinstance(x, dict | tuple) and (members := _members(x)):
        for length in dict.fromkeys(map(len, members)):
            yield "members", (length,)
    elif hasattr(x, "iloc") or (isinstance(x, np.ndarray) and x.ndim):
        if isinstance(x, np.ndarray) and x.ndim > 1:
            yield "columns", x.shape[1:]
        yield "rows", x.shape[:1]
        if isinstance(x, np.ndarray) and x.ndim > 1:
            yield "entries", x.shape


def _orders(grid: tuple[int, ...], shape: tuple[int, ...]) -> list[bool]:
    """Return whether values of this shape could run by point, by output, or either."""
    points, count = math.prod(grid), math.prod(shape)
    if not shape or count == points:
        return [True]
    if len(shape) == 1:
        return [False, True] if count % points == 0 else []
    first = shape[: len(grid)] == grid or shape[0] == points
    last = shape[-len(grid) :] == grid or shape[-1] == points
    return [True] * first + [False] * last
