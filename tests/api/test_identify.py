"""`identify` on every kind of model, against each library's own figures."""

import json
import re

import lmfit
import numpy as np
import pandas as pd
import pennylane as qml
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2
from qiskit_machine_learning.neural_networks import SamplerQNN
from scipy.optimize import curve_fit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fisherscope as fs
from tests.fisher.oracle import mlp, normal

T = np.linspace(0, 6, 20)
SD = 0.02 + 0.01 * T


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


Y = decay(T, 2, 0.8, 0.3) + SD * np.random.default_rng(0).normal(size=20)
MODEL = fs.CurveModel(decay, curve_fit(decay, T, Y, [2, 1, 0])[0])


def column(found, field):
    return np.array([getattr(one, field) for one in found.parameters.values()])


def intervals(found):
    return np.column_stack([column(found, "lower"), column(found, "upper")])


def said(found):
    return " ".join(repr(found).split())


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    dose, age, noise = rng.normal(size=(3, 80))
    columns = {"dose": dose, "age": age, "y": 1 + dose + noise, "w": rng.uniform(1, 3, 80)}
    return pd.DataFrame(columns).assign(
        cured=lambda d: (d.y > 1) * 1, kind=lambda d: d.y.round().clip(0, 2), n=rng.poisson(3, 80)
    )


def test_an_sd_for_each_point_gives_curve_fits_errors_with_or_without_y():
    best, covariance = curve_fit(decay, T, Y, [2, 1, 0], sigma=SD, absolute_sigma=True)
    errors, model = np.sqrt(np.diag(covariance)), fs.CurveModel(decay, best)
    own = fs.CurveModel(decay, best, sd=SD)
    for found in (fs.identify(model, T, Y, sd=SD), fs.identify(own, T, Y), fs.identify(own, T)):
        np.testing.assert_allclose(column(found, "standard_error"), errors, rtol=1e-4)
        assert not found.warnings
    planned = fs.identify(model, T, sd=SD)
    np.testing.assert_allclose(column(planned, "upper"), best + 1.959964 * errors, rtol=1e-5)
    assert "Without y" in said(planned)


def test_several_outputs_may_come_as_a_solver_returns_them():
    model = fs.CurveModel(lambda t, a, b: np.array([a * t, b + 0 * t]), [1, 2])
    found = fs.identify(model, T, np.array([T, 2 + 0 * T]), sd=[0.1, 0.5])
    expected = [0.1 / np.linalg.norm(T), 0.5 / 20**0.5]
    np.testing.assert_allclose(column(found, "standard_error"), expected)
    np.testing.assert_allclose(column(found, "upper") - [1, 2], 1.959964 * np.array(expected), 1e-4)


def test_the_rows_needed_give_the_precision_asked_for():
    found = fs.identify(MODEL, T, sd=0.3)
    rows = found.rows_needed(relative=0.1)["k"]
    k, fewer = (fs.identify(MODEL, T, sd=0.3, n=n).parameters["k"] for n in (rows, rows - 1))
    assert k.upper - k.value <= 0.1 * k.value < fewer.upper - fewer.value
    assert found.rows_needed(absolute=1e3) == {"a": 3, "k": 3, "c": 3}
    loose = fs.identify(fs.CurveModel(lambda t, a, b: a * b * t, [1, 2]), T, sd=1).rows_needed()
    assert loose["a"] == np.inf > loose["a * b"]


def test_an_lmfit_result_keeps_its_weights_fixed_parameters_and_constraints():
    model = lmfit.Model(decay)
    params = model.make_params(a=2, k=1, c={"value": 0.3, "vary": False})
    params.add("life", expr="log(2) / k")
    result = model.fit(Y, params, t=T, weights=1 / SD)
    found, theirs = fs.identify(result), lmfit.conf_interval(result, result, sigmas=[0.95])
    assert list(found.parameters) == ["a", "k", "life"]
    for name, one in found.parameters.items():
        assert one.standard_error == pytest.approx(result.params[name].stderr, rel=1e-4)
    ends = [[theirs[name][place][1] for place in (0, 2)] for name in ("a", "k")]
    np.testing.assert_allclose(intervals(found), [*ends, np.log(2) / ends[1][::-1]], rtol=2e-4)
    doubled = found.quantity(lambda life: 2 * life)
    assert doubled.upper == pytest.approx(2 * found.parameters["life"].upper, rel=1e-4)
    absolute = model.fit(Y, params, t=T, weights=1 / SD, scale_covar=False)
    found = fs.identify(absolute)
    assert found.degrees_of_freedom == np.inf
    assert found.parameters["k"].standard_error == pytest.approx(absolute.params["k"].stderr, 1e-4)


@pytest.mark.parametrize(
    ("fit", "quadratic"),
    [
        (lambda d: smf.ols("y ~ dose * age", d).fit(), True),
        (lambda d: smf.wls("y ~ dose", d, weights=d.w).fit(), True),
        (lambda d: smf.logit("cured ~ dose", d).fit(disp=0), False),
        (lambda d: smf.mnlogit("kind ~ dose", d).fit(disp=0), False),
        (lambda d: smf.poisson("n ~ dose", d, exposure=d.w).fit(disp=0), False),
        (
            lambda d: smf.glm(
                "w ~ dose", d, family=sm.families.Gamma(sm.families.links.Log())
            ).fit(),
            False,
        ),
    ],
    ids=["ols", "wls", "logit", "mnlogit", "exposure", "gamma"],
)
def test_a_statsmodels_result_gives_its_own_names_and_errors(fit, quadratic, table):
    results = fit(table)
    found = fs.identify(results)
    errors = np.ravel(results.bse, order="F")
    assert [name.partition("[")[0] for name in found.parameters][:2] == ["Intercept", "dose"]
    np.testing.assert_allclose(column(found, "standard_error"), errors, rtol=1e-5)
    gaps = np.abs(intervals(found) - np.asarray(results.conf_int())) / errors[:, None]
    assert gaps.max() < (1e-4 if quadratic else 0.4)
    assert column(found, "profiled").all()
    assert not found.warnings


@pytest.mark.parametrize("use_t", [False, True])
def test_a_clustered_fit_keeps_its_own_intervals_or_says_that_it_does_not(table, use_t):
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": table.n}, "use_t": use_t}
    results = smf.ols("y ~ dose + age", table).fit(**clusters)
    np.testing.assert_allclose(intervals(fs.identify(results)), results.conf_int())
    assert "covariance is not used" in said(fs.identify(results, table, table.y))


def test_sample_weights_give_weighted_least_squares(table):
    model = LinearRegression().fit(table[["dose"]], table.y, table.w)
    found = fs.identify(model, table[["dose"]], table.y, sample_weight=table.w)
    expected = smf.wls("y ~ dose", table, weights=table.w).fit().conf_int()[::-1]
    np.testing.assert_allclose(intervals(found), expected, rtol=1e-5)


def test_a_scikit_learn_pipeline_gives_its_features_names_and_takes_its_labels(table):
    X, y = table[["dose", "age"]], np.where(table.cured, "well", "ill")
    model = make_pipeline(StandardScaler(), LogisticRegression(C=1e9, tol=1e-9)).fit(X, y)
    found = fs.identify(model, X, y)
    theirs = sm.Logit(table.cured, sm.add_constant(model[0].transform(X), False)).fit(disp=0)
    assert list(found.parameters) == ["dose", "age", "intercept"]
    np.testing.assert_allclose(column(found, "standard_error"), theirs.bse, rtol=1e-4)
    assert not found.warnings
    assert "penalty" in fs.identify(LogisticRegression(C=0.05).fit(X, y), X, y).warnings[0]
    with pytest.raises(fs.FisherscopeError, match="has not seen"):
        fs.identify(model, X, table.cured)


def test_collinear_columns_are_the_fault_of_the_inputs(table):
    X = table[["dose", "age"]].assign(total=table.dose + table.age)
    found = fs.identify(LinearRegression().fit(X, table.y), X, table.y)
    reduced = smf.ols("y ~ dose + age", table).fit()
    assert column(found, "reason").tolist() == ["inputs"] * 3 + [""]
    (combination,) = (one for one in found.combinations if one.expression == "dose + total")
    assert [combination.lower, combination.upper] == pytest.approx(
        reduced.conf_int().loc["dose"].tolist(), rel=1e-5
    )


def test_a_blank_column_is_idle_on_these_inputs_though_a_softmax_never_determines_it(table):
    X = table[["dose"]].assign(blank=0.0)
    found = fs.identify(LogisticRegression().fit(X, table.kind.astype(int)), X)
    assert set(column(found, "reason")) == {"never"}
    assert "blank[0], blank[1] and blank[2]: idle on these inputs" in said(found)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_a_scikit_learn_network_names_its_own_arrays(table):
    X = table[["dose", "age"]].to_numpy()
    model = MLPRegressor(hidden_layer_sizes=3, max_iter=1, random_state=0).fit(X, table.y)
    for name, one in fs.identify(model, X, sd=1).parameters.items():
        assert eval(name, vars(model).copy()) == one.value


def test_a_large_network_is_summarised_and_profiled_only_where_asked():
    net, X = torch.nn.Linear(200, 1).double(), normal(300, 200).double()
    y = normal(300, 1).double() ** 2
    design = torch.cat([X, torch.ones(300, 1)], dim=1)
    theirs = sm.OLS(y.numpy(), design.numpy()).fit()
    torch.nn.utils.vector_to_parameters(torch.tensor(theirs.params), net.parameters())
    found = fs.identify(net, X, y, family="gaussian", profile="bias")
    np.testing.assert_allclose(intervals(found), theirs.conf_int(), atol=1e-5)
    assert [name for name, one in found.parameters.items() if one.profiled] == ["bias[0]"]
    assert found.quantity("weight[0, 3]").profiled
    assert len(repr(found).splitlines()) < 15


def test_a_network_with_more_parameters_than_rows_has_the_rank_of_its_rows():
    found = fs.identify(mlp(20, 100, 3), normal(10, 20), family="categorical")
    assert (found.rank, found.d, len(found.redundant)) == (20, 2403, 2383)
    assert not column(found, "determined").any()
    assert len(repr(found).splitlines()) < 25
    assert len(found.to_dict()["directions"]) == 50
    assert len(found.plot().axes) == 1


def test_a_circuits_rotations_are_idle_or_redundant_here_or_everywhere():
    w, circuit = ParameterVector("w", 5), QuantumCircuit(2)
    circuit.ry(w[0], 0)
    circuit.ry(w[1], 0)
    circuit.ry(w[2], 1)
    circuit.cry(w[3], 1, 0)
    circuit.rz(w[4], 0)
    circuit.cx(0, 1)
    qnn = SamplerQNN(circuit=circuit, weight_params=w)
    found = fs.identify(qnn, ([0.4, 0.5, 0.0, 0.7, 0.8],), n=1000)
    assert column(found, "reason").tolist() == ["never", "never", "", "values", "never"]
    assert "w[4]: idle everywhere" in said(found)
    assert found.removable == ("w[1]", "w[4]")
    (merged,) = found.combinations
    assert merged.expression == "w[0] + w[1]"
    assert merged.standard_error == pytest.approx(1000**-0.5, rel=1e-6)


def test_a_rotation_that_is_always_redundant_may_also_be_idle_here():
    found = fs.identify(efficient_su2(2, reps=1), (np.zeros(8),), family="quantum")
    assert found.idle == ("θ[2]", "θ[3]", "θ[6]", "θ[7]")
    assert "θ[2], θ[3], θ[6] and θ[7]: idle at these values" in said(found)


@pytest.mark.parametrize(("family", "rank"), [(None, 7), ("quantum", 14)])
def test_removing_the_redundant_gates_keeps_the_rank(family, rank):
    def examined(circuit):
        qnn = SamplerQNN(circuit=circuit, weight_params=circuit.parameters)
        return fs.identify(qnn, n=100, family=family)

    circuit = efficient_su2(3, reps=3)
    found = examined(circuit)
    gone = {one: 0 for one in circuit.parameters if one.name in found.removable}
    pruned = examined(circuit.assign_parameters(gone))
    assert (found.rank, pruned.rank, pruned.d) == (rank, rank, rank)


@pytest.mark.parametrize("family", [None, "quantum"])
def test_shots_show_that_a_noisy_circuit_teaches_nothing(family):
    def examined(noise):
        @qml.qnode(qml.device("default.mixed", wires=1))
        def circuit(angle):
            qml.RY(angle, 0)
            for _ in range(4):
                qml.DepolarizingChannel(noise, 0)
            return qml.probs(0)

        return fs.identify(circuit, (qml.numpy.array(np.pi / 2),), n=1000, family=family)

    clean, noisy = examined(0.0), examined(0.6)
    assert column(clean, "standard_error") == pytest.approx(1000**-0.5)
    assert column(noisy, "standard_error") == pytest.approx(1000**-0.5 / 0.2**4)
    assert (column(clean, "determined"), column(noisy, "reason")) == ([True], ["faint"])
    assert "nothing can be learned" in said(noisy)


def test_measured_counts_give_a_circuit_its_profile():
    @qml.qnode(qml.device("default.qubit", wires=1))
    def circuit(angle):
        qml.RY(angle, 0)
        return qml.probs(0)

    found = fs.identify(circuit, (qml.numpy.array(np.pi / 3),), [75, 25])
    ones = np.sin(intervals(found)[0] / 2) ** 2
    falls = 75 * np.log(0.75 / (1 - ones)) + 25 * np.log(0.25 / ones)
    assert 2 * falls == pytest.approx([3.841459] * 2, rel=1e-4)
    assert (found.n, column(found, "standard_error")) == (100, pytest.approx(0.1))


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((T,), {}, "as y, or the standard deviation of one as sd="),
        ((T, Y[:5]), {}, "y has shape (5,)"),
        ((T, np.where(T > 5, np.nan, Y)), {}, "y[16] is missing"),
        ((np.where(T > 5, np.nan, T), Y), {}, "x[16] is missing"),
        ((T,), {"sd": SD[:5]}, "sd has shape (5,)"),
        ((T,), {"sd": 0}, "sd"),
        ((T, decay(T, *MODEL.theta)), {}, "fits y exactly"),
        ((T, Y), {"n": 10}, "y or n, but not both"),
        ((T,), {"sd": 1, "profile": True}, "needs the measurements"),
        ((T, Y), {"profile": "z"}, "in profile= matches no parameter"),
        ((T,), {"sd": 1, "family": "poisson"}, "sd= is for Gaussian noise"),
        ((T,), {"sd": 1, "domain": fs.Box(0, 1)}, "one value of the parameters"),
    ],
)
def test_bad_input_is_named(arguments, options, words):
    with pytest.raises(fs.FisherscopeError, match=re.escape(words)):
        fs.identify(MODEL, *arguments, **options)


def test_a_quantity_takes_names_or_positions_or_an_array():
    found = fs.identify(MODEL, T, sd=0.1)
    ways = [
        lambda k, a: a / k,
        lambda x, y, z: x / y,
        lambda p: p[0] / p[1],
        lambda **p: p["a"] / p["k"],
    ]
    assert len({round(found.quantity(way).standard_error, 10) for way in ways}) == 1
    for wrong, words in [
        (lambda k, z: z, "'z', which is no"),
        (lambda k: [k, k], "one finite"),
        (lambda k: 3, "no slope"),
    ]:
        with pytest.raises(fs.FisherscopeError, match=words):
            found.quantity(wrong)


def test_the_result_is_json_and_a_plot_with_a_panel_for_each_row():
    model = fs.CurveModel(lambda t, a, b, k, c: decay(t, a * b, k, c), [1, *MODEL.theta])
    found = fs.identify(model, T, Y)
    fields = json.loads(found.to_json())
    assert fields["parameters"]["a"]["upper"] == "inf"
    assert fields["combinations"][0]["expression"] == "a * b"
    labels = [panel.get_xlabel() for panel in found.plot().axes]
    assert labels == ["a", "b", "k", "c", "a * b", "Direction"]


def test_a_quantity_may_name_parameters_that_are_held():
    t = np.linspace(0, 8, 25)
    peak = lmfit.models.GaussianModel()
    start = peak.make_params(amplitude=3, center=4, sigma={"value": 2, "vary": False})
    y = peak.eval(start, x=t) + np.random.default_rng(0).normal(0, 0.05, 25)
    fit = peak.fit(y, start, x=t)
    found, error = fs.identify(fit), fit.params["center"].stderr
    edge = found.quantity(lambda center, sigma: center * sigma)
    assert edge.standard_error == pytest.approx(2 * error, rel=1e-4)
    width = found.parameters["fwhm"]
    assert width.determined
    assert width.lower == width.upper == pytest.approx(2 * 2.35482)
    by_formula = fs.design(fit, t, count=2, goal=lambda height, sigma: height * sigma)
    assert list(by_formula.indices) == list(fs.design(fit, t, count=2, goal="amplitude").indices)

    line = fs.CurveModel(lambda t, a, b: a * b * t, [2.0, 3.0])
    product = fs.identify(line, t, sd=1, params="b").quantity(lambda a, b: a * b)
    assert (product.value, product.standard_error) == pytest.approx((6, 1 / np.linalg.norm(t)))


def test_a_combination_is_asked_for_by_its_expression_and_a_constant_is_refused():
    found = fs.identify(fs.CurveModel(lambda t, a, b: a * b * t, [2.0, 3.0]), [3.0, 4.0], sd=1)
    with pytest.raises(fs.FisherscopeError, match="no slope"):
        found.quantity(lambda a, b: 3.0)
    assert found.quantity("a * b").standard_error == pytest.approx(0.2)


def test_successes_in_several_trials_give_the_binomial_fit_s_errors():
    dose, hits = np.arange(5.0), np.array([1, 2, 6, 7, 9])
    fit = sm.GLM(np.c_[hits, 10 - hits], sm.add_constant(dose), sm.families.Binomial()).fit()

    def chance(x, a, b):
        return 1 / (1 + np.exp(-a - b * x))

    both = fs.CurveModel(lambda x, a, b: (1 - chance(x, a, b), chance(x, a, b)), fit.params)
    y = np.c_[10 - hits, hits]
    found = fs.identify(both, dose, y, family="probabilities")
    assert found.parameters["b"].standard_error == pytest.approx(fit.bse[1], rel=1e-4)
    with pytest.raises(fs.FisherscopeError, match="return the probability of each"):
        fs.identify(fs.CurveModel(chance, fit.params), dose, y, family="probabilities")


def test_holding_a_fit_s_coefficient_is_refused_with_what_to_do_instead():
    frame = pd.DataFrame({"u": [0.0, 1, 2, 3], "y": [0.1, 0.9, 2.2, 2.8]})
    with pytest.raises(fs.FisherscopeError, match="profile="):
        fs.identify(smf.ols("y ~ u", frame).fit(), params="u")
