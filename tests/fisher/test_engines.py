"""Every route against the oracle, for every family."""

import cloudpickle
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import fisherscope as fs
from fisherscope.api.prepare import prepare
from fisherscope.families.names import FAMILIES
from fisherscope.fisher.blocks import base, outer
from fisherscope.fisher.exact import fisher_side, gram_side, many_draws
from fisherscope.fisher.sources.autograd import plan
from fisherscope.numerics import symmetric
from tests.fisher.architectures import ARCHITECTURES
from tests.fisher.oracle import (
    assert_both_sides,
    dimension,
    mlp,
    normal,
    oracle,
    seeded,
)


def net_for(family):
    net = mlp(3, 9, 8, 4)
    return net.append(nn.Softmax(-1)) if family == "probabilities" else net


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("route", ["layer-wise", "vmap", "loop", "columns"])
@pytest.mark.parametrize(("count", "side"), [(6, "Gram"), (60, "Fisher")])
def test_every_route_gives_the_oracles_spectrum(family, route, count, side):
    net, X = net_for(family), normal(count, 3)
    exact = torch.linalg.eigvalsh(oracle(net, X, family)).flip(0).numpy()
    for dtype, tolerance in ((torch.float64, 1e-12), (torch.float32, 1e-5)):
        engine = prepare(net.to(dtype), X, family=family)
        engine.source._routes[:] = [route] * 6
        spectra = engine.spectra()
        assert spectra.engine == f"{route}, {side} side"
        assert np.abs(spectra.eigenvalues[0] - exact[: engine.side]).max() < tolerance * exact[0]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("count", [6, 60])
@pytest.mark.parametrize("route", ["layer-wise", "vmap"])
def test_batched_draws_give_the_oracles_dimension(family, count, route):
    net, X = net_for(family), normal(count, 3)
    theta = nn.utils.parameters_to_vector(net.parameters()).detach()

    def flat(theta, x):
        named = dict(net.named_parameters())
        parts = theta.split([p.numel() for p in named.values()])
        values = {k: v.view_as(p) for (k, p), v in zip(named.items(), parts, strict=True)}
        return torch.func.functional_call(net, values, x)

    model = net if route == "layer-wise" else fs.FunctionModel(flat, theta / 2)
    result = fs.effective_dimension(
        model, X, n=1e4, family=family, domain=fs.Draws(theta.repeat(2, 1))
    )
    assert result.engine.startswith(f"batched draws ({route})")
    assert result.value == pytest.approx(dimension(oracle(net, X, family), 1e4), rel=1e-9)


@pytest.mark.parametrize(
    "name", ["dropout_and_batch_norm_in_training_mode", "weight_used_outside_its_layer"]
)
def test_matrices_pass_true_gradients_to_the_draws(name):
    build, X, _ = ARCHITECTURES[name]
    engine = prepare(seeded(build).double(), X, family="categorical")
    thetas, direction = engine.current()[None].requires_grad_(), normal(1, engine.d)

    def log_det(thetas):
        return torch.logdet(torch.eye(engine.side) + 50 * engine.matrices(thetas)[0])

    assert engine.differentiable
    slope = (torch.autograd.grad(log_det(thetas), thetas)[0] * direction).sum()
    ahead, behind = (log_det(thetas.detach() + step * direction) for step in (1e-6, -1e-6))
    assert float(slope) == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-6)


@given(
    name=st.sampled_from(sorted(ARCHITECTURES)),
    tile=st.sampled_from([16, 300]),
    piece=st.integers(1, 4),
    rows=st.integers(1, 3),
    write_cost=st.sampled_from([-1000, 0, 10**6]),
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_no_way_of_cutting_up_the_work_changes_the_matrix(name, tile, piece, rows, write_cost):
    build, X, _ = ARCHITECTURES[name]
    model = seeded(build).double()
    with pytest.MonkeyPatch.context() as patch:
        if "more" not in name:
            for module in (base, outer, fisher_side, gram_side):
                patch.setattr(module, "TILE_ENTRIES", tile)
            patch.setattr(plan, "_PIECE_ROWS", rows)
        patch.setattr(plan, "_PIECE_INPUTS", piece)
        patch.setattr(gram_side, "_GROUP_BYTES", 1000)
        patch.setattr(gram_side, "WRITE_COST", write_cost)
        patch.setattr(fisher_side, "WRITE_COST", write_cost)
        assert_both_sides(model, X, "categorical", oracle(model, X, "categorical"))


@pytest.mark.parametrize("count", [8, 70])
def test_each_layer_has_the_spectrum_of_its_diagonal_block(count):
    net, X = mlp(5, 6, 2, 3), normal(count, 5)
    fisher = oracle(net, X, "categorical")
    layers = prepare(net, X, family="categorical").spectra(layers=True).layers
    assert [(layer.name, layer.d) for layer in layers] == [("0", 36), ("2", 14), ("4", 9)]
    for layer, start in zip(layers, (0, 36, 50), strict=True):
        exact = torch.linalg.eigvalsh(
            fisher[start : start + layer.d, start : start + layer.d]
        ).flip(0)
        found = layer.spectra.eigenvalues[0]
        np.testing.assert_allclose(found, exact[: len(found)], atol=1e-13)
        assert layer.spectra.traces[0] == pytest.approx(float(exact.sum()))


def test_an_engine_survives_pickling_and_knows_its_ingredients():
    def engine(seed=0, shift=0.0, family="categorical", activation=nn.Tanh):
        return prepare(
            mlp(3, 4, 3, seed=seed, activation=activation), normal(9, 3) + shift, family=family
        )

    original, thetas = engine(), normal(2, 31)
    expected = original.matrices(thetas)
    copy = cloudpickle.loads(cloudpickle.dumps(original))
    assert torch.equal(copy.matrices(thetas), expected)
    assert copy.fingerprint() == original.fingerprint() == engine().fingerprint()
    others = [
        engine(seed=1),
        engine(shift=1e-9),
        engine(family="poisson"),
        engine(activation=nn.ELU),
    ]
    assert original.fingerprint() not in {other.fingerprint() for other in others}


@pytest.mark.parametrize("name", ["convolutions", "weight_used_outside_its_layer"])
def test_threads_share_the_draws_and_are_left_as_found(name, monkeypatch):
    build, X, _ = ARCHITECTURES[name]
    engine = prepare(seeded(build).double(), X, family="categorical")
    thetas = engine.current() + 0.1 * normal(9, engine.d)
    expected, threads = engine.matrices(thetas), torch.get_num_threads()
    monkeypatch.setitem(many_draws._CHUNK_BYTES, "cpu", 1)
    torch.set_num_threads(3)
    try:
        torch.testing.assert_close(engine.matrices(thetas), expected)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)


def test_output_jacobians_are_those_of_the_outputs():
    net, X = mlp(3, 4), normal(5, 3)
    ((outputs, jacobian),) = prepare(net, X, family="categorical").source.output_jacobians()
    torch.testing.assert_close(outputs, net(X).detach())
    torch.testing.assert_close(jacobian @ nn.utils.parameters_to_vector(net.parameters()), outputs)


@pytest.mark.parametrize("frugal", [False, True])
def test_zero_rows_are_packed_away_before_a_large_decomposition(frugal, monkeypatch):
    monkeypatch.setattr(symmetric, "_COPY_BYTES", 0)
    planted = torch.rand(900, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    planted[::7] = 0
    mirror = normal(900) * (planted > 0)
    reflection = torch.eye(900) - 2 * mirror[:, None] * mirror / (mirror @ mirror)
    found = symmetric.descending_eigenvalues(
        ((reflection * planted) @ reflection).tril(), frugal=frugal
    )
    torch.testing.assert_close(found, planted.sort(descending=True)[0], atol=1e-13, rtol=0)


def test_few_rows_of_long_sequences_give_the_gram_matrix_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(gram_side, "TILE_ENTRIES", 2**9)
    net, sequences = mlp(12, 20, 1), normal(3, 9, 12)
    net.register_forward_hook(lambda _, __, outputs: outputs.mean(dim=1))
    expected = torch.linalg.eigvalsh(oracle(net, sequences, "gaussian"))[-3:].flip(0)
    found = torch.get_num_threads()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            spectra = prepare(net, sequences, family="gaussian").spectra()
            torch.testing.assert_close(torch.from_numpy(spectra.eigenvalues[0]), expected)
    finally:
        torch.set_num_threads(found)
