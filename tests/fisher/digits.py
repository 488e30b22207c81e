"""ReLU networks on scikit-learn's digits, for the bounds and the quadrature."""

import functools

import numpy as np
import torch
from sklearn.datasets import load_digits

from tests.fisher.oracle import mlp


def digits():
    X, y = load_digits(return_X_y=True)
    return torch.tensor(X / 16, dtype=torch.float32), torch.tensor(y)


@functools.cache
def network(*sizes, steps=300):
    X, y = digits()
    net = mlp(*sizes, activation=torch.nn.ReLU).float()
    optimiser = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(net(X), y).backward()
        optimiser.step()
    return net


def log_dets(spectra, scale):
    """Return the lower and upper bounds on log det(I + scale·F) at the first draw."""
    lower = np.log1p(scale * spectra.eigenvalues[0]).sum()
    if spectra.ceilings is None:
        return lower, lower
    terms = spectra.ceilings.counts[0] * np.log1p(scale * spectra.ceilings.values[0])
    return lower, terms.sum(axis=1).min()
