"""The code length of the data under a model at given parameters: minus its log likelihood."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families import (
    Bernoulli,
    Categorical,
    Gaussian,
    GaussianLogVariance,
    Poisson,
    Probabilities,
)
from fisherscope.families.base import check_outputs
from fisherscope.families.likelihoods import observed
from fisherscope.families.names import QUANTUM
from fisherscope.fisher.engine import Engine

_LOG_TWO_PI = math.log(2 * math.pi)


@dataclass(frozen=True)
class Observed:
    """What was seen: `values`, float64 with one row an input, or an observation without inputs.

    Attributes:
        are_counts: Whether the last axis counts the outcomes, in place of naming one.
    """

    values: Tensor
    are_counts: bool


class CodeLength:
    """A model and the data that it is to encode.

    Args:
        noise: The limits of a Gaussian model's standard deviation, within which it is fitted.

    Attributes:
        discrete: Whether code lengths come from probabilities, and not from densities.
        repeats: The number of observations at each input, shape (inputs,).
    """

    def __init__(
        self, engine: Engine, seen: Observed, *, noise: tuple[float, float] | None
    ) -> None:
        has_inputs = engine.source.has_inputs
        self._engine, self._values, self._noise = engine, seen.values, noise
        self._dtype = torch.float32 if engine.source.rounding > 1e-10 else torch.float64
        self._has_inputs, self._counts, self.discrete = has_inputs, None, True
        self.repeats = torch.full((engine.inputs,), 1 if has_inputs else len(seen.values))
        if has_inputs and len(seen.values) != engine.inputs:
            raise InputError(
                f"There are {engine.inputs:,} inputs and {len(seen.values):,} rows of "
                "outcomes. Pass one row for each input."
            )
        law = next((law for _, law in engine.source.distributions(engine.current())), None)
        if seen.are_counts or (law is None and _has_classes(engine)):
            self._counts = self._tallied(seen)
            self._lengths = self._from_classes
        elif law is not None:
            self.discrete = law.support is not None and bool(law.support.is_discrete)
            self._lengths = self._from_distributions
        else:
            self._lengths = self._from_outputs
            self.discrete = engine.family_name == Poisson.name

    def lengths(self, thetas: Tensor) -> Tensor:
        """Return minus the log likelihood at each θ, in nats, shape (draws,)."""
        return torch.stack([self._lengths(theta[None]) for theta in thetas])

    def information(self, theta: Tensor) -> Tensor:
        """Return the Fisher matrix of the whole sample at θ, with any noise fitted there."""
        fisher = self._engine.fisher_matrices(theta[None])[0].detach().cpu() * self.repeats.sum()
        family = gaussian_family(self._engine)
        if family is None or self._noise is None:
            return fisher
        return fisher * (family.sd / self.residual_sd(theta).clamp(*self._noise)) ** 2

    def residual_sd(self, theta: Tensor) -> Tensor:
        """Return the root mean square of y less a Gaussian model's means."""
        means = _outputs_at(self._engine, theta[None])[0].flatten(1)
        return (self._rows(means.shape[1]) - means).square().mean().sqrt()

    def _tallied(self, seen: Observed) -> Tensor:
        """Return the count of each outcome, shape (inputs, answers, classes)."""
        _, inputs, answers, classes = class_logs(self._engine, self._engine.current()[None]).shape
        values = seen.values
        if not seen.are_counts:
            labels = self._rows(answers)
            _require(_is_whole(labels) and labels.max() < classes, f"classes 0 to {classes - 1}")
            places = labels.long().T[None] if not self._has_inputs else labels.long()[..., None]
            counts = values.new_zeros(inputs, answers, classes)
            return counts.scatter_add_(2, places, values.new_ones(()).expand(places.shape))
        if values.numel() != inputs * answers * classes or values.shape[-1] != classes:
            raise InputError(
                f"counts has shape {tuple(values.shape)}, and the model gives {answers} "
                f"answer(s) of {classes} classes for each of {inputs:,} input(s). Put the classes "
                "on the last axis."
            )
        counts = values.reshape(inputs, answers, classes)
        totals = counts.sum(dim=2)
        if not _is_whole(counts) or not 0 < totals.sum() < 2**53 or (totals != totals[:, :1]).any():
            raise InputError(
                "counts must be whole numbers, not negative and not all zero, with the same total "
                "for every answer to one input. Pass how often each outcome was seen."
            )
        self.repeats = totals[:, 0].long()
        return counts

    def _rows(self, width: int) -> Tensor:
        rows = self._values.reshape(len(self._values), -1)
        if rows.shape[1] != width:
            raise InputError(
                f"y has shape {tuple(self._values.shape)}, and the model predicts {width} value(s) "
                "for each observation. Pass one row for each; for a table of counts use counts=."
            )
        return rows

    def _from_classes(self, thetas: Tensor) -> Tensor:
        assert self._counts is not None
        seen = self._counts > 0
        return -(class_logs(self._engine, thetas)[0][seen] * self._counts[seen]).sum()

    def _from_distributions(self, thetas: Tensor) -> Tensor:
        total = torch.zeros((), dtype=torch.float64)
        for batch, law in self._engine.source.distributions(thetas[0]):
            shape = law.batch_shape + law.event_shape
            rows = self._rows(shape.numel() // len(batch))
            rows = rows[batch.index] if self._has_inputs else rows
            values = rows.reshape(-1, *shape).to(self._engine.device)
            support: Any = law.support
            _require(support.check(values).all(), f"values of a {type(law).__name__}")
            total -= law.log_prob(values.to(self._dtype)).double().sum().cpu()
        return total

    def _from_outputs(self, thetas: Tensor) -> Tensor:
        family = self._engine.source.family
        if family is QUANTUM:
            QUANTUM.refuse_outputs()
        if not isinstance(family, Gaussian | GaussianLogVariance | Poisson):
            raise UnsupportedError(
                "This model gives a Fisher matrix but no likelihood: its family is a custom, "
                "weighted or quasi-likelihood one. Write it as an fs.FunctionModel that returns a "
                "torch distribution."
            )
        if isinstance(family, Gaussian):
            residual = self.residual_sd(thetas[0])
            sd = residual.clamp(*(self._noise or (family.sd, family.sd)))
            return self._values.numel() * ((residual / sd) ** 2 + 2 * sd.log() + _LOG_TWO_PI) / 2
        outputs = _outputs_at(self._engine, thetas)[0]
        y = observed(family, outputs, self._values)
        _require(not isinstance(family, Poisson) or _is_whole(y), "counts")
        return -family.log_likelihood(outputs, y).sum()


def gaussian_family(engine: Engine) -> Gaussian | None:
    family = engine.source.family
    return family if isinstance(family, Gaussian) else None


def _is_whole(values: Tensor) -> bool:
    return bool(((values >= 0) & (values == values.round())).all())


def _require(holds: Tensor | bool, what: str) -> None:
    if not holds:
        raise InputError(f"y holds values that the model cannot predict. Pass {what}.")


def _has_classes(engine: Engine) -> bool:
    """Return whether `class_logs` serves this model."""
    return isinstance(engine.source.family, Categorical | Bernoulli | Probabilities)


def class_logs(engine: Engine, thetas: Tensor) -> Tensor:
    """Return log probabilities, shape (draws, inputs, answers, classes).

    An input's answers are independent: its positions, labels or a circuit's experiments.
    """
    if not _has_classes(engine):
        raise UnsupportedError(
            f"This needs the probabilities of finitely many outcomes, and a model of the family "
            f'{engine.family_name!r} does not give them. Return "categorical" or "bernoulli" '
            'logits or "probabilities", with one row of X for each trial.'
        )
    family, outputs = engine.source.family, _outputs_at(engine, thetas)
    if isinstance(family, Categorical):
        return outputs.log_softmax(dim=-1)
    if isinstance(family, Bernoulli):
        return logsigmoid(torch.stack([-outputs, outputs], dim=-1)).flatten(2, 3)
    if outputs.shape[-1] == 1:
        outputs = torch.cat([1 - outputs, outputs], dim=-1)
    # The family accepts what rounding does to probabilities; a search must not profit from it.
    outputs = outputs.clamp_min(0)
    return (outputs / outputs.sum(dim=-1, keepdim=True)).log()


def _outputs_at(engine: Engine, thetas: Tensor) -> Tensor:
    """Return checked outputs, shape (draws, inputs, positions, k)."""
    outputs = engine.source.outputs(thetas.detach())
    check_outputs(engine.source.family, outputs)
    return outputs
