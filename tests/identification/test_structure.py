"""Null directions: their causes, and the combinations that are determined instead."""

import math

import numpy as np
import pytest

import fisherscope as fs
from tests.identification.kinetics import TIGHT, TIMES, differential_equations, michaelis_menten

X = np.linspace(0.2, 4, 15)


def reasons(found):
    return [one.reason for one in found.parameters.values()]


def expressions(found):
    return [one.expression for one in found.combinations]


@pytest.mark.parametrize("name", differential_equations())
def test_a_differential_equation_has_its_known_combinations(name):
    f, theta, rank, known = differential_equations(**TIGHT)[name]
    found = fs.identify(fs.CurveModel(f, theta), TIMES, sd=0.01)
    assert (found.rank, expressions(found), found.kind) == (rank, known, "interval")
    assert [key for key, one in found.parameters.items() if one.reason != "never"] == (
        ["a"] if name == "forced" else []
    )


@pytest.mark.parametrize("name", differential_equations())
def test_a_solvers_default_tolerance_is_not_taken_for_information(name):
    f, theta, rank, _ = differential_equations()[name]
    found = fs.identify(fs.CurveModel(f, theta), TIMES, sd=0.01)
    assert found.rank == rank
    assert not all(one.determined for one in found.parameters.values())
    assert "rtol" in " ".join(found.warnings)


def test_a_direction_near_the_floor_determines_nothing():
    def rounded(x, a, b):
        return (a * x + b * (x + weak * x**2)).astype(np.float32)

    kinds = set()
    for weak in np.geomspace(1e-6, 1, 13):  # noqa: B007
        found = fs.identify(fs.CurveModel(rounded, [1.0, 1.0]), X, sd=1e-9)
        kinds.add((found.rank, found.kind, found.parameters["a"].determined))
    assert {(2, "estimate", False), (2, "interval", True)} < kinds
    assert (2, "estimate", True) not in kinds


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x, a, b, c: a * b * np.exp(-c * x), ["a * b"]),
        (lambda x, a, b, c: c * np.exp(-x * a / b), ["a / b"]),
        (lambda x, a, b, c: np.sin(a * a * b * x) + c, ["a**2 * b"]),
        (lambda x, a, b, c: np.exp(-x * a * b / c), ["a * b / c"]),
        (lambda x, a, b, c: (a - 2 * b) * x + c, ["a - 2 * b"]),
        (lambda x, a, b, c: (a + 0.37 * b) * x + c, ["a + 0.37 * b"]),
        (lambda x, a, b, c: a * (x + b) + c, ["c + a * b"]),
        (lambda x, a, b, c: x / ((a + b) / c + x), ["a / c + b / c"]),
        (lambda x, a, b, c: a * np.exp(b - c * x), ["a * exp(b)"]),
        (lambda x, a, b, c: np.hypot(a, b) * x**c, ["a**2 + b**2"]),
        (lambda x, a, b, c: (np.sin(a) + b) * x**c, []),
    ],
)
@pytest.mark.parametrize("theta", [[1.3, 0.7, 0.9], [1.0, 1.0, 1.0]], ids=["generic", "equal"])
def test_the_simplest_combination_is_named_and_nothing_spurious(f, expected, theta):
    found = fs.identify(fs.CurveModel(f, theta), X, sd=0.1)
    assert expressions(found) == expected
    for one in found.combinations:
        values = dict(zip("abc", theta, strict=True), exp=math.exp)
        assert one.value == pytest.approx(eval(one.expression, values))
    assert expected or "if one moves a by" in repr(found)


def test_a_combination_has_the_standard_error_of_the_model_that_is_written_in_it():
    loose = fs.CurveModel(lambda t, a, b, k: a * b * np.exp(-k * t), [2e6, 2.5e-6, 0.5])
    found = fs.identify(loose, X, sd=0.1)
    J = np.column_stack([np.exp(-0.5 * X), -5 * X * np.exp(-0.5 * X)]) / 0.1
    errors = [found.combinations[0].standard_error, found.parameters["k"].standard_error]
    np.testing.assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(J.T @ J))), rtol=1e-8)
    a = found.parameters["a"]
    assert (a.standard_error, a.lower, a.upper, a.determined) == (np.inf, -np.inf, np.inf, False)
    assert (found.redundant, found.removable) == (("b",), ())


def test_what_is_free_here_is_told_from_what_is_free_on_these_inputs_and_from_what_always_is():
    def f(x, a, k, V, K, unused):
        return a * np.exp(-k * x[0]) + michaelis_menten(x[1], V, K)

    found = fs.identify(fs.CurveModel(f, [0, 1, 2, 3, 4]), (X, np.full(15, 2.5)), sd=0.1)
    assert reasons(found) == ["", "values", "inputs", "inputs", "never"]
    assert "unused: idle everywhere" in repr(found)
    assert "k: idle at these values" in repr(found)


def test_what_only_looks_determined_at_a_special_value_is_not():
    found = fs.identify(fs.CurveModel(lambda x, a, b: (a + b * b) * x, [1.0, 0.0]), X, sd=0.1)
    assert reasons(found) == ["never", "never"]
    found = fs.identify(fs.CurveModel(lambda x, a, b: a * b * x, [2.0, 2.0]), X, sd=0.1)
    assert found.quantity(lambda a, b: a + b).standard_error == np.inf
    assert found.quantity(lambda a, b: np.log(a * b)).determined


def test_a_fit_that_ran_off_to_infinity_is_not_blamed_on_the_model():
    y = 2 * X + 0.1 * np.sin(9 * X)
    found = fs.identify(fs.CurveModel(michaelis_menten, [2e17, 1e17]), X, sd=0.1)
    assert (found.rank, reasons(found), expressions(found)) == (1, ["values"] * 2, ["V / K"])
    far, near = (
        fs.identify(fs.CurveModel(michaelis_menten, [2 * K, K]), X, y, sd=0.1).parameters["K"]
        for K in (1e17, 1e3)
    )
    assert (far.lower, far.upper) == pytest.approx((near.lower, np.inf), rel=1e-2)


def test_a_narrow_peak_far_from_zero_is_examined_nearby():
    def peak(x, a, b, centre):
        return a * b * np.exp(-((x - centre) ** 2))

    found = fs.identify(fs.CurveModel(peak, [2, 3, 5002]), 5000 + X, sd=0.1)
    assert (reasons(found), expressions(found)) == (["never", "never", ""], ["a * b"])


def test_fewer_points_than_parameters_need_sd_and_then_blame_the_inputs():
    model, x = fs.CurveModel(lambda x, a, b, c: a + b * x + c * x**2, [1, 2, 3]), [0.0, 2.0]
    with pytest.raises(fs.FisherscopeError, match=r"pass through all 2 values.*sd="):
        fs.identify(model, x, [1.0, 17.0])
    found = fs.identify(model, x, [1.0, 17.0], sd=0.1)
    assert (found.rank, reasons(found)) == (2, ["", "inputs", "inputs"])
    assert expressions(found) == ["b + 2 * c"]
    assert found.parameters["a"].standard_error == pytest.approx(0.1)


def test_directions_run_from_null_to_best_with_the_errors_of_their_sums():
    found = fs.identify(fs.CurveModel(lambda x, a, b, c: a * b * x + c, [2, 3, 1]), X, sd=0.1)
    null, *others = found.directions
    assert null.standard_error == np.inf
    assert null.weights["a"] / null.weights["b"] == pytest.approx(-2 / 3)
    J = np.column_stack([3 * X, 2 * X, np.ones(15)]) / 0.1
    _, singular, axes = np.linalg.svd(J)
    for one, value, axis in zip(others, singular[1::-1], axes[1::-1], strict=True):
        assert one.standard_error == pytest.approx(1 / value)
        assert abs(axis @ list(one.weights.values())) == pytest.approx(1)
