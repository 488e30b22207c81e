import itertools
import random

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch.utils.data import DataLoader, TensorDataset

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.models import inputs
from tests.fisher.architectures import Net
from tests.fisher.oracle import assert_both_sides, assert_matrix, mlp, normal, oracle

X = (3 * normal(11, 3)).round()
NET = mlp(3, 4, 3)
EXPECTED = oracle(NET, X, "categorical")
LABELLED = TensorDataset(X, torch.arange(11))


def read_only(array):
    array.flags.writeable = False
    return array


KINDS = {
    "tensor that needs gradients": lambda: X.clone().requires_grad_(),
    "float32": lambda: X.float(),
    "integers": lambda: X.numpy().astype(np.int16),
    "big-endian": lambda: X.numpy().astype(">f8"),
    "reversed view": lambda: X.numpy()[::-1],
    "read-only": lambda: read_only(X.numpy().copy()),
    "lists": lambda: X.tolist(),
    "frame": lambda: pd.DataFrame(X.numpy()).astype({0: "Int64", 1: "float32"}),
    "sparse": lambda: scipy.sparse.csr_array(X.numpy()),
    "tuple": lambda: (X.numpy(),),
    "dict with labels": lambda: {"input": X, "labels": ["a"] * 11},
    "loader": lambda: DataLoader(LABELLED, batch_size=4, shuffle=True),
    "loader of dicts": lambda: DataLoader([{"input": x, "labels": 0} for x in X], batch_size=3),
    "loader of tensors": lambda: DataLoader(X, batch_size=1),
    "generator": lambda: (batch for batch in X.split(5)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_x_gives_the_same_matrix(kind):
    assert_both_sides(NET, KINDS[kind](), "categorical", EXPECTED)


@pytest.fixture
def streaming(monkeypatch):
    monkeypatch.setattr(inputs, "_KEEP_BYTES", 0)
    monkeypatch.setattr(inputs, "_JOIN_INPUTS", 4)


def test_a_streamed_loader_leaves_every_generator_as_found(streaming):
    own = torch.Generator().manual_seed(5)
    loader = DataLoader(LABELLED, batch_size=2, shuffle=True, generator=own)

    def states():
        legacy = np.random.get_state()  # noqa: NPY002
        return (
            own.get_state().tolist(),
            torch.get_rng_state().tolist(),
            random.getstate(),
            legacy[1].tolist(),
        )

    before = states()
    assert inputs.Inputs(loader).streamed
    assert_both_sides(NET, loader, "categorical", EXPECTED)
    assert states() == before


def test_a_streamed_loader_that_changes_its_rows_is_refused(streaming):
    calls = itertools.count()
    loader = DataLoader(X, batch_size=4, collate_fn=lambda rows: torch.stack(rows) + next(calls))
    with pytest.raises(fs.FisherscopeError, match="different rows on two passes"):
        prepare(NET, loader, family="categorical").spectra()


def test_batches_may_differ_in_length():
    sequences = [normal(2, 3, 3), normal(3, 5, 3, seed=2), normal(1, 1, 3, seed=3)]
    expected = sum(len(batch) * oracle(NET, batch, "categorical") for batch in sequences) / 6
    assert_both_sides(NET, DataLoader(sequences, batch_size=None), "categorical", expected)


def test_arguments_without_rows_pass_through():
    model = Net(lambda m, x, scale, mode: m.net(x * scale) if mode == "on" else None, net=NET)
    found = prepare(model, {"x": X / 2, "scale": 2, "mode": "on"}, family="categorical")
    assert_matrix(found.fisher_matrices()[0], EXPECTED, 1e-12)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (X[:0], "empty"),
        (DataLoader([]), "empty"),
        (X.index_fill(0, torch.tensor([4]), torch.nan), "NaN in row 4"),
        (np.ma.masked_equal(X.numpy(), X[0, 0].item()), "NaN in row 0"),
        (X.index_fill(0, torch.tensor([4]), torch.inf), "infinite"),
        (X[:, :2], "cannot be multiplied"),
        ((X, X[:5]), r"lengths \[5, 11\]"),
        (3.0, "no axis"),
        (None, "failed on these inputs"),
        (["a", "b"], "real numbers"),
        ([[1.0], [1.0, 2.0]], "rectangular"),
        (X.numpy() * 1j, "real numbers"),
        (X * 1j, "real numbers"),
        (LABELLED, "DataLoader"),
    ],
)
def test_bad_inputs_are_named(bad, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        prepare(NET, bad, family="categorical").spectra()
