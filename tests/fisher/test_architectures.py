import warnings

import pytest
import torch

from fisherscope.api.prepare import prepare
from tests.fisher.architectures import ARCHITECTURES
from tests.fisher.oracle import assert_both_sides, assert_matrix, normal, oracle, seeded

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def state_of(model, X):
    tensors = [*model.parameters(), *model.buffers(), *(X if type(X) is tuple else [X])]
    flags = [(id(t), t.requires_grad, t.grad, t.dtype, t.tolist()) for t in tensors]
    modules = [(m.training, sorted(vars(m)), len(m._forward_hooks)) for m in model.modules()]
    return flags, modules, torch.get_rng_state().tolist(), list(warnings.filters)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_matches_the_oracle_and_leaves_everything_as_found(name):
    build, X, routes = ARCHITECTURES[name]
    model = seeded(build).double()
    expected = oracle(model, X, "categorical")
    before = state_of(model, X)
    taken = assert_both_sides(model, X, "categorical", expected)
    assert taken == routes or routes is None
    assert state_of(model, X) == before


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_float32_matches_the_oracle(name):
    build, X, _ = ARCHITECTURES[name]
    model = seeded(build)
    found = prepare(model, X, family="categorical").fisher_matrices()[0]
    assert_matrix(found, oracle(model, X, "categorical"), 2e-5)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_draws_match_the_oracle_at_each_draw(name):
    build, X, _ = ARCHITECTURES[name]
    model = seeded(build).double()
    engine = prepare(model, X, family="categorical")
    thetas = engine.current() + 0.2 * normal(3, engine.d)
    found = engine.fisher_matrices(thetas)
    moved = seeded(build).double()
    trainable = [p for p in moved.parameters() if p.requires_grad]
    torch.nn.utils.vector_to_parameters(thetas[2], trainable)
    assert_matrix(found[2], oracle(moved, X, "categorical"), 1e-10)
