"""What every family's model of a circuit shares: its program, its choice of sweep, and tiles."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.circuits.circuit import AMPLITUDE_BYTES, Circuit, Rotation, require_states
from fisherscope.circuits.expressions import variables
from fisherscope.circuits.program import Program
from fisherscope.core.errors import InputError
from fisherscope.core.seeds import GENERIC_POINTS, generator
from fisherscope.models.parameters import ScalarNames
from fisherscope.models.rows import RowModel
from fisherscope.numerics.partition import even_share

# A tile's states should stay in the processor's cache, yet be long enough to vectorise.
_TILE_AMPLITUDES = 2**17
_TILE_VECTORS = 16
_TILE_BYTES = 2**28
_ENCODED_BYTES = 2**28
_THREAD_BYTES = 2**22
# The temporaries of one step, as a multiple of the states that it acts on.
_COPIES = 5


class Simulation(RowModel):
    """A circuit that is differentiated by exact state vectors.

    Args:
        circuit: The gates and the measurements.
        inputs: Typical inputs, which set the scale of the rounding error.
        theta: The current weights, if the model has any.
        names: The framework's names for the weights.
        rows: How many rows each input gives.
        adjoint: Whether the rows can be found by adjoint sweeps, where those are fewer.
    """

    # These are large and follow from the circuit, so they stay out of pickles.
    __slots__ = ("_direction", "_encodings", "_program")
    # Whether a step can be undone, in place of storing the states before it.
    _unitary = True

    def __init__(
        self,
        circuit: Circuit,
        inputs: Tensor | None,
        theta: Tensor | None,
        names: Sequence[str] | None,
        *,
        rows: int,
        adjoint: bool = True,
    ) -> None:
        self.circuit, self.d, self.theta = circuit, circuit.d, theta
        self.names = names or ScalarNames({"weights": (self.d,)})
        self.warnings = []
        self.rows_per_input = rows
        # Compiling a wide circuit is slow, so first refuse what neither kind of sweep could hold.
        angles = [gate.angle for gate in circuit.gates if isinstance(gate, Rotation)]
        used = set().union(*(variables(angle, "weight") for angle in angles))
        need = partial(require_states, circuit.qubits, noisy=not self._unitary)
        need()
        need(_COPIES * (min(rows if adjoint else self.d, len(used)) + 1))
        self._compile()
        layers = self._program.layers
        seen: set[int] = set()
        tangents = 0
        for layer in layers:
            seen.update(layer.weights.tolist())
            tangents += len(seen)
        state_bytes = AMPLITUDE_BYTES * 2**circuit.qubits
        kept = 2 * len(self._program.body)
        fits = kept * state_bytes <= _TILE_BYTES
        self._adjoint = adjoint and (fits or self._unitary) and rows * len(layers) <= tangents
        sweep = "adjoint sweeps" if self._adjoint else "forward tangents"
        self.engine = f"{'circuit' if self._unitary else 'noisy circuit'}, {sweep}"

        links = max([len(layer.weights) for layer in layers], default=0)
        self._vectors = rows if self._adjoint else max(len(seen), links) + 1
        self._store = self._adjoint and fits
        states = _COPIES * (self._vectors + 1) + kept * self._store
        need(states)
        row_bytes = 8 * rows * max(self.d, links)
        self._working_bytes = states * state_bytes + 3 * row_bytes
        # The sweeps run in tiles of a bounded size, so a pair adds only its rows and its encoding.
        self.bytes_per_pair = row_bytes + state_bytes
        # Larger states keep torch's own threads busy, and a copy for each would cost memory.
        self.thread_safe = self._working_bytes <= _THREAD_BYTES
        self.noise = self._noise(flat_inputs(inputs))

    def _compile(self) -> None:
        self._program = Program(self.circuit)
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
        speeds = np.zeros(self.d)
        for layer in self._program.layers:
            slopes: Any = 1.0
            # The trial weights can lie outside a formula's domain, where the real ones do not.
            with suppress(InputError):
                if not layer.plain:
                    slopes = layer.slopes(theta[None], inputs).abs().amax(dim=(1, 2)).numpy()
            np.add.at(speeds, layer.weights.numpy(), slopes * layer.reach)
        rounding = torch.finfo(torch.float64).eps * math.sqrt(len(self.circuit.gates) + 1)
        return 4 * rounding * (float(speeds.max()) or 1.0)

    def states(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        """Return the final states, up to a phase each, shape (2^qubits, 1, draws, inputs)."""
        inputs = flat_inputs(inputs)
        states = self._program.forward(self._program.encode(inputs), thetas, inputs)
        return states.expand(-1, -1, len(thetas), len(inputs))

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


def flat_inputs(inputs: Tensor | None) -> Tensor:
    """Return shape (inputs, width), with one empty input for None."""
    if inputs is None:
        return torch.zeros(1, 0, dtype=torch.float64)
    return inputs.detach().double().reshape(len(inputs), -1)
