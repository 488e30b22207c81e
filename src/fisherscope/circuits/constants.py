"""Runs of constant gates, fused into a few passes over the states.

States have shape (2^qubits, ...), with the batch last, so that every pass moves long rows.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.circuits.circuit import Fixed, require_states

# Up to this size one product with the whole unitary beats several passes.
_WHOLE_QUBITS = 5
_BLOCK_QUBITS = 4
_CACHED_QUBITS = 10
_ROUNDING = 2 * np.finfo(float).eps
_IN_BLOCK, _PERMUTATION, _ACROSS_BLOCKS = range(3)


class LocalUnitary:
    """A matrix on a few wires."""

    def __init__(self, wires: tuple[int, ...], matrix: np.ndarray, qubits: int) -> None:
        self._wires, self._qubits = wires, qubits
        self._adjacent = wires == tuple(range(wires[0], wires[0] + len(wires)))
        # A real matrix acts on real and imaginary parts alike, at half the cost.
        self.matrix = torch.tensor(
            np.ascontiguousarray(matrix if matrix.imag.any() else matrix.real)
        )

    def apply(self, states: Tensor, *, transposed: bool = False) -> Tensor:
        matrix = self.matrix.T if transposed else self.matrix
        if self._adjacent:
            return _product(matrix, states, 2 ** self._wires[0])
        front = tuple(range(len(self._wires)))
        moved = states.reshape(*(2,) * self._qubits, -1).movedim(self._wires, front)
        return _product(matrix, moved, 1).movedim(front, self._wires).reshape(states.shape)


def _product(matrix: Tensor, states: Tensor, leading: int) -> Tensor:
    values = states.contiguous()
    if not matrix.is_complex():
        values = torch.view_as_real(values)
    if leading == 1:
        result = matrix @ values.view(len(matrix), -1)
    else:
        result = torch.bmm(matrix.expand(leading, -1, -1), values.view(leading, len(matrix), -1))
    result = result.view(values.shape)
    return result if matrix.is_complex() else torch.view_as_complex(result)


class Permutation:
    """Any number of gates that only permute amplitudes and change their phases, such as CX."""

    def __init__(self, gates: Sequence[Fixed], qubits: int) -> None:
        require_states(qubits)
        unmoved = np.arange(2**qubits)
        sources, phases = unmoved, np.ones(2**qubits, complex)
        for gate in gates:
            origins = abs(gate.matrix).argmax(axis=1)
            factors = gate.matrix[np.arange(len(origins)), origins]
            index = _by_reading(gate.wires, qubits)
            moved, scaled = np.empty_like(sources), np.empty_like(phases)
            moved[index] = sources[index[origins]]
            scaled[index] = factors[:, None] * phases[index[origins]]
            sources, phases = moved, scaled
        self._orders = self._phases = None
        if (sources != unmoved).any():
            self._orders = torch.from_numpy(sources), torch.from_numpy(np.argsort(sources))
        if (phases != 1).any():
            self._phases = torch.from_numpy(phases)[:, None]

    def apply(self, states: Tensor, *, transposed: bool = False) -> Tensor:
        rows = states.reshape(len(states), -1)
        if self._phases is not None and transposed:
            rows = rows * self._phases
        if self._orders is not None:
            rows = rows.index_select(0, self._orders[transposed])
        if self._phases is not None and not transposed:
            rows = rows * self._phases
        return rows.view(states.shape)


def _by_reading(wires: tuple[int, ...], qubits: int) -> np.ndarray:
    """Arrange the basis states' indices with one row for each reading of `wires`."""
    order = [*wires, *(wire for wire in range(qubits) if wire not in wires)]
    return np.arange(2**qubits).reshape((2,) * qubits).transpose(order).reshape(2 ** len(wires), -1)


_small_readings = lru_cache(256)(_by_reading)


def is_permutation(matrix: np.ndarray) -> bool:
    """Whether a matrix is a permutation, up to phases. A noise channel's is not unitary."""
    return np.count_nonzero(matrix) == len(matrix) and abs(matrix).max(axis=1).min() > 1 - 1e-12


def unitary(gates: Sequence[Fixed], wires: tuple[int, ...]) -> np.ndarray:
    """Return the product of gates that act within `wires`."""
    total = np.eye(2 ** len(wires), dtype=complex)
    for gate in gates:
        multiply(total, gate.matrix, tuple(map(wires.index, gate.wires)))
    return total


def multiply(columns: np.ndarray, matrix: np.ndarray, wires: tuple[int, ...]) -> None:
    """Apply a matrix on `wires` to `columns` (2^qubits, ...), in place."""
    qubits = len(columns).bit_length() - 1
    index = (_small_readings if qubits <= _CACHED_QUBITS else _by_reading)(wires, qubits)
    rows = columns[index]
    columns[index] = (matrix @ rows.reshape(len(rows), -1)).reshape(rows.shape)


class Constant:
    """A constant unitary on all the qubits."""

    def __init__(self, gates: Sequence[Fixed], qubits: int) -> None:
        blocks = 1 if qubits <= _WHOLE_QUBITS else -(-qubits // _BLOCK_QUBITS)
        block_of = [wire * blocks // qubits for wire in range(qubits)]

        def kind(gate: Fixed) -> int:
            if blocks > 1 and is_permutation(gate.matrix):
                return _PERMUTATION
            return _IN_BLOCK if len({block_of[w] for w in gate.wires}) == 1 else _ACROSS_BLOCKS

        self._passes: list[LocalUnitary | Permutation] = []
        self._qubits = qubits
        for layer_kind, layer in layers(gates, kind, 3):
            if layer_kind == _PERMUTATION:
                self._passes.append(Permutation(layer, qubits))
            elif layer_kind == _ACROSS_BLOCKS:
                self._passes += [LocalUnitary(gate.wires, gate.matrix, qubits) for gate in layer]
            else:
                for block in range(blocks):
                    if inside := [gate for gate in layer if block_of[gate.wires[0]] == block]:
                        touched = [wire for gate in inside for wire in gate.wires]
                        wires = tuple(range(min(touched), max(touched) + 1))
                        self._passes.append(LocalUnitary(wires, unitary(inside, wires), qubits))

    @cached_property
    def real_form(self) -> tuple[Tensor, "Constant", Tensor] | None:
        """Phases, a real matrix and phases, if applying those in turn is the same and costs half.

        Every Clifford unitary has that form, and so the gates between two layers of Pauli
        rotations usually do.
        """
        match self._passes:
            case [LocalUnitary(matrix=whole)] if (
                len(whole) == 2**self._qubits and whole.is_complex()
            ):
                matrix, places = whole.numpy(), np.arange(len(whole))
            case _:
                return None
        present = abs(matrix) > _ROUNDING
        signs = np.where(present, matrix, 1) / np.where(present, abs(matrix), 1)
        before = signs[present.argmax(axis=0), places]
        after = (signs / before)[places, present.argmax(axis=1)]
        real = matrix / before / after[:, None]
        if abs(real.imag).max() > _ROUNDING:
            return None
        core = Constant([Fixed(tuple(range(self._qubits)), real.real)], self._qubits)
        return torch.from_numpy(before), core, torch.from_numpy(after)

    def apply(self, states: Tensor, *, transposed: bool = False) -> Tensor:
        """Return the unitary, or its transpose, times `states`, which are left unchanged."""
        for one in reversed(self._passes) if transposed else self._passes:
            states = one.apply(states, transposed=transposed)
        return states


def layers(gates: Iterable[Any], kind: Callable[[Any], int], kinds: int) -> list[tuple[int, Any]]:
    """Group gates into layers of one kind each, every gate as early as its wires allow.

    Gates that share a wire keep their order, so the product is unchanged.

    Returns:
        Each layer's kind, from 0 to `kinds` - 1, and its gates.
    """
    reached: dict[int, int] = {}
    found: dict[int, list[Any]] = {}
    for gate in gates:
        level = max([reached.get(wire, 0) for wire in gate.wires], default=0)
        level += (kind(gate) - level) % kinds
        found.setdefault(level, []).append(gate)
        for wire in gate.wires:
            reached[wire] = level
    return [(level % kinds, found[level]) for level in sorted(found)]
