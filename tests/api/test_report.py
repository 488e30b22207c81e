import dataclasses
import json
import re

import numpy as np
import pandas as pd
import pytest
import torch

import fisherscope as fs
from tests.selection import tables

LINEAR = ["linear", "y ~ a * kind + b + I(b ** 2) + bs(c, df=4)", "y ~ a * b + kind * sex"]


def mixed(family):
    random = np.random.default_rng(3)
    kind = random.choice(list("pqr"), 150, p=[0.5, 0.3, 0.2])
    frame = tables.table(family=family, rows=150)
    return frame.assign(kind=kind, sex=random.choice(list("fm"), 150))


def numbers(r):
    """All but the effects in the columns' own units, which for classes are under their labels."""
    own = ("unit_estimate", "unit_half_width", *r.classes)
    return [
        x for key, x in tables.leaves(r.to_dict()) if isinstance(x, int | float) and key not in own
    ]


@pytest.mark.parametrize("family", tables.FAMILIES)
def test_units_origins_and_baseline_levels_change_no_linear_result(family):
    frame = mixed(family)
    changed = frame.assign(
        a=1.8 * frame.a + 32,
        b=1e-9 * frame.b + 1e-8,
        c=1e12 * frame.c,
        kind=pd.Categorical(frame.kind.replace("p", "z"), list("rzq")),
        sex=frame.sex.replace("f", "w"),
    )
    one, other = (fs.report(f, "y", models=LINEAR, family=family) for f in (frame, changed))
    np.testing.assert_allclose(numbers(one), numbers(other), rtol=1e-5, atol=1e-7)


def test_a_baseline_level_set_in_a_formula_changes_no_fit():
    models = [f"y ~ a * C(kind, contr.treatment('{level}'))" for level in "pr"]
    _, one, other = fs.report(mixed("categorical"), "y", models=models).models
    assert one.log_loss == pytest.approx(other.log_loss, rel=1e-7)
    assert one.curve.effective_dimension == pytest.approx(other.curve.effective_dimension)
    assert one.delta_error.value == pytest.approx(other.delta_error.value)


def test_the_targets_unit_only_rescales():
    frame = tables.table()
    one, other = (
        fs.report(f, "y", models="linear") for f in (frame, frame.assign(y=frame.y * 1e3))
    )
    one, other = one["linear"], other["linear"]
    assert other.log_loss == pytest.approx(one.log_loss + np.log(1e3))
    assert (other.rmse, other.noise_variance) == pytest.approx(
        (one.rmse * 1e3, one.noise_variance * 1e6)
    )
    assert (other.mackay_gamma, other.penalty) == pytest.approx((one.mackay_gamma, one.penalty))


def test_runs_repeat_and_leave_everything_as_found():
    frame = mixed("categorical")
    before, torch_state, numpy_state = frame.copy(), torch.get_rng_state(), np.random.get_state()  # noqa: NPY002
    first, again, other = (fs.report(frame, "y", models="mlp:3", seed=s) for s in (4, 4, 5))
    assert first.to_json() == again.to_json()
    assert first["mlp:3"].log_loss != other["mlp:3"].log_loss
    assert first["mlp:3"].parameters == 6 * 3 + 3 + 3 + 1
    pd.testing.assert_frame_equal(frame, before)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state(), numpy_state)  # noqa: NPY002


def test_the_result_is_frozen_prints_plots_and_turns_into_json(tmp_path):
    frame = tables.table().assign(ID=range(200), a=lambda f: f.a.mask(f.index < 3))
    frame.to_csv(tmp_path / "table.csv", index=False)
    r = fs.report(tmp_path / "table.csv", target="y", models=["linear", "MLP:2", "linear"])
    fields = json.loads(r.to_json())
    tables.assert_sound(fields)
    assert (fields["rows_used"], fields["rows_dropped"]) == (197, 3)
    assert [m["name"] for m in fields["models"]] == ["baseline", "linear", "mlp:2"]
    assert [m["reliability"] for m in fields["models"]] == ["reliable", "reliable", "rough"]
    for words in (r.recommendation[:40], "standardised after any formula", "ID ", "3 rows"):
        assert words in " ".join(r.details().split())
    screen = repr(r).splitlines()
    assert len(screen) <= 24
    assert [line[:2] for line in screen if line[1:2] == "."] == ["1.", "2.", "3."]
    assert sum("-----" in line for line in screen) == 1
    assert "if this model is right. It is not for ranking" in r._repr_html_()
    assert r.to_html(tmp_path / "page.html") == (tmp_path / "page.html").read_text("utf-8")
    curves = r.plot().axes[2].lines
    assert tuple(curves[0].get_ydata()) == r["linear"].curve.effective_dimension
    with pytest.raises(dataclasses.FrozenInstanceError):
        r.recommended = "mlp:2"
    with pytest.raises(fs.FisherscopeError, match="Did you mean 'linear'"):
        r["liner"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "No target"),
        ({"target": "sez"}, "Did you mean 'sex'"),
        ({"table": np.ones((20, 2))}, "data frame"),
        ({"models": []}, "No model"),
        ({"models": ["lineal"]}, "Did you mean 'linear'"),
        ({"models": ["mlp:0"]}, "Unknown model"),
        ({"models": [torch.nn.Identity()]}, "named by text"),
        ({"models": None}, "named by text"),
        ({"models": ["mlp:2000x2000"]}, "the limit is 200,000"),
        ({"family": "normal"}, "Unknown family"),
        ({"folds": 2}, "3 or more"),
        ({"folds": 100}, "20 or fewer"),
        ({"delta": float("nan")}, "finite"),
        ({"delta": -1}, "out of range"),
        ({"half_width": 0}, "above 0"),
        ({"seed": -1}, "0 or more"),
        ({"header": 0}, "only to a file"),
        ({"drop": ["a", "b", "c", "kind", "sex"]}, "No predictor|no column"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(options, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        fs.report(**{"table": mixed("gaussian"), "target": "y", **options})


def test_a_decimal_mark_settles_a_frames_text():
    frame = tables.table().assign(a=lambda f: (f.a + 5).round(3))
    written = frame.assign(a=frame.a.map("{:.3f}".format).str.replace(".", ","))
    ours = fs.report(written, "y", models="linear", decimal=",")["linear"]
    assert ours.rmse == pytest.approx(fs.report(frame, "y", models="linear")["linear"].rmse)


def test_a_file_takes_the_commands_flags_as_keywords(tmp_path):
    frame = tables.table(rows=40).round(3).rename(columns={"a": "доза"})
    expected = fs.report(frame, "y", models="linear").models
    text, book = tmp_path / "table.txt", tmp_path / "table.xlsx"
    text.write_text("a!b!c!y\n" + frame.to_csv(index=False, sep="!"), "koi8-r")
    layout = {"delimiter": "!", "encoding": "koi8-r", "header": 2}
    assert fs.report(text, "y", models="linear", **layout).models == expected
    with pd.ExcelWriter(book) as writer:
        frame[:20].to_excel(writer, sheet_name="pilot", index=False)
        frame.to_excel(writer, sheet_name="trial", index=False)
    assert fs.report(book, "y", models="linear", sheet="trial").models == expected


def odd_column(random, rows):
    normal = random.normal(size=rows)
    makers = [
        lambda: normal,
        lambda: normal * 10.0 ** random.choice([-300, -30, 30, 300]),
        lambda: normal + 1e15,
        lambda: random.standard_cauchy(rows) ** 3,
        lambda: np.where(random.random(rows) < 0.1, random.choice([np.nan, np.inf]), normal),
        lambda: normal > random.choice([0, 1.5]),
        lambda: random.poisson(10.0 ** random.integers(-1, 8), rows),
        lambda: np.round(np.exp(4 * normal)),
        lambda: (np.arange(rows) < 2).astype(np.int8),
        lambda: random.choice(["p", "q", "<b>", "$x$", None], rows),
        lambda: pd.Categorical(random.integers(3, size=rows), [2, 1, 0, 9]),
        lambda: pd.date_range("2020", periods=rows),
        lambda: normal.astype(np.float32).round(),
    ]
    return makers[random.integers(len(makers))]()


def odd_report(seed):
    random = np.random.default_rng(seed)
    rows = random.choice([3, 10, 11, 17, 40, 90])
    frame = pd.DataFrame({name: odd_column(random, rows) for name in "yabc"})
    models = [["linear"], ["y ~ a * b"], ["y ~ bs(a, df=4) + c"], ["linear"], ["mlp:2"]][seed % 5]
    options = [{}, {}, {"group": "c"}, {"time": "c"}, {"folds": 3}][random.integers(5)]
    family = random.choice([None, None, "poisson", "gaussian"])
    delta = random.choice([0, 0.5, 1, 3])
    return frame, fs.report(frame, "y", models=models, family=family, delta=delta, **options)


def test_odd_tables_give_a_sound_report_or_a_clear_error():
    sound = 0
    for seed in range(60):
        try:
            frame, r = odd_report(seed)
        except fs.FisherscopeError:
            continue
        tables.assert_sound(r.to_dict())
        assert "nan" not in re.split(r"[\s+-]", f"{r}\n{r.details()}")
        for found in (r.held_out(), *(r.predict(frame, model.name) for model in r.models)):
            assert (found.prediction.isna() == (found.reason != "")).all()
            assert found.prediction.notna().any()
        sound += 1
        if sound % 12 == 0:
            assert r.to_html().count("<img") == 4
    assert sound > 15
