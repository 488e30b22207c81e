"""The δ-divergence as a training loss."""

from typing import Any

from torch import Tensor, nn

from fisherscope.core.arguments import one_of, real_number, switch, whole_number
from fisherscope.core.errors import InputError
from fisherscope.divergences.distributions import check_form
from fisherscope.divergences.finite import Finite, Form, log_softmax
from fisherscope.divergences.measures import outcome_shares
from fisherscope.numerics.powers import saturate
from fisherscope.numerics.real_arrays import check_measure, finite_tensor


class DeltaLoss(nn.Module):
    """D_δ(target, softmax(input)), with the conventions of `torch.nn.CrossEntropyLoss`.

    `input` holds logits, with shape (C,), (N, C) or (N, C, ...). `target` holds class indices,
    without the class axis, or probabilities of the input's shape. At δ = 1 the loss is the cross
    entropy for indices, and `KLDivLoss(reduction="batchmean")` for probabilities of shape (N, C).

    Args:
        delta: Any real number; above 0 for class indices.
        weight: One for each class, for class indices. "mean" then divides by their sum.
        ignore_index: A class index that adds nothing to the loss or to the mean's divisor.
        reduction: "mean" or "sum" over everything but the classes, or "none".
        log_target: Whether a target of the input's shape holds log-probabilities.

    Examples:
        >>> import torch, fisherscope as fs
        >>> fs.DeltaLoss(1)(torch.zeros(3, 2), torch.tensor([0, 1, 1]))
        tensor(0.6931)
    """

    weight: Tensor | None

    def __init__(
        self,
        delta: float,
        *,
        weight: Any = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        log_target: bool = False,
    ) -> None:
        super().__init__()
        self.delta = real_number("delta", delta)
        self.ignore_index = whole_number("ignore_index", ignore_index, least=-(2**63))
        self.reduction = one_of("reduction", reduction, ("mean", "sum", "none"))
        self.log_target = switch("log_target", log_target)
        if weight is not None:
            weight = finite_tensor("weight", weight).detach().clone()
            check_measure("weight", weight)
        self.register_buffer("weight", weight)

    def extra_repr(self) -> str:
        return f"delta={self.delta:g}, reduction={self.reduction!r}"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not (isinstance(input, Tensor) and isinstance(target, Tensor)):
            raise InputError("The input and the target must be tensors. Use torch.as_tensor.")
        input, target = input.to_dense(), target.to_dense()
        axis = min(1, input.ndim - 1)
        if not input.is_floating_point() or axis < 0 or not input.shape[axis]:
            raise InputError(
                f"The input is {input.dtype} of shape {tuple(input.shape)}. Pass floating-point "
                "logits with the classes on axis 1."
            )
        if target.is_complex() or target.device != input.device:
            raise InputError("The target is complex, or on another device than the input. Fix it.")
        logits = input.movedim(axis, -1).double()
        check_form("The input", logits, Form.LOGITS)
        expected = input.shape if target.is_floating_point() else logits.shape[:-1]
        if target.shape != expected:
            raise InputError(
                f"The target has shape {tuple(target.shape)}. Pass class indices of shape "
                f"{tuple(logits.shape[:-1])}, or probabilities of shape {tuple(input.shape)}."
            )
        if target.is_floating_point():
            losses = self._against_probabilities(logits, target.movedim(axis, -1).double())
            divisor: Tensor | int = losses.numel()
        else:
            losses, divisor = self._against_labels(logits, target.long())
        if self.reduction != "none":
            losses = losses.sum() / (divisor if self.reduction == "mean" else 1)
        return losses.to(input.dtype)

    def _against_probabilities(self, logits: Tensor, target: Tensor) -> Tensor:
        if self.weight is not None:
            raise InputError("weight= applies to class indices. Drop it for probabilities.")
        remedy = "For logits, pass their softmax; for logarithms, log_target=True."
        check_measure("The target", target, log=self.log_target, remedy=remedy)
        logs = Finite(target, Form.LOG_MEASURE if self.log_target else Form.MEASURE).logs()
        return outcome_shares(logs, log_softmax(logits), self.delta, log=True).sum(-1)

    def _against_labels(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        classes, counted = logits.shape[-1], labels.double() != float(self.ignore_index)
        if self.delta <= 0:
            raise InputError(
                f"At δ = {self.delta:g} the loss of a class index is infinite, since it rules the "
                "other classes out. Use a δ above 0, or positive probabilities as the target."
            )
        labels = labels.where(counted, 0)
        if ((labels < 0) | (labels >= classes)).any():
            raise InputError(f"A class index lies outside 0 to {classes - 1}. Check the target.")
        weights = counted.double()
        if self.weight is not None:
            if self.weight.shape != (classes,):
                raise InputError(f"weight needs one entry for each of the {classes} classes.")
            weights = weights * self.weight.to(logits)[labels]
        surprise = -log_softmax(logits).gather(-1, labels[..., None])[..., 0]
        losses = saturate(surprise.where(weights > 0, 0), 1 - self.delta) / self.delta
        return weights * losses, weights.sum()
