"""The directions of θ, from those that the data leave free to those that they fix best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fisherscope.fisher.exact.factor import Factor
from fisherscope.identification.precision import weakest_directions


@dataclass(frozen=True)
class Direction:
    """Weights by name, of length 1, and the standard error of Σ weight·parameter."""

    weights: dict[str, float]
    standard_error: float


class Directions(Sequence[Direction]):
    """All d of them, each made when it is read. The null ones are sparse, and come first."""

    def __init__(self, factor: Factor, noise: float, names: Sequence[str]) -> None:
        self._factor, self._noise, self._names = factor, noise, names

    def __len__(self) -> int:
        return self._factor.d

    def __repr__(self) -> str:
        return repr(self[:]) if len(self) <= 12 else f"<{len(self):,} directions, weakest first>"

    def __getitem__(self, place: Any) -> Any:
        places = range(len(self))[place]
        return self._at(places) if isinstance(places, range) else self._at([places])[0]

    def _at(self, places: Sequence[int]) -> list[Direction]:
        nullity = self._factor.d - self._factor.rank
        free = iter(self._factor.free_directions([place for place in places if place < nullity]))
        found = []
        for place in places:
            if place < nullity:
                error, weights = math.inf, next(free)
            else:
                error, weights = (part[place - nullity] for part in self._axes)
            weights = weights / weights[np.abs(weights).argmax()]
            weights = (weights / np.linalg.norm(weights) + 0.0).tolist()
            found.append(Direction(dict(zip(self._names, weights, strict=True)), float(error)))
        return found

    @cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray]:
        factor, root = self._factor, self._factor.root * self._noise
        if factor.span is None:
            return weakest_directions(root)
        # Only weights that are combinations of J's rows make a sum that is determined.
        basis = np.linalg.qr(factor.span * factor.scales[:, None])[0]
        errors, axes = weakest_directions(basis.T @ root)
        return errors, axes @ basis.T
