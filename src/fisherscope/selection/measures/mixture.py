"""Each candidate's error against their mixture, taken as the posterior over the truth."""

import numpy as np
import torch
from torch import Tensor

from fisherscope.divergences.finite import Finite, Form
from fisherscope.divergences.laws import Law, NormalLaw, PoissonLaw
from fisherscope.divergences.pairs import law_divergence
from fisherscope.generalization.draws.law_draws import LawDraws
from fisherscope.generalization.draws.measure_draws import MeasureDraws
from fisherscope.generalization.draws.weights import Weights
from fisherscope.generalization.errors import least_error
from fisherscope.selection.fitting.likelihoods import (
    CategoricalLikelihood,
    GaussianLikelihood,
    Likelihood,
)
from fisherscope.selection.measures.count_measures import count_measures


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
    if isinstance(likelihood, CategoricalLikelihood):
        logs = np.stack([likelihood.log_probabilities(each) for each in outputs])
        laws = Finite(torch.tensor(logs), Form.LOG_MEASURE)
    elif isinstance(likelihood, GaussianLikelihood):
        laws = NormalLaw(torch.tensor(outputs[:, 0]), torch.tensor(noises).sqrt())
    else:
        laws = PoissonLaw(torch.tensor(outputs[:, 0]).exp())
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
    if isinstance(members, NormalLaw):
        return least_error(LawDraws(members.mapped(lambda part, _: part.T), shares), delta)
    assert isinstance(members, PoissonLaw)
    if delta == 0:
        return least_error(LawDraws(PoissonLaw(members.rate.T), shares), delta)
    tiles = count_measures(members.rate, delta)
    return torch.cat(
        [_least_error(Finite(logs, Form.LOG_MEASURE), shares, delta) for logs in tiles]
    )
