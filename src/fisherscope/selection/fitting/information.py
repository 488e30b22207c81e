"""The information nF that a set of rows holds about a fit's parameters, at unit noise."""

import numpy as np

from fisherscope.selection.fitting.likelihoods import Categorical
from fisherscope.selection.fitting.problem import Problem


def information(problem: Problem, theta: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return nF for the blocks in `train`, shape (d, d)."""
    if problem.architecture.is_linear:
        return linear_information(problem, theta, train)
    return _network_information(problem, theta, train)


def linear_information(problem: Problem, theta: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return Σ over rows of curvature ⊗ xxᵀ, which is also the Hessian of the loss."""
    inputs, outputs = problem.architecture.widths
    blocks = np.zeros((outputs, inputs + 1, outputs, inputs + 1))
    for block in np.flatnonzero(train).tolist():
        for run in problem.chunks(block, inputs):
            features = problem.features[run]
            curvature = problem.likelihood.curvature(problem.architecture.predict(theta, features))
            columns = np.column_stack([features, np.ones(len(features))])
            for first in range(outputs):
                weighted = curvature[:, first, : first + 1, None] * columns[:, None, :]
                product = columns.T @ weighted.reshape(len(columns), -1)
                blocks[first, :, : first + 1] += product.reshape(inputs + 1, first + 1, -1)
    lower = np.tril(blocks.reshape(len(theta), len(theta)))
    places = np.arange(len(theta)).reshape(outputs, inputs + 1)
    order = np.concatenate([places[:, :-1].ravel(), places[:, -1]])
    return (lower + np.tril(lower, -1).T)[np.ix_(order, order)]


def _network_information(problem: Problem, theta: np.ndarray, train: np.ndarray) -> np.ndarray:
    # Imported here, so that a bad option is refused before torch has loaded.
    import torch

    from fisherscope.fisher.build import build_engine
    from fisherscope.models.linear import linear_layer

    layers: list[torch.nn.Module] = []
    for weights, biases in problem.architecture.layers(theta[None]):
        layers += [linear_layer(weights[0], biases[0]), torch.nn.Tanh()]
    layers.pop()
    if isinstance(problem.likelihood, Categorical):
        layers.append(linear_layer(problem.likelihood.contrasts, None).requires_grad_(False))
    features = torch.from_numpy(problem.features[problem.rows(train)])
    engine = build_engine(torch.nn.Sequential(*layers), features, family=problem.likelihood.name)
    return engine.fisher_matrices()[0].detach().numpy() * len(features)
