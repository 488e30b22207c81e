"""Estimates and their intervals, against statsmodels and in simulation."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats

import fisherscope as fs
from benchmarks import intervals
from tests.selection import tables


def effects(frame, model="linear", **options):
    return fs.report(frame, "y", models=[model], folds=3, **options)[model].identifiability


def column(found, field):
    return np.array([getattr(each, field) for each in found.coefficients])


def mixed(family, rows=600):
    frame = tables.table(family=family, rows=rows).assign(kind=list("ppqr") * (rows // 4))
    return frame.assign(a=50 * frame.a + 7, b=(frame.a + frame.b) / 1000)


@pytest.mark.parametrize("family", tables.FAMILIES)
def test_estimates_in_own_units_are_those_of_statsmodels(family):
    frame = mixed(family)
    found = effects(frame, family=family)
    law = {"categorical": "Binomial"}.get(family, family.title())
    data = frame.assign(y=1 * (frame.y == "v")) if family == "categorical" else frame
    peer = smf.glm("y ~ a + b + c + kind", data, family=getattr(sm.families, law)()).fit()
    order = ["a", "b", "c", "kind[T.q]", "kind[T.r]"]
    quantile = stats.t.ppf(0.975, 594 if family == "gaussian" else np.inf)
    np.testing.assert_allclose(column(found, "unit_estimate"), peer.params[order], rtol=1e-4)
    np.testing.assert_allclose(column(found, "unit_half_width"), quantile * peer.bse[order], 1e-3)
    scales = np.append(frame[list("abc")].std(ddof=0), [1, 1])
    scales /= frame.y.std(ddof=0) if family == "gaussian" else 1
    np.testing.assert_allclose(column(found, "estimate"), peer.params[order] * scales, rtol=1e-4)
    assert found.covariance == "model"
    assert found.coefficients[0].classes == (("v", "u") if family == "categorical" else ())


def test_the_last_of_nested_terms_has_its_usual_coefficient():
    frame = mixed("gaussian")
    found, peer = effects(frame, "y ~ a * c"), smf.ols("y ~ a * c", frame).fit()
    assert found.nested
    assert found.coefficients[2].unit_estimate == pytest.approx(peer.params["a:c"])
    without = smf.ols("y ~ a + c", frame).fit().params
    np.testing.assert_allclose(column(found, "unit_estimate")[:2], without[1:])


def test_each_class_has_its_effect_against_the_first():
    random = np.random.default_rng(0)
    x = 10 * random.normal(size=500)
    y = np.array([10, 2, 9])[
        (np.outer(x, [0, 0.1, -0.05]) + random.gumbel(size=(500, 3))).argmax(1)
    ]
    (found,) = effects(pd.DataFrame({"x": x, "y": y}), family="categorical").coefficients
    peer = sm.MNLogit(y, sm.add_constant(x)).fit(disp=0).params[1]
    assert found.by_class == pytest.approx({"9": peer[0], "10": peer[1]}, rel=1e-4)
    first, second = (found.by_class.get(label, 0) for label in found.classes)
    assert found.unit_estimate == pytest.approx(first - second)


def standard_errors(found, X, groups):
    """Undo the t quantile, whose freedom is Satterthwaite's count of the groups, less one."""
    shares = pd.DataFrame(np.linalg.pinv(X)[1:].T ** 2).groupby(groups).sum()
    freedom = shares.sum() ** 2 / (shares**2).sum() - 1
    return column(found, "unit_half_width") / stats.t.ppf(0.975, freedom)


def test_uneven_noise_gets_the_hc3_covariance():
    frame = tables.table()
    frame["y"] = frame.a + frame.a.abs() * np.random.default_rng(1).normal(size=200)
    found, X = effects(frame), sm.add_constant(frame[list("abc")])
    assert (found.covariance, "uneven" in found.covariance_reason) == ("robust", True)
    expected = sm.OLS(frame.y, X).fit(cov_type="HC3").bse[1:]
    np.testing.assert_allclose(standard_errors(found, X, np.arange(200)), expected, rtol=1e-6)


def test_groups_get_the_cr2_covariance():
    sites = np.repeat(np.arange(12), [2, 3, 5, 10] * 2 + [40] * 4)
    frame = tables.table().assign(site=sites, y=lambda f: f.y + np.sin(3 * sites))
    X = sm.add_constant(frame[list("abc")]).to_numpy()
    residuals, inverse, meat = sm.OLS(frame.y, X).fit().resid, np.linalg.inv(X.T @ X), 0
    for rows in (sites == site for site in range(12)):
        values, vectors = np.linalg.eigh(np.eye(rows.sum()) - X[rows] @ inverse @ X[rows].T)
        score = X[rows].T @ (vectors / np.sqrt(values)) @ vectors.T @ residuals[rows]
        meat += np.outer(score, score)
    found = effects(frame, group="site")
    assert (found.covariance, "'site'" in found.covariance_reason) == ("clustered", True)
    expected = np.sqrt(np.diag(inverse @ meat @ inverse))[1:]
    np.testing.assert_allclose(standard_errors(found, X, sites), expected, rtol=1e-6)


def test_several_classes_in_groups_are_close_to_statsmodels():
    frame = pd.concat([tables.table(rows=300).assign(site=range(300))] * 3)
    frame["y"] = pd.qcut(frame.y, 3, labels=False)
    found = effects(frame, group="site", family="categorical").coefficients[0]
    peer = sm.MNLogit(frame.y, sm.add_constant(frame[list("abc")])).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": frame.site.to_numpy()}
    )
    assert found.classes == ("2", "0")
    assert found.unit_half_width == pytest.approx(2 * peer.bse.loc["a", 1], rel=0.05)


def test_an_effect_that_one_group_decides_is_not_given_as_certain():
    frame = tables.table().assign(site=np.arange(200) // 10, treated=np.arange(200) < 10)
    plain = effects(frame.drop(columns="site")).coefficients[-1]
    assert effects(frame, group="site").coefficients[-1].half_width > plain.half_width


@pytest.mark.parametrize(
    ("draw", "covariance"),
    [
        (intervals.uneven, "robust"),
        (intervals.overdispersed, "robust"),
        (intervals.clustered, "clustered"),
        (intervals.clustered_classes, "clustered"),
        (intervals.serial, "serial"),
    ],
)
def test_a_half_width_is_twice_the_scatter_of_estimates_on_fresh_tables(draw, covariance):
    def slope(columns):
        X, y = sm.add_constant(columns["x"]), 1.0 * columns["y"]
        if draw is intervals.overdispersed:
            return sm.Poisson(y, X).fit([1, 0.5], disp=0).params[1]
        if draw is intervals.clustered_classes:
            return sm.Logit(y, X).fit(disp=0).params[1]
        return np.linalg.lstsq(X, y)[0][1]

    random = np.random.default_rng(0)
    scatter = np.std([slope(draw(random, 400)[0]) for _ in range(100)])
    drawn = [draw(random, 400) for _ in range(16 if covariance == "serial" else 4)]
    found = [effects(pd.DataFrame(columns), **options) for columns, options in drawn]
    assert {each.covariance for each in found} == {covariance}
    assert 1.7 < np.mean([each.coefficients[0].unit_half_width for each in found]) / scatter < 3.2


@pytest.mark.parametrize("family", ["categorical", "poisson"])
def test_a_separated_level_is_bounded_on_one_side_and_the_rest_keep_their_estimates(family):
    frame = mixed(family)
    frame.loc[frame.kind == "r", "y"] = 0 if family == "poisson" else "u"
    r = fs.report(frame, "y", models=["linear"], family=family, folds=3)
    found = r["linear"].identifiability
    assert column(found, "one_sided").tolist() == [False] * 4 + [True]
    assert found.coefficients[4].half_width == found.coefficients[4].rows_needed == math.inf
    assert -15 < found.coefficients[4].estimate < -1
    rest = effects(frame[frame.kind != "r"], family=family)
    for field in ("unit_estimate", "unit_half_width"):
        np.testing.assert_allclose(column(found, field)[:4], column(rest, field), rtol=1e-3)
    for text in (repr(r), r.details()):
        assert "bound the effect of kind[r] on one side only" in " ".join(text.split())


def test_a_steep_effect_that_the_data_do_bound_is_not_called_one_sided():
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    frame = pd.DataFrame({"x": x, "y": random.random(3000) < special.expit(30 * x)})
    (found,) = effects(frame).coefficients
    assert not found.one_sided
    assert found.unit_estimate == pytest.approx(30, abs=found.unit_half_width)


def test_no_fewer_rows_are_asked_for_than_a_fit_needs():
    frame = tables.table().assign(y=lambda f: f.a + f.b + f.y / 1e4)
    assert column(effects(frame), "rows_needed").tolist() == [5, 5, 5]
    frame["y"] = np.random.default_rng(0).choice(list("uvwx"), len(frame))
    linear = fs.report(frame, "y", models=["linear"], half_width=10)["linear"]
    assert column(linear.identifiability, "rows_needed").tolist() == [linear.parameters] * 3
