"""The δ-divergence between torch and scipy distributions."""

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as td

import fisherscope as fs
from tests.divergences import oracle
from tests.reference import cases

DELTAS = [0, 1e-10, 0.3, 0.5, 1 - 1e-10, 1, 1.7, -0.4]


def t(value):
    return torch.tensor(value, dtype=torch.float64)


# For each kind of reference case: its parameters, and how torch and scipy spell it.
KINDS = {
    "normal": (["mean_", "sd_"], td.Normal, stats.norm),
    "multivariate_normal": (["mean_", "cov_"], td.MultivariateNormal, stats.multivariate_normal),
    "poisson": (["rate_"], td.Poisson, stats.poisson),
    "gamma": (["shape_", "rate_"], td.Gamma, lambda a, b: stats.gamma(a, scale=1 / b)),
    "dirichlet": (["alpha_"], td.Dirichlet, stats.dirichlet),
    "bernoulli": ([""], td.Bernoulli, stats.bernoulli),
}


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [(kind, *case) for kind in KINDS for case in cases(f"{kind}_divergence")],
)
def test_matches_reference(kind, given, expected):
    names, in_torch, in_scipy = KINDS[kind]
    p, q = ([given[name + side] for name in names] for side in "pq")
    pairs = [(in_torch(*map(t, p)), in_torch(*map(t, q))), (in_scipy(*p), in_scipy(*q))]
    if kind == "dirichlet" and len(p[0]) == 2:
        pairs.append((td.Beta(*t(p[0])), stats.beta(*q[0])))
    for pair in pairs:
        assert float(fs.divergence(*pair, given["delta"])) == pytest.approx(expected, 1e-12, 0)


def neighbours(random, shape, low, high):
    """Parameters across many scales, and others from a rounding error to far away from them."""
    p = 10 ** (random.uniform(low, high, (shape[0], 1)) + random.uniform(-1, 1, shape))
    return p, p * np.exp(10 ** random.uniform(-12, 1, (shape[0], 1)) * random.normal(size=shape))


def check(found, log_partition, natural, p, q, delta):
    with mp.workdps(oracle.DIGITS):
        exact = ([natural(*map(mp.mpf, row)) for row in rows] for rows in (p, q))
        expected = [
            float(oracle.exponential_family(log_partition, a, b, delta))
            for a, b in zip(*exact, strict=True)
        ]
    np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("delta", DELTAS)
def test_normal_has_eleven_digits(delta):
    p, q = neighbours(np.random.default_rng(0), (60, 2), -150, 150)
    found = fs.divergence(stats.norm(*p.T), stats.norm(*q.T), delta)
    check(found, oracle.normal_partition, lambda m, s: [m / s**2, s**-2], p, q, delta)


@pytest.mark.parametrize("delta", DELTAS)
def test_gamma_has_eleven_digits(delta):
    p, q = neighbours(np.random.default_rng(1), (40, 2), -5, 8)
    q[:10] = p[:10] * 10 ** np.linspace(-7, 1, 10)[:, None]  # The same mean.
    found = fs.divergence(td.Gamma(*t(p).T), td.Gamma(*t(q).T), delta)
    check(found, oracle.gamma_partition, lambda *eta: eta, p, q, delta)


@pytest.mark.parametrize("delta", DELTAS)
def test_dirichlet_has_eleven_digits(delta):
    p, q = neighbours(np.random.default_rng(2), (30, 3), -5, 8)
    q[:10] = p[:10] * 10 ** np.linspace(-7, 1, 10)[:, None]
    p[10:14], q[10:14] = (
        [[1, 1e-9, 1e-9], [1e9, 1e-7, 1e-8]] * 2,
        [[2, 1e-9, 1e-9], [1.5e9, 1e-7, 1e-8]] * 2,
    )
    found = fs.divergence(td.Dirichlet(t(p)), td.Dirichlet(t(q)), delta)
    check(found, oracle.dirichlet_partition, lambda *eta: eta, p, q, delta)


@pytest.mark.parametrize("delta", DELTAS)
@pytest.mark.parametrize(("change", "stretch"), [(1e-9, 1), (0.1, 1), (3, 1), (0.1, 1e5)])
def test_multivariate_normal_has_eleven_digits(delta, change, stretch):
    random = np.random.default_rng(3)
    means, roots = random.normal(size=3), random.normal(size=(3, 6))
    others = (roots + change * random.normal(size=(3, 6))) * [[stretch], [1], [1 / stretch]]
    pair = [(means, roots @ roots.T), (means + change, others @ others.T)]
    found = fs.divergence(*(td.MultivariateNormal(t(m), t(c)) for m, c in pair), delta)
    with mp.workdps(oracle.DIGITS):
        precisions = [mp.matrix(c.tolist()) ** -1 for _, c in pair]
        p, q = ([k * mp.matrix(m.tolist()), k] for (m, _), k in zip(pair, precisions, strict=True))
        expected = oracle.exponential_family(oracle.multivariate_normal_partition, p, q, delta)
    assert float(found) == pytest.approx(float(expected), rel=1e-11, abs=0)


@pytest.mark.parametrize("delta", DELTAS)
def test_close_bernoulli_and_categorical_keep_eleven_digits(delta):
    def expected(p, q):
        return float(
            sum(oracle.share(a / sum(p), b / sum(q), delta) for a, b in zip(p, q, strict=True))
        )

    with mp.workdps(oracle.DIGITS):
        a, b = 0.3, 0.3 + 1e-13
        found = fs.divergence(stats.bernoulli(a), stats.bernoulli(b), delta)
        assert found == pytest.approx(
            expected([1 - mp.mpf(a), mp.mpf(a)], [1 - mp.mpf(b), mp.mpf(b)]), 1e-11, 0
        )
        for a, b in ((0.3, 0.3 + 1e-13), (40, 41), (-700, 3)):
            found = fs.divergence(td.Bernoulli(logits=t(a)), td.Bernoulli(logits=t(b)), delta)
            assert float(found) == pytest.approx(expected([1, mp.exp(a)], [1, mp.exp(b)]), 1e-11, 0)
        p, q = (td.Categorical(logits=t([0.1, x, -2, -np.inf])) for x in (1, 1 + 1e-12))
        exact = expected(*([mp.exp(x) for x in d.logits.tolist()] for d in (p, q)))
        assert float(fs.divergence(p, q, delta)) == pytest.approx(exact, 1e-11, 0)


def test_confident_logits_are_not_clamped():
    p, q = td.Bernoulli(logits=torch.tensor(0.0)), td.Bernoulli(logits=torch.tensor(20.0))
    assert q.probs == 1
    assert float(fs.divergence(p, q, 1)) == pytest.approx(9.30685, abs=1e-5)
    certain = td.Categorical(torch.tensor([1.0, 0.0]))
    assert certain.logits.isfinite().all()
    assert fs.divergence(td.Categorical(torch.tensor([0.5, 0.5])), certain, 1) == np.inf


def test_other_spellings_of_a_distribution_agree():
    expected = fs.divergence([0.2, 0.8], [0.6, 0.4], 0.3)
    for p in (
        td.OneHotCategorical(t([0.2, 0.8])),
        stats.multinomial(1, [0.2, 0.8]),
        stats.rv_discrete(values=([0, 1], [0.2, 0.8])),
    ):
        assert float(fs.divergence(p, stats.bernoulli(p=0.4), 0.3)) == pytest.approx(expected)
    assert fs.divergence(stats.Normal(mu=1, sigma=2), stats.norm(scale=2), 1) == pytest.approx(
        1 / 8
    )
    shifted = fs.divergence(stats.gamma(2, loc=5), stats.gamma(3, loc=5), 0.3)
    assert shifted == fs.divergence(stats.gamma(2), stats.gamma(3), 0.3)


@pytest.mark.parametrize(
    ("p", "q", "cause"),
    [
        (td.Laplace(0.0, 1.0), td.Laplace(0.0, 1.0), "multivariate normal, Poisson, gamma, beta"),
        (stats.norm(), stats.gamma(2), "norm and gamma.*Dirichlet"),
        (stats.t(3), stats.t(4), "Dirichlet"),
        (stats.norm, stats.norm(), "frozen"),
        (stats.norm(), [0.5, 0.5], "two arrays"),
        (stats.gamma(2, loc=1), stats.gamma(2), "different supports"),
        (stats.beta(2, 2, scale=2), stats.beta(2, 2), "different supports"),
        (stats.dirichlet([1, 1]), stats.dirichlet([1, 1, 1]), "one support"),
        (stats.norm(0, -1), stats.norm(), "positive"),
        (stats.bernoulli(1.5), stats.bernoulli(0.5), "at most 1"),
        (stats.norm([0, 1]), stats.norm([0, 1, 2]), "broadcast"),
    ],
)
def test_other_pairs_are_refused(p, q, cause):
    with pytest.raises(fs.FisherscopeError, match=cause):
        fs.divergence(p, q, 0.5)
