"""Quantum Fisher matrices, against PennyLane's adjoint metric tensor and Qiskit's reverse mode.

The circuit is `efficient_su2` with 8 qubits and 96 weights. Our time includes its translation.
"""

from typing import Any

import numpy as np
import pennylane as qml
import torch

from benchmarks.measure import PEERS, check_agreement, isolated, show, target, timed
from benchmarks.support.reverse_qgt import LAYERS, QUBITS, ansatz
from fisherscope.api.prepare import prepare

DRAWS = 20


@qml.qnode(qml.device("default.qubit", wires=QUBITS))
def qnode(weights: Any) -> Any:
    for layer in range(LAYERS):
        for wire in range(QUBITS - 1) if layer else []:
            qml.CNOT([wire, wire + 1])
        for offset, gate in enumerate((qml.RY, qml.RZ)):
            for wire in range(QUBITS):
                gate(weights[(2 * layer + offset) * QUBITS + wire], wire)
    return qml.state()


def ours(model: Any, weights: np.ndarray) -> np.ndarray:
    return prepare(model, family="quantum").fisher_matrices(torch.tensor(weights)).numpy()


def pennylane(weights: np.ndarray, repeats: int) -> tuple[float, Any]:
    """On tapes of plain numbers, which spares PennyLane the QNode's classical derivatives."""

    def matrix(theta: np.ndarray) -> Any:
        return qml.adjoint_metric_tensor(qml.tape.make_qscript(qnode.func)(theta))

    return timed(lambda: 4 * np.array([matrix(theta) for theta in weights]), repeats)


def qiskit(weights: np.ndarray, repeats: int) -> tuple[float, Any]:
    module = "benchmarks.support.reverse_qgt"
    seconds, found = isolated(module, "matrices", weights.tolist(), repeats, python=PEERS)
    return seconds, np.array(found)


def main() -> None:
    circuit = ansatz()
    weights = np.random.default_rng(0).uniform(0, 2 * np.pi, (DRAWS, circuit.num_parameters))
    print(f"{QUBITS} qubits, d = {weights.shape[1]}, {DRAWS} draws")
    seconds, matrices = timed(lambda: ours(circuit, weights), repeats=5)
    show("fisherscope, from a QuantumCircuit", seconds, "s")
    qnode_seconds, found = timed(lambda: ours(qnode, weights), repeats=5)
    # Many entries are 0, so the tolerance is taken relative to 1.
    check_agreement(1 + found, 1 + matrices, 1e-9)
    show("fisherscope, from a QNode", qnode_seconds, "s")

    peers = {"PennyLane's adjoint_metric_tensor": pennylane, "Qiskit's ReverseQGT": qiskit}
    first = {}
    for name, peer in peers.items():
        first[name], found = peer(weights[:1], repeats=2)
        check_agreement(1 + found, 1 + matrices[:1], 1e-9)
        show(f"{name}, one draw", first[name], "s")
    name = min(first, key=first.__getitem__)
    peer_seconds, found = peers[name](weights, repeats=1)
    check_agreement(1 + found, 1 + matrices, 1e-9)
    show(f"{name}, all the draws", peer_seconds, "s")
    target("times faster, from a QuantumCircuit", peer_seconds / seconds, least=20)
    target("times faster, from a QNode", peer_seconds / qnode_seconds, least=20)


if __name__ == "__main__":
    main()
