import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats

import fisherscope as fs
from tests.description.models import ORDERED, SIMPLEX, UNIT, coins, die, line

COINS = {"family": "probabilities", "domain": UNIT}


def shared(bias):
    return fs.FunctionModel(lambda theta, coin: theta[0 * coin], [bias])


def fitted_coins(counts):
    counts = np.array(counts)
    return {
        "one": shared(counts[:, 1].sum() / counts.sum()),
        "two": coins(counts[:, 1] / counts.sum(1)),
    }


def entropy_length(counts):
    return sum(counts) * stats.entropy(counts)


def coin_formula(n):
    return math.log(n * math.pi / 2) / 2


@pytest.mark.parametrize(
    ("counts", "best"), [([[60, 40], [90, 210]], "two"), ([[52, 48], [149, 151]], "one")]
)
def test_the_total_is_the_data_given_the_fit_plus_the_model(counts, best):
    result = fs.description_length(fitted_coins(counts), [0, 1], counts=counts, **COINS)
    one = entropy_length(np.sum(counts, axis=0)) + coin_formula(400)
    two = sum(map(entropy_length, counts)) + coin_formula(100) + coin_formula(300)
    assert (result["one"].value, result["two"].value) == pytest.approx((one, two), abs=1e-8)
    assert result["two"].data + result["two"].complexity == pytest.approx(two)
    assert (result.best, next(iter(result)), result.decided, result.warnings) == (
        best,
        best,
        True,
        (),
    )


def test_rows_and_counts_agree_and_bits_are_nats_over_log_two():
    counts = [[6, 14], [25, 5]]
    x, y = np.repeat([0, 0, 1, 1], np.ravel(counts)), np.repeat([0, 1, 0, 1], np.ravel(counts))
    nats = fs.description_length(fitted_coins(counts), [0, 1], counts=counts, **COINS)
    bits = fs.description_length(fitted_coins(counts), x, y.astype(bool), unit="bits", **COINS)
    for field in ("value", "lower", "upper", "data", "complexity", "remainder"):
        assert getattr(bits["two"], field) * math.log(2) == pytest.approx(
            getattr(nats["two"], field)
        )
    fields = json.loads(bits.to_json())
    assert (fields["best"], fields["n"], fields["unit"]) == ("two", 50, "bits")
    assert fields["models"]["one"]["d"] == 1
    assert "in bits" in repr(bits)


def test_exact_lengths_form_a_complete_code():
    total = 0.0
    for heads in range(5):
        y = [1] * heads + [0] * (4 - heads)
        model = fs.FunctionModel(lambda theta: theta, [heads / 4])
        length = fs.description_length({"coin": model}, y=y, exact=True, unit="bits", **COINS)
        total += math.comb(4, heads) * 2 ** -length["coin"].value
    assert total == pytest.approx(1)


def test_a_parent_ranked_below_its_nested_model_is_reported_with_the_n_that_cures_it():
    counts = [[2, 2], [2, 2]]
    options = {"counts": counts, "family": "probabilities", "domain": fs.Box(0.3, 0.7)}
    result = fs.description_length(fitted_coins(counts), [0, 1], **options)
    arc = 2 * (math.asin(0.7**0.5) - math.asin(0.3**0.5))
    # One coin has the volume arc, and two have arc²/2.
    assert any(f"up to n={8 * math.pi / arc**2:.4g}" in text for text in result.warnings)
    assert (result.best, result.decided) == ("two", False)
    exact = fs.description_length(fitted_coins(counts), [0, 1], exact=True, **options)
    assert exact["one"].complexity < exact["two"].complexity
    assert (exact.best, exact.decided, exact["one"].kind) == ("one", True, "bounds")
    (warning,) = exact.warnings
    assert warning.startswith("one, two: Two independent searches agreed")


def test_a_lead_smaller_than_the_remainder_decides_nothing():
    counts = [[7, 3], [3, 6]]
    result = fs.description_length(fitted_coins(counts), [0, 1], counts=counts, **COINS)
    assert not result.decided
    assert "n=19 is too small" in result.warnings[0]


def test_a_tie_decides_nothing():
    result = fs.description_length({"a": die(2), "b": die(2)}, counts=[500, 500], **COINS)
    assert not result.decided
    assert "within the numerical error" in result.warnings[0]


def test_a_poor_fit_is_reported_and_one_on_the_boundary_is_not():
    counts = [[30, 70], [60, 40]]
    models = {"poor": coins([0.5, 0.5]), "ordered": coins([0.55, 0.55])}
    domains = {"poor": UNIT, "ordered": ORDERED}
    result = fs.description_length(
        models, [0, 1], counts=counts, family="probabilities", domain=domains
    )
    (warning,) = result.warnings
    gain = 200 * math.log(2) - sum(map(entropy_length, counts))
    assert warning.startswith("poor: Its parameters do not maximise")
    assert f"by {gain:.3g} nats" in warning
    assert (result.best, result.decided) == ("ordered", False)


def test_data_that_a_model_rules_out_have_infinite_length():
    models = {"never": fs.FunctionModel(lambda theta: theta, [0.0]), "fair": die(2)}
    result = fs.description_length(models, counts=[50, 50], **COINS)
    assert (result.best, result["never"].value) == ("fair", math.inf)
    assert json.loads(result.to_json())["models"]["never"]["data"] == "inf"
    assert "inf" in repr(result)


def test_a_rival_of_infinite_length_that_a_refit_would_put_first_decides_nothing():
    models = {"never": shared(0.0), "two": coins([0.01, 0.01])}
    result = fs.description_length(models, [0, 1], counts=[[99, 1], [99, 1]], **COINS)
    assert (result.best, result.decided) == ("two", False)


@pytest.mark.parametrize("unit", [1e-5, 1, 100])
def test_a_poor_regression_is_reported_in_any_unit_of_y(unit):
    x = np.linspace(-1, 1, 50)
    y = unit * (3 * x + np.cos(40 * x))
    halved = fs.FunctionModel(lambda theta, x: theta * x, [1.5 * unit])
    options = {"family": "gaussian", "domain": fs.Box(0, 9 * unit), "budget": 200}
    result = fs.description_length({"m": halved}, x, y, sd=(unit / 9, 9 * unit), **options)
    gain = 25 * math.log(np.var(y - 1.5 * unit * x) / np.var(y - 3 * unit * x))
    stated = float(result.warnings[-1].split("code by ")[1].split()[0])
    assert stated == pytest.approx(gain, rel=0.05)


def test_a_noise_level_that_was_never_given_is_reported():
    mean = fs.FunctionModel(lambda theta: theta, [0.0])
    options = {"y": [-0.02, 0.02], "family": "gaussian", "domain": fs.Box(-9, 9), "budget": 200}
    assert "residuals is 0.02" in fs.description_length({"m": mean}, **options).warnings[-1]
    assert not fs.description_length({"m": mean}, sd=1, **options).warnings


Y = np.array([0.0, 3, 1, 2, 5, 1])


@pytest.mark.parametrize(
    ("function", "theta", "family", "law"),
    [
        (lambda t: t, [0.7], "poisson", stats.poisson(math.exp(0.7)).logpmf),
        (lambda t: t, [2.0], fs.families.Gaussian(sd=2), stats.norm(2, 2).logpdf),
        (lambda t: t, [2.0, 1.0], "gaussian_logvar", stats.norm(2, math.exp(0.5)).logpdf),
        (
            lambda t: torch.distributions.Laplace(t[0], t[1]),
            [1.0, 2.0],
            None,
            stats.laplace(1, 2).logpdf,
        ),
        (
            lambda t: torch.distributions.Binomial(5, t[0] / 4),
            [1.6],
            None,
            stats.binom(5, 0.4).logpmf,
        ),
        (
            lambda t: t * torch.arange(6),
            [0.5],
            "categorical",
            lambda y: y / 2 - np.log(np.exp(np.arange(6) / 2).sum()),
        ),
    ],
)
@pytest.mark.parametrize("has_inputs", [False, True])
def test_each_family_has_its_likelihood(function, theta, family, law, has_inputs):
    def repeated(t, x):
        one = function(t)
        return one.expand(len(x), -1) if family else one.expand((len(x),))

    model = fs.FunctionModel(repeated if has_inputs else function, theta)
    options = {"family": family, "domain": fs.Box(0.1, 3), "budget": 500}
    result = fs.description_length(
        {"m": model}, np.arange(6.0) if has_inputs else None, Y, **options
    )
    assert (result["m"].data, result.n) == (pytest.approx(-law(Y).sum()), 6)


def test_statsmodels_regressions_are_ranked_with_their_noise_fitted():
    import statsmodels.api as sm

    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 200)
    y = 1 + x - 2 * x**2 + 0.3 * random.normal(size=200)
    fits = {degree: sm.OLS(y, np.vander(x, degree + 1)).fit() for degree in (1, 2, 3)}
    result = fs.description_length(fits, y=y, domain=fs.Box(-5, 5), sd=(0.1, 2))
    design = fits[2].model.exog
    volume = 1e3 * np.linalg.det(design.T @ design / 200) ** 0.5 * 2**0.5 * (1e3 - 2**-3) / 3
    assert result[2].data == pytest.approx(-fits[2].llf)
    assert result[2].complexity == pytest.approx(2 * math.log(100 / math.pi) + math.log(volume))
    assert (list(result), result.decided, result.warnings) == ([2, 3, 1], True, ())
    with pytest.raises(fs.FisherscopeError, match=r"Model 1: .*sd="):
        fs.description_length(fits, y=y, domain=fs.Box(-5, 5))


def test_scikit_learn_classifiers_take_their_own_labels_and_columns():
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    random = np.random.default_rng(1)
    x = random.normal(size=(150, 2))
    y = np.where(x[:, 0] + random.logistic(size=150) > 0, "yes", "no")
    columns = {"signal": x[:, :1], "noise": x[:, 1:]}
    fits = {name: LogisticRegression(C=1e9).fit(each, y) for name, each in columns.items()}
    result = fs.description_length(fits, columns, y, domain=fs.Box(-5, 5), tolerance=0.05)
    loss = log_loss(y, fits["signal"].predict_proba(columns["signal"]), normalize=False)
    assert (result.best, result["signal"].data) == ("signal", pytest.approx(loss))
    one = {"models": {"m": fits["signal"]}, "X": x[:, :1], "domain": fs.Box(-5, 5), "budget": 64}
    assert fs.description_length(y=y[:, None], **one)["m"].data == pytest.approx(loss)
    for labels in (["maybe"] * 150, [[1], [1, 2]], [{}] * 150, y == "yes", 3):
        with pytest.raises(fs.FisherscopeError, match="not fitted on"):
            fs.description_length(y=labels, **one)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": []}, "distinct names"),
        ({"y": None}, "outcomes once"),
        ({"counts": [1, 1, 1]}, "outcomes once"),
        ({"y": [0, 3]}, "classes 0 to 2"),
        ({"y": [[0, 1, 0]]}, "counts="),
        ({"y": None, "counts": [1, 1]}, "last axis"),
        ({"y": None, "counts": [1, -1, 2]}, "whole numbers"),
        ({"unit": "bit"}, "Did you mean 'bits'"),
        ({"domain": None}, "Model 'die': domain is missing"),
        ({"domain": {"dice": SIMPLEX}}, "Did you mean 'die'"),
        ({"domain": fs.Box(0, 0.2)}, "outside the domain"),
        ({"domain": fs.Box(0, 1, where=lambda theta: theta.sum() < 0.5)}, "break the domain's"),
        (
            {
                "models": {"a": shared(0.5), "b": shared(0.5)},
                "X": [0, 0],
                "y": [0, 1],
                "family": {"a": "probabilities", "b": "gaussian"},
            },
            "densities",
        ),
    ],
)
def test_bad_arguments_are_refused(change, message):
    options = {
        "models": {"die": die(3)},
        "y": [0, 1, 2],
        "family": "probabilities",
        "domain": SIMPLEX,
    }
    with pytest.raises(fs.FisherscopeError, match=message):
        fs.description_length(**options | change)


@given(
    name=st.sampled_from(["y", "counts"]),
    values=arrays.arrays(
        st.sampled_from([np.float32, np.float64]),
        st.sampled_from([(), (0,), (2,), (2, 1), (2, 2), (1, 2), (2, 1, 2), (3,)]),
        elements=st.sampled_from([0.0, 0.0, 1.0, 1.0, 1.0, 2.0, 0.5, -1.0, math.nan]),
    ),
    container=st.sampled_from([np.asarray, torch.tensor, np.ndarray.tolist]),
)
def test_odd_outcomes_give_the_right_length_or_a_clear_error(name, values, container):
    try:
        result = fs.description_length(
            {"m": shared(0.25)}, [0, 1], **{name: container(values)}, **COINS, budget=500
        )
    except fs.FisherscopeError:
        return
    tails, heads = (
        values.reshape(-1, 2).sum(0) if name == "counts" else (2 - values.sum(), values.sum())
    )
    assert result["m"].data == pytest.approx(-heads * math.log(0.25) - tails * math.log(0.75))
    assert result["m"].complexity == pytest.approx(coin_formula(heads + tails), abs=1e-6)


@pytest.mark.parametrize(
    ("d", "rows", "exact", "message"),
    [(1001, 1001, False, "limited to 1,000"), (101, 1, True, "to 100"), (9, 8, False, "singular")],
)
def test_a_model_beyond_a_limit_is_refused_before_its_fit_is_checked(d, rows, exact, message):
    # The parameters lie outside the box, which would be the next error.
    options = {"family": "bernoulli", "domain": fs.Box(1, 2), "exact": exact}
    with pytest.raises(fs.FisherscopeError, match=message):
        fs.description_length({"m": line(d)}, np.ones((rows, d)), np.ones(rows), **options)


def test_a_curve_takes_y_in_the_shape_that_it_returns():
    x, random = np.linspace(0, 1, 5), np.random.default_rng(0)
    y = np.array([x, -x]) + 0.1 * random.standard_normal((2, 5))
    curve = fs.CurveModel(lambda x, b: np.array([b * x, -b * x]), [1.0])
    result = fs.description_length({"a": curve}, x, y, sd=0.1, domain=fs.Box(0, 2))
    squares = np.square((y - [x, -x]) / 0.1).sum()
    assert result["a"].data == pytest.approx(squares / 2 + 10 * np.log(0.1 * np.sqrt(2 * np.pi)))
