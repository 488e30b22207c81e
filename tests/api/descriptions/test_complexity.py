import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fisherscope as fs
from tests.description.models import SIMPLEX, UNIT, coins, die

DIE = {"n": 100, "family": "probabilities", "domain": SIMPLEX, "budget": 3000}


def test_results_print_and_turn_into_strict_json():
    coin = {"n": [10, 100], "family": "probabilities", "domain": UNIT}
    formula, exact = fs.complexity(die(2), **coin), fs.exact_complexity(die(2), **coin)
    assert "2.528" in repr(formula)
    assert "2.581" in exact._repr_html_()
    fields = json.loads(formula.to_json())
    assert fields["log_volume"] == pytest.approx(math.log(math.pi))
    assert (fields["n"], fields["domain"], fields["tolerance"]) == ([10, 100], "Box(0, 1)", 0.01)


def test_the_seed_alone_sets_the_result_and_nothing_is_disturbed():
    model = fs.FunctionModel(die(3)._function[0], torch.tensor([0.2, 0.3]))
    states = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (fs.complexity(model, seed=seed, **DIE).value for seed in (1, 1, 2))
    assert first == again != other
    assert first == fs.complexity(die(3), seed=1, **DIE).value
    assert torch.equal(model.theta, torch.tensor([0.2, 0.3]))
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (np.random.get_state()[1] == states[1]).all()  # noqa: NPY002


def test_a_function_with_float32_constants_runs_in_float32():
    mixing = torch.eye(2)
    model = fs.FunctionModel(lambda theta, coin: (mixing @ theta)[coin], torch.tensor([0.2, 0.3]))
    result = fs.complexity(model, [0, 1], n=100, family="probabilities", domain=UNIT)
    assert result.kind == "interval"
    assert result.lower <= math.log(25 * math.pi) <= result.upper < result.lower + 0.1


def test_a_checkpoint_spares_the_work_and_gives_the_same_result(tmp_path, monkeypatch):
    first = fs.complexity(die(3), checkpoint=tmp_path / "kept", **DIE)
    monkeypatch.setattr("fisherscope.description.sampler.volume_elements", None)
    assert fs.complexity(die(3), checkpoint=tmp_path / "kept", **DIE).to_dict() == first.to_dict()


def test_a_cluster_gives_the_local_result():
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **settings) as pool,
        Client(pool, set_as_default=False) as client,
    ):
        spread = fs.complexity(die(3), client=client, **DIE)
    assert spread.value == pytest.approx(fs.complexity(die(3), **DIE).value, rel=1e-12)


def test_a_fitted_regression_says_which_noise_it_assumes():
    from sklearn.linear_model import LinearRegression

    x = np.array([[-1.0], [1.0]])
    fit = LinearRegression().fit(x, [0.0, 1.0])
    assumed = fs.complexity(fit, x, n=1e4, domain=UNIT)
    assert assumed.log_volume == pytest.approx(0, abs=1e-9)
    assert "noise" in assumed.warnings[0]
    known = fs.complexity(fit, x, n=1e4, domain=UNIT, sd=0.1)
    assert (known.log_volume, known.warnings) == (pytest.approx(math.log(100)), ())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domain": None}, "domain is missing"),
        ({"domain": fs.Draws([[0.2, 0.2]])}, "domain is a Draws"),
        ({"domain": UNIT}, "not probabilities"),
        ({"domain": fs.Box(0, 1, where=lambda theta: theta[0] == theta[1])}, "too thin"),
        ({"n": None}, "n="),
        ({"n": 0}, "too small"),
        ({"budget": 10}, "too small"),
        ({"sd": 1}, "gaussian"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        fs.complexity(die(3), **DIE | options)


ODD = st.sampled_from(
    [None, True, -1, 0, 1e-300, 3, 64, 70.0, math.nan, math.inf, "3", [], [4, 6], [[2]], np.int8(8)]
)


@given(
    verb=st.sampled_from(["complexity", "exact_complexity"]),
    option=st.sampled_from(["n", "seed", "family", "domain", "params", "X", "budget", "seconds"]),
    value=ODD,
    dtype=st.sampled_from([np.int8, np.int64, np.uint16]),
)
def test_odd_arguments_give_the_right_value_or_a_clear_error(verb, option, value, dtype):
    options = {
        "X": np.array([0, 1]).astype(dtype),
        "n": 4,
        "family": "probabilities",
        "domain": UNIT,
    }
    if verb == "complexity" or option not in ("budget", "seconds"):
        options[option] = value
    try:
        result = getattr(fs, verb)(coins([0.5, 0.5]), **options)
    except fs.FisherscopeError:
        return
    half = np.array(result.n) / 2
    if verb == "complexity":
        assert np.all(
            np.abs(result.value - np.log(half * math.pi / 2)) <= 2 * (result.value - result.lower)
        )
    else:
        assert result.value == pytest.approx(2 * fs.multinomial_complexity(2, half), abs=1e-6)
