"""Plots of dimension and spectrum mark what they should, for every kind of result."""

import io
import math

import numpy as np
import pytest
from matplotlib import pyplot

import fisherscope as fs
from fisherscope.render.dimension_plots import dimension_by_step
from fisherscope.render.dimension_text import ends
from tests.dimension.small_models import inputs, network, planted


def levels(axes):
    """Return the heights of the horizontal guides."""
    return sorted(line.get_ydata()[0] for line in axes.lines if list(line.get_xdata()) == [0, 1])


def test_the_plot_marks_d_the_rank_and_one_over_kappa():
    result = fs.effective_dimension(planted([3, 1, 0]), n=[100, 1e4], family="gaussian")
    left, right = result.plot().axes
    assert levels(left) == [2, 3]
    assert levels(right) == pytest.approx([2 * math.pi / 1e4, 2 * math.pi / 100])
    assert list(right.lines[0].get_ydata()) == pytest.approx([2.25, 0.75])
    assert levels(result.spectrum.plot(50).axes[0]) == pytest.approx([2 * math.pi / 50])
    assert levels(result.spectrum.plot().axes[0]) == []


def test_results_of_every_kind_plot_together_under_their_literal_names():
    net, X = network(3, 4, 3), inputs(20, 3)
    domains = {"_ball": fs.Ball(0.01), "$\\box$": fs.Box(-1, 1)}
    results = fs.compare(
        dict.fromkeys(domains, net), X, n=1e4, family="categorical", domain=domains, budget=32
    )
    bounded = fs.effective_dimension(net, X, family="categorical", max_rank=5)
    assert [r.kind for r in (*results.values(), bounded)] == ["interval", "estimate", "bounds"]
    figures = results.plot(), bounded.plot()
    for figure in figures:
        figure.savefig(io.BytesIO(), dpi=30)
        assert figure.axes[0].collections
    assert len(figures[0].axes[0].get_legend().get_texts()) == 2


def test_printed_ends_are_rounded_outward():
    assert ends(41.444, 41.339, 41.541) == ["41.44", "41.33", "41.55"]
    assert ends(1392.7, 1392.7, 185660.2) == ["1,393", "1,392", "185,661"]
    assert ends(2.5, 0.0, math.inf) == ["2.500", "0.000", "inf"]


@pytest.mark.parametrize("values", [[99, 100, 99.5], [100, 100, 100], [5, 50, 100]])
def test_the_highest_point_has_room_above_it(values):
    table = np.tile(np.array(values, float)[:, None], (4, 1, 1))
    figure = dimension_by_step([0, 1, 2], np.array([1e4]), table)
    assert [axes.get_ylim() for axes in figure.axes] == [pytest.approx((0, 110))] * 2
    pyplot.close(figure)
