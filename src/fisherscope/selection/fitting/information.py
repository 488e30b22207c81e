"""The information nF that a set of rows holds about a fit's parameters, at unit noise."""

import numpy as np
import torch

from fisherscope.execution.blas import threads_for
from fisherscope.fisher.engine import build_engine
from fisherscope.models.function import linear_layer
from fisherscope.selection.fitting.jacobians import dense_jacobian, jacobian_factors
from fisherscope.selection.fitting.likelihoods import CategoricalLikelihood
from fisherscope.selection.fitting.problem import FittingProblem

# Up to this many entries, forming J takes less time than setting up an engine.
_SMALL_JACOBIAN = 2**20


def linear_information(problem: FittingProblem, theta: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return Σ over rows of curvature ⊗ xxᵀ, which is also the Hessian of the loss."""
    network, likelihood = problem.architecture, problem.likelihood
    inputs, outputs = network.widths
    classes = likelihood if isinstance(likelihood, CategoricalLikelihood) and outputs > 1 else None
    side = (outputs + 1 if classes else 1) * (inputs + 1)
    products = np.zeros((side, side))
    for block in np.flatnonzero(train).tolist():
        for run in problem.chunks(block, side):
            features = problem.features[run]
            predicted = network.predict(theta, features)
            if classes:
                # Smaller terms change no sum, and their subnormal products are slow.
                weights = np.exp(classes.log_probabilities(predicted).clip(-300))
            else:
                weights = np.sqrt(likelihood.curvature(predicted)[:, 0])
            columns = np.column_stack([features, np.ones(len(features))])
            rows = (weights[:, :, None] * columns[:, None, :]).reshape(len(columns), side)
            with threads_for(side):
                products += rows.T @ rows
    if not classes:
        return products
    # A row's curvature in the logits is Σ over a < b of p_a·p_b·(e_a - e_b)(e_a - e_b)ᵀ. Unlike
    # diag(p) - ppᵀ, that does not cancel for a confident fit.
    pairs, own = products.reshape(outputs + 1, inputs + 1, outputs + 1, -1), np.arange(outputs + 1)
    pairs[own, :, own] = 0
    pairs[own, :, own] = -pairs.sum(axis=2)
    half = np.tensordot(-classes.contrasts.T, pairs, 1)
    places = np.arange(len(theta)).reshape(outputs, inputs + 1)
    order = np.concatenate([places[:, :-1].ravel(), places[:, -1]])
    return (classes.contrasts.T @ half).reshape(len(theta), -1)[np.ix_(order, order)]


def information(problem: FittingProblem, theta: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return nF for the blocks in `train`, shape (d, d)."""
    if problem.architecture.is_linear:
        return linear_information(problem, theta, train)
    network, inputs = problem.architecture, problem.features[problem.rows(train)]
    if len(inputs) * network.outputs * network.d < _SMALL_JACOBIAN:
        jacobian = dense_jacobian(jacobian_factors(network, theta, inputs))
        weighted = problem.likelihood.curvature(network.predict(theta, inputs)) @ jacobian
        return np.tensordot(jacobian, weighted, ([0, 1], [0, 1]))
    layers: list[torch.nn.Module] = []
    for weights, biases in problem.architecture.layers(theta[None]):
        layers += [linear_layer(weights[0], biases[0]), torch.nn.Tanh()]
    layers.pop()
    if isinstance(problem.likelihood, CategoricalLikelihood):
        layers.append(linear_layer(problem.likelihood.contrasts, None).requires_grad_(False))
    features = torch.from_numpy(inputs)
    engine = build_engine(torch.nn.Sequential(*layers), features, family=problem.likelihood.name)
    return engine.fisher_matrices()[0].detach().numpy() * len(features)
