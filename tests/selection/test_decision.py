import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import fisherscope as fs
from fisherscope.selection.comparison.decision import (
    decide,
    recommendation,
    stacking_weights,
    standard_error,
)
from fisherscope.selection.data.folds import stratified_folds
from tests.selection import tables

ROWS = np.arange(400)
NAMES = ["baseline", "linear", "mlp:8", "mlp:32"]
NOISE = np.random.default_rng(0).normal(size=(4, 400))
NOISE -= NOISE.mean(axis=1, keepdims=True)


def decision_for(*means):
    # Each difference has a standard error near 0.07. The shared term cancels only if paired.
    return decide(np.array(means)[:, None] + NOISE + 50 * NOISE[0] ** 2, [1, 4, 41, 161], ROWS)


def test_standard_errors_are_paired():
    expected = [stats.sem(NOISE[i] - NOISE[3]) for i in range(4)]
    np.testing.assert_allclose(decision_for(3, 2, 1, 0).standard_errors, expected, atol=1e-12)


def test_clustered_standard_errors_match_statsmodels():
    clusters = np.random.default_rng(1).integers(30, size=400) * 2
    values = NOISE[0] + np.sin(clusters)
    fit = sm.OLS(values, np.ones(400)).fit(cov_type="cluster", cov_kwds={"groups": clusters})
    assert standard_error(values, clusters) == pytest.approx(fit.bse[0])


@pytest.mark.parametrize(
    ("means", "start", "end"),
    [
        ((1, 0.04, 0.03, 0), "Use linear: it is the simplest", "apart from mlp:8 or mlp:32."),
        ((1, 0.3, 0, 0.03), "Use mlp:8: it is the simplest", "apart from mlp:32."),
        ((1, 0.1, 0, 0.3), "Use mlp:8: it scores best, but", "apart from linear."),
        ((1, 0.5, 0.2, 0), "Use mlp:32:", "every other model."),
        ((0.02, 0, 1, 1), "Use baseline:", "apart from linear."),
    ],
)
def test_the_simplest_within_one_standard_error_is_recommended(means, start, end):
    decision = decision_for(*means)
    sentence = recommendation(decision, NAMES, [1, 4, 41, 161])
    assert sentence.startswith(start)
    assert sentence.endswith(end)
    assert decision.decided == ("apart" not in end)


def test_a_simple_model_that_is_far_behind_is_not_recommended_for_a_tie():
    from statsmodels.datasets import grunfeld

    r = fs.report(grunfeld.load_pandas().data, "invest", models="linear", group="firm")
    assert r["baseline"].difference < r["baseline"].standard_error
    assert (r.recommended, r.decided, r.indistinguishable) == (
        "linear",
        False,
        ("linear", "baseline"),
    )
    assert "cannot tell it apart from baseline" in r.recommendation


def test_a_close_call_gets_more_folds_and_a_clear_one_does_not():
    frame = tables.table().assign(y=lambda f: f.y + 0.25 * f.a * f.b)
    close = fs.report(frame, "y", models=["linear", "y ~ a * b + c"])
    assert [model.rounds for model in close.models] == [1, 5, 5]
    assert not close.decided
    assert "repeated: 5 rounds" in close.folds
    # Least squares' leave-one-out errors, in closed form.
    fit = sm.OLS(frame.y, sm.add_constant(frame[list("abc")])).fit().get_influence()
    assert close["linear"].rmse == pytest.approx(np.sqrt(np.mean(fit.resid_press**2)), rel=0.01)
    clear = fs.report(frame, "y", models=["linear"])
    assert (clear.decided, clear["linear"].rounds) == (True, 1)


def test_each_repeat_deals_even_unequal_groups_anew():
    groups = np.repeat(np.arange(20), np.arange(1, 21))
    dealt = [stratified_folds(0 * groups, groups, 5, 0, repeat).blocks for repeat in range(3)]
    assert len({frozenset(frozenset(groups[b == i]) for i in range(5)) for b in dealt}) == 3


def test_a_lead_of_under_one_nat_in_all_is_a_tie():
    for lead, recommended in ((0.002, 0), (0.003, 1)):
        losses = np.array([np.full(400, 0.001 + lead), np.full(400, 0.001)])
        assert decide(losses, [4, 41], ROWS).recommended == recommended


@pytest.mark.parametrize("size", [1, 2, 10])
def test_one_catastrophic_row_or_group_does_not_buy_a_tie(size):
    losses = np.array([np.full(100, 0.9), np.full(100, 1.0)])
    losses[0, :size] = 1e6
    decision = decide(losses, [4, 41], np.arange(100) // size)
    assert decision.differences[0] < decision.standard_errors[0]
    assert (decision.recommended, decision.wild.tolist()) == (1, [True, False])


def test_stacking_finds_the_weights_of_a_true_mixture():
    random = np.random.default_rng(0)
    y = random.normal(np.where(random.random(20_000) < 0.3, -2, 2))
    losses = -stats.norm.logpdf(y, np.array([[-2], [2], [9]]))
    weights = stacking_weights(losses)
    np.testing.assert_allclose(weights, [0.3, 0.7, 0], atol=0.01)
    # At the optimum, moving weight to any candidate gains nothing.
    slopes = (np.exp(-losses) / (weights @ np.exp(-losses))).mean(axis=1)
    assert slopes.max() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("truth", "expected", "least"),
    [("linear", "linear", 5), ("nonlinear", "mlp:8", 6), ("noise", "baseline", 5)],
)
def test_the_recommendation_follows_the_truth(truth, expected, least):
    choices = [
        fs.report(tables.table(truth, family, rows=240, seed=seed), "y", family=family).recommended
        for family in tables.FAMILIES
        for seed in range(2)
    ]
    assert choices.count(expected) >= least, choices
