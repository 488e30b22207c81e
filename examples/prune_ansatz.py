"""Three ansätze by classical and quantum rank against depth, and one with its spare gates removed.

An ansatz is overparametrised once its quantum rank stops growing (Larocca et al. 2023).
Needs: pip install "fisherscope[qiskit]"
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2, excitation_preserving, real_amplitudes
from qiskit_machine_learning.neural_networks import SamplerQNN

import fisherscope as fs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use fewer depths")
depths = range(1, 3 if parser.parse_args().quick else 7)
rng = np.random.default_rng(0)
BLUE, ORANGE = "#0072B2", "#D55E00"


def two_excitations(qubits: int, reps: int) -> QuantumCircuit:
    circuit = QuantumCircuit(qubits)
    circuit.x([0, 2])
    return circuit.compose(excitation_preserving(qubits, reps=reps, entanglement="linear"))


def at_random(circuit: QuantumCircuit) -> tuple[np.ndarray]:
    """Return the arguments of a circuit with no inputs. Ranks are the same almost everywhere."""
    return (rng.uniform(0, 2 * np.pi, circuit.num_parameters),)


def rank(circuit: QuantumCircuit, family: str) -> int:
    qnn = SamplerQNN(circuit=circuit, weight_params=circuit.parameters)
    return fs.fisher_spectrum(qnn, at_random(circuit), family=family).rank


figure, panels = plt.subplot_mosaic("abc;ddd", figsize=(10, 6), layout="constrained")
for key, ansatz in zip("abc", (efficient_su2, real_amplitudes, two_excitations), strict=True):
    circuits = [ansatz(4, reps=reps) for reps in depths]
    quantum = [rank(circuit, "quantum") for circuit in circuits]
    classical = [rank(circuit, "probabilities") for circuit in circuits]
    print(f"{ansatz.__name__:<16} quantum {quantum}, classical {classical}")
    panel = panels[key]
    panel.plot(depths, [c.num_parameters for c in circuits], ":", color="grey", label="weights")
    panel.plot(depths, quantum, "o-", color=BLUE, label="quantum rank")
    panel.plot(depths, classical, "x--", color=ORANGE, label="classical rank")
    panel.set(title=ansatz.__name__, xlabel="reps", xticks=depths, ylim=(0, 58))
    panel.spines[["top", "right"]].set_visible(False)
panels["a"].legend(frameon=False)

whole = efficient_su2(4, reps=4)
found = fs.identify(whole, at_random(whole), family="quantum")
pruned = whole.copy_empty_like()
panel, reached = panels["d"], np.zeros(4)
for gate in whole.data:
    qubits = [whole.find_bit(qubit).index for qubit in gate.qubits]
    column = reached[qubits] = reached[qubits].max() + 1
    spare = any(angle.name in found.removable for angle in gate.params)
    if not spare:
        pruned.append(gate)
    if gate.name == "cx":
        panel.plot([column] * 2, qubits, "k-o", markevery=[0], markersize=4, linewidth=1)
        panel.text(column, qubits[1], "⊕", ha="center", va="center", size=13)
    else:
        box = {"facecolor": "white" if spare else BLUE, "edgecolor": ORANGE if spare else BLUE}
        colour = ORANGE if spare else "white"
        panel.text(column, qubits[0], gate.name, ha="center", va="center", color=colour, bbox=box)

summary = (
    f"efficient_su2(4, reps=4): rank {found.rank} with {whole.num_parameters} rotations, "
    f"and rank {rank(pruned, 'quantum')} with {pruned.num_parameters}"
)
print(summary, "\nRemoved:", ", ".join(found.removable))
panel.hlines(range(4), 0, reached.max() + 1, color="grey", linewidth=0.7, zorder=0)
panel.set(title=f"{summary} (without the hollow ones)", ylim=(3.6, -0.6))
panel.axis("off")
figure.savefig("prune_ansatz.png", dpi=110)
print("Wrote prune_ansatz.png")
