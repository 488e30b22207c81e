"""Parameters, points and outputs, as people pass them to curve_fit."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds

import fisherscope as fs
from fisherscope.adapters.adapted import adapt
from tests.models.curves.cases import T, decay, decay_jacobian, information

J = decay_jacobian(T, 2, 0.3)


@pytest.mark.parametrize(
    ("f", "popt", "names"),
    [
        (decay, {"k": 0.3, "a": 2}, ("a", "k")),
        (decay, pd.Series({"k": 0.3, "a": 2}), ("a", "k")),
        (lambda t, *p: decay(t, *p), [2, 0.3], ("p[0]", "p[1]")),
        (lambda t, *p: decay(t, *p), {"dose": 2, "rate": 0.3}, ("dose", "rate")),
        (lambda t, **p: decay(t, **p), {"a": 2, "k": 0.3}, ("a", "k")),
        (lambda t, a, k, c=0: decay(t, a, k) + c, (2, 0.3), ("a", "k")),
        (lambda t, a, c=0, *, k: decay(t, a, k) + c, {"k": 0.3, "a": 2}, ("a", "k")),
        (partial(lambda t, a, k, c: decay(t, a, k) + c, c=1), [2, 0.3], ("a", "k")),
        (np.vectorize(lambda t, a, k: a * math.exp(-k * t)), [2, 0.3], ("a", "k")),
    ],
)
def test_the_signature_gives_the_names(f, popt, names):
    model = fs.CurveModel(f, popt)
    assert model.names == names
    np.testing.assert_allclose(information(model, T), J.T @ J)


@pytest.mark.parametrize(
    "bounds",
    [
        ([0, -np.inf], 5),
        ([0, None], [5, 5]),
        Bounds([0, -np.inf], 5),
        {"a": (0, 5), "k": (None, 5)},
    ],
)
def test_bounds_come_in_any_usual_form(bounds):
    lower, upper = adapt(fs.CurveModel(decay, [2, 0.3], bounds=bounds), T).model.bounds
    assert (lower.tolist(), upper.tolist()) == ([0, -np.inf], [5, 5])


def two_species(t, a, k):
    return decay(t, a, k), a - decay(t, a, k)


@pytest.mark.parametrize(
    "arrange",
    [tuple, np.array, np.column_stack, np.concatenate, lambda both: np.column_stack(both).ravel()],
)
def test_several_outputs_are_grouped_by_point(arrange):
    model = fs.CurveModel(lambda t, a, k: arrange(two_species(t, a, k)), [2, 0.3], sd=[1, 0.5])
    other = np.array([1, 0]) - J
    np.testing.assert_allclose(information(model, T), J.T @ J + 4 * other.T @ other)
    adapted, both = adapt(model, T), two_species(T, 2, 0.3)
    for y in (arrange(both), np.column_stack(both)):
        assert np.array_equal(adapted.arranged(y, "y"), np.column_stack(both))


def test_a_complex_value_is_two_outputs():
    model = fs.CurveModel(lambda t, a, k: decay(t, a, k) * np.exp(1j * t), [2, 0.3])
    np.testing.assert_allclose(information(model, T), J.T @ J)
    assert adapt(model, T).arranged(T * (1 + 2j), "y")[0].tolist() == [0.5, 1]


@pytest.mark.parametrize("count", [2, 20])
@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda t, s: (t, s), lambda x: x),
        (lambda t, s: np.column_stack([t, s]), lambda x: x.T),
        (lambda t, s: {"t": t, "s": s}, lambda x: (x["t"], x["s"])),
        (lambda t, s: pd.DataFrame({"t": t, "s": s}), lambda x: (x.t, x.s)),
        (lambda t, s: (t, s, 7.0), lambda x: x[:2]),
    ],
)
def test_several_predictors_are_passed_on_as_they_came(pack, unpack, count):
    def f(x, a, k):
        t, scale = unpack(x)
        return scale * decay(t, a, k)

    x, model = pack(T[:count], np.full(count, 3.0)), fs.CurveModel(f, [2, 0.3])
    np.testing.assert_allclose(information(model, x), 9 * J[:count].T @ J[:count])
    taken = adapt(model, x).take(x, np.array([1, 1, 0]))
    np.testing.assert_allclose(f(taken, 2, 0.3), 3 * decay(T[[1, 1, 0]], 2, 0.3))


def test_a_mesh_of_points_and_a_constant_count_each_point():
    mesh = np.meshgrid(np.arange(3.0), np.arange(4.0))
    for f in (lambda x, a: a + 0 * x[0], lambda x, a: (a + 0 * x[0]).ravel()):
        assert information(fs.CurveModel(f, [1]), mesh) == pytest.approx(12)
    assert information(fs.CurveModel(lambda t, a: a, [1]), T) == pytest.approx(20)


@pytest.mark.parametrize(
    ("given", "x", "message"),
    [
        ({"popt": [2]}, T, "popt has 1 value, and after x the function takes a, k"),
        ({"popt": (np.ones(2), np.eye(2))}, T, "popt, pcov"),
        ({"popt": {"a": 2, "kk": 1}}, T, "Did you mean 'k'"),
        ({"popt": {"a": 2}}, T, "no value for k"),
        ({"popt": [2, np.nan]}, T, "NaN"),
        ({"bounds": (0, 1)}, T, "a=2 lies outside its bounds"),
        ({"bounds": [(0, 5), (0, 1)]}, T, "leave it no room"),
        ({"bounds": ([0, 0, 0], 5)}, T, "each one number or 2"),
        ({"jac": "2-point"}, T, "not a function"),
        ({"sd": [1, 2, 3]}, T, "sd has shape"),
        ({"sd": 0}, T, "positive"),
        ({}, [1, np.nan], r"x\[1\] is missing"),
        ({}, [], "empty"),
        ({}, None, "Pass x"),
        ({"f": lambda t, a, k: a * math.exp(-k * t)}, T, "all of x at once"),
        ({"f": lambda t, a, k: None}, T, "returns None"),
        ({"f": lambda t, a, k: a * np.log(t - 1)}, T, r"NaN or infinity.*\[0\]"),
        ({"f": lambda t, a, k: t * (1 if k == 0.3 else np.nan)}, T, "no slope in k"),
    ],
)
def test_a_mistake_is_named(given, x, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        fs.fisher_spectrum(fs.CurveModel(**{"f": decay, "popt": [2, 0.3]} | given), x)


def test_a_function_may_index_by_x_or_use_a_series():
    levels = fs.CurveModel(lambda group, a, b: np.array([a, b])[group], [1, 2])
    np.testing.assert_allclose(information(levels, [0, 1, 1]), np.diag([1, 2]))
    series = fs.CurveModel(lambda t, a, k: decay(t.to_numpy(), a, k), [2, 0.3])
    np.testing.assert_allclose(information(series, pd.Series(T, index=T)), J.T @ J)
