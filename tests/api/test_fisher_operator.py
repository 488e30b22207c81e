import json
import pickle

import numpy as np
import pytest
import scipy.sparse.linalg
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import fisherscope as fs
from fisherscope.fisher.large import operator, products
from fisherscope.fisher.sources import module
from fisherscope.fisher.sources.autograd import plan
from fisherscope.models import inputs
from fisherscope.numerics import eigenpairs
from tests.fisher.architectures import ARCHITECTURES, Net
from tests.fisher.large import language
from tests.fisher.oracle import assert_matrix, mlp, normal, oracle, seeded
from tests.fisher.test_sources import TIMES, Decay

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(products, "_SMALL_BYTES", 0)


def assert_products(F, expected, tolerance=1e-10):
    vectors = normal(len(expected), 2)
    for _ in range(2):  # The second time from what was kept.
        assert_matrix(torch.from_numpy(F @ vectors.numpy()), expected @ vectors, tolerance)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_products_and_diagonal_are_those_of_the_definition(name):
    build, X, _ = ARCHITECTURES[name]
    model = seeded(build).double()
    F, expected = (
        fs.fisher_operator(model, X, family="categorical"),
        oracle(model, X, "categorical"),
    )
    assert_products(F, expected)
    assert_matrix(torch.from_numpy(F.diagonal())[None], expected.diagonal()[None], 1e-10)


@pytest.mark.parametrize("family", ["gaussian", "gaussian_logvar", "bernoulli", "poisson"])
def test_every_family_has_products(family):
    net, X = mlp(3, 5, 4), normal(9, 3)
    assert_products(fs.fisher_operator(net, X, family=family), oracle(net, X, family))


@pytest.mark.parametrize("classes", [3, 300])
@pytest.mark.parametrize("lead", [0, 30, 150])
def test_confident_float32_logits_lose_nothing(classes, lead):
    net, X = mlp(3, 2, classes).float(), normal(2, 3).float()
    net[2].bias.data[1] += lead
    net[2].requires_grad_(False)
    F = fs.fisher_operator(net, X, family="categorical")
    assert_products(F, oracle(net, X, "categorical"), 1e-4)


class Once(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.detach() * ctx.saved_tensors[0].cos()


@pytest.mark.parametrize(
    "forward",
    [
        lambda net, x: net.last(Once.apply(net.first(x)) + net.first(x)),
        lambda net, x: net.last(checkpoint(net.first, x, use_reentrant=False).tanh()),
        lambda net, x: net.last(net.first(x) if x.sum() > 0 else -net.first(x)),
    ],
    ids=["no second derivative", "gradient checkpointing", "a branch"],
)
def test_awkward_models_have_exact_products_that_training_leaves_alone(forward):
    net, X = Net(forward, first=mlp(3, 4), last=mlp(4, 3)), normal(7, 3)
    F, expected = fs.fisher_operator(net, X, family="categorical"), oracle(net, X, "categorical")
    for weight in net.parameters():
        weight.data.mul_(2)
    assert_products(F, expected)


def test_training_changes_neither_chosen_weights_nor_others_nor_statistics():
    net = seeded(
        lambda: nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))
    ).double()
    X = normal(9, 3)
    F, expected = (
        fs.fisher_operator(net, X, family="categorical", params="0"),
        oracle(net, X, "categorical")[:16, :16],
    )
    assert net.training
    assert all(weight.grad is None for weight in net.parameters())
    net(X).square().sum().backward()
    torch.optim.SGD(net.parameters(), lr=0.1).step()
    trained = {name: value.clone() for name, value in net.state_dict().items()}
    assert_products(F, expected)
    assert_products(pickle.loads(pickle.dumps(F)), expected)
    np.testing.assert_allclose(F.diagonal(), expected.diagonal(), rtol=1e-10)
    assert all(torch.equal(value, trained[name]) for name, value in net.state_dict().items())


@pytest.mark.parametrize("room", [0, 3000, 2**31])
def test_keeping_activations_changes_no_bit_of_a_stream(room, monkeypatch):
    net, X, vector = mlp(3, 5, 4).float(), normal(70, 3).float(), normal(44).numpy()
    monkeypatch.setattr(inputs, "_KEEP_BYTES", 0)
    monkeypatch.setattr(inputs, "_JOIN_INPUTS", 8)
    monkeypatch.setattr(module, "_TAPE_BYTES", 0)
    monkeypatch.setattr(products, "_TAPE_BYTES", room)
    F = fs.fisher_operator(net, DataLoader(X, batch_size=4), family="categorical")
    np.testing.assert_array_equal(F @ vector, F @ vector)
    assert_products(F, oracle(net, X, "categorical"), 1e-6)


def test_a_model_that_differentiates_itself_has_an_operator():
    shape = (-0.7 * TIMES).exp()
    jacobian = torch.stack([shape, -2 * TIMES * shape], dim=1)
    F = fs.fisher_operator(Decay(2.0, 0.7), TIMES)
    assert_products(F, jacobian.T @ jacobian / len(TIMES))


def test_scipy_takes_it_as_it_is():
    net, X = mlp(3, 5, 4), normal(30, 3)
    F, dense = (
        fs.fisher_operator(net, X, family="categorical"),
        oracle(net, X, "categorical").numpy(),
    )
    values = scipy.sparse.linalg.eigsh(F, 3, v0=np.ones(44))[0]
    np.testing.assert_allclose(values, np.linalg.eigvalsh(dense)[-3:], rtol=1e-9)
    damped, b = F + scipy.sparse.linalg.aslinearoperator(np.eye(44)), np.arange(44)
    solved = scipy.sparse.linalg.cg(damped, b, rtol=1e-12)[0]
    np.testing.assert_allclose(solved, np.linalg.solve(dense + np.eye(44), b), rtol=1e-8)
    for vector in (b, 1j * b, 1e-200 * b, 0 * b, b[::-1], b[:, None]):
        np.testing.assert_allclose(F.T @ vector, dense @ vector, atol=1e-10 * abs(vector).max())
    with pytest.raises(fs.FisherscopeError, match="NaN"):
        F @ (np.nan * b)


def assert_leading(F, dense, count, tolerance):
    top, values = F.eigenpairs(count), np.linalg.eigvalsh(dense)[::-1]
    assert top.kind == "exact"
    np.testing.assert_allclose(top.values, values[:count], atol=tolerance * values[0])
    np.testing.assert_allclose(top.vectors.T @ top.vectors, np.eye(count), atol=tolerance)
    residuals = np.linalg.norm(dense @ top.vectors - top.vectors * top.values, axis=0)
    np.testing.assert_allclose(top.residuals, residuals, atol=tolerance * values[0])
    assert (residuals <= tolerance**0.5 * values[0]).all()
    return top


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-6)])
@pytest.mark.parametrize(("count", "rows"), [(1, 40), (10, 40), (10, 2), (131, 40)])
def test_eigenpairs_are_the_leading_ones_with_true_residuals(count, rows, dtype, tolerance):
    net, X = mlp(6, 12, 3, 2).to(dtype), normal(rows, 6).to(dtype)
    F = fs.fisher_operator(net, X, family="categorical")
    assert_leading(F, oracle(net, X, "categorical").numpy(), count, tolerance)


def test_an_eigenvalue_is_found_as_often_as_it_occurs_even_through_restarts(monkeypatch):
    monkeypatch.setattr(eigenpairs, "_MOST_VECTORS", 0)
    X = normal(200, 60)
    F = fs.fisher_operator(nn.Linear(60, 4, bias=False).double(), X, family="gaussian")
    top = assert_leading(F, np.kron(np.eye(4), X.T @ X / 200), 6, 1e-12)
    assert "weight (100%)" in str(top)
    assert json.loads(top.to_json())["d"] == 240
    assert len(top.plot().axes) == 2
    with pytest.raises(fs.FisherscopeError, match="exceeds the 240 parameters"):
        F.eigenpairs(241)


def test_a_language_model_is_exact_over_its_whole_vocabulary(monkeypatch):
    monkeypatch.setattr(plan, "_COLUMN_ENTRIES", 0)
    F = fs.fisher_operator(language.model(), language.texts(), params=language.PARAMS)
    expected = language.fisher()
    assert (F.observations, F.warnings) == (59, ())
    assert_products(F, expected, 1e-5)
    np.testing.assert_allclose(F.diagonal(), expected.diagonal(), rtol=1e-4)
    monkeypatch.setattr(operator, "_MOST_OPERATIONS", 1)
    with pytest.raises(fs.FisherscopeError, match="432 products"):
        F.diagonal()
