"""A curve in JAX, against the closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fisherscope as fs
from tests.models.curves.cases import T, decay_jacobian, information


def decay(t, a, k):
    return a * jnp.exp(-k * t)


@pytest.mark.parametrize(
    ("f", "route"),
    [
        (decay, "JAX derivatives"),
        (jax.jit(decay), "JAX derivatives"),
        (lambda t, a, k: decay(t, a, k) if k > 0 else t, "finite differences"),
        (lambda t, a, k: decay(t, a, jax.lax.stop_gradient(k)), "finite differences"),
    ],
)
def test_it_runs_in_float64_with_its_own_derivatives_where_they_are_right(f, route):
    model, slopes = fs.CurveModel(f, [2, 0.3]), decay_jacobian(T, 2, 0.3)
    np.testing.assert_allclose(information(model, T), slopes.T @ slopes, rtol=1e-11)
    result = fs.effective_dimension(model, T, n=100)
    assert (result.kind, route in result.engine) == ("exact", True)
    assert jnp.ones(1).dtype == jnp.float32
