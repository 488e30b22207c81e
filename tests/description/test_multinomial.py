import itertools
import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fisherscope as fs
from tests.description.models import log_die_volume
from tests.reference import cases


@pytest.mark.parametrize(("inputs", "expected"), cases("multinomial_complexity"))
def test_reference_values_hold(inputs, expected):
    assert fs.multinomial_complexity(**inputs) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(("categories", "n"), [(1, 4), (2, 7), (3, 5), (6, 3), (4, 1)])
def test_it_is_the_sum_over_every_sequence(categories, n):
    total = sum(
        math.prod(sequence.count(outcome) / n for outcome in sequence)
        for sequence in itertools.product(range(categories), repeat=n)
    )
    assert fs.multinomial_complexity(categories, n) == pytest.approx(math.log(total), abs=1e-13)


@pytest.mark.parametrize(("categories", "n"), [(30_000, 40_000), (50_000, 3), (5, 50_000)])
def test_sums_beyond_a_float_agree_with_the_recurrence_at_40_digits(categories, n):
    with mpmath.workdps(40):
        size = mpmath.mpf(n)
        before, last = 1, mpmath.exp(size) * mpmath.gammainc(size + 1, size) / size**n
        for step in range(1, categories - 1):
            before, last = last, last + size / step * before
        expected = float(mpmath.log(last))
    assert fs.multinomial_complexity(categories, n) == pytest.approx(expected, rel=1e-13)


def test_the_gap_to_rissanens_formula_vanishes_as_one_over_root_n():
    sizes = np.array([10, 100, 1e4, 1e10])
    asymptote = 4.5 * np.log(sizes / (2 * math.pi)) + log_die_volume(10)
    gaps = fs.multinomial_complexity(10, sizes) - asymptote
    assert gaps[:3] == pytest.approx([2.96, 0.965, 0.097], rel=5e-3)
    slope = 2**0.5 * 10 * math.gamma(5) / (3 * math.gamma(4.5))
    assert gaps[3] == pytest.approx(slope / 1e5, rel=1e-4)


def test_no_observations_cost_nothing_and_one_number_gives_a_float():
    assert fs.multinomial_complexity(5, 0) == 0
    assert type(fs.multinomial_complexity(np.int64(5), 1e2)) is float
    assert fs.multinomial_complexity(10**200, 2) == pytest.approx(2 * math.log(10**200 / 2))


@pytest.mark.parametrize(
    ("categories", "n"),
    [(0, 5), (2.5, 5), ("2", 5), (2, -1), (2, 1.5), (2, []), (2, None), (10**400, 2), (2, 1e30)],
)
def test_bad_sizes_are_refused(categories, n):
    with pytest.raises(fs.FisherscopeError):
        fs.multinomial_complexity(categories, n)


TWOS = st.sampled_from(
    [2, 2.0, np.uint8(2), np.float16(2), np.array(2), [2], (2, 2), [[2]], "2", 2j, 2.5, {2}, None]
)


@given(categories=TWOS, n=TWOS)
def test_odd_ways_to_write_two_give_its_value_or_a_clear_error(categories, n):
    try:
        value = fs.multinomial_complexity(categories, n)
    except fs.FisherscopeError:
        return
    assert value == pytest.approx(np.full(np.shape(n), math.log(2.5)))
