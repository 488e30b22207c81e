"""Autograd is not always the derivative, so the oracle here is finite differences."""

import copy
import math
import random

import numpy as np
import peft
import pytest
import torch
from torch import nn
from torch.nn import functional

import fisherscope as fs
from fisherscope.api.prepare import prepare
from tests.fisher.architectures import Net
from tests.fisher.oracle import assert_matrix, differenced, mlp, normal, oracle, seeded

X = normal(12, 4)


class Scaled(torch.autograd.Function):
    """The identity, with its gradient times a factor."""

    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return context.factor * gradient, None


def without_gradient(layer, x):
    with torch.no_grad():
        return layer(x)


def hooked(hidden):
    if hidden.requires_grad:
        hidden.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
    return hidden


def masked_in_place(m, x):
    m.a.weight.data *= torch.eye(4).to(x)
    return m.b(m.a(x))


def two_layers(forward):
    return seeded(lambda: Net(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 3)))


MENDED = {
    "all detached": lambda m, x: m.b(m.a(x)).detach(),
    "a detached norm": lambda m, x: m.b(m.a(x) / m.a.weight.norm().detach()),
    "data": lambda m, x: m.b(m.a(x)) * m.a.bias.data[0],
    "no_grad": lambda m, x: m.b(without_gradient(m.a, x).tanh()),
    "a hook": lambda m, x: m.b(hooked(m.a(x))),
    "torch.tensor": lambda m, x: (
        m.b(m.a(x)) * torch.tensor([m.a.bias[0], 1.0, m.a.bias[1]], dtype=x.dtype)
    ),
    "straight through": lambda m, x: m.b((h := m.a(x)) + (h.tanh() - h).detach()),
}
REFUSED = {
    "item": (lambda m, x: m.b(m.a(x)) * m.a.bias[2].item(), r"a\.bias\[2\]"),
    "math": (lambda m, x: m.b(m.a(x)) * math.exp(m.a.bias[1]), r"a\.bias\[1\]"),
    "NumPy": (lambda m, x: m.b(torch.from_numpy(np.tanh(m.a(x).detach().numpy()))), r"in a\."),
    "a reversed gradient": (lambda m, x: m.b(Scaled.apply(m.a(x), -1.0) + m.a(x).sin()), "custom"),
    "a scaled gradient": (lambda m, x: m.b(Scaled.apply(m.a(x), 0.9)), "custom backward"),
    "a write to the weights": (masked_in_place, r"write to \.data"),
    "torch's own error": (lambda m, x: torch.from_numpy(m.b(m.a(x)).numpy()), "CurveModel"),
}
HARMLESS = {
    "a detached shift of the logits": lambda m, x: (z := m.b(m.a(x))) - z.amax(1, True).detach(),
    "logging": lambda m, x: m.b(m.a(x)) + 0 * m.a.weight.sum().item(),
    "kinks": lambda m, x: m.b(m.a(x).relu() + (m.a(x) - m.a(x)).abs()),
    "tied parameters": lambda m, x: m.b(m.a(x)) * (1 + (m.a.bias[0] - m.a.bias[1]).abs()),
    "saturation": lambda m, x: m.b((40 * m.a(x)).tanh()),
    "a float32 step": lambda m, x: m.b(m.a(x).float().softmax(1).to(x.dtype)),
    "a class ruled out": lambda m, x: m.b(m.a(x)) + torch.tensor([0, 0, -math.inf]),
    "a large offset": lambda m, x: m.b(m.a(x)) + 1e6,
    "quick oscillation": lambda m, x: m.b((1e5 * m.a(x)).sin()),
}
PRECISIONS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@PRECISIONS
@pytest.mark.parametrize("name", MENDED)
def test_a_changed_backward_pass_is_undone_and_named(name, dtype):
    model = two_layers(MENDED[name]).to(dtype)
    expected, engine = differenced(model, X, "categorical"), prepare(model, X, family="categorical")
    assert_matrix(engine.fisher_matrices()[0], expected, 1e-5)
    assert_matrix(engine.fisher_matrices(engine.current().expand(2, -1))[1], expected, 1e-5)
    assert any("backward pass" in warning for warning in engine.spectra().warnings)


@PRECISIONS
@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_undone_is_refused_by_name(name, dtype):
    forward, message = REFUSED[name]
    with pytest.raises(fs.FisherscopeError, match=message) as refusal:
        prepare(two_layers(forward).to(dtype), X, family="categorical")
    assert "detach()" not in str(refusal.value)


@PRECISIONS
@pytest.mark.parametrize("name", HARMLESS)
def test_a_true_derivative_raises_no_alarm(name, dtype):
    model = two_layers(HARMLESS[name]).to(dtype)
    model.a.bias.data[:2] = 0.25
    assert prepare(model, X, family="categorical").source.warnings == []


def test_a_cut_is_found_behind_a_parameter_that_is_zero():
    model = fs.FunctionModel(lambda theta, t: theta[0] * (-float(theta[1]) * t).exp(), [0.0, 1.0])
    with pytest.raises(fs.FisherscopeError, match=r"theta\[1\]"):
        fs.effective_dimension(model, X[:, 0], family="gaussian", domain=fs.Box(0, 1))


@pytest.mark.parametrize("theta", [[1e5, 1, 1], [1e8, 1e3, 1], [1, 1, 1e-8]])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_is_found_beside_a_parameter_that_outweighs_it(theta, share):
    def decay(number):
        def curve(p, t):
            return p[0] + p[1] * (-(share * p[2] + (1 - share) * number(p[2])) * t).exp()

        return fs.FunctionModel(curve, theta)

    t = torch.linspace(0, 1, 20, dtype=torch.float64)
    assert prepare(decay(lambda k: k), t, family="gaussian").source.warnings == []
    with pytest.raises(fs.FisherscopeError, match=r"theta\[2\]"):
        prepare(decay(float), t, family="gaussian")


def test_a_small_quick_ripple_raises_no_alarm():
    model = fs.FunctionModel(
        lambda p, t: p[0] * (p[1] * t + p[2]).sin() + p[3], [5e-4, 1e3, 3e6, 5e3]
    )
    t = torch.linspace(0.1, 3, 20, dtype=torch.float64)
    assert prepare(model, t, family="gaussian").source.warnings == []


def test_a_nearly_right_backward_pass_raises_the_noise_floor():
    model = two_layers(lambda m, x: m.b(Scaled.apply(m.a(x), 1 + 1e-4))).double()
    spectrum = fs.fisher_spectrum(model, X, family="categorical")
    assert any("noise floor allows" in warning for warning in spectrum.warnings)
    assert spectrum.noise_floors[0] > 1e-11 * spectrum.eigenvalues.sum()


def test_gradients_scaled_by_frequency_are_restored():
    model = seeded(lambda: nn.Embedding(4, 3, scale_grad_by_freq=True))
    ids = torch.tensor([[0, 0, 1], [2, 3, 3]])
    found = prepare(model, ids, family="categorical").fisher_matrices()[0]
    assert_matrix(found, differenced(model, ids, "categorical"), 1e-6)


@PRECISIONS
def test_dora_has_the_derivative_of_its_norm(dtype):
    def build():
        options = peft.LoraConfig(r=2, use_dora=True, target_modules=["0", "2"])
        model = peft.get_peft_model(mlp(4, 5, 3), options).to(dtype)
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                nn.init.normal_(parameter, std=0.3)
        return model

    model = seeded(build)
    found = prepare(model, X, family="categorical").fisher_matrices()[0]
    assert_matrix(found, differenced(model, X, "categorical"), 1e-5)


@pytest.mark.parametrize(
    ("activation", "shift"), [(nn.Tanh, 7), (nn.Sigmoid, 14), (nn.Sigmoid, 19), (nn.Tanh, 3.5)]
)
def test_saturated_float32_units_give_the_float64_value(activation, shift):
    model = mlp(4, 8, 3, activation=activation).float()
    model[0].bias.data += shift
    options = {"n": 1e6, "family": "categorical", "params": "0"}
    found = fs.effective_dimension(model, 0.3 * normal(60, 4).float(), **options)
    wide = fs.effective_dimension(copy.deepcopy(model).double(), 0.3 * normal(60, 4), **options)
    assert found.value == pytest.approx(wide.value, rel=1e-4)
    assert model[0].weight.dtype == torch.float32


def test_draws_that_saturate_float32_units_give_the_float64_value():
    model = mlp(4, 8, 3, activation=nn.Tanh).float()
    theta = nn.utils.parameters_to_vector(model[0].parameters()).detach()
    theta[-8:] += 8
    options = {"n": 1e6, "family": "categorical", "params": "0", "domain": fs.Draws(theta[None])}
    found = fs.effective_dimension(model, 0.3 * X, **options)
    wide = fs.effective_dimension(model.double(), 0.3 * X, **options)
    assert found.value == pytest.approx(wide.value, rel=1e-4)


STEPS = {
    "tanh": lambda p, h: (h * p).tanh(),
    "relu": lambda p, h: (h + p).relu() + 0.1 * h,
    "gelu": lambda p, h: functional.gelu(h + p),
    "norm": lambda p, h: functional.layer_norm(h, (4,), p),
    "gate": lambda p, h: h * (h @ p).sigmoid()[:, None],
    "softmax": lambda p, h: h + (h * p).softmax(dim=1),
    "maximum": lambda p, h: torch.maximum(h, p),
    "solve": lambda p, h: torch.linalg.solve(torch.outer(p, p) + torch.eye(4), h.T).T,
    "detach": lambda p, h: h * p / (1 + p.square().sum().detach()),
    "no_grad": lambda p, h: h + without_gradient(lambda v: (v * p).sin(), h),
    "tensor": lambda p, h: h + torch.tensor([p[1], p[0], 0.0, 1.0], dtype=h.dtype) * p,
}
CUT = {
    "item": lambda p, h: h * p + math.sin(p[0]),
    "custom": lambda p, h: Scaled.apply(h * p, 0.5) + h,
}


class Chain(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps
        self.vectors = nn.ParameterList(torch.randn(4) for _ in steps)
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in steps)

    def forward(self, h):
        for name, vector, layer in zip(self.steps, self.vectors, self.layers, strict=True):
            h = (STEPS | CUT)[name](vector, layer(h))
        return h


@pytest.mark.parametrize("seed", range(40))
def test_a_random_module_has_the_trace_of_its_differences(seed):
    choose = random.Random(seed)
    steps = choose.choices([*STEPS, *STEPS, *CUT], k=choose.randint(1, 3))
    family = choose.choice(["categorical", "bernoulli", "gaussian", "poisson"])
    model = seeded(lambda: Chain(steps), seed).to(choose.choice([torch.float32, torch.float64]))
    if CUT.keys() & steps:
        with pytest.raises(fs.FisherscopeError, match="does not give the derivative"):
            fs.fisher_spectrum(model, X, family=family)
        return
    trace = fs.fisher_spectrum(model, X, family=family).eigenvalues.sum()
    assert trace == pytest.approx(float(differenced(model, X, family).trace()), rel=2e-5)


def test_an_embeddings_padding_row_stays_fixed():
    model, ids = seeded(lambda: nn.Embedding(4, 3, padding_idx=0)), torch.tensor([[0, 1], [2, 0]])
    engine = prepare(model, ids, family="categorical")
    assert_matrix(engine.fisher_matrices()[0], oracle(model, ids, "categorical"), 1e-6)
    assert engine.source.warnings == []
