"""Equation (1), its two remarks and its invariances, against independent values."""

import math

import numpy as np
import pytest
import torch

import fisherscope as fs
from tests.dimension.small_models import classifier_fisher, dimension_of, inputs, network, planted
from tests.reference import cases


def dimension(model, n, X=None, **options):
    return fs.effective_dimension(model, X, n=n, family="gaussian", **options)


@pytest.mark.parametrize(("given", "expected"), cases("effective_dimension_constant"))
def test_constant_fisher_matrices_match_the_reference(given, expected):
    result = dimension(planted(given["eigenvalues"]), given["n"])
    assert result.kind == "exact"
    assert result.lower == result.value == result.upper == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("given", "expected"), cases("effective_dimension_spectra"))
def test_lists_of_spectra_match_the_reference(given, expected):
    # Means θ²/2 have F = diag(θ²), so each draw plants one spectrum.
    roots = np.sqrt(given["spectra"])
    model = fs.FunctionModel(lambda theta: theta[None] ** 2 / 2, roots[0])
    result = dimension(model, given["n"], domain=fs.Draws(roots))
    assert (result.kind, result.value) == ("exact", pytest.approx(expected, rel=1e-12))


def assert_integral_matches(result, expected):
    assert (result.kind, result.method) == ("interval", "quadrature")
    assert result.lower <= expected <= result.upper
    assert result.value == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(("given", "expected"), cases("effective_dimension_bernoulli_logit"))
def test_a_coin_over_its_logit_matches_the_reference(given, expected):
    coin, box = fs.FunctionModel(lambda theta: theta, [0.0]), fs.Box(*given["box"])
    result = fs.effective_dimension(coin, n=given["n"], family="bernoulli", domain=box)
    assert_integral_matches(result, expected)


@pytest.mark.parametrize(("given", "expected"), cases("effective_dimension_normal"))
def test_a_normal_over_mean_and_log_sd_matches_the_reference(given, expected):
    model = fs.FunctionModel(lambda t: torch.distributions.Normal(t[:1], t[1:].exp()), [0.0, 0.0])
    box = fs.Box(*zip(given["mean_box"], given["log_sd_box"], strict=True))
    assert_integral_matches(fs.effective_dimension(model, n=given["n"], domain=box), expected)


@pytest.mark.parametrize(("given", "expected"), cases("effective_dimension_logistic"))
def test_logistic_regression_matches_the_reference(given, expected):
    model, design = torch.nn.Linear(2, 1, bias=False).double(), np.array(given["design"])
    box = fs.Box(*given["box"])
    result = fs.effective_dimension(model, design, n=given["n"], family="bernoulli", domain=box)
    assert_integral_matches(result, expected)


def test_a_network_matches_the_determinant_of_its_plain_autograd_matrix():
    net, X, sizes = network(3, 4, 3), inputs(20, 3), [50, 1e4, 1e8]
    expected = [dimension_of(classifier_fisher(net, X), n) for n in sizes]
    result = fs.effective_dimension(net, X, n=sizes, family="categorical")
    np.testing.assert_allclose(result.value, expected, rtol=1e-8)


def test_remark_1_the_dimension_need_not_rise_with_n():
    low_n, middle, high_n = dimension(planted([1, 0.1, 1e-3, 1e-6]), [20, 100, 1e12]).value
    assert low_n > middle < high_n


def test_remark_2_the_dimension_tends_to_d_and_fastest_for_equal_eigenvalues():
    sizes = np.array([1e3, 1e6, 1e12, 1e90])
    even = dimension(planted([1, 1, 1, 1]), sizes).value
    spread = dimension(planted([1, 0.1, 1e-3, 1e-6]), sizes).value
    expansion = 4 + 4 * np.log1p(2 * math.pi / sizes) / np.log(sizes / (2 * math.pi))
    np.testing.assert_allclose(even, expansion, rtol=1e-13)
    assert (abs(even - 4) < abs(spread - 4)).all()
    assert (np.diff(spread) > 0).all()
    assert spread[-1] == pytest.approx(4, abs=0.1)


def test_the_limit_is_the_rank_when_the_matrix_is_singular():
    result = dimension(planted([3, 1, 0, 0]), 1e90)
    assert (result.spectrum.rank, result.value) == (2, pytest.approx(2, abs=0.01))


@pytest.mark.parametrize("stretch", [1e-40, 1e-3, 7.0, 1e40])
def test_scaling_the_parameters_and_their_box_changes_nothing(stretch):
    def measure(unit):
        model = fs.FunctionModel(lambda theta, x: x @ theta / unit, [0.0, 0.0])
        box = fs.Box(-2 * unit, [unit, 3 * unit])
        return fs.effective_dimension(model, inputs(9, 2), n=500, family="bernoulli", domain=box)

    assert measure(stretch).value == pytest.approx(measure(1.0).value, rel=1e-10)


def test_rotation_and_translation_change_nothing_but_unequal_scaling_does():
    X, theta = inputs(30, 4), inputs(1, 4, seed=1)[0]
    rotation = torch.linalg.qr(inputs(4, 4, seed=2))[0]

    def measure(matrix, shift=0.0):
        start = torch.linalg.solve(matrix, theta) + shift
        model = fs.FunctionModel(lambda t, x: x @ (matrix @ (t - shift)), start)
        return fs.effective_dimension(model, X, n=1000, family="bernoulli").value

    plain = measure(torch.eye(4).double())
    assert measure(rotation, shift=5.0) == pytest.approx(plain, rel=1e-10)
    assert measure(torch.diag(torch.tensor([1e3, 1, 1, 1])).double()) < plain / 2


def test_the_size_of_the_domain_does_not_matter_for_a_constant_matrix():
    model = planted([4, 2, 1, 0.1, 0.01])
    at_a_point = dimension(model, 1000).value
    for domain in (fs.Box(-1, 1), fs.Box(0, 1e6), fs.Ball(3)):
        assert dimension(model, 1000, domain=domain).value == pytest.approx(at_a_point, rel=1e-12)


@pytest.mark.parametrize("gamma", [1.0, 0.3])
def test_the_abbas_scale_uses_its_own_resolution(gamma):
    kappa = gamma * 5000 / (2 * math.pi * math.log(5000))
    expected = (math.log1p(1.5 * kappa) + math.log1p(0.5 * kappa)) / math.log(kappa)
    result = dimension(planted([3, 1]), 5000, scale="abbas", gamma=gamma)
    assert (result.kappa, result.value) == pytest.approx((kappa, expected), rel=1e-12)
    assert result.spectrum.effective_dimension(5000).value == result.value
    other = result.spectrum.effective_dimension(2 * math.pi * kappa, scale="berezniuk")
    assert other.value == pytest.approx(expected, rel=1e-12)


def test_the_resolved_count_is_the_eigenvalues_from_one_over_kappa_up():
    # The trace is d, so these are already normalised.
    model = planted([2.889, 1.0, 0.1, 0.011])
    sizes = 2 * math.pi * np.array([5, 11, 90, 91])
    assert dimension(model, sizes).resolved.tolist() == [2, 3, 3, 4]


def test_the_resolved_count_is_averaged_evenly_over_the_domain():
    model = fs.FunctionModel(lambda theta: theta[None] ** 2 / 2, [1.0, 1.0])
    assert dimension(model, 1e3, domain=fs.Draws([[1, 1], [1, 0], [0, 0], [1, 1]])).resolved == 1.25
