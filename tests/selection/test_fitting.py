"""Losses, derivatives and fits, against autograd and scikit-learn."""

import tracemalloc

import numpy as np
import pytest
import torch
from scipy import optimize
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from fisherscope.selection.fitting import architecture, lbfgs
from fisherscope.selection.fitting.information import information
from fisherscope.selection.fitting.learners import learner_for
from fisherscope.selection.fitting.likelihoods import CategoricalLikelihood
from fisherscope.selection.fitting.problem import FittingProblem
from fisherscope.selection.measures.posterior import laplace
from tests.selection import tables

FAMILIES = ["gaussian", "poisson", 2, 4]
SHAPES = [(), (3,), (3, 2), (1, 2)]
TRAINS = np.array([[True, False, True], [True, True, True]])


def forward(problem, theta):
    values, widths = torch.tensor(problem.features), problem.architecture.widths
    for depth, (fan_in, fan_out) in enumerate(zip(widths, widths[1:], strict=False)):  # noqa: RUF007
        weights, biases, theta = theta.tensor_split([fan_in * fan_out, (fan_in + 1) * fan_out])
        values = (values.tanh() if depth else values) @ weights.view(fan_out, fan_in).T + biases
    return values


def log_losses(problem, outputs):
    y, distributions = torch.tensor(problem.y), torch.distributions
    if problem.likelihood.name == "gaussian":
        return -distributions.Normal(outputs[:, 0], 1).log_prob(y)
    if problem.likelihood.name == "poisson":
        return -distributions.Poisson(outputs[:, 0].exp()).log_prob(y)
    logits = outputs @ torch.tensor(problem.likelihood.contrasts).T
    return -distributions.Categorical(logits=logits).log_prob(y)


def some_thetas(problem):
    return np.random.default_rng(1).normal(size=(2, problem.architecture.d)) / 2


@pytest.mark.parametrize("hidden", SHAPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_losses_and_gradients_match_autograd(family, hidden):
    problem = tables.problem(family, hidden)
    thetas, penalties = some_thetas(problem), np.array([0.5, 2.0])
    objective = problem.objective(TRAINS, penalties)
    values, gradients = objective(thetas, np.arange(2))
    at_zero, _ = objective(0 * thetas, np.arange(2))
    for fit, train in enumerate(TRAINS):
        theta, rows = torch.tensor(thetas[fit], requires_grad=True), problem.rows(train)
        prior = torch.tensor(problem.architecture.precisions(penalties[fit])) @ theta**2 / 2
        each = log_losses(problem, forward(problem, theta))
        total = (each - log_losses(problem, forward(problem, 0 * theta)))[rows].sum() + prior
        assert values[fit] - at_zero[fit] == pytest.approx(total.item(), rel=1e-10)
        np.testing.assert_allclose(gradients[fit], torch.autograd.grad(total, theta)[0], atol=1e-10)
        outputs = problem.architecture.predict(thetas[fit], problem.features)
        np.testing.assert_allclose(
            problem.likelihood.log_loss(outputs, problem.y, 1), each.detach()
        )


@pytest.mark.parametrize("hidden", [(), (3,), (3, 2), (12, 5)])
@pytest.mark.parametrize("family", FAMILIES)
def test_information_and_output_covariances_match_dense_jacobians(family, hidden, monkeypatch):
    problem = tables.problem(family, hidden, rows=24)
    theta, rows = some_thetas(problem)[0], problem.rows(TRAINS[0])
    jacobians = torch.func.jacrev(lambda t: forward(problem, t))(torch.tensor(theta)).numpy()
    outputs = forward(problem, torch.tensor(theta))
    hessian = torch.autograd.functional.hessian(lambda o: log_losses(problem, o).sum(), outputs)
    curvatures = np.einsum("nanb->nab", hessian.numpy())
    expected = np.einsum("nai,nab,nbj->ij", jacobians[rows], curvatures[rows], jacobians[rows])
    np.testing.assert_allclose(information(problem, theta, TRAINS[0]), expected, atol=1e-10)
    monkeypatch.setattr("fisherscope.selection.fitting.information._SMALL_JACOBIAN", 0)
    np.testing.assert_allclose(information(problem, theta, TRAINS[0]), expected, atol=1e-10)

    posterior = laplace(problem, theta, 0.3, TRAINS[0])
    assert (posterior.spanning is not None) >= (hidden == (12, 5))
    largest = [np.linalg.eigvalsh(each)[:-6:-1] for each in (posterior.information, expected)]
    np.testing.assert_allclose(*largest, atol=1e-9)
    prior = np.diag(problem.architecture.precisions(0.3))
    covariance = posterior.noise * np.linalg.inv(expected + prior)
    np.testing.assert_allclose(
        posterior.output_covariances(np.arange(24)),
        jacobians @ covariance @ jacobians.mT,
        atol=1e-9,
    )


def constant_problem(classes, rows):
    network, edges = architecture.Architecture((0, classes - 1)), np.array([0, rows])
    return FittingProblem(
        network, CategoricalLikelihood(classes), np.zeros((rows, 0)), np.zeros(rows, int), edges
    )


def test_the_information_of_a_confident_fit_does_not_cancel():
    problem = constant_problem(3, 1)
    theta = np.array([50.0, 0, 0]) @ problem.likelihood.contrasts
    # With p = (1, ε, ε) it is ε times the Laplacian of a star, whose eigenvalues are 1 and 3.
    values = np.linalg.eigvalsh(information(problem, theta, np.ones(1, bool)))
    np.testing.assert_allclose(values, np.exp(-50) * np.array([1, 3]), rtol=1e-10)


def test_many_classes_need_no_matrix_for_each_row():
    tracemalloc.start()
    found = information(constant_problem(200, 2000), np.zeros(199), np.ones(1, bool))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found, 10 * np.eye(199), atol=1e-10)
    assert peak < 20e6


@pytest.mark.parametrize("penalty", [1e-3, 1.0, 300.0])
@pytest.mark.parametrize("family", FAMILIES)
def test_linear_fits_match_scikit_learn(family, penalty, monkeypatch):
    monkeypatch.setattr(architecture, "INTERCEPT_PRECISION", 1e-12)
    problem = tables.problem(family)
    thetas, converged = learner_for(problem, 0).fit(TRAINS, np.full(2, penalty))
    assert converged.all()
    for theta, train in zip(thetas, TRAINS, strict=True):
        X, y = problem.features[problem.rows(train)], problem.y[problem.rows(train)]
        outputs, tight = problem.architecture.predict(theta, X), {"tol": 1e-12, "max_iter": 5000}
        if family == "gaussian":
            ours, theirs = outputs[0], Ridge(penalty).fit(X, y).predict(X)
        elif family == "poisson":
            peer = PoissonRegressor(alpha=penalty / len(y), **tight).fit(X, y)
            ours, theirs = np.exp(outputs[0]), peer.predict(X)
        else:
            # Two classes have one logit there, which is √2 times the contrast.
            peer = LogisticRegression(C=(2 if family == 2 else 1) / penalty, **tight).fit(X, y)
            ours = np.exp(problem.likelihood.log_probabilities(outputs))
            theirs = peer.predict_proba(X)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_converged_network_is_at_a_minimum(family):
    problem = tables.problem(family, (4,))
    thetas, converged = learner_for(problem, 0).fit(TRAINS, np.ones(2))
    assert converged.all()
    objective = problem.objective(TRAINS, np.ones(2))

    def one(theta):
        value, gradient = objective(theta[None], np.array([1]))
        return value[0], gradient[0]

    polished = optimize.minimize(one, thetas[1], jac=True, method="L-BFGS-B", tol=1e-14)
    assert one(thetas[1])[0] - polished.fun < 0.02


def rosenbrock(points, problems):
    shifted = (points - problems[:, None]).T
    return optimize.rosen(shifted), np.array([optimize.rosen_der(p) for p in shifted.T])


def test_lbfgs_solves_each_problem_of_a_batch():
    points, solved = lbfgs.minimize(rosenbrock, np.zeros((4, 3)), tolerance=1e-16, max_steps=400)
    assert solved.all()
    np.testing.assert_allclose(points, np.arange(1, 5)[:, None] * np.ones(3), atol=1e-5)


def test_lbfgs_admits_when_it_runs_out_of_steps():
    _, solved = lbfgs.minimize(rosenbrock, np.zeros((4, 3)), tolerance=1e-16, max_steps=5)
    assert not solved.any()


def test_lbfgs_steps_back_from_an_overflow():
    def steep(points, _):
        return (np.exp(2000 * points) - 2e5 * points)[:, 0], 2000 * np.exp(2000 * points) - 2e5

    points, solved = lbfgs.minimize(steep, np.zeros((1, 1)), tolerance=1e-12, max_steps=200)
    assert solved.all()
    assert points[0, 0] == pytest.approx(np.log(100) / 2000)
