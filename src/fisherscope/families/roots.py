"""Square roots S of the outputs' Fisher matrix SᵀS, applied without forming them where possible.

Outputs have shape (..., k). Arguments of `push` and `pull` may have further leading axes.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Root(ABC):
    """One matrix S of shape (rows, k) for each output vector."""

    rows: int

    @abstractmethod
    def push(self, tangents: Tensor) -> Tensor:
        """Return S·t: shape (..., k) becomes (..., rows)."""

    @abstractmethod
    def pull(self, weights: Tensor) -> Tensor:
        """Return Sᵀ·w: shape (..., rows) becomes (..., k)."""


class DenseRoot(Root):
    def __init__(self, matrices: Tensor) -> None:
        self.matrices = matrices
        self.rows = matrices.shape[-2]

    def push(self, tangents: Tensor) -> Tensor:
        return torch.einsum("...rk,...k->...r", self.matrices, tangents)

    def pull(self, weights: Tensor) -> Tensor:
        return torch.einsum("...rk,...r->...k", self.matrices, weights)


class DiagonalRoot(Root):
    def __init__(self, diagonal: Tensor) -> None:
        self.diagonal = diagonal
        self.rows = diagonal.shape[-1]

    def push(self, tangents: Tensor) -> Tensor:
        return self.diagonal * tangents

    def pull(self, weights: Tensor) -> Tensor:
        return self.diagonal * weights


class TwoClassRoot(Root):
    """The one row √(p(1 - p))·(1, -1), for two logits."""

    rows = 1

    def __init__(self, logits: Tensor) -> None:
        self.deviation = bernoulli_deviation(logits[..., :1] - logits[..., 1:])

    def push(self, tangents: Tensor) -> Tensor:
        return self.deviation * (tangents[..., :1] - tangents[..., 1:])

    def pull(self, weights: Tensor) -> Tensor:
        scaled = self.deviation * weights
        return torch.cat([scaled, -scaled], dim=-1)


def bernoulli_deviation(logits: Tensor) -> Tensor:
    """Return √(p(1 - p)), which is 1 / (2 cosh(logit / 2)), with no overflow."""
    small = (logits.abs() / -2).exp()
    return small / (1 + small.square())


class _PivotedRoot(Root):
    """C - 1 rows for C classes, from the reflection that maps u = √p to the likeliest class.

    Reflecting to that class keeps 1 - p out of every formula, so confident outputs lose nothing.
    """

    def __init__(self, amplitudes: Tensor) -> None:
        self.rows = amplitudes.shape[-1] - 1
        self.top, self.pivot = amplitudes.max(dim=-1, keepdim=True)
        ranks = torch.arange(self.rows, device=amplitudes.device)
        self.others = ranks + (ranks >= self.pivot)
        self.rest = amplitudes.gather(-1, self.others)

    def _split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        lead = values.shape[:-1]
        return (
            values.gather(-1, self.pivot.expand(*lead, 1)),
            values.gather(-1, self.others.expand(*lead, self.rows)),
        )

    def _joined(self, top: Tensor, rest: Tensor) -> Tensor:
        lead = rest.shape[:-1]
        return top.expand(*lead, self.rows + 1).scatter(-1, self.others.expand_as(rest), rest)


class SoftmaxRoot(_PivotedRoot):
    """SᵀS = diag(p) - ppᵀ, for logits."""

    def __init__(self, logits: Tensor) -> None:
        # torch vectorises over the last axis, which few classes would leave nearly empty.
        axis = 0 if logits.shape[-1] < 16 else -1
        logs = torch.log_softmax(logits.movedim(-1, axis), dim=axis)
        super().__init__((logs / 2).exp().movedim(axis, -1))

    def push(self, tangents: Tensor) -> Tensor:
        top, rest = self._split(tangents)
        gaps = rest - top
        mean = (self.rest.square() * gaps).sum(dim=-1, keepdim=True)
        return self.rest * (gaps - mean / (1 + self.top))

    def pull(self, weights: Tensor) -> Tensor:
        scaled = self.rest * weights
        rest = scaled - self.rest.square() * (scaled.sum(dim=-1, keepdim=True) / (1 + self.top))
        return self._joined(-rest.sum(dim=-1, keepdim=True), rest)


class SimplexRoot(_PivotedRoot):
    """SᵀS = diag(1/p) on tangents that sum to zero, for probabilities.

    The likeliest class's tangent is taken as minus the sum of the others, since a probability
    that has rounded to 1 has lost its derivative. Outcomes of probability 0 are left out.
    """

    def __init__(self, probabilities: Tensor) -> None:
        possible = probabilities > 0
        super().__init__(torch.where(possible, probabilities, 1).sqrt() * possible)
        self.inverse = (self.rest > 0) / torch.where(self.rest > 0, self.rest, 1)
        self.coupling = self.rest / (self.top * (1 + self.top))

    def push(self, tangents: Tensor) -> Tensor:
        rest = self._split(tangents)[1]
        return self.inverse * rest + self.coupling * rest.sum(dim=-1, keepdim=True)

    def pull(self, weights: Tensor) -> Tensor:
        shared = (self.coupling * weights).sum(dim=-1, keepdim=True)
        return self._joined(torch.zeros_like(shared), self.inverse * weights + shared)


def sampled_root(logits: Tensor, uniforms: Tensor) -> Root:
    """Return the one row e_y - p, for the label y at each uniform number's quantile of p."""
    probabilities = torch.softmax(logits, dim=-1)
    cumulative = probabilities.cumsum(dim=-1)
    labels = torch.searchsorted(cumulative, uniforms[..., None] * cumulative[..., -1:])
    others = probabilities.scatter(-1, labels, 0.0)
    score = (-others).scatter(-1, labels, others.sum(dim=-1, keepdim=True))
    return DenseRoot(score.unsqueeze(-2))
