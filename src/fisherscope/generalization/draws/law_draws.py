"""A posterior given as draws of Gaussian or Poisson distributions."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fisherscope.divergences import integrals
from fisherscope.divergences.closed_forms import closed_form_divergence, has_closed_form
from fisherscope.divergences.laws import NormalLaw, PoissonLaw, ScalarLaw
from fisherscope.divergences.measures import outcome_shares
from fisherscope.divergences.terms import log_shares
from fisherscope.generalization.draws.normal_lattice import lattice_sums
from fisherscope.generalization.draws.weights import Weights
from fisherscope.generalization.posterior import Measure, Posterior
from fisherscope.numerics.powers import log_power_mean, safe_log, scaled_expm1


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
        if known is None:
            return None
        if self.delta != 1:
            sums = lattice_sums(self.members, self.weights, self.delta)
            both = torch.stack([sums.mean, sums.variance])
            both = self.completed(
                both, lambda rest: torch.stack(integrals.integrated_moments(rest))
            )
            return both[0], both[1]
        means, variances = torch.broadcast_tensors(*known)
        mean = means @ self.weights.values
        return mean, (variances + (means - mean[..., None]) ** 2) @ self.weights.values

    def completed(self, values: Tensor, integrate: Callable[[Self], Tensor]) -> Tensor:
        """Return `values` (..., inputs) in the batch's shape, integrating wherever they are NaN."""
        gaps = values.isnan().reshape(-1, values.shape[-1])[0]
        if gaps.all():
            return integrate(self)
        if gaps.any():
            index = gaps.reshape(self.shape).nonzero(as_tuple=True)
            values[..., gaps] = integrate(self.expanded(self.shape).indexed(index))
        return values.reshape((*values.shape[:-1], *self.shape))


class LawDraws(Posterior):
    """Holds members whose batch is (*inputs, draws)."""

    def __init__(self, members: NormalLaw | PoissonLaw, weights: Weights) -> None:
        members = members.expanded(members.shape)
        self.members = members.mapped(lambda tensor, axes: weights.without_idle(tensor, -1))
        self.weights, self.shape = weights, members.shape[:-1]

    def _power_mean(self, delta: float) -> PowerMean:
        zeros = self.weights.values.new_zeros(self.shape)
        return PowerMean(self.members, self.weights, delta, zeros)

    def _average(self, delta: float) -> Measure:
        if delta == 0:
            law = self._geometric_mean()
            return Measure(law, -self._closed_form_errors(law, 0.0) @ self.weights.values)
        mean = self._power_mean(delta)
        log_mass = mean.log_mass
        if delta != 1:
            sums = lattice_sums(self.members, self.weights, delta)
            log_mass = mean.completed(sums.log_mass, integrals.log_mass)
        return Measure(dataclasses.replace(mean, log_mass=log_mass), log_mass)

    def _geometric_mean(self) -> ScalarLaw:
        """An exponential family is 0-flat, so this is a member: average natural parameters."""
        weights, members = self.weights.values, self.members
        if isinstance(members, PoissonLaw):
            return PoissonLaw((safe_log(members.rate) @ weights).exp())
        scale = log_power_mean(members.scale.log().movedim(-1, 0), weights, -2.0).exp()
        precisions = (scale[..., None] / members.scale) ** 2
        return NormalLaw((precisions * members.location) @ weights, scale)

    def _closed_form_errors(self, q: ScalarLaw, delta: float) -> Tensor:
        return closed_form_divergence(self.members, q.mapped(lambda t, _: t[..., None]), delta)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        if delta == 0:
            return -average.log_mass.expm1()

        def log_envelope(y: Tensor, mean: PowerMean) -> Tensor:
            logs = mean.member_logs(y)
            return torch.logaddexp(self._log_mean(logs), mean.log_average(logs))

        def weighted(y: Tensor, log_weights: Tensor, mean: PowerMean) -> Tensor:
            logs = mean.member_logs(y) + log_weights
            return self.weights.mean(outcome_shares(logs, mean.log_average(logs), delta, log=True))

        # The integrand is (⟨p⟩ - p̂)/(1-δ), so nodes that suit those two suit it.
        grids = integrals.grids(log_envelope, self._power_mean(delta))
        return torch.cat([grid.total(weighted) for grid in grids]).reshape(self.shape)

    def _log_mean(self, logs: Tensor) -> Tensor:
        return (logs + self.weights.values.log()[:, None, None]).logsumexp(0)

    @torch.no_grad()
    def _draw_errors(self, q: Measure, delta: float) -> Tensor | None:
        if self.weights.chains is None:
            return None
        assert isinstance(q.law, ScalarLaw)
        if has_closed_form(self.members, q.law):
            errors = self._closed_form_errors(q.law, delta)
        else:
            errors = self._integrated_errors(q.law, delta).reshape(*self.shape, -1)
        # q's mass m adds the same to every draw, apart from this factor.
        errors = errors * ((1 - delta) * q.log_mass).exp()[..., None]
        return self.weights.influences(errors.reshape(-1, errors.shape[-1]).mean(0))

    def _integrated_errors(self, q: ScalarLaw, delta: float) -> Tensor:
        """Return D_δ(p, q) for each input and draw, on nodes that the draws share."""

        def log_envelope(y: Tensor, mean: PowerMean, q: ScalarLaw) -> Tensor:
            logs, log_q = mean.member_logs(y), q.log_prob(y)
            shares = log_shares(mean.log_average(logs), log_q, delta)
            return torch.stack([self._log_mean(logs), log_q, shares]).logsumexp(0)

        parts = []
        for grid in integrals.grids(log_envelope, self._power_mean(delta), q):
            errors = grid.origin.new_zeros(len(grid.origin), len(self.weights.values))
            for owners, y, log_weights, (mean, own) in grid.pieces():
                assert isinstance(mean, PowerMean)
                logs = mean.member_logs(y) + log_weights, own.log_prob(y) + log_weights
                errors.index_add_(0, owners, outcome_shares(*logs, delta, log=True).sum(-1).T)
            parts.append(errors.where(~grid.rule.infinite[:, None], math.inf))
        return torch.cat(parts)

    @torch.no_grad()
    def _estimate_error(self, average: Measure, delta: float) -> Tensor | None:
        if self.weights.chains is None:
            return None
        if delta == 1:
            means = self.members.moments()
            assert means is not None
            return self.weights.standard_error(means[0].expand(self.members.shape).movedim(-1, 0))
        estimate = dataclasses.replace(self._power_mean(delta), log_mass=average.log_mass)
        sums = lattice_sums(self.members, self.weights, delta, with_error=True)
        return estimate.completed(sums.standard_error, self._integrated_error)

    def _integrated_error(self, estimate: PowerMean) -> Tensor:
        """Return the standard error of the estimate's mean."""
        centres, parts, delta = integrals.moments(estimate)[0].flatten(), [], estimate.delta
        for grid in integrals.grids(lambda y, law: law.log_prob(y), estimate):
            centre, centres = centres[: len(grid.origin)] - grid.origin, centres[len(grid.origin) :]
            moves = centre.new_zeros(len(centre), len(self.weights.values))
            for owners, y, log_weights, (mean,) in grid.pieces():
                # The delta method: each draw moves log p̂(y), and so the mean, by this much.
                assert isinstance(mean, PowerMean)
                logs = mean.member_logs(y)
                log_average = mean.log_average(logs)
                masses = (log_average - mean.log_mass + log_weights).exp()
                change = scaled_expm1(logs - log_average, delta).where(masses > 0, 0)
                moves.index_add_(
                    0, owners, (change * masses * (y - centre[owners, None])).sum(-1).T
                )
            parts.append(self.weights.standard_error(moves.T))
        return torch.cat(parts).reshape(estimate.shape)
