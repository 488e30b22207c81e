"""What each family needs of a QNode with no translation: probabilities, means or the state."""

from typing import Any, NoReturn

import pennylane as qml
import torch
from torch import Tensor

from fisherscope.adapters.pennylane.arguments import Call
from fisherscope.adapters.pennylane.gates import measurement
from fisherscope.adapters.pennylane.interface import Interface
from fisherscope.adapters.pennylane.transforms import exact_outputs, is_noisy
from fisherscope.circuits import states
from fisherscope.circuits.circuit import require_outcomes
from fisherscope.circuits.noise import LEAST_PROBABILITY, OutcomeModel
from fisherscope.circuits.readout import VANISHING
from fisherscope.circuits.translation import trial_weights
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families import Gaussian
from fisherscope.families.names import QUANTUM

_BACKPROPAGATION = {"diff_method": "backprop", "interface": "torch"}
_BATCH_OF_ANGLES = (
    "One input gives the QNode a batch of angles. Check the width of X and the shape of the "
    "weights: the QNode is called with one row of X at a time."
)


class InterfaceModel(Interface, OutcomeModel):
    """The probabilities of the declared measurements' outcomes."""

    def _declare(self, tape: Any, x: Tensor) -> tuple[int, int]:
        self._declared = tape.measurements
        wire_of = {label: wire for wire, label in enumerate(self._wires)}
        self._measurements = [measurement(process, wire_of) for process in tape.measurements]
        self.sizes = [one.outcomes for one in self._measurements]
        self.least = LEAST_PROBABILITY if self._mixed else VANISHING**2
        rows = require_outcomes(self._measurements)
        return rows, rows

    def _values(self, theta: Tensor, x: Any) -> Tensor:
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
        results = qml.execute(experiments, device, **_BACKPROPAGATION)
        parts = []
        for one, result in zip(self._measurements, results, strict=True):
            readings = torch.as_tensor(result, dtype=torch.float64).squeeze(0)
            if readings.ndim != 1:
                raise InputError(_BATCH_OF_ANGLES)
            labels = torch.from_numpy(one.labels).expand(len(readings))
            parts.append(readings.new_zeros(one.outcomes).index_add(0, labels, readings))
        return torch.cat(parts)

    def _labels(self, wires: tuple[int, ...]) -> list[Any]:
        return [self._wires[wire] for wire in wires]


class InterfaceMeans(Interface):
    """All that the QNode returns, after any post-processing, as the means of Gaussians."""

    def __init__(
        self, call: Call, tape: Any, inputs: Tensor | None, theta: Tensor | None, family: Gaussian
    ) -> None:
        self.family = family
        super().__init__(call, tape, inputs, theta)
        self.noise *= self._scale / family.sd

    def _declare(self, tape: Any, x: Tensor) -> tuple[int, int]:
        kinds = qml.measurements
        for process in tape.measurements:
            if isinstance(process, kinds.StateMP | kinds.SampleMP | kinds.CountsMP):
                raise UnsupportedError(
                    f"The QNode returns {process}, which is no mean. Return qml.expval, or pass "
                    'family="quantum" for the information in its state.'
                )
        if (tape.batch_size or 1) > 1:
            raise InputError(_BATCH_OF_ANGLES)
        values = self._derivatives(next(trial_weights(self.d, None))[None], x, -1)[1]
        # Rounding scales with the observables, whose expectations can be far smaller.
        observed = [one.obs for one in tape.measurements if one.obs is not None]
        sizes = [abs(torch.as_tensor(value)).max() for one in observed for value in one.data]
        self._scale = max(1.0, float(sum(sizes)), float(values.abs().max()))
        return values.shape[-1], values.shape[-1]

    def _values(self, theta: Tensor, x: Any) -> Tensor:
        return exact_outputs(self._call.batch(theta, x), **_BACKPROPAGATION)

    def jacobians(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        values, gradients = self._differentiated(thetas, inputs)
        return values[:, :, None], gradients[:, :, None]


class InterfaceState(Interface):
    """The state. Averaged over the outcomes of mid-circuit measurements, it is a mixed one."""

    family = QUANTUM

    def _declare(self, tape: Any, x: Tensor) -> tuple[int, int]:
        if (tape.batch_size or 1) > 1:
            raise InputError(_BATCH_OF_ANGLES)
        measures = any("MidMeasure" in one.name for one in tape.operations)
        self._density, size = self._mixed or measures, 2 ** len(self._wires)
        return size**2 if self._density else 2 * size - 2, (self.d + 1) * (size if measures else 1)

    def _values(self, theta: Tensor, x: Any) -> Tensor:
        # A wire that is used again is copied as it is measured, and so loses its coherence.
        idle = [qml.Identity(wire) for wire in self._wires]
        tape = qml.tape.QuantumScript([*filter(_acts, self._call.tape(theta, x).operations), *idle])
        measures = any("MidMeasure" in one.name for one in tape.operations)
        if len(tape.wires) > len(idle) or (not self._density and (measures or is_noisy([tape]))):
            raise UnsupportedError(
                "The QNode's wires, or whether it is noisy, depend on its weights or inputs. "
                "Use the same ones in every branch."
            )
        operations = (qml.defer_measurements(tape)[0][0] if measures else tape).operations
        reading = qml.density_matrix(self._wires) if self._density else qml.state()
        name, wires = (
            "default.mixed" if self._mixed else "default.qubit",
            None if measures else self._wires,
        )
        script = qml.tape.QuantumScript(operations, [reading])
        (state,) = qml.execute([script], qml.device(name, wires=wires, seed=0), **_BACKPROPAGATION)
        return torch.view_as_real(torch.as_tensor(state).to(torch.complex128)).flatten()

    def jacobians(self, thetas: Tensor, inputs: Tensor | None) -> NoReturn:
        QUANTUM.refuse_outputs()

    def _states(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        values, slopes = self._differentiated(thetas, inputs)
        state, tangents = (torch.complex(t[:, :, ::2], t[:, :, 1::2]) for t in (values, slopes))
        if not self._density:
            return state, tangents
        shape = (2 ** len(self._wires),) * 2
        return state.unflatten(2, shape), tangents.mT.unflatten(3, shape)

    def rows(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        if not self._density:
            return states.pure_rows(*self._states(thetas, inputs))

        def nearby(step: float) -> Tensor:
            return self._states(thetas + step * next(trial_weights(self.d, None)), inputs)[0]

        rows, jumps = states.mixed_rows(*self._states(thetas, inputs), self.noise, nearby)
        if jumps and states.RANK_CHANGES not in self.warnings:
            self.warnings.append(states.RANK_CHANGES)
        return rows


def _acts(operation: Any) -> bool:
    """False for a channel that is off, to whose probabilities PennyLane would add 1e-14."""
    zeros = [isinstance(value, int | float) and value == 0 for value in operation.data]
    return not (isinstance(operation, qml.operation.Channel) and zeros and all(zeros))
