"""The default beyond `max_rank`, with that limit lowered until small networks exceed it."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.execution import progress
from fisherscope.fisher.large import anytime, approach, by_rows, products
from fisherscope.fisher.large.anytime import LogDets
from fisherscope.fisher.sources.autograd import plan
from tests.fisher.architectures import Net
from tests.fisher.digits import digits, network
from tests.fisher.large import language
from tests.fisher.oracle import dimension, mlp, normal, seeded

RANK = 400


@pytest.fixture(autouse=True)
def _scaled_down(monkeypatch):
    monkeypatch.setattr(anytime, "MAX_RANK", RANK)
    monkeypatch.setattr(by_rows, "SMALL_RANK", 20)
    monkeypatch.setattr(products, "_SMALL_BYTES", 0)
    monkeypatch.setattr(plan, "_COLUMN_ENTRIES", 0)


def few_directions():
    """Many parameters and many rows, but inputs that span three dimensions."""
    return seeded(lambda: nn.Linear(300, 3)), normal(500, 3) @ normal(3, 300, seed=2)


CASES = {
    "quadrature": lambda: (mlp(30, 40, 5).float(), normal(300, 30)),
    "Cholesky factor": lambda: (network(64, 32, 24, 10), digits()[0][:150]),
    "Nyström": few_directions,
}


def measured(net, X, **options):
    return fs.effective_dimension(net, X, family="categorical", **{"max_rank": RANK} | options)


@pytest.mark.parametrize("route", CASES)
def test_the_default_takes_the_cheapest_route_to_five_percent(route):
    net, X = CASES[route]()
    result, exact = measured(net, X, n=1e3), measured(net, X, n=1e3, max_rank=5000)
    assert route in result.engine
    assert result.kind == ("interval" if route == "quadrature" else "bounds")
    assert 0.95 * result.value <= result.lower <= exact.value * (1 + 1e-9)
    assert exact.value * (1 - 1e-9) <= result.upper <= 1.05 * result.value
    assert result.resolved <= exact.resolved
    assert not any("tolerance" in warning for warning in result.warnings)
    assert measured(net, X, n=1e3).to_json() == result.to_json()
    sizes = [10, 1e3, 1e8]
    bounds, truth = (each.spectrum.effective_dimension(sizes) for each in (result, exact))
    assert bounds.kind == "bounds"
    assert (bounds.lower <= truth.value * (1 + 1e-9)).all()
    assert (truth.value <= bounds.upper * (1 + 1e-9)).all()


@pytest.mark.parametrize(("sizes", "inputs"), [((30, 40, 5), 110), ((12, 25, 5), 300)])
def test_a_factor_is_exact_a_little_beyond_max_rank_on_either_side(sizes, inputs):
    net, X = mlp(*sizes), normal(inputs, sizes[0])
    result, exact = measured(net, X, n=1e6), measured(net, X, n=1e6, max_rank=5000)
    assert (result.kind, result.resolved, result.resolved_is_bound) == (
        "exact",
        exact.resolved,
        False,
    )
    assert result.value == pytest.approx(exact.value, rel=1e-9)


def test_a_smaller_max_rank_of_ones_own_gives_guaranteed_bounds():
    result = measured(*CASES["quadrature"](), max_rank=RANK - 1)
    assert (result.kind, result.value) == ("bounds", result.lower)
    assert result.spectrum.eigenvalues.shape == (1, RANK - 1)


def test_the_default_says_when_it_stops_at_its_limit_and_a_tolerance_goes_on(monkeypatch):
    monkeypatch.setattr(anytime, "_MOST_PRODUCTS", 6)
    monkeypatch.setattr(anytime, "_MOST_OPERATIONS", 0)
    net, X = CASES["quadrature"]()
    stopped, finished = measured(net, X), measured(net, X, tolerance=0.05)
    assert "of 6 steps" in stopped.engine
    assert any("default limit of work" in warning for warning in stopped.warnings)
    assert stopped.lower < finished.lower < finished.upper < stopped.upper
    assert not any("limit" in warning for warning in finished.warnings)


@pytest.mark.parametrize("checks", [0, 1, 3, 12])
def test_whenever_the_time_is_up_what_was_reached_holds(checks, monkeypatch):
    left = iter(range(checks))

    def check(work):
        if work.deadline < np.inf and next(left, None) is None:
            raise approach.OutOfTime

    net, X = CASES["quadrature"]()
    exact = measured(net, X, max_rank=5000).value
    monkeypatch.setattr(approach.Work, "check", check)
    result = measured(net, X, seconds=1000)
    assert result.lower < exact < result.upper < np.inf
    assert any("the time was up" in warning for warning in result.warnings)


def test_progress_shows_the_bracket_so_far_and_never_goes_back():
    seen = []

    @contextmanager
    def display(label, total):
        yield (
            lambda amount: (
                total == 1.0
                and isinstance(label, progress.Status)
                and seen.append((str(label), amount))
            )
        )

    token = progress.display.set(display)
    try:
        measured(*CASES["quadrature"]())
    finally:
        progress.display.reset(token)
    labels, amounts = zip(*seen, strict=True)
    assert len({label for label in labels if label.startswith("Dimension ")}) > 5
    assert min(amounts) >= 0
    assert 0.5 < sum(amounts) <= 1


def test_an_interrupted_run_resumes_to_the_same_bits(tmp_path, monkeypatch):
    net, X = CASES["quadrature"]()
    calls, add, stop = [], products._add_taped_products, np.inf

    def counted(*given):
        calls.append(1)
        if len(calls) > stop:
            raise KeyboardInterrupt
        add(*given)

    monkeypatch.setattr(products, "_add_taped_products", counted)
    whole = measured(net, X)
    needed, stop = len(calls), len(calls) + 10
    with pytest.raises(KeyboardInterrupt):
        measured(net, X, checkpoint=tmp_path)
    calls, stop = [], np.inf
    assert measured(net, X, checkpoint=tmp_path).to_json() == whole.to_json()
    assert len(calls) == needed - 10
    assert measured(net, X, n=1e5, checkpoint=tmp_path).value == measured(net, X, n=1e5).value


def test_a_zero_fisher_matrix_is_refused():
    net, X = CASES["quadrature"]()
    for weight in net.parameters():
        weight.data.zero_()
    with pytest.raises(fs.FisherscopeError, match="Fisher matrix is zero"):
        measured(net, X, params="0")


def of_language(**options):
    options = {"params": language.PARAMS, "max_rank": RANK} | options
    return fs.effective_dimension(language.model(), language.texts(), **options)


def test_a_language_model_gets_an_interval_at_every_n_from_one_run():
    sizes = [100, 1e3, 1e4]
    result, exact = of_language(n=sizes), [dimension(language.fisher(), n) for n in sizes]
    assert (result.kind, result.to_dict()["sampled"]) == ("interval", False)
    assert (result.upper - result.lower <= 0.1 * result.value).all()
    for found in (result, result.spectrum.effective_dimension(sizes)):
        assert ((found.lower <= exact) & (exact <= found.upper)).all()
    assert result.spectrum.mean_trace == pytest.approx(float(language.fisher().trace()), rel=0.05)


def test_products_are_repeated_in_float64_where_rounding_stalls_them(monkeypatch):
    model, X = language.model(), language.texts(1, 4)
    options = {"params": language.PARAMS, "n": 1e12, "max_rank": 10, "tolerance": 0.3}
    exact = dimension(language.fisher(count=1, length=4), 1e12)
    result = fs.effective_dimension(model, X, **options)
    assert 0.7 * result.value <= result.lower <= exact <= result.upper <= 1.3 * result.value
    assert next(model.parameters()).dtype == torch.float32
    monkeypatch.setattr(approach, "in_float64", lambda passes: None)
    stalled = fs.effective_dimension(model, X, **options)
    assert stalled.lower <= exact <= stalled.upper
    assert any("rounding allows no better" in warning for warning in stalled.warnings)


def test_a_model_that_differentiates_in_its_forward_pass_is_measured():
    def slopes(net, x):
        x = x.requires_grad_()
        return torch.autograd.grad(net.inner(x).sum(), x, create_graph=True)[0]

    net, X = Net(slopes, inner=mlp(3, 12, 1)), normal(30, 3)
    result = measured(net, X, max_rank=2, tolerance=0.2)
    assert result.lower <= measured(net, X).value <= result.upper <= 1.2 * result.value


def test_the_error_of_the_sampled_trace_widens_the_dimension_alone():
    engine = prepare(language.model(), language.texts(), params=language.PARAMS, max_rank=10)
    shared, plain = (LogDets(engine, tolerance=0.9, normalised=on) for on in (True, False))
    (wider,) = shared.at([10])
    (narrower,) = plain.at([10 * engine.d / shared.spectra.traces[0]])
    assert wider.value == pytest.approx(narrower.value)
    assert wider.error > 1.01 * narrower.error


def test_a_language_model_with_few_parameters_is_exact():
    result = of_language(n=1e3, max_rank=500, tolerance=0.01)
    assert result.kind == "exact"
    assert result.value == pytest.approx(dimension(language.fisher(), 1e3), rel=1e-4)


def test_sampled_labels_are_called_a_lower_bound():
    result = of_language(n=1e3, max_rank=100)
    assert (result.kind, result.upper) == ("estimate", np.inf)
    assert result.value < dimension(language.fisher(), 1e3) / 2
    assert any("only a lower bound" in warning for warning in result.warnings)


def test_log_determinants_of_a_small_model_are_exact():
    net, X = mlp(3, 4), normal(9, 3)
    engine = prepare(net, X, family="gaussian")
    (found,) = LogDets(engine).at([7.0])
    X = torch.nn.functional.pad(X, (0, 1), value=1.0)
    assert found.kind == "exact"
    assert found.value == pytest.approx(4 * float(torch.logdet(torch.eye(4) + 7 * X.T @ X / 9)))
