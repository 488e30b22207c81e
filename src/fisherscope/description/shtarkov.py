"""COMP_n by its definition: log Σ over all samples of their maximum likelihood.

Samples with the same table of counts share one likelihood, so the sum runs over tables.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from torch import Tensor

from fisherscope.core.errors import InputError, TooLargeError
from fisherscope.description.extent import Extent
from fisherscope.description.maxima import Maximiser
from fisherscope.description.predictions import class_logs
from fisherscope.description.trials import Trials, engine_on
from fisherscope.execution.progress import task
from fisherscope.fisher.engine import Engine
from fisherscope.numerics.count_vectors import count_vectors, number_of_count_vectors

MOST_TABLES = 200_000
_ENTRIES_AT_ONCE = 2**20
# In nats. Float32 rounding over many trials can leave more, which is then shown as bounds.
_WIDEST_EXACT = 1e-4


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
