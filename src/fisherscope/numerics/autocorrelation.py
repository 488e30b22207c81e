"""The Monte Carlo error of a mean over Markov chains.

Chains are split in half, and their autocorrelations are summed by Geyer's initial monotone
sequence, as in Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), without rank normalising.
"""

import math
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor

FEWEST_DRAWS = 4


class ChainError(NamedTuple):
    """Each has the shape of one draw. An infinite series has an infinite standard error."""

    standard_error: Tensor
    effective_draws: Tensor
    r_hat: Tensor


def chain_error(series: Tensor) -> ChainError:
    """Return the error of the mean of `series`, which has shape (chains, draws, ...)."""
    series = series.detach()
    finite = series.isfinite().all(0).all(0)
    length = series.shape[1] // 2
    halves = torch.cat([series[:, :length], series[:, -length:]]).movedim((0, 1), (-2, -1))
    halves = halves.where(finite[..., None, None], 0)
    means = halves.mean(-1)
    size = next_fast_len(2 * length, real=True)
    spectrum = torch.fft.rfft(halves - means[..., None], size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(-2)
    covariances = torch.fft.irfft(power, size)[..., :length] / length
    within = covariances[..., 0] * length / (length - 1)
    pooled = covariances[..., 0] + means.var(-1)
    varies = pooled > 0

    correlations = 1 - (within[..., None] - covariances) / pooled.where(varies, 1)[..., None]
    correlations[..., 0] = 1
    pairs = correlations[..., : length // 2 * 2].unflatten(-1, (-1, 2)).sum(-1)
    total = halves.shape[-2] * length
    time = (2 * pairs.cummin(-1).values.clamp(min=0).sum(-1) - 1).clamp(min=1 / math.log10(total))
    effective = (total / time).where(varies, total)
    error = (pooled / effective).sqrt().where(finite, math.inf)
    return ChainError(error, effective, (pooled / within).sqrt().where(varies, 1))
