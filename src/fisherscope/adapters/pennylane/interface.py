"""Circuits with no translation, differentiated through PennyLane's own torch interface."""

import itertools
import math
from abc import abstractmethod
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fisherscope.adapters.pennylane.arguments import Call
from fisherscope.adapters.pennylane.transforms import is_noisy
from fisherscope.circuits.circuit import AMPLITUDE_BYTES
from fisherscope.circuits.translation import trial_weights
from fisherscope.core.errors import FisherscopeError, InputError, UnsupportedError
from fisherscope.execution.memory import require_memory
from fisherscope.models.rows import RowModel

_SLOWEST = 3
_STEP = 1e-4


class Interface(RowModel):
    """Some values of a QNode, differentiated through `default.qubit` or `default.mixed`.

    Args:
        call: The QNode and its arguments.
        tape: The circuit at some weights and input.
        inputs: Typical inputs, shape (inputs, width).
        theta: The current weights, if there are any.
    """

    engine = "circuit, PennyLane's torch interface"

    def __init__(self, call: Call, tape: Any, inputs: Tensor | None, theta: Tensor | None) -> None:
        self._call, self.d, self.theta = call, call.d, theta
        self.warnings, self.names = [], call.names
        everywhere = any(not process.wires for process in tape.measurements)
        self._wires = list(tape.wires + ((call.qnode.device.wires or []) if everywhere else []))
        self._mixed = call.qnode.device.name == "default.mixed" or is_noisy([tape])
        # Deferring a mid-circuit measurement can take a wire of its own.
        qubits = len(self._wires) + sum("MidMeasure" in one.name for one in tape.operations)
        state = AMPLITUDE_BYTES * 2 ** min(qubits * (1 + self._mixed), 1000)
        job = f"Simulating {qubits} {'noisy ' * self._mixed}qubits through PennyLane"
        depth = 3 * (len(tape.operations) + self.d)
        require_memory(state * depth, job=job, remedy="Use fewer qubits.")

        self.rows_per_input, sweeps = self._declare(tape, _first(inputs))
        self.bytes_per_pair = state * (depth * max(1, len(tape.measurements)) + 6 * sweeps)
        require_memory(self.bytes_per_pair, job=job, remedy="Use fewer qubits, or measure fewer.")
        self.noise = 4 * torch.finfo(torch.float64).eps * math.sqrt(depth)
        self._route = self._fastest_route(_first(inputs))

    @abstractmethod
    def _declare(self, tape: Any, x: Tensor) -> tuple[int, int]:
        """Settle what the values are. Return the rows, and the derivative passes, of one input."""

    @abstractmethod
    def _values(self, theta: Tensor, x: Any) -> Tensor:
        """Return the values at one vector of weights and one input, as a real vector."""

    def _jacobian(self, theta: Tensor, x: Any) -> tuple[Tensor, Tensor]:
        values, pull = torch.func.vjp(partial(self._values, x=x), theta)[:2]
        if len(values) <= 2 * self.d:
            return torch.vmap(pull)(torch.eye(len(values), dtype=values.dtype))[0], values
        # With many values, such as a state's, the backward pass is itself run backward.
        push = torch.func.vjp(pull, torch.zeros_like(values))[1]
        return torch.vmap(push)((torch.eye(self.d, dtype=values.dtype),))[0].T, values

    def _all_at_once(self, thetas: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return torch.vmap(torch.vmap(self._jacobian, (None, 0)), (0, None))(thetas, inputs)

    def _input_by_input(self, thetas: Tensor, inputs: Any) -> tuple[Tensor, Tensor]:
        ones = [partial(self._jacobian, x=x) for x in inputs]
        gradients, values = zip(*[torch.vmap(one)(thetas) for one in ones], strict=True)
        return torch.stack(gradients, dim=1), torch.stack(values, dim=1)

    def _array_by_array(self, thetas: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        # Templates that validate an input read it with NumPy, which no tensor allows under vmap.
        return self._input_by_input(thetas, inputs.numpy())

    def _pair_by_pair(self, thetas: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        gradients, values = [], []
        for theta, x in itertools.product(thetas, inputs):
            leaf = theta.clone().requires_grad_()
            live = self._values(leaf, x)
            gradients.append(_plain_jacobian(live, leaf))
            values.append(live.detach())
        pairs = len(thetas), len(inputs)
        return torch.stack(gradients).unflatten(0, pairs), torch.stack(values).unflatten(0, pairs)

    def _derivatives(self, thetas: Tensor, inputs: Tensor, route: int) -> tuple[Tensor, Tensor]:
        """Return derivatives (draws, inputs, values, d) and values, by one of four routes."""
        routes = self._all_at_once, self._input_by_input, self._array_by_array, self._pair_by_pair
        try:
            with torch.inference_mode(False), torch.enable_grad():
                return routes[route](thetas.detach().clone(), inputs.clone())
        except FisherscopeError:
            raise
        except Exception as error:
            raise UnsupportedError(
                f"The QNode cannot be translated, and fails in PennyLane's torch interface too "
                f"({type(error).__name__}: {error}). Write its arithmetic with qml.math or torch, "
                "and use qubit operations that support backpropagation."
            ) from error

    def _fastest_route(self, x: Tensor) -> int:
        """Check the derivatives at one point, and return the first route that reproduces them."""
        trial = next(trial_weights(self.d, None))
        direction = trial.flip(0)
        steps = torch.tensor([0, _STEP, -_STEP], dtype=torch.float64)
        thetas = trial + steps[:, None] * direction
        gradients, values = self._derivatives(thetas, x, _SLOWEST)
        slope = gradients[0] @ direction
        gap = (slope - (values[1] - values[2]) / (2 * _STEP)).abs().max()
        # Single-precision arithmetic in the QNode alone leaves a gap of some 1e-4.
        if gap > 1e-3 * values.abs().max().clamp(min=1) + 1e-2 * slope.abs().max():
            raise UnsupportedError(
                "PennyLane's derivatives of this QNode differ from its finite differences, so it "
                "is random, or turns weights into plain numbers, as float() and math.sin do. "
                "Write its arithmetic with qml.math or torch."
            )
        for route in range(_SLOWEST):
            with suppress(FisherscopeError):
                found = self._derivatives(thetas, x.expand(2, -1), route)[0]
                if torch.allclose(found, gradients, rtol=1e-10, atol=1e-12):
                    return route
        return _SLOWEST

    def _differentiated(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        inputs = _first(None) if inputs is None else inputs
        try:
            gradients, values = self._derivatives(thetas, inputs, self._route)
        except UnsupportedError:
            # Another input can take a branch that does not batch.
            gradients, values = self._derivatives(thetas, inputs, _SLOWEST)
        if not (gradients.isfinite().all() and values.isfinite().all()):
            raise InputError(
                "The QNode's outputs or their derivatives are not finite at some of these "
                "weights and inputs. Keep them where its formulas are defined."
            )
        return values, gradients


def _first(inputs: Tensor | None) -> Tensor:
    return torch.zeros(1, 0, dtype=torch.float64) if inputs is None else inputs[:1]


def _plain_jacobian(values: Tensor, theta: Tensor) -> Tensor:
    """Return ∂values/∂θ by a plain backward pass a row, or a column if those are far fewer."""

    def rows(of: Tensor, by: Tensor) -> Tensor:
        if not of.requires_grad:
            return of.new_zeros(len(of), len(by))
        grad = partial(torch.autograd.grad, retain_graph=True, materialize_grads=True)
        return torch.stack([grad(one, by)[0] for one in of])

    if len(values) <= 2 * len(theta) or not values.requires_grad:
        return rows(values, theta)
    seed = torch.zeros_like(values, requires_grad=True)
    pulled = torch.autograd.grad(values, theta, seed, create_graph=True, materialize_grads=True)
    return rows(pulled[0], seed).T
