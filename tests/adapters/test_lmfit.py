"""lmfit's fits, against lmfit's own covariance."""

import pickle

import lmfit
import numpy as np
import pytest

import fisherscope as fs
from fisherscope.adapters.adapted import adapt
from tests.models.curves.cases import T, decay, decay_jacobian, information

NOISE = 0.02 * np.random.default_rng(0).normal(size=20)
Y = decay(T, 2, 0.3) + NOISE


def assert_lmfits_covariance(result, *given):
    found = np.linalg.inv(information(*(given or [result])))
    scales = np.sqrt(np.outer(*[result.covar.diagonal()] * 2))
    np.testing.assert_allclose(found / scales, result.covar / scales, atol=1e-4)


@pytest.mark.parametrize("scale_covar", [True, False])
@pytest.mark.parametrize("weights", [None, 50.0, 1 + T], ids=["none", "one", "each"])
def test_weights_count_as_lmfit_counts_them(weights, scale_covar):
    result = lmfit.Model(decay).fit(Y, t=T, a=1, k=1, weights=weights, scale_covar=scale_covar)
    assert_lmfits_covariance(result)
    adapted = adapt(result, None)
    assert adapted.knows_noise is not scale_covar
    assert np.array_equal(adapted.y[:, 0], Y)


def test_fixed_and_tied_parameters_follow_and_the_fit_is_left_alone():
    model = lmfit.models.GaussianModel(prefix="a_") + lmfit.models.GaussianModel(prefix="b_")
    params = model.make_params(a_amplitude=1, a_center=3, a_sigma=1, b_amplitude=2, b_center=7)
    params["b_sigma"].set(expr="1.5 * a_sigma")
    params["a_center"].set(vary=False)
    params["b_center"].set(min=5, max=9)
    result = model.fit(model.eval(params, x=T) + NOISE, params, x=T)
    before = result.params.dumps()
    assert_lmfits_covariance(result)
    adapted = adapt(result, None)
    assert list(adapted.model.names) == result.var_names
    assert adapted.model.bounds[1][result.var_names.index("b_center")] == 9
    assert adapted.derived["b_fwhm"](np.full(4, 6.0)) == pytest.approx(2.35482 * 9)
    assert result.params.dumps() == before


def test_omitted_gaps_several_variables_options_and_complex_data():
    def wave(t, gain, a, k, form="plain"):
        return gain * decay(t, a, k) * np.exp(1j * t * (form == "turning"))

    model = lmfit.Model(wave, independent_vars=["t", "gain"], nan_policy="omit", form="turning")
    data = wave(T, 1 + T, 2, 0.3, "turning") + NOISE + 1j * NOISE[::-1]
    data[3] = np.nan
    result = model.fit(data, t=T, gain=1 + T, a=1, k=1)
    assert_lmfits_covariance(result)
    slopes = 2 * decay_jacobian(T[:4], result.values["a"], result.values["k"])
    found = information(result, {"gain": np.full(4, 2.0), "t": T[:4]})
    np.testing.assert_allclose(found, slopes.T @ slopes / result.redchi)


def test_a_minimizer_result_needs_its_function():
    def residual(params, t, data):
        return (decay(t, params["a"], params["k"]) - data) * (1 + t)

    params = lmfit.create_params(a=1, k={"value": 1, "min": 0})
    minimizer = lmfit.Minimizer(residual, params, fcn_args=(T, Y))
    result = minimizer.minimize()
    for given in [minimizer], [result, minimizer], [result, lambda p: residual(p, T, Y)]:
        assert_lmfits_covariance(result, *given)
    for other, message in (None, "Pass the Minimizer"), (residual, "parameters alone"):
        with pytest.raises(fs.FisherscopeError, match=message):
            fs.fisher_spectrum(result, other)
    with pytest.raises(fs.FisherscopeError, match="chi-square"):
        fs.fisher_spectrum(result, lambda p: residual(p, T, Y + 1))


def test_a_model_that_was_not_fitted_is_refused():
    with pytest.raises(fs.FisherscopeError, match="holds no fit"):
        fs.fisher_spectrum(lmfit.Model(decay), T)


def misses(params):
    return decay(T, params["a"], params["k"]) - Y


def test_what_is_identified_of_a_fit_can_be_pickled():
    minimizer = lmfit.Minimizer(misses, lmfit.create_params(a=1, k=1))
    minimizer.minimize()
    for fit in minimizer, lmfit.Model(decay).fit(Y, t=T, a=1, k=1):
        restored = pickle.loads(pickle.dumps(fs.identify(fit)))
        error = restored.quantity(lambda k: 2 * k).standard_error
        assert error == pytest.approx(2 * minimizer.result.params["k"].stderr, rel=1e-4)
