"""The description of a circuit and of what is measured.

Wire 0 is the most significant bit of a state's index, and likewise a gate's first wire of the
index of its matrix. Global phases are dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fisherscope.circuits.expressions import Expression
from fisherscope.core.errors import InputError
from fisherscope.execution.memory import require_memory

AMPLITUDE_BYTES = 16
# The fewest state vectors that compiling and differentiating a circuit hold at once.
_LEAST_STATES = 12


@dataclass(frozen=True, eq=False)
class Fixed:
    """A constant unitary `matrix` on `wires`."""

    wires: tuple[int, ...]
    matrix: np.ndarray


@dataclass(frozen=True, eq=False)
class Rotation:
    """The gate exp(-i·angle·generator) on `wires`, for a Hermitian generator."""

    wires: tuple[int, ...]
    generator: np.ndarray
    angle: Expression


@dataclass(frozen=True, eq=False)
class Channel:
    """The noise ρ → Σ KρK† on `wires`, over the `kraus` matrices K."""

    wires: tuple[int, ...]
    kraus: tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Load:
    """The starting state of `wires`: real `amplitudes`, formulas in the inputs, then normalised."""

    wires: tuple[int, ...]
    amplitudes: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Measurement:
    """One experiment: apply `basis`, read `wires`, and report the outcome that `labels` gives.

    Attributes:
        labels: For each of the 2^len(wires) readings, its outcome. Outcomes are numbered from 0,
            with none skipped.
    """

    basis: tuple[Fixed, ...]
    wires: tuple[int, ...]
    labels: np.ndarray

    @property
    def outcomes(self) -> int:
        return int(self.labels.max()) + 1


@dataclass(frozen=True, eq=False)
class Observable:
    """A Hermitian operator as a sum of terms that each flip some wires, then scale.

    Attributes:
        terms: The wires to flip, and factors with an axis for each qubit, of length 1 or 2.
    """

    terms: tuple[tuple[tuple[int, ...], np.ndarray], ...]


@dataclass(frozen=True, eq=False)
class Circuit:
    """`gates` applied to |0…0⟩, with d weights, and `measurements` made in separate experiments.

    Each is a `Measurement`, or, where only means are wanted, it may be an `Observable`.
    """

    qubits: int
    d: int
    gates: tuple[Fixed | Rotation | Channel, ...]
    measurements: tuple[Any, ...]
    loads: tuple[Load, ...] = ()


def rotation(wires: tuple[int, ...], generator: np.ndarray, angle: Expression) -> Fixed | Rotation:
    """Return exp(-i·angle·generator), as a constant gate if the angle is a number."""
    if not isinstance(angle, float):
        return Rotation(wires, generator, angle)
    rates, vectors = np.linalg.eigh(generator)
    return Fixed(wires, (vectors * np.exp(-1j * angle * rates)) @ vectors.conj().T)


def require_outcomes(measurements: Sequence[Measurement]) -> int:
    """Return the number of rows, one fewer than outcomes for each experiment, if there are any."""
    rows = sum(one.outcomes - 1 for one in measurements)
    if not rows:
        raise InputError(
            "The measurement has only one outcome, so the Fisher matrix is zero. Measure "
            "something with at least two outcomes."
        )
    return rows


def require_states(qubits: int, states: float = _LEAST_STATES, *, noisy: bool = False) -> None:
    """Raise `TooLargeError` unless that many state vectors fit in memory."""
    require_memory(
        # The cap keeps the size within a float; it is far beyond any machine.
        states * AMPLITUDE_BYTES * 2.0 ** min(qubits, 1000),
        job=f"Simulating {f'{qubits // 2} noisy' if noisy else qubits} qubits exactly",
        remedy="Use fewer qubits: each one at least doubles the memory.",
    )


def on_wires(values: np.ndarray, wires: tuple[int, ...], qubits: int) -> np.ndarray:
    """Return `values` by the bits of `wires`, with an axis of length 1 for each other qubit."""
    ordered = values.reshape((2,) * len(wires)).transpose(np.argsort(wires))
    return ordered.reshape([2 if wire in wires else 1 for wire in range(qubits)])


def spread(values: np.ndarray, wires: tuple[int, ...], qubits: int) -> np.ndarray:
    """Return a view, shape (2,) * qubits, of `values` that depend on the bits of `wires` alone."""
    return np.broadcast_to(on_wires(values, wires, qubits), (2,) * qubits)
