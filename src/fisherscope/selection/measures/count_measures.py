"""Poisson laws on a few hundred shared nodes, whose sums are those over all counts to 7 digits.

Twice the root of a count has a spread of about 1 at every rate. So small counts are summed one by
one and, blended smoothly, larger ones by the trapezoid rule in that root. A rate of a billion then
costs no more than a rate of ten.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from fisherscope.divergences.laws import PoissonLaw
from fisherscope.execution.memory import require_memory

# In roots: beyond this distance from its rate, a law has under e^-25 of its mass.
_REACH = 10
# In counts: the blend's standard deviation, and the distance from its middle at which it ends.
_BLEND, _BLEND_REACH = 2.8, 20
_TILE_VALUES = 2**17


def count_measures(rates: Tensor, delta: float) -> Iterator[Tensor]:
    """Yield log(probability·weight) for runs of rows, shape (laws, rows, nodes).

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
