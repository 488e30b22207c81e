"""What is only a lower bound prints and plots as one, and what is exact does not."""

import re

import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import fisherscope as fs
from fisherscope.render.dimension_text import at_least
from tests.dimension.small_models import inputs, network
from tests.fisher.large import language

NET, X = network(3, 6, 3), inputs(30, 3)
OPTIONS = {"n": 1e4, "family": "categorical"}
RESULTS = {
    "dimension": lambda **o: fs.effective_dimension(NET, X, **o),
    "draws": lambda **o: fs.effective_dimension(NET, X, domain=fs.Draws(inputs(2, 45)), **o),
    "spectrum": lambda **o: fs.fisher_spectrum(NET, X, **o),
    "layers": lambda **o: fs.effective_dimension(NET, X, layers=True, **o).layers(),
    "comparison": lambda **o: fs.compare({"net": NET}, X, **o),
    "tracker": lambda **o: fs.Tracker(NET, X, layers=True, **o),
}


def labels(result):
    figure = result.plot()
    pyplot.close(figure)
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize("make", RESULTS.values(), ids=RESULTS)
def test_every_table_and_plot_marks_its_lower_bounds(make):
    exact, bounded = make(**OPTIONS), make(max_rank=4, **OPTIONS)
    assert "≥" not in repr(exact) + exact._repr_html_()
    assert not any("at least" in label for label in labels(exact))
    assert re.search(r"≥ 4\b", repr(bounded))
    assert "≥ 4" in bounded._repr_html_()
    assert any("at least" in label for label in labels(bounded))


def test_counts_stay_lower_bounds_when_the_value_is_narrowed():
    exact = fs.effective_dimension(NET, X, **OPTIONS)
    result = fs.effective_dimension(NET, X, max_rank=30, tolerance=0.2, **OPTIONS)
    assert (result.resolved_is_bound, exact.resolved_is_bound) == (True, False)
    assert result.to_dict()["resolved_is_bound"] is True
    assert f"≥ {result.resolved:.0f}" in repr(result)
    (counted,) = re.findall(r"determine at least (\d+) directions", " ".join(result.warnings))
    (truth,) = re.findall(r"determine about (\d+) directions", " ".join(exact.warnings))
    assert int(counted) <= int(truth)


def test_what_sampled_labels_give_is_marked_as_too_low():
    model, X = language.model(), language.texts(2, 4)
    spectrum = fs.fisher_spectrum(model, X, params=language.PARAMS, max_rank=20, layers=True)
    result = spectrum.effective_dimension(100)
    assert (result.kind, result.resolved_is_bound) == ("estimate", True)
    assert [repr(x).count("≥") for x in (spectrum, result, result.layers())] == [1, 2, 6]


def test_a_complexity_that_a_search_only_reaches_is_a_lower_bound():
    coin, options = fs.FunctionModel(lambda theta: theta, [0.5]), {"family": "probabilities"}
    for box, is_bound in [(fs.Box(0, 1), False), (fs.Box(0.4, 0.6), True)]:
        alone = fs.exact_complexity(coin, n=4, domain=box, **options)
        total = fs.description_length({"a": coin}, y=[0, 1], exact=True, domain=box, **options)
        assert (repr(alone).count("≥"), repr(total).count("≥")) == (is_bound, 2 * is_bound)


def test_a_lower_bound_is_rounded_down():
    shown = [at_least(value) for value in (0, 3, 2.9999, 895, 1061.9)]
    assert shown == ["≥ 0", "≥ 3", "≥ 2.999", "≥ 895", "≥ 1,061"]
