"""From split observations to whole ones: round the weights, then exchange one point at a time."""

import itertools
import math

import numpy as np

from fisherscope.execution import progress
from fisherscope.planning.criterion import Choice, Criterion, largest, promising, triangles
from fisherscope.planning.weights import best_weights

# Operations to spend on exchanges; a further start is tried only if it fits in the smaller.
_WORK, _RESTART_WORK = 6e10, 4e8
# What the calls around one look at the candidates cost, in the same unit.
_OVERHEAD = 1e6
# Every plan is tried if that takes no more than this.
_ENUMERATED = 1e6
_STARTS, _SHORTLIST = 24, 200
# A rise of Φ that is not worth another exchange.
_SLIGHT = 1e-7


def exchanged(criterion: Criterion, count: int, repeats: bool, gap: float) -> Choice:
    """Return a plan that no single exchange improves, unless Φ is within `gap` of the ceiling."""
    size = len(criterion)
    pool = size + count - 1 if repeats else size
    if count <= 64 and math.comb(pool, count) * count * criterion.work <= _ENUMERATED * size:
        return _enumerated(criterion, count, repeats)
    # Weights that are only nearly optimal are spread over neighbours, and make an untidy plan.
    fine = gap * (1e-4 if criterion.work < _RESTART_WORK / 40 else 1)
    weights, ceiling = best_weights(criterion, count, repeats, fine)
    if repeats:
        weights[weights < 1e-4 * weights.max()] = 0
        weights *= count / weights.sum()
    search, best, value = _Search(criterion, repeats, ceiling - fine), weights, -math.inf
    for start in progress.track(range(_STARTS), "Exchanges"):
        counts = search.improved(_rounded(weights, count, start, repeats), weights, count)
        if (found := criterion.value(criterion.triangle(counts))) > value + 1e-12:
            best, value = counts, found
        if value >= ceiling - gap or search.spent + 8 * criterion.work > _RESTART_WORK:
            break
    # With one observation, the search has tried every plan.
    ceiling = value if count == 1 else max(ceiling, value)
    if repeats and np.count_nonzero(best) <= 50:
        value = _merge_neighbours(criterion, best, value, gap / 10)
    return Choice(best, value, ceiling, "optimal weights and exchanges")


def _merge_neighbours(criterion: Criterion, counts: np.ndarray, value: float, gap: float) -> float:
    """Join adjacent points of a plan while that costs less than `gap` in all, and return its Φ.

    Where the best point lies between two candidates, nobody wants to prepare both.
    """
    least, used = value - gap, np.flatnonzero(counts)
    among, own, before = criterion.among(used), counts[used], 0
    for place in range(1, len(used)):
        merged, pair = own.copy(), [before, place]
        merged[pair] = 0
        merged[kept := pair[own[pair].argmax()]] = own[pair].sum()
        if (found := among.value(among.triangle(merged))) >= least:
            own, value, before = merged, found, kept
        else:
            before = place
    counts[used] = own
    return value


def _rounded(weights: np.ndarray, count: int, start: int, repeats: bool) -> np.ndarray:
    """Return at most `count` whole observations that follow the weights. `start` varies them."""
    whole = np.floor(weights + 1e-6).astype(int)
    if start == 1:
        return whole
    # Systematic sampling gives neighbours on a grid their joint share.
    marks = np.floor(np.cumsum(np.maximum(weights - whole, 0)) + (0.5 + 0.618 * start) % 1)
    counts = whole + np.diff(np.minimum(marks, count - whole.sum()), prepend=0).astype(int)
    return counts if repeats else np.minimum(counts, 1)


class _Search:
    """Fedorov's exchanges, on a shortlist that is renewed from all the candidates."""

    def __init__(self, criterion: Criterion, repeats: bool, enough: float) -> None:
        self._criterion, self._repeats, self._enough, self.spent = criterion, repeats, enough, 0.0

    def improved(self, counts: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
        whole = self._criterion
        near = largest(weights, _SHORTLIST + (0 if self._repeats else count))
        for renewal in itertools.count():
            triangle = whole.triangle(counts)
            gains = np.where(self._repeats | (counts == 0), whole.gains(triangle), -np.inf)
            self.spent += whole.work + _OVERHEAD
            places = np.union1d(near, np.flatnonzero(counts))
            places = np.union1d(places, promising(gains, -np.inf, _SHORTLIST))
            own, before = counts[places], whole.value(triangle)
            value = self._on_shortlist(whole.among(places), own, count)
            counts[places] = own
            settled = len(places) == len(whole) or (renewal and value - before < 1e-5)
            if settled or value >= self._enough or self.spent > _WORK or renewal == 8:
                break
        return counts

    def _on_shortlist(self, criterion: Criterion, counts: np.ndarray, count: int) -> float:
        """Fill `counts` up, exchange until nothing helps, and return Φ."""

        def gains() -> np.ndarray:
            self.spent += criterion.work + _OVERHEAD
            found = criterion.gains(criterion.triangle(counts))
            return found if self._repeats else np.where(counts, -np.inf, found)

        for _ in range(count - counts.sum()):
            counts[gains().argmax()] += 1
        if criterion.rows.shape[2] == 1 and not criterion.nuisance:
            while self.spent <= _WORK and (swapped := self._best_swap(criterion, counts)):
                pass
            if self.spent > _WORK or swapped is not None:
                return criterion.value(criterion.triangle(counts))
        value = criterion.value(criterion.triangle(counts))
        while True:
            for place in np.flatnonzero(counts):
                if self.spent > _WORK:
                    break
                counts[place] -= 1
                found = gains()
                counts[found.argmax() if found.max() > found[place] + 1e-12 else place] += 1
            before, value = value, criterion.value(criterion.triangle(counts))
            if value - before < _SLIGHT or value >= self._enough:
                return value

    def _best_swap(self, criterion: Criterion, counts: np.ndarray) -> bool | None:
        """Make the best of all exchanges, and say whether it helped. None for a singular plan.

        With one row a candidate, i for j multiplies det M by (1 - dᵢᵢ)(1 + dⱼⱼ) + dᵢⱼ².
        """
        triangle, used = criterion.triangle(counts), np.flatnonzero(counts)
        if np.abs(triangle.diagonal(axis1=1, axis2=2)).min() < 1e-4:
            return None
        self.spent += criterion.work * (1 + len(used) / criterion.r) + _OVERHEAD
        rows = criterion.whitened(triangle)[:, :, 0]
        own = np.einsum("sir,sir->si", rows, rows)
        ratios = np.square(rows[:, used] @ rows.mT)
        ratios += (1 - own[:, used, None]) * (1 + own[:, None])
        gains = np.log(ratios.clip(1e-300)).mean(axis=0)
        if not self._repeats:
            gains[:, used] = 0
        out, into = np.unravel_index(gains.argmax(), gains.shape)
        if gains[out, into] < _SLIGHT:
            return False
        counts[used[out]] -= 1
        counts[into] += 1
        return True


def _enumerated(criterion: Criterion, count: int, repeats: bool) -> Choice:
    choose = itertools.combinations_with_replacement if repeats else itertools.combinations
    plans = np.array(list(choose(range(len(criterion)), count)))
    # Each plan is then one candidate of a larger problem, from which a single one is chosen.
    draws, r = len(criterion.rows), criterion.r
    rows = criterion.rows[:, plans].reshape(draws, len(plans), -1, r)
    known = criterion.triangle(np.zeros(len(criterion)))[:, None]
    stacked = np.concatenate([np.broadcast_to(known, (draws, len(plans), r, r)), rows], axis=2)
    pivots = triangles(stacked).diagonal(axis1=2, axis2=3)[..., criterion.nuisance :]
    values = 2 * np.log(np.abs(pivots)).sum(axis=2).mean(axis=0)
    counts = np.bincount(plans[values.argmax()], minlength=len(criterion))
    return Choice(counts, float(values.max()), float(values.max()), "trying every plan")
