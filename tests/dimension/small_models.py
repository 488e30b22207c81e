"""Small models with Fisher matrices that are known, or easy to get by plain autograd."""

import itertools
import math

import numpy as np
import torch

import fisherscope as fs


def planted(eigenvalues):
    """Return a Gaussian model with no inputs and F = diag(eigenvalues)."""
    roots = torch.tensor(eigenvalues, dtype=torch.float64).sqrt()
    return fs.FunctionModel(lambda theta: (roots * theta)[None], np.zeros(len(roots)))


def network(*widths, seed=0, activation=torch.nn.Tanh):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        pairs = itertools.pairwise(widths)
        layers = [x for pair in pairs for x in (torch.nn.Linear(*pair), activation())]
    return torch.nn.Sequential(*layers[:-1]).double()


def inputs(count, features, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal((count, features)))


def classifier_fisher(net, X):
    """Return the mean over inputs of Σ p ∇log p ∇log pᵀ, one backward pass at a time."""
    rows = []
    for x in X:
        for log_p in net(x).log_softmax(dim=0):
            gradients = torch.autograd.grad(log_p, list(net.parameters()), retain_graph=True)
            rows.append((log_p / 2).exp().item() * torch.cat([g.ravel() for g in gradients]))
    jacobian = torch.stack(rows).numpy()
    return jacobian.T @ jacobian / len(X)


def dimension_of(fisher, n):
    """Return equation (1) for one matrix, by a determinant rather than eigenvalues."""
    kappa, d = n / (2 * math.pi), len(fisher)
    return np.linalg.slogdet(np.eye(d) + kappa * d * fisher / fisher.trace())[1] / math.log(kappa)
