"""Boxes, balls and draws: what they accept, and that their maps are uniform."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fisherscope as fs
from fisherscope.domains.ball import BallRegion
from fisherscope.domains.box import BoxRegion
from fisherscope.domains.points import Points


def drawn(region, count, *, sobol=False):
    normals, _ = Points(region, 0, [(0,), (1,)], sobol=sobol).take(count)
    return region.place(torch.from_numpy(normals)).numpy()


@pytest.mark.parametrize("sobol", [False, True])
def test_a_box_is_filled_evenly_between_each_parameters_limits(sobol):
    thetas = drawn(BoxRegion(fs.Box([0, -4], 2), 2), 2000, sobol=sobol)
    for column, low in zip(thetas.T, (0, -4), strict=True):
        assert stats.kstest(column, "uniform", (low, 2 - low)).pvalue > 0.01


@pytest.mark.parametrize("d", [1, 2, 7, 3000])
def test_a_ball_is_filled_evenly_by_volume(d):
    offsets = drawn(BallRegion(fs.Ball(0.5), torch.full((d,), 3.0).double()), 600) - 3
    assert stats.kstest((np.linalg.norm(offsets, axis=1) / 0.5) ** d, "uniform").pvalue > 0.01
    assert stats.binomtest(int((offsets[:, 0] > 0).sum()), 600).pvalue > 0.01


@pytest.mark.parametrize(
    "where",
    [
        lambda t: t[0] < t[1],
        lambda t: bool(t[0] < t[1]) and t[0] >= 0,
        lambda t: np.all(np.diff(t) > 0),
        lambda t: np.sum(t * [1, -1]) < 0,
        lambda t: t[:1] < t[1:],
    ],
)
def test_a_constraint_may_be_written_in_torch_numpy_or_plain_python(where):
    thetas = drawn(BoxRegion(fs.Box(0, 1, where=where), 2), 500)
    assert (thetas[:, 0] < thetas[:, 1]).all()
    assert thetas.mean(axis=0) == pytest.approx([1 / 3, 2 / 3], abs=0.04)


@pytest.mark.parametrize("sobol", [False, True])
def test_draws_do_not_depend_on_how_many_are_taken_at_once(sobol):
    region = BoxRegion(fs.Box(0, 1, where=lambda t: t.sum() < 1), 3)
    whole, pieces = (Points(region, 5, [(0,), (1,), (2,)], sobol=sobol) for _ in range(2))
    in_sevens = np.concatenate([normals for normals, _ in pieces.blocks(300, 7)])
    np.testing.assert_array_equal(whole.take(300)[0], in_sevens)


def test_a_domain_keeps_its_own_copy():
    thetas = torch.zeros(2, 3, requires_grad=True)
    draws = fs.Draws(list(thetas))
    thetas.data += 1
    assert not draws._rows(3).any()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: fs.Box(1, -1), "empty"),
        (lambda: fs.Box([0, 1], [1, 1]), "empty"),
        (lambda: fs.Box([], []), "shapes"),
        (lambda: fs.Box([0, 0], [1, 1, 1]), "shapes"),
        (lambda: fs.Box([[0]], [[1]]), "shapes"),
        (lambda: fs.Box(0, np.inf), "infinity"),
        (lambda: fs.Box(np.nan, 1), "NaN"),
        (lambda: fs.Box("a", 1), "real numbers"),
        (lambda: fs.Box(-1e308, 1e308), "wider"),
        (lambda: fs.Box(0, 1, where=True), "not a function"),
        (lambda: BoxRegion(fs.Box(0, [1, 1]), 3), "model has 3"),
        (lambda: drawn(BoxRegion(fs.Box(0, 1, where=lambda t: t[0] > 2), 2), 1), "empty"),
        (lambda: drawn(BoxRegion(fs.Box(0, 1, where=lambda t: t[5] > 0), 2), 1), "IndexError"),
        (lambda: drawn(BoxRegion(fs.Box(0, 1, where=lambda t: t > 0), 2), 1), "one true or false"),
        (lambda: drawn(BoxRegion(fs.Box(0, 1, where=lambda t: t[0]), 2), 1), "one true or false"),
        (lambda: fs.Ball(0), "above 0"),
        (lambda: fs.Ball(1e308), "wider"),
        (lambda: fs.Ball([1, 2]), "not a finite number"),
        (lambda: fs.Draws([1, 2]), "shape"),
        (lambda: fs.Draws(np.zeros((0, 3))), "empty"),
        (lambda: fs.Draws([[1], [1, 2]]), "regular shape"),
        (lambda: fs.Draws([[1j]]), "real numbers"),
        (lambda: fs.Draws([[1, 2]])._rows(3), r"\(draws, 3\)"),
    ],
)
def test_a_bad_domain_is_refused_with_its_cause(make, words):
    with pytest.raises(fs.FisherscopeError, match=words):
        make()


SCALARS = st.sampled_from(
    [None, True, "1", 1j, 10**400, np.nan, -np.inf, -2, 0, 0.5, np.uint8(3), np.float16(4)]
)
ODD = st.recursive(
    SCALARS | st.sampled_from([torch.tensor(1.5), torch.ones(2).bfloat16(), np.ones((1, 2)), {}]),
    lambda items: st.lists(items, max_size=2) | st.tuples(items, items),
    max_leaves=4,
)


@given(kind=st.sampled_from([fs.Box, fs.Ball, fs.Draws]), first=ODD, second=ODD)
def test_odd_values_make_a_usable_domain_or_a_clear_error(kind, first, second):
    try:
        domain = kind(first, second) if kind is fs.Box else kind(first)
    except fs.FisherscopeError:
        return
    if kind is fs.Draws:
        assert domain._rows(len(first[0])).tolist() == [list(map(float, row)) for row in first]
    elif kind is fs.Ball:
        assert np.linalg.norm(drawn(BallRegion(domain, torch.zeros(2)), 1)) <= float(first)
    else:
        theta = drawn(BoxRegion(domain, max(domain.low.size, domain.high.size)), 1)
        assert ((domain.low < theta) & (theta < domain.high)).all()
