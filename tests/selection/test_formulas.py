import numpy as np
import pytest
import statsmodels.formula.api as smf

import fisherscope as fs
from fisherscope.selection.data.design import build_design
from fisherscope.selection.data.formulas import formula_terms, parse_formula
from tests.selection import tables

FRAME = tables.table(rows=90).assign(
    kind=list("pqr") * 30, dose=[1, 1, 2, 5, 5] * 18, size=lambda frame: np.exp(frame.c)
)


def design_of(text, frame=FRAME):
    terms, _ = formula_terms(parse_formula(text), frame.drop(columns="y"))
    return build_design(terms, np.arange(len(frame)))


@pytest.mark.parametrize(
    "text",
    [
        "y ~ a * b + bs(c, df=4)",
        "y ~ a * kind + C(dose)",
        "y ~ kind * C(dose)",
        "y ~ (a + b + c) ** 2 - a:c",
        "y ~ a + I(a ** 2) + np.log(size) + I(b > 0)",
        "y ~ np.sin(2 * np.pi * a / 10**2) + I((kind == 'q') * b * -np.log(2))",
        "y ~ kind / a + Q('b') + C(dose, Treatment(5))",
    ],
)
def test_a_formula_spans_the_columns_that_statsmodels_gives_it(text):
    features, theirs = design_of(text).features, smf.ols(text, FRAME).exog
    ours = np.column_stack([np.ones(90), features])
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-9)
    np.testing.assert_allclose(features.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(features.std(axis=0), 1)


def test_a_dot_stands_for_every_predictor():
    names = design_of("y ~ . - dose - size").names
    assert names == ("a", "b", "c", "kind[q]", "kind[r]")


def test_names_and_labels_are_never_evaluated(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    frame = FRAME[["a", "b", "kind", "y"]].replace({"kind": {"q": code}})
    frame = frame.rename(columns={"a": code, "b": "log"})
    r = fs.report(frame, "y", models=["y ~ .", f"y ~ exp(`{code}`) * kind + sqrt(abs(log))"])
    assert code in [c.name for c in r["y ~ ."].identifiability.coefficients]
    assert [model.parameters for model in r.models] == [1, 5, 7]
    assert list(tmp_path.iterdir()) == []


def test_a_formula_names_the_target_and_forgives_letter_case():
    assert fs.report(FRAME, models=["Y ~ A + B"]).target == "y"


def test_gaps_in_a_column_that_no_formula_uses_cost_no_rows():
    frame = FRAME.assign(b=FRAME.b.mask(FRAME.index < 5))
    r = fs.report(frame, models=["y ~ a"])
    assert (r.rows_used, r.left_out["b"]) == (90, "in no formula")
    assert fs.report(frame, models=["y ~ a", "linear"]).rows_used == 85


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ print(a)", "calls print, which is not allowed"),
        ("y ~ a.mean()", "calls a.mean, which is not allowed"),
        ("y ~ sise", "Did you mean 'size'"),
        ("y ~ a +* b", "Cannot use the formula"),
        ("y ~ bs(a, df=1)", "Cannot use the formula"),
        ("y ~ log(kind)", "Cannot use the formula"),
        ("y ~ a | b", "Cannot read the formula"),
        ("y ~", "Cannot read the formula"),
        ("y + b ~ a", "target's name alone"),
        ("log(y) ~ a", "a column of its own"),
        ("y ~ log(a)", r"log\(a\) .* is not a finite number in \d+ rows"),
        ("a ~ b", "same target"),
        ("y ~ a + y", "from itself"),
        ("y ~ a - 1", "no intercept"),
        ("y ~ 1", "is the baseline"),
        ("y ~ bs(a, df=1000000)", "the limit is 10,000"),
        ("y ~ (a + b + c) ** 40", "expands to over"),
        ("y ~ a ** 999999999", "expands to over"),
        ("y ~ ((a + b + c + size) ** 4) ** 9", "expands to over"),
        ("y ~ " + "*".join(["(a + b + c)"] * 30), "expands to over"),
        ("y ~ " + ":".join(f"I(a + {i})" for i in range(11)), "11 columns in one term"),
        ("y ~ " + ":".join(f"C(a > {i / 9})" for i in range(7)), "limit is"),
        ("y ~ I(a * 9**9**9)", "not a finite number"),
        ("y ~ {a + I(9) ** I(9) ** I(9)}", "not a finite number"),
        ("y ~ I(a * (1 << 10**12))", "not a finite number"),
        ("y ~ I(kind == 'p' * 10**11)", "not a finite number"),
        ("y ~ bs(a, knots=[0] * 10**10)", "not a finite number"),
        ("y ~ poly(a, 5000)", "degree of 5,000, and the limit is 100"),
        ("y ~ bs(a, 4, None, 2 * 1000)", "degree of 2,000"),
        ("y ~ log(cr(a, df=5 * 10**3))", "df of 5,000"),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(text, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        fs.report(FRAME, "y", models=[text])
