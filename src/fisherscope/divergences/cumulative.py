"""The distribution function and the quantiles of a law that is known only by its density."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.polynomial import legendre

from fisherscope.divergences.finite import Finite
from fisherscope.divergences.integrals import grids
from fisherscope.divergences.laws import Law, ScalarLaw

# A panel's width is then resolved to rounding.
_HALVINGS = 53
_AT_ONCE = 2**13


class Cumulative:
    """Each input's outcomes, cut into cells in rising order.

    A cell is one outcome, or a panel of the adaptive rule. The polynomial through a panel's nodes
    follows the density to the rule's own tolerance, so its integral serves within the panel.

    Its methods have scipy's names. Their argument has the inputs along its last axes.
    """

    def __init__(self, law: Law) -> None:
        self._discrete = not isinstance(law, ScalarLaw) or law.discrete
        self._shape = law.shape
        owners, origins, points, masses = _nodes(law)
        if self._discrete:
            owners = np.repeat(owners, points.shape[1])
            points, masses = points.reshape(-1, 1), masses.reshape(-1, 1)
        order = np.lexsort((points[:, 0], owners))
        owners, points, masses = owners[order], points[order], masses[order]
        self._origins, self._ends = origins, np.searchsorted(owners, np.arange(len(origins) + 1))
        cells = masses.sum(axis=1)
        sums = [part.cumsum() for part in np.split(cells, self._ends[1:-1])]
        totals = np.array([part[-1] for part in sums])[owners]
        self._upto = np.concatenate(sums) / totals
        self._below, self._lows = self._upto - cells / totals, points[:, 0]
        if not self._discrete:
            count = points.shape[1]
            nodes = legendre.leggauss(count)[0]
            self._halves = (points[:, -1] - points[:, 0]) / (2 * nodes[-1])
            self._lows = points.mean(axis=1) - self._halves
            # Gauss's rule gives the polynomial's Legendre coefficients exactly.
            series = masses @ legendre.legvander(nodes, count - 1) * (np.arange(count) + 0.5)
            self._integrals = legendre.legint(series.T / totals, lbnd=-1)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._in_parts(self._cdf, y)

    def ppf(self, p: np.ndarray) -> np.ndarray:
        """Return the least y whose `cdf` is at least p."""
        return self._in_parts(self._ppf, p)

    def _in_parts(self, method: Callable[..., np.ndarray], values: np.ndarray) -> np.ndarray:
        inputs = np.broadcast_to(np.arange(len(self._origins)).reshape(self._shape), values.shape)
        count = values.size // _AT_ONCE + 1
        parts = (np.array_split(array.ravel(), count) for array in (inputs, values))
        return np.concatenate(list(map(method, *parts))).reshape(values.shape)

    def _cdf(self, inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        y = y - self._origins[inputs]
        # The last cell that starts at or before y.
        cells = self._first(inputs, self._lows, np.nextafter(y, np.inf)) - 1
        reached, cells = cells >= self._ends[inputs], cells.clip(0)
        found = self._upto[cells]
        if not self._discrete:
            places = ((y - self._lows[cells]) / self._halves[cells] - 1).clip(-1, 1)
            within = legendre.legval(places, self._integrals[:, cells], tensor=False)
            found = np.where(places < 1, (self._below[cells] + within).clip(0, found), found)
        return np.where(reached, found, 0)

    def _ppf(self, inputs: np.ndarray, p: np.ndarray) -> np.ndarray:
        cells = np.minimum(self._first(inputs, self._upto, p), self._ends[inputs + 1] - 1)
        if self._discrete:
            return self._lows[cells]
        wanted, integrals = p - self._below[cells], self._integrals[:, cells]
        places = np.zeros_like(p)
        for step in 0.5 ** np.arange(1, _HALVINGS):
            short = legendre.legval(places, integrals, tensor=False) < wanted
            places += np.where(short, step, -step)
        return self._origins[inputs] + (self._lows[cells] + (places + 1) * self._halves[cells])

    def _first(self, inputs: np.ndarray, rising: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return each input's first cell at which `rising` reaches the value, or the one past."""
        low, high = self._ends[inputs], self._ends[inputs + 1]
        while (open_ := low < high).any():
            middle = (low + high) // 2
            before = open_ & (rising[np.minimum(middle, len(rising) - 1)] < values)
            low, high = np.where(before, middle + 1, low), np.where(before, high, middle)
        return low


@torch.no_grad()
def _nodes(law: Law) -> tuple[np.ndarray, ...]:
    """Return each panel's input, each input's origin, and points and masses (panels, nodes)."""
    if isinstance(law, Finite):
        masses = law.expanded(law.shape).measure().reshape(-1, law.outcomes).cpu().numpy()
        points = np.broadcast_to(np.arange(float(law.outcomes)), masses.shape)
        return np.arange(len(masses)), np.zeros(len(masses)), points, masses
    assert isinstance(law, ScalarLaw)
    parts, start = [], 0
    for grid in grids(lambda y, own: own.log_prob(y), law):
        pieces = [(own.log_prob(y) + log_w).exp() for _, y, log_w, (own,) in grid.pieces()]
        parts.append((grid.rule.owners + start, grid.origin, grid.rule.points, torch.cat(pieces)))
        start += len(grid.origin)
    return tuple(torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True))
