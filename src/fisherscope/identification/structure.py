"""Why a parameter is free: at these values alone, on these inputs alone, or always."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator
from fisherscope.execution import progress
from fisherscope.fisher.exact.factor import Factor
from fisherscope.fisher.exact.triangle import jacobian_rows
from fisherscope.fisher.sources.base import Source
from fisherscope.identification.combinations import Expression, Site, determined_expressions
from fisherscope.identification.response import Response

# Each further point costs a factorisation, and each name a search over sets of parameters.
_EXAMINED_PARAMETERS, _NAMED_PARAMETERS, _PRUNED_PARAMETERS = 2000, 300, 200
# The logarithm of the most that a parameter is multiplied by. A peak's position needs the last.
_SPREADS = (0.4, 0.1, 0.01, 1e-4)
_FAR_LOGARITHM = 5
_FRESH = 2
_CONDITIONS = 5
# A direction within this factor of the floor may be the derivatives' error after all.
NEAR_FLOOR = 10
# A direction this strong, were it real, could be determined by good data.
_USABLE = 1e-5


@dataclass(frozen=True, eq=False)
class Structure:
    """What holds beyond the θ and the inputs that were passed.

    Attributes:
        here: The θ that was passed, with its factor.
        sites: Generic points nearby, with their factors. There are none if nothing is free, or
            if the model is too large or fails there.
        elsewhere: The factor at one of them on other inputs, if any could be tried. For a
            model with no inputs it is that point's own.
        distant: A point further off at which the rank is higher, if one was found.
        expressions: Determined combinations of the free parameters.
        redundant: As many parameters as can be held fixed at once with no loss of generic rank.
        removable: Those of them that can also be zero.
    """

    here: Site
    sites: tuple[Site, ...] = ()
    elsewhere: Factor | None = None
    distant: Site | None = None
    expressions: tuple[Expression, ...] = ()
    redundant: tuple[int, ...] = ()
    removable: tuple[int, ...] = ()

    def causes(self, is_free: Callable[[np.ndarray, Factor], np.ndarray]) -> np.ndarray:
        """Return a `Quantity.reason`, or "", for each of some quantities.

        Args:
            is_free: Tests them at one θ, given the factor there.
        """
        here, factor = is_free(*self.here), self.here[1]
        if not self.sites:
            return np.where(here, "rough" if in_doubt(factor) else "null", "")
        # What looks determined at special values alone is not.
        nearby = np.all([is_free(*site) for site in self.sites[:_FRESH]], axis=0)
        if self.distant:
            here, nearby = here | nearby, nearby & is_free(*self.distant)
        point, generic = self.sites[0]
        widest = self.elsewhere or generic
        words = [
            "rough" if in_doubt(widest) else "never" if self.elsewhere else "null",
            "rough" if in_doubt(generic) else "inputs",
            "rough" if _hides_something(factor) else "values",
        ]
        return np.select([nearby & is_free(point, widest), nearby, here], words, "")


def in_doubt(factor: Factor) -> bool:
    """Whether the derivatives' error leaves the rank uncertain."""
    return near_floor(factor) or _hides_something(factor)


def near_floor(factor: Factor) -> bool:
    return bool(factor.rank and factor.singular[factor.rank - 1] < NEAR_FLOOR * factor.floor)


def _hides_something(factor: Factor) -> bool:
    return bool(factor.rank and (factor.singular[factor.rank :] > _USABLE).any())


def structure_of(
    response: Response,
    theta: np.ndarray,
    factor: Factor,
    others: Callable[[], Iterable[Source]] | None,
) -> Structure:
    """Examine a factor's null space. `others` yields the model on other inputs, best first."""
    d, here = len(theta), (theta, factor)
    if factor.rank == d:
        return Structure(here)
    sites = _generic_sites(response, theta, factor) if d <= _EXAMINED_PARAMETERS else []
    if not sites:
        return Structure(here, redundant=_outside_basis(factor, np.arange(d)))
    point, generic = sites[0]
    if generic.rank == d:
        return Structure(here, tuple(sites))
    expressions = []
    if len(sites) > _FRESH and _can_be_named(generic):
        expressions = determined_expressions(sites[_FRESH:], sites[:_FRESH])
    elsewhere = None if others else generic
    for source in others() if others else ():
        with suppress(InputError):
            elsewhere = jacobian_rows(source, torch.from_numpy(point)).factor()
            break
    pruned = _pruned(response, point, generic)
    distant = _off_the_plateau(response, point, generic)
    return Structure(here, tuple(sites), elsewhere, distant, tuple(expressions), *pruned)


def other_points(
    points: np.ndarray, *, count: int, wider: bool, random: np.random.Generator
) -> np.ndarray:
    """Return `count` new inputs like `points`, over the same range or a wider one.

    Each column varies on its own and keeps its sign. If the first rises, so does the new one.
    """
    if points.dtype.kind != "f":
        return points[random.integers(len(points), size=count)]
    low, high = points.min(axis=0), points.max(axis=0)
    if wider:
        width = np.where(high > low, high - low, np.where(low != 0, np.abs(low), 1))
        low = np.where(low >= 0, np.maximum(low - width, 0), low - width)
        high = np.where(high < 0, np.minimum(high + width, 0), high + width)
    shares = random.uniform(size=(count, *points.shape[1:]))
    # Half of them crowd towards the low end, where a fast process is over before the data begin.
    shares[::2] **= 4
    if (np.diff(points.reshape(len(points), -1)[:, 0]) >= 0).all():
        shares = shares[shares.reshape(count, -1)[:, 0].argsort()]
    return (low + shares * (high - low)).astype(points.dtype)


def _generic_sites(response: Response, theta: np.ndarray, factor: Factor) -> list[Site]:
    """Return points near θ with no special values, all of the rank that is usual there."""
    sites: list[Site] = []
    nearby = _nearby(response, theta, factor)
    with progress.task("Nearby parameters") as advance:
        # The middle of three, since a rough model's rank can be off either way at one point.
        for site in islice(nearby, 3):
            sites.append(site)
            advance(1)
            if site[1].rank == factor.rank and not _can_be_named(site[1]):
                return [site]
        if not sites:
            return []
        rank = sorted(site[1].rank for site in sites)[len(sites) // 2]
        sites = [site for site in sites if site[1].rank == rank]
        if _can_be_named(sites[0][1]):
            wanted = _FRESH + max(3, -(-_CONDITIONS // (len(theta) - rank)))
            more = (site for site in islice(nearby, 2 * wanted) if site[1].rank == rank)
            sites += progress.track(islice(more, wanted - len(sites)), "Combinations")
    return sites


def _nearby(response: Response, theta: np.ndarray, factor: Factor) -> Iterator[Site]:
    """Yield random points, drawn closer each time that the model fails or loses rank at two."""
    sizes, effects = np.abs(theta), np.abs(theta) * factor.scales
    like_zero = (sizes <= 1e-9 * sizes.max()) & (effects <= 1e-9 * effects.max())
    random = generator(1)
    for spread in _SPREADS:
        failures = 0
        while failures < 2:
            moves = spread * random.uniform(0.2, 1, len(theta)) * random.choice([-1, 1], len(theta))
            pair = [np.where(like_zero, abs(moves), theta * np.exp(m)) for m in (moves, -moves)]
            pair[1] = np.where(like_zero, -pair[1], pair[1])
            inside = [(response.lower < point) & (point < response.upper) for point in pair]
            room = np.where(
                theta - response.lower > response.upper - theta, response.lower, response.upper
            )
            point = np.select(inside, pair, theta + np.abs(moves) * np.nan_to_num(room - theta))
            found = _factor_at(response, point)
            if found is not None and found.rank >= factor.rank:
                failures = 0
                yield point, found
            else:
                failures += 1


def _off_the_plateau(response: Response, theta: np.ndarray, factor: Factor) -> Site | None:
    """Return a point of higher rank, if θ has only run far off along a valley, as a fit may.

    With V and K both 1e12 nothing but V/K shows, and nor does it at any point nearby.
    """
    for direction in factor.free_directions(2) if _can_be_named(factor) else ():
        powers = direction / theta
        powers /= np.abs(powers).max()
        logs = np.log(np.abs(theta)) * (np.abs(powers) > 0.5)
        furthest = np.abs(logs).argmax()
        for share in (0.5, 1) if abs(logs[furthest]) > _FAR_LOGARITHM else ():
            point = theta * np.exp(-share * logs[furthest] * powers / powers[furthest])
            inside = ((response.lower < point) & (point < response.upper)).all()
            found = _factor_at(response, point) if inside else None
            if found is not None and found.rank > factor.rank and not near_floor(found):
                return point, found
    return None


def _factor_at(
    response: Response, theta: np.ndarray, columns: np.ndarray | slice = slice(None)
) -> Factor | None:
    try:
        rows = response.rows(theta)
    except InputError:
        return None
    return Factor.of(rows.matrix[:, columns], rows.errors[columns])


def _can_be_named(factor: Factor) -> bool:
    tangled = factor.free & ~factor.idle
    # A spectrum that slides smoothly through the floor has no null space to speak of.
    sliding = near_floor(factor) and factor.noise < 1e-9
    few = 1 < tangled.sum() <= _NAMED_PARAMETERS
    return bool(few and not sliding and factor.rank > (~factor.free).sum())


def _outside_basis(factor: Factor, columns: np.ndarray) -> tuple[int, ...]:
    return tuple(np.delete(columns, factor.basis).tolist())


def _pruned(
    response: Response, theta: np.ndarray, factor: Factor
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the parameters that the rank does not need, and those of them that can be zero.

    Zero is a special value, at which a gate is gone and its neighbours may merge. So the rank is
    measured again there.
    """
    every = np.arange(len(theta))
    redundant = _outside_basis(factor, every)

    def without(zeros: Iterable[int]) -> Factor | None:
        kept = np.delete(every, list(zeros))
        point = np.where(np.isin(every, kept), theta, 0)
        if not len(kept) or (point < response.lower).any() or (point > response.upper).any():
            return None
        found = _factor_at(response, point, kept)
        return found if found is not None and found.rank == factor.rank else None

    if not factor.rank or without(redundant) is not None:
        return redundant, redundant
    zeros: list[int] = []
    # One at a time is affordable only where derivatives need no solver.
    if len(theta) <= _PRUNED_PARAMETERS and factor.noise < 1e-11:
        for index in progress.track(every[::-1].tolist(), "Removing", len(every)):
            kept = np.delete(every, zeros)
            if factor.free[kept.searchsorted(index)] and (rest := without([*zeros, index])):
                zeros, factor = [*zeros, index], rest
    redundant = (*zeros, *_outside_basis(factor, np.delete(every, zeros)))
    return tuple(sorted(redundant)), tuple(sorted(zeros))
