"""A fit's weights, dispersion, offsets and robust covariance reach its posterior, or are named."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn import linear_model as lm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.mixture import GaussianMixture

import fisherscope as fs
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.posteriors import Laplace

RNG = np.random.default_rng(0)
X, WEIGHTS, GROUPS = RNG.normal(size=(90, 2)), RNG.integers(1, 5, 90), np.arange(90) // 6
DESIGN = np.column_stack([X, np.ones(90)])
REAL = X @ [1, -0.5] + RNG.normal(size=90) / WEIGHTS**0.5
COUNTS, CLASSES = RNG.poisson(np.exp(REAL / 2 + 1)), np.digitize(REAL + RNG.normal(size=90), [0, 1])
FAMILY, CLUSTERED = sm.families, {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}}


def predicted(posterior, *X, **options):
    return fs.delta_estimate(posterior.predict(*X, **options), 1)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: sm.OLS(REAL, DESIGN).fit(**CLUSTERED),
        lambda: sm.WLS(REAL, DESIGN, WEIGHTS).fit(cov_type="HC3"),
        lambda: sm.OLS(REAL, DESIGN).fit().get_robustcov_results("HAC", maxlags=3),
        lambda: sm.GLM(COUNTS, DESIGN, FAMILY.Poisson()).fit(**CLUSTERED),
        lambda: sm.Logit(REAL > 0.5, DESIGN).fit(disp=0, cov_type="HC0"),
        lambda: sm.MNLogit(CLASSES, DESIGN).fit(disp=0, cov_type="HC0"),
    ],
)
def test_a_robust_covariance_is_followed_or_said_not_to_be(fit):
    results = fit()
    posterior = Laplace(results)
    np.testing.assert_allclose(posterior.standard_errors, results.bse.T.ravel())
    assert "covariance is used" in predicted(posterior).warnings[0]
    assert "is not used" in predicted(Laplace(results, prior_precision=1)).warnings[0]


@pytest.mark.parametrize(
    "options", [{}, CLUSTERED, {"cov_type": "fixed scale", "cov_kwds": {"scale": 3.0}}]
)
def test_weighted_predictions_have_statsmodels_standard_errors(options):
    results = sm.WLS(REAL, DESIGN, WEIGHTS).fit(**options)
    posterior, noise = Laplace(results), results.cov_kwds.get("scale", results.scale)
    of_mean = results.get_prediction().se_mean ** 2
    np.testing.assert_allclose(predicted(posterior).variance, of_mean + noise / WEIGHTS)
    given = predicted(posterior, DESIGN[:2], sample_weight=[7, 9])
    np.testing.assert_allclose(given.variance, of_mean[:2] + noise / np.array([7, 9]))
    assert not any("weight 1" in warning for warning in given.warnings)
    assert "weight 1" in predicted(posterior, DESIGN[:2]).warnings[-1]


def test_a_frequency_does_not_narrow_one_observation():
    counted = Laplace(sm.GLM(REAL, DESIGN, freq_weights=WEIGHTS).fit())
    repeated = Laplace(sm.OLS(REAL.repeat(WEIGHTS), DESIGN.repeat(WEIGHTS, 0)).fit())
    np.testing.assert_allclose(predicted(counted).variance, predicted(repeated, DESIGN).variance)


def test_what_a_predicted_count_or_trial_leaves_out_is_named():
    poisson = sm.GLM(COUNTS, DESIGN, FAMILY.Poisson(), exposure=WEIGHTS)
    plain = fs.delta_estimate(Laplace(poisson.fit()).predict(), 0)
    np.testing.assert_allclose(plain.mean, poisson.fit().mu)
    assert not plain.warnings
    assert "dispersion of" in predicted(Laplace(poisson.fit(scale="X2"))).warnings[0]
    trials = sm.GLM(np.column_stack([COUNTS, WEIGHTS]), DESIGN, FAMILY.Binomial()).fit()
    assert "one trial" in predicted(Laplace(trials)).warnings[-1]


@pytest.mark.parametrize("distribution", [stats.norm, stats.t(3), stats.gumbel_l(0.5, 2)])
def test_a_link_from_any_distribution_has_statsmodels_covariance(distribution):
    family = FAMILY.Binomial(FAMILY.links.CDFLink(distribution))
    results = sm.GLM(CLASSES > 0, DESIGN, family).fit(tol=1e-13)
    np.testing.assert_allclose(Laplace(results).covariance, results.cov_params(), rtol=1e-5)
    here = fs.effective_dimension(results, domain=fs.Draws([results.params] * 2))
    assert here.value == pytest.approx(fs.effective_dimension(results).value)


def test_sample_weights_make_scikit_learns_regression_that_of_wls():
    model = lm.LinearRegression().fit(X, REAL, sample_weight=WEIGHTS)
    posterior, expected = (
        Laplace(model, X, REAL, sample_weight=WEIGHTS),
        sm.WLS(REAL, DESIGN, WEIGHTS).fit(),
    )
    np.testing.assert_allclose(posterior.covariance, expected.cov_params())
    np.testing.assert_allclose(
        predicted(posterior, X).variance, expected.get_prediction().se_obs ** 2
    )
    assert not predicted(posterior, X).warnings
    assert "weight 1" in predicted(posterior, X[:3]).warnings[0]
    tilted = lm.LinearRegression().fit(X, REAL, sample_weight=np.exp(REAL))
    assert "sample_weight" in Laplace(tilted, X, REAL).warnings[0]


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (lambda: lm.LogisticRegression(C=0.1, tol=1e-12), np.array(list("abc"))[CLASSES]),
        (lambda: lm.PoissonRegressor(alpha=0.5, tol=1e-12), COUNTS),
    ],
)
def test_a_whole_sample_weight_is_a_repeated_row(estimator, y):
    weighted = Laplace(estimator().fit(X, y, WEIGHTS), X, y, sample_weight=WEIGHTS)
    rows, targets = X.repeat(WEIGHTS, 0), y.repeat(WEIGHTS)
    repeated = Laplace(estimator().fit(rows, targets), rows, targets)
    np.testing.assert_allclose(weighted.covariance, repeated.covariance, atol=1e-6)
    assert not predicted(weighted, X[:2]).warnings


@pytest.mark.parametrize("class_weight", ["balanced", {False: 3}])
def test_class_weights_are_applied_given_y(class_weight):
    y = CLASSES == 2
    model = lm.LogisticRegression(C=np.inf, tol=1e-12, class_weight=class_weight).fit(X, y)
    weights = 45 / np.bincount(y)[1 * y] if class_weight == "balanced" else np.where(y, 1, 3)
    expected = sm.GLM(y, DESIGN, FAMILY.Binomial(), var_weights=weights).fit(tol=1e-12)
    posterior = Laplace(model, X, y)
    np.testing.assert_allclose(posterior.covariance, expected.cov_params(), rtol=1e-5)
    assert not predicted(posterior, X[:2]).warnings
    assert "weighted its classes" in predicted(Laplace(model, X), X[:2]).warnings[0]


def test_y_gives_a_gamma_regression_its_dispersion():
    y = np.exp(REAL)
    posterior = Laplace(lm.GammaRegressor(alpha=0, tol=1e-12).fit(X, y), X, y)
    expected = sm.GLM(y, DESIGN, FAMILY.Gamma(FAMILY.links.Log())).fit(tol=1e-12)
    np.testing.assert_allclose(posterior.covariance, expected.cov_params(), rtol=1e-5)
    assert not posterior.warnings


@pytest.mark.parametrize("weights", [WEIGHTS[:5], -WEIGHTS, 0 * WEIGHTS, [np.nan] * 90, "a"])
def test_unusable_weights_are_refused(weights):
    with pytest.raises(InputError, match="sample_weight"):
        Laplace(lm.Ridge().fit(X, REAL), X, REAL, sample_weight=weights)


def test_a_refusal_says_nothing_false():
    for model in (GaussianMixture(random_state=0), LinearDiscriminantAnalysis()):
        with pytest.raises(UnsupportedError, match="no translation of it"):
            fs.effective_dimension(model.fit(X, CLASSES), X)
    for members in (stats.cauchy([0, 1]), stats.gamma([1, 2])):
        with pytest.raises(UnsupportedError, match="categorical, Bernoulli, normal or Poisson"):
            fs.Ensemble(members, draw_axis=0)


@pytest.mark.filterwarnings("ignore:.*(rank|singular|converge)")
@pytest.mark.parametrize("kind", [sm.OLS, sm.GLM])
def test_a_fit_that_took_ill_conditioned_columns_for_collinear_is_named(kind):
    def named(design):
        return any("collinear" in w for w in Laplace(kind(REAL, design).fit()).warnings)

    milliseconds = 1.7e12 + 6e4 * np.arange(90)
    assert named(sm.add_constant(milliseconds))
    assert not named(sm.add_constant(milliseconds - milliseconds.mean()))
    assert not named(X)
    assert not named(np.column_stack([DESIGN, X.sum(axis=1)]))
