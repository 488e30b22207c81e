import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import integrate, special, stats

import fisherscope as fs
from fisherscope.generalization.laplace.poisson_lognormal import count_means
from fisherscope.selection.fitting.jacobians import dense_jacobian, jacobian_factors
from fisherscope.selection.measures.posterior import laplace
from tests.selection import tables

FORMULA = "y ~ a * kind + bs(b, df=4) + C(dose) + log(size)"


def mixed(rows=300, seed=0, family="gaussian"):
    frame, random = tables.table(family=family, rows=rows, seed=seed), np.random.default_rng(seed)
    labels = {"kind": random.choice(list("pqr"), rows), "dose": random.choice([1, 2, 5], rows)}
    return frame.assign(size=np.exp(frame.pop("c")), **labels)


@pytest.fixture(scope="module")
def report():
    return fs.report(mixed().assign(y=lambda f: 100 * f.y + 5), "y", models=["linear", FORMULA])


def test_a_linear_prediction_and_its_interval_match_their_closed_form():
    frame, new = (tables.table(rows=rows, seed=rows) for rows in (60, 5))
    new.index = list("vwxyz")
    r = fs.report(frame, "y", models=["linear"])
    X, at = (
        np.column_stack([((f - frame.mean()) / frame.std(ddof=0))[list("abc")], np.ones(len(f))])
        for f in (frame, new)
    )
    inverse = np.linalg.inv(X.T @ X + np.diag([r["linear"].penalty] * 3 + [0.01]))
    means = frame.y.mean() + at @ inverse @ X.T @ (frame.y - frame.y.mean())
    spread = np.sqrt(r["linear"].noise_variance * (1 + np.vecdot(at @ inverse, at)))
    ends = stats.t.interval(0.95, 60 - r["linear"].mackay_gamma, means, spread)
    found = r.predict(new)
    assert list(found.columns) == ["prediction", "lower", "upper", "reason"]
    assert found.index.equals(new.index)
    np.testing.assert_allclose(found.iloc[:, :3].T, [means, *ends])
    np.testing.assert_allclose(r.predict(new, "baseline").prediction, frame.y.mean())


def test_a_formula_keeps_the_tables_knots_and_levels():
    frame, new = mixed().assign(y=lambda f: f.a * (f.kind == "q") + f.b**2 + f.y / 1e3), mixed(4, 1)
    r = fs.report(frame, "y", models=[FORMULA])
    expected = smf.ols(FORMULA.replace("log", "np.log"), frame).fit().predict(new)
    for restored in (r, pickle.loads(pickle.dumps(r))):
        np.testing.assert_allclose(restored.predict(new).prediction, expected, atol=1e-3)
    np.testing.assert_allclose(r.predict(new.iloc[2]).prediction, expected[2], atol=1e-3)


@pytest.mark.parametrize(
    ("model", "change", "reason"),
    [
        ("linear", {"kind": "z"}, "unseen level 'z' in 'kind'"),
        ("linear", {"kind": None, "a": "n/a"}, "missing value in 'a'; missing value in 'kind'"),
        ("linear", {"a": "soon"}, "unreadable value 'soon' in 'a'"),
        ("linear", {"a": [1, 2]}, "unreadable value"),
        ("linear", {"a": np.inf}, "unreadable value 'inf'"),
        ("linear", {"a": 1e300}, "too far"),
        (FORMULA, {"dose": 3}, "unseen level"),
        (FORMULA, {"b": 99}, "outside the spline of 'b'"),
        (FORMULA, {"size": -1}, "no finite value"),
    ],
)
def test_a_row_that_cannot_be_predicted_stays_with_its_reason(report, model, change, reason):
    rows = mixed(3, seed=1).to_dict("records")
    clean = report.predict(rows, model)
    rows[1] |= change
    found = report.predict(rows, model)
    assert reason in found.reason[1]
    assert found.iloc[1, :3].isna().all()
    pd.testing.assert_frame_equal(found.drop(1), clean.drop(1))
    assert reason in report.predict(rows[1:2], model).reason[0]


def test_only_the_columns_that_a_model_uses_are_needed(report):
    new = mixed(3, seed=1).drop(columns="y")
    found = report.predict(new.rename(columns=str.upper).iloc[:, ::-1].assign(other=None))
    pd.testing.assert_frame_equal(found, report.predict(new))
    assert list(report.predict(new[:0]).columns) == list(found.columns)
    assert len(report.predict(new[["a"]], "baseline")) == 3
    for arguments, message in [
        ((new.drop(columns="kind"),), "lack 'kind'"),
        ((new.to_numpy(),), "data frame"),
        ((new, "liner"), "Did you mean 'linear'"),
        (("absent.csv",), "Cannot read"),
    ]:
        with pytest.raises(fs.FisherscopeError, match=message):
            report.predict(*arguments)


def test_new_cells_are_read_as_the_tables_were(tmp_path):
    random = np.random.default_rng(0)
    mass, price = random.uniform(1, 9, (2, 60)).round(3)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=60), "D")
    code = random.choice(["01", "02", "X"], 60)
    clean = pd.DataFrame({"mass": mass, "price": (1000 * price).round(), "day": days, "code": code})
    clean["y"] = mass + price + days.day_of_year / 50 + (code == "01") + random.normal(size=60) / 9
    written = clean.assign(
        mass=[f"{value:.3f} kg".replace(".", ",") for value in mass],
        price=[f"{value:,.0f}".replace(",", ".") for value in clean.price],
        day=days.strftime("%d/%m/%Y"),
    )
    written.to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False)
    options = {"models": ["linear"], "use": "day", "missing": [-999]}
    r = fs.report(tmp_path / "table.csv", "y", **options)
    # Alone, this file would not show its decimal mark, the order of its dates, or that 01 is text.
    (tmp_path / "new.csv").write_text(
        "mass;price;day;code\n2,500 kg;1.250;01/02/2024;01\n2,5 lb;1.250;01/02/2024;02\n"
        ";;;\n3,000 kg;-999;02/03/2024;02\n2,500 kg;1.250;01/02/2024;01\n"
    )
    same = {"mass": 2.5, "price": 1250, "day": pd.Timestamp("2024-02-01"), "code": "01"}
    expected = fs.report(clean, "y", **options).predict(same).prediction.item()
    found = r.predict(tmp_path / "new.csv")
    assert found.index.tolist() == [2, 3, 4, 5, 6]
    np.testing.assert_allclose(found.prediction, [expected, *[np.nan] * 3, expected])
    assert found.reason[3] == "unreadable value '2,5 lb' in 'mass'"
    assert found.reason[5] == "missing value in 'price'"


@pytest.mark.parametrize("saved", [{}, {"sep": ";", "decimal": ","}], ids=["point", "comma"])
def test_a_new_files_own_decimal_mark_comes_before_the_tables(saved, tmp_path):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 60)).round(2)
    table = pd.DataFrame({"x": x, "z": z, "y": x + z + noise})
    table.to_csv(tmp_path / "table.csv", index=False, **saved)
    r = fs.report(tmp_path / "table.csv", "y", models=["linear", "y ~ x"])

    def first(text, model="linear"):
        (tmp_path / "new.csv").write_text(text)
        return r.predict(tmp_path / "new.csv", model).prediction.iloc[0]

    expected = r.predict({"x": 1.234, "z": 0.5}, "linear").prediction.item()
    for text in [
        "x,z\n1.234,0.5\n",
        "x,z\n1.234,0.500\nbroken,1\n",
        "x;z\n1,234;0,5\n",
        "x;z\n1,234;0,5\nbroken;1\n",
        "x;z\n1.234;0.5\n",
    ]:
        assert first(text) == pytest.approx(expected), text
    alone = r.predict({"x": [1.234, 1234]}, "y ~ x").prediction
    assert first("x\n1.234\n", "y ~ x") == pytest.approx(alone[int(bool(saved))])
    if saved:
        assert first("x\n1,234\n", "y ~ x") == pytest.approx(alone[0])


def test_one_unseen_word_does_not_make_numbered_levels_unseen(tmp_path):
    y = np.random.default_rng(0).normal(size=60) + [0, 5] * 30
    pd.DataFrame({"code": ["007", "010"] * 30, "y": y}).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "new.csv").write_text("code,id\n007,1\nX9,2\n010,3\n")
    r = fs.report(tmp_path / "t.csv", "y", models="linear", categorical="code")
    found = r.predict(tmp_path / "new.csv")
    assert found.reason.tolist() == ["", "unseen level 'X9' in 'code'", ""]
    np.testing.assert_allclose(found.prediction, [y[::2].mean(), np.nan, y[1::2].mean()], atol=0.05)


def test_a_doubt_about_how_the_new_file_was_read_is_logged(tmp_path, caplog):
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    (tmp_path / "new.csv").write_text("x\n1,5\n3,25\n")
    fs.report(pd.DataFrame({"x": x, "y": x + noise}), "y", models="linear").predict(
        tmp_path / "new.csv"
    )
    assert "New rows: The header is one name short" in caplog.text


@pytest.mark.parametrize("labels", [["u", "v"], [True, False], [3, 10, 2]], ids=str)
def test_classes_keep_their_type_and_their_probabilities_are_calibrated(labels):
    def draw(rows):
        x = np.random.default_rng(rows).normal(size=rows)
        logits = np.outer(x, [0, 2, -1][: len(labels)])
        picks = (logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(axis=1)
        return pd.DataFrame({"x": x, "y": np.array(labels)[picks]}), special.softmax(logits, 1)

    r, (new, truth) = fs.report(draw(2000)[0], "y", models="linear", family="categorical"), draw(50)
    found = r.predict(new)
    chances = found[[f"probability_{label}" for label in labels]].to_numpy()
    np.testing.assert_allclose(chances, truth, atol=0.07)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert found.prediction.tolist() == [labels[index] for index in chances.argmax(axis=1)]
    held = r.held_out()
    assert (held.prediction == held.observed).mean() == pytest.approx(r["linear"].accuracy)


@pytest.mark.parametrize("shape", [1e9, 1.5], ids=["Poisson", "overdispersed"])
def test_intervals_for_counts_cover(shape):
    random = np.random.default_rng(0)
    x = random.normal(size=2400) / 2
    y = random.poisson(np.exp(3.5 + x) * random.gamma(shape, 1 / shape, 2400))
    frame = pd.DataFrame({"x": x, "y": y})
    found = fs.report(frame[:400], "y", models="linear", family="poisson").predict(frame[400:])
    assert 0.92 < frame.y[400:].between(found.lower, found.upper).mean() < 0.98
    assert np.median(found.prediction / np.exp(3.5 + x[400:])) == pytest.approx(1, abs=0.1)


def test_a_counts_prediction_is_the_mean_of_its_estimate():
    counts, z = np.arange(400)[:, None], np.linspace(-8, 8, 801)
    roots = np.sqrt(stats.poisson.pmf(counts, np.exp(1 + 0.6 * z))) * stats.norm.pdf(z)
    measure = integrate.simpson(roots, x=z) ** 2
    found = count_means(np.array([1.0]), np.array([0.36]), 0.5)
    assert found == pytest.approx(measure @ counts / measure.sum(), rel=1e-6)


@pytest.mark.parametrize("hidden", [(3,), (12, 5)], ids=["few parameters", "more than rows"])
def test_a_networks_variance_at_new_rows_is_that_of_its_whole_posterior(hidden):
    problem, random = tables.problem(3, hidden, rows=24), np.random.default_rng(1)
    network, new = problem.architecture, random.normal(size=(5, 4))
    theta = random.normal(size=network.d) / 2
    table, at = (
        dense_jacobian(jacobian_factors(network, theta, x)) for x in (problem.features, new)
    )
    curvatures = problem.likelihood.curvature(network.predict(theta, problem.features))
    hessian = (table.mT @ curvatures @ table).sum(axis=0) + np.diag(network.precisions(0.3))
    found = laplace(problem, theta, 0.3, np.ones(3, bool)).covariances_at(new, np.zeros(5))
    np.testing.assert_allclose(found, at @ np.linalg.inv(hessian) @ at.mT, atol=1e-8)


def test_a_row_that_breaks_a_dependence_of_the_table_has_a_wider_interval():
    frame = tables.table().assign(twin=lambda f: f.a)
    rows = pd.DataFrame({"a": [1, 1], "twin": [1, -9], "b": 0, "c": 0})
    found = fs.report(frame, "y", models="linear").predict(rows)
    assert np.diff(found.upper - found.lower).item() > 3


def test_held_out_predictions_line_up_with_the_table():
    frame = tables.table().assign(day=range(200, 0, -1), a=lambda f: f.a.mask(f.index == 3))
    frame.index += 100
    r = fs.report(frame, "y", models="linear", time="day")
    found = r.held_out()
    assert found.index.equals(frame.index)
    assert (found.reason[103], found.reason[299][:9]) == ("left out of the report", "too early")
    assert np.sqrt(((found.prediction - frame.y) ** 2).mean()) == pytest.approx(r["linear"].rmse)
    pd.testing.assert_series_equal(found.observed.drop(103), frame.y.drop(103), check_names=False)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a\nNA\n1\n\n2\n3\n4\n5\n6\nNA\n", [None, 1, None, 2, 3, 4, 5, 6, None]),
        ("a,other\n1,x\n2,y\n,\n\n\n", [1, 2, None]),
        ("a,other\n1,x\n\n2,y\n\n3,z\n\n4,z\n\n", [1, 2, 3, 4]),
    ],
    ids=["one column", "last row", "double spaced"],
)
def test_a_files_row_of_nothing_but_gaps_keeps_its_place(tmp_path, text, values):
    r = fs.report(tables.table()[["a", "y"]], "y", models="linear")
    (tmp_path / "new.csv").write_text(text)
    found, expected = r.predict(tmp_path / "new.csv"), r.predict({"a": values})
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected)
