import numpy as np
import pytest
import torch

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.fisher.large import products, quadrature
from fisherscope.fisher.large.anytime import LogDets
from fisherscope.fisher.large.bracket import bounded
from fisherscope.fisher.large.preconditioner import Outline, Preconditioned
from fisherscope.fisher.passes import Passes
from fisherscope.fisher.sources.module import ModuleSource
from tests.fisher.architectures import ARCHITECTURES
from tests.fisher.oracle import dimension, mlp, normal, oracle, seeded

NET, X = mlp(6, 12, 4), normal(80, 6)
FISHER = oracle(NET, X, "categorical")
OPTIONS = {"n": 1e4, "family": "categorical", "max_rank": 10}


@pytest.mark.parametrize("scale", [1.0, 1e4, 1e9])
@pytest.mark.parametrize("rank", [0, 7, 40])
def test_the_preconditioner_keeps_the_determinant_and_its_floor(rank, scale):
    passes = Passes.local(prepare(NET, X, family="categorical").source, None)
    _, diagonal, factor = bounded(passes, rank or 7)
    outline = Outline(diagonal.basis, diagonal.columns, factor if rank else None)
    matrix = Preconditioned(lambda vectors: vectors @ FISHER, passes.source, outline, scale)
    values = torch.linalg.eigvalsh(matrix.multiply(torch.eye(len(FISHER)).double()))
    exact = (scale * torch.linalg.eigvalsh(FISHER)).log1p().sum()
    assert matrix.known + float(values.log().sum()) == pytest.approx(float(exact), rel=1e-7)
    assert matrix.floor.least <= values[0] * (1 + 1e-5)
    shifts = torch.from_numpy(matrix.floor.shifts)[:, None]
    assert ((shifts / values).log1p().sum(dim=1).numpy() <= matrix.floor.allowances + 1e-4).all()


def test_the_interval_covers_the_exact_value_for_most_seeds():
    exact = dimension(FISHER, 1e4)
    results = [
        fs.effective_dimension(NET, X, seed=seed, tolerance=0.08, **OPTIONS) for seed in range(10)
    ]
    assert {result.kind for result in results} == {"interval"}
    assert all(r.upper - r.lower <= 0.16 * r.value for r in results)
    assert sum(r.lower <= exact <= r.upper for r in results) >= 9
    assert len({result.value for result in results}) == 10


@pytest.mark.parametrize("route", ["kept rows", "streamed rows", "tapes"])
@pytest.mark.parametrize("name", ["embedding_tied_to_the_head", "GRU"])
def test_every_kind_of_product_gives_the_same_interval(name, route, monkeypatch):
    build, inputs, _ = ARCHITECTURES[name]
    model = seeded(build).double()
    fisher = oracle(model, inputs, "categorical")
    exact = float(torch.logdet(torch.eye(len(fisher)) + 30 * fisher))
    engine = prepare(model, inputs, family="categorical", max_rank=2)
    (expected,) = LogDets(engine, tolerance=0.3).at([30])
    if route != "kept rows":
        monkeypatch.setattr(products, "_SMALL_BYTES", 0)
        monkeypatch.setattr(products, "_KEEP_BYTES", 0)
    if route == "streamed rows":
        monkeypatch.setattr(ModuleSource, "tapes", lambda self: None)
    (found,) = LogDets(engine, tolerance=0.3).at([30])
    assert found.kind == "interval"
    assert 0.5 * exact < found.lower <= exact <= found.upper < 2 * exact
    np.testing.assert_allclose(found[:3], expected[:3], rtol=1e-6)


@pytest.mark.parametrize("n", [1e4, 1e13])
def test_float32_products_serve_until_their_rounding_matters(n, monkeypatch):
    monkeypatch.setattr(products, "_SMALL_BYTES", 0)
    net, inputs = mlp(6, 12, 4).float(), X[:30].float()
    exact = dimension(oracle(net, inputs, "categorical"), n)
    result = fs.effective_dimension(net, inputs, tolerance=0.15, **OPTIONS | {"n": n, "seed": 1})
    assert result.lower <= exact <= result.upper <= result.lower + 0.3 * result.value


def test_near_sizes_share_their_runs(monkeypatch):
    runs, start = [], quadrature.Quadrature.__init__
    monkeypatch.setattr(
        quadrature.Quadrature, "__init__", lambda *given: runs.append(1) or start(*given)
    )
    sizes = np.geomspace(1e3, 1e4, 20)
    result = fs.effective_dimension(NET, X, tolerance=0.1, **OPTIONS | {"n": sizes})
    exact = np.array([dimension(FISHER, n) for n in sizes])
    assert ((result.lower <= exact) & (exact <= result.upper)).all()
    assert (result.upper - result.lower <= 0.2 * result.value).all()
    assert len(runs) <= 5


def test_a_time_limit_ends_the_run_and_the_miss_is_reported():
    bounds = fs.effective_dimension(NET, X, **OPTIONS)
    result = fs.effective_dimension(NET, X, tolerance=1e-6, seconds=1e-3, **OPTIONS)
    assert bounds.lower <= result.lower * (1 + 1e-12) <= result.upper <= bounds.upper * (1 + 1e-12)
    assert any("the time was up" in warning for warning in result.warnings)


def test_the_limit_on_probes_is_reported(monkeypatch):
    monkeypatch.setattr(quadrature, "MOST_PROBES", 3)
    result = fs.effective_dimension(NET, X, tolerance=1e-3, **OPTIONS)
    assert "3 probes" in result.engine
    assert result.lower <= dimension(FISHER, 1e4) <= result.upper
    assert any("tolerance of 0.1% was missed" in warning for warning in result.warnings)
