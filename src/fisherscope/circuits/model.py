"""A circuit as a statistical model: the classical Fisher matrix of its declared measurements."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fisherscope.circuits.circuit import Circuit, require_outcomes
from fisherscope.circuits.readout import (
    VANISHING,
    Detection,
    Detector,
    by_experiment,
    probability_gradients,
)
from fisherscope.circuits.simulation import Simulation, flat_inputs
from fisherscope.circuits.sweeps import adjoint_sweep, directional_sweep, tangent_sweep
from fisherscope.families import Probabilities

ZERO_PROBABILITY = (
    "An outcome has probability 0 at some of these weights and inputs, but not nearby. The Fisher "
    "matrix there is its limit along one fixed direction; with several weights, another direction "
    "can give another limit."
)


class CircuitModel(Simulation):
    """The rows of F = Σ over experiments and outcomes of ∂p ∂pᵀ / p.

    Attributes:
        classes: If the framework has classes that no reading gives: each outcome's, and how many.
    """

    __slots__ = ("_readouts",)
    family = Probabilities()
    classes: tuple[Tensor, int] | None = None

    def __init__(
        self,
        circuit: Circuit,
        inputs: Tensor | None,
        theta: Tensor | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        super().__init__(circuit, inputs, theta, names, rows=require_outcomes(circuit.measurements))

    def _compile(self) -> None:
        super()._compile()
        self._readouts = [Detector(one, self.circuit.qubits) for one in self.circuit.measurements]

    def rows(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        inputs = flat_inputs(inputs)
        result = thetas.new_empty(len(thetas), len(inputs), self.rows_per_input, self.d)
        sweep = self._adjoint_rows if self._adjoint else self._tangent_rows
        for draws, batch, start in self._tiles(len(thetas), inputs):
            result[draws, batch] = sweep(start, thetas[draws].detach(), inputs[batch])
        return result

    def outputs(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        return self._by_class(self.probabilities(thetas, inputs))

    def jacobians(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        tables = self.probabilities(thetas, inputs)
        rows = self.rows(thetas, inputs).split([table.shape[2] - 1 for table in tables], dim=2)
        gradients = [probability_gradients(p.sqrt(), r) for p, r in zip(tables, rows, strict=True)]
        return self._by_class(tables), self._by_class(gradients)

    def _by_class(self, tables: list[Tensor]) -> Tensor:
        found = by_experiment(tables)
        if self.classes is None:
            return found
        places, count = self.classes
        whole = found.new_zeros(*found.shape[:3], count, *found.shape[4:])
        return whole.index_copy_(3, places, found)

    def probabilities(self, thetas: Tensor, inputs: Tensor | None) -> list[Tensor]:
        """Return each experiment's distribution, shape (draws, inputs, outcomes)."""
        inputs = flat_inputs(inputs)
        found = [thetas.new_empty(len(thetas), len(inputs), one.outcomes) for one in self._readouts]
        for draws, batch, start in self._tiles(len(thetas), inputs):
            states = self._program.forward(start, thetas[draws], inputs[batch])
            for readout, table in zip(self._readouts, found, strict=True):
                roots = readout.read(readout.basis.apply(states)).roots
                table[draws, batch] = roots[:, 0].permute(1, 2, 0).square()
        return found

    def _readings(
        self, measured: list[Tensor], start: Tensor, thetas: Tensor, inputs: Tensor
    ) -> list[Detection]:
        """Read each experiment's states, taking the limit where an outcome vanishes."""
        readings = [one.read(states) for one, states in zip(self._readouts, measured, strict=True)]
        if all(reading.roots.min() >= VANISHING for reading in readings):
            return readings
        velocities = directional_sweep(self._program, start, thetas, inputs, self._direction)
        for index, readout in enumerate(self._readouts):
            moved = readout.basis.apply(velocities)
            readings[index], appears = readout.limit(readings[index], moved)
            if appears and ZERO_PROBABILITY not in self.warnings:
                self.warnings.append(ZERO_PROBABILITY)
        return readings

    def _adjoint_rows(self, start: Tensor, thetas: Tensor, inputs: Tensor) -> Tensor:
        def covectors(states: Tensor) -> Tensor:
            measured = [readout.basis.apply(states) for readout in self._readouts]
            readings = self._readings(measured, start, thetas, inputs)
            pairs = zip(self._readouts, readings, strict=True)
            return torch.cat([one.covectors(seen) for one, seen in pairs if one.outcomes > 1], 1)

        rows = adjoint_sweep(self._program, start, thetas, inputs, covectors, store=self._store)
        return rows.permute(2, 3, 1, 0)

    def _tangent_rows(self, start: Tensor, thetas: Tensor, inputs: Tensor) -> Tensor:
        states, weights = tangent_sweep(self._program, start, thetas, inputs)
        measured = [readout.basis.apply(states[:, :1]) for readout in self._readouts]
        readings = self._readings(measured, start, thetas, inputs)
        parts = [
            readout.rows(reading, readout.basis.apply(states[:, 1:]))
            for readout, reading in zip(self._readouts, readings, strict=True)
        ]
        rows = thetas.new_zeros(self.rows_per_input, self.d, len(thetas), len(inputs))
        return rows.index_copy_(1, weights, torch.cat(parts)).permute(2, 3, 0, 1)
