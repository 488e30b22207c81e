"""A box or a ball, with what a volume needs and a mean over it does not: its faces and walls.

F can be as singular at the wall of a constraint as at a face. So along one axis, each line through
the box is cut where the constraint changes its verdict, and each piece is mapped onto itself so
that points crowd toward the cuts. The cuts depend on the line alone, so the map is one to one
whatever the constraint, and an integral stays unbiased.
"""

import math

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from fisherscope.dimension.blocks import region_of
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box
from fisherscope.domains.points import Points
from fisherscope.fisher.engine import Engine

_CELLS, _HALVINGS = 8, 36


class Extent:
    """A domain for one model.

    Attributes:
        region: Maps standard normal vectors to uniform θ.
        low, high: The corners of the smallest box around it, shape (d,).
        has_faces: Whether it is a box.
        margins: The share of each side within which the model could not tell θ from the face.
    """

    def __init__(self, domain: Box | Ball, engine: Engine) -> None:
        self.region = region = region_of(domain, engine)
        self.d, self.low, self.high = region.d, region.low, region.high
        self.widths, self.has_faces = region.high - region.low, isinstance(domain, Box)
        self._where = domain.where if isinstance(domain, Box) else None
        largest = np.maximum(np.abs(self.low), np.abs(self.high))
        steps = max(2 * engine.source.rounding, 1e-15) * largest
        self.margins = steps / np.maximum(self.widths, 1e6 * steps)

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
        return self.region.thetas(normals)

    def at(self, shares: np.ndarray) -> Tensor:
        """Return the θ at these shares of the way from `low` to `high`, short of the faces."""
        return torch.from_numpy(
            self.low + self.widths * shares.clip(self.margins, 1 - self.margins)
        )


def _pieces(extent: Extent, normals: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the piece that holds each point, as shares of the side.

    An end that is a face of the box, and no cut, is exactly 0 or 1.
    """
    thetas, here = extent.region.thetas(normals), ndtr(normals[:, axis])
    margin = extent.margins[axis]

    def allowed(lines: torch.Tensor, shares: np.ndarray) -> np.ndarray:
        lines[:, axis] = torch.from_numpy(extent.low[axis] + extent.widths[axis] * shares)
        return extent.region.allows(lines)

    grid = np.linspace(margin, 1 - margin, _CELLS + 1)
    verdicts = np.array([allowed(thetas, np.array(share)[None]) for share in grid]).T
    owners, cells = np.nonzero(verdicts[:, :-1] != verdicts[:, 1:])
    closing, lines = verdicts[owners, cells], thetas[owners]
    inner, outer = grid[cells + ~closing], grid[cells + closing]
    for _ in range(_HALVINGS):
        middle = (inner + outer) / 2
        inside = allowed(lines, middle)
        inner, outer = np.where(inside, middle, inner), np.where(inside, outer, middle)
    low, high, below = np.zeros(len(here)), np.ones(len(here)), inner <= here[owners]
    np.maximum.at(low, owners[below], inner[below])
    np.minimum.at(high, owners[~below], inner[~below])
    return low, high


def map_toward_walls(
    extent: Extent, normals: np.ndarray, axes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the points after the map along each of `axes`, and the log of its Jacobian."""
    normals, stretches = normals.copy(), np.zeros(len(normals))
    for axis in axes:
        low, high = _pieces(extent, normals, axis)
        cut = (low > 0) | (high < 1)
        low, high = low[cut], high[cut]
        # An arc of a sine wave that is flat at the cuts, and only there.
        start, stop = -math.pi / 2 * (low > 0), math.pi / 2 * (high < 1)
        angles = start + (stop - start) * (ndtr(normals[cut, axis]) - low) / (high - low)
        rise = np.sin(stop) - np.sin(start)
        normals[cut, axis] = ndtri(low + (high - low) * (np.sin(angles) - np.sin(start)) / rise)
        stretches[cut] += np.log(np.maximum(np.cos(angles), 1e-300) * (stop - start) / rise)
        normals = extent.kept_inside(normals)
    return normals, stretches


def points_near_walls(
    extent: Extent, normals: np.ndarray, axis: int, gaps: list[float]
) -> np.ndarray:
    """Return points at each gap, as a share of their piece, from the cuts next to `normals`.

    The shape is (gaps, cuts, d).
    """
    low, high = _pieces(extent, normals, axis)
    found = np.concatenate([low > 0, high < 1])
    cuts, lengths = np.concatenate([low, high]), np.concatenate([high - low, low - high])
    points = np.tile(normals, (len(gaps), 2, 1))
    points[:, :, axis] = ndtri(cuts + np.multiply.outer(gaps, lengths))
    return extent.kept_inside(points[:, found])
