"""Each method of integration against integrals that are known independently."""

import math

import numpy as np
import pytest
import torch

import fisherscope as fs
from fisherscope.dimension.integral import particles
from fisherscope.dimension.integral.particles import move_block
from fisherscope.execution.runner import Runner
from tests.dimension import known_integrals as known
from tests.dimension.small_models import inputs, network


def assert_near(result, truth):
    """Within one and a half half-widths, which a right 95% interval rarely misses."""
    assert result.kind == "interval"
    assert np.all(abs(result.value - truth) <= 0.75 * (result.upper - result.lower))


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (known.rates(1), "quadrature"),
        (known.rates_by_autograd(3, slope=2), "quadrature"),
        (known.radial(1), "quadrature"),
        (known.ordered_rates(), "sobol"),
        (known.radial(2), "sobol"),
        (known.radial(12), "sobol"),
        (known.rates(6, slope=1), "sobol"),
        (known.rates(50), "smc"),
        (known.rates_by_autograd(8), "smc"),
        (known.hinges(24), "smc"),
        (known.ordered_product(16), "smc"),
    ],
)
def test_the_chosen_method_meets_the_default_tolerance(problem, method):
    result = problem.measure()
    assert (result.method, result.warnings) == (method, ())
    assert_near(result, problem.truth(1e4))
    assert result.upper - result.lower <= 0.02 * result.value


def test_a_mean_trace_that_rare_draws_carry_is_sought_out_too():
    problem = known.shared_rate(12)
    result = problem.measure(n=1e6, tolerance=0.1)
    assert result.method == "smc"
    assert_near(result, problem.truth(1e6))
    assert result.spectrum.mean_trace == pytest.approx(75 * (math.sinh(2.5) / 2.5) ** 12, rel=0.4)


def test_plain_draws_come_out_low_and_claim_no_upper_end():
    problem = known.rates(50)
    result = problem.measure(method="plain", budget=1000)
    assert (result.kind, result.method, result.upper) == ("estimate", "plain", math.inf)
    assert result.lower <= result.value < problem.truth(1e4) - 3
    assert len(result.spectrum.traces) == 1000
    assert "effective sample size" in result.warnings[0]


def test_plain_draws_are_the_estimator_of_the_literature():
    result = known.rates(4).measure(method="plain", budget=37)
    eigenvalues, kappa = result.spectrum.eigenvalues, 1e4 / (2 * math.pi)
    normalised = 4 * eigenvalues / eigenvalues.sum(axis=1).mean()
    cubes = np.sqrt(1 + kappa * normalised).prod(axis=1).mean()
    assert result.value == pytest.approx(2 * math.log(cubes) / math.log(kappa), rel=1e-12)


@pytest.mark.parametrize("method", ["plain", "sobol"])
def test_intervals_cover_even_where_the_normaliser_is_most_of_the_error(method):
    # At small n the error of the mean trace cancels that of the integral, and at large n it is
    # as large: an interval that left it out would be too wide here, or too narrow there.
    problem, sizes = known.rates(4, slope=1.5), [20, 1e8]
    truth = np.array([problem.truth(n) for n in sizes])
    results = [problem.measure(sizes, method=method, budget=512, seed=seed) for seed in range(40)]
    covered = np.mean([(r.lower <= truth) & (truth <= r.upper) for r in results], axis=0)
    width = np.mean([r.upper - r.lower for r in results], axis=0)
    assert (covered >= 0.85).all()
    assert (width < 7 * np.std([r.value for r in results], axis=0)).all()


def test_one_run_serves_every_smaller_n_and_says_where_it_stops():
    problem = known.rates(24, slope=12)
    spectrum = problem.spectrum(n=300, tolerance=0.05)
    sizes = [20, 60, 300]
    assert_near(spectrum.effective_dimension(sizes), [problem.truth(n) for n in sizes])
    assert 299.999 < spectrum.trusted_up_to < 1e6
    assert "Trusted for n up to" in repr(spectrum)
    beyond = spectrum.effective_dimension(1e9)
    assert (beyond.kind, beyond.upper) == ("estimate", math.inf)
    assert beyond.lower < problem.truth(1e9)


def test_a_tighter_tolerance_is_met():
    problem = known.radial(5)
    result = problem.measure(tolerance=2e-5)
    assert result.upper - result.lower <= 4e-5 * result.value
    assert_near(result, problem.truth(1e4))


def test_a_missed_tolerance_is_reported_and_the_budget_kept():
    result = known.radial(5).measure(tolerance=1e-9, budget=300)
    assert result.to_dict()["evaluations"] == 300
    assert "tolerance of 1e-07% was missed" in result.warnings[0]


def test_a_budget_too_small_for_the_sampler_is_reported():
    result = known.rates(30).measure(method="smc", budget=600)
    assert (result.kind, result.method) == ("estimate", "sobol")
    assert result.to_dict()["evaluations"] <= 600
    assert "too small for sequential Monte Carlo" in result.warnings[0]


def test_a_time_budget_ends_a_run_that_cannot_meet_its_tolerance():
    result = known.radial(5).measure(tolerance=1e-12, seconds=0.2)
    assert any("was missed" in warning for warning in result.warnings)
    assert result.value == pytest.approx(known.radial(5).truth(1e4), rel=0.02)


@pytest.mark.parametrize("budget", [1, 2, 15])
def test_a_handful_of_draws_is_only_an_estimate(budget):
    result = known.radial(5).measure(budget=budget)
    assert (result.kind, result.upper) == ("estimate", math.inf)
    assert result.spectrum.trusted_up_to == 0


def test_a_narrow_peak_in_a_wide_box_is_not_mistaken_for_convergence():
    problem = known.coins(1, slope=300)
    assert_near(problem.measure(), problem.truth(1e4))


def test_an_infinite_mean_trace_is_refused():
    coin = fs.FunctionModel(lambda p: torch.cat([p, 1 - p])[None], [0.5])
    with pytest.raises(fs.FisherscopeError, match=r"mean trace .* infinite"):
        fs.effective_dimension(coin, n=1000, family="probabilities", domain=fs.Box(0, 1))


def test_the_model_is_never_run_outside_the_constraint():
    # Outside the simplex the last probability is negative, which the family refuses.
    die = fs.FunctionModel(lambda p: torch.cat([p, 1 - p.sum()[None]])[None], [0.2] * 3)
    box = fs.Box(0.05, 0.9, where=lambda p: p.sum() < 0.95)
    first, second = (
        fs.effective_dimension(die, n=1000, family="probabilities", domain=box, method=method)
        for method in ("sobol", "smc")
    )
    assert second.method == "smc"
    assert first.value == pytest.approx(second.value, rel=0.01)


def test_the_sampler_agrees_with_sobol_points_on_a_relu_network():
    net, X = network(2, 2, 2, activation=torch.nn.ReLU), inputs(12, 2)
    options = {"n": 200, "family": "categorical", "domain": fs.Box(-1, 1)}
    sobol = fs.effective_dimension(net, X, method="sobol", **options)
    with torch.no_grad():
        climbed = fs.effective_dimension(net, X, method="smc", tolerance=0.03, **options)
    assert max(sobol.lower, climbed.lower) < min(sobol.upper, climbed.upper) < math.inf


def test_a_tiny_ball_gives_the_value_at_its_centre():
    net, X = network(3, 4, 3), inputs(20, 3)
    centre = fs.effective_dimension(net, X, family="categorical")
    local = fs.effective_dimension(net, X, family="categorical", domain=fs.Ball(1e-5))
    assert (local.kind, local.value) == ("interval", pytest.approx(centre.value, rel=1e-6))


def test_more_parameters_than_sobol_points_have_take_independent_draws():
    model = torch.nn.Linear(22_000, 1, bias=False).double()
    X = torch.eye(2, 22_000).double()
    result = fs.effective_dimension(
        model, X, n=100, family="gaussian", domain=fs.Box(-1, 1), budget=16
    )
    kappa = 100 / (2 * math.pi)
    assert result.method == "plain"
    assert result.value == pytest.approx(2 * math.log1p(11_000 * kappa) / math.log(kappa))


def test_a_seed_fixes_the_result_and_the_global_generators_are_left_alone():
    problem = known.rates(10)
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    values = [problem.measure(tolerance=0.1, seed=seed).value for seed in (3, 3, 4)]
    assert values[0] == values[1] != values[2]
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])  # noqa: NPY002


def test_the_particles_of_a_rung_are_shared_evenly_between_two_workers(monkeypatch):
    rungs, each = [], Runner.each

    def watched(runner, stage, job, shared, parts):
        parts = list(parts)
        if job is move_block:
            rungs.append([len(part.normals) for part in parts])
        return each(runner, stage, job, shared, parts)

    monkeypatch.setattr(Runner, "each", watched)
    monkeypatch.setattr(particles, "block_size", lambda engine, **limits: 16)
    known.rates(6).measure(method="smc", tolerance=0.1)
    shared = [sizes for sizes in rungs if sum(sizes) > 32]
    assert shared
    assert all(sum(sizes[::2]) < 1.2 * sum(sizes[1::2]) for sizes in shared)
