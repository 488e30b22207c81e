"""An observable as an operator, or as a measurement with an outcome for each eigenvalue."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from fisherscope.circuits.circuit import Fixed, Measurement, Observable, on_wires, spread
from fisherscope.core.errors import InputError, TooLargeError
from fisherscope.execution.memory import require_memory

PAULIS = {
    "I": np.eye(2, dtype=complex),
    "X": np.array([[0, 1], [1, 0]], dtype=complex),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.array([[1, 0], [0, -1]], dtype=complex),
}
_HADAMARD = np.array([[1, 1], [1, -1]], dtype=complex) / np.sqrt(2)
_TO_Z = {"X": _HADAMARD, "Y": _HADAMARD @ np.diag([1, -1j])}
MAX_DENSE_QUBITS = 12
AS_MEANS = ', or pass family="gaussian" to take its expectation as a mean'
# The one entry in each row of a Pauli matrix.
_ENTRIES = {letter: matrix.sum(axis=1) for letter, matrix in PAULIS.items()}
# Relative to the largest eigenvalue. It is well above the rounding of a decomposition.
_SAME_EIGENVALUE = 1e-11

PauliSum = Sequence[tuple[complex, Mapping[int, str]]]


def pauli_matrix(letters: str) -> np.ndarray:
    """Return the matrix of a product such as "XIZ"."""
    return reduce(np.kron, [PAULIS[letter] for letter in letters], np.ones((1, 1), complex))


def require_dense(wires: int, subject: str, remedy: str = "") -> None:
    """Raise `TooLargeError` if an operator is too large to diagonalise as a matrix."""
    if wires > MAX_DENSE_QUBITS:
        raise TooLargeError(
            f"{subject} acts on {wires} qubits and must be diagonalised as a matrix, which is "
            f"limited to {MAX_DENSE_QUBITS} qubits. Split it into its Pauli terms{remedy}."
        )


def measure_paulis(terms: PauliSum) -> Measurement:
    """Return the measurement of Σ coefficient·word, where a word maps wires to X, Y or Z."""
    # The identity shifts every eigenvalue alike, and a large one would hide their gaps.
    words = {word: value for word, value in _merged(terms).items() if word}
    letters = {pair for word in words for pair in word}
    wires = tuple(sorted({wire for wire, _ in letters}))

    if len(letters) > len(wires):
        require_dense(len(wires), "An observable whose terms need different bases", AS_MEANS)
        matrix = np.zeros((2 ** len(wires),) * 2, complex)
        for pairs, value in words.items():
            matrix += value * pauli_matrix("".join(dict(pairs).get(wire, "I") for wire in wires))
        return measure_matrix(matrix, wires)

    eigenvalues = np.zeros((2,) * len(wires))
    for pairs, value in words.items():
        signs = reduce(np.kron, [np.array([1.0, -1.0])] * len(pairs))
        eigenvalues += value * spread(signs, tuple(wires.index(w) for w, _ in pairs), len(wires))
    basis = [Fixed((wire,), _TO_Z[letter]) for wire, letter in sorted(letters) if letter != "Z"]
    return Measurement(tuple(basis), wires, _labels(eigenvalues.ravel()))


def measure_matrix(matrix: np.ndarray, wires: tuple[int, ...]) -> Measurement:
    """Return the measurement of a Hermitian matrix on `wires`."""
    _require_hermitian(matrix, matrix.conj().T)
    if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
        return Measurement((), wires, _labels(matrix.diagonal().real))
    require_dense(len(wires), "An observable given as a matrix", AS_MEANS)
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return Measurement((Fixed(wires, vectors.conj().T),), wires, _labels(eigenvalues))


def pauli_observable(terms: PauliSum, qubits: int) -> Observable:
    """Return Σ coefficient·word. Words that flip the same wires share one term."""
    by_flips: dict[tuple[int, ...], Any] = {}
    words = _merged(terms)
    _require_terms(sum(2 ** sum(letter != "X" for _, letter in word) for word in words), qubits)
    for word, value in words.items():
        flips = tuple(wire for wire, letter in word if letter != "Z")
        entries = [on_wires(_ENTRIES[p], (wire,), qubits) for wire, p in word if p != "X"]
        factors = reduce(np.multiply, entries, np.full((1,) * qubits, value, complex))
        by_flips[flips] = by_flips.get(flips, 0) + factors
    return Observable(tuple(by_flips.items()))


def matrix_observable(matrix: Any, wires: tuple[int, ...], qubits: int) -> Observable:
    """Return a Hermitian matrix on `wires`, which may be a sparse one."""
    matrix = sparse.coo_array(sparse.csr_array(matrix, dtype=complex))
    _require_hermitian(matrix, matrix.conj().T)
    masks, terms = np.unique(matrix.row ^ matrix.col, return_inverse=True)
    _require_terms(len(masks) * matrix.shape[0], qubits)
    table = np.zeros((len(masks), matrix.shape[0]), complex)
    table[terms, matrix.row] = matrix.data
    flips = [tuple(w for bit, w in enumerate(wires[::-1]) if mask >> bit & 1) for mask in masks]
    return Observable(tuple(zip(flips, (on_wires(r, wires, qubits) for r in table), strict=True)))


def _require_terms(entries: int, qubits: int) -> None:
    require_memory(32 * entries, job=f"An observable on {qubits} qubits", remedy="Use fewer terms.")


def _merged(terms: PauliSum) -> dict[tuple[tuple[int, str], ...], float]:
    """Return the coefficient of each distinct word that has one."""
    merged: dict[tuple[tuple[int, str], ...], complex] = {}
    for coefficient, word in terms:
        key = tuple(sorted(word.items()))
        merged[key] = merged.get(key, 0) + complex(coefficient)
    _require_hermitian(np.array([0, *merged.values()]), np.conj([0, *merged.values()]))
    return {word: value.real for word, value in merged.items() if value.real}


def _require_hermitian(values: Any, adjoint: Any) -> None:
    largest = abs(values).max()
    if not np.isfinite(largest) or abs(values - adjoint).max() > 1e-10 * largest:
        raise InputError(
            "An observable is not a finite Hermitian operator, so it cannot be measured. "
            "Give it real, finite coefficients."
        )


def _labels(eigenvalues: np.ndarray) -> np.ndarray:
    """Number the distinct eigenvalues from the largest down."""
    order = np.argsort(-eigenvalues, kind="stable")
    apart = -np.diff(eigenvalues[order]) > _SAME_EIGENVALUE * abs(eigenvalues).max()
    labels = np.zeros(len(eigenvalues), np.int64)
    labels[order[1:]] = np.cumsum(apart)
    return labels
