"""A plain function under every verb."""

import pickle

import numpy as np
import pytest
import torch
from scipy.integrate import odeint, solve_ivp

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.fisher.exact.triangle import jacobian_rows
from tests.models.curves.cases import T, decay, decay_jacobian, information, ode

J = decay_jacobian(T, 2, 0.3)
MODEL = fs.CurveModel(decay, [2, 0.3])
IN_TORCH = fs.FunctionModel(lambda theta, t: theta[0] * torch.exp(-theta[1] * t), [2, 0.3])
BOX = fs.Box([1, 0.1], [3, 1])

# NIST's Statistical Reference Datasets for nonlinear regression: the model, x, the certified
# parameters, their certified standard deviations, and that of the residuals.
NIST = {
    "BoxBOD": (
        lambda x, a, b: a * (1 - np.exp(-b * x)),
        [1, 2, 3, 5, 7, 10],
        [2.1380940889e02, 5.4723748542e-01],
        [1.2354515176e01, 1.0455993237e-01],
        1.7088072423e01,
    ),
    "MGH10": (
        lambda x, a, b, c: a * np.exp(b / (x + c)),
        range(50, 130, 5),
        [5.6096364710e-03, 6.1813463463e03, 3.4522363462e02],
        [1.5687892471e-04, 2.3309021107e01, 7.8486103508e-01],
        2.6009740065,
    ),
    "Rat42": (
        lambda x, a, b, c: a / (1 + np.exp(b - c * x)),
        [9, 14, 21, 28, 42, 57, 63, 70, 79],
        [7.2462237576e01, 2.6180768402, 6.7359200066e-02],
        [1.7340283401, 8.8295217536e-02, 3.4465663377e-03],
        1.1587725499,
    ),
}


@pytest.mark.parametrize("name", NIST)
def test_standard_errors_are_nists_certified_ones(name):
    f, x, certified, errors, sd = NIST[name]
    source = prepare(fs.CurveModel(f, certified, sd=sd), x).source
    np.testing.assert_allclose(jacobian_rows(source).factor().standard_errors(), errors, rtol=1e-8)


def test_the_dimension_over_a_domain_is_that_of_the_same_curve_in_torch():
    found = fs.effective_dimension(MODEL, T, n=1e4, domain=BOX)
    expected = fs.effective_dimension(IN_TORCH, T, n=1e4, domain=BOX, family="gaussian")
    assert found.value == pytest.approx(expected.value, rel=1e-9)
    assert fs.effective_dimension(MODEL, T, n=1e4).kind == "exact"


def test_the_description_length_is_that_of_the_same_curve_in_torch():
    y = decay(T, 2.1, 0.35) + 0.05 * np.random.default_rng(0).normal(size=20)
    found, expected = (
        fs.description_length({"m": one}, T, y, domain=BOX, tolerance=0.1, **noise)["m"]
        for one, noise in [
            (fs.CurveModel(decay, [2, 0.3], sd=0.05), {}),
            (IN_TORCH, {"sd": 0.05, "family": "gaussian"}),
        ]
    )
    assert found.value == pytest.approx(expected.value, abs=1e-6)


def test_laplace_weighs_each_point_and_predicts_with_the_noise_at_new_ones():
    def sd(t):
        return 0.05 + 0.01 * t

    posterior = fs.posteriors.Laplace(fs.CurveModel(decay, [2, 0.3], sd=sd), T, prior_precision=0)
    covariance, new = np.linalg.inv(J.T @ (J / sd(T)[:, None] ** 2)), np.array([0.1, 20])
    np.testing.assert_allclose(posterior.covariance, covariance, rtol=1e-9)
    slopes = decay_jacobian(new, 2, 0.3)
    np.testing.assert_allclose(
        fs.delta_estimate(posterior.predict(new), delta=1).variance,
        sd(new) ** 2 + (slopes @ covariance * slopes).sum(axis=1),
    )


def test_counts_and_probabilities_have_their_own_information():
    mean = decay(T, 2, 0.3)
    expected = J.T @ (J / mean[:, None])
    np.testing.assert_allclose(information(MODEL, T, family="poisson"), expected)
    logs = fs.CurveModel(lambda t, a, k: np.log(a) - k * t, [2, 0.3])
    np.testing.assert_allclose(information(logs, T, family=fs.families.Poisson()), expected)
    with pytest.raises(fs.FisherscopeError, match="expected counts"):
        information(logs, T, family="poisson")
    chance = fs.CurveModel(lambda t, a, k: decay(t, a, k) / 2, [2, 0.3])
    expected = J.T @ (J / (mean * (2 - mean))[:, None])
    np.testing.assert_allclose(information(chance, T, family="probabilities"), expected)
    die = fs.CurveModel(lambda _, p, q: [p, q, 1 - p - q], [0.2, 0.3])
    np.testing.assert_allclose(information(die, family="probabilities"), np.diag([5, 10 / 3]) + 2)


def test_an_expected_count_of_zero_adds_nothing():
    growth = fs.CurveModel(lambda t, rate: rate * t, [3])
    assert information(growth, [0, 1, 2], family="poisson") == pytest.approx(1)


@pytest.mark.parametrize("t", [T, np.linspace(0.5, 3, 6)], ids=["long", "short"])
@pytest.mark.parametrize("name", ["forced", "compartments", "saturating", "unobserved"])
def test_a_solvers_error_never_passes_for_information(name, t):
    loose, theta, rank = ode(name)
    tight = ode(name, method="DOP853", rtol=1e-10, atol=1e-12)[0]
    rough, fine = (
        fs.effective_dimension(fs.CurveModel(f, theta), t, n=1e8) for f in (loose, tight)
    )
    assert rough.spectrum.rank <= fine.spectrum.rank == rank
    assert rough.kind == "estimate"
    assert rough.lower <= fine.value <= rough.upper
    assert any("tighten rtol" in warning for warning in rough.warnings)
    assert fine.upper - fine.lower < 1e-3
    assert not any("rtol" in warning for warning in fine.warnings)


def test_no_route_calls_a_rough_curves_numbers_exact():
    def rounded(t, a, k):
        return decay(t, a, k).round(3)

    rough, fine = (fs.CurveModel(f, [2, 0.3]) for f in (rounded, decay))
    truth = fs.effective_dimension(fine, T, n=1e3, spectrum=False)
    assert (truth.kind, fs.fisher_operator(fine, T).eigenpairs(1).kind) == ("exact", "exact")
    narrowed = {"max_rank": 1, "tolerance": 0.05}
    for options in ({"spectrum": False}, narrowed):
        found = fs.effective_dimension(rough, T, n=1e3, **options)
        assert found.kind == "estimate"
        assert found.lower < truth.value < found.upper
    top = fs.fisher_operator(rough, T).eigenpairs(1)
    assert (top.kind, "is rough" in " ".join(top.warnings)) == ("estimate", True)
    y = rounded(T, 2, 0.3)
    assert fs.evidence(rough, T, y, prior_precision=1, **narrowed).kind == "estimate"


def test_a_solver_that_states_no_tolerance_is_found_by_its_roughness():
    def heun(t, a, b, c):
        x, now, step, found = 0.0, 0.0, 0.1, []
        for end in t:
            while now < end:
                h = min(step, end - now)
                first = b * np.sin(now) - a * x
                second = b * np.sin(now + h) - a * (x + h * first)
                error = abs(second - first) * h / 2e-2
                if error < 1:
                    x, now = x + h * (first + second) / 2, now + h
                step = h * min(2, 0.9 / (error + 1e-9) ** 0.5)
            found.append(c * x)
        return found

    result = fs.effective_dimension(fs.CurveModel(heun, [0.7, 1.3, 2]), T, n=1e6)
    assert (result.kind, result.spectrum.rank) == ("estimate", 2)


@pytest.mark.parametrize(
    ("solve", "tolerance"),
    [
        (lambda f, x, t: odeint(f, x, t, tfirst=True)[:, 0], 1.49e-8 * (1 + 1e5)),
        (lambda f, x, t: solve_ivp(f, t[[0, -1]], x, t_eval=t, rtol=1e-9).y[0], 0.1),
    ],
)
def test_states_far_below_atol_count_as_a_loose_tolerance(solve, tolerance):
    model = fs.CurveModel(lambda t, k: solve(lambda _, x: -k * x, [1e-5], t), [0.3])
    assert prepare(model, T).source.model.calls.tolerance == pytest.approx(tolerance, rel=0.01)


@pytest.mark.parametrize("failure", ["raise", "nan", "short", "complex"])
def test_a_function_may_fail_just_beside_its_parameters(failure):
    def fragile(t, a, k):
        if k <= 0.3:
            return decay(t, a, k)
        if failure == "raise":
            raise RuntimeError("no convergence")
        return {"nan": t * np.nan, "short": t[:3], "complex": t * 1j}[failure]

    model = fs.CurveModel(fragile, [2, 0.3])
    np.testing.assert_allclose(information(model, T), J.T @ J, rtol=1e-9)
    with pytest.raises(fs.FisherscopeError, match=r"a=2, k=0\.4"):
        fs.fisher_spectrum(model, T, domain=fs.Draws([[2, 0.2], [2, 0.4]]))


def test_a_domain_beyond_the_bounds_is_refused():
    model = fs.CurveModel(decay, [2, 0.3], bounds={"k": (0.2, None)})
    with pytest.raises(fs.FisherscopeError, match=r"k=0\.1\d* lies outside its bounds"):
        fs.effective_dimension(model, T, n=100, domain=BOX)


def test_many_draws_go_through_one_call_only_if_that_gives_the_same_values():
    def normalised(t, a, k):
        return a * np.exp(-k * t) / np.exp(-k * t).sum()

    thetas = np.random.default_rng(0).uniform(0.1, 1, (300, 2))
    found = prepare(fs.CurveModel(normalised, [2, 0.3]), T).source.outputs(torch.tensor(thetas))
    np.testing.assert_allclose(found.squeeze(), [normalised(T, *theta) for theta in thetas])


def test_a_right_jac_is_used_and_a_wrong_one_named():
    model = fs.CurveModel(decay, [2, 0.3], jac=decay_jacobian)
    assert "jac" in fs.fisher_spectrum(model, T).engine
    np.testing.assert_allclose(information(model, T), J.T @ J, rtol=1e-15)
    # The missing factor is 1 at these parameters.
    wrong = fs.CurveModel(decay, [1, 0.3], jac=lambda t, a, k: decay_jacobian(t, 1, k))
    with pytest.raises(fs.FisherscopeError, match=r"jac disagrees.*for k"):
        fs.fisher_spectrum(wrong, T)
    turned = fs.CurveModel(decay, [2, 0.3], jac=lambda *given: decay_jacobian(*given).T)
    with pytest.raises(fs.FisherscopeError, match=r"Return shape \(20, 2\)"):
        fs.fisher_spectrum(turned, T)


def test_params_chooses_by_name_and_an_engine_survives_pickling():
    engine = pickle.loads(pickle.dumps(prepare(MODEL, T, params="k")))
    assert 20 * float(engine.fisher_matrices()) == pytest.approx(J[:, 1] @ J[:, 1])
    assert engine.on_inputs(T[:5]).inputs == 5


def test_the_users_x_and_random_state_are_left_alone():
    def shifting(t, a, k):
        t -= 1
        return decay(t, a, k)

    t = T + 1
    np.testing.assert_allclose(information(fs.CurveModel(shifting, [2, 0.3]), t), J.T @ J)
    assert np.array_equal(t, T + 1)
    state = torch.get_rng_state()
    with pytest.raises(fs.FisherscopeError, match="different values"):
        information(fs.CurveModel(lambda t, a: a * t + torch.rand(20).numpy(), [1]), T)
    assert torch.equal(state, torch.get_rng_state())


def test_an_infinite_slope_is_refused_by_name():
    spread = fs.CurveModel(lambda t, D, c: np.sqrt(D * t) + c, [0, 1], bounds=(0, 9))
    with pytest.raises(fs.FisherscopeError, match=r"lost in their own error.*infinite slope"):
        fs.effective_dimension(spread, T, n=100)


def test_a_solvers_error_shrinks_with_a_decay_that_is_weighed_by_its_size():
    def solved(t, a, k):
        return solve_ivp(lambda _, x: -k * x, (0, 10), [a], t_eval=t, atol=1e-12).y[0]

    sd, slopes = 0.1 * decay(T, 2, 1), decay_jacobian(T, 2, 1)
    factor = jacobian_rows(prepare(fs.CurveModel(solved, [2, 1], sd=sd), T).source).factor()
    expected = np.linalg.inv(slopes.T @ (slopes / sd[:, None] ** 2)).diagonal() ** 0.5
    np.testing.assert_allclose(factor.standard_errors(), expected, rtol=0.02)


def test_a_certain_outcome_is_doubted_only_if_the_parameters_can_move_it():
    hill = fs.CurveModel(lambda x, K, n: x**n / (K**n + x**n), [3, 1.5])
    assert not fs.fisher_spectrum(hill, [0, 1, 5], family="probabilities").warnings
    square = fs.CurveModel(lambda x, a, b: a**2 + b * x, [0, 0.1])
    assert "exactly 0" in fs.fisher_spectrum(square, [0, 1, 5], family="probabilities").warnings[0]


def test_uneven_numbers_of_trials_count_as_for_the_same_curve_in_torch():
    doses, counts = np.array([-2.0, 0.5, 3.0]), [[90, 10], [3, 4], [2, 31]]
    in_numpy = fs.CurveModel(lambda x, a: 1 / (1 + np.exp(-a * x)), [1.0])
    in_torch = fs.FunctionModel(lambda theta, x: torch.sigmoid(theta[0] * x), [1.0])
    options = {"counts": counts, "family": "probabilities", "domain": fs.Box(0, 3)}
    found = fs.description_length({"numpy": in_numpy, "torch": in_torch}, doses, **options)
    assert found["numpy"].value == pytest.approx(found["torch"].value, abs=1e-6)


def test_a_solvers_error_gives_a_singular_model_no_volume():
    f, theta, _ = ode("forced")
    with pytest.raises(fs.FisherscopeError, match="singular"):
        fs.complexity(fs.CurveModel(f, theta), T[:4], n=9, domain=fs.Box(0.5, 2.5), budget=64)
