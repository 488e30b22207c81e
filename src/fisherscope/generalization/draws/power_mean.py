"""The δ-average of a set of densities, which is in general of no named family."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fisherscope.divergences.laws import ScalarLaw
from fisherscope.generalization.draws.weights import Weights
from fisherscope.numerics.powers import log_power_mean


@dataclass(frozen=True, eq=False)
class PowerMean(ScalarLaw):
    """The density ⟨p^δ⟩^(1/δ) / exp(log_mass). The members' batch is (*inputs, draws)."""

    members: ScalarLaw
    weights: Weights
    delta: float
    log_mass: Tensor
    name = "δ-average"

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.members.discrete

    @property
    def depth(self) -> int:
        return len(self.weights.values)

    def mapped(self, change: Callable[[Tensor, int], Tensor]) -> Self:
        members = self.members.mapped(lambda tensor, axes: change(tensor, axes + 1))
        return dataclasses.replace(self, members=members, log_mass=change(self.log_mass, 0))

    def tensors(self) -> list[tuple[Tensor, int]]:
        return [
            *((tensor, axes + 1) for tensor, axes in self.members.tensors()),
            (self.log_mass, 0),
        ]

    def to(self, device: torch.device) -> Self:
        weights = Weights(self.weights.values.to(device), self.weights.chains)
        return dataclasses.replace(super().to(device), weights=weights)

    def shifted(self, origin: Tensor) -> Self:
        return dataclasses.replace(self, members=self.members.shifted(origin[..., None]))

    def member_logs(self, y: Tensor) -> Tensor:
        """Return each member's log density, on a new first axis."""
        rank = max(y.ndim, self.log_mass.ndim) + 1
        members = self.members.mapped(
            lambda t, axes: t[(None,) * (rank - t.ndim)].movedim(-1, 0).contiguous()
        )
        return members.log_prob(y)

    def log_average(self, member_logs: Tensor) -> Tensor:
        """Return log ⟨p^δ⟩^(1/δ), given `member_logs`."""
        return log_power_mean(member_logs, self.weights.values, self.delta)

    def log_prob(self, y: Tensor) -> Tensor:
        return self.log_average(self.member_logs(y)) - self.log_mass

    def bumps(self) -> tuple[Tensor, Tensor]:
        centres, widths = self.members.bumps()
        return centres[..., 0], widths[..., 0]

    def moments(self) -> tuple[Tensor, Tensor] | None:
        known = self.members.moments()
        if self.delta != 1 or known is None:
            return None
        means, variances = torch.broadcast_tensors(*known)
        mean = means @ self.weights.values
        return mean, (variances + (means - mean[..., None]) ** 2) @ self.weights.values
