"""Numerical traps, and models that have no right answer."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.execution import memory
from fisherscope.fisher.passes import Passes
from tests.fisher.architectures import Net
from tests.fisher.oracle import assert_matrix, dimension, mlp, normal, oracle, seeded

X = normal(40, 4)


def measured(model, X=X, n=1e4, family="categorical", **options):
    return fs.effective_dimension(model, X, n=n, family=family, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_rounding_noise_is_not_counted_as_dimensions(dtype):
    net = mlp(4, 30, 3, activation=nn.Identity).to(dtype)
    result = measured(net, normal(300, 4), n=1e9)
    assert result.value == pytest.approx(
        dimension(oracle(net, normal(300, 4), "categorical"), 1e9), rel=1e-5
    )
    assert (result.d, result.resolved, net[0].weight.dtype) == (243, 10, dtype)


def test_a_warning_says_when_the_noise_floor_could_matter():
    net = mlp(4, 30, 3, activation=nn.Identity).float()
    assert any("noise" in warning for warning in measured(net, n=1e15).warnings)
    assert not any("noise" in warning for warning in measured(net, n=100).warnings)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("gain", "gap"), [(50, 0), (1, 17), (1, 250)])
def test_a_confident_classifier(dtype, gain, gap):
    net = mlp(4, 6, 3).to(dtype)
    with torch.no_grad():
        net[2].weight *= gain
        net[2].bias[1] += gap
    expected = dimension(oracle(net, X, "categorical"), 1e4)
    assert measured(net).value == pytest.approx(
        expected, rel=1e-4 if dtype == torch.float32 else 1e-9
    )


def test_confident_float32_probabilities_agree_with_their_logits():
    net = mlp(4, 6, 3).float()
    with torch.no_grad():
        net[2].bias[1] += 20
    expected = dimension(oracle(net, X, "categorical"), 1e4)
    found = measured(nn.Sequential(net, nn.Softmax(-1)), family="probabilities")
    assert found.value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("domain", [None, fs.Box(-1, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_weights_that_affect_nothing_are_an_error(dtype, width, domain, seed):
    shift = seeded(lambda: nn.Linear(width, 1, bias=False), seed)
    model = Net(lambda m, x: x + m.shift(x[:, :width]), shift=shift).to(dtype)
    with pytest.raises(fs.FisherscopeError, match="Fisher matrix is zero"):
        measured(
            model, normal(12, 4, seed=seed), domain=domain, **({"budget": 64} if domain else {})
        )


def test_labels_play_no_part():
    net = mlp(4, 5, 3)
    loaders = (
        DataLoader(TensorDataset(X, normal(40, seed=seed)), batch_size=16) for seed in (1, 2)
    )
    assert len({measured(net, loader).value for loader in loaders}) == 1


def test_information_adds_over_independent_outputs():
    def fisher(copies):
        model = fs.FunctionModel(lambda theta, x: (x @ theta)[:, None].expand(-1, copies), X[0])
        return prepare(model, X, family="gaussian").fisher_matrices()[0]

    assert_matrix(fisher(1), X.T @ X / 40, 1e-14)
    assert_matrix(fisher(2), 2 * X.T @ X / 40, 1e-14)


@pytest.mark.parametrize("family", ["gaussian", "categorical"])
def test_fifty_thousand_outputs_are_streamed(family):
    features, theta = normal(50_000, 4), X[0] / 4
    model = fs.FunctionModel(lambda theta, x: (x * theta) @ features.T, theta)
    expected = 0
    for x in X[:6]:
        jacobian = features * x
        p = (jacobian @ theta).softmax(0) if family == "categorical" else torch.ones(50_000)
        centred = jacobian - (p @ jacobian if family == "categorical" else 0)
        expected = expected + (centred.T * p) @ centred / 6
    assert_matrix(prepare(model, X[:6], family=family).fisher_matrices()[0], expected, 1e-11)


def test_unused_parameters_count_and_are_named():
    model = Net(
        lambda m, x: m.used(x),
        used=nn.Linear(4, 3),
        spare=nn.Linear(2, 1),
        frozen=nn.Linear(5, 5).requires_grad_(False),
    )
    result = measured(model)
    assert result.d == 15 + 3
    assert any("spare.weight, spare.bias." in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("last", "family"),
    [(nn.Softmax(-1), "categorical"), (nn.Sigmoid(), "bernoulli"), (nn.Softplus(), "poisson")],
)
def test_outputs_that_are_already_linked_get_one_warning(last, family):
    for model, count in ((mlp(4, 3), 0), (mlp(4, 3).append(last), 1)):
        assert sum("look like" in text for text in measured(model, family=family).warnings) == count


def test_an_impossible_outcome_gets_a_warning():
    model = fs.FunctionModel(
        lambda t: torch.stack([t[0] ** 2, t[1], 1 - t[0] ** 2 - t[1]]), [0, 0.5]
    )
    assert any(
        "exactly 0" in text for text in measured(model, None, family="probabilities").warnings
    )


@pytest.mark.parametrize(
    "wrap",
    [lambda y: {"hidden": y.sin(), "logits": y}, lambda y: {"y": y, "loss": None}, lambda y: (y,)],
)
def test_outputs_in_a_container(wrap):
    net = mlp(4, 3)
    assert measured(Net(lambda m, x: wrap(m.net(x)), net=net)).value == measured(net).value


def test_a_mean_and_log_variance_may_be_a_pair():
    net = mlp(4, 5, 4)
    pair = Net(lambda m, x: m.net(x).chunk(2, dim=1), net=net)
    expected = dimension(oracle(net, X, "gaussian_logvar"), 1e4)
    assert measured(pair, family="gaussian_logvar").value == pytest.approx(expected, rel=1e-10)


def test_the_callers_modes_make_no_difference_and_are_kept():
    net = mlp(4, 5, 3).float()
    expected = measured(net).value
    with torch.inference_mode(), torch.autocast("cpu"):
        assert measured(net, X.clone()).value == expected
        assert torch.is_inference_mode_enabled()
    assert measured(torch.compile(net)).value == expected


def test_caches_and_random_numbers_of_the_forward_pass_are_not_left_behind():
    def forward(m, x):
        random.random()
        return x @ m.cache.setdefault("weight", m.a.weight.sin())

    model = seeded(lambda: Net(forward, a=nn.Linear(3, 4, bias=False), cache={}).double())
    expected, state = dimension(oracle(model, X, "categorical"), 1e4), random.getstate()
    assert measured(model).value == pytest.approx(expected, rel=1e-10)
    assert (model.cache, random.getstate()) == ({}, state)


def test_an_override_of_train_is_not_run_and_is_named():
    class Merging(nn.Linear):
        def train(self, mode=True):
            raise AssertionError

    assert "Merging has a train()" in measured(Merging(4, 3)).warnings[0]


def _stale():
    model = Net(lambda m, x: x @ m.doubled[0].T, a=nn.Linear(4, 3).double())
    model.doubled = [2 * model.a.weight]
    return model


def _linear(function):
    return lambda: Net(function, a=nn.Linear(4, 4), b=nn.Linear(4, 4))


@pytest.mark.parametrize(
    ("build", "family", "message"),
    [
        (
            lambda: mlp(4, 3).append(nn.BatchNorm1d(3, track_running_stats=False)),
            "categorical",
            "running statistics",
        ),
        (_linear(lambda m, x: m.a(x - x.mean(0))), "categorical", "depends on the other inputs"),
        (_linear(lambda m, x: functional.dropout(m.a(x))), "categorical", "different outputs"),
        (_linear(lambda m, x: checkpoint(m.a, x, use_reentrant=True)), "categorical", "re-entrant"),
        (
            _linear(lambda m, x: checkpoint(m.b, m.a(x), use_reentrant=True)),
            "categorical",
            "re-entrant",
        ),
        (_linear(lambda m, x: (m.a(x), m.b(x))), "categorical", "several things"),
        (_linear(lambda m, x: m.a(x).argmax(1)), "categorical", "no derivatives"),
        (_linear(lambda m, x: m.a(x).T), "categorical", "first axis"),
        (_linear(lambda m, x: m.a(x).sum()), "gaussian", "first axis"),
        (_linear(lambda m, x: m.a(x).log()), "gaussian", "NaN or infinite"),
        (_linear(lambda m, x: (0 * m.a(x)).sqrt()), "gaussian", "not finite"),
        (lambda: mlp(4, 3).append(torch.ao.quantization.FakeQuantize()), "categorical", "observer"),
        (_stale, "categorical", "computed before its forward"),
        (lambda: mlp(4, 3), "probabilities", "not probabilities"),
        (lambda: mlp(4, 1), "categorical", "bernoulli"),
        (lambda: mlp(4, 3), "gaussian_logvar", "log variance for each mean"),
        (lambda: mlp(4, 3), None, "family="),
        (lambda: mlp(4, 3), "categorial", "Did you mean 'categorical'"),
        (lambda: nn.LazyLinear(3), "categorical", "no values yet"),
        (nn.Tanh, "categorical", "no parameters"),
        (lambda: len, "categorical", "FunctionModel"),
    ],
)
def test_refusals_name_their_cause(build, family, message):
    model, before = seeded(build), torch.get_rng_state()
    with pytest.raises(fs.FisherscopeError, match=message):
        measured(model, family=family)
    assert torch.equal(torch.get_rng_state(), before)
    assert getattr(model, "training", True)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.a(x) + m.b(x) * (torch.arange(len(x)) < 8)[:, None],
        lambda m, x: m.a(x - x.mean(0) if len(x) > 16 else x) + m.b(x),
    ],
    ids=["an expert with a capacity", "statistics of large batches"],
)
def test_rows_that_mix_only_in_large_batches_are_run_alone(forward):
    model = seeded(_linear(forward)).double()
    expected = dimension(oracle(model, X, "categorical"), 1e4)
    theta = nn.utils.parameters_to_vector(model.parameters()).detach()
    for domain in (None, fs.Draws(theta.expand(2, -1))):
        result = measured(model, domain=domain)
        assert result.value == pytest.approx(expected, rel=1e-9)
        assert any("run on its own" in warning for warning in result.warnings)


@pytest.mark.parametrize("tapped", [True, False])
def test_each_draw_has_the_noise_floor_of_its_own_rounding(tapped):
    def forward(m, x):
        hidden = m.a(x) if tapped else x @ m.a.weight.T.clone() + m.a.bias
        return m.b(functional.layer_norm(hidden, (4,)))

    model = seeded(_linear(forward)).float()
    thetas = normal(4, 40).float()
    thetas[:-1, 16:20] += 1000  # The normalisation then cancels three digits.
    found = [
        fs.fisher_spectrum(net, X, family="categorical", domain=fs.Draws(draws))
        for net, draws in ((model, thetas), (model, thetas.flip(0)))
    ]
    exact = fs.fisher_spectrum(model.double(), X, family="categorical", domain=fs.Draws(thetas))
    assert ("layer-wise" in found[0].engine) == tapped
    # Precision is chosen at the last draw, so only the second call runs in float64.
    assert (found[0].noise_floors[:-1] > 100 * found[0].noise_floors[-1]).all()
    for spectrum in found:
        assert spectrum.rank == exact.rank
        assert spectrum.effective_dimension(1e9).value == pytest.approx(
            exact.effective_dimension(1e9).value, rel=1e-3
        )


def test_hooks_that_a_forward_pass_adds_are_not_left_behind():
    def forward(m, x):
        m.a.register_forward_hook(lambda *_: None)
        return m.b(m.a(x))

    model = seeded(_linear(forward))
    measured(model)
    assert not model.a._forward_hooks


def test_a_job_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    with pytest.raises(fs.FisherscopeError, match=r"side 20,200 needs about 6\.5 GB.*max_rank"):
        measured(nn.Linear(100, 200), normal(500, 100), max_rank=10**6)


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_an_allocation_that_fails_inside_the_model_is_a_refusal(allocate):
    model = seeded(_linear(lambda m, x: m.a(x) + len(allocate(2**60))))
    with pytest.raises(fs.FisherscopeError, match="ran out of memory"):
        measured(model)


def test_bounds_that_cannot_fit_are_refused_before_any_pass(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    monkeypatch.delattr(Passes, "over_rows")
    with pytest.raises(fs.FisherscopeError, match=r"lower bound needs about 3\.6 GB"):
        fs.fisher_spectrum(
            nn.Linear(100, 200), normal(500, 100), family="categorical", max_rank=15_000
        )


def test_a_missing_device_is_named():
    with pytest.raises(fs.FisherscopeError, match="'cuda:99' is not usable"):
        measured(mlp(4, 3), device="cuda:99")
