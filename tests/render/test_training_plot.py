import numpy as np
import pytest
from matplotlib import pyplot

from fisherscope.render.training_plot import dimension_by_step


@pytest.mark.parametrize("values", [[99, 100, 99.5], [100, 100, 100], [5, 50, 100]])
def test_the_highest_point_has_room_above_it(values):
    table = np.tile(np.array(values, float)[:, None], (4, 1, 1))
    figure = dimension_by_step([0, 1, 2], np.array([1e4]), table)
    assert [axes.get_ylim() for axes in figure.axes] == [pytest.approx((0, 110))] * 2
    pyplot.close(figure)
