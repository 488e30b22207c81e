"""The evidence, against Bayesian linear regression in closed form and dense float64 matrices."""

import functools
import json
import math

import mpmath
import numpy as np
import pytest
import torch
from matplotlib import pyplot
from scipy import optimize, stats
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import fisherscope as fs
from tests.dimension.small_models import classifier_fisher, inputs, network
from tests.fisher.large import language

SD = 0.5
NOISE = fs.families.Gaussian(sd=SD)


def regression(rows, d):
    random = np.random.default_rng(rows)
    X = random.standard_normal((rows, d)) * np.geomspace(1, 0.01, d)
    return X, X @ random.standard_normal(d) + SD * random.standard_normal(rows)


def ridge(X, y, precision):
    weights = X.T @ np.linalg.solve(X @ X.T + precision * SD**2 * np.eye(len(X)), y)
    line = torch.nn.Linear(X.shape[1], 1, bias=False).double()
    line.weight.data = torch.from_numpy(weights)[None]
    return line


def closed_form(X, y, precision):
    return stats.multivariate_normal(cov=X @ X.T / precision + SD**2 * np.eye(len(X))).logpdf(y)


def says(result, words):
    return any(words in warning for warning in result.warnings)


@pytest.mark.parametrize("shape", [(40, 5), (5, 40), (30, 20_000)], ids=str)
@pytest.mark.parametrize("precision", [0.01, 30])
def test_it_is_the_evidence_of_bayesian_linear_regression(shape, precision):
    X, y = regression(*shape)
    result = fs.evidence(ridge(X, y, precision), X, y, family=NOISE, prior_precision=precision)
    assert result.value == pytest.approx(closed_form(X, y, precision), rel=1e-9)
    assert (result.kind, result.lower, result.upper) == ("exact", result.value, result.value)
    assert (result.warnings, result.n, result.d) == ((), *shape)


def test_unix_times_lose_no_digits():
    X = np.column_stack([np.ones(12), 1.7e9 + np.arange(12.0)])
    y, precision = np.sin(np.arange(12.0)), 1e-18
    with mpmath.workdps(80):
        design, outcomes = mpmath.matrix(X.tolist()), mpmath.matrix(y.tolist())
        covariance = design * design.T / precision + SD**2 * mpmath.eye(12)
        solved = mpmath.lu_solve(covariance, outcomes)
        expected = -(mpmath.log(mpmath.det(2 * mpmath.pi * covariance)) + (outcomes.T * solved)[0])
        mode = np.array([float(x / precision) for x in design.T * solved])
    line = fs.FunctionModel(lambda theta, x: x @ theta, mode)
    result = fs.evidence(line, X, y, family=NOISE, prior_precision=precision)
    assert result.value == pytest.approx(float(expected) / 2, abs=1e-5)


@pytest.mark.parametrize("shape", [(40, 5), (30, 2000)], ids=str)
def test_refitting_and_choosing_in_turn_finds_the_best_prior_and_stops_warning(shape):
    X, y = regression(*shape)
    best = optimize.minimize_scalar(lambda log: -closed_form(X, y, math.exp(log)), (-1, 1))
    result = fs.evidence(ridge(X, y, 1e4), X, y, family=NOISE)
    assert result.chosen
    assert says(result, "do not trust its prior precision yet")
    for _ in range(12):
        result = fs.evidence(ridge(X, y, result.prior_precision), X, y, family=NOISE)
    assert result.prior_precision == pytest.approx(math.exp(best.x), rel=1e-2)
    assert result.value == pytest.approx(-best.fun, abs=1e-5)
    assert result.warnings == ()


def test_the_gain_that_a_warning_names_is_real():
    X, y = regression(40, 5)
    result = fs.evidence(ridge(X, y, 100), X, y, family=NOISE, prior_precision=1)
    assert says(result, f"gain at least {closed_form(X, y, 1) - result.value:.3g} nats")
    assert says(result, "weight decay of 0.025 on the mean loss")


def test_a_search_with_next_to_no_information_says_so():
    mean = fs.FunctionModel(lambda theta: theta, [0.3])
    result = fs.evidence(mean, y=[0.6], family=NOISE)
    assert says(result, "they say little about its precision")


@functools.cache
def classifier():
    net, X = network(3, 8, 3), inputs(60, 3)
    return net, X, X.argmax(dim=1), classifier_fisher(net, X)


def dense(precision, chosen=slice(None)):
    net, X, y, fisher = classifier()
    theta = torch.nn.utils.parameters_to_vector(net.parameters()).detach().numpy()[chosen]
    log_det = np.linalg.slogdet(np.eye(len(theta)) + len(X) * fisher[chosen, chosen] / precision)[1]
    fit = -cross_entropy(net(X), y, reduction="sum").item()
    return fit - precision * theta @ theta / 2 - log_det / 2


def of_the_classifier(**options):
    net, X, y, _ = classifier()
    return fs.evidence(net, X, y, family="categorical", **options)


def test_a_network_matches_the_dense_formula_and_is_left_as_found():
    net = classifier()[0]
    before = [parameter.clone() for parameter in net.parameters()]
    assert of_the_classifier(prior_precision=2).value == pytest.approx(dense(2), rel=1e-10)
    head = of_the_classifier(prior_precision=2, params="2")
    assert head.value == pytest.approx(dense(2, slice(32, None)), rel=1e-10)
    assert all(map(torch.equal, before, net.parameters()))
    assert all(parameter.grad is None for parameter in net.parameters())


def test_beyond_max_rank_the_ends_hold_the_exact_value():
    bounds = of_the_classifier(prior_precision=0.1, max_rank=6)
    assert bounds.kind == "bounds"
    assert bounds.value == bounds.lower < dense(0.1) < bounds.upper
    assert "≥" in repr(bounds)
    narrow = of_the_classifier(prior_precision=0.1, max_rank=6, tolerance=0.08)
    assert narrow.lower <= dense(0.1) <= narrow.upper
    assert narrow.upper - narrow.lower <= 0.161 * narrow.occam < bounds.upper - bounds.lower


def test_the_search_maximises_the_formula_or_names_a_range_that_holds_the_best():
    best = optimize.minimize_scalar(lambda log: -dense(math.exp(log)), (-1, 1))
    assert of_the_classifier().prior_precision == pytest.approx(math.exp(best.x), rel=1e-5)
    close = of_the_classifier(max_rank=30, tolerance=0.01)
    assert dense(close.prior_precision) > -best.fun - 0.1
    assert not says(close, "search is rough")
    (rough,) = (w for w in of_the_classifier(max_rank=1).warnings if "search is rough" in w)
    low, high = map(float, rough.split(" from ")[1].split(" apart")[0].split(" to "))
    assert low <= math.exp(best.x) <= high


def test_a_shuffling_loader_keeps_its_labels():
    net, X, y, _ = classifier()
    loader, state = DataLoader(TensorDataset(X, y), 7, shuffle=True), torch.get_rng_state()
    result = fs.evidence(net, loader, family="categorical", prior_precision=2)
    assert result.value == pytest.approx(dense(2), rel=1e-10)
    assert torch.equal(state, torch.get_rng_state())


def test_counts_stand_for_their_repeated_rows():
    net, X, _, _ = classifier()
    counts = np.array([[2, 0, 1], [0, 5, 0], [1, 0, 0]])
    rows, classes = (np.repeat(x.ravel(), counts.ravel()) for x in np.indices((3, 3)))
    options = {"family": "categorical", "prior_precision": 1}
    tallied, listed = (
        fs.evidence(net, X[:3], counts, **options),
        fs.evidence(net, X[rows], classes, **options),
    )
    assert (tallied.value, tallied.n) == pytest.approx((listed.value, 9))


def test_curves_fits_and_circuits_have_an_evidence():
    import lmfit
    import pennylane as qml
    from sklearn.linear_model import LogisticRegression

    X, y = regression(20, 1)
    slope = ridge(X, y, 2).weight.item()
    curve = fs.CurveModel(lambda x, b: b * x, [slope], sd=SD)
    result = fs.evidence(curve, X[:, 0], y, prior_precision=2)
    assert (result.value, result.warnings) == (pytest.approx(closed_form(X, y, 2)), ())
    fit = lmfit.Model(lambda x, b: b * x).fit(y, x=X[:, 0], b=1, weights=1 / SD, scale_covar=False)
    assert fs.evidence(fit, prior_precision=1e-6).value == pytest.approx(closed_form(X, y, 1e-6))

    labels = np.where(y > 0, "up", "down")
    logistic = LogisticRegression(fit_intercept=False, tol=1e-10).fit(X, labels)
    p, weight = logistic.predict_proba(X)[:, 1], logistic.coef_.item()
    twice = weight**2 + math.log1p(p * (1 - p) @ X[:, 0] ** 2)
    expected = stats.bernoulli(p).logpmf(y > 0).sum() - twice / 2
    assert fs.evidence(logistic, X, labels, prior_precision=1).value == pytest.approx(expected)

    @qml.qnode(qml.device("default.qubit"))
    def circuit(w):
        qml.RY(w[0], 0)
        return qml.probs([0])

    result = fs.evidence(circuit, (qml.numpy.array([1.0]),), [0, 0, 0, 1], prior_precision=1)
    fit = math.log(math.cos(0.5) ** 6 * math.sin(0.5) ** 2)
    assert result.value == pytest.approx(fit - 1 / 2 - math.log(1 + 4) / 2)


def test_a_weighted_fit_has_its_own_likelihood_and_a_quasi_likelihood_is_refused():
    import statsmodels.api as sm

    (X, y), weights, precision = regression(30, 2), np.arange(30) % 3 + 0.5, 1e-8
    fit = sm.WLS(y, X, weights=weights).fit()
    noise = stats.norm(fit.fittedvalues, np.sqrt(fit.scale / weights)).logpdf(y).sum()
    occam = np.linalg.slogdet(np.eye(2) + np.linalg.inv(fit.cov_params()) / precision)[1] / 2
    assert fs.evidence(fit, prior_precision=precision).value == pytest.approx(noise - occam)

    counts = np.arange(30) % 4
    poisson = sm.GLM(counts, X, sm.families.Poisson(), freq_weights=2 * weights).fit()
    result = fs.evidence(poisson, prior_precision=precision)
    assert result.log_likelihood == pytest.approx(poisson.llf)
    assert says(result, "same weights")
    gamma = sm.GLM(counts + 1, np.ones(30), sm.families.Gamma(sm.families.links.Log())).fit()
    with pytest.raises(fs.FisherscopeError, match="quasi-likelihood"):
        fs.evidence(gamma)


def test_a_language_model_predicts_its_own_tokens_whatever_the_padding():
    import transformers as hf

    torch.manual_seed(0)
    config = hf.GPT2Config(
        vocab_size=7, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    model = hf.GPT2LMHeadModel(config).double().eval()
    ids = torch.tensor([[1, 2, 3, 4], [5, 6, 0, 0]])
    expected = sum(
        -cross_entropy(model(text[None]).logits[0, :-1], text[1:], reduction="sum").item()
        for text in (ids[0], ids[1, :2])
    )
    found = []
    for padded in (ids, torch.tensor([[1, 2, 3, 4], [0, 0, 5, 6]])):
        X = {"input_ids": padded, "attention_mask": (padded > 0).long()}
        found.append(fs.evidence(model, X, params="ln_f", prior_precision=1))
        assert (found[-1].log_likelihood, found[-1].n) == (pytest.approx(expected), 4)
    assert found[0].value == pytest.approx(found[1].value)
    with pytest.raises(fs.FisherscopeError, match="Leave y out"):
        fs.evidence(model, X, ids, params="ln_f")


def test_a_noise_level_that_nobody_chose_is_compared_with_the_residuals():
    X, y = regression(200, 2)
    line = ridge(X, y, 1)
    sd = np.sqrt(np.mean(np.square(line(torch.from_numpy(X)).detach().numpy()[:, 0] - y)))
    assert says(fs.evidence(line, X, y, family="gaussian"), f"that of the residuals is {sd:.3g}")


@pytest.mark.parametrize("d", [4, 1200])
def test_rounding_that_a_weak_prior_lets_through_is_reported(d):
    X = torch.from_numpy(regression(30, 2)[0]).float()
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(2, d // 2), torch.nn.Linear(d // 2, 1))
    firm, weak = (fs.evidence(net, X, X[:, 0], family=NOISE, prior_precision=p) for p in (1, 1e-14))
    assert (firm.kind, weak.kind) == ("exact", "estimate")
    assert says(weak, "error of the derivatives")
    truth = fs.evidence(net.double(), X, X[:, 0], family=NOISE, prior_precision=1e-8)
    # Three directions are real, and each costs half the log of the ratio of the precisions.
    assert weak.lower - 1e-3 <= truth.value - 1.5 * math.log(1e6) <= weak.upper + 1e-3


def test_it_prints_plots_and_serialises():
    result = of_the_classifier()
    fields = json.loads(result.to_json())
    assert fields["value"] == pytest.approx(
        fields["log_likelihood"] - fields["penalty"] - fields["occam"]
    )
    assert f"{result.value:.3f}" in repr(result)
    figure = result.plot()
    pyplot.close(figure)
    precisions, values = figure.axes[0].lines[0].get_data()
    assert values[::20] == pytest.approx([dense(precision) for precision in precisions[::20]])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"y": None}, "Pass them as y"),
        ({"y": [0, 1]}, "one row of y for each"),
        ({"y": np.full(60, 3)}, "classes 0 to 2"),
        ({"y": np.full(60, np.nan)}, "NaN"),
        ({"prior_precision": 0}, "above 0"),
        ({"prior_precision": 1e-300}, "out of range"),
        ({"prior_precision": [1, 2]}, "not a finite number"),
        ({"X": DataLoader(inputs(60, 3), 7)}, "need not line up"),
        ({"model": fs.FunctionModel(lambda theta, x: theta * x, np.zeros(3))}, "Fit the model"),
    ],
)
def test_bad_calls_are_refused_with_a_remedy(change, words):
    net, X, y, _ = classifier()
    with pytest.raises(fs.FisherscopeError, match=words):
        fs.evidence(**{"model": net, "X": X, "y": y, "family": "categorical"} | change)


def test_a_large_vocabulary_gives_an_interval_and_the_same_best_prior():
    model, X, fisher = language.model(), language.texts(2, 4), language.fisher(count=2, length=4)
    found = fs.evidence(model, X, params=language.PARAMS, max_rank=20, tolerance=0.2)
    eigenvalues = 5 * np.linalg.eigvalsh(fisher).clip(0)
    square = model.transformer.h[0].attn.c_attn.weight.square().sum().item()

    def cost(log):
        return (math.exp(log) * square + np.log1p(eigenvalues / math.exp(log)).sum()) / 2

    best, log = optimize.minimize_scalar(cost, (-1, 1)), math.log(found.prior_precision)
    assert (found.kind, found.n) == ("interval", 5)
    assert log == pytest.approx(best.x, abs=0.3)
    assert found.lower <= found.log_likelihood - cost(log) <= found.upper
