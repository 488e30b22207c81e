"""Derivatives of the δ-divergence."""

import math

import mpmath as mp
import numpy as np
import pytest
import torch
from torch import distributions as td

import fisherscope as fs
from tests.divergences import oracle

DELTAS = [-1, 0, 1e-9, 0.3, 1 - 1e-9, 1, 2.5]


def leaf(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("delta", DELTAS)
def test_first_and_second_derivatives_match_finite_differences(delta, log):
    arguments = leaf([[0.5, 0.3, 0.2], [0.2, 0.6, 2.0]]), leaf([0.5, 0.6, 0.2001])

    def divergence(p, q):
        return fs.divergence(p, q, delta, log=log)

    assert torch.autograd.gradcheck(divergence, arguments, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(divergence, arguments, fast_mode=True)


@pytest.mark.parametrize("delta", DELTAS)
def test_gradients_keep_their_digits_at_close_and_distant_pairs(delta):
    pairs = [(0.3, 0.3 + 1e-12), (1e-60, 0.5), (0.5, 1e-60), (1e-200, 3e-200)]
    p, q = leaf([a for a, _ in pairs]), leaf([b for _, b in pairs])
    found = torch.stack(torch.autograd.grad(fs.divergence(p, q, delta), (p, q)), 1)
    with mp.workdps(300):
        h = 1 + mp.mpf("1e-60")
        expected = [
            [
                float((oracle.share(a * h, b, delta) - oracle.share(a, b, delta)) / (a * h - a)),
                float((oracle.share(a, b * h, delta) - oracle.share(a, b, delta)) / (b * h - b)),
            ]
            for a, b in pairs
        ]
    np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("delta", "in_p", "in_q"),
    [
        (0.25, [-math.inf, 4 / 3, 4 / 3], [4, -math.inf, 4]),
        (1, [-math.inf, math.inf, 0], [1, -math.inf, 1]),
        (2, [-1, math.inf, 0], [0.5, -math.inf, 0.5]),
        (-1, [-math.inf, 0.5, 0.5], [math.inf, -1, 0]),
    ],
)
def test_gradients_at_zeros_are_the_one_sided_limits(delta, in_p, in_q):
    p, q = leaf([0, 0.5, 0]), leaf([0.5, 0, 0])
    found = torch.autograd.grad(fs.divergence(p, q, delta), (p, q))
    np.testing.assert_allclose(torch.stack(found), [in_p, in_q])


@pytest.mark.parametrize("delta", [1e-9, 0.5, 1, 2])
def test_masked_logits_and_one_hot_targets_have_finite_gradients(delta):
    logits, target = leaf([0.3, -0.2, -math.inf]), torch.tensor([1.0, 0, 0])
    by_logs = fs.divergence(target.log(), logits.log_softmax(0), delta, log=True)
    by_values = fs.divergence(target, logits.softmax(0), delta)
    q = 1 / (1 + math.exp(-0.5))
    slope = -(q ** (1 - delta)) * (1 - q) / delta
    for value in (by_logs, by_values):
        np.testing.assert_allclose(torch.autograd.grad(value, logits)[0], [slope, -slope, 0])


def test_works_under_torch_func():
    p = torch.tensor([0.2, 0.3, 0.5], dtype=torch.float64)
    hessian = torch.func.hessian(lambda q: fs.divergence(p, q, 0.3))(p)
    np.testing.assert_allclose(hessian, torch.diag(1 / p))


def covariance(entries):
    return entries.reshape(2, 2) @ entries.reshape(2, 2).T + torch.eye(2)


BUILDERS = {
    "normal": lambda v: td.Normal(v[:3], v[3:]),
    "gamma": lambda v: td.Gamma(v[:3] * torch.tensor([1, 10, 100]), v[3:]),
    "dirichlet": lambda v: td.Dirichlet(v),
    "poisson": lambda v: td.Poisson(v),
    "logits": lambda v: td.Categorical(logits=v),
    "success": lambda v: td.Bernoulli(v / 4),
    "success logit": lambda v: td.Bernoulli(logits=v - 1),
    "multivariate": lambda v: td.MultivariateNormal(v[:2], covariance(v[2:])),
}


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize(("delta", "step"), [(0, 0.6), (0.3, 0), (0.3, 1e-3), (1, 0.1), (1.2, 0.6)])
def test_closed_forms_are_differentiable(name, delta, step):
    start = np.array([1, 0.7, 1.3, 0.9, 1.6, 1.1])
    arguments = leaf(start), leaf(start + step * np.array([1, -0.2, 0.5, 0.8, -0.3, 0.1]))

    def divergence(a, b):
        return fs.divergence(BUILDERS[name](a), BUILDERS[name](b), delta)

    assert torch.autograd.gradcheck(divergence, arguments, fast_mode=True)
