"""Small networks, and their Fisher matrices from Qiskit's own state vectors."""

import numpy as np
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import Statevector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

from tests.circuits.oracle import oracle


def parity(reading):
    return reading.bit_count() % 2


def network(circuit, observables=None, **options):
    """Return a network whose inputs are the parameters named x…, and whose weights are the rest."""
    inputs = [one for one in circuit.parameters if one.name.startswith("x")]
    weights = [one for one in circuit.parameters if not one.name.startswith("x")]
    options = {"input_params": inputs, "weight_params": weights, **options}
    if observables is None:
        return SamplerQNN(circuit=circuit, **options)
    return EstimatorQNN(circuit=circuit, observables=observables, **options)


def layered(qubits, reps=1):
    ansatz = real_amplitudes(qubits, reps=reps, entanglement="full")
    return zz_feature_map(qubits, reps=2).compose(ansatz)


def point(qnn, seed=0):
    """Return one input, as X, and one vector of weights."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.2, 0.8, (1, qnn.num_inputs))
    return x if qnn.num_inputs else None, rng.uniform(0.2, 0.8, qnn.num_weights)


def from_states(qnn, X, theta, probabilities=Statevector.probabilities):
    """Return the Fisher matrix of `probabilities(state)` at the one input in X."""
    circuit = qnn.circuit.remove_final_measurements(inplace=False)
    parameters = [*qnn.input_params, *qnn.weight_params]

    def outcomes(weights):
        values = [*([] if X is None else X[0]), *weights]
        bound = circuit.assign_parameters(dict(zip(parameters, values, strict=True)))
        return probabilities(Statevector(bound))

    return oracle(outcomes, theta)


def from_forward(qnn, X, theta):
    """Return the Fisher matrix of a sampler's own output. Its counts are good to 1e-12."""
    return oracle(lambda weights: qnn.forward(X, weights).ravel(), theta)
