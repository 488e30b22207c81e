import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import fisherscope as fs
from tests.selection import tables

Z = stats.norm.ppf(0.975)


def found(frame, model="linear", **options):
    return fs.report(frame, "y", models=[model], **options)[model].identifiability


def standardised(frame):
    return (frame - frame.mean()) / frame.std(ddof=0)


@pytest.mark.parametrize("family", tables.FAMILIES)
def test_rows_needed_follow_from_statsmodels_standard_errors(family):
    frame = tables.table("linear", family, rows=4000).assign(kind=list("ppqr") * 1000)
    frame["b"] += frame.a
    columns = standardised(frame[list("abc")]).join(pd.get_dummies(frame.kind, dtype=float))
    columns = sm.add_constant(columns.drop(columns="p"))
    peer = {
        "gaussian": lambda: sm.OLS(standardised(frame.y), columns).fit(),
        "categorical": lambda: sm.Logit(frame.y == "u", columns).fit(disp=0),
        "poisson": lambda: sm.Poisson(frame.y, columns).fit(disp=0),
    }[family]()
    result = found(frame, family=family, half_width=0.02)
    assert [c.name for c in result.coefficients] == ["a", "b", "c", "kind[q]", "kind[r]"]
    # The information is taken at the penalised fit, which is close to theirs but not the same.
    expected = 4000 * (Z * peer.bse.to_numpy()[1:] / 0.02) ** 2
    np.testing.assert_allclose([c.rows_needed for c in result.coefficients], expected, rtol=0.03)
    assert result.unresolved_count == 0


def test_several_classes_report_their_least_known_pair():
    random = np.random.default_rng(0)
    x = standardised(pd.DataFrame({"x": random.normal(size=5000)}))
    y = (np.outer(x.x, [0, 1, -0.5]) + np.array([0, -1, 1]) + random.gumbel(size=(5000, 3))).argmax(
        1
    )
    errors = [
        sm.MNLogit((y + shift) % 3, sm.add_constant(x)).fit(disp=0).bse.loc["x"].max()
        for shift in range(3)
    ]
    result = found(x.assign(y=y), family="categorical")
    assert result.coefficients[0].half_width == pytest.approx(Z * max(errors), rel=0.02)


def test_that_many_rows_do_pin_the_coefficient():
    rows = found(tables.table(rows=2000), half_width=0.08).coefficients[0].rows_needed
    frames = [tables.table(rows=int(rows), seed=seed) for seed in range(300)]
    estimates = [np.linalg.lstsq(frame[list("abc")], frame.y)[0][0] for frame in frames]
    spread = math.sqrt(1 + 0.7**2 + 0.4**2 + 0.7**2)
    assert np.mean(np.abs(np.array(estimates) - 1) < 0.08 * spread) == pytest.approx(0.95, abs=0.03)


def test_an_exact_dependence_is_named_and_never_pinned():
    frame = tables.table()
    frame["total"] = 3 * frame.a + 4 * frame.b + 10
    r = fs.report(frame, "y", models=["linear"])["linear"]
    (combination,) = r.identifiability.unresolved
    spreads = np.array([3 * frame.a.std(), 4 * frame.b.std(), -frame.total.std()])
    expected = dict(zip(["a", "b", "total"], spreads / np.linalg.norm(spreads), strict=True))
    assert combination.weights == pytest.approx(expected)
    assert combination.half_width == math.inf
    never = [c.name for c in r.identifiability.coefficients if c.rows_needed == math.inf]
    assert never == ["a", "b", "total"]
    assert (r.parameters, r.resolved) == (5, 4)


def test_a_near_dependence_is_named_with_its_width():
    frame = tables.table()
    frame["twin"] = frame.a + np.random.default_rng(9).normal(size=200) / 100
    (combination,) = found(frame).unresolved
    assert combination.weights == pytest.approx({"a": 0.707, "twin": -0.707}, abs=0.01)
    scaled = standardised(frame)
    peer = sm.OLS(scaled.y, sm.add_constant(scaled.drop(columns="y"))).fit()
    error = peer.t_test([0, 0.7071, 0, 0, -0.7071]).sd.item()
    assert combination.half_width == pytest.approx(Z * error, rel=0.02)


def test_an_empty_cell_of_an_interaction_is_named():
    frame = tables.table(rows=210).assign(f=list("pppqqpq") * 30, g=list("rsrrrsr") * 30)
    result = found(frame, "y ~ a + f * g")
    assert [list(c.weights) for c in result.unresolved] == [["f[q]:g[s]"]]
