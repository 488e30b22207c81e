"""COMP_n by its definition: log Σ over all samples of their maximum likelihood.

Samples with the same table of counts share one likelihood, so the sum runs over tables.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor

from fisherscope.core.errors import InputError, TooLargeError
from fisherscope.core.seeds import SEARCH_MOVES, SEARCH_STARTS, generator
from fisherscope.description.extent import Extent
from fisherscope.description.likelihood import class_logs
from fisherscope.description.trials import Trials, engine_on
from fisherscope.domains.points import Points
from fisherscope.execution.progress import task
from fisherscope.fisher.engine import Engine
from fisherscope.numerics.count_vectors import count_vectors, number_of_count_vectors

MOST_TABLES = 200_000
_ENTRIES_AT_ONCE = 2**20
# In nats. Float32 rounding over many trials can leave more, which is then shown as bounds.
_WIDEST_EXACT = 1e-4
_SURVEYED = 1024
_MOST_SEARCHES = 6
# A population that is spread along a ridge never closes up, so a search also ends when idle.
_IDLE_STEPS_PER_PARAMETER = 15
# A finite stand-in for log 0, so that a count of zero times it is zero.
_IMPOSSIBLE = -1e30


@dataclass(frozen=True)
class ShtarkovSum:
    """The log of the sum.

    Attributes:
        value: From likelihoods that some θ in the domain reaches, and so a lower bound.
        upper: With each maximum raised to that of a free multinomial, which no model exceeds.
        searched: The upper end if the searches are trusted wherever two of them agreed.
        accuracy: The difference that rounding and the end of a search can leave.
    """

    value: float
    upper: float
    searched: float
    accuracy: float
    tables: int

    @property
    def is_proved(self) -> bool:
        return self.upper - self.value <= min(self.accuracy, _WIDEST_EXACT)

    @property
    def is_confirmed(self) -> bool:
        return self.searched - self.value <= 2 * self.accuracy


def shtarkov_sum(engine: Engine, trials: Trials, extent: Extent, n: int, seed: int) -> ShtarkovSum:
    """Return COMP_n for n trials, shared among the inputs as in `trials`."""
    engine = engine_on(engine, trials.inputs)

    def logs(thetas: Tensor) -> Tensor:
        return class_logs(engine, thetas).flatten(1)

    _, _, answers, classes = class_logs(engine, extent.somewhere(seed)).shape
    sizes = np.repeat(_shared_out(n, trials.counts), answers).tolist()
    count = _number_of_tables(sizes, classes)
    choices = [_compositions(size, classes) for size in sizes]
    accuracy = max(1e-8, 4 * engine.source.rounding * sum(sizes))
    maximiser = Maximiser(logs, extent, accuracy, seed)
    step = max(1, _ENTRIES_AT_ONCE // max(256, 8 * extent.d * (extent.d + len(sizes) * classes)))
    totals = np.full(3, -np.inf)
    with task("Maximising", count) as advance:
        for start in range(0, count, step):
            tables = _tables(choices, np.arange(start, min(start + step, count)))
            each = tables.sum(axis=2, keepdims=True)
            orders = special.gammaln(each + 1).sum((1, 2)) - special.gammaln(tables + 1).sum((1, 2))
            ceilings = special.xlogy(tables, tables / each).sum(axis=(1, 2))
            best, confirmed = maximiser.maxima(tables.reshape(len(tables), -1), ceilings)
            ends = orders + np.array([best, ceilings, np.where(confirmed, best, ceilings)])
            totals = np.logaddexp(totals, np.logaddexp.reduce(ends, axis=1))
            advance(len(tables))
    value, upper, searched = totals.tolist()
    return ShtarkovSum(value, max(value, upper), searched + accuracy, accuracy, count)


def _shared_out(n: int, counts: np.ndarray) -> list[int]:
    parts = (counts // np.gcd.reduce(counts)).tolist()
    whole = sum(parts)
    if n % whole:
        raise InputError(
            f"n={n:,} trials cannot be shared among the inputs in the proportions of X. Pass a "
            f"multiple of {whole:,}, or leave n out."
        )
    return [n // whole * part for part in parts]


def _number_of_tables(sizes: list[int], classes: int) -> int:
    count = 1
    for size in sizes:
        # Each factor is at least this, and far larger ones would take long to multiply out.
        count *= min(size + classes - 1, MOST_TABLES + 1)
        if count <= MOST_TABLES:
            count = count // (size + classes - 1) * number_of_count_vectors(size, classes)
        if count > MOST_TABLES:
            raise TooLargeError(
                f"The exact sum has more than {MOST_TABLES:,} tables of counts, each with its own "
                "fit. Lower n, or use fs.complexity; for a free multinomial, use "
                "fs.multinomial_complexity."
            )
    return count


def _compositions(total: int, classes: int) -> np.ndarray:
    """Return the ways to split `total` among the classes, unless they are too many to hold."""
    if classes > 2 and number_of_count_vectors(total, classes) * classes > 2**26:
        raise TooLargeError(f"{classes:,} classes are too many for the exact sum. Merge some.")
    return count_vectors(total, classes).astype(np.float64)


def _tables(choices: list[np.ndarray], numbers: np.ndarray) -> np.ndarray:
    """Return the tables with these numbers, shape (tables, answers, classes)."""
    places = np.unravel_index(numbers, [len(choice) for choice in choices])
    return np.stack([c[place] for c, place in zip(choices, places, strict=True)], axis=1)


@dataclass(frozen=True)
class Maximiser:
    """Finds the best θ in `extent` for each table, by differential evolution.

    It needs no gradient, so a constraint may be any function. It works in angles a, with θ a share
    sin²(a) of the way across the box, which makes a maximum on a face a smooth one.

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
        random, d = generator(self.seed, SEARCH_MOVES, attempt), self.extent.d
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
        points = Points(extent.region, self.seed, [(SEARCH_STARTS, attempt)], sobol=True)
        normals = extent.kept_inside(points.take(max(_SURVEYED, 4 * size))[0])
        thetas = extent.region.thetas(normals)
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
