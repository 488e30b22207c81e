"""The risk of learning rules."""

import itertools
import json
import math

import numpy as np
import pytest
from scipy import stats

import fisherscope as fs
from fisherscope.posteriors import (
    Dirichlet,
    GammaPoisson,
    GaussianMean,
    LinearRegression,
    NormalGamma,
)
from tests.reference import cases

RULES = {
    "add one": lambda counts: (counts + 1) / (counts + 1).sum(),
    "add half": lambda counts: (counts + 0.5) / (counts + 0.5).sum(),
}


@pytest.mark.parametrize(("given", "expected"), cases("beta_binomial_learning_curve"))
def test_the_optimal_rule_matches_reference(given, expected):
    prior, delta = Dirichlet(given["prior"]), given["delta"]
    for normalized, key in ((True, "error_normalised"), (False, "error")):

        def rule(counts, normalized=normalized):
            estimate = fs.delta_estimate(prior.update(counts), delta)
            return estimate if normalized else estimate.measure

        found = fs.risk({"mine": rule}, prior, n=given["n"], delta=delta, normalized=normalized)
        assert (found.kind, found.standard_error["mine"]) == ("exact", 0)
        assert found.value["mine"] == pytest.approx(expected[key], rel=1e-12)
        assert found.optimal.value == pytest.approx(expected[key], rel=1e-12)


def test_a_prior_on_candidates_matches_equation_6_summed_over_sequences():
    members, weights = np.array([[0.5, 0.5, 0], [0, 0.3, 0.7]]), [0.25, 0.75]
    expected = sum(
        weight
        * p[list(data)].prod()
        * fs.divergence(p, RULES["add one"](np.bincount(data, minlength=3)), 0.3)
        for weight, p in zip(weights, members, strict=True)
        for data in itertools.product(range(3), repeat=3)
    )
    found = fs.risk(RULES, fs.Ensemble(members, draw_axis=0, weights=weights), n=3, delta=0.3)
    assert found.value["add one"] == pytest.approx(expected, rel=1e-12)


def test_simulation_agrees_with_enumeration_and_pairs_its_draws():
    options = {"prior": Dirichlet([1, 2, 0.7]), "n": [5, 20], "delta": 0.5}
    exact = fs.risk(RULES, **options)
    drawn = fs.risk(RULES, **options, max_enumerated=0, simulations=400)
    assert drawn.kind == "estimate"
    for name in RULES:
        assert (abs(drawn.value[name] - exact.value[name]) < 3 * drawn.standard_error[name]).all()
    gap = drawn.difference(*RULES)
    assert (abs(gap.value - exact.difference(*RULES).value) < 3 * gap.standard_error).all()
    assert (gap.standard_error < np.hypot(*drawn.standard_error.values())).all()

    def spoiler(counts):
        counts[:] = 1
        return counts / 3

    again = fs.risk({"first": spoiler} | RULES, **options, max_enumerated=0, simulations=400)
    np.testing.assert_array_equal(again.value["add one"], drawn.value["add one"])


def test_the_sample_mean_of_a_gaussian_has_risk_one_over_2n():
    found = fs.risk(
        lambda y: stats.Normal(mu=y.mean(), sigma=2),
        GaussianMean(3, 1, sd=2),
        n=4,
        delta=1,
        simulations=200,
    )
    (value,), (error,) = found.value.values(), found.standard_error.values()
    assert abs(value - 1 / 8) < 3 * error < 0.01
    assert found.optimal.value == pytest.approx(math.log(1 + 1 / 5) / 2)


@pytest.mark.parametrize(
    ("prior", "X", "d"),
    [
        (NormalGamma(0, 1, 3, 2), None, 2),
        (GammaPoisson(5, 1), None, 1),
        (LinearRegression([0, 0, 0], 1, sd=0.5), np.random.default_rng(0).normal(size=(20, 3)), 3),
    ],
)
def test_the_optimal_risk_tends_to_d_over_2n(prior, X, d):
    found = fs.risk({"other": 1}, prior, n=2000, delta=0.5, X=X, simulations=20)
    assert found.optimal.value == pytest.approx(d / 4000, rel=0.02)
    assert 0 < found.value["other"] - found.optimal.value < 1e-3 * found.optimal.value


def test_least_squares_has_the_risk_of_its_textbook_variance():
    X = np.ones((3, 1))

    def least_squares(data):
        return stats.Normal(mu=X @ np.linalg.lstsq(*data)[0], sigma=1)

    found = fs.risk(
        {"ols": least_squares}, LinearRegression([1], 2, sd=1), n=5, delta=0, X=X, simulations=100
    )
    assert abs(found.value["ols"] - 1 / 10) < 3 * found.standard_error["ols"] < 0.02


def test_an_infinite_risk_is_reported_and_plotted():
    rules = {"_frequencies $": lambda counts: counts / counts.sum(), "best": 1, "other": 0}
    found = fs.risk(rules, Dirichlet([50, 50]), n=[3, 30], delta=1)
    assert json.loads(found.to_json())["value"]["_frequencies $"] == ["inf", "inf"]
    assert "infinite" in found.warnings[0]
    figure = found.plot()
    figure.canvas.draw()
    assert len(figure.axes[0].get_legend().texts) == 4
    np.testing.assert_allclose(
        figure.axes[0].containers[2][0].get_ydata().astype(float), found.value["other"]
    )


@pytest.mark.parametrize(
    ("rules", "prior", "n", "cause"),
    [
        ({}, Dirichlet([1, 1]), 3, "no usable rules"),
        (lambda counts: counts, Dirichlet([1, 1]), 3, "not a distribution"),
        (lambda counts: [1.0], Dirichlet([1, 1]), 3, "1 outcomes"),
        (lambda counts: counts[7], Dirichlet([1, 1]), 3, r"fails on the data \[0 3\]"),
        (RULES, Dirichlet([1, 1]), [2.5], "whole number"),
        (RULES, Dirichlet([[1, 1], [2, 2]]), 3, "one conjugate prior"),
        (RULES, LinearRegression([0], 1, 1), 3, "X="),
        (RULES, GaussianMean(0, 1, 1), 1e14, "memory"),
    ],
)
def test_bad_input_is_named(rules, prior, n, cause):
    with pytest.raises(fs.FisherscopeError, match=cause):
        fs.risk(rules, prior, n=n, delta=0.5)


def test_an_infinite_risk_is_found_where_the_simulation_meets_no_zero_count():
    rules = RULES | {"frequencies": lambda counts: counts / counts.sum()}
    found = fs.risk(rules, Dirichlet([9, 9, 9]), n=1000, delta=1, simulations=20)
    assert found.value["frequencies"] == math.inf
    assert found.value["add one"] == pytest.approx(2 / 2000, rel=0.2)  # d/2n
    assert "'frequencies' is infinite" in found.warnings[0]
