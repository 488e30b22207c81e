"""The model of Abbas et al. (2021), against Qiskit Machine Learning and PennyLane.

Every time of ours is for the whole call, translation and its check included.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np
import pennylane as qml
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_machine_learning.neural_networks import EffectiveDimension, SamplerQNN

import fisherscope as fs
from benchmarks.measure import check_agreement, isolated, peak_gb, show, target, timed

LAYERS = 10
SIZES = [1000, 1_000_000]
PUBLISHED = [0.8210580166, 0.9210913879]


def network(qubits: int) -> Any:
    encoding = zz_feature_map(qubits, reps=2)
    ansatz = real_amplitudes(qubits, reps=LAYERS - 1, entanglement="full")
    return SamplerQNN(
        circuit=encoding.compose(ansatz),
        input_params=encoding.parameters,
        weight_params=ansatz.parameters,
        interpret=lambda reading: reading.bit_count() % 2,
        output_shape=2,
    )


@qml.qnode(qml.device("default.qubit", wires=4), diff_method="backprop")
def qnode(x: Any, weights: Any) -> Any:
    pairs = list(combinations(range(4), 2))
    for _ in range(2):
        for wire in range(4):
            qml.Hadamard(wire)
            qml.PhaseShift(2 * x[wire], wire)
        for i, j in pairs:
            qml.IsingZZ(2 * (math.pi - x[i]) * (math.pi - x[j]), [i, j])
    for layer in range(LAYERS):
        for pair in pairs if layer else []:
            qml.CNOT(pair)
        for wire in range(4):
            qml.RY(weights[4 * layer + wire], wire)
    return qml.expval(qml.Z(0) @ qml.Z(1) @ qml.Z(2) @ qml.Z(3))


def samples(qubits: int, draws: int = 100, inputs: int = 100) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.RandomState(0)
    return rng.uniform(size=(draws, LAYERS * qubits)), rng.normal(size=(inputs, qubits))


def ours(model: Any, weights: np.ndarray, X: np.ndarray) -> np.ndarray:
    return fs.effective_dimension(model, X, n=SIZES, domain=fs.Draws(weights), scale="abbas").value


def pennylane(weights: np.ndarray, X: np.ndarray) -> np.ndarray:
    """One backward pass under `vmap`: the parity's expectation e gives F = ∂e ∂eᵀ/(1 - e²)."""
    one = torch.func.grad_and_value(qnode, argnums=1)
    batched = torch.vmap(torch.vmap(one, (0, None)), (None, 0))
    gradients, values = batched(torch.tensor(X), torch.tensor(weights))
    rows = gradients / (1 - values**2).sqrt()[..., None]
    eigenvalues = torch.linalg.eigvalsh(rows.mT @ rows)
    eigenvalues *= weights.shape[1] / eigenvalues.sum(dim=1).mean()
    kappas = torch.tensor([n / (2 * math.pi * math.log(n)) for n in SIZES], dtype=torch.float64)
    counts = (kappas[:, None, None] * eigenvalues).log1p().sum(dim=2) / 2
    return (2 * (counts.logsumexp(dim=1) - math.log(len(weights))) / kappas.log()).numpy()


def ten_qubits() -> tuple[float, float]:
    seconds, _ = timed(lambda: ours(network(10), *samples(10)), repeats=1)
    return seconds, peak_gb()


def main() -> None:
    qnn, (weights, X) = network(4), samples(4)
    print("4 qubits, d = 40, 100 draws, 100 inputs")
    seconds, values = timed(lambda: ours(qnn, weights, X), repeats=7)
    check_agreement(values / 40, PUBLISHED, 1e-9)
    show("fisherscope, from a SamplerQNN", seconds, "s")
    qnode_seconds, found = timed(lambda: ours(qnode, weights, X), repeats=7)
    check_agreement(found, values, 1e-9)
    show("fisherscope, from a QNode", qnode_seconds, "s")

    peer, found = timed(lambda: pennylane(weights, X), repeats=7)
    check_agreement(found, values, 1e-9)
    show("PennyLane under torch.vmap", peer, "s")
    target("times faster than PennyLane, from a SamplerQNN", peer / seconds, least=8)
    target("times faster than PennyLane, from a QNode", peer / qnode_seconds, least=3)

    few = weights[:1], X[:5]
    EffectiveDimension(qnn, weights[:1], X[:1]).run_monte_carlo()
    peer, found = timed(lambda: EffectiveDimension(qnn, *few).get_effective_dimension(SIZES), 1)
    check_agreement(found, ours(qnn, *few), 1e-7)
    show("Qiskit ML, timed on 5 pairs and scaled to 10,000", peer * 2000, "s")
    target("times faster than Qiskit ML (scaled)", peer * 2000 / seconds, least=10_000)

    print("10 qubits, d = 100, 100 draws, 100 inputs")
    seconds, gigabytes = isolated("benchmarks.circuit", "ten_qubits")
    show("time", seconds, "s")
    target("peak memory, with both frameworks loaded", gigabytes, most=2, unit="GB")

    print("Growth, d = 10 a qubit, 4 draws, 100 inputs")
    for qubits in range(4, 15, 2):
        job = network(qubits), *samples(qubits, draws=4)
        show(f"{qubits} qubits", timed(lambda job=job: ours(*job), repeats=1)[0], "s")


if __name__ == "__main__":
    main()
