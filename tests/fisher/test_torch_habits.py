"""torch as people use it: its layouts, its global switches, and threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize, rnn
from torch.utils.data import DataLoader, TensorDataset

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.models.isolation import exact_kernels
from tests.fisher.architectures import Net
from tests.fisher.oracle import assert_matrix, mlp, normal, oracle, seeded

X, IMAGES = normal(30, 4), normal(6, 2, 5, 4)


def matrix(model, X, family="categorical"):
    return prepare(model, X, family=family).fisher_matrices()[0]


def convolutional(forward):
    return seeded(lambda: Net(forward, a=nn.Conv2d(2, 3, 1), b=nn.Linear(4, 4)).double())


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.a(x),
        lambda m, x: functional.interpolate(m.a(x), scale_factor=2.0, mode="bilinear"),
        lambda m, x: m.b.bias[0] * m.a(x).relu() + 1,
        lambda m, x: m.a(x).log_softmax(dim=1),
        lambda m, x: m.a(x).flatten(2),
        lambda m, x: m.a(x).tanh().mean(dim=2),
        lambda m, x: m.a(x[:, :, :1]).squeeze(2),
        lambda m, x: m.b(x[:, 0]).permute(0, 2, 1),
    ],
)
def test_a_convolutions_channels_are_its_classes(forward):
    model = convolutional(forward)
    expected = oracle(model, IMAGES, "categorical", call=lambda m, x: m(x).movedim(1, -1))
    engine = prepare(model, IMAGES, family="categorical")
    assert_matrix(engine.fisher_matrices()[0], expected, 1e-10)
    assert_matrix(engine.fisher_matrices(engine.current()[None])[0], expected, 1e-10)
    assert any("axis 1" in warning for warning in engine.source.warnings)


@pytest.mark.parametrize(
    ("forward", "doubted"),
    [
        (lambda m, x: m.a(x).movedim(1, -1), False),
        (lambda m, x: m.a(x).flatten(2).mT, False),
        (lambda m, x: m.b(m.a(x)), False),
        (lambda m, x: m.b(m.a(x)).mean(dim=2), False),
        (lambda m, x: torch.stack([m.a(x), -m.a(x)], dim=-1), False),
        (lambda m, x: m.b(x).mT, True),
        (lambda m, x: m.b(x).flatten(1).reshape(-1, 5, 2, 4), True),
    ],
)
def test_a_doubt_about_the_axis_of_classes_is_named(forward, doubted):
    model = convolutional(forward)
    engine = prepare(model, IMAGES, family="categorical")
    assert_matrix(engine.fisher_matrices()[0], oracle(model, IMAGES, "categorical"), 1e-10)
    assert any("axis" in warning for warning in engine.source.warnings) == doubted


def test_an_ensemble_and_its_projection_read_channels_as_classes():
    members = [seeded(lambda: nn.Conv2d(2, 3, 1).double(), seed) for seed in range(3)]
    members[1].requires_grad_(False)
    ensemble = fs.Ensemble.from_models(members[:2], IMAGES, family="categorical")
    mean = sum(member(IMAGES).detach().softmax(dim=1) for member in members[:2]) / 2
    estimate = fs.delta_estimate(ensemble, 1)
    torch.testing.assert_close(estimate.distribution, mean.movedim(1, -1))
    assert any("axis 1" in warning for warning in estimate.warnings)
    alone = fs.Ensemble.from_models(members[:1], IMAGES, family="categorical")
    fitted = fs.project(alone, members[2], IMAGES, delta=1, family="categorical").model
    logs = [model(IMAGES).log_softmax(dim=1) for model in (fitted, members[0])]
    torch.testing.assert_close(*logs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("loader", [False, True])
def test_packed_sequences_may_rely_on_being_sorted(loader):
    def forward(m, x, lengths):
        return m.head(m.gru(rnn.pack_padded_sequence(x, lengths, batch_first=True))[1][0])

    model = seeded(lambda: Net(forward, gru=nn.GRU(4, 3), head=nn.Linear(3, 3)).double())
    lengths = [5, 4, 2, 1, 5, 3, 3, 1] if loader else [5, 5, 4, 3, 3, 2, 1, 1]
    inputs = (normal(8, 5, 4), torch.tensor(lengths))
    batches = DataLoader(
        TensorDataset(*inputs),
        4,
        collate_fn=lambda rows: [tuple(torch.utils.data.default_collate(rows))],
    )
    found = matrix(model, batches if loader else inputs)
    assert_matrix(found, oracle(model, inputs, "categorical"), 1e-10)


def test_autocast_and_casts_inside_the_model_are_set_aside():
    def mixed(m, x):
        with torch.autocast("cpu", torch.bfloat16):
            return m.net(x).float()

    net = mlp(4, 6, 3).float()
    assert_matrix(matrix(Net(mixed, net=net), X), oracle(net, X, "categorical"), 1e-5)
    half = Net(lambda m, x: m.net(x.bfloat16()), net=net.bfloat16())
    assert_matrix(matrix(half, X), oracle(net, X, "categorical"), 1e-5)


def test_cached_parametrizations_are_neither_used_nor_filled():
    model = mlp(4, 3)
    parametrizations.weight_norm(model[0])
    expected = oracle(model, X, "categorical", duplicate=False)
    with parametrize.cached():
        weight = model[0].weight
        assert_matrix(matrix(model, X), expected, 1e-10)
        assert model[0].weight is weight


def test_an_inherited_precision_is_not_pinned():
    kernels = torch.backends.mkldnn.matmul, torch.backends.cuda.matmul
    try:
        torch.backends.fp32_precision = "tf32"
        with exact_kernels(mlp(4, 3), torch.device("cuda"), torch.float32):
            assert [kernel.fp32_precision for kernel in kernels] == ["ieee"] * 2
            assert not torch.backends.cudnn.enabled
        torch.backends.fp32_precision = "ieee"
        assert [kernel.fp32_precision for kernel in kernels] == ["ieee"] * 2
    finally:
        torch.backends.fp32_precision = "none"


def test_a_model_may_set_cudnns_flags_on_a_gpu():
    with exact_kernels(mlp(4, 3), torch.device("cuda"), torch.float32):
        # This is what cudnn.flags() reads first, and it raises if the precisions are mixed.
        assert torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.enabled


def test_a_model_runs_under_the_default_dtype_that_it_was_measured_with():
    model = Net(lambda m, x: m.net(x) @ torch.eye(3), net=mlp(4, 3))
    torch.set_default_dtype(torch.float64)
    try:
        engine, expected = prepare(model, X, family="gaussian"), oracle(model, X, "gaussian")
    finally:
        torch.set_default_dtype(torch.float32)
    assert not engine.source.model.widened
    assert_matrix(engine.fisher_matrices()[0], expected, 1e-10)
    assert torch.get_default_dtype() == torch.float32


def test_threads_that_share_a_model_each_get_their_own_result():
    model, loader = mlp(4, 4, 2), DataLoader(TensorDataset(X), 8, shuffle=True)
    options = [{"domain": fs.Ball(0.3), "budget": 32}, {}, {"params": "2"}] * 4
    state = torch.get_rng_state()

    def measure(more):
        return fs.effective_dimension(model, loader, n=1e4, family="categorical", **more).value

    expected = list(map(measure, options[:3])) * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(measure, options)) == pytest.approx(expected, rel=1e-9)
    assert torch.equal(torch.get_rng_state(), state)
