"""A four-qubit network against a classical one, each with 40 weights, 4 inputs and 2 classes.

The quantum model is that of Abbas et al. (2021). Needs: pip install "fisherscope[qiskit]"
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_machine_learning.neural_networks import SamplerQNN
from torch import nn

import fisherscope as fs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use fewer draws and inputs")
draws, inputs = (10, 100) if parser.parse_args().quick else (200, 1000)

encoding = zz_feature_map(4, reps=2)
ansatz = real_amplitudes(4, reps=9, entanglement="full")
quantum = SamplerQNN(
    circuit=encoding.compose(ansatz),
    input_params=encoding.parameters,
    weight_params=ansatz.parameters,
    interpret=lambda reading: reading.bit_count() % 2,
    output_shape=2,
)
classical = nn.Sequential(
    nn.Linear(4, 4, bias=False),
    nn.Tanh(),
    nn.Linear(4, 4, bias=False),
    nn.Tanh(),
    nn.Linear(4, 2, bias=False),
).double()

rng = np.random.default_rng(0)
X = rng.normal(size=(inputs, 4))
weights = fs.Draws(rng.uniform(-1, 1, size=(draws, 40)))
spectra = {
    "quantum": fs.fisher_spectrum(quantum, X, domain=weights),
    "classical": fs.fisher_spectrum(classical, X, domain=weights, family="categorical"),
}

figure, (*curves, eigenvalues) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
sizes = np.geomspace(1e3, 1e9, 49)
scales = {"berezniuk": "κ = n/2π", "abbas": "κ = n/(2π ln n)"}
for (name, spectrum), colour in zip(spectra.items(), ("#0072B2", "#D55E00"), strict=True):
    for panel, scale in zip(curves, scales, strict=True):
        panel.plot(
            sizes, spectrum.effective_dimension(sizes, scale=scale).value, colour, label=name
        )
        at_a_million = spectrum.effective_dimension(1e6, scale=scale).value
        print(f"{name:>9}, scale={scale!r:<11}: {at_a_million:.1f} of 40 at n = 1e6")
    normalised = spectrum.d * spectrum.eigenvalues / spectrum.mean_trace
    low, middle, high = np.ma.masked_equal(np.quantile(normalised, [0.05, 0.5, 0.95], axis=0), 0)
    ranks = np.arange(1, len(middle) + 1)
    eigenvalues.plot(ranks, middle, colour, label=f"{name}, rank {spectrum.rank}")
    eigenvalues.fill_between(ranks, low, high, color=colour, alpha=0.2, linewidth=0)

for panel, (scale, formula) in zip(curves, scales.items(), strict=True):
    panel.axhline(40, color="grey", linestyle=":", label="40 weights")
    panel.set(title=f'scale="{scale}": {formula}', xscale="log", ylim=(0, 42))
    panel.set(xlabel="observations n", ylabel="effective dimension")
eigenvalues.set(title="Spectra: median, and 90% of the draws", yscale="log")
eigenvalues.set(xlabel="index", ylabel="eigenvalue of the normalised Fisher matrix")
for panel in figure.axes:
    panel.legend(frameon=False, loc="lower left")
    panel.spines[["top", "right"]].set_visible(False)
figure.savefig("quantum_versus_classical.png", dpi=130)
print("Wrote quantum_versus_classical.png")
