"""Rules on the line, on the counts and for normal vectors, against closed forms."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from fisherscope.numerics import count_vectors, normal_rules
from fisherscope.numerics.quadrature import count_ranges, count_rule, line_rule, log_totals

LANDMARKS = torch.linspace(-4, 4, 9, dtype=torch.float64)[None]


def log_integrals(rule, log_f):
    logs = (log_f(rule.owners, rule.points) + rule.log_weights).logsumexp(1)
    return log_totals(logs, rule.owners, len(rule.infinite))


@pytest.mark.parametrize(
    ("log_f", "expected"),
    [
        (lambda _, y: -(y**2) / 2 - 1000, math.log(2 * math.pi) / 2 - 1000),
        (lambda _, y: -(y**2).log1p(), math.log(math.pi)),
        (lambda _, y: -(y - 0.3).abs(), math.log(2)),
    ],
    ids=["underflowing", "heavy tails", "a kink"],
)
def test_the_line_rule_reaches_its_tolerance(log_f, expected):
    found = log_integrals(line_rule(log_f, LANDMARKS), log_f)
    assert found.item() == pytest.approx(expected, abs=1e-7)


def test_a_divergent_integral_is_marked():
    assert line_rule(lambda _, y: -y.abs().log1p() / 2, LANDMARKS).infinite.all()


def test_a_sum_over_counts_finds_its_own_range():
    rates = torch.tensor([0.01, 7, 5000], dtype=torch.float64)

    def log_f(owners, k):
        return k * rates[owners, None].log() - (k + 1).lgamma()

    rule = count_rule(*count_ranges(log_f, rates[:, None]))
    torch.testing.assert_close(log_integrals(rule, log_f), rates, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    ("rule", "tolerance"),
    [
        (normal_rules.hermite(10, 3), 1e-12),
        (normal_rules.lattice(0.7, 8, 3), 1e-10),
        (normal_rules.rotated_axes(8, 100, 3, 0, gentle=False), 1e-3),
    ],
)
def test_normal_rules_give_the_lognormal_mean(rule, tolerance):
    slope = np.array([0.3, -0.2, 0.4])
    found = (np.exp(rule.nodes @ slope) @ rule.weights).mean()
    assert found == pytest.approx(math.exp(slope @ slope / 2), rel=tolerance)


def test_count_vectors_have_scipys_probabilities():
    counts, prior = count_vectors.count_vectors(5, 3), np.array([0.5, 2, 3])
    assert len({*map(tuple, counts)}) == 21
    expected = stats.dirichlet_multinomial.pmf(counts, prior, 5)
    np.testing.assert_allclose(count_vectors.dirichlet_multinomial(counts, prior), expected)
