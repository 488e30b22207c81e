"""A curve written in JAX: run in float64, compiled, and differentiated by JAX where it can be."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np

from fisherscope.core.errors import InputError
from fisherscope.execution.random_state import random_state_kept
from fisherscope.models.curves.calls import Calls, Function, on_a_copy
from fisherscope.models.curves.derivatives import CheckedJacobian


def computes(function: Function, x: Any, theta: np.ndarray) -> bool:
    """Return whether the function's result comes from JAX."""
    # If it fails, the ordinary first call will say why.
    with suppress(Exception), random_state_kept(), np.errstate(all="ignore"):
        result = in_float64(partial(on_a_copy, function), x, theta)
        return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result))
    return False


def in_float64(function: Function, x: Any, theta: Any) -> Any:
    """Call it with 64-bit types, which JAX leaves off by default. The setting is put back."""
    with jax.enable_x64(True):
        return function(x, theta)


def own_derivatives(
    calls: Calls, names: Sequence[str], theta: np.ndarray
) -> CheckedJacobian | None:
    """Compile `calls`, and return JAX's derivatives unless they are missing or wrong.

    A `where` with a NaN in its other branch, or a `stop_gradient`, makes them wrong.
    """
    plain, x = calls.function, calls.x

    def at(parameters: Any) -> Any:
        return jax.numpy.asarray(plain(x, parameters))

    def compiled(function: Any) -> Function:
        fast = jax.jit(function)
        return partial(in_float64, lambda _, parameters: fast(parameters))

    # A Python branch on a parameter cannot be compiled, and a solver may go only backwards.
    with suppress(Exception):
        (function := compiled(at))(x, theta)
        calls.on_all = function
        for mode in (jax.jacfwd, jax.jacrev):
            with suppress(InputError):
                return CheckedJacobian(compiled(mode(at)), calls, names, theta)
    return None
