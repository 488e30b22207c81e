"""The maximum likelihood of each of many tables of counts, by differential evolution.

It needs no gradient, so a constraint may be any function. It works in angles a, with θ a share
sin²(a) of the way across the box, which makes a maximum on a face a smooth one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.seeds import generator
from fisherscope.description.extent import Extent
from fisherscope.dimension.integral.points import Points

_SURVEY, _SEARCH = 14, 15
_SURVEYED = 1024
_MOST_SEARCHES = 6
# A population that is spread along a ridge never closes up, so a search also ends when idle.
_IDLE_STEPS_PER_PARAMETER = 15
# A finite stand-in for log 0, so that a count of zero times it is zero.
_IMPOSSIBLE = -1e30


@dataclass(frozen=True)
class Maximiser:
    """Finds the best θ in `extent` for each table.

    Attributes:
        logs: Maps θ, shape (draws, d), to log probabilities, shape (draws, cells).
        accuracy: Log likelihoods this close count as equal.
    """

    logs: Callable[[Tensor], Tensor]
    extent: Extent
    accuracy: float
    seed: int

    def maxima(self, tables: np.ndarray, ceilings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each table's highest log likelihood, and whether it is confirmed.

        It is confirmed if it reaches the table's ceiling, or two independent searches end on it.
        """
        best, confirmed = np.full(len(tables), -np.inf), np.zeros(len(tables), bool)
        for attempt in range(_MOST_SEARCHES):
            if not len(open_ := np.flatnonzero(~confirmed)):
                break
            found = self._search(tables[open_], ceilings[open_], attempt)
            again = np.abs(found - best[open_]) <= self.accuracy
            confirmed[open_] = again | (found >= ceilings[open_] - self.accuracy)
            best[open_] = np.maximum(best[open_], found)
        return np.where(best > _IMPOSSIBLE / 2, best, -np.inf), confirmed

    def _search(self, tables: np.ndarray, ceilings: np.ndarray, attempt: int) -> np.ndarray:
        random, d = generator(self.seed, _SEARCH, attempt), self.extent.d
        angles, scores = self._starts(tables, attempt, size=(4 + 4 * d) * (1 + attempt // 2))
        best, active = scores.max(axis=1), np.arange(len(tables))
        close, marks, idle = self.accuracy / 30, best.copy(), np.zeros(len(tables), int)
        for _ in range(150 * d + 100):
            going = (np.ptp(scores, axis=1) > close) & (best[active] < ceilings[active] - close)
            going &= idle[active] < _IDLE_STEPS_PER_PARAMETER * (d + attempt)
            if not going.any():
                break
            angles, scores, active = angles[going], scores[going], active[going]
            trials = _offspring(angles, scores, random)
            found = self._scores(trials, tables[active])
            better = found >= scores
            angles[better], scores[better] = trials[better], found[better]
            best[active] = scores.max(axis=1)
            rose = best > marks + close
            marks, idle = np.where(rose, best, marks), np.where(rose, 0, idle + 1)
        return best

    def _starts(self, tables: np.ndarray, attempt: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Give each table the best points of one survey of the domain, which all tables share."""
        extent = self.extent
        points = Points(extent.region, self.seed, [(_SURVEY, attempt)], sobol=True)
        normals = extent.kept_inside(points.take(max(_SURVEYED, 4 * size))[0])
        thetas = extent.region.place(torch.from_numpy(normals))
        scores = torch.from_numpy(tables) @ self.logs(thetas).clamp_min(_IMPOSSIBLE).T
        top = scores.topk(size, dim=1)
        angles = np.arcsin(np.sqrt(((thetas.numpy() - extent.low) / extent.widths).clip(0, 1)))
        return angles[top.indices.numpy()], top.values.numpy()

    def _scores(self, angles: np.ndarray, tables: np.ndarray) -> np.ndarray:
        thetas = self.extent.at(np.square(np.sin(angles))).flatten(0, 1)
        inside, scores = self.extent.contains(thetas), np.full(len(thetas), -np.inf)
        if inside.any():
            logs = self.logs(thetas[torch.from_numpy(inside)]).clamp_min(_IMPOSSIBLE).numpy()
            owners = np.flatnonzero(inside) // angles.shape[1]
            scores[inside] = np.einsum("ij,ij->i", logs, tables[owners])
        return scores.reshape(angles.shape[:2])


def _offspring(angles: np.ndarray, scores: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Move each member toward one of the best, and along the difference of two others."""
    tables, size, _ = angles.shape
    rows, shape = np.arange(tables)[:, None], (tables, size)
    leaders = np.argsort(-scores, axis=1)[rows, random.integers(size // 4, size=shape)]
    first = random.integers(size, size=shape)
    second = (first + random.integers(1, size, size=shape)) % size
    pull, push = random.uniform(0.4, 1.0, (2, *shape, 1))
    differences = angles[rows, first] - angles[rows, second]
    return angles + pull * (angles[rows, leaders] - angles) + push * differences
