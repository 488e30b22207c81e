"""Σ = (JᵀJ + prior)⁻¹, where J holds the Fisher rows of every observation, and its d × d form."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import linalg

from fisherscope.core.errors import UnsupportedError
from fisherscope.execution.progress import track
from fisherscope.fisher.blocks import TILE_ENTRIES, Block
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.exact.factor import Factor, column_lengths, triangle
from fisherscope.fisher.exact.triangle import Rows, jacobian_rows
from fisherscope.fisher.sources.base import Source

# Past this many operations for a QR factor of J, it is worth trying JᵀJ, whose layers keep their
# structure. That serves if the inverse at unit diagonal is small enough to keep six digits.
_DEAR, _LARGEST_INVERSE = 4e9, 1e9


@dataclass(frozen=True, eq=False)
class FreeDirections:
    """Combinations of the parameters that neither the data nor the prior hold.

    One is harmless if no prediction depends on it, like a shift of all the logits.

    Attributes:
        places: The parameters that may take part, shape (m,).
        factor: Of their columns of J.
    """

    places: np.ndarray
    factor: Factor

    @classmethod
    def of(cls, places: np.ndarray, factor: Factor) -> "FreeDirections | None":
        return cls(places, factor) if factor.rank < factor.d else None

    def check(self, jacobians: np.ndarray, *, centred: bool) -> None:
        """Refuse outputs that move along one, given their derivatives (inputs, outputs, d)."""
        slopes = jacobians[..., self.places]
        if centred:
            slopes = slopes[:, 1:] - slopes[:, :1]
        if not self.factor.determines(slopes.reshape(-1, len(self.places)), slack=1e-9).all():
            raise UnsupportedError(
                "The posterior is improper: a prediction at X depends on a combination of the "
                "parameters that neither the data nor the prior hold. Pass a larger "
                "prior_precision."
            )

    def remove_from(self, matrix: np.ndarray) -> None:
        """Turn any generalised inverse of the precision into its pseudo-inverse."""
        null = self.factor.null * (self.factor.free / self.factor.scales)[:, None]
        basis = np.linalg.qr(null)[0]
        for side in (matrix, matrix.T):
            side[self.places] -= basis @ (basis.T @ side[self.places])


class LaplaceCovariance(ABC):
    """Σ = RRᵀ, apart from any free directions, for an R of shape (d, rank)."""

    d: int
    rank: int
    free: FreeDirections | None

    @abstractmethod
    def colour(self, normals: np.ndarray) -> np.ndarray:
        """Return R times each row, shape (count, d). Standard normals get the covariance Σ."""

    @abstractmethod
    def pull(self, gradients: np.ndarray) -> np.ndarray:
        """Return Rᵀ times each row, shape (count, rank)."""

    @abstractmethod
    def products(self, jacobians: np.ndarray, *, centred: bool = False) -> np.ndarray:
        """Return GΣGᵀ for each G of `jacobians`, shape (inputs, outputs, d).

        With `centred` it is that of the outputs less their mean, which is all that a softmax sees.
        """

    @abstractmethod
    def data_shares(self) -> np.ndarray:
        """Return the data's share of the precision along each principal direction that has any."""

    def inverse(self) -> np.ndarray:
        return self.products(np.eye(self.d)[None])[0]

    def variances(self) -> np.ndarray:
        step = max(1, TILE_ENTRIES // self.d)
        starts = range(0, self.d, step)
        units = (np.eye(min(step, self.d - at), self.d, at)[:, None] for at in starts)
        return np.concatenate(
            [self.products(u) for u in track(units, "Variances", len(starts))]
        ).ravel()


class RootCovariance(LaplaceCovariance):
    """Holds R itself."""

    def __init__(self, root: np.ndarray, prior: np.ndarray, free: FreeDirections | None) -> None:
        self._root, self._prior, self.free = root, prior, free
        self.d, self.rank = root.shape

    @classmethod
    def given(cls, matrix: np.ndarray, free: FreeDirections | None) -> "RootCovariance":
        """Take a semi-definite Σ that comes from elsewhere."""
        scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
        values, vectors = linalg.eigh(matrix / scales / scales[:, None])
        return cls(scales[:, None] * vectors * np.sqrt(values.clip(0)), np.zeros_like(scales), free)

    def colour(self, normals: np.ndarray) -> np.ndarray:
        return normals @ self._root.T

    def pull(self, gradients: np.ndarray) -> np.ndarray:
        return gradients @ self._root

    def products(self, jacobians: np.ndarray, *, centred: bool = False) -> np.ndarray:
        moves = (jacobians != 0).any(axis=0)
        if moves.mean() > 0.25:
            roots = self.pull(jacobians.reshape(-1, self.d)).reshape(*jacobians.shape[:2], -1)
        else:
            # As in a last layer, where each weight moves one output only.
            parts = [jacobians[:, k, own] @ self._root[own] for k, own in enumerate(moves)]
            roots = np.stack(parts, axis=1)
        if centred:
            roots -= roots.mean(axis=1, keepdims=True)
        if roots.shape[1] == 1:
            return np.einsum("nkd,nkd->nk", roots, roots)[..., None]
        return roots @ roots.mT

    def data_shares(self) -> np.ndarray:
        if not self._prior.any():
            return np.ones(self.rank)
        return 1 - linalg.eigvalsh((self._root.T * self._prior) @ self._root).clip(0, 1)

    def inverse(self) -> np.ndarray:
        return self._root @ self._root.T

    def variances(self) -> np.ndarray:
        return np.square(self._root).sum(axis=1)


class ParameterSide:
    """JᵀJ for a model of few enough parameters, ready for any prior."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def covariance(self, prior: np.ndarray) -> LaplaceCovariance:
        source = self._engine.source
        dear = 2 * source.rows * source.d**2 > _DEAR
        if dear and (found := self._by_cholesky(prior)):
            return found
        factor = self._rows.factor(prior)
        return RootCovariance(factor.root, prior, FreeDirections.of(np.arange(source.d), factor))

    @cached_property
    def _rows(self) -> Rows:
        return jacobian_rows(self._engine.source)

    @cached_property
    def _information(self) -> np.ndarray:
        return self._engine.observations * self._engine.fisher_matrices()[0].detach().cpu().numpy()

    def _by_cholesky(self, prior: np.ndarray) -> LaplaceCovariance | None:
        """Return Σ, unless only J itself can tell an ill-conditioned direction from a free one."""
        source, flat = self._engine.source, np.flatnonzero(prior == 0)
        kept, free = np.arange(source.d), None
        # Only parameters with a flat prior can be free. Holding the spare ones changes nothing.
        if 0 < len(flat) < source.d / 4:
            free = FreeDirections.of(flat, _factor_of_columns(source, flat))
            kept = kept if free is None else np.setdiff1d(kept, np.delete(flat, free.factor.basis))
        precision = self._information[np.ix_(kept, kept)]
        precision[np.diag_indices(len(kept))] += prior[kept]
        scales = np.sqrt(precision.diagonal())
        if not scales.all():
            return None
        precision /= np.outer(scales, scales)
        factor, failed = linalg.lapack.dpotrf(precision.T, overwrite_a=True)
        inverse = linalg.lapack.dtrtri(factor, overwrite_c=True)[0]
        if failed or not np.square(inverse).sum() < _LARGEST_INVERSE:
            return None
        root = np.zeros((source.d, len(kept)))
        root[kept] = inverse / scales[:, None]
        return RootCovariance(root, prior, free)


def columns_of(
    source: Source, blocks: Mapping[int, Block], rows: int, wanted: np.ndarray
) -> np.ndarray:
    """Return some columns of the blocks, shape (rows, len(wanted))."""
    found = np.zeros((rows, len(wanted)))
    for index, block in blocks.items():
        columns = source.parameters[index].columns
        if (own := (wanted >= columns.start) & (wanted < columns.stop)).any():
            places = torch.tensor(wanted[own] - columns.start, device=source.device)
            found[:, own] = block.columns(places).detach().T.cpu().numpy()
    return found


def rounding_errors(source: Source, columns: np.ndarray) -> np.ndarray:
    """Return a bound on the length of each column's error, from its own length."""
    return 16 * max(source.rounding, source.rows**0.5 * 2**-52) * column_lengths(columns)


def _factor_of_columns(source: Source, wanted: np.ndarray) -> Factor:
    starts = [parameter.offset for parameter in source.parameters]
    active, upper = set(np.searchsorted(starts, wanted, side="right") - 1), None
    with source.linearizer(None, sorted(map(int, active))) as linearize:
        for piece in source.pieces():
            rows = columns_of(source, linearize(piece).blocks, piece.rows.numel(), wanted)
            upper = triangle(rows, upper)
    assert upper is not None
    return Factor.of(upper, rounding_errors(source, upper))
