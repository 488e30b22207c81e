"""Greedy choice for many parameters, on the Gram side: no d × d matrix is formed.

Each candidate keeps the covariance B of its own whitened outputs, so its gain is log det(I + B).
An observation lowers every B by one product of the Jacobian with a few vectors.
"""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fisherscope.execution import progress
from fisherscope.fisher.blocks import TILE_ENTRIES, Block, Outer, sum_of
from fisherscope.fisher.exact.gram_side import add_gram
from fisherscope.planning.criterion import Choice, best_total


class Gradients:
    """The Jacobian rows of some inputs, in blocks with the columns that each covers."""

    def __init__(self, blocks: Sequence[tuple[slice, Block]], d: int) -> None:
        self.blocks, self.d = blocks, d
        self.inputs, self.rows = blocks[0][1].inputs, blocks[0][1].rows

    def push(self, vectors: Tensor) -> Tensor:
        """Return Jv: shape (m, d) becomes (m, inputs·rows)."""
        return sum_of(block.push(vectors[:, columns]) for columns, block in self.blocks)

    def pull(self, weights: Tensor) -> Tensor:
        """Return Jᵀw: shape (m, inputs·rows) becomes (m, d)."""
        found = weights.new_zeros(len(weights), self.d)
        for columns, block in self.blocks:
            block.pull_into(found[:, columns], weights)
        return found

    def of_input(self, place: int, like: Tensor) -> Tensor:
        """Return one input's rows, shape (rows, d)."""
        weights = like.new_zeros(self.rows, self.inputs, self.rows)
        weights[:, place].fill_diagonal_(1)
        return self.pull(weights.flatten(1))

    def own_products(self) -> Tensor:
        """Return JᵢJᵢᵀ for each input, shape (inputs, rows, rows)."""

        def of(block: Block) -> Tensor:
            if isinstance(block, Outer) and block.positions == 1:
                g = block.gradients[:, :, 0]
                return g @ g.mT * block.activations.square().sum(dim=2, keepdim=True)
            tiles = (values.unflatten(0, (self.inputs, -1)) for _, values in block.tiles())
            return sum_of(tile @ tile.mT for tile in tiles)

        return sum_of(of(block) for _, block in self.blocks)

    def products(self, other: "Gradients") -> Tensor:
        """Return JJ'ᵀ, shape (inputs·rows, other's inputs·rows)."""

        def of(ours: Block, theirs: Block) -> Tensor:
            if _plain(ours) and _plain(theirs):
                assert isinstance(ours, Outer) and isinstance(theirs, Outer)  # noqa: PT018
                found = torch.tensordot(ours.gradients, theirs.gradients, dims=([2, 3], [2, 3]))
                found *= (ours.activations[:, 0] @ theirs.activations[:, 0].T)[:, None, :, None]
                return found.flatten(0, 1).flatten(1)
            step = max(
                1, TILE_ENTRIES // (ours.shape[1] * ours.rows * (ours.inputs + theirs.inputs))
            )
            parts = (slice(at, at + step) for at in range(0, ours.shape[0], step))
            pairs = (
                [one.tile(part).flatten(2).flatten(0, 1) for one in (ours, theirs)]
                for part in parts
            )
            return sum_of(left @ right.T for left, right in pairs)

        theirs = {columns.start: block for columns, block in other.blocks}
        shared = [(block, theirs[at.start]) for at, block in self.blocks if at.start in theirs]
        return sum_of(of(*pair) for pair in shared)


def _plain(block: Block) -> bool:
    return isinstance(block, Outer) and block.positions == 1


class WoodburyCovariance:
    """Σ = (αI + JᵀJ + the rows chosen so far)⁻¹, by Woodbury's identity, and each candidate's B.

    Args:
        pool: The candidates' rows, in consecutive groups.
        measured: J, or None.
        precision: α.
    """

    def __init__(
        self, pool: Sequence[Gradients], measured: Gradients | None, precision: float
    ) -> None:
        self._pool, self._measured, self._precision = pool, measured, precision
        self.outputs = torch.cat([group.own_products() for group in pool])
        # Each observation takes uᵀu off Σ.
        self._taken: list[Tensor] = []
        if measured is not None:
            gram = self.outputs.new_zeros([measured.inputs * measured.rows] * 2)
            add_gram(gram, [block for _, block in measured.blocks])
            gram.diagonal().add_(precision)
            self._lower = torch.linalg.cholesky(gram.tril() + gram.tril(-1).T)
            groups = progress.track(pool, "Candidates", len(pool))
            self.outputs -= torch.cat([self._explained(measured, group) for group in groups])
        self.outputs /= precision

    def given(self, goal: Tensor) -> "WoodburyCovariance":
        """Return the covariance if the quantities with these gradients (q, d) were known."""
        other = copy.copy(self)
        other.outputs, other._taken = self.outputs.clone(), list(self._taken)
        other._condition(goal, noise=0.0)
        return other

    def times(self, vectors: Tensor) -> Tensor:
        """Return vΣ for vectors (m, d)."""
        found = vectors.clone()
        if self._measured is not None:
            weights = torch.cholesky_solve(self._measured.push(vectors).T, self._lower)
            found -= self._measured.pull(weights.T.contiguous())
        found /= self._precision
        for u in self._taken:
            found.addmm_(vectors @ u.T, u, alpha=-1)
        return found

    def diagonal(self) -> Tensor:
        found = self.outputs.new_ones(self._pool[0].d)
        for columns, block in self._measured.blocks if self._measured else ():
            for part, values in block.tiles():
                solved = torch.linalg.solve_triangular(self._lower, values, upper=False)
                found[columns][part] -= solved.square().sum(dim=0)
        return found / self._precision - sum(u.square().sum(dim=0) for u in self._taken)

    def gains(self) -> np.ndarray:
        unit = torch.eye(self.outputs.shape[1]).to(self.outputs)
        lower, failed = torch.linalg.cholesky_ex(self.outputs + unit)
        logs = 2 * lower.diagonal(dim1=1, dim2=2).log().sum(dim=1)
        return torch.where(failed == 0, logs, 0).cpu().numpy()

    def slopes(self) -> np.ndarray:
        return self.outputs.diagonal(dim1=1, dim2=2).sum(dim=1).cpu().numpy()

    def observe(self, place: int) -> None:
        for group in self._pool:
            if place < group.inputs:
                return self._condition(group.of_input(place, self.outputs), noise=1.0)
            place -= group.inputs

    def _condition(self, rows: Tensor, noise: float) -> None:
        moved = self.times(rows)
        spread = moved @ rows.T
        spread.diagonal().add_(noise)
        u = torch.linalg.solve_triangular(torch.linalg.cholesky(spread), moved, upper=False)
        self._taken.append(u := u.contiguous())
        shifts = torch.cat([group.push(u) for group in self._pool], dim=1)
        shifts = shifts.unflatten(1, self.outputs.shape[:2]).transpose(0, 1)
        self.outputs.baddbmm_(shifts.mT, shifts, alpha=-1)

    def _explained(self, measured: Gradients, group: Gradients) -> Tensor:
        solved = torch.linalg.solve_triangular(self._lower, measured.products(group), upper=False)
        solved = solved.unflatten(1, (group.inputs, group.rows)).transpose(0, 1)
        return solved.mT @ solved


def greedy(
    draws: Sequence[WoodburyCovariance],
    given_goal: Sequence[WoodburyCovariance],
    count: int,
    repeats: bool,
) -> Choice:
    """Take the largest gain `count` times. Φ counts from what was known before.

    Args:
        draws: One for each value of the parameters. They are left holding the plan.
        given_goal: The same if the goal were known, or none if it is all the parameters.
        count: Of observations.
        repeats: Whether a candidate may be taken again.
    """
    signed = [(1, one) for one in draws] + [(-1, one) for one in given_goal]
    counts, value, ceiling = np.zeros(len(draws[0].outputs), int), 0.0, math.inf
    for step in progress.track(range(count + 1), "Choices", count + 1):
        gains = np.sum([sign * one.gains() for sign, one in signed], axis=0) / len(draws)
        gains = np.where(repeats | (counts == 0), np.maximum(gains, 0), -1)
        if not given_goal or (count == 1 and not step):
            # Gains only shrink, so the best plan adds at most its members' present ones. Over the
            # steps, this gives at least Nemhauser's 1 - 1/e.
            ceiling = min(ceiling, value + best_total(gains.clip(0), count, repeats))
        slopes = np.sum([sign * one.slopes() for sign, one in signed], axis=0) / len(draws)
        ceiling = min(ceiling, value + best_total(slopes, count, repeats) - slopes @ counts)
        if step < count:
            place = int(gains.argmax())
            counts[place] += 1
            value += gains[place]
            for _, one in signed:
                one.observe(place)
    return Choice(counts, float(value), max(float(ceiling), value), "greedy choice")
