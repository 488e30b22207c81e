"""The sin² map for the walls of a constraint, where F can be as singular as at a face of the box.

Along one axis, each line through the box is cut where the constraint changes its verdict, and each
piece is mapped onto itself so that points crowd toward the cuts. The cuts depend on the line alone,
so the map is one to one whatever the constraint, and an integral stays unbiased.
"""

import math

import numpy as np
import torch
from scipy.special import ndtr, ndtri

from fisherscope.description.extent import Extent

_CELLS, _HALVINGS = 8, 36


def pieces(extent: Extent, normals: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the piece that holds each point, as shares of the side.

    An end that is a face of the box, and no cut, is exactly 0 or 1.
    """
    thetas, here = extent.region.place(torch.from_numpy(normals)), ndtr(normals[:, axis])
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


def crowded(
    extent: Extent, normals: np.ndarray, axes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the points after the map along each of `axes`, and the log of its Jacobian."""
    normals, stretches = normals.copy(), np.zeros(len(normals))
    for axis in axes:
        low, high = pieces(extent, normals, axis)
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


def approaching(extent: Extent, normals: np.ndarray, axis: int, gaps: list[float]) -> np.ndarray:
    """Return points at each gap, as a share of their piece, from the cuts next to `normals`.

    The shape is (gaps, cuts, d).
    """
    low, high = pieces(extent, normals, axis)
    found = np.concatenate([low > 0, high < 1])
    cuts, lengths = np.concatenate([low, high]), np.concatenate([high - low, low - high])
    points = np.tile(normals, (len(gaps), 2, 1))
    points[:, :, axis] = ndtri(cuts + np.multiply.outer(gaps, lengths))
    return extent.kept_inside(points[:, found])
