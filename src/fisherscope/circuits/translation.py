"""A translated circuit's model, and its check against the framework's own simulator."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.circuits.circuit import Channel, Circuit, require_states
from fisherscope.circuits.constants import multiply
from fisherscope.circuits.means import CircuitMeans
from fisherscope.circuits.model import CircuitModel
from fisherscope.circuits.noise import NoisyMeans, NoisyModel, vectorised
from fisherscope.circuits.simulation import Simulation
from fisherscope.circuits.states import MixedState, PureState
from fisherscope.core.errors import InputError
from fisherscope.core.seeds import GENERIC_WEIGHTS, generator
from fisherscope.families import Family, Gaussian
from fisherscope.families.names import QUANTUM, as_family

_TOLERANCE = 1e-8
# Up to this size a framework's simulator spends most of its time outside the arithmetic.
SMALL_QUBITS = 10


def circuit_family(family: Any) -> Family:
    """Return the family that `family=` asks of a circuit."""
    found = as_family("probabilities" if family is None else family)
    if not (found.name == "probabilities" or found is QUANTUM or isinstance(found, Gaussian)):
        raise InputError(
            f"family={found.name!r} does not fit this model. Leave family= out for the outcomes' "
            'probabilities, or pass "gaussian" or "quantum". To read a quantum layer\'s outputs in '
            "any other way, put it in a torch.nn.Sequential."
        )
    return found


def circuit_model(
    circuit: Circuit,
    inputs: Tensor | None,
    theta: Tensor | None,
    names: Sequence[str],
    family: Family,
    width: int = 0,
) -> Simulation:
    """Return the model of a circuit whose measurements were translated for this family."""
    if noisy := any(isinstance(gate, Channel) for gate in circuit.gates):
        require_states(2 * circuit.qubits, noisy=True)
        circuit = vectorised(circuit)
    if isinstance(family, Gaussian):
        return (NoisyMeans if noisy else CircuitMeans)(circuit, inputs, theta, names, family, width)
    if family is QUANTUM:
        return (MixedState if noisy else PureState)(circuit, inputs, theta, names)
    return (NoisyModel if noisy else CircuitModel)(circuit, inputs, theta, names)


def trial_weights(d: int, theta: Tensor | None) -> Iterator[Tensor]:
    """Yield generic weights, from several ranges in case some lie outside a formula's domain."""
    offsets = torch.from_numpy(generator(GENERIC_WEIGHTS).uniform(0.1, 0.9, d))
    yield offsets
    if theta is not None:
        yield theta
    yield from (offsets / 20, -offsets, offsets + 1, offsets + 10, offsets + 1000)


def trial_input(inputs: Tensor | None) -> Tensor | None:
    """Return the most telling input: zeros hide a wrong gate, and huge angles round badly."""
    if inputs is None:
        return None
    sizes = inputs.abs()
    return inputs[int(((sizes > 1e-3) & (sizes < 1e2)).sum(dim=1).argmax())]


def evolved(gates: Iterable[tuple[np.ndarray, Iterable[Any]]], qubits: int) -> np.ndarray:
    """Return |0…0⟩ after a framework's own matrices, each with its wires."""
    state = np.eye(1, 2**qubits, dtype=complex)[0]
    for matrix, wires in gates:
        multiply(state, matrix, tuple(wires))
    return state


def same_state(
    model: Simulation,
    inputs: Tensor | None,
    reference: Callable[[Tensor, Tensor | None], np.ndarray],
) -> bool:
    """Whether the model's state vector is `reference(theta, one input)`, up to a phase."""
    one = trial_input(inputs)
    for theta in trial_weights(model.d, model.theta):
        try:
            ours = model.states(theta[None], None if one is None else one[None]).numpy().ravel()
        except InputError as error:
            undefined = error
            continue
        theirs = np.asarray(reference(theta, one)).ravel()
        phase = np.exp(1j * np.angle(np.vdot(ours, theirs)))
        return bool(np.linalg.norm(ours * phase - theirs) < _TOLERANCE)
    raise undefined
