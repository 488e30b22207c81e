"""The verbs for effective dimension: shapes, results, bounds, layers and bad input."""

import dataclasses
import json
import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fisherscope as fs
from tests.dimension.small_models import classifier_fisher, dimension_of, inputs, network, planted

NET, X = network(3, 6, 3), inputs(40, 3)
FISHER = classifier_fisher(NET, X)


def measure(**options):
    return fs.effective_dimension(NET, X, **{"family": "categorical"} | options)


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("n", [1000, 1e3, np.int64(1000), np.array(1e3), torch.tensor(1000)])
def test_one_n_gives_floats(n):
    result = measure(n=n)
    assert {type(x) for x in (result.value, result.lower, result.upper, result.resolved)} == {float}
    assert result.value == pytest.approx(dimension_of(FISHER, 1000), rel=1e-9)


@pytest.mark.parametrize("n", [[1e3], (1e5, 1e3), range(10, 40, 10), torch.tensor([100, 100])])
def test_several_n_give_arrays_in_their_order(n):
    expected = [dimension_of(FISHER, float(each)) for each in n]
    np.testing.assert_allclose(measure(n=n).value, np.array(expected), rtol=1e-9, strict=True)


def test_n_defaults_to_the_number_of_inputs():
    assert measure().n == 40
    assert measure().spectrum.effective_dimension().value == pytest.approx(dimension_of(FISHER, 40))


def test_results_are_frozen_and_can_be_pickled():
    result = measure(n=[100, 1000])
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.value = 0
    for array in (result.value, result.spectrum.eigenvalues):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    assert pickle.loads(pickle.dumps(result)).to_json() == result.to_json()


def test_json_is_strict_and_records_how_the_number_was_made():
    result = measure(n=1e4, domain=fs.Box(-1, 1), method="plain", budget=20, seed=7, scale="abbas")
    fields = strict(result.to_json())
    expected = {"kind": "estimate", "upper": "inf", "d": 45, "inputs": 40, "seed": 7}
    expected |= {"scale": "abbas", "domain": "Box(-1, 1)", "max_rank": 10_000, "method": "plain"}
    assert fields | expected == fields
    assert (fields["value"], fields["engine"]) == (result.value, result.engine)
    assert strict(result.spectrum.to_json())["draws"] == 20


def test_a_result_prints_its_numbers_its_claim_and_its_warnings():
    result = measure(n=[10, 1e6])
    for text in (repr(result), result._repr_html_()):
        for words in ("(exact)", "1,000,000", f"{result.value[1]:.4g}", "resolved", "is small"):
            assert words in text


def test_the_spectrum_holds_the_unnormalised_eigenvalues():
    spectrum = fs.fisher_spectrum(NET, X, family="categorical")
    np.testing.assert_allclose(
        spectrum.eigenvalues[0], np.linalg.eigvalsh(FISHER)[::-1], atol=1e-13
    )
    assert spectrum.mean_trace == pytest.approx(FISHER.trace())
    assert (spectrum.d, spectrum.rank, spectrum.trusted_up_to) == (45, 38, math.inf)


def test_bounds_enclose_the_value_and_a_wide_bracket_says_what_would_narrow_it():
    sizes = [100, 1e8]
    result = measure(n=sizes, max_rank=6)
    exact = np.array([dimension_of(FISHER, n) for n in sizes])
    assert result.kind == "bounds"
    assert (result.value == result.lower).all()
    assert ((result.lower <= exact) & (exact <= result.upper)).all()
    assert (result.resolved <= measure(n=sizes).resolved).all()
    (warning,) = [text for text in result.warnings if "uninformative" in text]
    assert all(remedy in warning for remedy in ("max_rank", "tolerance=", "inputs", "params="))
    assert not any("uninformative" in text for text in measure(n=100, max_rank=30).warnings)


def test_bounds_over_draws_and_over_a_ball_enclose_the_exact_values():
    draws = fs.Draws(np.random.default_rng(0).uniform(-1, 1, (3, 45)))
    for options, kind in [({"domain": draws}, "bounds"), ({"domain": fs.Ball(0.01)}, "interval")]:
        budget = {} if kind == "bounds" else {"budget": 16}
        bounded = measure(n=1e3, max_rank=15, **options, **budget)
        assert bounded.kind == kind
        assert bounded.lower < measure(n=1e3, **options).value < bounded.upper


def test_a_tolerance_narrows_bounds_to_an_interval():
    result = measure(n=[1e3, 1e4], max_rank=6, tolerance=0.05)
    exact = [dimension_of(FISHER, n) for n in result.n]
    assert result.kind == "interval"
    assert (result.upper - result.lower <= 0.1 * result.value).all()
    np.testing.assert_allclose(result.value, exact, rtol=0.075)
    assert not any("missed" in text or "uninformative" in text for text in result.warnings)


def test_narrowing_that_runs_out_of_time_says_so():
    result = measure(n=1e4, max_rank=6, tolerance=1e-9, seconds=0.05)
    assert any("was missed" in text for text in result.warnings)


def test_each_layer_has_the_dimension_of_its_own_block():
    table = fs.fisher_spectrum(NET, X, family="categorical", layers=True).layers(1e4)
    blocks = FISHER[:24, :24], FISHER[24:, 24:]
    assert [(layer.name, layer.d) for layer in table.layers] == [("0", 24), ("2", 21)]
    for layer, block in zip(table.layers, blocks, strict=True):
        assert layer.value == pytest.approx(dimension_of(block, 1e4), rel=1e-9)
        assert layer.trace_share == pytest.approx(block.trace() / FISHER.trace())
    assert table.whole.value == pytest.approx(dimension_of(FISHER, 1e4), rel=1e-9)
    assert "do not add up" in repr(table)
    assert "do not add up" in table.plot().get_suptitle()
    assert strict(table.to_json())["layers"][1]["value"] == table.layers[1].value


def test_compare_maps_names_to_results_and_takes_options_by_name():
    models = {"net": NET, "last layer": NET, "line": network(3, 1)}
    families = {"net": "categorical", "last layer": "categorical", "line": "gaussian"}
    results = fs.compare(models, X, n=1e4, family=families, params={"last layer": NET[2]})
    assert list(results) == list(models)
    assert results["net"].value == pytest.approx(dimension_of(FISHER, 1e4))
    assert results["last layer"].value == pytest.approx(dimension_of(FISHER[24:, 24:], 1e4))
    assert all(name in repr(results) for name in models)
    assert strict(results.to_json())["models"]["line"]["d"] == 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n": 6}, "Pass n of 7 or more"),
        ({"n": [100, -1]}, "n=-1 is too small"),
        ({"n": 18, "scale": "abbas"}, "Pass n of 19 or more"),
        ({"n": 1.01, "scale": "abbas"}, "Pass n of 19 or more"),
        ({"n": 40, "scale": "abbas", "gamma": 0.5}, "Pass n of 49 or more"),
        ({"n": math.nan}, "finite"),
        ({"n": 10**400}, "too large"),
        ({"n": []}, "empty"),
        ({"n": [[100]]}, "finite number"),
        ({"scale": "abas"}, "Did you mean 'abbas'"),
        ({"gamma": 0.5}, 'scale="abbas"'),
        ({"scale": "abbas", "gamma": 2}, "out of range"),
        ({"domain": (-1, 1)}, r"fs\.Box"),
        ({"tolerance": 0}, "above 0"),
        ({"budget": 100}, "Box or Ball"),
        ({"domain": fs.Box(0, 1), "method": "quadrature"}, "at most 3"),
        ({"domain": fs.Box(0, 1), "method": "smc", "max_rank": 5}, "Raise max_rank"),
        ({"client": "here"}, "dask"),
        ({"checkpoint": 3}, "not a path"),
    ],
)
def test_bad_options_are_refused_with_a_remedy(options, words):
    with pytest.raises(fs.FisherscopeError, match=words):
        measure(**options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fs.effective_dimension(planted([1]), family="gaussian"), "n defaults to"),
        (lambda: measure().spectrum.layers(), "layers=True"),
        (lambda: fs.fisher_spectrum(NET, X, layers=True, domain=fs.Ball(1)), "Draws"),
        (lambda: fs.compare([NET], X), "names to models"),
        (lambda: fs.compare({"a": NET}, X, famly="categorical"), "Did you mean 'family'"),
        (lambda: fs.compare({"a": NET}, X, family={"b": "gaussian"}), "Unknown model"),
        (lambda: fs.compare({"a": NET, "b": 3}, X, family="categorical"), "Model 'b'"),
    ],
)
def test_bad_calls_are_refused_with_a_remedy(call, words):
    with pytest.raises(fs.FisherscopeError, match=words):
        call()


@pytest.mark.parametrize(
    ("d", "domain"), [(2, None), (2, fs.Draws([[0, 1]])), (1, fs.Box(0, 1)), (5, fs.Ball(1))]
)
def test_a_fisher_matrix_of_zero_is_refused(d, domain):
    budget = 64 if isinstance(domain, fs.Box | fs.Ball) else None
    with pytest.raises(fs.FisherscopeError, match="Fisher matrix is zero"):
        fs.fisher_spectrum(planted([0] * d), n=100, family="gaussian", domain=domain, budget=budget)


ODD = st.one_of(
    st.floats(),
    st.integers(-3, 40),
    st.sampled_from([None, True, "", "smc", "abbas", [], [1e3, None], {}, 1j, 10**30, b"x"]),
    st.sampled_from([np.ones((2, 2)), np.array([50, 60]), torch.tensor(50.0), np.array("a")]),
)
OPTIONS = ["n", "scale", "gamma", "seed", "tolerance", "method", "seconds", "domain", "client"]


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(OPTIONS), ODD, max_size=2), st.booleans())
def test_odd_options_give_the_right_value_or_a_clear_error(odd, integrate):
    options = {"n": 100} | ({"domain": fs.Ball(1), "budget": 16} if integrate else {}) | odd
    try:
        result = fs.effective_dimension(planted([3, 1]), family="gaussian", **options)
    except fs.FisherscopeError:
        return
    kappa = result.kappa
    expected = (np.log1p(1.5 * kappa) + np.log1p(0.5 * kappa)) / np.log(kappa)
    np.testing.assert_allclose(result.value, expected, rtol=1e-9)
    assert strict(result.to_json())["kind"] == result.kind
    assert "Effective dimension" in repr(result)
