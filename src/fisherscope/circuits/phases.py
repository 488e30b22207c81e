"""Layers of rotations, in the basis where they are all diagonal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

from fisherscope.circuits.circuit import spread
from fisherscope.circuits.expressions import Expression, Formulas, slopes
from fisherscope.core.errors import InputError

# A larger table is made piece by piece on each use, so that it never outweighs the states.
_TABLE_ENTRIES = 2**22
# Up to these sizes, one product with every layer's rates costs less than a call for each.
_JOINT_ENTRIES, _JOINT_FACTORS = 2**16, 2**20


@dataclass(frozen=True, eq=False)
class Diagonal:
    """The gate exp(-i·angle·diag(rates)) on `wires`."""

    wires: tuple[int, ...]
    rates: np.ndarray
    angle: Expression


class RateTable:
    """How fast each gate of a layer turns each basis state: a matrix (gates, 2^qubits)."""

    def __init__(self, gates: Sequence[Diagonal], qubits: int) -> None:
        self._gates, self._qubits = gates, qubits
        self.reach = np.array([abs(gate.rates).max() for gate in gates])
        self._height = max(1, _TABLE_ENTRIES >> qubits)
        self._whole = self._rows(gates) if len(gates) <= self._height else None

    def _rows(self, gates: Sequence[Diagonal]) -> Tensor:
        rows = np.stack([spread(gate.rates, gate.wires, self._qubits) for gate in gates])
        return torch.from_numpy(rows.reshape(len(gates), -1))

    def pieces(self) -> Iterator[Tensor]:
        """Yield the table's rows, a few at a time."""
        for start in range(0, len(self._gates), self._height):
            gates = self._gates[start : start + self._height]
            yield self._rows(gates) if self._whole is None else self._whole

    def times(self, values: Tensor) -> Tensor:
        """Return the table times `values`, shape (2^qubits, columns)."""
        return reduce(lambda *two: torch.cat(two), (piece @ values for piece in self.pieces()))

    def transposed_times(self, values: Tensor) -> Tensor:
        """Return the table's transpose times `values`, shape (gates, columns)."""
        if self._whole is not None:
            return self._whole.T @ values
        pairs = zip(self.pieces(), values.split(self._height), strict=True)
        return reduce(Tensor.add_, (piece.T @ part for piece, part in pairs))


class Phases:
    """A layer of diagonal gates.

    Attributes:
        table: The gates' rates.
        gates: For each link from a weight to a gate's angle, the gate.
        weights: For each link, the weight.
        reach: For each link, the largest rate of its gate.
    """

    def __init__(self, gates: Sequence[Diagonal], table: RateTable) -> None:
        self.table, self.size = table, len(gates)
        self._angles = Formulas([gate.angle for gate in gates])
        links = [(i, *link) for i, gate in enumerate(gates) for link in slopes(gate.angle).items()]
        indices = np.array([link[:2] for link in links], np.int64).reshape(-1, 2)
        self.gates, self.weights = map(torch.from_numpy, indices.T.copy())
        self.reach = table.reach[indices[:, 0]]
        self._slopes = [link[2] for link in links]
        self.constant: Tensor | None = None
        # Where each angle is one weight, there is no chain rule and nothing can be undefined.
        self.plain = all(gate.angle[0] == "weight" for gate in gates)

    def absorb(self, phases: Tensor) -> None:
        """Also apply constant `phases`, shape (2^qubits,)."""
        self.constant = phases[:, None] * (1 if self.constant is None else self.constant)

    @cached_property
    def _derivatives(self) -> Formulas:
        return Formulas(self._slopes)

    def factors(self, thetas: Tensor, inputs: Tensor, *, checked: bool = True) -> Tensor:
        """Return the diagonal, shape (2^qubits, 1, draws or 1, inputs or 1)."""
        angles = self._angles(thetas, inputs)
        if checked:
            self._finite(angles, "angle")
        turns = self.table.transposed_times(-angles.flatten(1))
        # Several times faster than torch.polar, which is not vectorised.
        factors = torch.complex(turns.cos(), turns.sin())
        factors = factors if self.constant is None else factors * self.constant
        return factors.view(-1, 1, *angles.shape[1:])

    def slopes(self, thetas: Tensor, inputs: Tensor) -> Tensor:
        """Return ∂angle/∂weight, shape (links, draws or 1, inputs or 1)."""
        return self._finite(self._derivatives(thetas, inputs), "derivative")

    def chained(self, by_angle: Tensor, thetas: Tensor, inputs: Tensor) -> Tensor:
        """Turn derivatives (gates, vectors, draws, inputs) into those along each link."""
        if self.plain:
            return by_angle
        return by_angle.index_select(0, self.gates) * self.slopes(thetas, inputs)[:, None]

    def _finite(self, values: Tensor, what: str) -> Tensor:
        if self.plain or values.isfinite().all():
            return values
        raise InputError(
            f"A gate's {what} is not a finite real number at some of these weights and inputs. "
            "Keep them where its formula is defined: inside (-1, 1) for arcsin and arccos, and "
            "above 0 for a logarithm or a root."
        )


class PlainLayers:
    """The layers whose angles are the weights themselves, if they are small enough to go as one."""

    def __init__(self, layers: Sequence[Phases], d: int, qubits: int) -> None:
        self._layers = [layer for layer in layers if layer.plain]
        if len(self._layers) * d << qubits > _JOINT_ENTRIES:
            self._layers = []
        rates = np.zeros((len(self._layers), d, 2**qubits if self._layers else 0))
        constants = np.ones((*rates.shape[::2], 1, 1, 1), complex)
        for layer, rate, constant in zip(self._layers, rates, constants, strict=True):
            np.subtract.at(rate, layer.weights.numpy(), torch.cat([*layer.table.pieces()]).numpy())
            if layer.constant is not None:
                constant[:, 0, 0] = layer.constant.numpy()
        self._rates, self._constants = torch.from_numpy(rates).mT, torch.from_numpy(constants)

    def factors(self, thetas: Tensor) -> dict[Phases, Tensor]:
        """Return each layer's diagonal, shape (2^qubits, 1, draws, 1)."""
        if not 0 < self._constants.numel() * len(thetas) <= _JOINT_FACTORS:
            return {}
        turns = (self._rates @ thetas.T)[:, :, None, :, None]
        factors = torch.complex(turns.cos(), turns.sin()) * self._constants
        return dict(zip(self._layers, factors.unbind(), strict=True))
