"""Derivatives of the final state ψ: backward from covectors, or forward along the weights.

States have shape (2^qubits, vectors, draws, inputs), with 1 for an axis that has not yet mattered.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from fisherscope.circuits.constants import Constant
from fisherscope.circuits.phases import Phases
from fisherscope.circuits.program import Program, run


def adjoint_sweep(
    program: Program,
    start: Tensor,
    thetas: Tensor,
    inputs: Tensor,
    covectors: Callable[[Tensor], Tensor],
    *,
    store: bool,
) -> Tensor:
    """Return Re(μ·∂ψ/∂θ), shape (d, vectors, draws, inputs), for each μ in `covectors(ψ)`.

    With `store` the states of the forward pass are kept. Without, they are found again by undoing
    each step, which takes longer, but no more memory for a deep circuit than for a shallow one.
    """
    shape = (len(start), 1, len(thetas), len(inputs))
    # One allocation: the system would take back many small ones, and fault them in again.
    slots = start.new_empty(store * len(program.layers), *shape)
    kept_states = dict(zip(program.layers, slots, strict=False))
    factors = program.factors(thetas, inputs)
    factors = cache(factors) if store else factors
    states = start.expand(shape)
    for step in program.body:
        if isinstance(step, Constant):
            states = step.apply(states)
        else:
            states = torch.mul(states, factors(step), out=kept_states.get(step))

    duals = covectors(states)
    result = thetas.new_zeros(program.d, *duals.shape[1:])
    if not store:
        # The conjugate of a state runs backward through the same transposes as a covector.
        duals = torch.cat([duals, states.conj()], dim=1)
    for step in reversed(program.body):
        if isinstance(step, Constant):
            duals = step.apply(duals, transposed=True)
            continue
        if len(step.weights):
            if store:
                overlaps = _times(kept_states[step], duals)
            else:
                overlaps = duals[:, :-1] * duals[:, -1:].conj()
            parts = torch.view_as_real(overlaps.contiguous()).view(len(overlaps), -1)
            # An angle's derivative multiplies ψ by -i·rates, which picks the imaginary part.
            by_angle = step.table.times(parts).view(-1, *result.shape[1:], 2)[..., 1]
            result.index_add_(0, step.weights, step.chained(by_angle, thetas, inputs))
            if step is program.layers[0]:
                break
        duals = duals.mul_(factors(step))
    return result


def _times(spent: Tensor, factor: Tensor) -> Tensor:
    """Return the product, in the memory of `spent` if it fits."""
    return spent.mul_(factor) if spent.shape == factor.shape else spent * factor


def tangent_sweep(
    program: Program, start: Tensor, thetas: Tensor, inputs: Tensor
) -> tuple[Tensor, Tensor]:
    """Return ψ followed by its derivatives on axis 1, and the weight that each derivative is for.

    A weight's tangent is carried only from its first gate on.
    """
    size = len(start)
    # Fewer basis states than inputs: find the unitary's derivatives, and apply them at the end.
    by_basis = not program.reuploads and 2 * size < len(inputs)
    states = torch.eye(size, dtype=start.dtype)[:, None, None] if by_basis else start
    place: dict[int, int] = {}
    factors = program.factors(thetas, inputs)
    for step in program.body:
        states = run([step], states, factors)
        if isinstance(step, Phases) and len(step.weights):
            slots = [place.setdefault(weight, len(place) + 1) for weight in step.weights.tolist()]
            added = _new_tangents(step, states[:, :1], step.slopes(thetas, inputs))
            if slots == list(range(states.shape[1], len(place) + 1)):
                states = torch.cat([states, added], dim=1)
            else:
                states = pad(states, (0, 0, 0, 0, 0, len(place) + 1 - states.shape[1]))
                states.index_add_(1, torch.tensor(slots), added)
    if by_basis:
        states = states @ start[:, 0, 0]
    weights = torch.tensor(list(place), dtype=torch.int64)
    return states.expand(-1, -1, len(thetas), len(inputs)), weights


def directional_sweep(
    program: Program, start: Tensor, thetas: Tensor, inputs: Tensor, direction: Tensor
) -> Tensor:
    """Return the derivative of ψ along one `direction` (d,), shape (2^qubits, 1, draws, inputs)."""
    states = torch.cat([start, torch.zeros_like(start)], dim=1)
    factors = program.factors(thetas, inputs)
    for step in program.body:
        states = run([step], states, factors)
        if isinstance(step, Phases) and len(step.weights):
            links = step.slopes(thetas, inputs) * direction[step.weights, None, None]
            speeds = links.new_zeros(step.size, *links.shape[1:]).index_add_(0, step.gates, links)
            turns = step.table.transposed_times(speeds.flatten(1)).view(-1, *speeds.shape[1:])
            states[:, 1] -= 1j * turns * states[:, 0]
    return states[:, 1:].expand(-1, -1, len(thetas), len(inputs))


def _new_tangents(step: Phases, states: Tensor, slopes: Tensor) -> Tensor:
    """Return what each link of a layer adds to its weight's tangent."""
    rates = torch.cat(list(step.table.pieces()))[step.gates].T
    return states * (-1j * rates[:, :, None, None] * slopes).contiguous()
