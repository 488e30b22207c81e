"""Each candidate's error against their mixture, taken as the posterior over the truth."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fisherscope.divergences.finite import Finite, Form
from fisherscope.divergences.integrals import law_divergence
from fisherscope.divergences.laws import Law, NormalLaw, PoissonLaw
from fisherscope.execution.memory import require_memory
from fisherscope.generalization.draws.law_draws import LawDraws
from fisherscope.generalization.draws.measure_draws import MeasureDraws
from fisherscope.generalization.draws.weights import Weights
from fisherscope.generalization.posterior import least_error
from fisherscope.selection.fitting.likelihoods import (
    CategoricalLikelihood,
    GaussianLikelihood,
    Likelihood,
)

# In roots: beyond this distance from its rate, a law has under e^-25 of its mass.
_REACH = 10
# In counts: the blend's standard deviation, and the distance from its middle at which it ends.
_BLEND, _BLEND_REACH = 2.8, 20
_TILE_VALUES = 2**17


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
    mixture = Weights(torch.tensor(weights)[used], None)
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
    errors = mixture.mean(pairs)
    if used.sum() > 1:
        errors = errors - _least_error(members, mixture, delta)
    return errors.clamp(min=0).numpy()


def _least_error(members: Law, mixture: Weights, delta: float) -> Tensor:
    """Return E(q̂) for each row, given members of shape (members, rows)."""
    if isinstance(members, Finite):
        return least_error(MeasureDraws(members.values[None], members.form, mixture), delta)
    if isinstance(members, NormalLaw):
        return least_error(LawDraws(members.mapped(lambda part, _: part.T), mixture), delta)
    assert isinstance(members, PoissonLaw)
    if delta == 0:
        return least_error(LawDraws(PoissonLaw(members.rate.T), mixture), delta)
    tiles = count_measures(members.rate, delta)
    return torch.cat(
        [_least_error(Finite(logs, Form.LOG_MEASURE), mixture, delta) for logs in tiles]
    )


def count_measures(rates: Tensor, delta: float) -> Iterator[Tensor]:
    """Yield log(probability·weight) for runs of rows, shape (laws, rows, nodes).

    Sums over the few hundred nodes are those over all counts, to 7 digits. Twice the root of a
    count has a spread of about 1 at every rate. So small counts are summed one by one and, blended
    smoothly, larger ones by the trapezoid rule in that root.

    Args:
        rates: Shape (laws, rows).
        delta: Above 0. The nodes suit the laws and any δ-average of them.
    """
    # A δ-average turns from one law to the next δ times as sharply as a mixture does.
    step = 1 / (4 * max(1, delta))
    middle = math.ceil(step**-2) + _BLEND_REACH + 4
    roots = 2 * rates.T.sqrt().sort(1).values
    # At a small δ, its mass can lie between the laws, though never outside them.
    reach = _REACH / math.sqrt(min(1, delta))
    low = torch.maximum(roots - reach, roots[:, :1] - _REACH)
    high = torch.minimum(roots + reach, roots[:, -1:] + _REACH)
    length = math.ceil(float((high - low).max()) / step) + 1
    size = len(rates) * (len(rates) * length + middle)
    require_memory(200 * size, job="The mixture of these counts", remedy="Pass a larger delta.")
    # Each law has a window on one lattice. A window that would overlap the last is moved up.
    shifts = length * torch.arange(len(rates))
    firsts = (low.clamp(min=2 * math.sqrt(middle - _BLEND_REACH)) / step).floor()
    firsts = (firsts - shifts).cummax(1).values + shifts

    whole = torch.arange(middle + _BLEND_REACH, dtype=rates.dtype)
    rows = max(1, _TILE_VALUES // size)
    for some, first in zip(rates.split(rows, 1), firsts.split(rows), strict=True):
        law = PoissonLaw(some[..., None])
        halves = (first[..., None] + torch.arange(length)).flatten(1) * step / 2
        small = law.log_prob(whole) + torch.special.log_ndtr((middle - whole) / _BLEND)
        large = law.log_prob(halves**2) + torch.special.log_ndtr((halves**2 - middle) / _BLEND)
        yield torch.cat([small, large + (halves * step).log()], 2)
