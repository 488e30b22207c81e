"""A `torch.distributions` object as a tensor of parameters and the family that reads it."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch import distributions as td

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families import information
from fisherscope.families.base import Family, Outcomes
from fisherscope.families.discrete import Bernoulli, Categorical, Probabilities

# The root, the parameters that it takes, and those of them that must be positive.
_SCALAR: dict[type, tuple[Callable[[Tensor], Tensor], tuple[str, ...], slice]] = {
    td.Normal: (information.normal, ("loc", "scale"), slice(1, None)),
    td.LogNormal: (information.normal, ("loc", "scale"), slice(1, None)),
    td.HalfNormal: (information.half_normal, ("scale",), slice(None)),
    td.Laplace: (information.laplace, ("loc", "scale"), slice(1, None)),
    td.Cauchy: (information.cauchy, ("loc", "scale"), slice(1, None)),
    td.StudentT: (information.student, ("loc", "scale", "df"), slice(1, None)),
    td.Exponential: (information.exponential, ("rate",), slice(None)),
    td.Gamma: (information.gamma, ("concentration", "rate"), slice(None)),
    td.Chi2: (information.gamma, ("concentration", "rate"), slice(None)),
    td.Beta: (information.dirichlet, ("concentration1", "concentration0"), slice(None)),
    td.Poisson: (information.poisson, ("rate",), slice(None)),
    td.Geometric: (information.geometric, ("probs",), slice(None)),
    td.NegativeBinomial: (information.negative_binomial, ("logits", "total_count"), slice(1, None)),
}
_MULTIVARIATE = (td.MultivariateNormal, td.LowRankMultivariateNormal)
_CLASSES = (td.Categorical, td.OneHotCategorical, td.Multinomial)
_LABELS = (td.Bernoulli, td.Binomial)


class ClosedForm(Family):
    """The parameters of the `torch.distributions` class that `name` names."""

    name = ""

    def __init__(self, name: str, root: Callable[[Tensor], Tensor], positive: slice) -> None:
        self.name, self._root, self._positive = name, root, positive

    def root(self, outputs: Tensor) -> Tensor:
        return self._root(outputs)

    def check(self, outputs: Tensor) -> list[str]:
        if (outputs[..., self._positive] <= 0).any():
            raise InputError(
                f"The model gives a {self.name} whose scale, rate or concentration is not "
                "positive. Constrain it, for example with softplus."
            )
        return []

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        law = self._law(outputs)
        logs = law.log_prob(y if law.event_shape else y[..., 0])
        return torch.where((outputs[..., self._positive] > 0).all(dim=-1), logs, -torch.inf)

    def _outcomes(self, k: int) -> Outcomes:
        law = self._law(torch.ones(k))
        return Outcomes((law.event_shape.numel(),), law.support.check, f"values of a {self.name}")

    def _law(self, outputs: Tensor) -> Any:
        kind = getattr(td, self.name)
        if kind is td.Dirichlet:
            return kind(outputs, validate_args=False)
        if kind in _MULTIVARIATE:
            size = math.isqrt(outputs.shape[-1])
            mean, factor = outputs[..., :size], outputs[..., size:].unflatten(-1, (size, size))
            return td.MultivariateNormal(mean, scale_tril=factor, validate_args=False)
        fields = dict(zip(_SCALAR[kind][1], outputs.unbind(dim=-1), strict=True))
        return (td.Gamma if kind is td.Chi2 else kind)(**fields, validate_args=False)


class _Repeated(Family):
    """Independent trials of another family, with their number as the last output."""

    name = ""

    def __init__(self, name: str, trial: Family) -> None:
        self.name, self._trial = name, trial

    def root(self, outputs: Tensor) -> Tensor:
        root = self._trial.root(outputs[..., :-1]) * outputs[..., -1:, None].sqrt()
        return torch.nn.functional.pad(root, (0, 1))

    def check(self, outputs: Tensor) -> list[str]:
        return self._trial.check(outputs[..., :-1])

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        trial, count = outputs[..., :-1], outputs[..., -1:].detach()
        if trial.shape[-1] > 1:
            logs = self._trial.log_likelihood(trial, y)
            return logs + (y.sum(dim=-1) + 1).lgamma() - (y + 1).lgamma().sum(dim=-1)
        logs = count[..., 0] * self._trial.log_likelihood(trial, y / count.clamp_min(1))
        orders = (count + 1).lgamma() - (y + 1).lgamma() - (count - y + 1).lgamma()
        return logs + orders[..., 0]

    def _outcomes(self, k: int) -> Outcomes:
        return Outcomes((k - 1,), lambda y: (y >= 0) & (y == y.round()), "counts")


def unpack(distribution: Any) -> tuple[Tensor, Family]:
    """Return parameters of shape (*batch_shape, ..., k), and the family that they describe."""
    kind = type(distribution)
    name = kind.__name__
    if kind is td.Independent:
        return unpack(distribution.base_dist)
    if kind in _SCALAR:
        return _unpack_scalar(distribution)
    if kind in _CLASSES or kind in _LABELS:
        return _unpack_trials(distribution)
    if kind is td.Dirichlet:
        return distribution.concentration, ClosedForm(name, information.dirichlet, slice(None))
    if kind in _MULTIVARIATE:
        factor = distribution.scale_tril
        learned = factor.requires_grad
        root = information.multivariate_normal if learned else information.multivariate_normal_mean
        parameters = torch.cat([distribution.loc, factor.flatten(-2)], dim=-1)
        return parameters, ClosedForm(name, root, slice(0))
    if distribution.has_enumerate_support:
        logits = distribution.log_prob(distribution.enumerate_support())
        return logits.movedim(0, -1), Categorical()
    known = sorted(
        k.__name__ for k in (*_SCALAR, *_MULTIVARIATE, *_CLASSES, *_LABELS, td.Dirichlet)
    )
    raise UnsupportedError(
        f"No exact Fisher matrix is known for {name}. Return one of {', '.join(known)} or a "
        "distribution with finite support; or return its parameters, with a "
        "fisherscope.families.Family of your own."
    )


def _unpack_scalar(distribution: Any) -> tuple[Tensor, Family]:
    root, fields, positive = _SCALAR[type(distribution)]
    values = [getattr(distribution, field) for field in fields]
    if root is information.normal and not values[1].requires_grad:
        root = information.normal_mean
    if root is information.negative_binomial and values[1].requires_grad:
        raise UnsupportedError(
            "A NegativeBinomial has no closed-form Fisher matrix in its total_count. Freeze the "
            "parameters that set it, or leave them out with params=."
        )
    family = ClosedForm(type(distribution).__name__, root, positive)
    return torch.stack(torch.broadcast_tensors(*values), dim=-1), family


def _unpack_trials(distribution: Any) -> tuple[Tensor, Family]:
    inner = getattr(distribution, "_categorical", distribution)
    # Take the form that the model gave: torch clamps when it converts to the other.
    parameters = inner._param
    family: Family = Categorical() if type(distribution) in _CLASSES else Bernoulli()
    if parameters is vars(inner).get("probs"):
        family = Probabilities()
    if type(distribution) in _LABELS:
        parameters = parameters.unsqueeze(-1)
    if not hasattr(distribution, "total_count"):
        return parameters, family
    count = torch.as_tensor(distribution.total_count).to(parameters).unsqueeze(-1)
    parameters = torch.cat([parameters, count.expand(*parameters.shape[:-1], 1)], dim=-1)
    return parameters, _Repeated(type(distribution).__name__, family)
