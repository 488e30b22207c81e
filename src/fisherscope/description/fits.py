"""Checks that a model's parameters are the best in its domain, as its code length assumes."""

import math

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator
from fisherscope.description.extent import Extent
from fisherscope.description.likelihood import CodeLength

_STREAM = 16
# A fit on the boundary may have been rounded to this far outside it, as a share of the width.
_SLACK = 1e-5
# A good fit takes one step. From a face, where F is huge, the first few are short.
_MOST_STEPS, _SETTLED = 12, 0.01
# A step runs the model twice for each axis, so a large model gets fewer steps.
_PROBED_AXES = 400


def nearest_inside(theta: Tensor, extent: Extent) -> Tensor:
    """Return a point of the domain next to `theta`, or raise if there is none."""
    shares = (theta.numpy() - extent.low) / extent.widths
    outside = np.flatnonzero(np.abs(shares - 0.5) > 0.5 + _SLACK)
    if len(outside):
        at = outside[0]
        raise InputError(
            f"The fitted parameter {at} is {float(theta[at]):.6g}, outside the domain's "
            f"[{extent.low[at]:.6g}, {extent.high[at]:.6g}]. Widen the domain, or fit within it."
        )
    jitter = _SLACK * generator(0, _STREAM).standard_normal((4096, extent.d))
    for nearby in (extent.at(shares[None]), extent.at(shares + jitter)):
        if (inside := extent.contains(nearby)).any():
            return nearby[int(inside.argmax())]
    raise InputError("The fitted parameters break the domain's where=. Fit within the constraint.")


def refitted_length(likelihood: CodeLength, start: Tensor, extent: Extent) -> float:
    """Return the code length, in nats, that Fisher scoring reaches from `start`.

    Only points of the domain are tried, so a fit on its boundary is not faulted.
    """
    shortest = float(likelihood.lengths(start[None]))
    for _ in range(min(_MOST_STEPS, 1 + _PROBED_AXES // extent.d)):
        start, length = _scoring_step(likelihood, start, extent)
        settled = not length < shortest - _SETTLED
        shortest = min(length, shortest)
        if settled:
            break
    return shortest


def _scoring_step(likelihood: CodeLength, start: Tensor, extent: Extent) -> tuple[Tensor, float]:
    """Return the best θ that one step tries, and its code length."""
    widths = torch.from_numpy(extent.widths)
    # The identity keeps a step within the size of the domain where F is nearly singular.
    values, vectors = torch.linalg.eigh(likelihood.information(start) * widths[:, None] * widths)
    axes = (vectors * (values.clamp_min(0) + 1).rsqrt()).T * widths

    def placed(steps: Tensor) -> Tensor:
        return extent.at(((start + steps).numpy() - extent.low) / extent.widths)

    def lengths(steps: Tensor) -> Tensor:
        thetas = placed(steps)
        inside = torch.from_numpy(extent.contains(thetas))
        found = torch.full((len(steps),), math.inf, dtype=torch.float64)
        if inside.any():
            found[inside] = likelihood.lengths(thetas[inside])
        return found

    ahead, behind = lengths(0.1 * axes), lengths(-0.1 * axes)
    slopes = ((ahead - behind) / 0.2).nan_to_num(0.0, 0.0, 0.0)
    steps = -(0.5 ** torch.arange(8.0))[:, None] * (slopes @ axes)
    found = torch.cat([ahead, behind, lengths(steps)]).nan_to_num(math.inf, math.inf)
    best = int(found.argmin())
    return placed(torch.cat([0.1 * axes, -0.1 * axes, steps])[best]), float(found[best])
