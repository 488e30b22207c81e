"""The measures that explain, against closed forms and simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from sklearn.linear_model import LogisticRegression, Ridge

import fisherscope as fs
from fisherscope.generalization.laplace.logit_normal import class_estimate
from fisherscope.selection.fitting.likelihoods import (
    CategoricalLikelihood,
    GaussianLikelihood,
    PoissonLikelihood,
)
from fisherscope.selection.measures import explanation, mixture, predictive
from tests.selection import tables


@pytest.mark.parametrize("delta", [0, 0.5, 1, 2])
def test_a_linear_gaussian_report_matches_its_closed_forms(delta):
    frame = tables.table(rows=60).assign(c=lambda f: f.a + f.c / 5)
    r = fs.report(frame, "y", models=["linear"], delta=delta)["linear"]
    scaled = (frame - frame.mean()) / frame.std(ddof=0)
    X, y = np.column_stack([scaled[list("abc")], np.ones(60)]), scaled.y.to_numpy()
    hat = X @ np.linalg.solve(X.T @ X + np.diag([r.penalty] * 3 + [0.01]), X.T)
    assert r.mackay_gamma == pytest.approx(np.trace(hat))
    residuals = (y - hat @ y) * frame.y.std(ddof=0)
    assert r.noise_variance == pytest.approx(residuals @ residuals / (60 - np.trace(hat)))

    normalised = 4 * X.T @ X / np.trace(X.T @ X)
    for n, value, resolved in zip(*list(vars(r.curve).values())[:3], strict=True):
        kappa = n / (2 * np.pi)
        log_determinant = np.linalg.slogdet(np.eye(4) + kappa * normalised)[1]
        assert value == pytest.approx(log_determinant / np.log(kappa))
        assert resolved == (np.linalg.eigvalsh(normalised) >= 1 / kappa).sum()
    assert r.effective_dimension.kind == "exact"
    assert r.effective_dimension.value == r.curve.effective_dimension[r.curve.n.index(60)]

    s = np.diag(hat)
    if delta in (0, 1):
        errors = np.log1p(s) / 2 if delta else s / 2
    else:
        errors = (1 - (1 + delta * s) ** ((delta - 1) / 2)) / (delta * (1 - delta))
    assert (r.delta_error.value, r.delta_error.standard_error) == (pytest.approx(errors.mean()), 0)


@pytest.mark.parametrize("family", tables.FAMILIES)
def test_losses_and_errors_approach_their_limits_on_many_rows(family):
    frame = tables.table(family=family, rows=6000)
    r = fs.report(frame, "y", models=["linear"], family=family)["linear"]
    signal = tables.TRUTHS["linear"](frame.a, frame.b, frame.c)
    if family == "categorical":
        losses = -special.log_expit(np.where(frame.y == "u", 2, -2) * signal)
        assert r.accuracy == pytest.approx(np.mean((signal > 0) == (frame.y == "u")), abs=0.005)
    else:
        truth = (
            stats.norm(signal, 0.7)
            if family == "gaussian"
            else stats.poisson(np.exp(1 + signal / 2))
        )
        losses = -(truth.logpdf if family == "gaussian" else truth.logpmf)(frame.y)
        assert r.rmse == pytest.approx(np.sqrt(np.mean((truth.mean() - frame.y) ** 2)), rel=0.005)
    assert r.log_loss == pytest.approx(losses.mean(), abs=0.002)
    assert r.delta_error.value == pytest.approx(4 / 12_000, abs=3 * r.delta_error.standard_error)
    assert 0 < r.delta_error.standard_error < 0.05 * r.delta_error.value
    assert r.mixture_weight > 0.97


def test_a_networks_dimension_is_that_of_its_torch_twin():
    import torch

    from fisherscope.selection.measures.capacity import measure_capacity
    from fisherscope.selection.measures.posterior import laplace

    problem = tables.problem(2, (3,))
    theta = np.random.default_rng(0).normal(size=19)
    capacity = measure_capacity(laplace(problem, theta, 1.0, np.ones(3, bool)), 19)

    def logit(t, x):
        return 2**0.5 * (torch.tanh(x @ t[:12].view(3, 4).T + t[12:15]) @ t[15:18] + t[18])

    model = fs.FunctionModel(logit, torch.tensor(theta))
    twin = fs.effective_dimension(model, problem.features, family="bernoulli")
    assert (capacity.dimension.value, capacity.resolved) == (
        pytest.approx(twin.value),
        twin.resolved,
    )


@pytest.mark.parametrize("family", ["gaussian", "categorical"])
def test_the_forecast_matches_fits_to_more_rows(family):
    random = np.random.default_rng(0)
    truth, fresh = np.linspace(-0.8, 0.8, 6), random.normal(size=(1000, 6))

    def draw(rows):
        X = random.normal(size=(rows, 6))
        if family == "gaussian":
            return X, X @ truth + random.normal(size=rows)
        return X, X @ truth + random.logistic(size=rows) > 0

    def error_of_a_fit(rows, penalty):
        if family == "gaussian":
            return (
                np.mean((Ridge(penalty).fit(*draw(rows)).predict(fresh) - fresh @ truth) ** 2) / 2
            )
        fit = LogisticRegression(C=2 / penalty, solver="newton-cholesky").fit(*draw(rows))
        chances = special.expit(np.outer(fresh @ truth, [-1, 1]))
        return special.rel_entr(chances, fit.predict_proba(fresh)).sum(axis=1).mean()

    X, y = draw(150)
    r = fs.report(pd.DataFrame(X).assign(y=y), "y", models=["linear"])["linear"]
    assert [step.rows for step in r.forecast] == [150, 300, 750, 1500]
    for step in r.forecast[1:]:
        errors = [error_of_a_fit(step.rows, r.penalty) for _ in range(120)]
        assert step.error == pytest.approx(np.mean(errors), abs=3 * stats.sem(errors))
        assert step.gain == r.forecast[0].error - step.error


@pytest.mark.parametrize("delta", [0.5, 1])
@pytest.mark.parametrize(
    "likelihood",
    [GaussianLikelihood(), PoissonLikelihood(), CategoricalLikelihood(2)],
    ids=lambda x: x.name,
)
def test_the_excess_is_the_error_above_the_best_estimates(likelihood, delta):
    outputs, noises, weights = (
        np.array([0.3, 1.5, -1]),
        np.array([1, 0.2, 2]),
        np.array([0.6, 0.4, 0]),
    )
    y, total = np.arange(80 if likelihood.name == "poisson" else 2)[:, None], np.sum
    if likelihood.name == "gaussian":
        y = np.linspace(-12, 12, 4001)[:, None]
        members = stats.norm.pdf(y, outputs, np.sqrt(noises)).T

        def total(values):
            return integrate.simpson(values, x=y[:, 0])
    elif likelihood.name == "poisson":
        members = stats.poisson.pmf(y, np.exp(outputs)).T
    else:
        members = stats.bernoulli.pmf(y, special.expit(2**0.5 * outputs)).T

    def error(q):
        terms = special.rel_entr(members, q) if delta == 1 else 2 * (members**0.5 - q**0.5) ** 2
        return total(weights[:2] @ terms[:2])

    best = (weights @ members**delta) ** (1 / delta)
    expected = [error(q) - error(best / total(best)) for q in members]
    ours = mixture.excess_errors(
        likelihood, outputs[:, None, None], noises[:, None], weights, delta
    )
    np.testing.assert_allclose(ours[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("delta", [1e-3, 0.2, 0.5, 1, 2, 10])
def test_the_excess_of_counts_of_any_size_is_its_sum_over_all_counts(delta):
    rates = np.array([[5000, 4900, 5100], [40, 55, 30], [1600, 1750, 1601], [0.2, 2, 1]])
    if delta <= 1:
        rates = np.vstack([rates, [[2, 3, 4000], [4000, 1, 50], [900, 1300, 2500]]])
    weights = np.array([0.6, 0.39, 0.01])
    logs = stats.poisson.logpmf(np.arange(12_000), rates[..., None])
    best = special.logsumexp(delta * logs, axis=1, b=weights[:, None], keepdims=True) / delta
    log_mass = special.logsumexp(best, axis=2, keepdims=True)
    if delta == 1:
        expected = (np.exp(best) * (best - logs)).sum(axis=2)
    else:
        overlaps = special.logsumexp(delta * (best - log_mass) + (1 - delta) * logs, axis=2)
        with np.errstate(over="ignore"):
            expected = np.exp(delta * log_mass[..., 0]) * np.expm1(overlaps) / delta / (delta - 1)
    ours = mixture.excess_errors(PoissonLikelihood(), np.log(rates.T)[:, None], 1, weights, delta)
    # At δ = 10, some sums peak beyond the counts above.
    summed = expected < 1e30
    np.testing.assert_allclose(ours.T[summed], expected[summed], rtol=1e-6, atol=1e-8)


def test_the_excess_of_huge_counts_matches_hellingers_closed_form():
    rates = np.array([[1e9, 1e9 + 4e4, 3], [1e15, 1e15 + 5e7, 1e9]])
    weights = np.array([0.5, 0.3, 0.2])
    overlaps = np.exp(-((rates[:, :, None] ** 0.5 - rates[:, None] ** 0.5) ** 2) / 2)
    expected = 4 * (np.sqrt(overlaps @ weights @ weights)[:, None] - overlaps @ weights)
    ours = mixture.excess_errors(PoissonLikelihood(), np.log(rates.T)[:, None], 1, weights, 0.5)
    np.testing.assert_allclose(ours.T, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("classes", "spread", "tolerance"), [(5, 0.02, 1e-3), (4, 0.5, 0.02), (3, 2, 0.05)]
)
def test_a_few_draws_of_the_logits_agree_with_quadrature(classes, spread, tolerance):
    random, likelihood = np.random.default_rng(0), CategoricalLikelihood(classes)
    outputs = random.normal(size=(classes - 1, 3))
    roots = spread * random.normal(size=(3, classes - 1, classes - 1)) / 2
    contrasts, covariances = likelihood.contrasts, roots @ roots.mT
    logits = outputs.T @ contrasts.T, contrasts @ covariances @ contrasts.T
    expected = class_estimate(*logits, 1)
    errors, scatter = predictive.class_errors(likelihood, outputs, covariances, 1, 0)
    assert errors.mean() == pytest.approx(expected.errors.mean(), rel=tolerance)
    assert errors.mean() == pytest.approx(expected.errors.mean(), abs=4 * scatter, rel=1e-3)
    logs = predictive.class_log_estimate(likelihood, outputs, covariances, 1, 0)
    np.testing.assert_allclose(logs, expected.log_probabilities, atol=2 * tolerance)


@pytest.mark.parametrize("family", tables.FAMILIES)
@pytest.mark.parametrize("split", ["group", "time"])
def test_rows_that_err_together_are_marked_and_independent_ones_are_not(family, split):
    frame = tables.table(family=family, rows=600).assign(site=np.arange(600) // 20)
    options = {"models": "linear", "family": family, split: "site"}
    assert fs.report(frame, "y", **options)["linear"].doubts == ()
    # Neighbours now share a cause that the table does not hold.
    hidden = frame.sort_values("a").assign(site=frame.site.to_numpy()).drop(columns="a")
    r = fs.report(hidden, "y", **options)["linear"]
    assert r.reliability == "unreliable"
    assert "err together" in r.doubts[-1]


def test_a_table_of_copies_is_worth_as_many_times_fewer_rows():
    r = fs.report(pd.concat([tables.table()] * 4), "y", models="linear")
    assert r["linear"].doubts == ("related rows err together, as if there were 4 times fewer",)


def test_a_laplace_predictive_that_loses_to_its_fit_gives_way_to_sampling(monkeypatch):
    monkeypatch.setattr(explanation, "separated_classes", lambda *_: [])
    frame = tables.table()
    r = fs.report(frame.assign(y=frame.a + frame.b > 0), "y", models=["linear", "mlp:4"])
    assert r["mlp:4"].laplace_loss_increase.value > 0.02
    assert r["mlp:4"].forecast_doubts == (
        "the Laplace predictive cross-validates clearly worse than the fit",
    )
    assert (r["mlp:4"].posterior, r["baseline"].posterior) == ("sampled", "laplace")
    assert abs(r["baseline"].laplace_loss_increase.value) < 1e-3
