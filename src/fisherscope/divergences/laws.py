"""Batches of distributions, held as float64 parameters."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from fisherscope.divergences.measures import outcome_shares
from fisherscope.numerics.log_gamma import Segment, log_gamma_gap, remainder


class Law:
    """The base of frozen dataclasses whose tensor fields broadcast over a batch of inputs.

    Attributes:
        name: What to call it in a message.
        event_axes: For each field that has any, its number of axes after the batch's.
    """

    name: ClassVar[str]
    event_axes: ClassVar[dict[str, int]] = {}

    @property
    @abstractmethod
    def support(self) -> str:
        """Where it lives, in words. Only laws of one support can be compared."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch."""
        return np.broadcast_shapes(*(t.shape[: t.ndim - axes] for t, axes in self.tensors()))

    def mapped(self, change: Callable[[Tensor, int], Tensor]) -> Self:
        """Return a copy with `change(tensor, event axes)` in place of each batched tensor."""
        fields = {
            name: change(value, self.event_axes.get(name, 0))
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]

    def tensors(self) -> list[tuple[Tensor, int]]:
        """Return each batched tensor with its number of event axes."""
        fields = vars(self).items()
        return [(v, self.event_axes.get(name, 0)) for name, v in fields if isinstance(v, Tensor)]

    def expanded(self, shape: Sequence[int]) -> Self:
        """Return a view with a batch of this shape."""
        return self.mapped(lambda t, axes: t.expand((*shape, *t.shape[t.ndim - axes :])))

    def reshaped(self, shape: Sequence[int]) -> Self:
        whole = self.expanded(self.shape)
        return whole.mapped(lambda t, axes: t.reshape((*shape, *t.shape[t.ndim - axes :])))

    def indexed(self, index: Any) -> Self:
        """Return some of the batch, picked along its leading axes."""
        return self.expanded(self.shape).mapped(lambda t, axes: t[index])

    @property
    def layout(self) -> tuple[Any, ...]:
        """Equal for laws that differ only in the values of their tensors."""
        fields = vars(self).values()
        return type(self), *(v.shape if isinstance(v, Tensor) else v for v in fields)

    def to(self, device: torch.device) -> Self:
        return self.mapped(lambda t, axes: t.to(device))


def joined(laws: Sequence[Law], join: Callable[[list[Tensor]], Tensor] = torch.stack) -> Law:
    """Return laws of one layout as one, stacked along a new first axis unless `join` says else."""
    columns = zip(*(law.expanded(law.shape).tensors() for law in laws), strict=True)
    tensors = iter([join([tensor for tensor, _ in column]) for column in columns])
    return laws[0].mapped(lambda t, axes: next(tensors))


class ScalarLaw(Law, ABC):
    """A law on the real line or the counts, which can be integrated numerically.

    Attributes:
        depth: About how many values `log_prob` holds for each point.
    """

    discrete: ClassVar[bool] = False

    @property
    def support(self) -> str:
        return "the counts" if self.discrete else "the real line"

    @property
    def depth(self) -> int:
        return 1

    @abstractmethod
    def log_prob(self, y: Tensor) -> Tensor:
        """Return the log density at y, which lies in the support and broadcasts with the batch."""

    @abstractmethod
    def bumps(self) -> tuple[Tensor, Tensor]:
        """Return the centre and the width of each bump of the density, shape (*batch, bumps)."""

    def shifted(self, origin: Tensor) -> Self:
        """Return the law of y - origin. Laws on the real line have a field `location`."""
        location = vars(self)["location"] - origin
        return dataclasses.replace(self, location=location)  # type: ignore[type-var]

    def moments(self) -> tuple[Tensor, Tensor] | None:
        """Return the mean and the variance, if they have a closed form."""
        return None


@dataclass(frozen=True, eq=False)
class NormalLaw(ScalarLaw):
    location: Tensor
    scale: Tensor
    name = "normal"

    def log_prob(self, y: Tensor) -> Tensor:
        constant = self.scale.log() + math.log(2 * math.pi) / 2
        return ((y - self.location) / self.scale).square() / -2 - constant

    def bumps(self) -> tuple[Tensor, Tensor]:
        return self.location[..., None], self.scale[..., None]

    def moments(self) -> tuple[Tensor, Tensor]:
        return self.location, self.scale**2


@dataclass(frozen=True, eq=False)
class StudentTLaw(ScalarLaw):
    dof: Tensor
    location: Tensor
    scale: Tensor
    name = "Student t"

    def log_prob(self, y: Tensor) -> Tensor:
        # log Γ(x + ½) - log Γ(x) - ½ log x is a quarter of a gap, which does not cancel.
        gap = log_gamma_gap(Segment.onward(self.dof / 2, 1.0), 0.5)
        constant = gap / 4 + self.scale.log() + math.log(2 * math.pi) / 2
        squares = ((y - self.location) / self.scale).square()
        return -(self.dof + 1) / 2 * torch.log1p(squares / self.dof) - constant

    def bumps(self) -> tuple[Tensor, Tensor]:
        return self.location[..., None], self.scale[..., None]

    def moments(self) -> tuple[Tensor, Tensor]:
        variance = self.scale**2 * self.dof / (self.dof - 2).where(self.dof > 2, 1)
        return self.location.where(self.dof > 1, math.nan), variance.where(self.dof > 2, math.inf)


@dataclass(frozen=True, eq=False)
class PoissonLaw(ScalarLaw):
    rate: Tensor
    name = "Poisson"
    discrete = True

    def log_prob(self, y: Tensor) -> Tensor:
        # The saddle-point form: y·log rate - log y! would lose a digit for each digit of y.
        positive = y.where(y > 0, 1)
        stirling = (remainder(positive) + positive.log()).where(y > 0, 0)
        return -outcome_shares(y, self.rate, 1.0) - stirling

    def bumps(self) -> tuple[Tensor, Tensor]:
        return self.rate[..., None], (self.rate + 1).sqrt()[..., None]

    def moments(self) -> tuple[Tensor, Tensor]:
        return self.rate, self.rate


@dataclass(frozen=True, eq=False)
class MultivariateNormalLaw(Law):
    location: Tensor
    covariance: Tensor
    name = "multivariate normal"
    event_axes: ClassVar = {"location": 1, "covariance": 2}

    @property
    def support(self) -> str:
        return f"vectors of length {self.location.shape[-1]}"


@dataclass(frozen=True, eq=False)
class GammaLaw(Law):
    concentration: Tensor
    rate: Tensor
    name = "gamma"

    @property
    def support(self) -> str:
        return "the positive numbers"


@dataclass(frozen=True, eq=False)
class DirichletLaw(Law):
    concentration: Tensor
    name = "Dirichlet"
    event_axes: ClassVar = {"concentration": 1}

    @property
    def support(self) -> str:
        return f"probability vectors of length {self.concentration.shape[-1]}"
