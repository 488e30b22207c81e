import numpy as np
import pytest
import torch

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.fisher.large import preconditioner, quadrature
from fisherscope.fisher.large.products import kept_products
from fisherscope.fisher.passes import Passes
from fisherscope.numerics.lanczos import Lanczos
from tests.fisher.architectures import ARCHITECTURES
from tests.fisher.oracle import dimension, mlp, normal, oracle, seeded


@pytest.mark.parametrize("rank", [5, 60, 200])
def test_gauss_and_radau_bracket_each_probe_and_close_in(rank):
    floor, root = torch.logspace(-5, 0, 200, dtype=torch.float64), normal(200, rank)
    matrix = floor.diag() + (root * torch.logspace(-3, 0, rank)) @ root.T
    signs = normal(3, 200).sign()
    values, vectors = torch.linalg.eigh(matrix)
    exact = ((signs @ vectors) ** 2 @ values.log()).numpy()
    lanczos, gaps = Lanczos(lambda vectors: vectors @ matrix, signs, floor), []
    for steps in (1, 5, 40, 300):
        while lanczos.steps < steps:
            lanczos.step()
        lower, upper = lanczos.log_bounds()
        assert (lower <= exact).all()
        assert (exact <= upper).all()
        gaps.append((upper - lower).max())
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] < gaps[1] / 5


def test_a_floor_with_few_small_entries_tightens_the_lower_rule():
    planted = torch.logspace(-1, 3, 200, dtype=torch.float64).index_fill(0, torch.tensor(0), 1e-9)
    lowers = []
    for floor in (torch.full_like(planted, 1e-9), planted.clamp(max=1)):
        lanczos = Lanczos(lambda vectors: vectors * planted, torch.ones(1, 200).double(), floor)
        for _ in range(10):
            lanczos.step()
        lowers.append(lanczos.log_bounds()[0][0])
    exact = float(planted.log().sum())
    assert 0 < exact - lowers[1] < (exact - lowers[0]) / 5


def test_an_exhausted_krylov_space_gives_the_exact_value():
    planted, ones = torch.tensor([2.0, 2.0, 5.0]).double(), torch.ones(3).double()
    lanczos = Lanczos(lambda vectors: vectors * planted, ones[None], ones)
    for _ in range(5):
        lanczos.step()
    np.testing.assert_allclose(lanczos.log_bounds(), np.log(20), rtol=1e-13)


@pytest.mark.parametrize("scale", [1.0, 1e4, 1e9])
@pytest.mark.parametrize("rank", [0, 7, 60])
def test_the_preconditioner_keeps_the_determinant_and_its_floor(rank, scale, monkeypatch):
    net, X = mlp(6, 5, 4).double(), normal(15, 6)
    source = prepare(net, X, family="categorical").source
    monkeypatch.setattr(preconditioner, "DENSE_ENTRIES", rank * source.d)
    passes = Passes.local(source, None)
    matrix = preconditioner.Preconditioned(passes, kept_products(passes), scale, 50)
    values = torch.linalg.eigvalsh(matrix.multiply(torch.eye(source.d).double()))
    exact = (scale * torch.linalg.eigvalsh(oracle(net, X, "categorical"))).log1p().sum()
    assert matrix.known + float(values.log().sum()) == pytest.approx(float(exact), rel=1e-7)
    assert (matrix.floor.sort()[0] <= values * (1 + 1e-5)).all()


def test_the_interval_covers_the_exact_value_for_most_seeds():
    net, X = mlp(6, 12, 4), normal(80, 6)
    exact = dimension(oracle(net, X, "categorical"), 1e4)
    options = {"n": 1e4, "family": "categorical", "max_rank": 10, "tolerance": 0.03}
    results = [fs.effective_dimension(net, X, seed=seed, **options) for seed in range(30)]
    assert {result.kind for result in results} == {"interval"}
    assert all(r.upper - r.lower <= 0.06 * r.value for r in results)
    assert sum(r.lower <= exact <= r.upper for r in results) >= 27


@pytest.mark.parametrize("name", ["embedding_tied_to_the_head", "GRU", "written_with_operators"])
def test_streamed_and_kept_products_agree_and_cover(name, monkeypatch):
    build, X, _ = ARCHITECTURES[name]
    model = seeded(build).double()
    fisher = oracle(model, X, "categorical")
    exact = float(torch.logdet(torch.eye(len(fisher)) + 30 * fisher))
    engine = prepare(model, X, family="categorical", max_rank=6)
    for limit in (2**29, 0):
        monkeypatch.setattr(quadrature, "_KEEP_BYTES", limit)
        found = quadrature.log_det_interval(engine, 30, guaranteed=(0, 1e3), tolerance=0.3)
        assert 0.5 * exact < found.lower <= exact <= found.upper < 2 * exact


def test_a_time_limit_ends_the_run_and_the_miss_is_reported():
    net, X = mlp(6, 12, 4), normal(80, 6)
    options = {"n": 1e4, "family": "categorical", "max_rank": 10}
    bounds = fs.effective_dimension(net, X, **options)
    result = fs.effective_dimension(net, X, tolerance=1e-6, seconds=1e-3, **options)
    assert bounds.lower <= result.lower * (1 + 1e-12) <= result.upper <= bounds.upper * (1 + 1e-12)
    assert any("tolerance" in warning for warning in result.warnings)
