import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.fisher.large import bracket
from fisherscope.models import inputs
from tests.fisher.architectures import ARCHITECTURES
from tests.fisher.digits import digits, log_dets, network
from tests.fisher.oracle import mlp, normal, oracle, seeded

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def assert_encloses(spectra, fisher):
    exact = torch.linalg.eigvalsh(fisher).flip(0).clamp(min=0).numpy()
    assert spectra.traces[0] == pytest.approx(exact.sum(), rel=1e-10)
    found = spectra.eigenvalues[0]
    assert (found <= exact[: len(found)] + 1e-11 * exact[0]).all()
    for scale in np.logspace(-2, 8, 11) / exact.sum():
        lower, upper = log_dets(spectra, scale)
        assert lower - 1e-5 <= np.log1p(scale * exact).sum() <= upper + 1e-5


def bounded(model, X, rank, dense):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bracket, "DENSE_ENTRIES", 2**25 * dense)
        return prepare(model, X, family="categorical", max_rank=rank).spectra()


@given(
    sizes=st.lists(st.integers(2, 7), min_size=2, max_size=4),
    count=st.integers(2, 40),
    share=st.floats(0, 0.99),
    gain=st.sampled_from([1, 4]),
    dense=st.booleans(),
)
def test_bounds_enclose_the_exact_value_at_every_n(sizes, count, share, gain, dense):
    net, X = mlp(*sizes), gain * normal(count, sizes[0])
    fisher = oracle(net, X, "categorical")
    rank = max(1, int(share * min(len(fisher), count * (sizes[-1] - 1))))
    spectra = bounded(net, X, rank, dense)
    assert spectra.ceilings is not None
    assert_encloses(spectra, fisher)


@pytest.mark.parametrize(
    "name",
    [
        "convolutions",
        "embeddings_with_padding_and_shared_positions",
        "embedding_tied_to_the_head",
        "written_with_operators",
        "frozen_and_unused_parameters",
        "more_rows_than_one_piece_takes",
        "GRU",
    ],
)
@pytest.mark.parametrize(
    ("method", "dense"), [("Nyström", True), ("kept rows", False), ("Kronecker", False)]
)
def test_every_method_encloses_every_kind_of_layer(name, method, dense, monkeypatch):
    build, X, _ = ARCHITECTURES[name]
    model = seeded(build).double()
    forced = bracket.minorants.kept_rows if method == "kept rows" else bracket.minorants.compression
    monkeypatch.setattr(bracket.minorants, "kept_rows", forced)
    monkeypatch.setattr(bracket.minorants, "compression", forced)
    assert_encloses(bounded(model, X, 7, dense), oracle(model, X, "categorical"))


def test_kept_rows_follow_a_shuffled_stream(monkeypatch):
    monkeypatch.setattr(inputs, "_KEEP_BYTES", 0)
    monkeypatch.setattr(inputs, "_JOIN_INPUTS", 4)
    net, X = mlp(4, 9, 3), normal(13, 4)
    spectra = bounded(net, DataLoader(X, batch_size=3, shuffle=True), 10, dense=False)
    assert "kept rows" in spectra.engine
    assert_encloses(spectra, oracle(net, X, "categorical"))


def test_layers_that_fit_are_exact_under_bounds():
    net, X = mlp(6, 8, 3), normal(30, 6)
    fisher = oracle(net, X, "categorical")
    first, last = prepare(net, X, family="categorical", max_rank=30).spectra(layers=True).layers
    assert (first.name, first.d, last.name, last.d) == ("0", 56, "2", 27)
    assert (first.spectra.ceilings is None, last.spectra.ceilings is None) == (False, True)
    assert_encloses(first.spectra, fisher[:56, :56])
    assert_encloses(last.spectra, fisher[56:, 56:])


@pytest.mark.parametrize(
    ("steps", "rank", "limits"),
    [
        (300, 1000, {1e3: (0.99, 1.01), 6e4: (0.98, 1.02), 1e6: (0.95, 1.05)}),
        (300, 200, {1e3: (0.6, 1.3), 6e4: (0.45, 1.6)}),
        (0, 1000, {1e3: (0.75, 1.05), 6e4: (0.6, 1.06)}),
    ],
)
def test_the_bracket_is_tight_on_the_digits_network(steps, rank, limits):
    net, X, sizes = network(64, 32, 24, 10, steps=steps), digits()[0], list(limits)
    exact = fs.effective_dimension(net, X, n=sizes, family="categorical").value
    result = fs.effective_dimension(net, X, n=sizes, family="categorical", max_rank=rank)
    least, most = np.array(list(limits.values())).T
    assert result.kind == "bounds"
    assert (least * exact <= result.lower).all()
    assert (result.lower <= exact * (1 + 1e-9)).all()
    assert (exact <= result.upper).all()
    assert (result.upper <= most * exact).all()
