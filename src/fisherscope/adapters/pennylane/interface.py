"""Circuits with no translation, differentiated through PennyLane's own torch interface."""

import itertools
import math
from contextlib import suppress
from functools import partial
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from fisherscope.adapters.pennylane.arguments import Call
from fisherscope.adapters.pennylane.gates import measurement
from fisherscope.circuits.circuit import AMPLITUDE_BYTES, require_outcomes
from fisherscope.circuits.readout import VANISHING, by_experiment, independent_rows
from fisherscope.circuits.verification import trial_weights
from fisherscope.core.errors import FisherscopeError, InputError, UnsupportedError
from fisherscope.execution.memory import require_memory
from fisherscope.families import Probabilities
from fisherscope.models.parameters import ScalarNames
from fisherscope.models.rows import RowModel

# A density matrix holds probabilities, not their roots, to absolute precision.
_LEAST_MIXED_PROBABILITY = 1e-13
_SLOWEST = 3
_STEP = 1e-4
ZERO_PROBABILITY = (
    "An outcome has probability 0 at some of these weights and inputs, and PennyLane's derivatives "
    "do not give the limit there. If the outcome can occur nearby, the Fisher matrix is too small."
)


class InterfaceModel(RowModel):
    """The rows of a QNode, by backpropagation through `default.qubit` or `default.mixed`.

    Args:
        call: The QNode and its arguments.
        tape: The circuit at some weights and input.
        inputs: Typical inputs, shape (inputs, width).
        theta: The current weights, if there are any.
    """

    # PennyLane's objects differ from run to run, so they stay out of fingerprints.
    __slots__ = ("_declared", "names")
    family = Probabilities()
    engine = "circuit, PennyLane's torch interface"

    def __init__(self, call: Call, tape: Any, inputs: Tensor | None, theta: Tensor | None) -> None:
        self._call, self.d, self.theta = call, call.d, theta
        self.warnings, self.names = [], ScalarNames({"weights": (self.d,)})
        self._declared = tape.measurements
        everywhere = any(not process.wires for process in tape.measurements)
        self._wires = list(tape.wires + ((call.qnode.device.wires or []) if everywhere else []))
        self._mixed = call.qnode.device.name == "default.mixed" or any(
            isinstance(operation, qml.operation.Channel) for operation in tape.operations
        )
        # Deferring a mid-circuit measurement can take a wire of its own.
        qubits = len(self._wires) + sum("MidMeasure" in one.name for one in tape.operations)
        state = AMPLITUDE_BYTES * 2 ** min(qubits * (1 + self._mixed), 1000)
        job = f"Simulating {qubits} {'noisy ' * self._mixed}qubits through PennyLane"
        depth = 3 * (len(tape.operations) + self.d)
        require_memory(state * depth, job=job, remedy="Use fewer qubits.")

        wire_of = {label: wire for wire, label in enumerate(self._wires)}
        self._measurements = [measurement(process, wire_of) for process in tape.measurements]
        self.rows_per_input = require_outcomes(self._measurements)
        self.bytes_per_pair = state * (depth * len(self._declared) + 6 * self.rows_per_input)
        require_memory(self.bytes_per_pair, job=job, remedy="Use fewer qubits, or measure fewer.")
        self.noise = 4 * torch.finfo(torch.float64).eps * math.sqrt(depth)
        self._route = self._fastest_route(_first(inputs))

    def _probabilities(self, theta: Tensor, x: Any) -> tuple[Tensor, Tensor]:
        tape = self._call.tape(theta, x)
        same = len(tape.measurements) == len(self._declared) and all(
            qml.equal(now, before, check_interface=False, check_trainability=False, rtol=0, atol=0)
            for now, before in zip(tape.measurements, self._declared, strict=True)
        )
        if not same:
            raise UnsupportedError(
                "What the QNode measures depends on its weights or inputs, so its outcomes are not "
                "fixed. Move that dependence into gates before a constant observable."
            )
        experiments = []
        for one in self._measurements:
            basis = [qml.QubitUnitary(gate.matrix, self._labels(gate.wires)) for gate in one.basis]
            reading = qml.probs(wires=self._labels(one.wires or (0,)))
            experiments.append(qml.tape.QuantumScript([*tape.operations, *basis], [reading]))
        device = qml.device("default.mixed" if self._mixed else "default.qubit", seed=0)
        results = qml.execute(experiments, device, diff_method="backprop", interface="torch")
        parts = []
        for one, result in zip(self._measurements, results, strict=True):
            readings = torch.as_tensor(result, dtype=torch.float64).squeeze(0)
            if readings.ndim != 1:
                raise InputError(
                    "One input gives the QNode a batch of angles. Check the width of X and the "
                    "shape of the weights: the QNode is called with one row of X at a time."
                )
            labels = torch.from_numpy(one.labels).expand(len(readings))
            parts.append(readings.new_zeros(one.outcomes).index_add(0, labels, readings))
        probabilities = torch.cat(parts)
        return probabilities, probabilities.detach()

    def _labels(self, wires: tuple[int, ...]) -> list[Any]:
        return [self._wires[wire] for wire in wires]

    def _all_at_once(self, thetas: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        one = torch.func.jacrev(self._probabilities, has_aux=True)
        return torch.vmap(torch.vmap(one, (None, 0)), (0, None))(thetas, inputs)

    def _input_by_input(self, thetas: Tensor, inputs: Any) -> tuple[Tensor, Tensor]:
        ones = [torch.func.jacrev(partial(self._probabilities, x=x), has_aux=True) for x in inputs]
        gradients, values = zip(*[torch.vmap(one)(thetas) for one in ones], strict=True)
        return torch.stack(gradients, dim=1), torch.stack(values, dim=1)

    def _array_by_array(self, thetas: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        # Templates that validate an input read it with NumPy, which no tensor allows under vmap.
        return self._input_by_input(thetas, inputs.numpy())

    def _pair_by_pair(self, thetas: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        outcomes = sum(one.outcomes for one in self._measurements)
        gradients = thetas.new_zeros(len(thetas), len(inputs), outcomes, self.d)
        values = thetas.new_zeros(len(thetas), len(inputs), outcomes)
        for draw, row in itertools.product(range(len(thetas)), range(len(inputs))):
            theta = thetas[draw].clone().requires_grad_()
            live, values[draw, row] = self._probabilities(theta, inputs[row])
            for outcome in range(outcomes if live.requires_grad else 0):
                (gradients[draw, row, outcome],) = torch.autograd.grad(
                    live[outcome], theta, retain_graph=True, materialize_grads=True
                )
        return gradients, values

    def _derivatives(self, thetas: Tensor, inputs: Tensor, route: int) -> tuple[Tensor, Tensor]:
        """Return ∂p (draws, inputs, outcomes, d) and p, by one of four routes, fastest first."""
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
        # A fingerprint cannot see inside the QNode, so it knows it by what it computes.
        self._behaviour = gradients[0].round(decimals=8) + 0.0
        slope = gradients[0] @ direction
        gap = (slope - (values[1] - values[2]) / (2 * _STEP)).abs().max()
        # Single-precision arithmetic in the QNode alone leaves a gap of some 1e-4.
        if gap > 1e-3 + 1e-2 * slope.abs().max():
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

    def jacobians(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        inputs = _first(None) if inputs is None else inputs
        try:
            gradients, values = self._derivatives(thetas, inputs, self._route)
        except UnsupportedError:
            # Another input can take a branch that does not batch.
            gradients, values = self._derivatives(thetas, inputs, _SLOWEST)
        if not (gradients.isfinite().all() and values.isfinite().all()):
            raise InputError(
                "The QNode's probabilities or their derivatives are not finite at some of these "
                "weights and inputs. Keep them where its formulas are defined."
            )
        sizes = [one.outcomes for one in self._measurements]
        return by_experiment(values.split(sizes, 2)), by_experiment(gradients.split(sizes, 2))

    def rows(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        tables, gradients = self.jacobians(thetas, inputs)
        parts = []
        for place, one in enumerate(self._measurements):
            values, slopes = (t[:, :, place, : one.outcomes] for t in (tables, gradients))
            vanishing = values < (_LEAST_MIXED_PROBABILITY if self._mixed else VANISHING**2)
            if vanishing.any() and ZERO_PROBABILITY not in self.warnings:
                self.warnings.append(ZERO_PROBABILITY)
            parts.append(independent_rows(values.masked_fill(vanishing, 0).sqrt(), slopes))
        return torch.cat(parts, dim=2)


def _first(inputs: Tensor | None) -> Tensor:
    return torch.zeros(1, 0, dtype=torch.float64) if inputs is None else inputs[:1]
