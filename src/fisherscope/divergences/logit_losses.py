"""D_δ(target, softmax(logits / temperature)) for each row, fast enough to train a language model.

`row_losses` goes through the rows in cache-sized pieces of float64, and keeps only the gradient.
Whatever else autograd may ask for, such as second derivatives or `torch.func`'s transforms, is
answered by the same loss written in differentiable operations.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.divergences.distributions import check_form
from fisherscope.divergences.finite import Form, log_softmax
from fisherscope.divergences.measures import log_slope, outcome_shares
from fisherscope.numerics.partition import tiles
from fisherscope.numerics.powers import safe_log
from fisherscope.numerics.real_arrays import check_measure, extremes, is_transformed


class LossForm(NamedTuple):
    delta: float
    temperature: float
    log_target: bool


def row_losses(logits: Tensor, target: Tensor, form: LossForm) -> Tensor:
    """Return one float64 value a row, after checking the arguments' values.

    Args:
        logits: Shape (rows, classes).
        target: Probabilities of that shape, which give D_δ. Or class indices, shape (rows,),
            which give -log q of that class, since D_δ is a function of that alone.
        form: δ, what divides the logits, and whether `target` holds logarithms.
    """
    if not torch.compiler.is_compiling():
        if is_transformed(logits) or is_transformed(target):
            return _transformed(logits, target, form)
    elif torch._C._are_functorch_transforms_active():
        # Under a transform the loss branches on values, so that part is left uncompiled.
        return torch.compiler.disable(_transformed)(logits, target, form)
    wanted = [torch.is_grad_enabled() and tensor.requires_grad for tensor in (logits, target)]
    return _RowLosses.apply(logits, target, *form, *wanted)[0]


def _check(logits: Tensor, target: Tensor, form: LossForm) -> None:
    check_form("The input", logits, Form.LOGITS)
    classes = logits.shape[1]
    if target.is_floating_point():
        remedy = "For logits, pass their softmax; for logarithms, log_target=True."
        check_measure("The target", target, log=form.log_target, remedy=remedy)
    elif (ends := extremes(target))[0] < 0 or ends[1] >= classes:
        raise InputError(f"A class index lies outside 0 to {classes - 1}. Check the target.")


def _transformed(logits: Tensor, target: Tensor, form: LossForm) -> Tensor:
    _check(logits, target, form)
    return _differentiable(logits, target, form)


def _differentiable(logits: Tensor, target: Tensor, form: LossForm) -> Tensor:
    log_q = log_softmax(logits.double() / form.temperature)
    if not target.is_floating_point():
        return -log_q.gather(1, target[:, None])[:, 0]
    log_p = target.double() if form.log_target else safe_log(target.double())
    return outcome_shares(log_p, log_q, form.delta, log=True).sum(1)


def _outputs(
    logits: Tensor, target: Tensor, for_logits: bool, for_target: bool
) -> tuple[Tensor, Tensor, Tensor]:
    # Half precision would flush small gradients to zero before a loss scale could save them.
    dtype = torch.promote_types(logits.dtype, torch.float32)
    return (
        logits.new_empty(len(logits), dtype=torch.float64),
        logits.new_empty(logits.shape if for_logits else 0, dtype=dtype),
        logits.new_empty(
            logits.shape if for_target else 0, dtype=torch.promote_types(target.dtype, dtype)
        ),
    )


def _losses_and_gradients(
    logits: Tensor,
    target: Tensor,
    delta: float,
    temperature: float,
    log_target: bool,
    for_logits: bool,
    for_target: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's loss, its gradient in the tempered logits, and that in the target."""
    form, (rows, classes) = LossForm(delta, temperature, log_target), logits.shape
    losses, in_logits, in_target = _outputs(logits, target, for_logits, for_target)
    has_labels = not target.is_floating_point()
    if has_labels:
        _check(logits[:0], target, form)
    # Rounding in float64 is invisible in a narrower result until the loss is far smaller.
    least = 1e-3 if logits.dtype == torch.float64 else 1e-6
    for (tile,) in tiles((rows,), logits.device, depth=classes):
        x, given = logits[tile].to(torch.float64, copy=True), target[tile]
        x.sub_(x.amax(1, keepdim=True))
        if temperature != 1:
            x.div_(temperature)
        found = None
        if has_labels:
            found = _surprises(x, given[:, None])
        elif not for_target and abs(delta) < 10:
            found = _by_sums(x, given.double(), form, least)
        if found is None or not found[0].isfinite().all():
            _check(logits[tile], given, form)
        if found is None:
            log_p = given.double() if log_target else given.double().log()
            log_q = log_softmax(logits[tile].double() / temperature)
            found = _by_shares(log_p, log_q, delta)
            if for_target:
                slopes = log_slope(log_p, log_q, delta, 1 - delta)
                in_target[tile] = slopes if log_target else (slopes / given).where(given > 0, 0)
        losses[tile] = found[0]
        if for_logits:
            in_logits[tile] = found[1]
    return losses, in_logits, in_target


def _surprises(x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return -log q of each label and its gradient, for logits `x` whose greatest is 0."""
    own = x.gather(1, labels)
    # The other classes are summed apart, so that a loss near 0 keeps its digits.
    others = x.exp_().scatter_(1, labels, 0).sum(1, keepdim=True)
    gradients = x.scatter_(1, labels, -others).mul_(1 / (others + own.exp()))
    return ((others + own.expm1()).log1p() - own)[:, 0], gradients


def _by_sums(
    x: Tensor, target: Tensor, form: LossForm, least: float
) -> tuple[Tensor, Tensor] | None:
    """Return the losses and gradients by the plain formula, unless its terms have cancelled."""
    # q is `powers` over `total`. The division is left to the sums, which saves whole passes.
    delta, powers = form.delta, x.exp()
    total = powers.sum(1, keepdim=True)
    p = target.exp() if form.log_target else target
    mass = p.sum(1, keepdim=True)
    if delta in (0, 1):
        log_p = target if form.log_target else p.log()
        own, log_own, other = (p, log_p, x) if delta else (powers, x, log_p)
        terms = (log_own - other).mul_(own)
        if (sums := terms.sum(1, keepdim=True)).isnan().any():
            sums = terms.masked_fill_(log_own == -math.inf, 0).sum(1, keepdim=True)
        if delta:
            gaps = losses = sums + mass * total.log() + 1 - mass
            gradients = powers.mul_(mass / total).sub_(p)
        else:
            gaps = losses = sums / total - total.log() + mass - 1
            gradients = terms.addcmul_(powers, -sums / total).mul_(1 / total)
    else:
        factor = total ** (delta - 1)
        if delta == 0.5 and p.amin() >= 0:
            # One root in place of a logarithm and an exponential.
            blend = torch.mul(powers, p, out=x).sqrt_()
        else:
            log_p = target if form.log_target else p.log()
            blend = x.mul_(1 - delta).add_(log_p, alpha=delta).exp_()
        overlap = blend.sum(1, keepdim=True) * factor
        gaps = delta * mass + (1 - delta) - overlap
        losses = gaps / (delta * (1 - delta))
        gradients = powers.mul_(overlap / total / delta).addcmul_(blend, -factor / delta)
    is_sound = (losses + total).isfinite() & (gaps.abs() > least * max(1, abs(delta)) * (mass + 1))
    return (losses[:, 0], gradients) if is_sound.all() else None


def _by_shares(log_p: Tensor, log_q: Tensor, delta: float) -> tuple[Tensor, Tensor]:
    slopes = log_slope(log_q, log_p, 1 - delta, delta)
    # A row's gradient sums to 0. The likeliest class's entry would cancel, so it is set by that.
    top = log_q.argmax(1, keepdim=True)
    gradients = slopes.addcmul_(log_q.exp(), -slopes.sum(1, keepdim=True)).scatter_(1, top, 0)
    gradients.scatter_(1, top, -gradients.sum(1, keepdim=True))
    return outcome_shares(log_p, log_q, delta, log=True).sum(1), gradients


# As an operator it is opaque to torch.compile, so it may branch on values and check them.
_operator = torch.library.custom_op(
    "fisherscope::row_losses", _losses_and_gradients, mutates_args=()
)
_operator.register_fake(lambda logits, target, *rest: _outputs(logits, target, *rest[3:]))


class _RowLosses(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
        # Calling the operator would import the compiler, which takes seconds.
        return (_operator if torch.compiler.is_compiling() else _losses_and_gradients)(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.form = LossForm(*inputs[2:5])
        ctx.is_finite = not torch.compiler.is_compiling() and bool((output[0] < 1e30).all())
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[:2], *output[1:])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        logits, target, *stored = ctx.saved_tensors
        results: list[Tensor | None] = [None] * 7
        for i, argument in enumerate((logits, target)):
            if upstream is None or not ctx.needs_input_grad[i]:
                continue
            if torch.is_grad_enabled():
                # Through a view, so that a target computed from the logits is not counted twice.
                views = logits.view_as(logits), target.view_as(target)
                losses = _differentiable(*views, ctx.form)
                (results[i],) = torch.autograd.grad(losses, views[i], upstream, create_graph=True)
            else:
                factor = (upstream / (1 if i else ctx.form.temperature))[:, None]
                product = stored[i] * factor.to(stored[i].dtype)
                # An infinite slope that nothing downstream uses must not turn into NaN.
                product = product if ctx.is_finite else product.masked_fill_(factor == 0, 0)
                results[i] = product.to(argument.dtype)
        return tuple(results)
