"""Measures on finitely many outcomes, in whichever form they were given."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

import torch
from torch import Tensor

from fisherscope.divergences.laws import Law
from fisherscope.divergences.measures import outcome_shares
from fisherscope.numerics.powers import safe_log


class Form(Enum):
    """What the last axis holds. The two Bernoulli forms have one entry, for outcome 1."""

    MEASURE = auto()
    LOG_MEASURE = auto()
    LOGITS = auto()
    SUCCESS = auto()
    SUCCESS_LOGIT = auto()


@dataclass(frozen=True, eq=False)
class Finite(Law):
    """Kept in its given form, because converting it would round away small differences."""

    values: Tensor
    form: Form = Form.MEASURE
    name = "categorical"
    event_axes: ClassVar = {"values": 1}

    @property
    def outcomes(self) -> int:
        return 2 if self.form in (Form.SUCCESS, Form.SUCCESS_LOGIT) else self.values.shape[-1]

    @property
    def support(self) -> str:
        return f"{self.outcomes} outcomes"

    def logits(self) -> Tensor:
        """Return the log measure up to a constant, with no rounding for the two logit forms."""
        if self.form is Form.SUCCESS_LOGIT:
            likely = self.values > 0
            return torch.cat([-self.values.where(likely, 0), self.values.where(~likely, 0)], -1)
        return self.values if self.form is Form.LOGITS else self.logs()

    def logs(self) -> Tensor:
        """Return the log measure, shape (*batch, outcomes)."""
        if self.form is Form.LOG_MEASURE:
            return self.values
        if self.form is Form.MEASURE:
            return safe_log(self.values)
        if self.form is Form.SUCCESS:
            certain = self.values == 1
            failure = torch.log1p(-self.values.where(~certain, 0)).where(~certain, -math.inf)
            return torch.cat([failure, safe_log(self.values)], -1)
        return log_softmax(self.logits())

    def measure(self) -> Tensor:
        """Return the measure, shape (*batch, outcomes)."""
        if self.form is Form.SUCCESS:
            return torch.cat([1 - self.values, self.values], -1)
        return self.values if self.form is Form.MEASURE else self.logs().exp()


def log_softmax(logits: Tensor) -> Tensor:
    """Return log-probabilities, with full relative precision even for one that is nearly 0."""
    top = logits.argmax(-1, keepdim=True)
    shifted = logits - logits.gather(-1, top)
    return shifted - shifted.scatter(-1, top, -math.inf).exp().sum(-1, keepdim=True).log1p()


def finite_shares(p: Finite, q: Finite, delta: float) -> Tensor:
    """Return each outcome's share of D_δ(p, q)."""
    forms = {p.form, q.form}
    if forms <= {Form.MEASURE, Form.SUCCESS}:
        shares = outcome_shares(p.measure(), q.measure(), delta)
    else:
        shares = outcome_shares(p.logs(), q.logs(), delta, log=True)
    if forms == {Form.SUCCESS}:
        near, logs = _bernoulli_log_ratios(p.values, q.values)
    elif forms <= {Form.LOGITS, Form.SUCCESS_LOGIT}:
        near, logs = _softmax_log_ratios(p.logits(), q.logits(), q.measure())
    else:
        return shares
    # Taking 1 - s, or normalising, rounds by more than close distributions differ.
    close = q.measure() * outcome_shares(logs, torch.zeros_like(logs), delta, log=True)
    return torch.where(near & close.isfinite(), close, shares)


def _bernoulli_log_ratios(p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    differences = torch.cat([q - p, p - q], -1)
    bases = torch.cat([1 - q, q], -1)
    near = differences.abs() < bases / 100
    return near, torch.log1p(differences.where(near, 0) / bases.where(near, 1))


def _softmax_log_ratios(p: Tensor, q: Tensor, q_measure: Tensor) -> tuple[Tensor, Tensor]:
    p, q, q_measure = torch.broadcast_tensors(p, q, q_measure)
    masked = (p == -math.inf) & (q == -math.inf)
    moves = (p - q).where(~masked, 0)
    moves = (moves - moves.gather(-1, q.argmax(-1, keepdim=True))).where(~masked, 0)
    near = (moves.abs() < 0.01).all(-1, keepdim=True)
    moves = moves.where(near, 0)
    return near, moves - (q_measure * moves.expm1()).sum(-1, keepdim=True).log1p()
