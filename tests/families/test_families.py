import numpy as np
import pytest
import torch
from torch import distributions as td

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.families.names import FAMILIES
from fisherscope.families.roots import sampled_root
from tests.fisher.oracle import assert_matrix, normal, output_information


@pytest.mark.parametrize("name", sorted(set(FAMILIES) - {"probabilities"}))
def test_the_root_squares_to_the_information_and_push_is_its_product(name):
    outputs, tangents = 3 * normal(5, 4), normal(2, 5, 4, seed=2)
    root = FAMILIES[name].root(outputs)
    for matrix, event in zip(root, outputs, strict=True):
        assert_matrix(matrix.T @ matrix, output_information(event, name), 1e-14)
    pushed = FAMILIES[name]._operator(outputs).push(tangents)
    torch.testing.assert_close(pushed, (root @ tangents[..., None])[..., 0])


def test_probabilities_give_the_information_of_changes_that_sum_to_zero():
    p, change = normal(6).softmax(0), normal(6, seed=3)
    change -= change.mean()
    family = fs.families.Probabilities()
    for rows in (family.root(p) @ change, family._operator(p).push(change)):
        assert len(rows) == 5
        assert float(rows @ rows) == pytest.approx(float((change**2 / p).sum()), rel=1e-13)


@pytest.mark.parametrize("gap", [17, 80, 600])
def test_a_confident_softmax_keeps_full_relative_precision(gap):
    root = fs.families.Categorical().root(torch.tensor([0.0, -gap, -torch.inf]).double())
    variance = np.exp(-gap) / (1 + np.exp(-gap)) ** 2
    expected = variance * np.array([[1, -1, 0], [-1, 1, 0], [0, 0, 0]])
    np.testing.assert_allclose(root.T @ root, expected, rtol=1e-13)


def test_sampled_labels_average_to_the_information():
    logits, count = normal(4), 20_000
    root = sampled_root(logits.expand(count, 4), (torch.arange(count) + 0.5).double() / count)
    scores = root.matrices[:, 0]
    assert_matrix(scores.T @ scores / count, output_information(logits, "categorical"), 1e-3)


def _lower(t):
    return torch.stack([t[2].exp(), 0 * t[2], t[0] * t[1], t[1].exp()]).view(2, 2)


DISTRIBUTIONS = {
    "normal": lambda t: td.Normal(t[0] * t[2], t[1].exp()),
    "normal with a fixed scale": lambda t: td.Normal(t, 2.0),
    "independent": lambda t: td.Independent(td.Laplace(t[:2], t[2].exp()), 1),
    "log-normal": lambda t: td.LogNormal(t[0], t[1].exp()),
    "half-normal": lambda t: td.HalfNormal(t[0].exp()),
    "exponential": lambda t: td.Exponential(t[0].exp()),
    "gamma": lambda t: td.Gamma(t[0].exp(), t[1].exp()),
    "beta": lambda t: td.Beta(t[0].exp(), t[1].exp()),
    "dirichlet": lambda t: td.Dirichlet(t.exp()),
    "poisson": lambda t: td.Poisson(t.exp()),
    "geometric": lambda t: td.Geometric(logits=t),
    "bernoulli": lambda t: td.Bernoulli(logits=t),
    "bernoulli from probabilities": lambda t: td.Bernoulli(t.sigmoid()),
    "binomial": lambda t: td.Binomial(7, logits=t),
    "categorical": lambda t: td.Categorical(logits=t),
    "one-hot from probabilities": lambda t: td.OneHotCategorical(t.exp()),
    "multivariate normal": lambda t: td.MultivariateNormal(t[:2].sin(), scale_tril=_lower(t)),
    "low rank": lambda t: td.LowRankMultivariateNormal(t[:2], t[1:, None], t[:2].exp()),
}
THETA = torch.tensor([0.3, -0.4, 0.7], dtype=torch.float64)


def fisher_of(build):
    return prepare(fs.FunctionModel(build, THETA)).fisher_matrices()[0]


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_distribution_has_the_curvature_of_its_kl_divergence(name):
    build = DISTRIBUTIONS[name]

    def divergence(theta):
        p, q = build(THETA), build(theta)
        if name == "independent":  # |μ - μ'| has no second derivative at 0.
            p, q = p.base_dist, q.base_dist
            shift = (q.loc - p.loc) ** 2 / (2 * p.scale**2)
            return (shift + (q.scale / p.scale).log() + p.scale / q.scale).sum()
        return td.kl_divergence(p, q).sum()

    expected = torch.autograd.functional.hessian(divergence, THETA)
    assert_matrix(fisher_of(build), expected, 1e-7)
    engine = prepare(fs.FunctionModel(build, THETA + 0.1))
    assert_matrix(engine.fisher_matrices(THETA[None])[0], expected, 1e-7)


# The trapezoid rule in u, for x = sinh(u), converges fast even for heavy tails.
STEP = 0.02
LINE = torch.arange(-30, 30, STEP, dtype=torch.float64).sinh()


class _Die(td.Distribution):
    has_enumerate_support = True
    arg_constraints = {}  # noqa: RUF012

    def __init__(self, tilt):
        super().__init__()
        self.tilt = tilt

    def enumerate_support(self):
        return torch.arange(6.0, dtype=torch.float64)

    def log_prob(self, value):
        return self.tilt * value - (self.tilt * self.enumerate_support()).logsumexp(0)


@pytest.mark.parametrize(
    ("build", "outcomes"),
    [
        (lambda t: td.StudentT(10 * t[0], t[1], t[2]), LINE),
        (lambda t: td.Cauchy(t[1], t[2]), LINE),
        (lambda t: td.NegativeBinomial(3, logits=t[0]), torch.arange(200)),
        (
            lambda t: td.Multinomial(2, logits=t),
            torch.tensor([[2, 0, 0], [0, 2, 0], [0, 0, 2], [1, 1, 0], [1, 0, 1], [0, 1, 1]]),
        ),
        (lambda t: _Die(t[0]), torch.arange(6)),
    ],
    ids=["student", "cauchy", "negative binomial", "multinomial", "finite support"],
)
def test_a_distribution_has_the_covariance_of_its_score(build, outcomes):
    def log_density(theta):
        return build(theta).log_prob(outcomes.double())

    steps = 1e-5 * torch.eye(3, dtype=torch.float64)
    scores = torch.stack([log_density(THETA + h) - log_density(THETA - h) for h in steps]) / 2e-5
    weights = log_density(THETA).exp() * (STEP * (1 + LINE**2).sqrt() if outcomes is LINE else 1)
    assert_matrix(fisher_of(build), (scores * weights) @ scores.T, 1e-7)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda t: td.Uniform(t[1], t[2]), "No exact Fisher matrix is known for Uniform"),
        (lambda t: td.Normal(t[0], t[1]), "not positive"),
        (lambda t: td.NegativeBinomial(t[0], logits=t[1]), "total_count"),
    ],
)
def test_distributions_with_no_answer_are_refused(build, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        fisher_of(build)


def test_a_users_family_is_checked_for_shape():
    class Flat(fs.families.Family):
        def root(self, outputs):
            return outputs

    with pytest.raises(fs.FisherscopeError, match=r"Flat\.root gave shape"):
        prepare(torch.nn.Linear(2, 3), normal(4, 2), family=Flat())
