"""The check of autograd against differences of the model's own outputs, and against float64.

Along a random direction v, and for random weights w, wᵀJv is found twice: by a backward pass, and
by central differences. Kinks, curvature and rounding all spoil differences in a way that depends
on the step. So autograd is at fault only if two steps agree far better with each other than with
it, and do so again at a second point.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from fisherscope.core.errors import UnsupportedError
from fisherscope.core.seeds import GENERIC_DIRECTIONS, generator
from fisherscope.fisher.blocks import matrix_shape
from fisherscope.fisher.sources.autograd.guard import gradients
from fisherscope.fisher.sources.autograd.inspection import Trace, agree
from fisherscope.fisher.sources.autograd.measurement import OutputMap
from fisherscope.models.batch import Batch
from fisherscope.models.rewriting import PlainLookups
from fisherscope.models.session import LEAVES_TORCH, Session, TorchModel

# Relative steps in the order tried, a last one that may acquit, and the relative gap that
# ends the check at once.
_STEPS = {torch.float64: (1e-6, 1e-7, 1e-5, 1e-4, 1e-3), torch.float32: (1e-3, 1e-2, 1e-4)}
_FINEST = 1e-10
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
# In a formula, one parameter may outweigh another by any factor and hide its fault. So in a model
# with few parameters, those that are faint beside the strongest are tried again alone.
_FORMULA_PARAMETERS, _FAINT = 32, 1e-2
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
    if check.found is None and model.typical is not None:
        model.typical = None
        return verify(model, measurement, trace, batch)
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


# A relative change θ ⊙ abᵀ of each parameter, as its pair (a, b). Random ones are generic, yet
# cost far less than a random number for each entry.
Direction = list[tuple[Tensor, Tensor]]
Move = tuple[float, Direction]


@dataclass(frozen=True)
class _Gradient:
    """The gradient of the outputs' sum, weighted by Sᵀw for the family's root S.

    Attributes:
        moves: What leads to the point from the model's typical parameters.
        relative: θ ⊙ the gradient, for each parameter as a matrix.
        probe: The gradient times a fixed random vector, parameter by parameter.
    """

    moves: list[Move]
    outputs: Tensor
    cotangent: Tensor
    relative: list[Tensor]
    probe: Tensor


class _Check:
    """Runs in float64 where the model can, and else as it is.

    Attributes:
        found: At the model's typical parameters, or None if they give nothing finite.
        rounding: The relative error of the model's own gradient, if float64 shows it.
    """

    def __init__(
        self, model: TorchModel, measurement: OutputMap, sample: Batch, fits: bool
    ) -> None:
        self._model, self._measurement, self._sample = model, measurement, sample
        self._precision, self.rounding = torch.float32, 0.0
        self._random = generator(GENERIC_DIRECTIONS)
        self._shapes = [matrix_shape(shape) for shape in model.shapes]
        self._probes, self._zeros = self._direction(), {}
        self._moving = torch.ones(sum(height for height, _ in self._shapes), dtype=torch.bool)
        values = model.parameters()
        if model.typical is not None:
            values = list(model.typical.to(model.dtype).split([p.numel() for p in values]))
        for index, parameter in enumerate(values):
            if count := parameter.numel() - int(parameter.count_nonzero()):
                self._zeros[index] = (_NEARLY_ZERO * self._normal(count)).to(model.dtype)
        self.found = own = self._gradient([])
        if own is None:
            return
        self.outputs = own.outputs
        if fits:
            self._model = copy.copy(model)
            self._model.dtype, self._model.widened = torch.float64, True
            wide = self._gradient([], own.cotangent)
            if wide is None or not agree(own.outputs, wide.outputs.to(own.outputs)):
                self._model = model
                return
            self.found, self._precision = wide, torch.float64
            if model.dtype != torch.float64 and wide.probe.any():
                self.rounding = float(torch.dist(own.probe, wide.probe) / wide.probe.norm())

    def gap(self) -> float:
        """Return autograd's relative error, or 0 if differences show none."""
        gap = self._confirmed_gap()
        few = self._model.d <= _FORMULA_PARAMETERS and self._precision == torch.float64
        if self.found is None or not few:
            return gap
        strengths = torch.cat([matrix.norm(dim=1).cpu() for matrix in self.found.relative])
        worst = self._moving
        while gap <= _APPROXIMATE:
            faint = strengths < _FAINT * strengths[self._moving].max()
            if not faint.any():
                break
            self._moving = faint
            if (found := self._confirmed_gap()) > gap:
                gap, worst = found, faint
        self._moving = worst
        return gap

    def _confirmed_gap(self, rows: slice = slice(None)) -> float:
        """`rows` moves only those of the parameters' rows, counted through them all."""
        moved = torch.zeros_like(self._moving)
        moved[rows] = self._moving[rows]
        if self.found is None or not (first := self._gap(self.found, self._direction(moved))):
            return 0.0
        # Ties between parameters make kinks too, and no two points share one.
        second = self._gradient([(0.01, self._direction())])
        confirmed = 0.0 if second is None else self._gap(second, self._direction(moved))
        return max(first, confirmed) if confirmed else 0.0

    def culprit(self) -> str:
        """Name one parameter that is at fault, by bisection."""
        names = [
            f"{name}[{row}]" if len(shape) == 1 and shape[0] <= 64 else name
            for name, shape in zip(self._model.names, self._model.shapes, strict=True)
            for row in range(matrix_shape(shape)[0])
        ]
        low, high = 0, len(names)
        while names[low] != names[high - 1]:
            middle = (low + high) // 2
            at_fault = self._confirmed_gap(slice(low, middle))
            low, high = (low, middle) if at_fault else (middle, high)
        return names[low]

    def _gap(self, at: _Gradient, direction: Direction) -> float:
        terms = zip(direction, at.relative, strict=True)
        scale = float(at.cotangent.abs().max())
        claimed = scale * sum(float(a.to(m) @ m @ b.to(m)) for (a, b), m in terms)
        root = self._measurement.root(at.outputs, self._sample)
        sizes = at.outputs.double().nan_to_num(0, 0, 0)
        rounding = torch.finfo(self._precision).eps * float((at.cotangent * sizes).norm())
        agreement = _AGREEMENT[self._precision]

        def differenced(step: float) -> tuple[Tensor, float]:
            """Return the outputs' slopes and autograd's miss, which is NaN if the model fails."""
            ahead, behind = (self._outputs([*at.moves, (h, direction)]) for h in (step, -step))
            if ahead is None or behind is None or not ahead.shape == behind.shape == sizes.shape:
                return sizes, math.nan
            # Equal infinities, as of a class that is ruled out, have not changed.
            change = torch.where(ahead == behind, 0, ahead.double() - behind) / (2 * step)
            return root.push(change), abs(float((at.cotangent * change).sum()) - claimed)

        earlier: list[tuple[float, Tensor]] = []
        for step in _STEPS[self._precision]:
            slopes, miss = differenced(step)
            size = max(float(slopes.norm()), abs(claimed))
            if not math.isfinite(miss + size):
                continue
            if not earlier and miss <= agreement * size:
                return 0.0
            for other_step, other in earlier:
                spread = float(torch.dist(slopes, other))
                if 3 * spread > slopes.norm():  # A step is too long to show a slope at all.
                    continue
                spread += 4 * rounding / min(step, other_step)
                if miss > max(_MARGIN * spread, agreement * size):
                    # Both steps may have passed over a small, quick ripple.
                    visible = rounding / _FINEST < miss / 50
                    return 0.0 if visible and differenced(_FINEST)[1] < miss / 50 else miss / size
                if spread <= agreement * size:
                    return 0.0
            earlier.append((step, slopes))
        return 0.0

    def _gradient(self, moves: list[Move], cotangent: Tensor | None = None) -> _Gradient | None:
        with suppress(Exception), self._moved(moves) as session:
            leaves = list(session.leaves.values())
            # Copied first, since the pass may write to them.
            relative = [leaf.detach().clone() for leaf in leaves]
            outputs = self._forward(session)
            if cotangent is None:
                root = self._measurement.root(outputs.detach(), self._sample)
                shape = (*outputs.shape[:2], root.rows)
                cotangent = root.pull(self._normal(math.prod(shape)).view(shape).to(outputs.device))
            # Scaled, since confident outputs would underflow in float32.
            found = gradients(outputs, leaves, (cotangent / cotangent.abs().max()).to(outputs))
            probes = []
            for index, (gradient, (_, b)) in enumerate(zip(found, self._probes, strict=True)):
                gradient = torch.zeros_like(leaves[index]) if gradient is None else gradient
                probes.append((gradient.reshape(-1, len(b)) @ b.to(gradient)).double())
                relative[index] = relative[index].mul_(gradient).reshape(-1, len(b))
            if (probe := torch.cat(probes)).isfinite().all():
                return _Gradient(moves, outputs.detach(), cotangent, relative, probe)
        return None

    def _outputs(self, moves: list[Move]) -> Tensor | None:
        with suppress(Exception), self._moved(moves) as session:
            return self._forward(session).detach()
        return None

    @contextmanager
    def _moved(self, moves: list[Move]) -> Iterator[Session]:
        # A session each, so that nothing that one pass caches reaches the next.
        with self._model.session(self._model.typical, writable=True) as session:
            for index, leaf in session.leaves.items():
                values = leaf.detach()
                if index in self._zeros:
                    values.masked_scatter_(values == 0, self._zeros[index].to(values))
                for step, direction in moves:
                    a, b = (part.to(values) for part in direction[index])
                    values *= torch.addr(a.new_ones(()), a, b, alpha=step).view(values.shape)
            yield session

    def _forward(self, session: Session) -> Tensor:
        arguments = session.arguments(self._sample)
        with PlainLookups():
            outputs = self._measurement.outputs(session, arguments)
        # A whole vocabulary at every position would take more memory than the model.
        if outputs[0].numel() <= _SAMPLE_BYTES // 8:
            return outputs
        return outputs[:, :: -(-outputs.shape[1] // _POSITIONS)]

    def _direction(self, rows: Tensor | slice = slice(None)) -> Direction:
        heights, widths = zip(*self._shapes, strict=True)
        left = torch.zeros(sum(heights), dtype=torch.float64)
        left[rows] = self._normal(len(left[rows]))
        right = [self._normal(width) if width > 1 else left.new_ones(1) for width in widths]
        return list(zip(left.split(heights), right, strict=True))

    def _normal(self, count: int) -> Tensor:
        return torch.from_numpy(self._random.standard_normal(count))
