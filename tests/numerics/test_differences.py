"""Numerical derivatives against the complex step, which has no truncation or cancellation."""

import numpy as np
import pytest

from fisherscope.numerics.differences import differentiate

X = np.linspace(0, 10, 21)


def slopes(f, theta, **options):
    def evaluate(thetas):
        return np.array([f(*one) for one in thetas], float)

    return differentiate(evaluate, np.array([theta], float), **options).at(0)


def complex_step(f, theta):
    return np.array([f(*(theta + 1e-60j * unit)).imag / 1e-60 for unit in np.eye(len(theta))]).T


AWKWARD = {
    "offset of 1e-12": (lambda a, c: a * np.exp(-X) + c, [1, 1e-12], 1e-11),
    "capacitance of 1e-12": (lambda a, c: a * np.exp(-X * 1e-12 / c), [1, 1e-12], 1e-11),
    "zero with a tiny scale": (lambda a, k: a * np.exp(-X * 1e12 * k), [1, 0], 1e-11),
    "zero with a huge scale": (lambda a, c: a * X + c, [1e14, 0], 1e-11),
    "odd and saturating": (lambda a, k: a * np.tanh(X * 1e9 * k), [1, 0], 1e-11),
    "narrow peak far from zero": (lambda m, w: np.exp(-((X + 995 - m) ** 2) / w), [1e3, 1], 1e-11),
    "timestamp": (lambda m, w: np.exp(-((X + 1.7e9 - m) ** 2) / w), [1.7e9 + 5.2, 1], 1e-7),
    "fast wave": (lambda w, phase: np.sin(w * X + phase), [1000, 1], 1e-9),
    "large baseline": (lambda m, w: 1e8 + np.exp(-((X - m) ** 2) / w), [5.2, 1], 1e-5),
    "NaN just above": (lambda a: np.sqrt(1 - a) * X, [1 - 1e-6], 1e-8),
    "pole close by": (lambda a, b: a / (1 + b * X), [1, -0.0999], 1e-10),
    "threshold": (lambda a, c: a * np.where(c.real < X, X - c, 0), [2, 5.1], 1e-11),
    "huge values": (lambda a, k: a * np.exp(-k * X), [1e200, 0.3], 1e-11),
    "tiny values": (lambda a, k: a * np.exp(-k * X), [1e-200, 0.3], 1e-11),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_each_column_is_accurate_and_within_its_stated_error(name):
    f, theta, accuracy = AWKWARD[name]
    found, expected = slopes(f, theta), complex_step(f, np.array(theta, float))
    errors = np.abs(found.jacobian - expected).max(axis=0)
    assert (errors <= accuracy * np.abs(expected).max(axis=0)).all()
    assert (errors <= found.errors.max(axis=0)).all()
    assert not found.rough


@pytest.mark.parametrize(
    ("k", "lower", "upper"), [(0, 0, 9), (1e-12, 0, 9), (1, 0, 1), (1, 1 - 1e-5, 1 + 1e-6)]
)
def test_no_step_leaves_the_bounds(k, lower, upper):
    seen = []

    def f(rate):
        seen.append(rate)
        return np.exp(-rate * X)

    found = slopes(f, [k], lower=lower, upper=upper)
    assert lower <= min(seen) < max(seen) <= upper
    np.testing.assert_allclose(found.jacobian[:, 0], -X * np.exp(-k * X), atol=1e-9)


@pytest.mark.parametrize("blur", [np.float32, lambda values: np.round(values, 4)])
def test_rounded_values_are_rough_and_the_error_covers_it(blur):
    def f(a, k):
        return a * np.exp(-k * X)

    found = slopes(lambda a, k: blur(f(a, k)), [2, 0.3])
    errors = np.linalg.norm(found.jacobian - complex_step(f, np.array([2, 0.3])), axis=0)
    stated = np.linalg.norm(found.errors, axis=0)
    assert found.rough
    assert (errors < stated).all()
    assert (stated < 0.03 * np.linalg.norm(found.jacobian, axis=0)).all()


def test_a_corner_on_a_point_is_named_and_spoils_no_other_entry():
    found = slopes(lambda a, c: a * np.maximum(X - c, 0), [2, 5])
    assert found.corners.tolist() == [False, True]
    np.testing.assert_allclose(found.jacobian[:, 1], -2 * np.heaviside(X - 5, 0.5), atol=1e-12)


def test_a_parameter_with_no_effect_is_not_driven_far():
    seen = []
    found = slopes(lambda a, idle: seen.append(idle) or a * X, [1, 0.5])
    assert not found.jacobian[:, 1].any()
    assert 0 < min(seen) < max(seen) < 2


def test_draws_are_differentiated_as_if_alone():
    def evaluate(thetas):
        return thetas[:, :1] * np.exp(-thetas[:, 1:] * X)

    thetas = np.array([[1, 0.3], [0, 2], [5, 0], [1e-9, 40]])
    together = differentiate(evaluate, thetas, lower=0).jacobian
    for theta, expected in zip(thetas, together, strict=True):
        assert np.array_equal(differentiate(evaluate, theta[None], lower=0).jacobian[0], expected)
