"""The δ-divergence between two laws of one support, by the best method that applies."""

import numpy as np
import torch
from torch import Tensor

from fisherscope.divergences.closed_forms import closed_form_divergence, has_closed_form
from fisherscope.divergences.finite import Finite, finite_shares
from fisherscope.divergences.integrals import DIVERGENCE_FLOOR, grids
from fisherscope.divergences.laws import Law, ScalarLaw
from fisherscope.divergences.measures import outcome_shares
from fisherscope.divergences.terms import log_shares


def law_divergence(p: Law, q: Law, delta: float) -> Tensor:
    """Return D_δ(p, q) for each input: a sum, a closed form, or else by quadrature."""
    shape = np.broadcast_shapes(p.shape, q.shape)
    if isinstance(p, Finite) and isinstance(q, Finite):
        return finite_shares(p, q, delta).sum(-1)
    if has_closed_form(p, q):
        return closed_form_divergence(p, q, delta).expand(shape)
    assert isinstance(p, ScalarLaw)
    assert isinstance(q, ScalarLaw)

    def log_share(y: Tensor, p: ScalarLaw, q: ScalarLaw) -> Tensor:
        return log_shares(p.log_prob(y), q.log_prob(y), delta)

    def weighted(y: Tensor, log_weights: Tensor, p: ScalarLaw, q: ScalarLaw) -> Tensor:
        log_p, log_q = p.log_prob(y) + log_weights, q.log_prob(y) + log_weights
        return outcome_shares(log_p, log_q, delta, log=True)

    parts = [grid.total(weighted) for grid in grids(log_share, p, q, floor=DIVERGENCE_FLOOR)]
    return torch.cat(parts).reshape(shape)
