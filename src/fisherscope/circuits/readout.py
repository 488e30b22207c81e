"""From amplitudes to outcomes, and to the square root of their Fisher matrix.

Outcome k has the projector P, the probability s² = ‖Pψ‖² and the row 2∂s = 2 Re⟨u|∂ψ⟩, with
u = Pψ/s. That divides no small derivative by a small probability, so it holds to rounding however
rare the outcome. The rows obey Σ s·row = 0, and a Householder reflection drops the spare one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fisherscope.circuits.circuit import Measurement, spread
from fisherscope.circuits.constants import Constant

# Below this s, rounding has too large a say in the direction u.
VANISHING = 1e-11


@dataclass(frozen=True)
class Detection:
    """What one experiment sees of some states.

    Attributes:
        roots: The square roots s of the probabilities, shape (outcomes, 1, draws, inputs).
        duals: The conjugates of the outcomes' unit vectors u, summed: their supports are disjoint.
            Shape (2^qubits, 1, draws, inputs).
    """

    roots: Tensor
    duals: Tensor

    @property
    def reflector(self) -> Tensor:
        """How much of the first outcome's row the reflection takes from each of the others."""
        return self.roots[1:] / (1 + self.roots[:1])


class Detector:
    """One experiment, on states of shape (2^qubits, vectors, draws, inputs)."""

    def __init__(self, measurement: Measurement, qubits: int) -> None:
        self.outcomes = measurement.outcomes
        self.basis = Constant(measurement.basis, qubits)
        self._labels = torch.tensor(spread(measurement.labels, measurement.wires, qubits).ravel())

    def _by_outcome(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.outcomes, *values.shape[1:]).index_add_(
            0, self._labels, values
        )

    def read(self, states: Tensor) -> Detection:
        """Read states that are already in the measurement's basis."""
        real, imaginary = states.real, states.imag
        roots = self._by_outcome((real * real).addcmul_(imaginary, imaginary)).sqrt()
        inverses = torch.where(roots > 0, 1 / roots, 0)
        return Detection(roots, states.conj() * inverses.index_select(0, self._labels))

    def limit(self, reading: Detection, velocities: Tensor) -> tuple[Detection, bool]:
        """Give each vanishing outcome the direction u in which `velocities` make it appear.

        Returns:
            The new reading, and whether any such outcome does appear, and so carries information.
        """
        moving = self.read(velocities)
        appears = (reading.roots < VANISHING) & (moving.roots > VANISHING)
        duals = torch.where(appears.index_select(0, self._labels), moving.duals, reading.duals)
        return Detection(reading.roots, duals), bool(appears.any())

    def covectors(self, reading: Detection) -> Tensor:
        """Return the μ whose Re(μ·∂ψ) are the rows, shape (2^qubits, outcomes - 1, ...)."""
        mixing = reading.roots.new_zeros(self.outcomes, *reading.reflector[:, 0].shape)
        mixing[0] = -2 * reading.reflector[:, 0]
        mixing[1:].diagonal().fill_(2)
        return self.basis.apply(
            reading.duals * mixing.index_select(0, self._labels), transposed=True
        )

    def rows(self, reading: Detection, tangents: Tensor) -> Tensor:
        """Return the rows, shape (outcomes - 1, tangents, ...), from tangents in this basis."""
        full = self._by_outcome((2 * reading.duals * tangents).real)
        return torch.addcmul(full[1:], reading.reflector, full[:1], value=-1)


def independent_rows(roots: Tensor, gradients: Tensor) -> Tensor:
    """Return rows (..., outcomes - 1, d) from √p (..., outcomes) and ∂p (..., outcomes, d)."""
    roots = roots[..., None]
    full = torch.where(roots > 0, gradients / roots, 0)
    return full[..., 1:, :] - roots[..., 1:, :] / (1 + roots[..., :1, :]) * full[..., :1, :]


def probability_gradients(roots: Tensor, rows: Tensor) -> Tensor:
    """Return ∂p (..., outcomes, d) from √p (..., outcomes) and rows (..., outcomes - 1, d)."""
    roots = roots[..., None]
    first = -(roots[..., 1:, :] * rows).sum(dim=-2, keepdim=True)
    others = rows + roots[..., 1:, :] / (1 + roots[..., :1, :]) * first
    return roots * torch.cat([first, others], dim=-2)


def by_experiment(tables: Sequence[Tensor]) -> Tensor:
    """Stack shapes (draws, inputs, outcomes, ...) on a third axis, padding outcomes with zeros."""
    stacked = pad_sequence([table.movedim(2, 0) for table in tables], batch_first=True)
    return stacked.movedim((0, 1), (2, 3))
