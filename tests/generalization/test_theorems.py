"""Zhu and Rohwer's theorems, on random posteriors."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fisherscope as fs
from fisherscope.api.prepare import prepare

deltas = st.sampled_from([0, 1, 1e-9, 1 - 1e-9]) | st.floats(-2, 3)
generators = st.integers(0, 2**32).map(np.random.default_rng)


def random_ensemble(random, *, normalised=True):
    draws, inputs, outcomes = random.integers([2, 1, 2], [7, 4, 6])
    members = random.dirichlet(np.full(outcomes, 2.0), (draws, inputs))
    if not normalised:
        members = members * random.lognormal(size=(draws, inputs, 1))
    weights = random.dirichlet(np.ones(draws))
    return members, weights, fs.Ensemble(members, draw_axis=0, weights=weights)


def mean_divergence(members, weights, q, delta):
    """Equation 6, straight from its definition."""
    return weights @ fs.divergence(members, q, delta)


@given(generators, st.integers(-128, 192).map(lambda k: k / 64))
def test_duality_and_positivity_of_equation_2(random, delta):
    p, q = random.gamma(1, size=(2, 6))
    assert fs.divergence(p, q, delta) == pytest.approx(fs.divergence(q, p, 1 - delta), rel=1e-11)
    assert fs.divergence(p, q, delta) > 0
    assert fs.divergence(p, p, delta) == 0


@given(generators, deltas)
def test_theorem_6_splits_the_error_of_any_measure(random, delta):
    members, weights, posterior = random_ensemble(random, normalised=False)
    q, best = random.gamma(2, size=members.shape[1:]), fs.delta_estimate(posterior, delta).measure
    parts = fs.generalization_error(posterior, q, delta, normalized=False).per_input
    np.testing.assert_allclose(parts.total, mean_divergence(members, weights, q, delta), 1e-10)
    np.testing.assert_allclose(parts.irreducible, mean_divergence(members, weights, best, delta))
    np.testing.assert_allclose(parts.excess, fs.divergence(best, q, delta), 1e-10)


@given(generators, deltas, st.booleans())
def test_the_split_about_the_best_distribution(random, delta, normalised):
    members, weights, posterior = random_ensemble(random, normalised=normalised)
    q = random.dirichlet(np.full(members.shape[2], 2.0), members.shape[1])
    estimate = fs.delta_estimate(posterior, delta)
    error = fs.generalization_error(posterior, q, delta)
    assert error.total == error.irreducible + error.excess
    assert error.total == pytest.approx(mean_divergence(members, weights, q, delta).mean(), 1e-10)
    excess = estimate.mass**delta * fs.divergence(estimate.distribution, q, delta)
    np.testing.assert_allclose(error.per_input.excess, excess, 1e-10)
    assert fs.generalization_error(posterior, estimate.distribution, delta).excess < 1e-25


@given(generators, deltas, st.sampled_from([1e-4, 1e-2, 1]))
def test_no_perturbed_estimate_beats_theorems_3_and_7(random, delta, size):
    members, weights, posterior = random_ensemble(random)
    estimate = fs.delta_estimate(posterior, delta)
    measure = estimate.measure * np.exp(size * random.normal(size=members.shape[1:]))
    distribution = measure / measure.sum(-1, keepdims=True)
    for best, other in ((estimate.measure, measure), (estimate.distribution, distribution)):
        errors = [mean_divergence(members, weights, q, delta).sum() for q in (best, other)]
        assert errors[0] < errors[1]


@given(generators, st.sampled_from([-1, 0, 0.2, 0.5, 1, 2]))
def test_the_estimate_is_the_mean_in_delta_coordinates(random, delta):
    members, weights, posterior = random_ensemble(random)
    mean = np.tensordot(weights, fs.delta_coordinates(members, delta), 1)
    expected = fs.delta_coordinates(mean, delta, inverse=True)
    np.testing.assert_allclose(fs.delta_estimate(posterior, delta).measure, expected, 1e-12)


@given(generators)
def test_the_posterior_marginal_is_the_1_estimate_of_example_3(random):
    members, weights, posterior = random_ensemble(random)
    estimate = fs.delta_estimate(posterior, 1)
    np.testing.assert_allclose(estimate.distribution, np.tensordot(weights, members, 1), 1e-13)
    np.testing.assert_allclose(estimate.mass, 1, 1e-14)


@given(generators, deltas)
def test_theorem_4_splits_the_error_inside_a_flat_family(random, delta):
    # Measures that tie outcomes are δ-flat, so the estimate is tied and Pythagoras holds.
    groups = [0, 0, 1, 2, 2, 2]
    members, weights = random.gamma(2, size=(5, 3))[:, groups], random.dirichlet(np.ones(5))
    best = fs.delta_estimate(fs.Ensemble(members, draw_axis=0, weights=weights), delta).measure
    q = random.gamma(2, size=3)[groups]
    np.testing.assert_allclose(best, best[[0, 0, 2, 3, 3, 3]], rtol=1e-14)
    errors = [mean_divergence(members, weights, x, delta) for x in (q, best)]
    assert errors[0] == pytest.approx(errors[1] + fs.divergence(best, q, delta), rel=1e-10)


@given(generators, deltas)
def test_theorem_8_the_projection_is_the_best_member(random, delta):
    members, weights, posterior = random_ensemble(random)
    groups = random.integers(2, size=members.shape[2])
    found = fs.project(posterior, "tied", delta=delta, groups=groups)
    own = mean_divergence(members, weights, found.distribution, delta).mean()
    assert found.total == pytest.approx(own, rel=1e-10)
    for size in (1e-3, 1):
        other = found.distribution * np.exp(size * random.normal(size=2))[groups]
        other /= other.sum(-1, keepdims=True)
        assert mean_divergence(members, weights, other, delta).mean() >= own * (1 - 1e-12)


@pytest.mark.parametrize("delta", [0, 0.3, 0.5, 1, 1.5])
def test_theorem_1_the_delta_estimate_is_the_best_rule(delta):
    prior = fs.posteriors.Dirichlet(np.random.default_rng(0).uniform(0.5, 3, 3))
    rules = {str(other): other for other in (0, 0.3, 0.5, 1, 1.5)}
    rules["maximum likelihood"] = lambda counts: counts / counts.sum()
    result = fs.risk(rules, prior, n=[1, 8], delta=delta)
    best = result.value.pop(str(delta))
    np.testing.assert_allclose(best, result.optimal.value, rtol=1e-13)
    assert all((value > best * (1 + 1e-7)).all() for value in result.value.values())


@pytest.mark.parametrize("delta", [0, 0.3, 1, 2])
def test_equation_5_the_second_order_term_is_the_engines_fisher_matrix(delta):
    random = np.random.default_rng(0)
    X, theta = torch.tensor(random.normal(size=(7, 3))), torch.tensor(random.normal(size=20))

    def logits(theta, x):
        return torch.tanh(x @ theta[:12].view(3, 4)) @ theta[12:].view(4, 2)

    def divergence(other):
        p, q = (logits(at, X).log_softmax(-1) for at in (theta, other))
        return fs.divergence(p, q, delta, log=True).mean()

    engine = prepare(fs.FunctionModel(logits, theta), X, family="categorical")
    fisher = engine.fisher_matrices()[0]
    np.testing.assert_allclose(
        torch.autograd.functional.hessian(divergence, theta), fisher, atol=1e-13
    )
    step = 1e-6 * torch.tensor(random.normal(size=20))
    assert float(divergence(theta + step)) == pytest.approx(
        float(step @ fisher @ step) / 2, 1e-4, 0
    )
