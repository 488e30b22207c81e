import numpy as np
import pytest
import torch
from scipy import optimize

from fisherscope.numerics.partition import even_share, tiles
from fisherscope.numerics.search import descend, last_holding


def rosenbrock(point):
    return optimize.rosen(point), optimize.rosen_der(point)


def test_descent_converges_or_keeps_to_its_limit():
    found = descend(rosenbrock, np.zeros(4), tolerance=1e-8, max_steps=500)
    np.testing.assert_allclose(found.point, 1, atol=1e-7)
    stopped = descend(rosenbrock, np.zeros(4), tolerance=1e-8, max_steps=5)
    assert stopped.steps == 5
    assert stopped.gradient == abs(rosenbrock(stopped.point)[1]).max()


def test_descent_backs_away_from_where_the_objective_is_undefined():
    def objective(x):
        return (x[0] * 100 - np.log(x[0]), 100 - 1 / x) if x[0] > 0 else (np.nan, x)

    found = descend(objective, np.array([0.5]), tolerance=1e-6, max_steps=99)
    assert found.point == pytest.approx(0.01)


def test_bisection_encloses_the_change():
    low, high = last_holding(lambda x: x * x < 2, 0, 2)
    assert low < 2**0.5 < high < low + 1e-5
    assert last_holding(lambda x: True, 0, 2) == (2, 2)


@pytest.mark.parametrize("depth", [1, 5000, 10**6])
def test_tiles_cover_each_entry_once(depth):
    visits = np.zeros((7, 3, 11))
    for tile in tiles(visits.shape, torch.device("cpu"), depth=depth):
        visits[tile] += 1
    assert (visits == 1).all()


def test_work_is_cut_into_the_fewest_near_equal_parts():
    assert [even_share(total, 10) for total in (0, 7, 11, 100, 101)] == [1, 7, 6, 10, 10]
