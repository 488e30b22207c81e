"""Every kind of model answers the same questions, so a new kind needs nothing but its own class."""

import numpy as np
import pytest
import torch
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import SamplerQNN

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.models.rows import RowModel
from tests.fisher.oracle import mlp, normal

TIMES = torch.linspace(0, 3, 12, dtype=torch.float64)


class Decay(RowModel):
    """a·exp(-kt), with Gaussian noise."""

    names, family, engine = ("a", "k"), fs.families.Gaussian(), "closed form"
    d, rows_per_input, bytes_per_pair, noise = 2, 1, 64, 1e-15

    def __init__(self, a, k):
        self.theta, self.warnings = torch.tensor([a, k], dtype=torch.float64), []

    def jacobians(self, thetas, inputs):
        a, k = thetas.T[:, :, None, None, None]
        t = inputs[:, None, None]
        shape = (-k * t).exp()
        return a * shape, torch.stack([shape, -a * t * shape], dim=-1)


def in_torch():
    return fs.FunctionModel(lambda theta, t: theta[0] * (-theta[1] * t).exp(), [2.0, 0.7])


def circuit():
    x, w, gates = ParameterVector("x", 1), ParameterVector("w", 3), QuantumCircuit(2)
    gates.ry(x[0], 0)
    gates.ry(w[0], 0)
    gates.ry(w[1], 1)
    gates.cx(0, 1)
    gates.rx(w[2], 0)
    network = SamplerQNN(circuit=gates, input_params=x, weight_params=w)
    return TorchConnector(network, initial_weights=np.array([0.3, 0.9, 1.4]))


KINDS = {
    "module": lambda **more: prepare(mlp(2, 3, 2), normal(5, 2), family="categorical", **more),
    "rows": lambda **more: prepare(Decay(2, 0.7), TIMES, **more),
    "circuit": lambda **more: prepare(circuit(), normal(4, 1), **more),
}


@pytest.mark.parametrize("kind", KINDS)
def test_derivatives_are_the_differences_of_the_outputs(kind):
    source = KINDS[kind]().source
    theta = source.current() + 0.1
    steps = 1e-6 * torch.eye(source.d, dtype=torch.float64)
    differences = (source.outputs(theta + steps) - source.outputs(theta - steps)) / 2e-6
    outputs, derivatives = map(torch.cat, zip(*source.output_jacobians(theta), strict=True))
    torch.testing.assert_close(outputs, source.outputs(theta[None])[0].flatten(1))
    torch.testing.assert_close(derivatives, differences.flatten(2).movedim(0, -1))
    thetas, weights = theta.repeat(2, 1).requires_grad_(), normal(*differences.shape[1:])
    (source.outputs(thetas) * weights).sum().backward()
    torch.testing.assert_close(thetas.grad[1], (differences * weights).flatten(1).sum(dim=1))


@pytest.mark.parametrize("kind", KINDS)
def test_a_subset_has_its_own_part_of_the_fisher_matrix(kind):
    whole = KINDS[kind]()
    names = list(whole.source.names)
    assert len(set(names)) == whole.d
    part = KINDS[kind](params="2.bias" if kind == "module" else names[-1])
    assert list(part.source.names) == names[-part.d :]
    expected = whole.fisher_matrices()[:, -part.d :, -part.d :]
    torch.testing.assert_close(part.fisher_matrices(), expected)
    torch.testing.assert_close(part.fisher_matrices(part.current()[None]), expected)
    fewer = part.on_inputs(part.source.stacked_inputs().take(slice(2)).args)
    torch.testing.assert_close(fewer.source.outputs(), whole.source.outputs()[:, :2])


def test_scalars_are_named_by_their_place():
    names = KINDS["module"]().source.names
    assert [names[0], names[5], names[-1]] == ["0.weight[0, 0]", "0.weight[2, 1]", "2.bias[1]"]


@pytest.mark.parametrize(
    "measure",
    [
        lambda model, **known: fs.effective_dimension(model, TIMES, n=1e4, **known).value,
        lambda model, **known: (
            fs.effective_dimension(model, TIMES, n=1e4, domain=fs.Box(0.5, 1), **known).value
        ),
        lambda model, **known: (
            fs.description_length(
                {"a": model}, TIMES, 2 * (-TIMES).exp(), domain=fs.Box(0.5, 3), sd=0.1, **known
            )["a"].value
        ),
        lambda model, **_: (
            fs.posteriors.Laplace(
                model, TIMES, family=fs.families.Gaussian(), prior_precision=1
            ).covariance
        ),
    ],
)
def test_a_new_kind_of_model_serves_every_verb(measure):
    expected = measure(in_torch(), family=fs.families.Gaussian())
    assert np.asarray(measure(Decay(2, 0.7))) == pytest.approx(np.asarray(expected), rel=1e-6)
