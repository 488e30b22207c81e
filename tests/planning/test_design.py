"""Plans against known optimal designs, and their guarantees against every other plan."""

import itertools
import json

import lmfit
import numpy as np
import pandas as pd
import pennylane as qml
import pytest
import torch
from scipy.integrate import solve_ivp

import fisherscope as fs
from fisherscope.planning import exchange
from tests.models.curves.cases import decay, decay_jacobian, information

GRID = np.linspace(0, 10, 201)
DECAY = fs.CurveModel(decay, [2, 0.25])
QUADRATIC = fs.CurveModel(lambda x, a, b, c: a + b * x + c * x**2, [1, 1, 1])
PRODUCT = fs.CurveModel(lambda t, a, b, k: decay(t, a * b, k), [2, 1, 0.25])


@pytest.mark.parametrize(
    ("model", "candidates", "support"),
    [
        (fs.CurveModel(lambda x, V, K: V * x / (K + x), [3, 5]), GRID, [2.5, 10]),
        (DECAY, GRID, [0, 4]),
        (QUADRATIC, GRID / 5 - 1, [-1, 0, 1]),
    ],
)
def test_the_textbook_designs_are_found(model, candidates, support):
    plan = fs.design(model, candidates, count=12, sd=0.1)
    np.testing.assert_allclose(plan.points, np.repeat(support, 12 // len(support)), atol=1e-12)
    assert plan.efficiency > 0.9999
    assert (plan.kind, plan.warnings) == ("bounds", ())
    expected = 0.1 * np.linalg.inv(information(model, plan.points)).diagonal() ** 0.5
    np.testing.assert_allclose(list(plan.standard_errors.values()), expected)


def test_an_extrapolation_gets_the_weights_of_hoel_and_levine():
    # The Lagrange polynomials through -1, 0 and 1 are 1, -3 and 3 at x = 2.
    plan = fs.design(
        QUADRATIC, GRID / 5 - 1, count=14, sd=1, goal=lambda a, b, c: a + 2 * b + 4 * c
    )
    np.testing.assert_allclose(plan.points, np.repeat([-1, 0, 1], [2, 6, 6]), atol=1e-12)
    assert plan.standard_errors["goal"] == pytest.approx(7 / 14**0.5)


def test_the_best_plan_for_a_goal_may_leave_the_other_parameters_free():
    plan = fs.design(QUADRATIC, GRID / 5 - 1, count=4, sd=0.1, goal="b")
    assert plan.points.tolist() == [-1, -1, 1, 1]
    assert plan.standard_errors == pytest.approx({"a": np.inf, "b": 0.05, "c": np.inf})
    assert plan.efficiency > 0.999


def test_what_no_candidate_determines_is_refused_or_left_out():
    with pytest.raises(fs.FisherscopeError, match="No choice of these candidates can determine"):
        fs.design(PRODUCT, GRID, count=4, sd=1, goal="a")
    plan = fs.design(PRODUCT, GRID, count=4, sd=1, goal={"dose": lambda a, b: a * b})
    assert plan.standard_errors["dose"] == pytest.approx(0.5)
    plan = fs.design(PRODUCT, GRID, count=4, sd=1)
    assert plan.points.tolist() == [0, 0, 4, 4]
    assert "determines a, b" in plan.warnings[0]


def log_information(matrices, goal):
    """The mean over draws of the log determinant of the information about some parameters."""
    return -np.linalg.slogdet(np.linalg.inv(matrices)[..., goal, :][..., goal])[1].mean(axis=-1)


@pytest.mark.parametrize("seed", range(16))
def test_the_efficiency_is_a_lower_bound_and_the_plan_near_the_best(seed, monkeypatch):
    monkeypatch.setattr(exchange, "_ENUMERATED", 1e6 * (seed >= 14))
    random = np.random.default_rng(seed)
    repeats, outputs, aimed, draws = seed % 2, 1 + seed // 2 % 2, seed // 4 % 2, 1 + seed // 8
    prior, goal = [1e-3, 2.0][seed % 3 == 0], [1] if aimed else [0, 1, 2]
    x, thetas = random.normal(size=(12, outputs * 3)), random.normal(size=(draws, 3)) / 3

    def f(x, *p):
        return np.exp(x.reshape(len(x), -1, 3) @ p)

    rows = np.array([f(x, *theta)[..., None] * x.reshape(12, -1, 3) for theta in thetas])
    each = (rows.mT @ rows).swapaxes(0, 1)
    known = prior * np.eye(3) + each[11]
    choose = itertools.combinations_with_replacement if repeats else itertools.combinations
    best = log_information(known + each[list(choose(range(11), 4))].sum(axis=1), goal).max()
    plan = fs.design(
        fs.CurveModel(f, thetas[0]),
        x[:11],
        count=4,
        sd=1,
        X=x[11:],
        goal="p[1]" if aimed else None,
        repeats=repeats,
        prior_precision=prior,
        domain=fs.Draws(thetas),
    )
    found, before = (log_information(known + m, goal) for m in (each[plan.indices].sum(axis=0), 0))
    ratio = min(np.exp((found - best) / len(goal)), (found - before) / (best - before))
    assert 0.5 < plan.efficiency <= ratio + 1e-9
    assert ratio > 0.99
    assert plan.gain == pytest.approx((found - before) / 2)
    assert repeats or len(set(plan.indices)) == 4


def test_many_distinct_points_come_from_both_ends_of_a_line():
    line = fs.CurveModel(lambda x, a, b: a + b * x, [0, 1])
    plan = fs.design(line, np.linspace(-1, 1, 3001), count=1000, sd=1, repeats=False)
    assert np.abs(plan.points).min() > 0.66
    assert len(set(plan.indices)) == 1000
    assert plan.efficiency > 0.999


def test_noise_that_grows_with_time_moves_the_second_point():
    # With sd = exp(t/4) the information is that of a decay at twice the rate.
    def sd(t):
        return np.exp(t / 4)

    for model, given in (
        (DECAY, sd),
        (DECAY, sd(GRID)),
        (fs.CurveModel(decay, [2, 0.25], sd=sd), None),
    ):
        assert fs.design(model, GRID, count=2, sd=given).points.tolist() == [0, 2]
    noisy = fs.CurveModel(decay, [2, 0.25], sd=sd)
    assert fs.design(noisy, GRID, count=2, sd=1).points.tolist() == [0, 4]
    assert fs.design(DECAY, GRID, count=2, family="poisson").points.tolist() == [0, 8]


def test_a_wide_domain_spreads_the_plan():
    plan = fs.design(DECAY, 2 * GRID[::2], count=12, sd=1, domain=fs.Box([1, 0.01], [3, 3]))
    rates = np.linspace(0.01, 3, 200)

    def mean_log_det(t):
        return np.mean([np.linalg.slogdet((J := decay_jacobian(t, 2, k)).T @ J)[1] for k in rates])

    two_points = max(mean_log_det(np.repeat([0, t], 6)) for t in np.arange(0.2, 3, 0.2))
    assert mean_log_det(plan.points) > two_points + 0.05
    assert plan.kind == "estimate"


def network_rows(net, X):
    """Each input's Fisher matrix, by plain autograd."""
    named = dict(net.named_parameters())
    slopes = torch.func.jacrev(lambda p: torch.func.functional_call(net, p, (X,)))(named)
    J, p = torch.cat([one.flatten(2) for one in slopes.values()], 2), net(X).softmax(dim=1)
    return (J.mT @ (torch.diag_embed(p) - p[:, :, None] * p[:, None]) @ J).detach().numpy()


@pytest.mark.parametrize("goal", [None, "3.bias[0]"])
@pytest.mark.parametrize(
    "prior", [0.5, np.full(59, 0.5) + np.eye(59)[0] * 1e-12], ids=["gram", "dense"]
)
def test_a_network_gets_the_greedy_choice_of_a_plain_computation(prior, goal):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = (
            torch.nn.Conv1d(1, 4, 1),
            torch.nn.Tanh(),
            torch.nn.Flatten(),
            torch.nn.Linear(16, 3),
        )
        net, X = torch.nn.Sequential(*layers).double(), 2 * torch.randn(20, 1, 4).double()
    each, aim = network_rows(net, X), [56] if goal else list(range(59))
    known = 0.5 * np.eye(59) + each[12:].sum(axis=0)
    total, expected = known, []
    for _ in range(3):
        values = log_information((total + each[:12])[:, None], aim)
        values[expected] = -np.inf
        expected.append(values.argmax())
        total = total + each[expected[-1]]
    options = {"family": "categorical", "prior_precision": prior, "repeats": False, "goal": goal}
    plan = fs.design(net, X[:12], count=3, X=X[12:], **options)
    assert plan.indices.tolist() == sorted(expected)
    assert torch.equal(plan.points, X[sorted(expected)])
    errors = np.linalg.inv(total).diagonal() ** 0.5
    np.testing.assert_allclose(list(plan.standard_errors.values()), errors)
    plans = known + each[list(itertools.combinations(range(12), 3))].sum(axis=1)
    best, before = (log_information(m[:, None], aim).max() for m in (plans, known[None]))
    assert 0.63 < plan.efficiency <= 2 * plan.gain / (best - before) + 1e-9


def test_a_circuit_is_measured_where_its_phase_has_most_leverage():
    @qml.qnode(qml.device("default.qubit", wires=1))
    def ramsey(inputs, weights):
        qml.RX(weights[0] * inputs[0], wires=0)
        return qml.probs(wires=0)

    # One shot after a time t holds information t², whatever the frequency.
    times = np.array([[0.5], [2.0], [1.0]])
    plan = fs.design(ramsey, (times, np.array([0.7])), count=100)
    assert str(plan).splitlines()[3].split() == ["1", "2", "100"]
    assert set(fs.design(ramsey, times, count=9, domain=fs.Draws([[0.7]])).indices) == {1}
    assert list(plan.standard_errors.values()) == pytest.approx([1 / 20])


def test_an_lmfit_result_brings_its_noise_and_its_named_quantities():
    model, t = lmfit.Model(decay), GRID[10::20]
    params = model.make_params(a=1, k=1)
    params.add("half_life", expr="log(2) / k")
    fit = model.fit(decay(t, 2, 0.25) + 0.03 * np.cos(9 * t), params, t=t)
    plan = fs.design(fit, GRID, count=4, X=t, goal="half_life")
    J = decay_jacobian(np.r_[t, plan.points], fit.values["a"], fit.values["k"])
    error = (fit.redchi * np.linalg.inv(J.T @ J)[1, 1]) ** 0.5 * np.log(2) / fit.values["k"] ** 2
    assert plan.standard_errors["half_life"] == pytest.approx(error)
    assert f"(now {fit.params['half_life'].stderr:.3g})" in " ".join(str(plan).split())


def test_a_solver_that_starts_at_the_first_point_is_pointed_out():
    def f(t, a, k):
        return solve_ivp(lambda _, x: -k * x, t[[0, -1]], [a], t_eval=t, rtol=1e-8, atol=1e-10).y[0]

    plan = fs.design(fs.CurveModel(f, [2, 0.25]), GRID, count=2, sd=1)
    assert plan.points.tolist() == [0, 4]
    assert "depends on the other points" in plan.warnings[0]


def test_a_plan_prints_plots_and_turns_into_json():
    frame = pd.DataFrame(itertools.product(GRID[::20], [1.0, 2.0]), columns=["time", "$dose"])
    dosed = fs.CurveModel(lambda x, a, k: x["$dose"] * decay(x.time, a, k), [2, 0.25])
    plan = fs.design(dosed, frame, count=6, sd=0.1)
    assert json.loads(plan.to_json())["points"] == {"time": [0] * 3 + [4] * 3, "$dose": [2] * 6}
    assert str(plan).splitlines()[4].split() == ["9", "4", "2", "3"]
    plan.plot().canvas.draw()
    marked = fs.design(DECAY, GRID, count=2, sd=1).plot().axes[0].lines[1]
    assert marked.get_xdata().tolist() == [0, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 1}, "count=2 or more"),
        ({"count": 0}, "whole number"),
        ({"count": 300, "repeats": False}, "exceeds the 201 candidates"),
        ({"goal": "rate"}, "no parameter 'rate'"),
        ({"goal": lambda a, k: 1.0}, "constant"),
        ({"sd": [1, 2]}, "sd has shape"),
        ({"sd": np.ones(201), "X": [1, 2]}, "Pass a function"),
        ({"sd": -1}, "too small"),
        ({"family": "poisson"}, "Gaussian noise"),
        ({"prior_precision": -1}, "negative"),
        ({"domain": (0, 1)}, "fs.Box"),
        ({"candidates": [1, np.nan]}, "missing"),
        ({"candidates": [1e9, 2e9]}, "No candidate says anything"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        fs.design(DECAY, **{"candidates": GRID, "count": 4, "sd": 1} | options)


def test_doses_for_a_yes_or_no_response_are_two_and_not_their_neighbours_too():
    # The best logits are the roots of z·tanh(z/2) = 1, which are ±1.5434.
    logistic = fs.CurveModel(lambda x, a, b: 1 / (1 + np.exp(-a - b * x)), [0, 1])
    plan = fs.design(logistic, np.linspace(-50, 50, 10001), count=100, family="probabilities")
    np.testing.assert_allclose(plan.points, np.repeat([-1.54, 1.54], 50))
