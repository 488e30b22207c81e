import numpy as np
import pytest
import torch

import fisherscope as fs
from fisherscope.fisher.large.cholesky import factored
from tests.fisher.oracle import dimension, mlp, normal, oracle


@pytest.mark.parametrize("start", [0, 1, 77, 149, 151, 240])
def test_the_factors_give_the_determinant_and_the_count_and_leave_the_matrix(start):
    values = torch.logspace(-3, 5, 399, dtype=torch.float64)[start : start + 150] / 7.2
    turn = torch.linalg.qr(normal(150, 150))[0]
    lower = (turn * values @ turn.T).tril()
    before = lower.clone()
    found = factored(lower, 7, torch.zeros(1), count=True)
    assert found.value == pytest.approx(float((7 * values).log1p().sum()), rel=1e-12)
    assert found.resolved == int((7 * values >= 1).sum())
    assert torch.equal(lower.tril(), before)


@pytest.mark.parametrize("n", [10, 1e4, [1e3, 1e6]])
@pytest.mark.parametrize("inputs", [8, 60])
def test_the_value_alone_is_exact_on_either_side(inputs, n):
    net, X = mlp(4, 7, 3), normal(inputs, 4)
    result = fs.effective_dimension(net, X, n=n, family="categorical", spectrum=False)
    fisher = oracle(net, X, "categorical")
    values = torch.linalg.eigvalsh(fisher * len(fisher) / fisher.trace()).numpy()
    assert (result.kind, result.resolved_is_bound) == ("exact", False)
    assert "Cholesky" in result.engine
    exact = np.vectorize(lambda size: dimension(fisher, size))(n)
    np.testing.assert_allclose([result.lower, result.value, result.upper], [exact] * 3, rtol=1e-9)
    counts = (np.multiply.outer(result.kappa, values) >= 1).sum(axis=-1)
    np.testing.assert_array_equal(result.resolved, counts)
    bounds = result.spectrum.effective_dimension(1e5)
    assert bounds.lower < dimension(fisher, 1e5) < bounds.upper
    result.plot()


@pytest.mark.parametrize("n", [1e11, 1e20])
def test_eigenvalues_take_over_where_the_noise_floor_could_matter(n):
    net, X = mlp(4, 7, 3).float(), normal(60, 4)
    alone, whole = (
        fs.effective_dimension(net, X, n=n, family="categorical", spectrum=on)
        for on in (False, True)
    )
    assert alone.to_json() == whole.to_json()


def test_a_matrix_of_zeros_and_a_switch_that_is_text_are_refused():
    options = {"n": 100, "family": "gaussian"}
    net = torch.nn.Linear(2, 1, bias=False)
    with pytest.raises(fs.FisherscopeError, match="Fisher matrix is zero"):
        fs.effective_dimension(net, torch.zeros(3, 2), spectrum=False, **options)
    with pytest.raises(fs.FisherscopeError, match="True or False"):
        fs.effective_dimension(net, torch.ones(3, 2), spectrum="no", **options)
