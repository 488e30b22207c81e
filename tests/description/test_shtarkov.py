import itertools
import math

import numpy as np
import pytest
import torch
from scipy import special, stats

import fisherscope as fs
from fisherscope.description import shtarkov
from tests.description.models import ORDERED, SIMPLEX, UNIT, coins, die, line
from tests.reference import cases

SMALL = [
    case
    for case in cases("multinomial_complexity")
    if case[0]["n"] ** (case[0]["categories"] - 1) <= 100
]


def assert_exact(result, expected, within=1e-7):
    assert (result.kind, result.warnings) == ("exact", ())
    assert result.value == pytest.approx(expected, abs=within)
    assert result.lower - 1e-12 <= expected <= result.upper + 1e-12


def assert_found(result, expected, free):
    """The searches agree on the truth, but only the free multinomial's sum is proved above it."""
    assert result.kind == "bounds"
    assert "searches agreed" in result.warnings[0]
    assert result.value == result.lower == pytest.approx(expected, abs=1e-7)
    assert result.upper == pytest.approx(free)


@pytest.mark.parametrize(("inputs", "expected"), SMALL)
def test_reference_values_hold(inputs, expected):
    model = die(inputs["categories"])
    assert_exact(
        fs.exact_complexity(model, n=inputs["n"], family="probabilities", domain=SIMPLEX), expected
    )


def test_it_is_the_sum_over_every_sequence_of_its_best_likelihood():
    x = np.array([-1.0, 0.3, 0.3, 0.8, 2.0])
    labels = np.array(list(itertools.product([-1, 1], repeat=len(x))))
    weights = np.linspace(-2, 3, 20_001)[:, None, None]
    expected = math.log(special.expit(weights * labels * x).prod(axis=-1).max(axis=0).sum())
    result = fs.exact_complexity(line(1), x[:, None], family="bernoulli", domain=fs.Box(-2, 3))
    assert result.value == pytest.approx(expected, abs=1e-7)
    assert result.evaluations == 24


def test_maxima_on_the_wall_of_a_constraint_are_found():
    first, second = np.meshgrid(np.arange(5), np.arange(9))
    pooled, free = (first + second) / 12, first / 4 <= second / 8
    chances = stats.binom.pmf(first, 4, np.where(free, first / 4, pooled))
    chances *= stats.binom.pmf(second, 8, np.where(free, second / 8, pooled))
    result = fs.exact_complexity(
        coins([0.3, 0.6]), [0, 1, 1], n=12, family="probabilities", domain=ORDERED
    )
    assert_found(result, math.log(chances.sum()), fs.multinomial_complexity(2, [4, 8]).sum())


def test_the_best_of_many_local_maxima_is_found():
    wave = fs.FunctionModel(lambda t: 0.5 + 0.04 * t * (3 * t).sin(), [1.0])
    grid = np.linspace(0, 10, 2_000_001)
    reached = 0.5 + 0.04 * grid * np.sin(3 * grid)
    heads = np.arange(21)
    best = stats.binom.pmf(heads, 20, np.clip(heads / 20, reached.min(), reached.max()))
    result = fs.exact_complexity(wave, n=20, family="probabilities", domain=fs.Box(0, 10))
    assert result.value == pytest.approx(math.log(best.sum()), abs=1e-7)


def test_a_singular_model_has_an_exact_complexity():
    logits = fs.FunctionModel(
        lambda theta: torch.distributions.Categorical(logits=theta), [0.0] * 3
    )
    result = fs.exact_complexity(logits, n=[1, 6], domain=fs.Box(-30, 30))
    assert result.value == pytest.approx(fs.multinomial_complexity(3, [1, 6]), abs=1e-7)


def test_independent_labels_add_and_a_ball_bounds_the_fit():
    pair = fs.FunctionModel(lambda theta: theta, [0.0, 0.0])
    # Each of the four outcomes of one trial is best served on a diagonal of the disc.
    result = fs.exact_complexity(pair, n=1, family="bernoulli", domain=fs.Ball(2))
    assert_found(result, math.log(4 * special.expit(2**0.5) ** 2), math.log(4))


def test_a_model_that_branches_on_theta_is_run_one_draw_at_a_time():
    folded = fs.FunctionModel(lambda t: t if t[0] < 0.5 else 1 - t, [0.2])
    result = fs.exact_complexity(folded, n=2, family="probabilities", domain=UNIT)
    assert result.value == pytest.approx(math.log(1 + 0.5 + 0.25), abs=1e-6)


def test_maxima_that_are_not_confirmed_are_reported(monkeypatch):
    monkeypatch.setattr(shtarkov, "_MOST_SEARCHES", 1)
    result = fs.exact_complexity(
        coins([0.5]), [0], n=4, family="probabilities", domain=fs.Box(0.4, 0.6)
    )
    assert result.kind == "bounds"
    assert "disagreed" in result.warnings[0]
    assert result.lower < result.upper == pytest.approx(fs.multinomial_complexity(2, 4))


def test_a_peak_that_every_search_misses_is_still_within_the_bounds():
    # The spike reaches 0.99, so the true sum for one toss is 0.6 + 0.99.
    spike = fs.FunctionModel(
        lambda t: 0.4 + 0.1 * t + 0.56 * (-(((t - 0.3) / 1e-9) ** 2)).exp(), [0.5]
    )
    result = fs.exact_complexity(spike, n=1, family="probabilities", domain=UNIT)
    assert result.kind == "bounds"
    assert result.lower < math.log(1.59) < result.upper


def test_probabilities_that_are_declared_as_logits_are_reported():
    linked = fs.FunctionModel(lambda t: torch.cat([t, -t]).softmax(0), [0.0])
    result = fs.exact_complexity(linked, n=1, family="categorical", domain=UNIT)
    assert "look like probabilities" in result.warnings[0]


def test_rissanens_formula_is_its_limit():
    options = {"n": [10, 100, 1000], "family": "probabilities", "domain": fs.Box(0.2, 0.9)}
    exact, formula = (
        verb(coins([0.5]), [0], **options) for verb in (fs.exact_complexity, fs.complexity)
    )
    gaps = exact.value - formula.value
    assert gaps[0] > gaps[1] > gaps[2] > 0
    assert gaps == pytest.approx(formula.remainder, rel=0.35)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 5}, "multiple of 2"),
        ({"n": 2.5}, "whole number"),
        ({"n": 1e4}, "200,000 tables"),
        ({"n": 1e30}, "200,000 tables"),
        ({"family": "gaussian"}, "finitely many outcomes"),
        ({"domain": fs.Box(0, 2)}, "not probabilities"),
        ({"domain": fs.Box(0, 1, where=lambda theta: theta[0] > 2)}, "empty"),
    ],
)
def test_what_cannot_be_summed_is_refused(options, message):
    options = {"family": "probabilities", "domain": UNIT} | options
    with pytest.raises(fs.FisherscopeError, match=message):
        fs.exact_complexity(coins([0.5, 0.5]), [0, 1], **options)


def test_a_whole_data_set_of_distinct_inputs_is_refused():
    with pytest.raises(fs.FisherscopeError, match="200,000 tables"):
        fs.exact_complexity(line(1), np.arange(2e5)[:, None], family="bernoulli", domain=UNIT)
