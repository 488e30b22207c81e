"""Projections on named families and on torch models."""

import copy
import json

import numpy as np
import pytest
import torch
from scipy import optimize, special, stats
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fisherscope as fs

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(30, 2))
MEMBERS = special.softmax(X @ RANDOM.normal(size=(4, 2, 3)) + np.sin(X[:, :1]) * [1, 0, -1], -1)
ENSEMBLE = fs.Ensemble(MEMBERS, draw_axis=0)


def seeded(build, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return build()


def least(error, start):
    """The minimum found by a method that shares nothing with `project`."""
    return optimize.minimize(error, start, method="BFGS", options={"gtol": 1e-7}).fun


@pytest.mark.parametrize("delta", [-0.5, 0, 0.5, 1])
def test_a_torch_model_reaches_the_least_error_of_equation_6(delta):
    def error(theta):
        q = special.softmax(X @ theta[:6].reshape(2, 3) + theta[6:], -1)
        return fs.divergence(MEMBERS, q, delta).mean()

    found = fs.project(
        ENSEMBLE, seeded(lambda: nn.Linear(2, 3)), X, delta=delta, family="categorical"
    )
    assert found.converged
    assert found.total == pytest.approx(least(error, np.zeros(9)), rel=1e-8)
    predicted = found.model(torch.tensor(X).float()).softmax(-1).detach()
    np.testing.assert_allclose(found.distribution, predicted, rtol=1e-5)
    assert json.loads(found.to_json())["excess"] == found.excess > 0


@pytest.mark.parametrize("delta", [0, 0.5, 1, 2])
def test_closed_forms_agree_with_fitting_the_same_family(delta):
    constant = fs.FunctionModel(lambda theta, x: theta.expand(len(x), 3), np.zeros(3))
    fitted = fs.project(ENSEMBLE, constant, X, delta=delta, family="categorical")
    closed = fs.project(ENSEMBLE, "constant", delta=delta)
    assert (closed.steps, closed.converged, closed.model) == (0, True, None)
    np.testing.assert_allclose(fitted.distribution, closed.distribution, atol=1e-5)
    assert closed.excess <= fitted.excess * (1 + 1e-12)


@pytest.mark.parametrize("delta", [0, 0.5, 1])
def test_projection_on_independence(delta):
    members = np.random.default_rng(1).dirichlet(np.full(6, 3), 4)

    def error(logits):
        q = np.outer(special.softmax(logits[:2]), special.softmax(logits[2:])).ravel()
        return fs.divergence(members, q, delta).mean()

    found = fs.project(fs.Ensemble(members, draw_axis=0), "independent", delta=delta, levels=[2, 3])
    assert found.converged
    assert (found.steps == 0) == (delta == 1)
    assert found.total == pytest.approx(least(error, np.zeros(5)), rel=1e-9)


@pytest.mark.parametrize("delta", [0, 0.5, 1])
def test_projections_on_a_gaussian_and_on_a_poisson(delta):
    normals, counts = stats.norm([100, 130], [10, 20]), stats.poisson([2, 6])
    found = fs.project(fs.Ensemble(normals, draw_axis=0), "gaussian", delta=delta)
    best = least(lambda v: fs.divergence(normals, stats.norm(*10 * v), delta).mean(), [11, 2])
    assert found.total == pytest.approx(best, rel=1e-8)
    found = fs.project(fs.Ensemble(counts, draw_axis=0), "poisson", delta=delta)
    best = least(lambda v: fs.divergence(counts, stats.poisson(v), delta).mean(), [4])
    assert found.total == pytest.approx(best, rel=1e-8)


@pytest.mark.parametrize("delta", [0.5, 1])
def test_regressors_are_distilled_into_a_mean_and_a_variance(delta):
    models = [seeded(lambda: nn.Linear(2, 1), seed) for seed in range(3)]
    family = fs.families.Gaussian(sd=0.5)
    posterior = fs.Ensemble.from_models(models, X[:8], family=family)
    members = stats.norm(
        [m(torch.tensor(X[:8]).float()).detach().numpy()[:, 0] for m in models], 0.5
    )

    def error(theta):
        mean, log_variance = (X[:8] @ theta[:4].reshape(2, 2) + theta[4:]).T
        return fs.divergence(members, stats.norm(mean, np.exp(log_variance / 2)), delta).mean()

    student = seeded(lambda: nn.Linear(2, 2))
    found = fs.project(posterior, student, X[:8], delta=delta, family="gaussian_logvar")
    assert found.total == pytest.approx(least(error, np.zeros(6)), rel=1e-6)


def test_gaussians_too_narrow_for_the_table_are_fitted_by_quadrature():
    members = stats.norm([[0, 0], [1, 1]], [[1, 1], [1, 0.01]])

    def error(theta):
        return fs.divergence(members, stats.norm(theta[0], np.exp(theta[1] / 2)), 0.5).mean()

    student = fs.FunctionModel(lambda theta, x: theta.expand(2, 2), [0.3, -7])
    posterior = fs.Ensemble(members, draw_axis=0)
    found = fs.project(posterior, student, np.zeros(2), delta=0.5, family="gaussian_logvar")
    assert found.converged
    assert found.total == pytest.approx(least(error, [0.3, 0]), rel=1e-8)


def test_a_regression_posterior_projects_on_its_own_mean():
    posterior = fs.posteriors.LinearRegression([0, 0], 1, sd=1).update(X, X @ [1, -2])
    line = fs.FunctionModel(lambda w, x: torch.distributions.Normal(x @ w, 1.0), [0, 0])
    found = fs.project(posterior, line, X, delta=0)
    np.testing.assert_allclose(found.model.theta.detach(), posterior.mean, atol=1e-5)
    assert found.excess < 1e-10


def test_models_data_and_random_state_are_left_as_found():
    model = seeded(
        lambda: nn.Sequential(
            nn.ReLU(True), nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3)
        )
    )
    model[1].weight.grad = torch.ones(4, 2)
    inputs, state = torch.tensor(X).float(), copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state()
    loader = DataLoader(TensorDataset(inputs, inputs), batch_size=7)
    found = fs.project(
        ENSEMBLE, model, loader, delta=0.5, family="categorical", params="4", max_steps=5
    )
    own = fs.Ensemble.from_models([model], inputs, family="categorical")

    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert model.training
    assert model[1].weight.grad.eq(1).all()
    assert torch.equal(inputs, torch.tensor(X).float())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(found.model[1].weight, model[1].weight)
    assert not torch.equal(found.model[4].weight, model[4].weight)
    assert (found.converged, found.steps) == (False, 5)
    assert "Raise max_steps" in repr(found)
    expected = model.eval()(inputs).softmax(-1).detach().double()
    torch.testing.assert_close(fs.delta_estimate(own, 1).distribution, expected, rtol=1e-6, atol=0)


def test_frozen_models_with_integer_inputs_make_an_ensemble():
    ids = np.array([[0, 1], [2, 1], [1, 1]])
    for build in (lambda: nn.Embedding(3, 4), lambda: nn.Linear(2, 4)):
        models = [seeded(build, seed).requires_grad_(False) for seed in range(2)]
        inputs = (
            torch.tensor(ids) if isinstance(models[0], nn.Embedding) else torch.tensor(ids).float()
        )
        expected = sum(w * m(inputs).softmax(-1) for w, m in zip([0.25, 0.75], models, strict=True))
        posterior = fs.Ensemble.from_models(models, ids, family="categorical", weights=[1, 3])
        np.testing.assert_allclose(
            fs.delta_estimate(posterior, 1).distribution, expected, rtol=1e-5
        )


def test_a_model_with_no_inputs_stays_inside_its_domain():
    # Hardy and Weinberg's law, which L-BFGS's first step leaves.
    model = fs.FunctionModel(lambda t: torch.cat([t**2, 2 * t * (1 - t), (1 - t) ** 2]), [0.5])
    found = fs.project(fs.posteriors.Dirichlet([16, 3, 1]), model, delta=1, family="probabilities")
    assert found.model.theta.item() == pytest.approx(35 / 40, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (nn.Linear(2, 3), {"X": X}, "say what it means"),
        (nn.Linear(2, 4), {"X": X, "family": "categorical"}, "4 outcomes"),
        (nn.Linear(2, 3), {"X": X[:5], "family": "categorical"}, "Pass the X"),
        (nn.Linear(5, 3), {"X": X, "family": "categorical"}, "failed on these inputs"),
        (np.eye(2), {"X": X, "family": "categorical"}, "torch.nn.Module"),
        ("gaussian", {}, "same support"),
        ("tied", {}, "groups="),
        ("independent", {"levels": [2, 2]}, "levels="),
        ("constant", {"groups": [0, 0, 1]}, "applies only"),
    ],
)
def test_bad_models_are_named(model, options, cause):
    with pytest.raises(fs.FisherscopeError, match=cause):
        fs.project(ENSEMBLE, model, delta=0.5, **options)


def digits():
    images, labels = load_digits(return_X_y=True)
    # Sorted by class, which minibatches must mix.
    order = np.argsort(labels[:400], kind="stable")
    images, labels = torch.tensor(images[order] / 16).float(), labels[order]
    teachers = [LogisticRegression(C=c, max_iter=300).fit(images, labels) for c in (30, 100)]
    return images, labels, fs.Ensemble([m.predict_proba(images) for m in teachers], draw_axis=0)


def small_network(seed):
    return seeded(lambda: nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10)), seed)


@pytest.mark.parametrize("delta", [0, 0.5])
def test_a_student_keeps_every_class_of_a_confident_ensemble(delta):
    images, labels, ensemble = digits()
    options = {"family": "categorical", "max_gradient": 1e-3, "max_steps": 150}
    for seed in range(2):
        found = fs.project(ensemble, small_network(seed), images, delta=delta, **options)
        assert (found.distribution.argmax(-1) == labels).mean() > 0.98


def test_minibatches_of_a_shuffling_loader_meet_their_own_targets():
    images, labels, ensemble = digits()
    loader = DataLoader(TensorDataset(images, images), 32, shuffle=True, drop_last=True)
    state, options = torch.get_rng_state(), {"delta": 0.5, "family": "categorical", "epochs": 24}
    found = fs.project(ensemble, small_network(0), loader, **options)
    assert (found.model(images).argmax(-1).numpy() == labels).mean() > 0.97
    assert found.steps == 24
    assert "Raise epochs" in found.warnings[-1]
    assert torch.equal(torch.get_rng_state(), state)


def test_minibatches_of_an_array_reach_the_optimum_that_lbfgs_finds():
    model, options = seeded(lambda: nn.Linear(2, 3)), {"delta": 0, "family": "categorical"}
    found = fs.project(ENSEMBLE, model, X, epochs=200, learning_rate=0.1, **options)
    assert found.excess == pytest.approx(fs.project(ENSEMBLE, model, X, **options).excess, rel=1e-3)


def test_a_projection_that_is_worse_than_its_start_says_so():
    # One distribution for all inputs. At δ = 0 the one doubting input outweighs the nine others.
    posterior = fs.Ensemble([[[0.9, 0.1]] * 9 + [[1e-30, 1]]], draw_axis=0)
    constant = fs.FunctionModel(lambda theta, x: theta.expand(len(x), 2), [0, 0])
    found = fs.project(posterior, constant, np.zeros(10), delta=0, family="categorical")
    assert "at 10% of the inputs, where the fit at δ = 1 does at 90%" in found.warnings[0]

    best = fs.project(ENSEMBLE, nn.Linear(2, 3), X, delta=1, family="categorical").model
    options = {"family": "categorical", "epochs": 2, "learning_rate": 3}
    assert "is worse than" in fs.project(ENSEMBLE, best, X, delta=0.5, **options).warnings[0]


def test_an_infinite_error_is_refused():
    posterior = fs.Ensemble([[0.5, 0.5, 0]], draw_axis=0)
    with pytest.raises(fs.FisherscopeError, match="infinite"):
        fs.project(
            posterior, fs.FunctionModel(lambda t: t, np.zeros(3)), delta=0, family="categorical"
        )
