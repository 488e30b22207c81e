"""Powers and log-gamma gaps, against mpmath."""

import mpmath
import numpy as np
import pytest
import torch

from fisherscope.numerics import powers
from fisherscope.numerics.log_gamma import Segment, log_gamma_gap, remainder


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(80):
        yield


@pytest.mark.parametrize("exponent", [-3, -1e-12, 1e-12, 0.5, 2])
def test_a_power_mean_keeps_its_digits_where_the_powers_underflow(exponent):
    logs, weights = [-2000.0, -2001.5, -2900.0], [0.5, 0.25, 0.25]
    terms = (w * mpmath.exp(mpmath.mpf(exponent) * x) for w, x in zip(weights, logs, strict=True))
    found = powers.log_power_mean(tensor(logs), tensor(weights), exponent)
    assert found.item() == pytest.approx(float(mpmath.log(sum(terms)) / exponent), rel=1e-14)


@pytest.mark.parametrize("exponent", [0, 1e-300, 1e-9, -0.3])
def test_the_scaled_logarithm_inverts_the_scaled_exponential(exponent):
    x = tensor([-2, 1e-30, 3])
    found = powers.scaled_expm1(x, exponent)
    expected = [
        mpmath.expm1(mpmath.mpf(exponent) * v) / exponent if exponent else v for v in x.tolist()
    ]
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-14)
    np.testing.assert_allclose(powers.scaled_log1p(found, exponent), x, rtol=1e-14)


@pytest.mark.parametrize("z", [1e-8, 0.7, 9, 40, 1e12])
def test_stirlings_remainder_does_not_cancel(z):
    expected = mpmath.loggamma(z) - z * mpmath.log(z) + z
    assert remainder(tensor(z)).item() == pytest.approx(float(expected), rel=1e-13)


@pytest.mark.parametrize("delta", [1e-9, 0.3, 1 - 1e-9, 2])
@pytest.mark.parametrize(("y", "step"), [(0.01, 1), (3, 1e-7), (1e9, 1), (2, 500)])
def test_the_gap_of_log_gamma_is_its_distance_below_the_chord(y, step, delta):
    d, start, gamma = mpmath.mpf(delta), mpmath.mpf(y), mpmath.loggamma
    chord = d * gamma(start + step) + (1 - d) * gamma(start)
    expected = (chord - gamma(start + d * step)) / (d * (1 - d))
    found = log_gamma_gap(Segment.onward(tensor(y), float(step)), delta)
    assert found.item() == pytest.approx(float(expected), rel=1e-10)
