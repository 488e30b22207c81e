"""A box of parameter values, with an optional constraint."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.domains.base import Region, finite_array

# Φ(8) is still below 1 in float64, so no draw lands on a face, where F is often singular.
_FARTHEST = 8.0


class Box:
    """All θ with low ≤ θ ≤ high, uniformly weighted: the Θ of equation (1).

    Args:
        low: The lower limits: one number for all parameters, or one each, shape (d,).
        high: The upper limits, in the same form.
        where: Keeps the part of the box where it is true. It takes one θ, a float64 tensor of
            shape (d,). The model is never run elsewhere.

    Examples:
        >>> import fisherscope as fs
        >>> fs.Box(-1, 1)
        Box(-1, 1)
        >>> fs.Box([0, 0], [1, 2], where=lambda theta: theta[0] < theta[1])
        Box([0, 0], [1, 2], where=<lambda>)
    """

    def __init__(self, low: Any, high: Any, *, where: Callable[[Any], Any] | None = None) -> None:
        self.low, self.high = finite_array("low", low), finite_array("high", high)
        self.where = where
        shapes = {limit.shape for limit in (self.low, self.high)} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 or not shape[0] for shape in shapes):
            raise InputError(
                f"The box's limits have shapes {self.low.shape} and {self.high.shape}. Pass "
                "numbers, or flat arrays with one entry for each parameter."
            )
        if (self.low >= self.high).any():
            raise InputError(
                f"The box is empty: low={_brief(self.low)} is not below high={_brief(self.high)} "
                "for every parameter. Pass the lower limit first; to hold a parameter fixed, "
                "leave it out of the model's trainable ones."
            )
        if (self.high / 2 - self.low / 2 >= np.finfo(float).max / 2).any():
            raise InputError("The box is wider than a float can hold. Pass smaller limits.")
        if where is not None and not callable(where):
            raise InputError(f"where={where!r} is not a function. Pass one that takes a vector.")

    def __repr__(self) -> str:
        name = getattr(self.where, "__name__", type(self.where).__name__)
        constraint = "" if self.where is None else f", where={name}"
        return f"Box({_brief(self.low)}, {_brief(self.high)}{constraint})"


class BoxRegion(Region):
    """θ = low + (high - low)·Φ(z)."""

    def __init__(self, box: Box, d: int) -> None:
        self.d, self.constrained = d, box.where is not None
        for limit in (box.low, box.high):
            if limit.shape not in ((), (d,)):
                raise InputError(
                    f"The box has limits for {len(limit):,} parameters, and the model has {d:,}. "
                    "Pass one limit for each selected parameter, or one number for all."
                )
        self.low, self.high = (np.broadcast_to(limit, d).copy() for limit in (box.low, box.high))
        self._where = box.where
        self.log_volume = float(np.log(self.high - self.low).sum())
        self.fills_box = not self.constrained

    def place(self, normals: Tensor) -> Tensor:
        shares = torch.special.ndtr(normals.clamp(-_FARTHEST, _FARTHEST))
        return torch.lerp(torch.from_numpy(self.low), torch.from_numpy(self.high), shares)

    def allows(self, thetas: Tensor) -> np.ndarray:
        if self._where is None or not len(thetas):
            return np.ones(len(thetas), dtype=bool)
        thetas = thetas.detach().cpu()
        # One vectorised call where `where` permits it; `and`, `if` and NumPy need the loops.
        attempts: list[Callable[[Any], Any]] = [
            lambda where: torch.vmap(where)(thetas.clone()).numpy(),
            lambda where: np.array([np.asarray(where(theta)) for theta in thetas.clone()]),
            lambda where: np.array([where(theta) for theta in thetas.clone().numpy()]),
        ]
        failures = []
        for attempt in attempts:
            try:
                return _verdicts(attempt(self._where))
            except InputError:
                raise
            except Exception as error:
                failures.append(error)
        raise InputError(
            f"where failed on a vector of {thetas.shape[1]:,} parameters: {failures[1]!r}. It "
            "must take one flat vector and return true or false."
        ) from failures[1]


def _verdicts(answers: np.ndarray) -> np.ndarray:
    if answers.dtype != bool or answers.size != len(answers):
        raise InputError(
            f"where returned {answers.dtype} of shape {answers.shape[1:]}. It must return one "
            "true or false for a vector: compare, and join conditions with & or .all()."
        )
    return answers.reshape(-1)


def _brief(limit: np.ndarray) -> str:
    if not limit.ndim:
        return f"{limit:g}"
    return "[" + ", ".join(f"{x:g}" for x in limit[:4]) + (", ...]" if len(limit) > 4 else "]")
