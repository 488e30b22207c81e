import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import linear_model as lm
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import DataLoader

import fisherscope as fs
from fisherscope.core.errors import InputError, TooLargeError

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(40, 2)), RNG.normal(size=(3, 2))
REAL = X @ [1.0, -0.5] + RNG.normal(size=40)
DESIGN = np.column_stack([X, np.ones(40)])
FAMILIES = ["categorical", "bernoulli", "poisson", "gaussian", "gaussian_logvar"]


def network(outputs):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, outputs)).double()


def linearised(net, rows):
    """Outputs and their Jacobians, by plain autograd."""
    outputs = net(torch.tensor(rows))
    gradients = [
        torch.cat(
            [g.flatten() for g in torch.autograd.grad(o, net.parameters(), retain_graph=True)]
        )
        for o in outputs.flatten()
    ]
    return outputs.detach().numpy(), torch.stack(gradients).reshape(*outputs.shape, -1).numpy()


def sampled_outputs(net, curvature, prior, draws=2**15):
    """Quasi-random outputs at NEW under the linearised posterior, shape (draws, inputs, k)."""
    outputs, jacobians = linearised(net, X)
    precision = np.einsum("nka,nkl,nlb->ab", jacobians, curvature(outputs), jacobians)
    covariance = np.linalg.inv(precision + prior * np.eye(len(precision)))
    cells = np.floor(draws * stats.qmc.Sobol(outputs.shape[1], seed=0).random(draws))
    z = stats.norm.ppf((cells + 0.5) / draws)
    means, jacobians = linearised(net, NEW)
    roots = np.linalg.cholesky(jacobians @ covariance @ jacobians.mT)
    return covariance, means + np.einsum("nkl,sl->snk", roots, z)


def softmax_curvature(logits):
    p = special.softmax(logits, axis=1)
    return p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])


@pytest.mark.parametrize("delta", [0, 0.5, 1])
def test_a_classifier_agrees_with_an_ensemble_of_its_linearised_draws(delta):
    net = network(3)
    covariance, logits = sampled_outputs(net, softmax_curvature, 2.0)
    posterior = fs.posteriors.Laplace(net, X, family="categorical", prior_precision=2)
    np.testing.assert_allclose(posterior.covariance, covariance, atol=1e-12)
    ensemble, q = fs.Ensemble(special.softmax(logits, axis=-1), draw_axis=0), [0.2, 0.3, 0.5]
    for normalized in (True, False):
        found = fs.generalization_error(posterior.predict(NEW), q, delta, normalized=normalized)
        expected = fs.generalization_error(ensemble, q, delta, normalized=normalized)
        assert found.irreducible == pytest.approx(expected.irreducible, rel=1e-3)
        assert found.excess == pytest.approx(expected.excess, rel=1e-3)
        assert found.kind == "exact"


def test_many_classes_are_sampled_and_say_how_far_off_they_are():
    net, q = network(12), np.full(12, 1 / 12)
    ensemble = fs.Ensemble(
        special.softmax(sampled_outputs(net, softmax_curvature, 2.0)[1], axis=-1), draw_axis=0
    )
    posterior = fs.posteriors.Laplace(net, X, family="categorical", prior_precision=2).predict(NEW)
    found, estimate = fs.generalization_error(posterior, q, 0.5), fs.delta_estimate(posterior, 0.5)
    assert found.kind == "estimate"
    assert 0 < found.standard_error < 0.01 * found.total
    expected = fs.generalization_error(ensemble, q, 0.5).total
    assert abs(found.total - expected) < 4 * found.standard_error
    misses = estimate.distribution - fs.delta_estimate(ensemble, 0.5).distribution
    assert 0.4 < np.sqrt(np.mean((misses / estimate.standard_error) ** 2)) < 2.5


@pytest.mark.parametrize("delta", [0, 0.5, 1])
def test_counts_agree_with_an_ensemble_of_linearised_draws(delta):
    net = network(1)
    log_rates = sampled_outputs(net, lambda eta: np.exp(eta)[:, None], 2.0, 2**13)[1]
    ensemble = fs.Ensemble(stats.poisson.pmf(np.arange(40), np.exp(log_rates)), draw_axis=0)
    posterior = fs.posteriors.Laplace(net, X, family="poisson", prior_precision=2).predict(NEW)
    found = fs.generalization_error(posterior, stats.poisson(2.0), delta)
    expected = fs.generalization_error(ensemble, stats.poisson.pmf(np.arange(40), 2.0), delta)
    assert found.irreducible == pytest.approx(expected.irreducible, rel=2e-3)
    assert found.excess == pytest.approx(expected.excess, rel=2e-3)
    ours, theirs = (fs.delta_estimate(each, delta) for each in (posterior, ensemble))
    np.testing.assert_allclose(ours.variance, theirs.variance, rtol=2e-3)


def test_one_model_gives_one_answer_in_every_family_that_can_describe_it():
    def logit(theta, x):
        return (x @ theta)[:, None]

    def both(theta, x):
        return nn.functional.pad(logit(theta, x), (1, 0))

    forms = [
        ("bernoulli", logit),
        ("categorical", both),
        ("probabilities", lambda theta, x: logit(theta, x).sigmoid()),
        ("probabilities", lambda theta, x: both(theta, x).softmax(-1)),
        (None, lambda theta, x: torch.distributions.Bernoulli(logits=x @ theta)),
    ]
    found = []
    for family, f in forms:
        model = fs.FunctionModel(f, [1.0, -2.0])
        posterior = fs.posteriors.Laplace(model, X, family=family, prior_precision=0)
        found.append(fs.delta_estimate(posterior.predict(NEW), 0.5).measure)
    np.testing.assert_allclose(found, [found[0]] * len(forms), rtol=1e-10)


def test_ridge_regression_gives_the_conjugate_posterior_and_mackays_noise():
    model = lm.Ridge(3.0, fit_intercept=False).fit(DESIGN, REAL)
    hat = DESIGN @ np.linalg.solve(DESIGN.T @ DESIGN + 3 * np.eye(3), DESIGN.T)
    noise = np.square(REAL - hat @ REAL).sum() / (40 - np.trace(hat))
    exact = fs.posteriors.LinearRegression(np.zeros(3), 3 / noise, noise**0.5).update(DESIGN, REAL)
    # The same prior, given outright, leads back to the same noise.
    for prior in (None, 3 / noise):
        posterior = fs.posteriors.Laplace(model, DESIGN, REAL, prior_precision=prior)
        assert posterior.sd == pytest.approx(noise**0.5)
        np.testing.assert_allclose(posterior.covariance, exact.covariance)
        ours, theirs = (
            fs.generalization_error(each.predict(DESIGN), stats.norm(0, 2), 0.3).total
            for each in (posterior, exact)
        )
        assert ours == pytest.approx(theirs)


def test_free_logits_under_a_flat_prior_predict_as_a_reference_class_does():
    import statsmodels.api as sm

    classes = np.digitize(REAL, [-0.5, 0.5])
    free = lm.LogisticRegression(C=np.inf, tol=1e-12, max_iter=999).fit(X, classes)
    ours = fs.posteriors.Laplace(free, X).predict(X)
    theirs = fs.posteriors.Laplace(sm.MNLogit(classes, DESIGN).fit(disp=0)).predict()
    expected = fs.delta_estimate(theirs, 0.5).measure
    np.testing.assert_allclose(fs.delta_estimate(ours, 0.5).measure, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_pipelines_last_layer_can_be_uncertain_alone_and_a_weak_prior_is_flagged():
    last = MLPClassifier((4,), solver="lbfgs", alpha=0.01, max_iter=50, random_state=0)
    model = make_pipeline(StandardScaler(), last).fit(X, X[:, 0] > 0)
    posterior = fs.posteriors.Laplace(model, X, params="layers.1")
    np.testing.assert_array_equal(posterior.mean, np.r_[last.coefs_[1][:, 0], last.intercepts_[1]])
    np.testing.assert_array_equal(posterior.prior_precision, np.full(5, 0.01))
    assert "separation" in fs.delta_estimate(posterior.predict(X), 1).warnings[-1]


@pytest.mark.parametrize(("family", "outputs"), [("categorical", 3), ("poisson", 1)])
def test_the_projection_at_delta_zero_is_the_fitted_model(family, outputs):
    teacher = network(outputs)[:1].append(network(outputs)[2])
    posterior = fs.posteriors.Laplace(teacher, X, family=family, prior_precision=1)
    student = nn.Linear(2, outputs).double()
    result = fs.project(posterior, student, X, delta=0, family=family)
    assert result.excess == pytest.approx(0, abs=1e-8)
    assert fs.project(posterior, student, X, delta=0.5, family=family).converged


def test_loaders_tensors_and_several_outputs_work_and_the_model_is_left_as_found():
    net, rows = network(2).float().train(), torch.tensor(X).float()
    before, targets = copy.deepcopy(net.state_dict()), np.c_[REAL, REAL]
    whole, loaded = (
        fs.posteriors.Laplace(net, inputs, targets, family="gaussian", prior_precision=1)
        for inputs in (rows, DataLoader(rows, batch_size=7))
    )
    np.testing.assert_allclose(whole.covariance, loaded.covariance, atol=1e-5)
    estimate = fs.delta_estimate(whole.predict(rows), 1)
    torch.testing.assert_close(estimate.mean, net(rows).detach())
    torch.testing.assert_close(net.state_dict(), before)
    assert net.training
    assert all(parameter.grad is None for parameter in net.parameters())
    net[0].bias.data += 1
    with pytest.raises(InputError, match="has changed"):
        whole.predict(rows)


def test_what_the_posterior_cannot_know_is_asked_for():
    shuffled = DataLoader(torch.tensor(X), shuffle=True)
    gaussian = {"family": "gaussian", "prior_precision": 1}
    cases = [
        ((network(3), X), {"family": "categorical"}, "prior_precision"),
        ((lm.Lasso(0.1).fit(X, REAL), X, REAL), {}, "prior_precision"),
        ((lm.Ridge().fit(X, REAL), X), {}, "noise variance"),
        ((lm.LinearRegression().fit(X[:3], REAL[:3]), X[:3], REAL[:3]), {}, "fits y exactly"),
        ((network(1), X, REAL[:5]), gaussian, "one target for each"),
        ((network(1), shuffled, REAL), gaussian, "shuffle=False"),
    ]
    for arguments, options, remedy in cases:
        with pytest.raises(InputError, match=remedy):
            fs.posteriors.Laplace(*arguments, **options)
    with pytest.raises(TooLargeError, match="params="):
        fs.posteriors.Laplace(network(3000), X[:4], **gaussian)


@given(
    family=st.sampled_from(FAMILIES),
    prior=st.sampled_from([0, 1e-6, 1, 1, 1e300, -1, np.nan, "a", [1, 2]]),
    scale=st.sampled_from([0, 1, 1, 1e6]),
    delta=st.sampled_from([-2, 0, 0.5, 1, 3]),
)
def test_any_arguments_give_a_proper_error_value_or_a_clear_refusal(family, prior, scale, delta):
    try:
        posterior = fs.posteriors.Laplace(
            network(2), X * scale, X, family=family, prior_precision=prior
        )
        result = fs.generalization_error(posterior.predict(NEW), None, delta)
    except fs.FisherscopeError:
        assert not (prior in (1, 1e300) and scale <= 1 and 0 <= delta <= 1)
        return
    assert result.total >= 0


@pytest.mark.parametrize("family", FAMILIES)
def test_every_named_family_has_an_error_that_falls_as_the_prior_tightens(family):
    def errors(prior):
        posterior = fs.posteriors.Laplace(network(2), X, X, family=family, prior_precision=prior)
        predicted = posterior.predict(NEW[:1])
        return np.array([fs.generalization_error(predicted, None, d).total for d in (0, 0.5, 1)])

    assert (errors(1) > errors(100)).all()
    assert (errors(1e300) < 1e-12).all()


@pytest.mark.parametrize("delta", [0, 0.5, 1])
def test_a_mean_and_a_log_variance_agree_with_a_product_rule_over_both(delta):
    net, (z, weights) = network(2), special.roots_hermitenorm(24)
    posterior = fs.posteriors.Laplace(net, X, family="gaussian_logvar", prior_precision=1)
    means, jacobians = linearised(net, NEW[:1] * 2)
    roots = np.linalg.cholesky(jacobians @ posterior.covariance @ jacobians.mT)
    nodes = means + np.einsum("nkl,lst->stnk", roots, np.meshgrid(z, z)).reshape(-1, 1, 2)
    ensemble = fs.Ensemble(
        nodes, draw_axis=0, family="gaussian_logvar", weights=np.outer(weights, weights).ravel()
    )
    found, expected = (
        fs.generalization_error(each, stats.norm(1, 2), delta)
        for each in (posterior.predict(NEW[:1] * 2), ensemble)
    )
    np.testing.assert_allclose(found.per_input, expected.per_input, rtol=1e-7)


def test_a_returned_distribution_predicts_as_its_named_family_does():
    def estimate(f, family):
        model = fs.FunctionModel(lambda t, x: f(x @ t.view(2, 4)), np.cos(np.arange(8)) / 3)
        posterior = fs.posteriors.Laplace(model, X, family=family, prior_precision=1)
        found = fs.delta_estimate(posterior.predict(NEW[:2]), 0.5)
        return found.mean, found.variance, found.mass

    normal, poisson = torch.distributions.Normal, torch.distributions.Poisson
    for returned, family in [
        (lambda z: normal(z[:, :2], (z[:, 2:] / 2).exp()), "gaussian_logvar"),
        (lambda z: normal(z, 0.5), fs.families.Gaussian(sd=0.5)),
        (lambda z: poisson(z.exp()), "poisson"),
    ]:
        np.testing.assert_allclose(estimate(returned, None), estimate(lambda z: z, family), 1e-7)
