"""One piece's Jacobian, each parameter by the fastest route that the guard accepts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fisherscope.core.errors import InputError, TooLargeError, UnsupportedError
from fisherscope.execution.runner import Notes
from fisherscope.families.base import check_outputs
from fisherscope.fisher.blocks import Block, stacked
from fisherscope.fisher.exact.decompose import require_finite
from fisherscope.fisher.sources.autograd.general import column_blocks, looped_blocks, vmapped_blocks
from fisherscope.fisher.sources.autograd.guard import Guard, gradients
from fisherscope.fisher.sources.autograd.inspection import agree
from fisherscope.fisher.sources.autograd.measurement import Cotangents, OutputMap
from fisherscope.fisher.sources.base import Jacobian, Piece
from fisherscope.fisher.sources.layerwise.recorder import Recorder
from fisherscope.fisher.sources.layerwise.taps import GradientEdges, tapped_block
from fisherscope.models.batch import Batch
from fisherscope.models.session import Session, running


class Linearization:
    """A recorded forward pass over one piece.

    Args:
        routes: The first route to try for each parameter. One that fails is not tried again.
    """

    def __init__(
        self, session: Session, measurement: OutputMap, routes: list[str], piece: Piece
    ) -> None:
        self._session, self._measurement, self._routes = session, measurement, routes
        self._piece, self._batch = piece, piece.batch
        self._points = GradientEdges()
        watched = {i: leaf for i, leaf in session.leaves.items() if routes[i] == "layer-wise"}
        arguments = session.arguments(self._batch)
        with Recorder(watched, self._points.keep) as self._recorder:
            self.outputs = running(lambda: measurement.outputs(session, arguments))
        self._warnings = check_outputs(measurement.family, self.outputs)
        root = measurement.root(self.outputs.detach(), self._batch)
        self._cotangents = Cotangents(root, self.outputs, piece.rows)
        self._guard = Guard(self.outputs, session.leaves, self._cotangents, self._points)
        if not math.isfinite(self._guard.total):
            require_finite(torch.tensor(self._guard.total))
        self._blocks: dict[int, Block] = {}

    def jacobian(self, *, at_current: bool) -> Jacobian:
        """Return the rows. A gradient that is zero is worth naming only `at_current` weights."""
        session, guard, cotangents = self._session, self._guard, self._cotangents
        general = (session, self._measurement, self._batch, cotangents)
        noise = self._attempt("layer-wise", "vmap", self._tapped)
        written_out = [index for index in guard.moving if index not in self._blocks]
        self._attempt("columns", "", lambda i: column_blocks(session, self.outputs, cotangents, i))
        if len(self._batch) > 1:
            self._attempt(
                "vmap", "loop", lambda indices: _or_nothing(vmapped_blocks, *general, indices)
            )
        routes = {self._routes[index] for index in self._blocks}
        if left := [index for index in guard.moving if index not in self._blocks]:
            self._blocks |= running(lambda: looped_blocks(*general, left))
            routes.add("loop")
        noise += guard.noise(written_out)
        used = frozenset(guard.moving if at_current else guard.expected)
        blocks, boost = self._blocks, cotangents.boost
        if boost != 1:
            blocks = {index: block.widened(1 / boost) for index, block in blocks.items()}
        notes = Notes(noise / boost / boost, used, frozenset(routes), frozenset(self._warnings))
        return Jacobian(self._piece, blocks, notes)

    def _attempt(
        self, route: str, after: str, find: Callable[[list[int]], dict[int, Any]]
    ) -> float:
        """Keep the route's blocks that pass the guard, and return their squared discrepancy."""
        indices = [index for index in self._guard.moving if self._routes[index] == route]
        found = find(indices) if indices else {}
        noise = 0.0
        for index in indices:
            block = found.get(index)
            discrepancy = None if block is None else self._guard.discrepancy(index, block)
            if block is not None and discrepancy is not None:
                self._blocks[index] = block
                noise += discrepancy
            elif after:
                self._routes[index] = after
            else:
                raise UnsupportedError(
                    f"The second derivatives of {self._session.model.names[index]} disagree with "
                    "its first. Check any custom autograd.Function that uses it."
                )
        return noise

    def _tapped(self, indices: Sequence[int]) -> dict[int, Block | None]:
        taps: dict[int, list[Any]] = {i: [] for i in indices if i not in self._recorder.elsewhere}
        for tap in self._recorder.taps:
            taps.get(tap.parameter, []).append(tap)
        mixtures, count = self._guard.at_points, self._cotangents.count
        needed = {tap.point for uses in taps.values() for tap in uses}
        points = sorted(point for point in needed if mixtures[point] is not None)
        rows: list[Tensor | None] = [None] * len(mixtures)
        for row in range(count if points else 0):
            edges = [self._points[point] for point in points]
            found = gradients(self.outputs, edges, self._cotangents.row(row))
            for point, gradient in zip(points, found, strict=True):
                if count == 1:
                    rows[point] = gradient[None]
                    continue
                held = rows[point]
                rows[point] = held = (
                    gradient.new_empty(count, *gradient.shape) if held is None else held
                )
                held[row] = gradient
        weights = self._cotangents.weights
        return {index: tapped_block(uses, rows, mixtures, weights) for index, uses in taps.items()}


def _or_nothing(route: Callable[..., dict[int, Block]], *arguments: Any) -> dict[int, Block]:
    try:
        return route(*arguments)
    except TooLargeError:
        raise
    except Exception:  # Whatever vmap cannot do, the loop can; the result names the route taken.
        return {}


_SPLIT = "The model treats its batch as a whole, so each input was run on its own."


def linearized_as_if_alone(
    session: Session, measurement: OutputMap, linearize: Callable[[Piece], Jacobian], piece: Piece
) -> Jacobian:
    """Take the piece whole if each input gets the same output alone, and else input by input."""
    places = [slice(at, at + 1) for at in range(len(piece.members))]
    batch = piece.batch

    def outputs(batch: Batch) -> torch.Tensor:
        return running(lambda: measurement.outputs(session, session.arguments(batch))).detach()

    try:
        together = outputs(batch)
    except InputError:  # Such as sequences that were sorted in each of a loader's batches.
        together = torch.empty(0)
    if all(agree(together[place], outputs(batch.take(place))) for place in places):
        return linearize(piece)
    singles = [linearize(Piece(piece.whole, piece.members[at], piece.rows[at])) for at in places]
    notes = sum((one.notes for one in singles), Notes(warnings=frozenset([_SPLIT])))
    ones = [1] * len(singles)
    blocks = {i: stacked([one.blocks.get(i) for one in singles], ones) for i in session.leaves}
    return Jacobian(piece, {i: block for i, block in blocks.items() if block is not None}, notes)
