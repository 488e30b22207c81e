"""Short expressions in the parameters that the data determine where the parameters are not.

A function g is determined if its gradient is orthogonal to the null space at every θ. For g a sum
of given terms that is linear in the coefficients, and a product of powers is a sum of logarithms.
Sets of terms are tried from the smallest up, and what fits is checked at fresh points.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, combinations_with_replacement

import numpy as np

from fisherscope.fisher.exact.factor import Factor
from fisherscope.identification.functions import Function

Site = tuple[np.ndarray, Factor]

# The most sets of terms of one size to try.
_SETS = 60_000
# More than this many fit only where the model is too ill-conditioned for any to mean much.
_CLOSE_SETS = 5_000
# With more parameters, those that are determined alone are left out of expressions.
_FEW = 12
# The most that a gradient may lean into the null space, however rough the derivatives.
_LOOSEST = 0.03
# Above this error, chance would fit some of the many polynomials, and odd coefficients.
_FINE = 1e-4
_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*(\[[\d, ]+\])?")


@dataclass(frozen=True, eq=False)
class Terms:
    """Monomials in the parameters at `places`, or their logarithms.

    Attributes:
        powers: Shape (terms, len(places)).
        logged: Whether each term is the logarithm of its monomial, shape (terms,).
    """

    places: np.ndarray
    powers: np.ndarray
    logged: np.ndarray

    def only(self, chosen: Sequence[int] | np.ndarray) -> "Terms":
        powers = self.powers[list(chosen)]
        used = powers.any(axis=0)
        return Terms(self.places[used], powers[:, used], self.logged[list(chosen)])

    def monomials(self, theta: np.ndarray) -> np.ndarray:
        return np.prod(theta[self.places] ** self.powers, axis=1)

    def gradients(self, theta: np.ndarray) -> np.ndarray:
        """Return shape (terms, d), at a θ with no zero among `places`."""
        found = np.zeros((len(self.powers), len(theta)))
        sizes = np.where(self.logged, 1, self.monomials(theta))
        found[:, self.places] = sizes[:, None] * self.powers / theta[self.places]
        return found


@dataclass(frozen=True, eq=False)
class Expression:
    """Σ coefficient·term, or its exponential if any term is a logarithm."""

    terms: Terms
    coefficients: np.ndarray

    def __call__(self, theta: np.ndarray) -> float:
        values, logged = self.terms.monomials(theta), self.terms.logged
        total = values[~logged] @ self.coefficients[~logged]
        if not logged.any():
            return float(total)
        return float(np.prod(values[logged] ** self.coefficients[logged]) * np.exp(total))

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        theta = np.where(theta == 0, 1e-100, theta)
        outer = self(theta) if self.terms.logged.any() else 1
        return outer * self.coefficients @ self.terms.gradients(theta)

    @property
    def function(self) -> Function:
        return Function(self, self.gradient)

    def text(self, names: Sequence[str]) -> str:
        """Return Python in the parameters' names. Any that Python cannot read is in backticks."""
        own = [names[place] for place in self.terms.places]
        own = [name if _PLAIN_NAME.fullmatch(name) else f"`{name}`" for name in own]
        logged, powers = self.terms.logged, self.terms.powers
        total = ""
        for coefficient, row in zip(self.coefficients[~logged], powers[~logged], strict=True):
            total += f" {'-' if coefficient < 0 else '+'} {_product(abs(coefficient), row, own)}"
        total = total[3:] if total.startswith(" +") else f"-{total[3:]}"
        if not logged.any():
            return total
        product = _product(1, self.coefficients[logged] @ powers[logged], own)
        return product if logged.all() else f"{product} * exp({total})"


def determined_expressions(fitted: Sequence[Site], fresh: Sequence[Site]) -> list[Expression]:
    """Return the simplest independent ones, given generic points at which the rank is the same."""
    theta, factor = fresh[0]
    free = factor.free & ~factor.idle
    wanted = factor.rank - int((~factor.free).sum())
    places = np.flatnonzero(~factor.idle if (~factor.idle).sum() <= _FEW else free)
    tolerance = min(max(_tolerance(site[1]) for site in (*fitted, *fresh)), _LOOSEST)
    # Gradients are compared on the free parameters alone, for the others are known already.
    basis, found = np.empty((0, int(free.sum()))), []

    def novelty(gradient: np.ndarray) -> np.ndarray | None:
        scaled = (gradient / factor.scales)[free]
        rest = scaled - scaled @ basis.T @ basis
        length = np.linalg.norm(rest)
        return rest / length if length > max(tolerance, 1e-6) * np.linalg.norm(scaled) else None

    candidates = _candidates(places, free, fitted, tolerance) if wanted > 0 else ()
    for terms, coefficients in candidates:
        if novelty(coefficients @ terms.gradients(theta)) is None:
            continue
        for rounded in _roundings(coefficients, terms, tolerance):
            holds = (_holds(rounded, terms, site, tolerance) for site in (*fresh, *fitted))
            if all(holds) and (new := novelty(rounded @ terms.gradients(theta))) is not None:
                basis = np.vstack([basis, new])
                found.append(Expression(terms, rounded))
                break
        if len(found) == wanted:
            break
    return found


def _tolerance(factor: Factor) -> float:
    """Return the angle by which the derivatives' error can turn the null space."""
    return max(factor.floor / factor.singular[max(factor.rank - 1, 0)], 1e-10)


def _holds(coefficients: np.ndarray, terms: Terms, site: Site, tolerance: float) -> bool:
    theta, factor = site
    parts = coefficients[:, None] * terms.gradients(theta) / factor.scales
    leaks = parts @ factor.null
    # The terms' leaks must cancel. It is not enough that one term dwarfs the others.
    allowed = 3 * min(tolerance * np.linalg.norm(parts), _LOOSEST * np.linalg.norm(leaks))
    cancels = np.linalg.norm(leaks.sum(axis=0)) <= allowed
    gradient = parts.sum(axis=0) * factor.scales
    return bool(cancels and factor.determines(gradient[None], min(tolerance, _FINE))[0])


def _candidates(
    places: np.ndarray, free: np.ndarray, sites: Sequence[Site], tolerance: float
) -> Iterator[tuple[Terms, np.ndarray]]:
    units = np.eye(len(places))
    plain, logs = (Terms(places, units, np.full(len(places), log)) for log in (False, True))
    stages = [(terms, size) for size in range(2, len(places) + 1) for terms in (plain, logs)]
    if len(places) <= _FEW:
        products = _monomials(places, (1,), 2)
        stages += [(products, 2)]
    if len(places) <= _FEW and tolerance < _FINE:
        ratios, cubics = _monomials(places, (1, -1), 2), _monomials(places, (1, -1), 3)
        mixed = Terms(
            places,
            np.vstack([units, ratios.powers]),
            np.concatenate([logs.logged, ratios.logged]),
        )
        stages += [(ratios, 2), (mixed, 2), (products, 3), (cubics, 2), (ratios, 3), (products, 4)]
    left = 4 * _SETS
    for terms, size in stages:
        terms = terms.only(np.flatnonzero(terms.powers[:, free[places]].any(axis=1)))
        if 0 < (count := math.comb(len(terms.powers), size)) <= min(_SETS, left):
            left -= count
            yield from _cancelling(terms, size, sites, tolerance)


def _monomials(places: np.ndarray, signs: Sequence[int], degree: int) -> Terms:
    factors = np.vstack([sign * np.eye(len(places)) for sign in signs])
    powers = [
        tuple(factors[list(chosen)].sum(axis=0))
        for count in range(1, degree + 1)
        for chosen in combinations_with_replacement(range(len(factors)), count)
    ]
    distinct = np.array([row for row in dict.fromkeys(powers) if any(row)])
    return Terms(places, distinct, np.zeros(len(distinct), bool))


def _cancelling(
    terms: Terms, size: int, sites: Sequence[Site], tolerance: float
) -> Iterator[tuple[Terms, np.ndarray]]:
    """Yield each set of `size` terms whose leaks into the null space cancel, with its weights."""
    blocks, wholes = [], []
    for theta, factor in sites:
        wholes.append(terms.gradients(theta) / factor.scales)
        blocks.append(wholes[-1] @ factor.null)
    leaks = np.hstack(blocks)
    lengths = np.linalg.norm(leaks, axis=1)
    # The error is a share of the whole gradient, and so a larger one of a small leak.
    errors = tolerance * np.linalg.norm(np.hstack(wholes), axis=1) / lengths
    leaking = np.flatnonzero(errors < 1)
    if not size <= min(len(leaking), leaks.shape[1] - 1):
        return
    leaks[leaking] /= lengths[leaking, None]
    sets = np.array(list(combinations(leaking, size)))
    allowed = 3 * np.minimum(errors[sets].max(axis=1), _LOOSEST)
    # Squaring loses half the digits, so this only screens.
    least = np.linalg.eigvalsh((leaks @ leaks.T)[sets[:, :, None], sets[:, None, :]])[:, 0]
    found = []
    for place in np.flatnonzero(least < allowed**2 + 1e-13)[:_CLOSE_SETS]:
        chosen = sets[place]
        left, singular, _ = np.linalg.svd(leaks[chosen], full_matrices=False)
        # If fewer of these terms cancel, they were found before.
        if singular[-1] <= allowed[place] < min(singular[-2], np.abs(left[:, -1]).min()):
            weights = left[:, -1] / lengths[chosen]
            found.append((terms.only(chosen), weights / weights[0]))
    yield from sorted(found, key=lambda one: (one[0].powers.T @ one[1] < 0).sum())


def _roundings(coefficients: np.ndarray, terms: Terms, tolerance: float) -> Iterator[np.ndarray]:
    """Yield the coefficients as small whole numbers, then with more and more digits."""
    if terms.logged.all() and np.sign(coefficients).sum() < 0:
        coefficients = -coefficients
    for most in (1, 2, 3, 4):
        fractions = [Fraction(value).limit_denominator(most) for value in coefficients]
        if all(fractions) and max(map(abs, fractions)) <= 6:
            common = math.lcm(*(fraction.denominator for fraction in fractions))
            yield np.array([float(fraction * common) for fraction in fractions])
    for digits in range(1, 13 if tolerance < _FINE else 3):
        yield np.array([float(f"{value:.{digits}g}") for value in coefficients])


def _product(coefficient: float, powers: np.ndarray, names: Sequence[str]) -> str:
    def factors(sign: int) -> list[str]:
        pairs = ((name, sign * power) for name, power in zip(names, powers, strict=True))
        return [name if p == 1 else f"{name}**{p:.12g}" for name, p in pairs if p > 0]

    above = ([f"{coefficient:.12g}"] if coefficient != 1 else []) + factors(1)
    return " / ".join([" * ".join(above) or "1", *factors(-1)])
