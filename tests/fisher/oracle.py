"""The Fisher matrix by definition: a float64 loop over inputs and outputs, in plain autograd."""

import copy

import numpy as np
import torch

from fisherscope.api.prepare import prepare


def output_information(outputs, family):
    """Return the Fisher matrix of one output vector."""
    if family == "categorical":
        p = outputs.softmax(-1)
        # As a sum over pairs, which loses nothing when one class is nearly certain.
        pairs = (p[:, None] * p).fill_diagonal_(0)
        return torch.diag(pairs.sum(1)) - pairs
    if family == "probabilities":
        return torch.diag(1 / outputs if len(outputs) > 1 else 1 / (outputs * (1 - outputs)))
    if family == "gaussian_logvar":
        log_variance = outputs[len(outputs) // 2 :]
        return torch.diag(torch.cat([(-log_variance).exp(), torch.full_like(log_variance, 0.5)]))
    diagonals = {
        "bernoulli": outputs.sigmoid() * (-outputs).sigmoid(),
        "gaussian": torch.ones_like(outputs),
        "poisson": outputs.exp(),
    }
    return torch.diag(diagonals[family])


def oracle(model, X, family, *, call=None, duplicate=True):
    """Return F, shape (d, d). `call(model, *row)` gives one input's outputs."""
    model = (copy.deepcopy(model) if duplicate else model).double().eval()
    parameters = [p for p in model.parameters() if p.requires_grad]
    tensors = [
        t.double() if t.is_floating_point() else t for t in (X if type(X) is tuple else (X,))
    ]
    total = 0
    for row in range(len(tensors[0])):
        arguments = [t[row : row + 1].clone() for t in tensors]
        outputs = call(model, *arguments) if call else model(*arguments)
        for event in outputs.reshape(-1, outputs.shape[-1]):
            jacobian = torch.stack([_gradient(output, parameters) for output in event])
            total = total + jacobian.T @ output_information(event.detach(), family) @ jacobian
    return total / len(tensors[0])


def _gradient(output, parameters):
    found = torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
    return torch.cat([gradient.to_dense().flatten() for gradient in found])


def dimension(fisher, n):
    """Return the effective dimension of a constant Fisher matrix."""
    eigenvalues = torch.linalg.eigvalsh(fisher).numpy()
    eigenvalues = eigenvalues[eigenvalues > 1e-14 * eigenvalues.max()]
    kappa = n / (2 * np.pi)
    return np.log1p(kappa * len(fisher) * eigenvalues / eigenvalues.sum()).sum() / np.log(kappa)


def assert_matrix(found, expected, tolerance):
    assert torch.linalg.matrix_norm(found - expected) <= tolerance * torch.linalg.matrix_norm(
        expected
    )


def assert_both_sides(model, X, family, expected, *, tolerance=1e-10, **options):
    """Check F itself, and the Gram side's eigenvalues. Return the name of the routes taken."""
    from fisherscope.fisher.exact.spectrum import matrix_sums
    from fisherscope.fisher.passes import Passes

    engine = prepare(model, X, family=family, **options)
    assert_matrix(engine.fisher_matrices()[0], expected, tolerance)
    gram = matrix_sums(Passes.local(engine.source, None), fisher_side=False)["matrix"]
    wanted = torch.linalg.eigvalsh(expected)[-engine.side :]
    found = torch.linalg.eigvalsh(gram)[-engine.side :]
    assert (found - wanted).abs().max() <= tolerance * wanted.max()
    return engine.spectra().engine.partition(",")[0]


def seeded(build, seed=0):
    """Return `build()` under a seed, leaving the global generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return build()


def normal(*shape, seed=1):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def mlp(*sizes, activation=torch.nn.Tanh, seed=0):
    def build():
        layers = []
        for inputs, outputs in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
            layers += [torch.nn.Linear(inputs, outputs), activation()]
        return torch.nn.Sequential(*layers[:-1]).double()

    return seeded(build, seed)


def differenced(model, X, family, step=1e-6):
    """Return F from central differences of a float64 copy's outputs, with no autograd at all."""
    model = copy.deepcopy(model).double().eval()
    X = X.double() if X.is_floating_point() else X
    parameters = [p for p in model.parameters() if p.requires_grad]
    theta = torch.nn.utils.parameters_to_vector(parameters).detach()
    model.requires_grad_(False)

    def outputs(at):
        torch.nn.utils.vector_to_parameters(at.clone(), parameters)
        found = model(X)
        return found.reshape(-1, found.shape[-1])

    steps = step * torch.eye(len(theta), dtype=torch.float64)
    jacobian = torch.stack([outputs(theta + s) - outputs(theta - s) for s in steps], -1) / 2 / step
    information = torch.stack([output_information(event, family) for event in outputs(theta)])
    return (jacobian.mT @ information @ jacobian).sum(dim=0) / len(X)
