"""The family, and tables that would mislead."""

import numpy as np
import pandas as pd
import pytest

import fisherscope as fs
from fisherscope.selection.data.targets import choose_family
from tests.selection import tables

COUNTS = np.random.default_rng(0).poisson(2, 200)


def linear(frame, **options):
    r = fs.report(frame, "y", models=["linear"], **options)
    tables.assert_sound(r.to_dict())
    return r


def warned(r, words):
    return any(words in warning for warning in r.warnings)


@pytest.mark.parametrize(
    ("name", "values", "family"),
    [
        ("y", list("abc") * 9, "categorical"),
        ("y", [3, 7] * 9, "categorical"),
        ("y", [0, 1, 2] * 9, "categorical"),
        ("y", [0.5, 1, 2] * 9, "gaussian"),
        ("y", COUNTS, "gaussian"),
        ("age", range(18, 80), "gaussian"),
        ("country", COUNTS, "gaussian"),
        ("VisitCount", COUNTS, "poisson"),
        ("count", COUNTS - 1, "gaussian"),
    ],
)
def test_integers_alone_do_not_mean_counts(name, values, family):
    assert choose_family(pd.Series(values, name=name), None)[0] == family


@pytest.mark.parametrize("family", tables.FAMILIES)
def test_the_family_can_be_overridden_and_is_stated(family):
    r = linear(tables.table().assign(y=COUNTS.clip(0, 3)), family=family)
    assert r.family == family
    assert f"Family: {family}" in str(r)


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        (["same"] * 40, None, "single class"),
        (["same"] * 39 + ["other"], None, "only one row"),
        (np.arange(40) / 3, "categorical", "only one row"),
        (list("pq") * 20, "gaussian", "needs numbers"),
        (np.arange(40) - 3, "poisson", "holds -3"),
        (np.arange(40) / 2, "poisson", "holds 0.5"),
        (list("pqrs") * 10, "bernoulli", "two classes"),
        (np.arange(40) * 1e200, None, "too extreme"),
        (list("pq") * 4 + [None] * 32, None, "only 8 usable rows"),
    ],
)
def test_an_unusable_target_is_refused(y, family, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        linear(tables.table(rows=40).assign(y=y), family=family)


def test_a_class_with_one_row_is_left_out_and_counted():
    frame = tables.table(family="categorical")
    frame.loc[5, "y"] = "lonely"
    r = linear(frame)
    assert (r.rows_used, r.rows_dropped, list(r.classes)) == (199, 1, ["u", "v"])
    assert warned(r, "'lonely'")
    assert "only row of its class" in str(r)


def test_a_class_with_two_rows_is_kept_with_a_warning():
    frame = tables.table(family="categorical")
    frame.loc[5:6, "y"] = "rare"
    r = linear(frame)
    assert r.classes["rare"] == 2
    assert warned(r, "fewer than 5 rows of 'rare'")


@pytest.mark.parametrize(
    ("family", "copy"),
    [
        ("categorical", lambda y: y + "!"),
        ("categorical", lambda y: (y == "u") * 7.5),
        ("gaussian", lambda y: 32 - 1.8 * y),
        ("poisson", lambda y: y),
    ],
)
def test_a_copy_of_the_target_is_left_out_unless_insisted_on(family, copy):
    frame = tables.table(family=family)
    leaky = frame.assign(leak=copy(frame.y))
    r = linear(leaky, family=family)
    assert r.left_out == {"leak": "a copy of the target"}
    assert r["linear"].log_loss == linear(frame, family=family)["linear"].log_loss
    kept = linear(leaky, family=family, use="Leak")
    assert "leak" in kept.predictors
    assert warned(r, "'leak' copies the target")
    assert warned(kept, "'leak' copies the target")


@pytest.mark.parametrize(
    ("family", "copy"),
    [
        ("gaussian", lambda y: y.round(1)),
        ("gaussian", np.exp),
        ("categorical", lambda y: y + np.tile(["1", "2"], 100)),
    ],
)
def test_a_near_copy_is_kept_with_a_warning(family, copy):
    frame = tables.table(family=family)
    r = linear(frame.assign(leak=copy(frame.y)))
    assert "leak" in r.predictors
    assert warned(r, "'leak' nearly copies the target")


def test_separation_makes_the_forecast_unreliable_but_not_the_decision():
    frame = tables.table(family="categorical")
    r = linear(frame.assign(y=frame.a + frame.b > 0))
    assert r.recommended == "linear"
    assert warned(r, "separation")
    assert [model.forecast_reliability for model in r.models] == ["reliable", "unreliable"]
    assert "on one side only" in " ".join(str(r).split())
    overlapping = linear(frame)
    assert (overlapping.warnings, overlapping["linear"].reliability) == ((), "reliable")


@pytest.mark.parametrize(("family", "constant"), [("categorical", "u"), ("poisson", 0)])
def test_a_level_with_one_outcome_is_named(family, constant):
    frame = tables.table(family=family).assign(site=list("pqrs") * 50)
    assert not warned(linear(frame, family=family), "separation")
    frame.loc[frame.site == "r", "y"] = constant
    assert warned(linear(frame, family=family), "where 'site' is 'r'")


@pytest.mark.parametrize("family", tables.FAMILIES)
def test_more_columns_than_rows_gives_a_warning_and_a_sound_report(family):
    extra = pd.DataFrame(np.random.default_rng(5).normal(size=(30, 400)))
    r = linear(tables.table(family=family, rows=30).join(extra), family=family)
    assert warned(r, "more columns than rows")
    assert (r["linear"].parameters, r["linear"].reliability) == (404, "unreliable")
    assert r["linear"].resolved <= 30
    assert r["linear"].identifiability.unresolved_count >= 403 - 29


def test_an_exact_fit_has_finite_losses_and_is_marked():
    frame = tables.table()
    r = linear(frame.assign(y=frame.a - frame.b))
    assert r["linear"].rmse < 1e-3
    assert any("exact" in doubt for doubt in r["linear"].doubts)


def test_overdispersed_counts_are_marked():
    frame = tables.table(family="poisson")
    assert linear(frame, family="poisson")["linear"].doubts == ()
    (doubt,) = linear(frame.assign(y=frame.y * 5), family="poisson")["linear"].doubts
    assert "times as much as Poisson" in doubt


def test_a_wild_row_cannot_overflow_a_count_model():
    frame = tables.table(family="poisson")
    frame.loc[3, "a"] = 900
    r = linear(frame, family="poisson")
    assert r.recommended == "baseline"
    assert warned(r, "Look for an outlier")
