"""The density that θ is drawn from, over the normal vectors z that a region maps to θ.

It mixes the uniform density; that of θ = sin²(πu/2), which cancels the 1/sqrt singularity that F
has at the faces of a box of probabilities; and Student-t bumps that are fitted to the integrand.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from fisherscope.numerics.monte_carlo import effective_size

_FIXED = 2
# The fixed densities keep this share each, so that no part of the domain goes unvisited.
_LEAST_SHARE = 0.04
_MOST_BUMPS = 12
_EM_STEPS = 12


@dataclass(frozen=True)
class Proposal:
    """A mixture.

    Attributes:
        shares: Of the uniform density, the sin² density and each bump, shape (2 + bumps,).
        centres: Shape (bumps, d).
        factors: Cholesky factors of the bumps' scale matrices, shape (bumps, d, d).
    """

    shares: np.ndarray
    centres: np.ndarray
    factors: np.ndarray

    @classmethod
    def fixed(cls, d: int, sine_share: float) -> "Proposal":
        return cls(np.array([1 - sine_share, sine_share]), np.empty((0, d)), np.empty((0, d, d)))

    @property
    def _freedom(self) -> float:
        """Heavier tails than this would waste most draws in many dimensions."""
        return 8 + self.centres.shape[1] / 2

    def draw(self, normals: np.ndarray) -> np.ndarray:
        """Map standard normal rows, shape (draws, d + 2), to draws of z, shape (draws, d)."""
        drawn, (lots, radii) = normals[:, :-2].copy(), special.ndtr(normals[:, -2:].T)
        parts = np.searchsorted(self.shares.cumsum()[:-1], lots, side="right")
        sine = drawn[parts == 1]
        nearer_face = np.sin(math.pi / 2 * special.ndtr(-np.abs(sine))) ** 2
        drawn[parts == 1] = -np.sign(sine) * special.ndtri(nearer_face)
        half = self._freedom / 2
        for bump, (centre, factor) in enumerate(zip(self.centres, self.factors, strict=True)):
            own = parts == _FIXED + bump
            stretch = np.sqrt(half / special.gammaincinv(half, radii[own]))
            drawn[own] = centre + stretch[:, None] * (drawn[own] @ factor.T)
        return drawn

    def log_density(self, normals: np.ndarray) -> np.ndarray:
        """Return the log density at each z, relative to the uniform one."""
        return np.logaddexp.reduce(self._log_parts(normals, log_sine_density(normals)), axis=0)

    def _log_parts(self, normals: np.ndarray, sine: np.ndarray) -> np.ndarray:
        freedom, d = self._freedom, normals.shape[1]
        constant = math.lgamma((freedom + d) / 2) - math.lgamma(freedom / 2)
        base = constant - d / 2 * math.log(freedom / 2) + np.square(normals).sum(axis=1) / 2
        parts = [np.zeros(len(normals)), sine]
        for centre, factor in zip(self.centres, self.factors, strict=True):
            white = solve_triangular(factor, (normals - centre).T, lower=True, check_finite=False)
            decay = (freedom + d) / 2 * np.log1p(np.square(white).sum(axis=0) / freedom)
            parts.append(base - np.log(factor.diagonal()).sum() - decay)
        with np.errstate(divide="ignore"):
            return np.array(parts) + np.log(self.shares)[:, None]


def log_sine_density(normals: np.ndarray) -> np.ndarray:
    """Return the log of Π 1/(π sqrt(s(1 - s))), with s = Φ(z)."""
    nearer_face = special.ndtr(-np.abs(normals))
    return -np.log(math.pi**2 * nearer_face * (1 - nearer_face)).sum(axis=1) / 2


def fit_mixture(
    normals: np.ndarray, weights: np.ndarray, *, sine: bool, random: np.random.Generator
) -> Proposal:
    """Fit a mixture to weighted draws by expectation-maximisation. The weights sum to 1."""
    d = normals.shape[1]
    bumps = int(np.clip(effective_size(weights) / (8 * d + 20), 1, _MOST_BUMPS))
    least = np.array([_LEAST_SHARE, _LEAST_SHARE * sine] + [0.0] * bumps)
    centre, whole = _moments(normals, weights, np.eye(d), prior_draws=0.01)
    starts = normals[random.choice(len(normals), bumps, p=weights)]
    proposal = Proposal(
        np.array([0.1, 0.1 * sine] + [0.8 / bumps] * bumps),
        centre + 0.7 * (bumps > 1) * (starts - centre),
        np.linalg.cholesky(np.array([whole] * bumps)),
    )
    sines = log_sine_density(normals)
    for _ in range(_EM_STEPS):
        owned = weights * special.softmax(proposal._log_parts(normals, sines), axis=0) + 1e-300
        moments = [_moments(normals, own, whole, prior_draws=d / 2 + 1) for own in owned[_FIXED:]]
        shares = np.maximum(owned.sum(axis=1), least) * np.r_[1, sine, np.ones(bumps)]
        centres, covariances = map(np.array, zip(*moments, strict=True))
        proposal = Proposal(shares / shares.sum(), centres, np.linalg.cholesky(covariances))
    return proposal


def _moments(
    normals: np.ndarray, weights: np.ndarray, prior: np.ndarray, *, prior_draws: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mean and a covariance, with correlations shrunk as far as they could be noise."""
    count, d = effective_size(weights), normals.shape[1]
    weights = weights / weights.sum()
    mean = weights @ normals
    offsets = normals - mean
    covariance = (count * (weights * offsets.T) @ offsets + prior_draws * prior) / (
        count + prior_draws
    )
    variances = covariance.diagonal()
    correlations = np.square(covariance) / np.outer(variances, variances)
    noise = (d - 1) * np.square(1 - correlations).sum() / d / count
    shrinkage = min(1.0, noise / max(correlations.sum() - d, 1e-12)) + 1e-9
    return mean, (1 - shrinkage) * covariance + shrinkage * np.diag(variances)
