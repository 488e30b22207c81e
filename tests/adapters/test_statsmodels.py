import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.core.errors import InputError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")

RNG = np.random.default_rng(0)
N = 200
X = sm.add_constant(RNG.uniform(-1, 1, size=(N, 2)))
MEAN = np.exp(X @ [1.0, 0.3, -0.2])
REAL, POSITIVE, COUNTS = RNG.normal(MEAN), RNG.gamma(5, MEAN / 5), RNG.poisson(MEAN)
BINARY, CLASSES = RNG.binomial(1, MEAN / 7), RNG.binomial(2, MEAN / 7)
TRIALS = RNG.integers(1, 6, N)
SUCCESSES = RNG.binomial(TRIALS, MEAN / 7)
FAMILY, LINK = sm.families, sm.families.links


def glm(y, family, scale=None, **options):
    return sm.GLM(y, X, family, **options).fit(tol=1e-13, scale=scale)


FITS = {
    "ols": lambda: sm.OLS(REAL, X).fit(),
    "wls": lambda: sm.WLS(REAL, X, TRIALS).fit(),
    "logit": lambda: sm.Logit(BINARY, X).fit(disp=0),
    "logit offset": lambda: sm.Logit(BINARY, X, offset=TRIALS / 5).fit(disp=0),
    "mnlogit": lambda: sm.MNLogit(CLASSES, X).fit(disp=0),
    "poisson exposure": lambda: sm.Poisson(COUNTS, X, exposure=TRIALS).fit(disp=0),
    "glm gaussian": lambda: glm(REAL, FAMILY.Gaussian()),
    "glm gaussian log": lambda: glm(POSITIVE, FAMILY.Gaussian(LINK.Log()), var_weights=TRIALS),
    "glm gaussian inverse": lambda: glm(POSITIVE, FAMILY.Gaussian(LINK.InversePower())),
    "glm poisson": lambda: glm(COUNTS, FAMILY.Poisson(), offset=X[:, 1] ** 2, exposure=TRIALS),
    "glm poisson sqrt": lambda: glm(COUNTS, FAMILY.Poisson(LINK.Sqrt()), freq_weights=TRIALS),
    "glm quasi-poisson": lambda: glm(COUNTS, FAMILY.Poisson(), scale="X2"),
    "glm trials": lambda: glm(np.c_[SUCCESSES, TRIALS - SUCCESSES], FAMILY.Binomial()),
    "glm gamma": lambda: glm(POSITIVE, FAMILY.Gamma()),
    "glm inverse gaussian": lambda: glm(POSITIVE, FAMILY.InverseGaussian(LINK.Log())),
    "glm tweedie": lambda: glm(COUNTS, FAMILY.Tweedie(var_power=1.4)),
    "glm negative binomial": lambda: glm(COUNTS, FAMILY.NegativeBinomial(alpha=0.4)),
    "glm own link": lambda: glm(COUNTS, FAMILY.NegativeBinomial(LINK.NegativeBinomial(0.4), 0.4)),
} | {
    f"glm {link.__name__}": lambda link=link: glm(BINARY, FAMILY.Binomial(link()))
    for link in (LINK.Logit, LINK.Probit, LINK.Cauchy, LINK.CLogLog, LINK.LogLog, LINK.Log)
}


def inverse_information(results, X=None):
    engine = prepare(results, X)
    return np.linalg.inv(engine.inputs * engine.fisher_matrices()[0].numpy())


@pytest.mark.parametrize("name", FITS)
def test_the_fisher_matrix_inverts_to_cov_params(name):
    results = FITS[name]()
    np.testing.assert_allclose(inverse_information(results), results.cov_params(), rtol=2e-6)
    np.testing.assert_allclose(inverse_information(results, X), results.cov_params(), rtol=2e-6)


@pytest.mark.parametrize("name", ["ols", "wls", "mnlogit", "glm trials", "glm gamma"])
def test_the_laplace_posterior_is_params_and_cov_params(name):
    results = FITS[name]()
    posterior = fs.posteriors.Laplace(results)
    np.testing.assert_array_equal(posterior.mean, results.params.T.ravel())
    np.testing.assert_allclose(posterior.covariance, results.cov_params(), rtol=2e-6)


def test_probit_has_the_expected_information_of_its_glm():
    found = inverse_information(sm.Probit(BINARY, X).fit(disp=0))
    np.testing.assert_allclose(found, FITS["glm Probit"]().cov_params(), rtol=1e-6)


@pytest.mark.parametrize("name", ["ols", "wls"])
def test_the_predictive_distribution_is_get_predictions(name):
    results = FITS[name]()
    estimate = fs.delta_estimate(fs.posteriors.Laplace(results).predict(X[:7]), delta=1)
    expected = results.get_prediction(X[:7], weights=np.ones(7))
    np.testing.assert_allclose(estimate.mean, expected.predicted_mean)
    np.testing.assert_allclose(estimate.variance, expected.se_obs**2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_formula_is_applied_to_a_new_frame():
    frame = pd.DataFrame({"y": COUNTS, "a": X[:, 1], "g": np.resize(list("uvw"), N)})
    results = smf.poisson("y ~ a * g + I(a ** 2)", frame).fit(disp=0)
    np.testing.assert_allclose(inverse_information(results, frame), results.cov_params(), atol=1e-9)
    new = frame[["g", "a"]].head(2)
    estimate = fs.delta_estimate(fs.posteriors.Laplace(results).predict(new), delta=0)
    np.testing.assert_allclose(estimate.mean, results.predict(new))
    for bad in (new.assign(g="unseen"), new.assign(a=[0, np.nan]), new[["g"]], X):
        with pytest.raises(InputError):
            fs.effective_dimension(results, bad, n=100)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_collinear_columns_have_a_pseudo_inverse_and_predict_only_along_the_data():
    design = np.column_stack([X, X[:, 1] + 3 * X[:, 2]])
    results = sm.OLS(REAL, design).fit()
    posterior = fs.posteriors.Laplace(results)
    np.testing.assert_allclose(posterior.covariance, results.cov_params(), atol=1e-12)
    expected = results.get_prediction().se_obs ** 2
    np.testing.assert_allclose(fs.delta_estimate(posterior.predict(), 1).variance, expected)
    with pytest.raises(UnsupportedError, match="improper"):
        posterior.predict(np.eye(4))


def test_offsets_and_weights_that_cannot_follow_the_rows_are_mentioned():
    results = FITS["glm poisson"]()
    assert "offset 0" in fs.effective_dimension(results, X[:50]).warnings[0]
    assert (
        f"{TRIALS.sum()} observations" in fs.effective_dimension(FITS["glm trials"]()).warnings[0]
    )


def test_what_cannot_be_translated_is_refused_with_the_reason():
    class Shifted(LINK.Logit):
        pass

    cases = [
        (sm.OLS(REAL, X), None, "not fitted"),
        (FITS["ols"](), X[:, 1:], "with the constant"),
        (FITS["glm gamma"](), X * [1, 99, 99], "outside its family's range"),
        (sm.RLM(REAL, X).fit(), None, "RLM is not supported"),
        (sm.GEE(REAL, X, TRIALS).fit(), None, "GEE is not supported"),
        (sm.GLM(REAL, X).fit_constrained("x1 = x2"), None, "constraints"),
        (glm(BINARY, FAMILY.Binomial(Shifted())), None, "link Shifted"),
    ]
    for model, rows, reason in cases:
        with pytest.raises(fs.FisherscopeError, match=reason):
            fs.effective_dimension(model, rows)
    with pytest.raises(UnsupportedError, match="cannot predict for the family 'gamma'"):
        fs.posteriors.Laplace(FITS["glm gamma"]()).predict()
    lasso = sm.OLS(REAL, X).fit_regularized(alpha=0.01)
    assert fs.effective_dimension(lasso).d == 3
    with pytest.raises(InputError, match="prior_precision"):
        fs.posteriors.Laplace(lasso)


def test_a_variance_function_of_the_users_own_is_refused():
    family = FAMILY.Poisson()
    family.variance = FAMILY.varfuncs.mu_squared
    with pytest.raises(UnsupportedError, match="another variance function"):
        fs.effective_dimension(glm(COUNTS, family))


def test_a_refit_on_selected_columns_is_not_taken_for_a_free_fit():
    refit = sm.OLS(REAL, X).fit_regularized(alpha=1.0, refit=True)
    assert "exactly zero" in fs.effective_dimension(refit).warnings[0]
    with pytest.raises(InputError, match="prior_precision"):
        fs.posteriors.Laplace(refit)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_a_glm_that_did_not_converge_is_mentioned():
    model = sm.GLM(COUNTS, X, FAMILY.Poisson())
    assert "converge" in fs.effective_dimension(model.fit(maxiter=1)).warnings[0]
    assert not fs.effective_dimension(model.fit()).warnings


@given(
    st.sampled_from([(), (0, 3), (3,), (1, 3), (9, 3), (9, 2), (2, 3, 3)]),
    st.sampled_from([1.0, np.nan, np.inf, "a", None, True, 1j, 1e30]),
    st.sampled_from([FITS[name]() for name in ("wls", "mnlogit", "glm poisson")]),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_rows_give_a_finite_value_or_a_clear_error(shape, value, results):
    try:
        result = fs.effective_dimension(results, np.full(shape, value), n=100)
    except fs.FisherscopeError:
        return
    assert value != 1j
    assert 0 < result.value < np.inf
