"""Families of classes and counts."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from fisherscope.core.errors import InputError
from fisherscope.families.base import MatrixFreeFamily, Outcomes
from fisherscope.families.roots import (
    DiagonalRoot,
    Root,
    SimplexRoot,
    SoftmaxRoot,
    TwoClassRoot,
    bernoulli_deviation,
)

# Well above what float32 rounding does to a sum of probabilities.
_SUM_TOLERANCE = 1e-4


class Categorical(MatrixFreeFamily):
    """`"categorical"`: logits of C classes, with Fisher matrix diag(p) - ppᵀ."""

    name = "categorical"
    _inverse_links = ("Softmax",)

    def _operator(self, outputs: Tensor) -> Root:
        if outputs.shape[-1] < 2:
            raise InputError(
                'The family "categorical" needs two or more logits on the last axis, and the '
                'model gives one. Use family="bernoulli" for a single logit.'
            )
        return TwoClassRoot(outputs) if outputs.shape[-1] == 2 else SoftmaxRoot(outputs)

    def check(self, outputs: Tensor) -> list[str]:
        if outputs.min() >= 0 and (outputs.sum(dim=-1) - 1).abs().max() < _SUM_TOLERANCE:
            return [already_linked(self.name)]
        return []

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        return _counted(outputs.log_softmax(dim=-1), y)

    def _outcomes(self, k: int) -> Outcomes:
        return _classes(k)


class Bernoulli(MatrixFreeFamily):
    """`"bernoulli"`: logits of independent labels, each with information p(1 - p)."""

    name = "bernoulli"
    _inverse_links = ("Sigmoid", "Softmax")

    def _operator(self, outputs: Tensor) -> Root:
        return DiagonalRoot(bernoulli_deviation(outputs))

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (_times(y, logsigmoid(outputs)) + _times(1 - y, logsigmoid(-outputs))).sum(dim=-1)

    def _outcomes(self, k: int) -> Outcomes:
        return _labels(k)


class Probabilities(MatrixFreeFamily):
    """`"probabilities"`: C probabilities that sum to 1, with F = Σ ∂p ∂pᵀ / p.

    A single output is the probability of one of two outcomes.
    """

    name = "probabilities"

    def _operator(self, outputs: Tensor) -> Root:
        if outputs.shape[-1] > 1:
            return SimplexRoot(outputs)
        variance = outputs * (1 - outputs)
        return DiagonalRoot((variance > 0) * torch.where(variance > 0, variance, 1).rsqrt())

    def check(self, outputs: Tensor) -> list[str]:
        if outputs.shape[-1] == 1:
            outputs = torch.cat([outputs, 1 - outputs], dim=-1)
        least, miss = float(outputs.min()), float((outputs.sum(dim=-1) - 1).abs().max())
        # One minus a sum can round to just under zero.
        if least < -1e-7 or not miss <= _SUM_TOLERANCE:
            fault = f"one is {least:.3g}" if least < -1e-7 else f"a sum misses 1 by {miss:.3g}"
            raise InputError(
                f"The outputs are not probabilities: {fault}. For logits use "
                'family="categorical" or "bernoulli"; over a domain, keep to valid parameters.'
            )
        if least > 0:
            return []
        return [
            "An outcome has probability exactly 0, and is left out of the Fisher matrix. If that "
            "probability depends on the parameters, the limit of its term need not be 0: return "
            "logits, or move off the boundary."
        ]

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        if outputs.shape[-1] == 1:
            outputs, y = torch.cat([1 - outputs, outputs], dim=-1), torch.cat([1 - y, y], dim=-1)
        # `check` accepts what rounding does to probabilities; a search must not profit from it.
        possible, total = outputs > 0, outputs.clamp_min(0).sum(dim=-1, keepdim=True)
        logs = torch.where(possible, (torch.where(possible, outputs, 1) / total).log(), -torch.inf)
        return torch.where(outputs.amin(dim=-1) >= -1e-7, _counted(logs, y), -torch.inf)

    def _outcomes(self, k: int) -> Outcomes:
        return _labels(1) if k == 1 else _classes(k)


class Poisson(MatrixFreeFamily):
    """`"poisson"`: log rates of independent counts, each with information equal to its rate."""

    name = "poisson"
    _inverse_links = ("Exp", "Softplus")

    def _operator(self, outputs: Tensor) -> Root:
        return DiagonalRoot((outputs / 2).exp())

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (_times(y, outputs) - outputs.exp() - (y + 1).lgamma()).sum(dim=-1)

    def _outcomes(self, k: int) -> Outcomes:
        return Outcomes((k,), lambda y: y >= 0, "counts")


def _times(counts: Tensor, logs: Tensor) -> Tensor:
    """Return the product, in which an outcome that was not seen may be impossible."""
    return counts * torch.where(counts > 0, logs, 0)


def _counted(logs: Tensor, y: Tensor) -> Tensor:
    """Return the log probability of a class, or of a sequence with these counts of each."""
    if y.shape[-1] > 1:
        return _times(y, logs).sum(dim=-1)
    lead = torch.broadcast_shapes(logs.shape[:-1], y.shape[:-1])
    return logs.expand(*lead, -1).gather(-1, y.long().expand(*lead, 1))[..., 0]


def _classes(k: int) -> Outcomes:
    def allows(y: Tensor) -> Tensor:
        return y >= 0 if y.shape[-1] > 1 else (y >= 0) & (y < k) & (y == y.round())

    return Outcomes((1, k), allows, f"classes 0 to {k - 1}, or how often each was seen")


def _labels(k: int) -> Outcomes:
    return Outcomes((k,), lambda y: (y >= 0) & (y <= 1), "0 or 1, or the share of ones")


def already_linked(name: str) -> str:
    """Return the warning for probabilities or rates that were declared as their logarithms."""
    if name == "poisson":
        return 'The outputs look like rates, and family="poisson" takes log rates. Return those.'
    return (
        f'The outputs look like probabilities, and family="{name}" takes logits. Return the '
        'logits, or use family="probabilities".'
    )
