"""Rank, null directions and standard errors from J, against closed forms and mpmath."""

import mpmath
import numpy as np
import pytest
import torch

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.fisher.exact import triangle
from fisherscope.fisher.exact.factor import Factor
from fisherscope.fisher.exact.triangle import jacobian_rows


def test_standard_errors_survive_a_condition_number_whose_square_would_not():
    J = np.vander(np.linspace(100, 101, 30), 5) * [1e-150, 1, 1e150, 1, 1e-9]
    with mpmath.workdps(700):
        exact = (mpmath.matrix(J).T * mpmath.matrix(J)) ** -1
        expected = [float(mpmath.sqrt(exact[i, i])) for i in range(5)]
    np.testing.assert_allclose(Factor.of(J).standard_errors(), expected, rtol=1e-4)


@pytest.mark.parametrize("rows", [3, 6, 20])
def test_a_prior_adds_its_precision(rows):
    J, prior = np.random.default_rng(0).normal(size=(rows, 6)), np.array([0, 1, 2, 3, 0, 5.0])
    factor, precision = Factor.of(J, prior_precision=prior), J.T @ J + np.diag(prior)
    np.testing.assert_allclose(factor.root @ factor.root.T, np.linalg.inv(precision), atol=1e-12)
    assert factor.log_det == pytest.approx(np.linalg.slogdet(precision)[1])


@pytest.mark.parametrize("rows", [4, 50])
def test_only_what_moves_along_a_null_direction_is_free(rows):
    a, b, c = np.random.default_rng(0).normal(size=(3, rows))
    factor = Factor.of(np.column_stack([a, 1e9 * b, c, a - 1e-6 * b, 0 * a]))
    assert factor.rank == 3
    assert factor.free.tolist() == [True, True, False, True, True]
    assert factor.idle.tolist() == [False] * 4 + [True]
    reduced = np.column_stack([a, b, c])
    expected = np.sqrt(np.diag(np.linalg.inv(reduced.T @ reduced)))
    errors = factor.standard_errors(np.array([[1.0, 0, 0, 1, 0], [0, 0, 1, 0, 0], [1, 0, 0, 0, 0]]))
    np.testing.assert_allclose(errors, [expected[0], expected[2], np.inf])


def test_null_directions_are_sparse_and_keep_the_early_columns():
    a, b, c = np.random.default_rng(0).normal(size=(3, 9))
    factor = Factor.of(np.column_stack([a, b, 3 * a, c, b - 2 * c]))
    assert factor.basis.tolist() == [0, 1, 3]
    expected = [[-3, 0, 1, 0, 0], [0, -1, 0, 2, 1]]
    np.testing.assert_allclose(factor.free_directions(), expected, atol=1e-12)


def test_a_column_of_errors_is_idle_and_costs_the_others_nothing():
    a, b, c = np.random.default_rng(0).normal(size=(3, 25))
    J = np.column_stack([a, a + 1e-8 * b, 1e-7 * c])
    assert Factor.of(J).rank == 3
    assert Factor.of(J, [0, 0, 5e-7]).free.tolist() == [False, False, True]
    assert Factor.of(J, [1e-7, 1e-7, 0]).free.tolist() == [True, True, False]


def test_nothing_is_determined_by_zeros():
    factor = Factor.of(np.zeros((4, 2)))
    assert factor.rank == 0
    assert np.isinf(factor.standard_errors()).all()
    np.testing.assert_array_equal(factor.free_directions(), np.eye(2))


@pytest.mark.parametrize("inputs", [2, 40])
def test_streamed_and_weighted_rows_give_the_sum_over_observations(inputs, monkeypatch):
    monkeypatch.setattr(triangle, "_DENSE_ENTRIES", 50)
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(inputs, 3)), rng.uniform(1, 2, (inputs, 2))
    source = prepare(torch.nn.Linear(3, 2, bias=False).double(), X, family="gaussian").source
    J = np.einsum("nk,kl,ni->nkli", weights, np.eye(2), X).reshape(-1, 6)
    matrix = jacobian_rows(source, weights=weights).matrix
    assert len(matrix) == min(6, 2 * inputs)
    np.testing.assert_allclose(matrix.T @ matrix, J.T @ J, atol=1e-12)


def test_rounding_in_float32_is_not_rank():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Linear(4, 30), torch.nn.Linear(30, 3))
        X = torch.randn(200, 4)
    assert jacobian_rows(prepare(net, X, family="categorical").source).factor().rank == 10


def test_a_derivative_that_cancels_to_rounding_is_idle():
    def f(theta, x):
        return theta[0] * x + (theta[1] * x).sin() ** 2 + (theta[1] * x).cos().square().exp().log()

    model = fs.FunctionModel(f, [1.0, 0.7])
    factor = jacobian_rows(prepare(model, np.linspace(0, 3, 50), family="gaussian").source).factor()
    assert factor.idle.tolist() == [False, True]


def test_a_slope_on_unix_times_has_its_closed_form():
    t = 1.7e9 + 60 * np.arange(80.0)
    line = fs.FunctionModel(lambda theta, t: theta[0] + theta[1] * t, [1.0, 1e-4])
    errors = jacobian_rows(prepare(line, t, family="gaussian").source).factor().standard_errors()
    assert errors[1] == pytest.approx(((t - t.mean()) ** 2).sum() ** -0.5, rel=1e-8)
