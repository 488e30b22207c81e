"""Odd inputs, thrown at every way of asking for an effective dimension."""

import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import fisherscope as fs
from tests.fisher.oracle import dimension, mlp, oracle

OPTIONS = {"n": 100, "family": "categorical"}
VERBS = {
    "effective_dimension": lambda net, X: fs.effective_dimension(net, X, **OPTIONS),
    "fisher_spectrum": lambda net, X: fs.fisher_spectrum(
        net, X, layers=True, **OPTIONS
    ).effective_dimension(100),
    "compare": lambda net, X: fs.compare({"a": net, "b": net}, X, **OPTIONS)["b"],
    "Tracker": lambda net, X: fs.Tracker(net, X, **OPTIONS).results[0],
    "bounds": lambda net, X: fs.effective_dimension(net, X, max_rank=2, **OPTIONS),
}
CONTAINERS = {
    "array": lambda array: array,
    "reversed": lambda array: array[::-1],
    "by columns": np.asfortranarray,
    "list": np.ndarray.tolist,
    "tuple": lambda array: (array,),
    "dict": lambda array: {"input": array, "labels": array},
    "tensor": torch.tensor,
    "frame": pd.DataFrame,
    "sparse": scipy.sparse.csr_array,
    "loader": lambda array: DataLoader(torch.tensor(array), batch_size=2, shuffle=True),
}
SHAPES = [(6, 3)] * 6 + [(1, 3), (4, 2, 3), (0, 3), (6, 0), (6, 2), (3,), ()]
DTYPES = ["f8", "f8", "f4", "f2", ">f8", "i1", "u8", "?", "c16", "O", "U8", "M8[s]"]
ODD = st.sampled_from([None, -1, 0, 5, 1e400, np.nan, "x", [], [[100]], [100, 1e6], {}, True, 1j])


@settings(max_examples=100)
@given(
    verb=st.sampled_from(sorted(VERBS)),
    container=st.sampled_from(sorted(CONTAINERS)),
    shape=st.sampled_from(SHAPES),
    dtype=st.sampled_from(DTYPES),
    entry=st.sampled_from([1, 1, 1, 1e4, 1e-30, np.nan, np.inf]),
)
def test_odd_inputs_give_the_oracles_value_or_a_clear_error(verb, container, shape, dtype, entry):
    values = np.random.default_rng(0).normal(0, 2, shape)
    values.flat[:1] = entry
    try:
        with np.errstate(all="ignore"):
            array = values.astype(dtype)
        X = CONTAINERS[container](array)
    except (TypeError, ValueError, IndexError):  # The container cannot hold this array.
        return
    net = mlp(3, 4, 3).double().train()
    weights, bytes_before = copy.deepcopy(net.state_dict()), array.tobytes()
    state = torch.get_rng_state()
    try:
        result = VERBS[verb](net, X)
    except fs.FisherscopeError:
        assert not (shape == (6, 3) and dtype in DTYPES[:7] and entry == 1)
    else:
        rows = torch.tensor(array.astype(float))
        exact = dimension(oracle(net, rows, "categorical"), 100)
        assert result.lower * (1 - 1e-9) <= exact <= result.upper * (1 + 1e-9)
    assert net.training
    assert array.tobytes() == bytes_before
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(net.state_dict(), weights, rtol=0, atol=0)


def test_eight_bit_floats_are_read_and_tensors_without_values_are_refused():
    net, X = mlp(3, 4, 3).double(), torch.arange(-6.0, 6).view(4, 3)
    result = fs.effective_dimension(net, X.to(torch.float8_e4m3fn), **OPTIONS)
    assert result.value == pytest.approx(dimension(oracle(net, X, "categorical"), 100))
    with pytest.raises(fs.FisherscopeError, match="meta"):
        fs.effective_dimension(net, X.to("meta"), **OPTIONS)


@pytest.fixture(scope="module")
def spectrum():
    X = torch.tensor([[1.0, 0.0], [0.0, 1.0]])
    return fs.fisher_spectrum(mlp(2, 1), X, family="gaussian", layers=True)


@given(method=st.sampled_from(["effective_dimension", "layers"]), n=ODD, scale=ODD, gamma=ODD)
def test_a_spectrum_reads_odd_arguments_or_refuses_them(spectrum, method, n, scale, gamma):
    for options in ({"n": n}, {"n": 100, "scale": scale}, {"n": 100, "gamma": gamma}):
        try:
            result = getattr(spectrum, method)(**options)
        except fs.FisherscopeError:
            continue
        # F has the eigenvalues 3/2 and 1/2, and d = 3.
        kappa = np.asarray(options["n"]) / (2 * np.pi)
        expected = (np.log1p(2.25 * kappa) + np.log1p(0.75 * kappa)) / np.log(kappa)
        found = result.whole if method == "layers" else result
        np.testing.assert_allclose(found.value, expected, rtol=1e-9)


@given(theta=ODD)
def test_a_function_model_holds_odd_parameters_or_refuses_them(theta):
    try:
        model = fs.FunctionModel(lambda theta: theta, theta)
    except fs.FisherscopeError:
        return
    np.testing.assert_array_equal(model.theta.detach(), np.atleast_1d(theta))
