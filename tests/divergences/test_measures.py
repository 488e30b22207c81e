"""The δ-divergence between arrays."""

import math

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import torch

import fisherscope as fs
from tests.divergences import oracle
from tests.reference import cases

DELTAS = [0, 1e-30, 1e-9, -1e-9, 0.3, 0.5, 0.8, 1 - 1e-9, 1, 1 + 1e-12, 2, -1, -40, 1e5]


def hard_pairs(random, count):
    """Pairs that are close, far apart, tiny, huge and zero."""
    q = 10 ** np.where(
        random.random(count) < 0.5, *random.uniform([[-3], [-300]], [[0], [300]], (2, count))
    )
    near = q * (1 + random.choice([-1, 1], count) * 10 ** random.uniform(-16, 0, count))
    p = np.where(random.random(count) < 0.6, near, 10 ** random.uniform(-320, 300, count))
    return p * (random.random(count) > 0.05), q * (random.random(count) > 0.05)


@pytest.mark.parametrize(("given", "expected"), cases("discrete_divergence"))
def test_matches_reference(given, expected):
    assert fs.divergence(**given) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("delta", DELTAS)
def test_every_share_has_eleven_digits(delta):
    p, q = hard_pairs(np.random.default_rng(0), 300)
    with mp.workdps(oracle.DIGITS):
        expected = [float(oracle.share(a, b, delta)) for a, b in zip(p, q, strict=True)]
    found = fs.divergence(p, q, delta, shares=True)
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-305)
    assert not np.signbit(found).any()


@pytest.mark.parametrize("delta", DELTAS)
def test_log_probabilities_have_eleven_digits(delta):
    random = np.random.default_rng(1)
    a = np.concatenate([random.uniform(-900, 3, 150), [-np.inf, -np.inf, 0, -2000, -2000]])
    steps = random.choice([-1, 1], 150) * 10 ** random.uniform(-14, 2.7, 150)
    b = np.concatenate([a[:150] + steps, [-np.inf, -1, -np.inf, -1, -np.inf]])
    with mp.workdps(oracle.DIGITS):
        pairs = zip(map(mp.exp, a), map(mp.exp, b), strict=True)
        expected = [float(oracle.share(p, q, delta)) for p, q in pairs]
    found = fs.divergence(a, b, delta, log=True, shares=True)
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-305)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("delta", "limit"), [(1e-9, 0), (1 - 1e-9, 1)])
def test_is_continuous_with_kl(dtype, delta, limit):
    p, q = torch.tensor([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3]], dtype=dtype)
    first, second = (p, q) if limit else (q, p)
    found = fs.divergence(p, q, delta)
    assert found.dtype == dtype
    assert float(found) == pytest.approx(float((first * (first / second).log()).sum()), rel=1e-6)


def test_close_distributions_are_never_negative():
    random = np.random.default_rng(2)
    p = random.dirichlet(np.ones(3) * 9, 1000)
    q = p + 1e-9 * random.normal(size=p.shape)
    np.testing.assert_allclose(fs.divergence(p, q, 0.3), ((p - q) ** 2 / p).sum(1) / 2, rtol=1e-6)


def test_zeros_and_extreme_ratios_take_their_limits():
    assert fs.divergence([1, 0], [0.5, 0.5], 1) == pytest.approx(math.log(2), rel=1e-15)
    assert fs.divergence([1, 0, 0], [0.5, 0.5, 0], 1) == pytest.approx(math.log(2), rel=1e-15)
    assert fs.divergence([0.5, 0.5], [1, 0], 1) == math.inf
    assert fs.divergence([4], [np.finfo(float).tiny], 1) == pytest.approx(2835.13, abs=0.005)


def test_named_special_cases_of_equations_3_4_and_9():
    p, q = np.random.default_rng(3).gamma(1, size=(2, 7, 5))
    kl = (q - p + p * np.log(p / q)).sum(1)
    np.testing.assert_allclose([fs.divergence(p, q, 1), fs.divergence(q, p, 0)], [kl, kl])
    np.testing.assert_allclose(fs.divergence(p, q, 0.5), 2 * ((p**0.5 - q**0.5) ** 2).sum(1))
    np.testing.assert_allclose(fs.divergence(p, q, 2), ((p - q) ** 2 / q).sum(1) / 2)


def test_equation_8_reduces_to_equation_1_on_distributions():
    p, q = np.random.default_rng(4).dirichlet(np.ones(4), (2, 9))
    np.testing.assert_allclose(fs.divergence(p, q, 0.3), (1 - (p**0.3 * q**0.7).sum(1)) / 0.21)


@pytest.mark.parametrize(
    "shapes", [((3, 1, 4), (5, 4)), ((150_000,), (2, 150_000)), ((40_000, 3), (3,))]
)
def test_broadcasts_across_tiles(shapes):
    p, q = (np.random.default_rng(i).random(shape) for i, shape in enumerate(shapes))
    naive = (0.3 * p + 0.7 * q - p**0.3 * q**0.7) / 0.21
    np.testing.assert_allclose(fs.divergence(p, q, 0.3), naive.sum(-1), rtol=1e-7)
    np.testing.assert_allclose(fs.divergence(p, q, 0.3, shares=True), naive, atol=1e-13)


def test_any_memory_layout_is_read_and_left_unchanged():
    p, q = np.random.default_rng(5).random((2, 6, 4))
    p[0, 0], q[1, 1], q[2] = 0, 1e-320, p[2] * (1 + 1e-9)
    expected, before = fs.divergence(p, q, 0.2), p.copy()
    frozen = q.copy()
    frozen.flags.writeable = False
    for first, second in ((np.asfortranarray(p), np.asfortranarray(q)), (p.astype(">f8"), frozen)):
        np.testing.assert_allclose(fs.divergence(first, second, 0.2), expected, rtol=1e-14)
    np.testing.assert_allclose(fs.divergence(p[::-1], q[::-1], 0.2), expected[::-1], rtol=1e-14)
    np.testing.assert_array_equal(p, before)


@pytest.mark.parametrize(
    ("p", "q", "cause"),
    [
        ([0.5, -0.1], [0.5, 0.5], "negative"),
        ([0.5, 0.5], [0.5, math.nan], "NaN"),
        ([0.5, math.inf], [0.5, 0.5], "infinity"),
        ([0.5, 0.5], [0.2, 0.3, 0.5], "2 outcomes"),
        ([1.0], [0.5, 0.5], "1 outcomes"),
        (np.ones((3, 2)), np.ones((4, 2)), "do not broadcast"),
        (0.5, 0.3, "no outcomes"),
        (["a", "b"], [1, 1], "real numbers"),
        (pd.Series({"a": 0.9, "b": 0.1}), pd.Series({"b": 0.8, "a": 0.2}), "label"),
    ],
)
def test_bad_measures_are_named(p, q, cause):
    with pytest.raises(fs.FisherscopeError, match=cause):
        fs.divergence(p, q, 0.5)


@pytest.mark.parametrize("delta", [-1.5, 0, 0.25, 1, 3])
def test_coordinates_follow_definition_2_and_invert(delta):
    p = np.array([0, 1e-30, 0.3, 7])
    with np.errstate(divide="ignore"):
        expected = p**delta / delta if delta else np.log(p)
    coordinates = fs.delta_coordinates(p, delta)
    np.testing.assert_allclose(coordinates, expected, rtol=1e-14)
    np.testing.assert_allclose(fs.delta_coordinates(coordinates, delta, inverse=True), p, 1e-13)


def test_coordinates_of_the_wrong_sign_are_refused():
    with pytest.raises(fs.FisherscopeError, match="not δ-coordinates"):
        fs.delta_coordinates([-1.0], 0.5, inverse=True)


@pytest.mark.parametrize("delta", [-2, 0, 1e-3, 0.3, 0.5, 0.95, 1, 3])
@pytest.mark.parametrize("spread", [1e-7, 3e-3, 1, 100])
@pytest.mark.parametrize("odd", [(1, 1), (0, 1), (1, 0), (0, 0), (1e-200, 1e200), (1e200, 1e-200)])
def test_a_long_sum_is_as_accurate_as_its_shares(delta, spread, odd):
    rng = np.random.default_rng(0)
    p = rng.random(35)
    p, q = np.append(p, odd[0]), np.append(p * np.exp(spread * rng.normal(size=35)), odd[1])
    expected = 2000 * fs.divergence(p, q, delta, shares=True).sum()
    assert fs.divergence(np.tile(p, 2000), np.tile(q, 2000), delta) == pytest.approx(
        expected, 1e-11, 0
    )


def test_vmap_maps_the_divergence():
    p, q = torch.rand(2, 3, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    mapped = torch.vmap(lambda own: fs.divergence(own, q[0], 0.5))(p)
    torch.testing.assert_close(mapped, 2 * ((p.sqrt() - q[0].sqrt()) ** 2).sum(1))
