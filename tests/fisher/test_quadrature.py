import numpy as np
import pytest
import torch

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.fisher import quadrature
from fisherscope.numerics.lanczos import Lanczos
from tests.fisher.architectures import ARCHITECTURES
from tests.fisher.oracle import dimension, mlp, normal, oracle, seeded


def test_gauss_and_radau_bracket_each_probe_and_close_in():
    planted, probes = torch.logspace(-3, 4, 200, dtype=torch.float64), normal(3, 200)
    exact = (probes**2 @ planted.log()).numpy()
    lanczos, gaps = Lanczos(lambda vectors: vectors * planted, probes), []
    for steps in (1, 5, 40, 600):
        while lanczos.steps < steps:
            lanczos.step()
        lower, upper = lanczos.log_bounds(1e-3)
        assert (lower <= exact).all()
        assert (exact <= upper).all()
        gaps.append((upper - lower).max())
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] < gaps[1] / 10


def test_an_exhausted_krylov_space_gives_the_exact_value():
    planted = torch.tensor([2.0, 2.0, 5.0], dtype=torch.float64)
    lanczos = Lanczos(lambda vectors: vectors * planted, torch.ones(1, 3, dtype=torch.float64))
    for _ in range(5):
        lanczos.step()
    np.testing.assert_allclose(lanczos.log_bounds(1.0), np.log(20), rtol=1e-13)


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
