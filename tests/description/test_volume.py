import math

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats
from torch import nn

import fisherscope as fs
from tests.description.models import (
    ORDERED,
    SIMPLEX,
    UNIT,
    coins,
    die,
    line,
    log_die_volume,
    source_monitoring,
    stick_breaking_die,
)
from tests.reference import cases

PROBABILITIES = {"n": 1e6, "family": "probabilities"}


def assert_volume(result, expected, within=0.01):
    """The interval is at 95%, so a seeded run is given twice its width."""
    assert result.kind == "interval"
    half_width = max(result.upper - result.value, result.value - result.lower)
    assert half_width <= within
    assert result.log_volume == pytest.approx(expected, abs=2 * half_width)


@pytest.mark.parametrize(("inputs", "expected"), cases("multinomial_complexity_asymptotic"))
def test_reference_values_hold(inputs, expected):
    model = stick_breaking_die(inputs["categories"])
    result = fs.complexity(model, n=inputs["n"], family="probabilities", domain=UNIT)
    assert result.lower <= expected <= result.upper
    assert result.upper - result.lower <= 0.02


def test_the_source_monitoring_model_has_its_published_complexity():
    result = fs.complexity(*source_monitoring(), family="probabilities", domain=ORDERED)
    assert (result.n, result.kind, result.warnings) == (1000, "interval", ())
    assert 12.59 <= result.lower <= result.upper <= 12.65


def test_the_complexity_is_the_log_volume_in_the_metric_scaled_by_kappa():
    result = fs.complexity(coins([0.5]), [0], n=[3, 1e4], family="probabilities", domain=UNIT)
    scaled = [
        integrate.quad(lambda p, n=n: math.sqrt(n / (2 * math.pi * p * (1 - p))), 0, 1)[0]
        for n in (3, 1e4)
    ]
    assert result.value == pytest.approx(np.log(scaled), abs=1e-9)


def test_the_volume_is_the_same_in_logits():
    logit = fs.FunctionModel(lambda theta: theta, [0.0])
    domain = fs.Box(special.logit(0.1), special.logit(0.7))
    arc = 2 * (math.asin(0.7**0.5) - math.asin(0.1**0.5))
    assert_volume(fs.complexity(logit, n=100, family="bernoulli", domain=domain), math.log(arc))
    plain = fs.complexity(logit, domain=fs.Box(0.1, 0.7), **PROBABILITIES)
    assert_volume(plain, math.log(arc))


@pytest.mark.parametrize("categories", [3, 5])
def test_a_singular_wall_of_a_constraint_is_tamed(categories):
    result = fs.complexity(die(categories), domain=SIMPLEX, **PROBABILITIES)
    assert_volume(result, log_die_volume(categories))
    assert result.evaluations < 50_000


def test_intervals_cover_over_seeds():
    results = [
        fs.complexity(die(3), domain=SIMPLEX, budget=2000, seed=s, **PROBABILITIES)
        for s in range(20)
    ]
    term = math.log(1e6 / (2 * math.pi))
    assert sum(r.lower <= term + log_die_volume(3) <= r.upper for r in results) >= 17
    assert max(r.evaluations for r in results) <= 2000


def test_a_constraint_that_branches_needs_no_vectorising():
    domain = fs.Box(0, 1, where=lambda theta: bool(theta[0] + theta[1] < 1))
    result = fs.complexity(die(3), domain=domain, tolerance=0.04, **PROBABILITIES)
    assert_volume(result, log_die_volume(3), within=0.04)


def test_a_constraint_in_many_pieces_stays_unbiased():
    domain = fs.Box(0, 1, where=lambda t: (t.sum() < 1) & ((40 * t[0]).floor() % 2 == 0))
    edges = np.sqrt(np.arange(41) / 40)
    # The first probability has the marginal density π/sqrt(p).
    expected = math.log(2 * math.pi * np.diff(edges)[::2].sum())
    assert_volume(fs.complexity(die(3), domain=domain, **PROBABILITIES), expected)


@pytest.mark.parametrize("domain", [fs.Box(-1, 2), fs.Ball(1.5)], ids=repr)
def test_a_constant_fisher_matrix_is_integrated_exactly_whatever_its_scales(domain):
    inputs = np.random.default_rng(0).normal(size=(40, 6)) * np.logspace(-4, 4, 6)
    size = 3**6 if isinstance(domain, fs.Box) else math.pi**3 / 6 * 1.5**6
    singular_values = np.linalg.svd(inputs / 40**0.5, compute_uv=False)
    expected = np.log(singular_values).sum() + math.log(size)
    result = fs.complexity(line(6), inputs, family="gaussian", domain=domain)
    assert result.log_volume == pytest.approx(expected, abs=1e-7)


def test_a_peak_in_a_wide_box_is_found():
    inputs = np.eye(3) + np.random.default_rng(0).normal(size=(3, 3)) / 6
    result = fs.complexity(line(3), inputs, family="bernoulli", domain=fs.Box(-100, 100))
    assert_volume(result, 3 * math.log(math.pi / 3**0.5))


def test_repeated_inputs_weigh_by_their_counts():
    counts = np.array([300, 7, 41])
    result = fs.complexity(
        coins([0.5] * 3), np.repeat([0, 1, 2], counts), family="probabilities", domain=UNIT
    )
    assert result.value == pytest.approx(np.log(counts * math.pi / 2).sum() / 2, abs=1e-8)


def test_a_model_that_cannot_be_batched_takes_few_draws():
    def filled(theta):
        probabilities = torch.zeros(2, dtype=theta.dtype)
        probabilities[0], probabilities[1] = theta[0], 1 - theta[0]
        return probabilities

    result = fs.complexity(fs.FunctionModel(filled, [0.3]), domain=UNIT, **PROBABILITIES)
    assert_volume(result, math.log(math.pi))
    assert result.evaluations < 1000


def test_a_small_tanh_net_is_finite_and_said_to_be_irregular():
    x = np.linspace(-2, 2, 9)
    w, b, v = (4 * stats.qmc.Sobol(3, rng=0).random(2**15) - 2).T[:, :, None]
    hidden = np.tanh(w * x + b)
    slope = v * (1 - hidden**2)
    jacobians = np.stack([slope * x, slope, hidden, np.ones_like(hidden)], axis=-1) / 3
    expected = math.log(4**4 * np.linalg.svd(jacobians, compute_uv=False).prod(axis=1).mean())
    net = nn.Sequential(nn.Linear(1, 1), nn.Tanh(), nn.Linear(1, 1))
    result = fs.complexity(net, x[:, None], family="gaussian", domain=fs.Box(-2, 2))
    assert_volume(result, expected)
    assert any("regularity" in text for text in result.warnings)


def test_a_circuit_has_the_volume_of_its_measurement():
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit"))
    def rotation(inputs, weights):
        qml.RY(weights, wires=0)
        return qml.probs(wires=0)

    model = qml.qnn.TorchLayer(rotation, {"weights": 1})
    options = {"n": 20, "domain": fs.Box(0, math.pi)}
    assert_volume(fs.complexity(model, [[0.0]], **options), math.log(math.pi))
    exact = fs.exact_complexity(model, [[0.0]], **options)
    assert exact.value == pytest.approx(fs.multinomial_complexity(2, 20), abs=1e-7)


def test_an_unknown_noise_level_counts_as_the_parameter_that_it_is():
    x = torch.linspace(-1, 2, 7, dtype=torch.float64)
    means = fs.FunctionModel(lambda t, x: t[0] + t[1] * x, [0.0, 0.0])
    whole = fs.FunctionModel(
        lambda t, x: torch.distributions.Normal(t[0] + t[1] * x, t[2]), [0, 0, 1.0]
    )
    family = fs.families.Gaussian(sd=7**0.5)
    closed = fs.complexity(means, x, family=family, domain=fs.Box(-1, 1), sd=(0.5, 3))
    drawn = fs.complexity(whole, x, domain=fs.Box([-1, -1, 0.5], [1, 1, 3]))
    assert_volume(drawn, closed.log_volume)
    assert closed.d == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("layers", "family"),
    [
        (lambda: [nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 1)], "gaussian"),
        (lambda: [nn.Linear(2, 3)], "categorical"),
        (lambda: [nn.Linear(2, 1), nn.Linear(1, 1)], "bernoulli"),
        (lambda: [nn.Linear(2, 400), nn.Tanh(), nn.Linear(400, 1)], "gaussian"),
    ],
    ids=["relu", "free softmax", "product of weights", "more parameters than rows"],
)
def test_a_singular_model_is_sent_to_the_effective_dimension(layers, family, dtype):
    net, inputs = nn.Sequential(*layers()).to(dtype), np.random.default_rng(0).normal(size=(30, 2))
    with pytest.raises(fs.FisherscopeError, match=r"singular.*fs\.effective_dimension"):
        fs.complexity(net, inputs, family=family, domain=fs.Box(-1, 1))


def test_a_parameter_whose_derivative_is_only_rounding_is_singular_too():
    shifted = fs.FunctionModel(
        lambda t, x: torch.stack([0 * x, t[0] * x, 0.3 * x], -1) + t[1], [0.1, 0.2]
    )
    with pytest.raises(fs.FisherscopeError, match="singular"):
        fs.complexity(shifted, np.linspace(-1, 1, 9), family="categorical", domain=fs.Box(-1, 1))


@pytest.mark.parametrize(
    "domain", [UNIT, fs.Box(-1, 1, where=lambda t: t[0] > 0)], ids=["face", "wall"]
)
def test_an_infinite_volume_has_no_upper_end(domain):
    scale = fs.FunctionModel(lambda theta: torch.distributions.Normal(0.0, theta[0]), [0.5])
    result = fs.complexity(scale, n=100, domain=domain, budget=20_000)
    assert (result.kind, result.upper) == ("estimate", math.inf)
    assert any("infinite" in text for text in result.warnings)


def test_a_missed_tolerance_is_reported():
    result = fs.complexity(die(4), domain=SIMPLEX, tolerance=1e-4, budget=5000, **PROBABILITIES)
    assert result.evaluations <= 5000
    assert any("missed its tolerance" in text for text in result.warnings)


def test_the_remainder_is_exact_for_gaussian_means_and_warns_at_small_n():
    mean = fs.FunctionModel(lambda theta: theta, [0.0, 0.0])
    result = fs.complexity(mean, n=[2, 1e4], family="gaussian", domain=fs.Box(0, [1, 3]))
    exact = np.log1p(np.outer(np.sqrt(result.n / (2 * math.pi)), [1, 3])).sum(axis=1)
    assert result.value + result.remainder == pytest.approx(exact)
    assert [text[:16] for text in result.warnings] == ["n=2 is too small"]


@pytest.mark.parametrize("categories", [2, 4, 10])
def test_the_remainder_has_the_size_of_the_true_one_for_dice(categories):
    model = stick_breaking_die(categories)
    result = fs.complexity(model, n=200, family="probabilities", domain=UNIT)
    assert 0.5 < result.remainder / (fs.multinomial_complexity(categories, 200) - result.value) < 2


def test_an_empty_domain_of_many_parameters_is_given_up_after_fewer_points(monkeypatch):
    monkeypatch.setattr("fisherscope.description.adaptation._MOST_COORDINATES", 2**16)
    empty = fs.Box(0, 1, where=lambda theta: theta[0] > 2)
    with pytest.raises(fs.FisherscopeError, match="0 of 1,024 points"):
        fs.complexity(line(64), np.eye(64), family="gaussian", domain=empty)
