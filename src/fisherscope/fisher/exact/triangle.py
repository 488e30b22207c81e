"""All the rows of a Jacobian, folded by QR into at most d, with the error of each column."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fisherscope.core.seeds import generator
from fisherscope.execution import progress
from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Notes
from fisherscope.fisher.exact.decompose import require_finite
from fisherscope.fisher.exact.factor import Factor, column_lengths, triangle
from fisherscope.fisher.exact.spectrum import all_warnings
from fisherscope.fisher.sources.base import Jacobian, Piece, Source

_DENSE_ENTRIES = 2**24
_SAMPLED_INPUTS = 256
# From one sample of a rounding error to a bound.
_SAFETY = 4


@dataclass(frozen=True, eq=False)
class Rows:
    """JᵀJ, the sum of the Fisher matrices of the observations, as matrixᵀ·matrix.

    Attributes:
        matrix: An upper triangle of side d, or J itself if that has fewer rows.
        errors: A bound on the length of the error in each column, shape (d,).
    """

    matrix: np.ndarray
    errors: np.ndarray
    warnings: tuple[str, ...] = ()

    def scaled(self, factor: float) -> "Rows":
        return replace(self, matrix=self.matrix * factor, errors=self.errors * factor)

    def factor(self, prior_precision: ArrayLike = 0.0) -> Factor:
        return Factor.of(self.matrix, self.errors, prior_precision)


def jacobian_rows(
    source: Source,
    theta: Tensor | None = None,
    weights: np.ndarray | None = None,
    each: Callable[[Piece, np.ndarray], None] | None = None,
) -> Rows:
    """Return the rows at θ, in one pass.

    Args:
        source: The model and its inputs.
        theta: Shape (d,), or None for the current parameters.
        weights: What to multiply each row by, shape (inputs, 1) or (inputs, rows of an input).
        each: Is shown every piece with its weighted rows, before they are folded.
    """
    d = source.d
    require_memory(
        48 * d * min(d, source.rows),
        job=f"Factoring the derivatives of {d:,} parameters",
        remedy="Choose fewer with params=, such as those of the last layer.",
    )
    notes, declared = Notes(), []
    upper, waiting, plain = None, [], np.zeros(d)
    with (
        progress.task("Derivatives", source.rows) as advance,
        source.linearizer(theta) as linearize,
    ):
        for piece in _small_pieces(source):
            jacobian = linearize(piece)
            notes += jacobian.notes
            declared += [] if jacobian.errors is None else [jacobian.errors.cpu().numpy()]
            rows = _dense(source, jacobian)
            plain = np.hypot(plain, column_lengths(rows))
            waiting.append(rows if weights is None else rows * _weights_of(piece, weights))
            if each is not None:
                each(piece, waiting[-1])
            if sum(map(len, waiting)) >= d:
                upper, waiting = triangle(np.concatenate(waiting), upper), []
            advance(len(rows))
    matrix = np.concatenate([np.empty((0, d)), *waiting])
    if upper is not None:
        matrix = triangle(matrix, upper) if waiting else upper
    if declared:
        errors = column_lengths(np.stack(declared))
    else:
        errors = _SAFETY * _rounding_errors(source, source.current() if theta is None else theta)
    rounding = max(source.rounding, math.sqrt(source.rows) * 2**-52)
    errors = np.maximum(errors, _SAFETY * rounding * plain)
    if weights is not None:
        typical = math.sqrt(np.square(weights).mean())
        errors *= np.divide(column_lengths(matrix), plain, np.full(d, typical), where=plain > 0)
    return Rows(matrix, errors, tuple(dict.fromkeys(all_warnings(source, notes))))


def _small_pieces(source: Source) -> Iterator[Piece]:
    """Yield pieces whose rows can be written out. A source plans for them in factored form."""
    for piece in source.pieces():
        size = max(1, _DENSE_ENTRIES // (source.d * piece.rows.shape[1]))
        for members, rows in zip(piece.members.split(size), piece.rows.split(size), strict=True):
            yield Piece(piece.whole, members, rows)


def _dense(source: Source, jacobian: Jacobian) -> np.ndarray:
    places = jacobian.piece.rows.flatten()
    rows = torch.zeros(len(places), source.d, dtype=torch.float64, device="cpu")
    for index, block in jacobian.blocks.items():
        rows[:, source.parameters[index].columns] = block.dense().detach()
    require_finite(rows)
    return (rows if places.min() >= 0 else rows[places.cpu() >= 0]).numpy()


def _weights_of(piece: Piece, weights: np.ndarray) -> np.ndarray:
    inputs, rows = piece.whole.index[piece.members].cpu().numpy(), piece.rows.cpu().numpy()
    return weights[inputs[:, None], rows.clip(0, weights.shape[1] - 1)][rows >= 0][:, None]


def _rounding_errors(source: Source, theta: Tensor) -> np.ndarray:
    """Return how far each column moves when θ does so in its last digit, from a few inputs."""
    piece = next(_small_pieces(source))
    step = -(-len(piece.members) // _SAMPLED_INPUTS)
    piece = Piece(piece.whole, piece.members[::step], piece.rows[::step])
    nudge = source.rounding * torch.from_numpy(generator(0).choice([-1.0, 1.0], source.d))
    found = []
    for sign in (0, 1, -1):
        with source.linearizer(theta * (1 + sign * nudge.to(theta))) as linearize:
            found.append(_dense(source, linearize(piece)))
    # A kink that is crossed on one side is not on the other.
    errors = np.minimum(*(column_lengths(moved - found[0]) for moved in found[1:]))
    return errors * math.sqrt(source.rows / max(len(found[0]), 1))
