"""The restricted families that `project` knows by name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.arguments import one_of, whole_number
from fisherscope.core.errors import InputError
from fisherscope.divergences.finite import Finite, Form
from fisherscope.divergences.laws import Law, NormalLaw, PoissonLaw, ScalarLaw, StudentTLaw
from fisherscope.generalization.learning.projection import matched_moments
from fisherscope.generalization.posterior import Measure, log_measure
from fisherscope.numerics.powers import log_power_mean

_SUPPORTS = {
    "constant": "finitely many outcomes",
    "tied": "finitely many outcomes",
    "independent": "finitely many outcomes",
    "gaussian": "the real line",
    "poisson": "the counts",
}


@dataclass(frozen=True)
class Search:
    """A projection with no closed form: `law()` at the best `offsets` from a good start."""

    offsets: list[Tensor]
    law: Callable[[], Law]


def named_projection(
    name: str, average: Measure, delta: float, groups: Any, levels: Any
) -> Law | Search:
    """Return the projection, or if the family is not flat for this δ, how to search for it."""
    law = average.law
    support = _SUPPORTS["tied"] if isinstance(law, Finite) else law.support
    if _SUPPORTS[one_of("model", name, _SUPPORTS)] != support:
        raise InputError(
            f"The model {name!r} lives on {_SUPPORTS[name]}, and the posterior on {law.support}. "
            "Name a model with the same support."
        )
    if isinstance(law, ScalarLaw):
        return _scalar_projection(law, delta)
    assert isinstance(law, Finite)
    logs = log_measure(average)
    # The best distribution that is equal over a set, of inputs or outcomes, is the δ-average there.
    if name == "constant":
        return _distribution(_power_mean(logs.reshape(-1, law.outcomes), delta), delta)
    if name == "tied":
        labels, tied = _groups(groups, law.outcomes), torch.empty_like(logs)
        for label in np.unique(labels):
            members = torch.from_numpy(np.flatnonzero(labels == label))
            tied[..., members] = _power_mean(logs[..., members].movedim(-1, 0), delta)[..., None]
        return _distribution(tied, delta)
    marginals = _log_marginals(law, _levels(levels, law.outcomes))
    if delta == 1:
        return _product_law(marginals)
    offsets = [torch.zeros_like(marginal, requires_grad=True) for marginal in marginals]
    return Search(
        offsets,
        lambda: _product_law([m + o for m, o in zip(marginals, offsets, strict=True)]),
    )


def _scalar_projection(law: ScalarLaw, delta: float) -> Law | Search:
    if isinstance(law, NormalLaw | PoissonLaw):
        return law
    # A t may have no variance, and still a projection for δ < 1.
    heavy = isinstance(law, StudentTLaw) and delta < 1
    start = NormalLaw(*(part[..., 0] for part in law.bumps())) if heavy else matched_moments(law)
    if delta == 1:
        return start
    shift, stretch = (
        start.tensors()[0][0].new_zeros(law.shape, requires_grad=True) for _ in range(2)
    )
    if isinstance(start, PoissonLaw):
        rate = start.rate
        return Search([shift], lambda: PoissonLaw(rate * (shift / (1 + rate).sqrt()).exp()))
    location, scale = start.location, start.scale
    return Search(
        [shift, stretch], lambda: NormalLaw(location + scale * shift, scale * stretch.exp())
    )


def _log_marginals(law: Finite, levels: list[int]) -> list[Tensor]:
    """Return each variable's marginal, whose product is the 1-projection on independence."""
    logs = law.logs().unflatten(-1, tuple(levels))
    first = logs.ndim - len(levels)
    return [
        logs.movedim(first + i, first).reshape(*law.shape, count, -1).logsumexp(-1)
        for i, count in enumerate(levels)
    ]


def _product_law(logits: list[Tensor]) -> Law:
    """Return the joint law of independent variables, with the last varying fastest."""
    joint = logits[0]
    for more in logits[1:]:
        joint = (joint[..., None] + more[..., None, :]).flatten(-2)
    return Finite(joint, Form.LOGITS)


def _power_mean(logs: Tensor, delta: float) -> Tensor:
    return log_power_mean(logs, logs.new_full((len(logs),), 1 / len(logs)), delta)


def _distribution(logs: Tensor, delta: float) -> Law:
    if (logs == -math.inf).all(-1).any():
        raise InputError(
            f"No projection exists for δ = {delta:g}: every member of this family has infinite "
            "error, because the estimate rules outcomes out. Use a δ above 0."
        )
    return Finite(logs, Form.LOGITS)


def _groups(groups: Any, outcomes: int) -> np.ndarray:
    dense = groups.to_dense() if isinstance(groups, Tensor) else groups
    labels = dense.tolist() if hasattr(dense, "tolist") else dense
    usable = isinstance(labels, list | tuple) and all(
        isinstance(x, int | str | np.integer) for x in labels
    )
    if not usable or len(labels) != outcomes:
        raise InputError(
            f'The model "tied" needs groups=, with one label for each of the {outcomes} outcomes. '
            "Outcomes with the same label share one probability."
        )
    return np.array([str(label) for label in labels])


def _levels(levels: Any, outcomes: int) -> list[int]:
    given = levels if isinstance(levels, list | tuple) else []
    counts = [whole_number("levels", count) for count in given]
    if not counts or math.prod(counts) != outcomes:
        raise InputError(
            f'The model "independent" needs levels=, the number of values of each variable. Pass '
            f"a list whose product is the {outcomes} outcomes."
        )
    return counts
