"""The check of a translated circuit against its own framework's simulator."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from fisherscope.circuits.model import CircuitModel
from fisherscope.core.errors import InputError
from fisherscope.core.seeds import GENERIC_WEIGHTS, generator

_TOLERANCE = 1e-8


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


def same_state(
    model: CircuitModel,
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
