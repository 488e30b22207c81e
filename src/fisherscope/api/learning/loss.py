"""The δ-divergence as a training loss."""

from typing import Any

import torch
from torch import Tensor, nn

from fisherscope.core.arguments import one_of, real_number, switch, whole_number
from fisherscope.core.errors import InputError
from fisherscope.divergences.logit_losses import LossForm, row_losses
from fisherscope.numerics.powers import saturate
from fisherscope.numerics.real_arrays import check_measure, finite_tensor


class DeltaLoss(nn.Module):
    """D_δ(target, softmax(input / temperature)), with `CrossEntropyLoss`'s conventions.

    `input` holds logits, with shape (C,), (N, C) or (N, C, ...). `target` holds class indices,
    without the class axis, or probabilities of the input's shape. At δ = 1 the loss is the cross
    entropy for indices, and `KLDivLoss(reduction="batchmean")` for probabilities of shape (N, C).
    It is computed in float64, and works under `torch.compile` and `torch.func`'s transforms.

    Args:
        delta: Any real number; above 0 for class indices.
        weight: One for each class, for class indices. "mean" then divides by their sum.
        ignore_index: A class index that adds nothing to the loss or to the mean's divisor.
        reduction: "mean" or "sum" over everything but the classes, or "none".
        log_target: Whether a target of the input's shape holds log-probabilities.
        temperature: What divides the logits. The target is used as it is, and the loss is not
            multiplied by the temperature's square.

    Examples:
        >>> import torch, fisherscope as fs
        >>> fs.DeltaLoss(1)(torch.zeros(3, 2), torch.tensor([0, 1, 1]))
        tensor(0.6931)
    """

    weight: Tensor | None
    temperature = 1.0  # Of a loss that was pickled without one.

    def __init__(
        self,
        delta: float,
        *,
        weight: Any = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        log_target: bool = False,
        temperature: float = 1.0,
    ) -> None:
        super().__init__()
        self.delta = real_number("delta", delta)
        self.ignore_index = whole_number("ignore_index", ignore_index, least=-(2**63))
        self.reduction = one_of("reduction", reduction, ("mean", "sum", "none"))
        self.log_target = switch("log_target", log_target)
        self.temperature = real_number("temperature", temperature)
        if self.temperature <= 0:
            raise InputError(f"temperature={temperature:g} is not positive. Pass 1 for no change.")
        if weight is not None:
            weight = finite_tensor("weight", weight).detach().clone()
            check_measure("weight", weight)
        self.register_buffer("weight", weight)

    def extra_repr(self) -> str:
        tempered = f", temperature={self.temperature:g}" if self.temperature != 1 else ""
        return f"delta={self.delta:g}, reduction={self.reduction!r}{tempered}"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not (isinstance(input, Tensor) and isinstance(target, Tensor)):
            raise InputError("The input and the target must be tensors. Use torch.as_tensor.")
        if input.layout != torch.strided or target.layout != torch.strided:
            input, target = input.to_dense(), target.to_dense()
        axis = min(1, input.ndim - 1)
        if not input.is_floating_point() or axis < 0 or not input.shape[axis]:
            raise InputError(
                f"The input is {input.dtype} of shape {tuple(input.shape)}. Pass floating-point "
                "logits with the classes on axis 1."
            )
        if target.is_complex() or target.device != input.device:
            raise InputError("The target is complex, or on another device than the input. Fix it.")
        *places, classes = input.movedim(axis, -1).shape
        expected = input.shape if target.is_floating_point() else tuple(places)
        if target.shape != expected:
            raise InputError(
                f"The target has shape {tuple(target.shape)}. Pass class indices of shape "
                f"{tuple(places)}, or probabilities of shape {tuple(input.shape)}."
            )
        logits = input.movedim(axis, -1).reshape(-1, classes)
        form = LossForm(self.delta, self.temperature, self.log_target)
        if not target.is_floating_point():
            losses, divisor = self._against_labels(logits, target.long().reshape(-1), form)
        elif self.weight is not None:
            raise InputError("weight= applies to class indices. Drop it for probabilities.")
        else:
            losses = row_losses(logits, target.movedim(axis, -1).reshape(-1, classes), form)
            divisor = losses.new_full((), len(losses))
        if self.reduction == "none":
            return losses.reshape(places).to(input.dtype)
        return (losses.sum() / (divisor if self.reduction == "mean" else 1)).to(input.dtype)

    def _against_labels(
        self, logits: Tensor, labels: Tensor, form: LossForm
    ) -> tuple[Tensor, Tensor]:
        classes, counted = logits.shape[-1], labels.double() != float(self.ignore_index)
        if self.delta <= 0:
            raise InputError(
                f"At δ = {self.delta:g} the loss of a class index is infinite, since it rules the "
                "other classes out. Use a δ above 0, or positive probabilities as the target."
            )
        labels, weights = labels.where(counted, 0), counted.double()
        surprise = row_losses(logits, labels, form)
        if self.weight is not None:
            if self.weight.shape != (classes,):
                raise InputError(f"weight needs one entry for each of the {classes} classes.")
            # Clamped, since a compiler may look the weights up before the labels are checked.
            weights = weights * self.weight.to(surprise)[labels.clamp(0, classes - 1)]
        losses = saturate(surprise.where(weights > 0, 0), 1 - self.delta) / self.delta
        return weights * losses, weights.sum()
