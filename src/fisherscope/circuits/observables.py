"""The measurement that an observable declares: one outcome for each distinct eigenvalue."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from fisherscope.circuits.circuit import Fixed, Measurement, spread
from fisherscope.core.errors import InputError, TooLargeError

PAULIS = {
    "I": np.eye(2, dtype=complex),
    "X": np.array([[0, 1], [1, 0]], dtype=complex),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.array([[1, 0], [0, -1]], dtype=complex),
}
_HADAMARD = np.array([[1, 1], [1, -1]], dtype=complex) / np.sqrt(2)
_TO_Z = {"X": _HADAMARD, "Y": _HADAMARD @ np.diag([1, -1j])}
MAX_DENSE_QUBITS = 12
# Relative to the largest eigenvalue. It is well above the rounding of a decomposition.
_SAME_EIGENVALUE = 1e-11

PauliSum = Sequence[tuple[complex, Mapping[int, str]]]


def pauli_matrix(letters: str) -> np.ndarray:
    """Return the matrix of a product such as "XIZ"."""
    return reduce(np.kron, [PAULIS[letter] for letter in letters], np.ones((1, 1), complex))


def require_dense(wires: int, subject: str) -> None:
    """Raise `TooLargeError` if an operator is too large to diagonalise as a matrix."""
    if wires > MAX_DENSE_QUBITS:
        raise TooLargeError(
            f"{subject} acts on {wires} qubits and must be diagonalised as a matrix, which is "
            f"limited to {MAX_DENSE_QUBITS} qubits. Split it into its Pauli terms."
        )


def measure_paulis(terms: PauliSum) -> Measurement:
    """Return the measurement of Σ coefficient·word, where a word maps wires to X, Y or Z."""
    merged: dict[tuple[tuple[int, str], ...], complex] = {}
    for coefficient, word in terms:
        key = tuple(sorted(word.items()))
        merged[key] = merged.get(key, 0) + complex(coefficient)
    _require_hermitian(np.array([0, *merged.values()]), np.conj([0, *merged.values()]))
    # The identity shifts every eigenvalue alike, and a large one would hide their gaps.
    words = {word: value.real for word, value in merged.items() if word and value.real}
    letters = {pair for word in words for pair in word}
    wires = tuple(sorted({wire for wire, _ in letters}))

    if len(letters) > len(wires):
        require_dense(len(wires), "An observable whose terms need different bases")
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
    require_dense(len(wires), "An observable given as a matrix")
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return Measurement((Fixed(wires, vectors.conj().T),), wires, _labels(eigenvalues))


def _require_hermitian(values: np.ndarray, adjoint: np.ndarray) -> None:
    if not np.isfinite(values).all() or abs(values - adjoint).max() > 1e-10 * abs(values).max():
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
