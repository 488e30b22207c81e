"""The check of autograd against differences of the model's own outputs, and against float64.

Along a random direction v, and for random weights w, wᵀJv is found twice: by a backward pass, and
by central differences. Kinks, curvature and rounding all spoil differences in a way that depends
on the step. So autograd is at fault only if two steps agree far better with each other than with
it, and do so again at a second point.
"""

import copy
import math
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from fisherscope.core.errors import UnsupportedError
from fisherscope.core.seeds import GENERIC_DIRECTIONS, generator
from fisherscope.fisher.sources.autograd.guard import gradients
from fisherscope.fisher.sources.autograd.inspection import Trace, agree
from fisherscope.fisher.sources.autograd.measurement import OutputMap
from fisherscope.models.batch import Batch
from fisherscope.models.parameters import ScalarNames
from fisherscope.models.rewriting import PlainLookups
from fisherscope.models.session import LEAVES_TORCH, TorchModel

# Relative steps, in the order tried, and the relative gap that ends the check at once.
_STEPS = {torch.float64: (1e-6, 1e-7, 1e-5, 1e-4, 1e-3), torch.float32: (1e-3, 1e-2, 1e-4)}
_AGREEMENT = {torch.float64: 1e-6, torch.float32: 3e-3}
# How many times its own spread a difference must lie from autograd to count against it.
_MARGIN = 10
# A smaller gap, as an iterative solver's backward pass leaves, goes into the noise floor.
_APPROXIMATE = 1e-3
# Float32 derivatives with a larger error than this are found again in float64.
_SATURATED = 3e-5
# The inputs tried fill this many bytes of a forward pass; a larger model is tried in float32.
_SAMPLE_BYTES, _SAMPLE_INPUTS, _WIDE_BYTES = 2**20, 32, 2**30
_POSITIONS = 16
# Stands in for parameters that are exactly 0, which hide others and put units on their kinks.
_NEARLY_ZERO = 1e-3

_REATTACHED = (
    "The model changes its own backward pass, as detach, no_grad, torch.tensor, a gradient hook "
    "or scale_grad_by_freq does. That was undone, so these are the derivatives of its outputs, "
    "and not its training gradients. To hold parameters fixed, leave them out with params=."
)


def verify(model: TorchModel, measurement: OutputMap, trace: Trace, batch: Batch) -> list[str]:
    """Set `model` to run so that its derivatives are true, and return warnings; or refuse it."""
    count = min(len(batch), _SAMPLE_INPUTS, max(1, _SAMPLE_BYTES // max(1, trace.forward_bytes)))
    sample = batch.take((2 * torch.arange(count) + 1) * len(batch) // (2 * count))
    fits = trace.forward_bytes + model.bytes <= _WIDE_BYTES
    check, warnings = _Check(model, measurement, sample, fits), []
    gap = check.gap()
    if gap:
        mended = copy.copy(model)
        mended.reattached = True
        with suppress(Exception):  # Such as a write to a parameter, which needs its no_grad.
            again = _Check(mended, measurement, sample, fits)
            if again.found is not None and agree(again.outputs, check.outputs):
                check, gap, model.reattached = again, again.gap(), True
                warnings.append(_REATTACHED)
    if gap > _APPROXIMATE or (gap and trace.branches):
        raise UnsupportedError(
            f"Autograd does not give the derivative of the model's outputs in {check.culprit()}: "
            f"it is {100 * gap:.3g}% off their differences. {LEAVES_TORCH} Otherwise remove the "
            "custom backward pass, surrogate gradient or write to .data, or leave those "
            "parameters out with params=."
        )
    if gap:
        warnings.append(
            f"The model's backward pass differs from the derivative of its outputs by {gap:.1g} "
            "of their size. The noise floor allows for that."
        )
    if check.rounding > _SATURATED:
        model.dtype, model.widened = torch.float64, True
    model.derivative_error = max(gap, check.rounding * (model.dtype != torch.float64))
    return warnings


@dataclass(frozen=True)
class _Gradient:
    """The outputs at θ, and the gradient of their sum weighted by Sᵀw, for the family's root S."""

    theta: Tensor
    outputs: Tensor
    cotangent: Tensor
    values: Tensor


class _Check:
    """Runs in float64 where the model can, and else as it is.

    Attributes:
        found: At a point beside the current parameters, or None if they give nothing finite.
        rounding: The relative error of the model's own gradient, if float64 shows it.
    """

    def __init__(
        self, model: TorchModel, measurement: OutputMap, sample: Batch, fits: bool
    ) -> None:
        self._model, self._measurement, self._sample = model, measurement, sample
        self._precision, self.rounding = torch.float32, 0.0
        self._random = generator(GENERIC_DIRECTIONS)
        theta = model.current()
        zeros = theta == 0
        theta[zeros] = _NEARLY_ZERO * self._normal(int(zeros.sum())).to(model.dtype).double()
        self.found = own = self._gradient(theta)
        if own is None:
            return
        self.outputs = own.outputs
        if fits:
            self._model = copy.copy(model)
            self._model.dtype, self._model.widened = torch.float64, True
            wide = self._gradient(theta, own.cotangent)
            if wide is None or not agree(own.outputs, wide.outputs.to(own.outputs)):
                self._model = model
                return
            self.found, self._precision = wide, torch.float64
            if model.dtype != torch.float64 and wide.values.any():
                self.rounding = float(torch.dist(own.values, wide.values) / wide.values.norm())

    def gap(self, part: slice = slice(None)) -> float:
        """Return autograd's relative error in a `part` of θ, or 0 if differences show none."""
        if self.found is None or not (first := self._gap(self.found, part)):
            return 0.0
        # Ties between parameters make kinks too, and no two points share one.
        elsewhere = self.found.theta * (1 + 0.01 * self._normal(self._model.d))
        second = self._gradient(elsewhere)
        confirmed = 0.0 if second is None else self._gap(second, part)
        return max(first, confirmed) if confirmed else 0.0

    def culprit(self) -> str:
        """Name one parameter that is at fault, by bisection."""
        model = self._model
        names = ScalarNames(dict(zip(model.names, model.shapes, strict=True)))
        low, high = 0, model.d
        while high - low > 1:
            array = names[low].partition("[")[0]
            if high - low > 64 and array == names[high - 1].partition("[")[0]:
                return array
            middle = (low + high) // 2
            low, high = (low, middle) if self.gap(slice(low, middle)) else (middle, high)
        return str(names[low])

    def _gap(self, at: _Gradient, part: slice) -> float:
        direction = torch.zeros_like(at.theta)
        direction[part] = at.theta[part] * self._normal(len(direction[part]))
        claimed, earlier = float(at.values @ direction), []
        root = self._measurement.root(at.outputs, self._sample)
        sizes = at.outputs.double().nan_to_num(0, 0, 0)
        rounding = torch.finfo(self._precision).eps * float((at.cotangent * sizes).norm())
        for step in _STEPS[self._precision]:
            ends = [self._outputs(at.theta + side * step * direction) for side in (1, -1)]
            if (
                ends[0] is None
                or ends[1] is None
                or not ends[0].shape == ends[1].shape == sizes.shape
            ):
                continue
            # Equal infinities, as of a class that is ruled out, have not changed.
            change = torch.where(ends[0] == ends[1], 0, ends[0].double() - ends[1]) / (2 * step)
            slopes = root.push(change)
            miss = abs(float((at.cotangent * change).sum()) - claimed)
            size = max(float(slopes.norm()), abs(claimed))
            if not math.isfinite(miss + size):
                continue
            if not earlier and miss <= _AGREEMENT[self._precision] * size:
                return 0.0
            for other_step, other in earlier:
                spread = float(torch.dist(slopes, other))
                if 3 * spread > slopes.norm():  # A step is too long to show a slope at all.
                    continue
                spread += 4 * rounding / min(step, other_step)
                if miss > max(_MARGIN * spread, _AGREEMENT[self._precision] * size):
                    return miss / size
                if spread <= _AGREEMENT[self._precision] * size:
                    return 0.0
            earlier.append((step, slopes))
        return 0.0

    def _gradient(self, theta: Tensor, cotangent: Tensor | None = None) -> _Gradient | None:
        with suppress(Exception), self._model.session(theta) as session:
            with PlainLookups():
                outputs = self._measurement.outputs(session, session.arguments(self._sample))
            outputs = _some_positions(outputs)
            if cotangent is None:
                root = self._measurement.root(outputs.detach(), self._sample)
                shape = (*outputs.shape[:2], root.rows)
                cotangent = root.pull(self._normal(math.prod(shape)).view(shape).to(outputs.device))
            leaves = list(session.leaves.values())
            # Confident outputs would underflow in float32.
            scale = cotangent.abs().max()
            found = gradients(outputs, leaves, (cotangent / scale).to(outputs))
            parts = zip(found, leaves, strict=True)
            flat = [torch.zeros_like(p).flatten() if g is None else g.flatten() for g, p in parts]
            values = (torch.cat(flat).double() * scale).cpu()
            if values.isfinite().all():
                return _Gradient(theta, outputs.detach(), cotangent, values)
        return None

    def _outputs(self, theta: Tensor) -> Tensor | None:
        # A session each, so that nothing that one pass caches reaches the next.
        with suppress(Exception), self._model.session(theta, ()) as session, PlainLookups():
            outputs = self._measurement.outputs(session, session.arguments(self._sample))
            return _some_positions(outputs).detach()
        return None

    def _normal(self, count: int) -> Tensor:
        return torch.from_numpy(self._random.standard_normal(count))


def _some_positions(outputs: Tensor) -> Tensor:
    """A whole vocabulary at every position would take more memory than the model."""
    if outputs[0].numel() <= _SAMPLE_BYTES // 8:
        return outputs
    return outputs[:, :: -(-outputs.shape[1] // _POSITIONS)]
