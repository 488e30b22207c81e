import numpy as np
import pytest
import torch

from fisherscope.numerics.lanczos import Floor, Lanczos, log_rules
from tests.fisher.oracle import normal


def rules_after(steps, multiply, signs, floor, *, kept=1000, dtype=torch.float64):
    lanczos = Lanczos(multiply, signs, kept, dtype)
    for _ in range(steps):
        lanczos.step()
    return [log_rules(projection, Floor(floor)) for projection in lanczos.projections()]


def planted(values):
    turn = torch.linalg.qr(normal(len(values), len(values)))[0]
    return turn * values @ turn.T, turn


@pytest.mark.parametrize("kept", [0, 10, 1000])
@pytest.mark.parametrize("rank", [5, 200])
def test_gauss_and_radau_bracket_each_probe_and_close_in(rank, kept):
    floor, root = torch.logspace(-5, 0, 200, dtype=torch.float64), normal(200, rank)
    matrix = floor.diag() + (root * torch.logspace(-3, 0, rank)) @ root.T
    signs = normal(2, 200).sign()
    values, vectors = torch.linalg.eigh(matrix)
    exact, gaps = (signs @ vectors) ** 2 @ values.log(), []
    for steps in (1, 5, 40, 150):
        found = rules_after(steps, lambda vectors: vectors @ matrix, signs, floor, kept=kept)
        assert all(r.lowers.max() <= x <= r.upper for r, x in zip(found, exact, strict=True))
        gaps.append(max(rules.width for rules in found))
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] < gaps[1] / 3


def test_a_floor_with_few_small_entries_tightens_the_lower_rule():
    values = torch.logspace(-1, 3, 200, dtype=torch.float64).index_fill(0, torch.tensor(0), 1e-9)
    loose, tight = (
        rules_after(10, lambda vectors: vectors * values, torch.ones(1, 200).double(), floor)[0]
        for floor in (torch.full_like(values, 1e-9), values.clamp(max=1))
    )
    exact = float(values.log().sum())
    assert 0 < exact - tight.lowers.max() < (exact - loose.lowers.max()) / 5


def test_an_exhausted_krylov_space_gives_the_exact_value():
    values, ones = torch.tensor([2.0, 2.0, 5.0]).double(), torch.ones(3).double()
    (rules,) = rules_after(5, lambda vectors: vectors * values, ones[None], ones)
    np.testing.assert_allclose([rules.lowers.max(), rules.upper], np.log(20), rtol=1e-12)


@pytest.mark.parametrize("kept", [0, 20, 1000])
@pytest.mark.parametrize("largest", [1e3, 1e5, 1e8])
def test_float32_products_keep_the_bracket_however_long_the_run(largest, kept):
    """Most eigenvalues lie at the very edge of the spectrum, where rounding breaks Radau's rule."""
    values = largest / torch.arange(1, 301).double() ** 2 * (torch.arange(300) < 60)
    (matrix, turn), signs = planted(values), normal(1, 300).sign()
    exact, matrix = float((signs @ turn) ** 2 @ values.log1p()), matrix.float()
    for steps in (30, 120):
        (rules,) = rules_after(
            steps,
            lambda vectors: vectors + vectors.float() @ matrix,
            signs,
            torch.ones(300).double(),
            kept=kept,
            dtype=torch.float32,
        )
        assert rules.lowers.max() <= exact <= rules.upper
    assert largest > 1e3 or rules.width < 0.02 * exact


def test_one_probe_bounds_its_own_variance():
    values = 1 + torch.logspace(-2, 4, 300, dtype=torch.float64)
    (matrix, turn), signs = planted(values), normal(1, 300).sign()
    logarithm = turn * values.log() @ turn.T
    variance = 2 * float(logarithm.square().sum() - logarithm.diagonal().square().sum())
    (rules,) = rules_after(100, lambda vectors: vectors @ matrix, signs, torch.ones(300).double())
    assert 0.8 * variance < rules.variance < 1.4 * variance
