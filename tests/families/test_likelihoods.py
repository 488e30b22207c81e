"""Each family's likelihood against SciPy's or torch's, and the checks of y."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch import distributions as td

from fisherscope import families
from fisherscope.core.errors import FisherscopeError
from fisherscope.families.distributions import unpack
from fisherscope.families.glm import NegativeBinomial, PowerVariance, Weighted
from fisherscope.families.likelihoods import observed, repeats


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def log_likelihood(family, outputs, y):
    outputs = outputs.reshape(1, 1, -1)
    return float(family.log_likelihood(outputs, observed(family, outputs, y)).sum())


@pytest.mark.parametrize(
    ("family", "outputs", "y", "expected"),
    [
        (families.Gaussian(sd=2), [1, 3], [0, 5], stats.norm([1, 3], 2).logpdf([0, 5]).sum()),
        (families.GaussianLogVariance(), [1, 2], [4], stats.norm(1, np.e).logpdf(4)),
        (families.Poisson(), [1, -np.inf], [4, 0], stats.poisson(np.e).logpmf(4)),
        (families.Bernoulli(), [2, -900], [0, 1], special.log_expit([-2, -900]).sum()),
        (families.Categorical(), [0, 1, 2], [1], special.log_softmax([0, 1, 2])[1]),
        (families.Probabilities(), [0.2, 0, 0.8], [3, 0, 1], np.log(0.2**3 * 0.8)),
        (families.Probabilities(), [0.3], [1, 0, 0, 1], np.log(0.3**2 * 0.7**2)),
        (families.Probabilities(), [1.5], [1], -np.inf),
        (NegativeBinomial(0.5), [np.log(3)], [2], stats.nbinom(2, 0.4).logpmf(2)),
        (Weighted(families.Poisson()), [0, 3], [2], 3 * stats.poisson(1).logpmf(2)),
    ],
)
def test_a_named_family_has_its_textbook_likelihood(family, outputs, y, expected):
    assert log_likelihood(family, tensor(outputs), y) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("power", "law"),
    [(2, lambda m: stats.gamma(4, scale=m / 4)), (3, lambda m: stats.invgauss(m / 4, scale=4))],
)
def test_a_quasi_likelihood_differs_from_the_true_one_by_a_constant(power, law):
    ours = [log_likelihood(PowerVariance(power, 0.25), tensor([m]).log(), [1.7]) for m in (1, 3)]
    assert ours[1] - ours[0] == pytest.approx(law(3).logpdf(1.7) - law(1).logpdf(1.7))


@pytest.mark.parametrize(
    ("law", "y"),
    [
        (td.StudentT(tensor(3), tensor(1), tensor(2)), 0.3),
        (td.Chi2(tensor(3)), 0.3),
        (td.Beta(tensor(3), tensor(2)), 0.3),
        (td.NegativeBinomial(tensor(3), tensor(0.4)), 2),
        (td.Binomial(7, tensor(0.4)), 2),
        (td.Multinomial(7, logits=tensor([0.4, 0, 1])), [2, 4, 1]),
        (td.Dirichlet(tensor([1, 2, 3])), [0.2, 0.3, 0.5]),
        (td.MultivariateNormal(tensor([1, 2]), tensor([[2, 1], [1, 3]])), [0.2, 0.3]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_unpacked_distribution_keeps_its_likelihood(law, y):
    outputs, family = unpack(law)
    assert log_likelihood(family, outputs, y) == pytest.approx(float(law.log_prob(tensor(y))))


@pytest.mark.parametrize(
    ("y", "words"),
    [
        ([0, 1, 2], r"shape \(3,\)"),
        (np.zeros((3, 4)), r"shape \(3, 4\)"),
        ([0, 1, np.nan, 0], "NaN or an infinity in row 2"),
        ([0, 3, 0, 0], "Row 1 .* classes 0 to 2"),
        (list("abca"), "real numbers"),
    ],
)
def test_a_wrong_y_is_named(y, words):
    with pytest.raises(FisherscopeError, match=words):
        observed(families.Categorical(), torch.zeros(4, 1, 3), y)


def test_counts_and_rows_without_inputs_are_repeats():
    family, outputs = families.Categorical(), torch.zeros(2, 1, 3)
    assert repeats(family, 2, observed(family, outputs, [[1, 2, 3], [0, 0, 4]])).tolist() == [6, 4]
    assert repeats(family, 1, observed(family, outputs[:1], [0, 2, 1, 1, 0])).tolist() == [5]
