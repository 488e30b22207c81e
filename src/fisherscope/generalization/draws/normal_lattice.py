"""The δ-average of many Gaussian densities, on evenly spaced nodes.

That average is analytic and decays fast, so the trapezoid rule converges geometrically: some sixty
nodes do what an adaptive rule spends thousands on. The rule's error is the integrand's Fourier
transform at the nodes' frequency, so an input is accepted only if the transform has already died
out at half of that.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fisherscope.divergences.laws import NormalLaw, ScalarLaw
from fisherscope.generalization.draws.weights import Weights

# Beyond this many standard deviations a member has 1e-19 of its mass.
_REACH = 9.0
# At half the frequency. The error of the rule is then near its square.
_ALIASING = 1e-8
_NODES_AN_SD = 2.25
# Below this the tails that the nodes leave out could matter.
_LEAST_LOG_MASS = -10.0
_MOST_NODES = 2048
_MOST_VALUES = 2**24
_TILE = 2**18


class LatticeSums(NamedTuple):
    """Integrals of ⟨p^δ⟩^(1/δ), each of shape (inputs,), and NaN where the rule does not serve."""

    log_mass: Tensor
    mean: Tensor
    variance: Tensor
    standard_error: Tensor


def lattice_sums(
    members: ScalarLaw, weights: Weights, delta: float, *, with_error: bool = False
) -> LatticeSums:
    """Return the sums for members whose batch is (*inputs, draws), with the inputs flattened.

    The rule serves Gaussian members that need no gradient, unless δ is so near 0 that the power
    1/δ would magnify rounding. The mean's standard error is computed only `with_error`.
    """
    draws, inputs = members.shape[-1], math.prod(members.shape[:-1])
    sums = weights.values.new_full((4, inputs), math.nan)
    tensors = [weights.values, *(tensor for tensor, _ in members.tensors())]
    needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if needs_gradient or abs(delta) < 1e-2 or type(members) is not NormalLaw:
        return LatticeSums(*sums)
    location, scale = (t.expand(members.shape).reshape(inputs, draws) for t in tensors[1:])
    # Measured from a member, since the nodes could not resolve a small spread about a large mean.
    origin = location[:, :1]
    low = (location - origin - _REACH * scale).amin(1)
    high = (location - origin + _REACH * scale).amax(1)
    needed = (_NODES_AN_SD * (high - low) / scale.amin(1) / 16).ceil() * 16 + 1
    pending = needed <= min(_MOST_NODES, _MOST_VALUES / draws)
    while pending.any():
        nodes = int(needed[pending].min())
        chosen = (pending & (needed == nodes)).nonzero()[:, 0]
        steps = torch.linspace(0, 1, nodes, dtype=low.dtype, device=low.device)
        for rows in chosen.split(max(1, _TILE // (nodes * draws))):
            y = low[rows, None] + (high - low)[rows, None] * steps
            centred = NormalLaw(location[rows] - origin[rows], scale[rows])
            sums[:, rows] = _trapezoid(centred, weights, delta, y, with_error)
        needed[chosen] = 2 * nodes - 1
        pending &= sums[0].isnan() & (needed <= min(_MOST_NODES, _MOST_VALUES / draws))
    sums[1] += origin[:, 0]
    return LatticeSums(*sums)


def _trapezoid(
    members: NormalLaw, weights: Weights, delta: float, y: Tensor, with_error: bool
) -> Tensor:
    """Return the sums (4, inputs), given members (inputs, draws) and y (inputs, nodes)."""
    scale = members.scale[:, None]
    z = (y[..., None] - members.location[:, None]).div_(scale)
    logs = torch.addcmul(-delta * scale.log(), z, z, value=-delta / 2, out=z)
    pivot = logs.amax(-1, keepdim=True)
    # Subnormal results are a hundred times slower, and add nothing.
    powers = logs.sub_(pivot).clamp_min_(-700).exp_()
    averages = powers @ weights.values
    log_density = (averages.log() + pivot[..., 0]) / delta - math.log(2 * math.pi) / 2

    masses = log_density.softmax(1)
    log_mass = log_density.logsumexp(1) + ((y[:, -1] - y[:, 0]) / (y.shape[1] - 1)).log()
    mean = (masses * y).sum(1)
    deviations = y - mean[:, None]
    error = torch.zeros_like(mean)
    if with_error:
        # The delta method: a draw moves log p̂(y) by (p/p̂)^δ/δ, less a constant.
        moves = ((masses * deviations / averages)[:, None] @ powers)[:, 0] / delta
        error = weights.standard_error(moves.T)
    spectrum = torch.fft.rfft(masses).abs()
    is_resolved = spectrum[:, 9 * spectrum.shape[1] // 10 :].amax(1) < _ALIASING
    is_sound = is_resolved & (log_mass > _LEAST_LOG_MASS) & (averages.amin(1) > 1e-280)
    sums = torch.stack([log_mass, mean, (masses * deviations**2).sum(1), error])
    return sums.where(is_sound, math.nan)
