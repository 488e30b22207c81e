"""Profile-likelihood intervals against closed forms, brute force and lmfit."""

import numpy as np
import pytest
import torch
from scipy import optimize, stats

import fisherscope as fs
from tests.identification.kinetics import SIMULATED, biexponential, michaelis_menten

CHI2 = stats.chi2.ppf(0.95, 1)


def ends(one):
    return one.lower, one.upper


def fitted(f, x, theta, sd, seed=0, **options):
    y = f(x, *theta) + sd * np.random.default_rng(seed).normal(size=len(x))
    best = optimize.curve_fit(f, x, y, theta, maxfev=10_000, **options)[0]
    return fs.CurveModel(f, best, **options), x, y


def squares_with_amplitudes_fitted(columns, y):
    return np.square(y - columns @ np.linalg.lstsq(columns, y)[0]).sum()


def test_a_linear_model_gets_students_interval_or_the_normal_one():
    model, x, y = fitted(lambda x, a, b: a + b * x, np.arange(7.0), [0.1, 2], 0.5)
    line = stats.linregress(x, y)
    half = stats.t.ppf(0.975, 5) * np.array([-1, 1])
    found = fs.identify(model, x, y)
    assert ends(found.parameters["a"]) == pytest.approx(
        line.intercept + half * line.intercept_stderr
    )
    assert ends(found.parameters["b"]) == pytest.approx(line.slope + half * line.stderr)
    assert (found.degrees_of_freedom, found.optimum, found.warnings) == (5, None, ())
    half = CHI2**0.5 * 0.5 / 28**0.5 * np.array([-1, 1])
    assert ends(fs.identify(model, x, y, sd=0.5).parameters["b"]) == pytest.approx(
        line.slope + half
    )


@pytest.mark.parametrize("unit", [1e-9, 1e7])
def test_michaelis_menten_ends_are_those_of_a_scan_whether_open_or_closed(unit):
    x, outcomes = unit * np.array([0.2, 0.5, 1, 2, 3, 5]), set()
    for seed in range(8):
        model, _, y = fitted(michaelis_menten, x, [10, 3 * unit], 0.6, seed)
        found = fs.identify(model, x, y)
        K = found.parameters["K"]

        def excess(K, y=y, found=found):
            height = found.sd**2 * (4 + stats.t.ppf(0.975, 4) ** 2)
            return squares_with_amplitudes_fitted((x / (K + x))[:, None], y) - height

        lower = optimize.brentq(excess, -0.1 * unit, K.value, xtol=1e-9 * unit)
        closed = excess(1e9 * unit) > 0
        upper = optimize.brentq(excess, K.value, 1e9 * unit, xtol=1e-9 * unit) if closed else np.inf
        assert ends(K) == pytest.approx((lower, upper), rel=1e-3, abs=0)
        assert K.determined == closed
        outcomes.add(closed)
    assert outcomes == {True, False}


def test_intervals_from_few_points_cover_the_truth():
    covered = []
    for f, x, truth, sd in SIMULATED.values():
        for seed in range(25):
            found = fs.identify(*fitted(f, x, truth, sd, seed)).parameters.values()
            covered += [one.lower <= t <= one.upper for one, t in zip(found, truth, strict=True)]
    assert 0.92 <= np.mean(covered) < 1


def test_the_noise_and_errors_of_boxbod_are_nists_certified_ones():
    model = fs.CurveModel(lambda x, a, b: a * (1 - np.exp(-b * x)), [213.80940889, 0.54723748542])
    found = fs.identify(model, [1, 2, 3, 5, 7, 10], [109, 149, 149, 191, 213, 224])
    errors = [found.sd, *(one.standard_error for one in found.parameters.values())]
    assert errors == pytest.approx([17.088072423, 12.354515176, 0.10455993237], rel=1e-8)


def test_an_open_end_stops_at_the_bound_and_the_ratio_is_offered():
    x = np.linspace(0.1, 1, 8)
    found = fs.identify(*fitted(michaelis_menten, x, [10, 8], 0.05, 3))
    assert (found.parameters["K"].upper, found.parameters["K"].reason) == (np.inf, "open")
    assert "They do determine V / K" in repr(found)
    bounded = fs.identify(*fitted(michaelis_menten, x, [10, 8], 0.05, 3, bounds=(0, [np.inf, 500])))
    assert (bounded.parameters["K"].upper, bounded.parameters["K"].determined) == (500, False)
    assert bounded.parameters["K"].lower == pytest.approx(found.parameters["K"].lower, rel=1e-4)


def test_a_fit_far_out_on_a_plateau_still_finds_its_lower_end():
    x = np.linspace(0.1, 1, 8)
    y = 2 * x + 0.05 * x**2 + 0.03 * np.random.default_rng(0).normal(size=8)
    slope = x @ y / (x @ x)
    found = fs.identify(fs.CurveModel(michaelis_menten, [slope * 1e8, 1e8]), x, y, sd=0.03)
    least = squares_with_amplitudes_fitted(x[:, None], y)
    lower = optimize.brentq(
        lambda K: (
            squares_with_amplitudes_fitted((x / (K + x))[:, None], y) - least - CHI2 * 0.03**2
        ),
        0.1,
        1e4,
    )
    assert ends(found.parameters["K"]) == pytest.approx((lower, np.inf), rel=1e-3)


def test_a_rise_that_looks_straight_leaves_its_height_open_above_alone():
    def rise(t, a, k):
        return -a * np.expm1(-k * t)

    t = np.linspace(0, 10, 11)
    y = 0.2 * t + 0.002 * t**2
    found = fs.identify(fs.CurveModel(rise, [5e4, 4.3e-6]), t, y, sd=0.1).parameters
    assert (found["k"].lower, found["a"].upper) == (0, np.inf)
    best = optimize.minimize_scalar(
        lambda k: np.square(rise(t, found["a"].lower, k) - y).sum(), bounds=(0, 1)
    )
    least = squares_with_amplitudes_fitted(t[:, None], y)
    assert (best.fun - least) / 0.01 == pytest.approx(CHI2, rel=1e-2)


def test_an_optimum_on_a_bound_gets_a_one_sided_interval():
    model = fs.CurveModel(lambda x, c: c + 0 * x, [0.0], bounds=(0, np.inf))
    found = fs.identify(model, np.arange(4.0), [-1.0, 0.0, -0.5, -0.5], sd=1)
    assert ends(found.parameters["c"]) == pytest.approx((0, -0.5 + (0.25 + CHI2 / 4) ** 0.5), 1e-4)
    assert (found.parameters["c"].determined, found.warnings) == (False, ())


def test_a_profile_ends_where_the_model_does():
    model = fs.CurveModel(lambda x, c: np.sqrt(c - 3) * x, [3.01])
    c = fs.identify(model, [1.0, 1.0], [0.0, 0.2], sd=1).parameters["c"]
    assert ends(c) == pytest.approx((3, 3 + (0.1 + (CHI2 / 2) ** 0.5) ** 2), rel=1e-3)
    assert not c.determined


def test_a_biexponentials_rate_has_the_ends_of_a_nested_search():
    model, t, y = fitted(biexponential, np.linspace(0, 6, 14), [2, 2, 1, 0.4], 0.03)
    found = fs.identify(model, t, y)
    for rate in ends(found.parameters["m"]):
        least = optimize.minimize_scalar(
            lambda k, m=rate: squares_with_amplitudes_fitted(np.exp(-np.outer(t, [k, m])), y),
            bounds=(1, 10),
        ).fun
        assert least / found.sd**2 - 10 == pytest.approx(stats.t.ppf(0.975, 10) ** 2, rel=1e-3)


def test_a_rate_too_fast_to_see_does_not_narrow_the_amplitudes():
    t = np.linspace(0, 8, 8)
    y = biexponential(t, 0.65, 30, 1.3, 0.386) + 0.05 * np.array([0, -0.3, 1, -1, -1, 1, 1, -0.5])
    fast = optimize.curve_fit(lambda t, a, b, m: biexponential(t, a, 30, b, m), t, y, [1, 1, 0.4])[
        0
    ]
    found = fs.identify(fs.CurveModel(biexponential, np.insert(fast, 1, 30)), t, y, sd=0.05)
    a = found.parameters["a"].upper
    least = np.square(biexponential(t, fast[0], 30, *fast[1:]) - y).sum()
    there = optimize.least_squares(lambda p: biexponential(t, a, *p) - y, [1.5, 1, 0.3])
    assert found.parameters["k"].reason == "values"
    assert 0.5 < found.parameters["k"].lower < there.x[0] < 3
    assert (2 * there.cost - least) / 0.05**2 == pytest.approx(CHI2, rel=1e-2)


def test_a_parameter_with_no_effect_on_these_inputs_is_open_both_ways():
    model = fs.CurveModel(lambda x, a, b: a * x[0] + b * x[1], [1, 0.5])
    found = fs.identify(model, ([1.0, 2, 3], [0.0, 0, 0]), [1, 2, 3], sd=1).parameters["b"]
    assert (*ends(found), found.reason) == (-np.inf, np.inf, "inputs")


def test_a_half_life_has_the_rates_ends_where_the_rate_is_a_sum_of_free_parameters():
    plain, t, y = fitted(lambda t, a, k: a * np.exp(-k * t), np.linspace(0, 5, 8), [2, 0.6], 0.2)
    k = fs.identify(plain, t, y).parameters["k"]
    split = [plain.theta[0], 0.1, k.value - 0.1]
    found = fs.identify(fs.CurveModel(lambda t, a, p, q: a * np.exp(-(p + q) * t), split), t, y)
    life = found.quantity(lambda p, q: np.log(2) / (p + q))
    assert ends(life) == pytest.approx(np.log(2) / np.array([k.upper, k.lower]), rel=1e-4)
    assert life.standard_error == pytest.approx(np.log(2) / k.value**2 * k.standard_error)
    assert ends(found.combinations[0]) == pytest.approx(ends(k), rel=1e-4)
    assert not found.quantity(lambda q: np.log(2) / q).determined


def test_parameters_that_are_not_the_optimum_are_kept_and_named():
    model, x, y = fitted(michaelis_menten, np.arange(1.0, 9), [10, 3], 0.2)
    right, off = fs.identify(model, x, y), fs.CurveModel(michaelis_menten, [7, 1])
    found = fs.identify(off, x, y)
    assert "not the optimum" in found.warnings[0]
    assert found.parameters["K"].value == 1
    assert list(found.optimum.values()) == pytest.approx(model.theta, rel=1e-4)
    assert ends(found.parameters["K"]) == pytest.approx(ends(right.parameters["K"]), rel=1e-4)
    assert "not the optimum" in fs.identify(off, x, y, profile=False).warnings[0]
    assert not fs.identify(model, x, y, profile=False).warnings


def test_a_profile_that_finds_a_better_optimum_says_so():
    def wells(x, c):
        return np.array([0.8 * (c * c - 1), 0.4 * (c - 1)])

    def squares(c):
        return np.square(wells(None, c)).sum()

    local = optimize.minimize_scalar(squares, bounds=(-1.5, -0.5)).x
    found = fs.identify(fs.CurveModel(wells, [local]), [0.0, 1.0], [0.0, 0.0], sd=1)
    assert "a profile found a better one" in found.warnings[0]
    assert found.optimum["c"] == pytest.approx(1, abs=1e-2)
    assert [squares(end) for end in ends(found.parameters["c"])] == pytest.approx([CHI2] * 2, 1e-3)


def test_counts_and_coins_get_likelihood_ratio_intervals():
    y = np.array([2, 0, 3, 1])
    rate = fs.CurveModel(lambda x, rate: rate + 0 * x, [1.5])
    found = fs.identify(rate, np.arange(4.0), y, family="poisson").parameters["rate"]
    falls = [stats.poisson(1.5).logpmf(y) - stats.poisson(end).logpmf(y) for end in ends(found)]
    assert 2 * np.sum(falls, axis=1) == pytest.approx([CHI2] * 2, rel=1e-4)
    coin = fs.FunctionModel(lambda theta: theta, [0.3])
    found = fs.identify(coin, y=[1] * 3 + [0] * 7, family="probabilities").parameters["theta[0]"]
    falls = stats.binom(10, 0.3).logpmf(3) - stats.binom(10, np.array(ends(found))).logpmf(3)
    assert 2 * falls == pytest.approx([CHI2] * 2, rel=1e-4)
    assert found.standard_error == pytest.approx(0.021**0.5)


def test_a_returned_distribution_has_its_scale_profiled_too():
    normal = fs.FunctionModel(lambda t: torch.distributions.Normal(t[0], t[1]), [2, (2 / 3) ** 0.5])
    half = (2 / 3 * np.expm1(CHI2 / 3)) ** 0.5
    found = fs.identify(normal, y=[1.0, 2.0, 3.0]).parameters["theta[0]"]
    assert ends(found) == pytest.approx((2 - half, 2 + half), rel=1e-4)


def test_a_solver_that_would_never_finish_ends_the_profile():
    def slow(x, c):
        def step(left):
            return left - np.sign(c)

        left = 100
        while left > 0:
            left = step(left)
        return c + 0 * x

    found = fs.identify(fs.CurveModel(slow, [1.0]), [0.0], [1.0], sd=1).parameters["c"]
    assert (*ends(found), found.determined) == (0, pytest.approx(1 + CHI2**0.5), False)


def test_separated_classes_leave_the_slope_open():
    model = fs.FunctionModel(lambda theta, x: theta * x, [3.0])
    x = np.array([-2.0, -1.0, 1.0, 2.0])
    slope = fs.identify(model, x, x > 0, family="bernoulli").parameters["theta[0]"]
    lower = optimize.brentq(lambda b: 2 * np.logaddexp(0, -b * abs(x)).sum() - CHI2, 0, 5)
    assert ends(slope) == pytest.approx((lower, np.inf), rel=1e-3)
