import dataclasses

import numpy as np
import pandas as pd
import pytest

import fisherscope as fs
from fisherscope.selection.comparison.candidates import parse_candidates
from fisherscope.selection.comparison.trial import validate
from fisherscope.selection.data.folds import forward_folds, stratified_folds
from fisherscope.selection.fitting.architecture import Architecture
from fisherscope.selection.fitting.learners import learner_for
from fisherscope.selection.preparation import Options, prepare
from tests.selection import tables


def prepared(frame, group=None, time=None):
    options = Options(None, group, time, 5, 0.5, 0.1, 0)
    return prepare(frame, "y", parse_candidates("linear"), options, use=(), drop=())


def blocks_by_first_column(ready):
    first = list(ready.designs.values())[1].features[:, 0]
    return pd.Series(ready.folds.blocks).groupby(first)


def test_every_fold_has_its_share_of_every_class():
    strata = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [103, 41, 7]))
    counts = pd.crosstab(stratified_folds(strata, np.arange(151), 5, 0).blocks, strata).to_numpy()
    assert np.ptp(counts, axis=0).max() == np.ptp(counts.sum(axis=1)) == 1


def test_the_seed_alone_sets_the_folds():
    first, again, other = (
        stratified_folds(np.zeros(50, int), np.arange(50), 5, seed).blocks for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("count", [3, 5, 10])
@pytest.mark.parametrize("rows", [60, 6000])
def test_a_fold_chooses_its_penalty_inside_its_training_rows(count, rows):
    for folds in (
        stratified_folds(np.zeros(rows, int), np.arange(rows), count, 0),
        forward_folds(np.arange(rows), count),
    ):
        for test, train, scores in zip(folds.tests, folds.trains, folds.inner_tests, strict=True):
            assert not train[test]
            assert scores.any()
            assert not (scores & folds.inner_trains).any()
            assert not ((scores | folds.inner_trains)[scores.any(axis=1)] & ~train).any()


@pytest.mark.parametrize(("family", "hidden"), [("gaussian", ()), (2, ()), ("gaussian", (2,))])
def test_a_folds_fit_is_blind_to_its_own_targets(family, hidden):
    folds = stratified_folds(np.zeros(100, int), np.arange(100), 5, 0)
    problem = dataclasses.replace(
        tables.problem(family, rows=100),
        architecture=Architecture((4, *hidden, 1)),
        edges=np.arange(0, 101, 20),
    )
    spoiled = dataclasses.replace(problem, y=np.concatenate([1 - problem.y[:20], problem.y[20:]]))
    one, other = (validate(learner_for(each, 0), folds) for each in (problem, spoiled))
    assert one.penalties[0] == other.penalties[0]
    np.testing.assert_allclose(one.thetas[0], other.thetas[0], atol=1e-2 if hidden else 1e-6)
    assert np.abs(one.thetas[1] - other.thetas[1]).max() > 0.05


def test_duplicate_rows_stay_together():
    frame = tables.table(rows=80)
    ready = prepared(pd.concat([frame, frame[:30], frame[:10]]))
    assert blocks_by_first_column(ready).nunique().max() == 1
    assert "Duplicates (40 rows)" in ready.folds_in_words


def test_repeats_among_a_few_factors_are_separate_observations():
    random = np.random.default_rng(0)
    a, b = random.integers(2, size=(2, 400))
    frame = pd.DataFrame({"a": a, "b": b, "y": random.random(400) < 0.2 + 0.6 * a})
    r = fs.report(frame, "y", models=["linear"])
    assert "separate observations" in r.folds
    assert r["linear"].log_loss == pytest.approx(-0.2 * np.log(0.2) - 0.8 * np.log(0.8), abs=0.06)


def test_groups_stay_together_and_are_no_predictor():
    frame = tables.table(rows=120).assign(a=np.arange(120) // 6 * 1.5)
    ready = prepared(frame.assign(site=frame.a.astype(str) + "x"), group="Site")
    assert blocks_by_first_column(ready).nunique().max() == 1
    assert "site" not in ready.intake.table.predictors


def test_a_group_stops_a_model_from_learning_its_members():
    random = np.random.default_rng(0)
    person = np.arange(200) // 10
    frame = pd.DataFrame(random.normal(size=(20, 15))[person] + random.normal(size=(200, 15)) / 50)
    frame["y"] = random.normal(size=20)[person] + random.normal(size=200) / 10
    assert fs.report(frame, "y", models=["linear"]).recommended == "linear"
    grouped = fs.report(frame.assign(who=person), "y", models=["linear"], group="who")
    assert grouped.recommended == "baseline"


def test_with_a_time_only_the_past_predicts():
    days = np.random.default_rng(0).permutation(140) // 2
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d %b %Y")
    ready = prepared(tables.table(rows=140).assign(a=days * 1.5, when=dates), time="when")
    blocks = blocks_by_first_column(ready)
    assert blocks.nunique().max() == 1
    assert blocks.first().is_monotonic_increasing
    for test, train in zip(ready.folds.tests, ready.folds.trains, strict=True):
        assert np.flatnonzero(train).tolist() == list(range(test))


def test_one_crowded_time_leaves_no_block_empty():
    for crowded in (0, 3, 6):
        times = np.concatenate([np.arange(7), np.full(500, crowded)])
        assert forward_folds(times, 5).blocks[:7].tolist() == list(range(7))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "two"}, "3 or more groups"),
        ({"time": "two"}, "no order"),
        ({"time": "three"}, "5 or more distinct times"),
        ({"group": "y"}, "cannot follow the target"),
        ({"group": "two", "time": "a"}, "not both"),
        ({"group": "tow"}, "Did you mean 'two'"),
    ],
)
def test_impossible_folds_are_refused(options, message):
    frame = tables.table(rows=60).assign(two=list("pq") * 30, three=[1, 2, 3] * 20)
    with pytest.raises(fs.FisherscopeError, match=message):
        fs.report(frame, "y", models=["linear"], **options)
