"""A circuit as a statistical model: the classical Fisher matrix of its declared measurements."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fisherscope.circuits.circuit import (
    AMPLITUDE_BYTES,
    Circuit,
    Rotation,
    require_outcomes,
    require_states,
)
from fisherscope.circuits.expressions import variables
from fisherscope.circuits.program import Program, run
from fisherscope.circuits.readout import (
    VANISHING,
    Detection,
    Detector,
    by_experiment,
    probability_gradients,
)
from fisherscope.circuits.sweeps import adjoint_sweep, directional_sweep, tangent_sweep
from fisherscope.core.errors import InputError
from fisherscope.core.seeds import GENERIC_POINTS, generator
from fisherscope.families import Probabilities
from fisherscope.models.parameters import ScalarNames
from fisherscope.models.rows import RowModel
from fisherscope.numerics.partition import even_share

# A tile's states should stay in the processor's cache, yet be long enough to vectorise.
_TILE_AMPLITUDES = 2**17
_TILE_VECTORS = 16
_TILE_BYTES = 2**28
_ENCODED_BYTES = 2**28
# The temporaries of one step, as a multiple of the states that it acts on.
_COPIES = 5

ZERO_PROBABILITY = (
    "An outcome has probability 0 at some of these weights and inputs, but not nearby. The Fisher "
    "matrix there is its limit along one fixed direction; with several weights, another direction "
    "can give another limit."
)


class CircuitModel(RowModel):
    """The rows of F = Σ over experiments and outcomes of ∂p ∂pᵀ / p, from exact state vectors.

    Args:
        circuit: The gates and the measurements.
        inputs: Typical inputs, which set the scale of the rounding error.
        theta: The current weights, if the model has any.
    """

    # These are large and follow from the circuit, so they stay out of pickles and fingerprints.
    __slots__ = ("_direction", "_encodings", "_program", "_readouts", "names")
    family = Probabilities()

    def __init__(
        self, circuit: Circuit, inputs: Tensor | None, theta: Tensor | None = None
    ) -> None:
        self.circuit, self.d, self.theta = circuit, circuit.d, theta
        self.warnings = []
        self.rows_per_input = require_outcomes(circuit.measurements)
        # Compiling a wide circuit is slow, so first refuse what neither kind of sweep could hold.
        angles = [gate.angle for gate in circuit.gates if isinstance(gate, Rotation)]
        used = set().union(*(variables(angle, "weight") for angle in angles))
        require_states(circuit.qubits)
        require_states(circuit.qubits, _COPIES * (min(self.rows_per_input, len(used)) + 1))
        self._compile()
        layers = self._program.layers
        seen: set[int] = set()
        tangents = 0
        for layer in layers:
            seen.update(layer.weights.tolist())
            tangents += len(seen)
        self._adjoint = self.rows_per_input * len(layers) <= tangents
        self.engine = "circuit, " + ("adjoint sweeps" if self._adjoint else "forward tangents")

        links = max([len(layer.weights) for layer in layers], default=0)
        self._vectors = self.rows_per_input if self._adjoint else max(len(seen), links) + 1
        state_bytes = AMPLITUDE_BYTES * 2**circuit.qubits
        kept = 2 * len(self._program.body)
        self._store = self._adjoint and kept * state_bytes <= _TILE_BYTES
        states = _COPIES * (self._vectors + 1) + kept * self._store
        require_states(circuit.qubits, states)
        row_bytes = 8 * self.rows_per_input * max(self.d, links)
        self._working_bytes = states * state_bytes + 3 * row_bytes
        # The sweeps run in tiles of a bounded size, so a pair adds only its rows and its encoding.
        self.bytes_per_pair = row_bytes + state_bytes
        self.noise = self._noise(_flat(inputs))

    def _compile(self) -> None:
        self.names = ScalarNames({"weights": (self.d,)})
        self._program = Program(self.circuit)
        self._readouts = [Detector(one, self.circuit.qubits) for one in self.circuit.measurements]
        self._encodings: dict[bytes, Tensor] = {}
        # A fixed point, or direction, with no symmetry for a circuit to share.
        self._direction = torch.from_numpy(generator(GENERIC_POINTS).uniform(0.25, 0.75, self.d))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._compile()

    def _noise(self, inputs: Tensor) -> float:
        """Return the rounding of a state, times the most that one weight can move it."""
        theta = self._direction if self.theta is None else self.theta
        speeds = torch.zeros(self.d, dtype=torch.float64)
        for layer in self._program.layers:
            try:
                slopes = layer.slopes(theta[None], inputs).abs().amax(dim=(1, 2))
            except InputError:
                # The trial weights lie outside a formula's domain; the real ones need not.
                slopes = torch.ones(len(layer.weights), dtype=torch.float64)
            speeds.index_add_(0, layer.weights, slopes * layer.reach)
        rounding = torch.finfo(torch.float64).eps * math.sqrt(len(self.circuit.gates) + 1)
        return 4 * rounding * (float(speeds.max()) or 1.0)

    def rows(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        inputs = _flat(inputs)
        result = thetas.new_empty(len(thetas), len(inputs), self.rows_per_input, self.d)
        sweep = self._adjoint_rows if self._adjoint else self._tangent_rows
        for draws, batch, start in self._tiles(len(thetas), inputs):
            result[draws, batch] = sweep(start, thetas[draws].detach(), inputs[batch])
        return result

    def outputs(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        return by_experiment(self.probabilities(thetas, inputs))

    def jacobians(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        tables = self.probabilities(thetas, inputs)
        rows = self.rows(thetas, inputs).split([table.shape[2] - 1 for table in tables], dim=2)
        gradients = [probability_gradients(p.sqrt(), r) for p, r in zip(tables, rows, strict=True)]
        return by_experiment(tables), by_experiment(gradients)

    def states(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        """Return the final states, up to a phase each, shape (2^qubits, 1, draws, inputs)."""
        inputs = _flat(inputs)
        states = run(self._program.body, self._program.encode(inputs), thetas, inputs)
        return states.expand(-1, -1, len(thetas), len(inputs))

    def probabilities(self, thetas: Tensor, inputs: Tensor | None) -> list[Tensor]:
        """Return each experiment's distribution, shape (draws, inputs, outcomes)."""
        inputs = _flat(inputs)
        found = [thetas.new_empty(len(thetas), len(inputs), one.outcomes) for one in self._readouts]
        for draws, batch, start in self._tiles(len(thetas), inputs):
            states = run(self._program.body, start, thetas[draws], inputs[batch])
            for readout, table in zip(self._readouts, found, strict=True):
                roots = readout.read(readout.basis.apply(states)).roots
                table[draws, batch] = roots[:, 0].permute(1, 2, 0).square()
        return found

    def _tiles(self, draws: int, inputs: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
        """Yield slices of the draws and of the inputs, with those inputs encoded."""
        vectors = max(_TILE_AMPLITUDES >> self.circuit.qubits, _TILE_VECTORS)
        pairs = max(1, min(vectors // self._vectors, _TILE_BYTES // self._working_bytes))
        width = even_share(len(inputs), pairs)
        height = even_share(draws, pairs // width)
        for left in range(0, len(inputs), width):
            batch = slice(left, left + width)
            start = self._encoded(inputs[batch])
            for top in range(0, draws, height):
                yield slice(top, top + height), batch, start

    def _encoded(self, inputs: Tensor) -> Tensor:
        key = inputs.numpy().tobytes()
        states = self._encodings.get(key)
        if states is None:
            states = self._program.encode(inputs)
            if states.nbytes * (len(self._encodings) + 1) <= _ENCODED_BYTES:
                self._encodings[key] = states
        return states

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


def _flat(inputs: Tensor | None) -> Tensor:
    if inputs is None:
        return torch.zeros(1, 0, dtype=torch.float64)
    return inputs.detach().reshape(len(inputs), -1)
