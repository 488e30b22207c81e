"""One fitted model of a comparison: checked against the data, and then measured."""

import math

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.core.seeds import FIT_JITTER, GENERIC_POINTS, generator
from fisherscope.description.complexity import rissanen_complexity, shtarkov_complexity
from fisherscope.description.extent import Extent
from fisherscope.description.likelihood import CodeLength
from fisherscope.description.ranking import Length, Standing
from fisherscope.dimension.effort import Effort
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import Engine

# A fit on the boundary may have been rounded to this far outside it, as a share of the width.
_SLACK = 1e-5
# A good fit takes one step. From a face, where F is huge, the first few are short.
_MOST_STEPS, _SETTLED = 12, 0.01
# A step runs the model twice for each axis, so a large model gets fewer steps.
_PROBED_AXES = 400
_BALL = (
    "The ball is centred on the fit, and the code leaves out the cost of naming that centre. Use "
    "a Box that was chosen without looking at y."
)


class FittedCode:
    """Making one is quick, so every model's faults show before any integral is taken.

    Attributes:
        n: The number of observations.
        assumptions: What its length rests on, as warnings.
    """

    def __init__(
        self,
        engine: Engine,
        likelihood: CodeLength,
        domain: Box | Ball,
        noise: tuple[float, float] | None,
    ) -> None:
        self._engine, self._domain, self._noise = engine, domain, noise
        self._repeats, self.discrete = likelihood.repeats.numpy(), likelihood.discrete
        self.n = int(self._repeats.sum())
        extent, theta = Extent(domain, engine), engine.current()
        start = _nearest_inside(theta, extent)
        self._data = float(likelihood.lengths(theta[None]))
        if math.isnan(self._data):
            raise InputError("The likelihood of y is NaN at the fitted parameters. Check the fit.")
        self._refitted = min(self._data, _refitted_length(likelihood, start, extent))
        self.assumptions = [_BALL] if isinstance(domain, Ball) else []

    def standing(self, effort: Effort, unit: float, *, exact: bool) -> Standing:
        """Add the complexity, and return the length in units of `unit` nats."""
        task = self._engine, self._domain, np.array(float(self.n))
        uneven = self._repeats if np.ptp(self._repeats) else None
        if exact:
            found, (whole,) = shtarkov_complexity(*task, uneven)
            likely = whole.searched
        else:
            found = rissanen_complexity(*task, effort, Runner(), self._noise, uneven)
            likely = found.upper
        ends = (found.value, found.lower, found.upper, likely)
        total, lower, upper, likely = ((self._data + end) / unit for end in ends)
        parts = (self._data / unit, found.value / unit, found.remainder / unit)
        length = Length(total, lower, upper, found.kind, *parts, found.d, found.domain)
        refitted, gain = (self._refitted + found.value) / unit, self._data - self._refitted
        return Standing(length, likely, refitted, gain, (*found.warnings, *self.assumptions))


def _nearest_inside(theta: Tensor, extent: Extent) -> Tensor:
    """Return a point of the domain next to `theta`, or raise if there is none."""
    shares = (theta.numpy() - extent.low) / extent.widths
    outside = np.flatnonzero(np.abs(shares - 0.5) > 0.5 + _SLACK)
    if len(outside):
        at = outside[0]
        raise InputError(
            f"The fitted parameter {at} is {float(theta[at]):.6g}, outside the domain's "
            f"[{extent.low[at]:.6g}, {extent.high[at]:.6g}]. Widen the domain, or fit within it."
        )
    jitter = _SLACK * generator(GENERIC_POINTS, FIT_JITTER).standard_normal((4096, extent.d))
    for nearby in (extent.at(shares[None]), extent.at(shares + jitter)):
        if (inside := extent.contains(nearby)).any():
            return nearby[int(inside.argmax())]
    raise InputError("The fitted parameters break the domain's where=. Fit within the constraint.")


def _refitted_length(likelihood: CodeLength, start: Tensor, extent: Extent) -> float:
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
