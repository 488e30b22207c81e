"""Each candidate's error against their mixture, taken as the posterior over the truth."""

import numpy as np
import torch
from torch import Tensor

from fisherscope.divergences.finite import Finite, Form
from fisherscope.divergences.laws import Law, Normal, Poisson
from fisherscope.divergences.pairs import law_divergence
from fisherscope.generalization.draws.law_draws import LawDraws
from fisherscope.generalization.draws.measure_draws import MeasureDraws
from fisherscope.generalization.draws.weights import Weights
from fisherscope.generalization.errors import least_error
from fisherscope.selection.data.limits import LARGEST_SUMMED_RATE
from fisherscope.selection.fitting.likelihoods import Categorical, Gaussian, Likelihood

# Bumps this many standard deviations apart overlap no more than any further apart.
_FAR = 1e4


def excess_errors(
    likelihood: Likelihood,
    outputs: np.ndarray,
    noises: np.ndarray,
    weights: np.ndarray,
    delta: float,
) -> np.ndarray:
    """Return E(q) - E(q̂) = Z^δ·D_δ(q̂, q), shape (candidates, rows).

    E(q) has a closed form, so all the candidates share the one integral, that of E(q̂).

    Args:
        likelihood: Says what the outputs mean.
        outputs: Shape (candidates, outputs, rows).
        noises: The Gaussian family's variances, shape (candidates, rows).
        weights: The mixture's, shape (candidates,).
        delta: Not negative.
    """
    used = torch.tensor(weights > 0)
    shares = Weights(torch.tensor(weights)[used], None)
    laws: Law
    if isinstance(likelihood, Categorical):
        logs = np.stack([likelihood.log_probabilities(each) for each in outputs])
        laws = Finite(torch.tensor(logs), Form.LOG_MEASURE)
    elif isinstance(likelihood, Gaussian):
        laws = Normal(torch.tensor(outputs[:, 0]), torch.tensor(noises).sqrt())
    else:
        laws = Poisson(torch.tensor(outputs[:, 0]).exp())
    members = laws.mapped(lambda part, _: part[used])
    pairs = law_divergence(members.mapped(lambda part, _: part[:, None]), laws, delta)
    errors = shares.mean(pairs)
    if used.sum() > 1:
        errors = errors - _least_error(members, shares, delta)
    return errors.clamp(min=0).numpy()


def _least_error(members: Law, shares: Weights, delta: float) -> Tensor:
    """Return E(q̂) for each row, given members of shape (members, rows)."""
    if isinstance(members, Finite):
        return least_error(MeasureDraws(members.values[None], members.form, shares), delta)
    if isinstance(members, Normal):
        return least_error(LawDraws(members.mapped(lambda part, _: part.T), shares), delta)
    assert isinstance(members, Poisson)
    rates = members.rate.T
    large = (rates.amax(1) > LARGEST_SUMMED_RATE) & (delta > 0)
    errors = rates.new_zeros(len(rates))
    if not large.all():
        errors[~large] = least_error(LawDraws(Poisson(rates[~large]), shares), delta)
    if large.any():
        # Twice the root of a large count is normal with unit variance.
        roots, order = (2 * rates[large].sqrt()).sort(1)
        gaps = roots.diff(dim=1, prepend=roots[:, :1]).clamp(max=_FAR)
        means = gaps.cumsum(1).gather(1, order.argsort(1))
        errors[large] = least_error(LawDraws(Normal(means, torch.ones_like(means)), shares), delta)
    return errors
