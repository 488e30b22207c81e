"""Noisy circuits, whose density matrix ρ is run as the state vector of twice as many qubits.

Wire 2w holds the row of ρ and wire 2w + 1 its column. A channel is then a constant matrix, and an
output is tr(Oρ) = ⟨I|O|ρ⟩, so the program and its sweeps serve as they are.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.circuits.circuit import (
    Channel,
    Circuit,
    Fixed,
    Measurement,
    Observable,
    Rotation,
    require_outcomes,
)
from fisherscope.circuits.means import CircuitMeans
from fisherscope.circuits.readout import by_experiment, independent_rows
from fisherscope.families import Gaussian, Probabilities
from fisherscope.models.rows import RowModel

# A density matrix holds probabilities, not their roots, to absolute precision.
LEAST_PROBABILITY = 1e-13
NO_LIMIT = (
    "An outcome has probability 0 at some of these weights and inputs, and this circuit's "
    "derivatives do not give the limit there. If the outcome can occur nearby, the Fisher matrix "
    "is too small."
)


def vectorised(circuit: Circuit) -> Circuit:
    """Return the circuit that acts on ρ as a vector."""
    gates = tuple(part for gate in circuit.gates for part in _on_both_sides(gate))
    return Circuit(2 * circuit.qubits, circuit.d, gates, tuple(map(_on_rows, circuit.measurements)))


def _rows(wires: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(2 * wire for wire in wires)


def _on_both_sides(gate: Any) -> Iterator[Fixed | Rotation]:
    rows, columns = _rows(gate.wires), tuple(2 * wire + 1 for wire in gate.wires)
    if isinstance(gate, Channel):
        yield Fixed(rows + columns, np.sum([np.kron(k, k.conj()) for k in gate.kraus], axis=0))
    elif isinstance(gate, Fixed):
        yield from (Fixed(rows, gate.matrix), Fixed(columns, gate.matrix.conj()))
    else:
        yield Rotation(rows, gate.generator, gate.angle)
        yield Rotation(columns, -gate.generator.conj(), gate.angle)


def _on_rows(one: Measurement | Observable) -> Measurement | Observable:
    if isinstance(one, Measurement):
        basis = tuple(Fixed(_rows(gate.wires), gate.matrix) for gate in one.basis)
        return Measurement(basis, _rows(one.wires), one.labels)
    return Observable(
        tuple(
            (_rows(flips), np.expand_dims(factors, tuple(range(1, 2 * factors.ndim, 2))))
            for flips, factors in one.terms
        )
    )


class NoisyMeans(CircuitMeans):
    """The outputs of a `vectorised` circuit, as means."""

    _unitary, _degree = False, 1

    def _bras(self, states: Tensor) -> Tensor:
        pair = torch.tensor([1, 0, 0, 1], dtype=states.dtype, device=states.device)
        return reduce(torch.kron, [pair] * (self.circuit.qubits // 2))[:, None, None, None]


class OutcomeModel(RowModel):
    """A model whose rows are ∂p/√p, from the probabilities of several experiments' outcomes.

    Attributes:
        sizes: The number of outcomes of each experiment.
        least: The least probability that can be told from 0.
        _differentiated: Gives p (draws, inputs, all the outcomes), and ∂p with a last axis d.
    """

    family = Probabilities()
    sizes: list[int]
    least: float
    _differentiated: Callable[..., tuple[Tensor, Tensor]]

    def jacobians(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        values, slopes = (one.split(self.sizes, 2) for one in self._differentiated(thetas, inputs))
        return by_experiment(values).clamp(min=0), by_experiment(slopes)

    def rows(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        values, slopes = self._differentiated(thetas, inputs)
        vanishing = values < self.least
        if vanishing.any() and NO_LIMIT not in self.warnings:
            self.warnings.append(NO_LIMIT)
        roots = values.masked_fill(vanishing, 0).sqrt().split(self.sizes, 2)
        return torch.cat(list(map(independent_rows, roots, slopes.split(self.sizes, 2))), dim=2)


class NoisyModel(OutcomeModel, NoisyMeans):
    """The outcomes' probabilities, from a `vectorised` circuit."""

    least = LEAST_PROBABILITY

    def __init__(
        self, circuit: Circuit, inputs: Tensor | None, theta: Tensor | None, names: Sequence[str]
    ) -> None:
        rows = require_outcomes(circuit.measurements)
        super().__init__(circuit, inputs, theta, names, Gaussian())
        self.family, self.rows_per_input = OutcomeModel.family, rows
        # Each row is divided by the root of a probability.
        self.noise *= max(self.sizes) ** 0.5

    def outputs(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        values = super().outputs(thetas, inputs)[:, :, 0]
        return by_experiment(values.split(self.sizes, 2)).clamp(min=0)
