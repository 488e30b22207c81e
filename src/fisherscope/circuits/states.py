"""The quantum Fisher information of a circuit's state, whatever is then measured.

For a state vector it is 4 Re(⟨∂ψ|∂ψ⟩ - ⟨∂ψ|ψ⟩⟨ψ|∂ψ⟩). For a density matrix it is Re tr(ρ Lᵢ Lⱼ),
where the symmetric logarithmic derivatives solve ∂ρ = (ρL + Lρ)/2.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

import torch
from torch import Tensor

from fisherscope.circuits.circuit import Circuit
from fisherscope.circuits.noise import LEAST_PROBABILITY
from fisherscope.circuits.simulation import Simulation, flat_inputs
from fisherscope.circuits.sweeps import tangent_sweep
from fisherscope.core.errors import FisherscopeError
from fisherscope.families.names import QUANTUM

# An eigenvalue below the first that grows by the second, over a step of the third, is vanishing.
_SMALL, _GROWTH, _NEARBY = 1e-9, 100, 1e-3
RANK_CHANGES = (
    "The density matrix loses rank at some of these weights and inputs, but not nearby. The "
    "quantum Fisher information can jump there: this is its value at the point, not its limit."
)


def pure_rows(states: Tensor, tangents: Tensor) -> Tensor:
    """Return rows (..., 2·size - 2, d) from ψ (..., size) and ∂ψ (..., size, d).

    A Householder reflection takes ψ to the first axis. The other coordinates of ∂ψ are then its
    part orthogonal to ψ, so no inner products are subtracted and null directions stay null.
    """
    normal = states.clone()
    normal[..., 0] += torch.where(states[..., 0] == 0, 1, states[..., 0].sgn())
    along = normal.conj()[..., None, :] @ tangents / (1 + states[..., :1, None].abs())
    orthogonal = torch.addcmul(tangents[..., 1:, :], states[..., 1:, None], along, value=-1)
    return torch.cat([orthogonal.real, orthogonal.imag], dim=-2).mul_(2)


def mixed_rows(
    densities: Tensor, derivatives: Tensor, rounding: float, nearby: Callable[[float], Tensor]
) -> tuple[Tensor, bool]:
    """Return rows (..., size², d) from ρ (..., size, size) and ∂ρ (..., d, size, size).

    In ρ's eigenbasis F = Σ 2 Re(∂ρₖₗ ∂ρₗₖᵀ)/(λₖ + λₗ), over the pairs with λₖ + λₗ > 0. That keeps
    the pairs between the support and the kernel, which hold all of a pure state's information.

    Args:
        densities: ρ.
        derivatives: ∂ρ.
        rounding: The error of an entry of ∂ρ, which a small eigenvalue must not magnify.
        nearby: Gives ρ a step of that length away.

    Returns:
        The rows, and whether an eigenvalue vanishes here alone.
    """
    values, vectors = torch.linalg.eigh(densities)
    turned = vectors.mH[..., None, :, :] @ derivatives @ vectors[..., None, :, :]
    # One part is symmetric and the other antisymmetric, so their products cancel in F.
    entries = turned.real + turned.imag
    sums = (values[..., :, None] + values[..., None, :])[..., None, :, :]
    real = (sums > 2 * LEAST_PROBABILITY) & (entries.abs() > rounding)
    rows = torch.where(real, entries * (2 / sums).sqrt(), 0).flatten(-2).mT
    vanishing = values < _SMALL
    if vanishing.any():
        # The step may leave the weights for which the circuit is defined.
        with suppress(FisherscopeError):
            moved = torch.linalg.eigvalsh(nearby(_NEARBY))
            vanishing &= moved > _GROWTH * values.clamp(min=LEAST_PROBABILITY)
    return rows, bool(vanishing.any())


class PureState(Simulation):
    """The rows of the quantum Fisher matrix of a circuit's state vector."""

    family = QUANTUM

    def __init__(
        self,
        circuit: Circuit,
        inputs: Tensor | None,
        theta: Tensor | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        rows = self._row_count(2**circuit.qubits)
        super().__init__(circuit, inputs, theta, names, rows=rows, adjoint=False)

    @staticmethod
    def _row_count(amplitudes: int) -> int:
        return 2 * amplitudes - 2

    def jacobians(self, thetas: Tensor, inputs: Tensor | None) -> NoReturn:
        QUANTUM.refuse_outputs()

    def rows(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        inputs = flat_inputs(inputs)
        result = thetas.new_zeros(len(thetas), len(inputs), self.rows_per_input, self.d)
        for draws, batch, start in self._tiles(len(thetas), inputs):
            states, weights = tangent_sweep(self._program, start, thetas[draws], inputs[batch])
            result[draws, batch, :, weights] = self._rows(states, thetas[draws], inputs[batch])
        return result

    def _rows(self, states: Tensor, thetas: Tensor, inputs: Tensor) -> Tensor:
        states = states.permute(2, 3, 0, 1).contiguous()
        return pure_rows(states[..., 0], states[..., 1:])


class MixedState(PureState):
    """The same for a density matrix, from a circuit that is `vectorised`."""

    _unitary = False

    @staticmethod
    def _row_count(amplitudes: int) -> int:
        return amplitudes

    def _matrices(self, vectors: Tensor) -> Tensor:
        """Turn (size², vectors, draws, inputs) into (draws, inputs, vectors, size, size)."""
        wires = self.circuit.qubits
        by_wire = vectors.reshape(*(2,) * wires, *vectors.shape[1:])
        order = (wires + 1, wires + 2, wires, *range(0, wires, 2), *range(1, wires, 2))
        moved, size = by_wire.permute(order), math.isqrt(len(vectors))
        return moved.reshape(*moved.shape[:3], size, size)

    def _rows(self, states: Tensor, thetas: Tensor, inputs: Tensor) -> Tensor:
        def nearby(step: float) -> Tensor:
            return self._matrices(self.states(thetas + step * self._direction, inputs))[:, :, 0]

        matrices = self._matrices(states)
        rows, jumps = mixed_rows(matrices[:, :, 0], matrices[:, :, 1:], self.noise, nearby)
        if jumps and RANK_CHANGES not in self.warnings:
            self.warnings.append(RANK_CHANGES)
        return rows
