"""A circuit recast as constant unitaries that alternate with layers of phases.

A rotation is V·exp(-i·angle·Λ)·V†, with V constant. Once the Vs have joined the constant gates
around them, all that depends on a weight or an input is diagonal.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.circuits.circuit import Circuit, Fixed, Load, spread
from fisherscope.circuits.constants import Constant, is_permutation, layers, multiply
from fisherscope.circuits.expressions import Formulas, variables
from fisherscope.circuits.phases import Diagonal, Phases, PlainLayers, RateTable
from fisherscope.core.errors import InputError

Step = Constant | Phases
_WIDEST_DIAGONAL = 6


class Program:
    """The steps that run a circuit on states of shape (2^qubits, vectors, draws, inputs).

    Attributes:
        body: The steps that follow the encoding.
        layers: Those of them that hold weights.
        reuploads: Whether the body depends on the inputs.
    """

    def __init__(self, circuit: Circuit) -> None:
        self.qubits, self.d = circuit.qubits, circuit.d
        self._loads = circuit.loads
        encoding, body = _encoding_and_body(_without_conjugations(_diagonalised(circuit.gates)))
        shared: dict[Any, Any] = {}
        self._encoding = _steps(encoding, self.qubits, shared)
        self.body = _steps(body, self.qubits, shared)
        self.layers = [step for step in self.body if isinstance(step, Phases) and len(step.weights)]
        self.reuploads = any(_depends_on(gate, "input") for gate in body)
        self._plain = PlainLayers(self.layers, self.d, self.qubits)

    def factors(
        self, thetas: Tensor, inputs: Tensor, *, checked: bool = True
    ) -> Callable[[Phases], Tensor]:
        """Return a function that gives each layer's diagonal, with the small ones made at once."""
        known = self._plain.factors(thetas)
        return lambda one: (
            known[one] if one in known else one.factors(thetas, inputs, checked=checked)
        )

    def forward(
        self, start: Tensor, thetas: Tensor, inputs: Tensor, *, checked: bool = True
    ) -> Tensor:
        """Return the final states. Unless `checked` no value is read, so vmap can follow."""
        return run(self.body, start, self.factors(thetas, inputs, checked=checked))

    def encode(self, inputs: Tensor, *, checked: bool = True) -> Tensor:
        """Return the states before any weight acts, shape (2^qubits, 1, 1, inputs)."""
        states = _initial_states(self._loads, self.qubits, inputs)
        if checked and self._loads and not states.isfinite().all():
            raise InputError("An input that is loaded as amplitudes is all zero. Leave it out.")
        factors = partial(
            Phases.factors, thetas=inputs.new_zeros(1, 0), inputs=inputs, checked=checked
        )
        return run(self._encoding, states, factors).expand(-1, -1, -1, len(inputs))


def run(steps: Iterable[Step], states: Tensor, factors: Callable[[Phases], Tensor]) -> Tensor:
    """Return `states` after `steps`."""
    for step in steps:
        states = step.apply(states) if isinstance(step, Constant) else states * factors(step)
    return states


def _initial_states(loads: Sequence[Load], qubits: int, inputs: Tensor) -> Tensor:
    idle = tuple(sorted(set(range(qubits)).difference(*(load.wires for load in loads))))
    ground = np.eye(1, 2 ** len(idle))
    states = torch.tensor(spread(ground, idle, qubits).reshape(-1, 1, 1))
    for load in loads:
        amplitudes = Formulas(load.amplitudes)(inputs.new_zeros(1, 0), inputs)
        amplitudes = amplitudes / amplitudes.abs().amax(dim=0)
        index = torch.tensor(spread(np.arange(len(amplitudes)), load.wires, qubits).ravel())
        states = states * (amplitudes / amplitudes.norm(dim=0))[index]
    return states[:, None].to(torch.complex128)


def _diagonalised(gates: Iterable[Any]) -> Iterator[Fixed | Diagonal]:
    known: dict[bytes, tuple[np.ndarray, list[np.ndarray]]] = {}
    for gate in gates:
        if isinstance(gate, Fixed):
            yield gate
            continue
        key = np.asarray(gate.generator, complex).tobytes()
        if key not in known:
            known[key] = _eigenbasis(gate.generator)
        rates, factors = known[key]
        yield from (Fixed(gate.wires, factor.conj().T) for factor in factors)
        yield Diagonal(gate.wires, rates, gate.angle)
        yield from (Fixed(gate.wires, factor) for factor in reversed(factors))


def _eigenbasis(generator: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the eigenvalues, and matrices whose product holds the eigenvectors."""
    if np.count_nonzero(generator) == np.count_nonzero(generator.diagonal()):
        return generator.diagonal().real.copy(), []
    # Phases often make the generator real, as for RY. They join a neighbouring CX for free.
    phases = np.ones(len(generator), complex)
    for row in range(1, len(generator)):
        column = abs(generator[row, :row]).argmax()
        if entry := generator[row, column]:
            phases[row] = phases[column] * entry / abs(entry)
    turned = phases.conj()[:, None] * generator * phases
    if not generator.imag.any() or turned.imag.any():
        rates, vectors = np.linalg.eigh(generator if generator.imag.any() else generator.real)
        return rates, [vectors]
    rates, vectors = np.linalg.eigh(turned.real)
    return rates, [np.diag(phases), vectors]


def _without_conjugations(gates: Iterable[Fixed | Diagonal]) -> list[Fixed | Diagonal]:
    """Rewrite CX, phase, CX and its like as the one diagonal gate that it is."""
    kept: list[Fixed | Diagonal] = []
    for gate in gates:
        match kept[-2:]:
            case [Fixed() as before, Diagonal() as inner] if _undoes(gate, before):
                wires = tuple(sorted({*gate.wires, *inner.wires}))
                if len(wires) <= _WIDEST_DIAGONAL:
                    rates = spread(inner.rates, tuple(map(wires.index, inner.wires)), len(wires))
                    moved = rates.flatten()
                    multiply(
                        moved, 1.0 * (before.matrix.T != 0), tuple(map(wires.index, gate.wires))
                    )
                    kept[-2:] = [Diagonal(wires, moved, inner.angle)]
                    continue
        kept.append(gate)
    return kept


def _undoes(gate: Any, before: Fixed) -> bool:
    return (
        isinstance(gate, Fixed)
        and gate.wires == before.wires
        and is_permutation(gate.matrix)
        and np.array_equal(gate.matrix, before.matrix.conj().T)
    )


def _depends_on(gate: Fixed | Diagonal, kind: str) -> bool:
    return isinstance(gate, Diagonal) and bool(variables(gate.angle, kind))


def _encoding_and_body(gates: Iterable[Fixed | Diagonal]) -> tuple[list[Any], list[Any]]:
    """Separate the gates that no weight comes before, which run once for all draws."""
    encoding, body = [], []
    trained: set[int] = set()
    for gate in gates:
        if trained.isdisjoint(gate.wires) and not _depends_on(gate, "weight"):
            encoding.append(gate)
        else:
            trained.update(gate.wires)
            body.append(gate)
    return encoding, body


def _steps(gates: Sequence[Any], qubits: int, shared: dict[Any, Any]) -> list[Step]:
    """Return the steps of some gates. Layers that repeat are built once, and kept in `shared`."""

    def once(build: Any, layer: Sequence[Any], field: str) -> Any:
        key = (field, *((gate.wires, getattr(gate, field).tobytes()) for gate in layer))
        if key not in shared:
            shared[key] = build(layer, qubits)
        return shared[key]

    steps: list[Step] = []
    for diagonal, layer in layers(gates, lambda gate: isinstance(gate, Diagonal), 2):
        if not diagonal:
            steps.append(once(Constant, layer, "matrix"))
            continue
        # Apart, phases of weights alone cost a sine for each draw, not for each draw and input.
        groups: dict[tuple[bool, bool], list[Diagonal]] = defaultdict(list)
        for gate in layer:
            groups[_depends_on(gate, "weight"), _depends_on(gate, "input")].append(gate)
        steps += [Phases(group, once(RateTable, group, "rates")) for group in groups.values()]
    for place in range(1, len(steps) - 1):
        match steps[place - 1 : place + 2]:
            case Phases() as before, Constant(real_form=(first, core, last)), Phases() as after:
                before.absorb(first)
                after.absorb(last)
                steps[place] = core
    return steps
