"""Qiskit's reverse-mode geometric tensor. It runs among the peers, without fisherscope."""

from typing import Any

import numpy as np
from qiskit.circuit.library import efficient_su2

from benchmarks.measure import timed

QUBITS, LAYERS = 8, 6


def ansatz() -> Any:
    return efficient_su2(QUBITS, reps=LAYERS - 1, entanglement="linear")


def matrices(weights: list[list[float]], repeats: int) -> tuple[float, Any]:
    """Return the seconds taken, and the quantum Fisher matrix at each draw."""
    from qiskit_algorithms.gradients import DerivativeType, ReverseQGT

    circuits, tensor = [ansatz()] * len(weights), ReverseQGT(derivative_type=DerivativeType.REAL)
    seconds, found = timed(lambda: tensor.run(circuits, weights).result().qgts, repeats)
    return seconds, (4 * np.array(found)).tolist()
