"""A box or a ball, with what a volume needs and a mean over it does not: its size and edges."""

import math

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from fisherscope.dimension.integral.points import Points
from fisherscope.domains.ball import Ball, BallRegion
from fisherscope.domains.box import Box, BoxRegion
from fisherscope.domains.region import Region
from fisherscope.fisher.engine import Engine


class Extent:
    """A domain for one model.

    Attributes:
        region: Maps standard normal vectors to uniform θ.
        low, high: The corners of the smallest box around it, shape (d,).
        log_volume: Of the whole box or ball, before any constraint.
        has_faces: Whether it is a box.
        margins: The share of each side within which the model could not tell θ from the face.
    """

    def __init__(self, domain: Box | Ball, engine: Engine) -> None:
        self.d = d = engine.d
        self.has_faces = isinstance(domain, Box)
        self.region: Region
        self._where = domain.where if isinstance(domain, Box) else None
        if isinstance(domain, Box):
            self.region = BoxRegion(domain, d)
            self.low, self.high = domain._limits(d)
            self.log_volume = float(np.log(self.high - self.low).sum())
        else:
            centre = engine.current()
            self.region = BallRegion(domain, centre)
            self.low, self.high = centre.numpy() - domain.radius, centre.numpy() + domain.radius
            unit_ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
            self.log_volume = unit_ball + d * math.log(domain.radius)
        largest = np.maximum(np.abs(self.low), np.abs(self.high))
        steps = max(2 * engine.source.rounding, 1e-15) * largest
        self.margins = steps / np.maximum(self.widths, 1e6 * steps)

    @property
    def widths(self) -> np.ndarray:
        return self.high - self.low

    def has_quick_constraint(self) -> bool:
        """Return whether there is a `where`, and it can judge many vectors in one call."""
        if self._where is None:
            return False
        try:
            torch.vmap(self._where)(self.at(np.full((2, self.d), 0.5)))
        except Exception:  # It branches, or leaves torch.
            return False
        return True

    def kept_inside(self, normals: np.ndarray) -> np.ndarray:
        """Return normal vectors that stop short of the faces, where F is often infinite."""
        reach = -ndtri(self.margins) if self.has_faces else 8.0
        return normals.clip(-reach, reach)

    def depths(self, normals: np.ndarray) -> np.ndarray:
        """Return how far each point is from the nearest face, in margins, shape (draws,)."""
        if not self.has_faces:
            return np.full(len(normals), np.inf)
        return (ndtr(-np.abs(normals)) / self.margins).min(axis=1)

    def contains(self, thetas: Tensor) -> np.ndarray:
        """Return which rows lie in the domain. The constraint is only asked about its own box."""
        offsets = 2 * (thetas.numpy() - self.low) / self.widths - 1
        inside = np.linalg.norm(offsets, ord=np.inf if self.has_faces else 2, axis=1) <= 1
        inside[inside] = self.region.allows(thetas[torch.from_numpy(inside)])
        return inside

    def somewhere(self, seed: int) -> Tensor:
        """Return one θ of the domain, shape (1, d)."""
        normals, _ = Points(self.region, seed, [()], sobol=False).take(1)
        return self.region.place(torch.from_numpy(normals))

    def at(self, shares: np.ndarray) -> Tensor:
        """Return the θ at these shares of the way from `low` to `high`, short of the faces."""
        return torch.from_numpy(
            self.low + self.widths * shares.clip(self.margins, 1 - self.margins)
        )
