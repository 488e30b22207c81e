"""Jobs whose checkpoints, as version 0.1.0 wrote them, lie beside this file.

`edit` changes a model's code and nothing else. `python -m tests.io.released` writes the folders.
"""

import numpy as np
import torch

import fisherscope as fs

X = torch.linspace(-2, 2, 12, dtype=torch.float64)


def line(edit):
    return fs.FunctionModel(lambda t, x: t[0] + t[1] * x * (1 + edit), np.zeros(2))


def over_a_box(edit=0, **options):
    options |= {"method": "sobol", "budget": 32, "domain": fs.Box(-3, 3)}
    return fs.effective_dimension(line(edit), X, n=1e4, family="bernoulli", **options)


def at_a_point(edit=0, **options):
    return fs.effective_dimension(line(edit), X, n=1e4, family="bernoulli", **options)


def of_a_module(edit=0, **options):
    net = torch.nn.Sequential(torch.nn.Linear(1, 3), torch.nn.Tanh(), torch.nn.Linear(3, 3))
    torch.nn.utils.vector_to_parameters(torch.arange(18.0).sin(), net.parameters())
    net[0].register_forward_pre_hook(lambda _, x: x[0] * (1 + edit))
    inputs = X[:4, None].float()
    return fs.effective_dimension(net, inputs, n=1e4, family="categorical", **options)


def of_a_volume(edit=0, **options):
    options |= {"budget": 64, "domain": fs.Box(-3, 3)}
    return fs.complexity(line(edit), X, n=100, family="bernoulli", **options)


def of_a_qiskit_circuit(edit=0, **options):
    from qiskit import QuantumCircuit
    from qiskit.circuit import Parameter, ParameterVector
    from qiskit_machine_learning.neural_networks import SamplerQNN

    circuit, x, w = QuantumCircuit(2), Parameter("x"), ParameterVector("w", 2)
    circuit.ry(x, 0)
    circuit.rx(w[0], 0)
    circuit.cx(0, 1)
    circuit.ry((1 + edit) * w[1], 1)
    network = SamplerQNN(circuit=circuit, input_params=[x], weight_params=w)
    options |= {"method": "sobol", "budget": 32, "domain": fs.Box(0, 3)}
    return fs.effective_dimension(network, X[:, None], n=1e4, **options)


def of_a_pennylane_circuit(edit=0, **options):
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit"))
    def circuit(w):
        qml.RY(w[0], 0)
        qml.CRY((1 + edit) * w[1], [0, 1])
        return qml.probs([0, 1])

    return fs.effective_dimension(circuit, (qml.numpy.array([0.3, 0.4]),), n=1e4, **options)


JOBS = [
    over_a_box,
    at_a_point,
    of_a_module,
    of_a_volume,
    of_a_qiskit_circuit,
    of_a_pennylane_circuit,
]
