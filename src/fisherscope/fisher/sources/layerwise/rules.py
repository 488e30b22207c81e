"""How the gradient of a parameter follows from the operation that uses it.

Operations are matched, not layers, so a layer may be subclassed, hooked or bypassed. A rule takes
the output and the operation's own arguments, and lists each argument that it can differentiate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fisherscope.fisher.blocks import Block, Dense, Lookup, Outer, matrix_shape


@dataclass(frozen=True)
class Use:
    """One argument of an operation.

    Attributes:
        leading: How many first axes of the output hold inputs and positions, in some order.
        operand: What the output's gradient is multiplied by, with the same leading axes.
        block: Takes the gradient (inputs, rows, positions, ...) and the operand (inputs,
            positions, ...).
    """

    argument: Any
    leading: int
    operand: Tensor | None
    block: Callable[[Tensor, Any], Block]


def _elementwise(
    output: Tensor, argument: Any, factor: Tensor | None, shape: Any = None
) -> list[Use]:
    """An argument that is broadcast as `shape`, then added, or multiplied by `factor`."""
    if not isinstance(argument, Tensor):
        return []
    shape, matrix = tuple(argument.shape if shape is None else shape), matrix_shape(argument.shape)
    while shape[:1] == (1,):
        shape = shape[1:]

    def block(gradients: Tensor, operand: Tensor | None) -> Block:
        values = gradients if operand is None else gradients * operand[:, None]
        values = values[:, :, 0] if values.shape[2] == 1 else values.sum(dim=2)
        lead = values.shape[:2]
        return Dense(values.sum_to_size(*lead, *shape).reshape(*lead, *matrix))

    operand = None if factor is None else factor.expand(output.shape)
    return [Use(argument, output.ndim - len(shape), operand, block)]


def _linear(output: Tensor, input: Tensor, weight: Tensor, bias: Any = None) -> list[Use]:
    if weight.ndim != 2:
        return []
    return [Use(weight, output.ndim - 1, input, Outer), *_elementwise(output, bias, None)]


def _matmul(output: Tensor, input: Tensor, other: Tensor) -> list[Use]:
    if other.ndim == 1:
        return [Use(other, output.ndim, input, lambda g, a: Outer(g[..., None], a, True))]
    use = Use(other, output.ndim - 1, input, partial(Outer, transposed=True))
    return [use] if other.ndim == 2 else []


def _addmm(output: Tensor, input: Tensor, mat1: Tensor, mat2: Tensor) -> list[Use]:
    return [*_matmul(output, mat1, mat2), *_elementwise(output, input, None)]


def _add(output: Tensor, input: Any, other: Any) -> list[Use]:
    return [*_elementwise(output, input, None), *_elementwise(output, other, None)]


def _multiply(output: Tensor, input: Any, other: Any) -> list[Use]:
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        return []
    return [*_elementwise(output, input, other), *_elementwise(output, other, input)]


def _expand(output: Tensor, input: Tensor, *sizes: Any) -> list[Use]:
    return _elementwise(output, input, None)


def _embedding(
    output: Tensor, input: Tensor, weight: Tensor, padding_idx: Any = None, *_: Any, **__: Any
) -> list[Use]:
    height = len(weight)

    def block(gradients: Tensor, ids: Tensor) -> Block:
        if padding_idx is not None:
            gradients = gradients * (ids != padding_idx % height)[:, None, :, None]
        return Lookup(gradients, ids.long(), height)

    return [Use(weight, input.ndim, input, block)]


def _convolution(
    output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> list[Use]:
    kernel, matrix = weight.shape[2:], matrix_shape(weight.shape)
    if input.ndim != weight.ndim:
        return []

    def each_axis(value: Any) -> list[int]:
        values = [value] if isinstance(value, int) else list(value)
        return values * (len(kernel) // len(values))

    def block(gradients: Tensor, images: Tensor) -> Block:
        spans = [(k - 1) * gap for k, gap in zip(kernel, each_axis(dilation), strict=True)]
        margins = [2 * side for side in each_axis(0 if isinstance(padding, str) else padding)]
        margins = spans if padding == "same" else margins
        edges = [edge for both in reversed(margins) for edge in (both // 2, both - both // 2)]
        patches = functional.pad(images, edges)
        steps = zip(spans, each_axis(stride), each_axis(dilation), strict=True)
        for axis, (span, step, gap) in enumerate(steps, start=3):
            patches = patches.unfold(axis, span + 1, step)[..., ::gap]
        a = patches.movedim(2, 2 + len(kernel)).reshape(len(images), -1, groups, matrix[1])
        g = gradients.movedim(3, -1).flatten(2, -2)
        if groups == 1:
            return Outer(g, a[:, :, 0])
        values = torch.einsum("brtgo,btgi->brgoi", g.unflatten(3, (groups, -1)), a)
        return Dense(values.flatten(2, 3))

    channels = (len(weight),) + (1,) * len(kernel)
    return [Use(weight, 1, input, block), *_elementwise(output, bias, None, channels)]


def _affine(
    output: Tensor, weight: Any, bias: Any, plain: Callable[[], Tensor], channels: bool
) -> list[Use]:
    """A normalisation's scale and shift, where `plain` repeats it without them."""
    shape = (output.shape[1],) + (1,) * (output.ndim - 2) if channels else None
    normalised = None if weight is None else plain()
    return [
        *_elementwise(output, weight, normalised, shape),
        *_elementwise(output, bias, None, shape),
    ]


def _layer_norm(
    output: Tensor,
    input: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> list[Use]:
    plain = partial(functional.layer_norm, input, normalized_shape, eps=eps)
    return _affine(output, weight, bias, plain, channels=False)


def _rms_norm(
    output: Tensor, input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> list[Use]:
    plain = partial(functional.rms_norm, input, normalized_shape, eps=eps)
    return _affine(output, weight, None, plain, channels=False)


def _group_norm(
    output: Tensor,
    input: Tensor,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> list[Use]:
    plain = partial(functional.group_norm, input, num_groups, eps=eps)
    return _affine(output, weight, bias, plain, channels=True)


def _running_norm(
    operation: Callable[..., Tensor],
    output: Tensor,
    input: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    *options: Any,
    **named: Any,
) -> list[Use]:
    plain = partial(operation, input, running_mean, running_var, None, None, *options, **named)
    return _affine(output, weight, bias, plain, channels=True)


ADDITIONS = (torch.add, Tensor.add, Tensor.add_, Tensor.__add__, Tensor.__radd__, Tensor.__iadd__)
RULES: dict[Any, Callable[..., list[Use]]] = {
    functional.linear: _linear,
    functional.embedding: _embedding,
    functional.layer_norm: _layer_norm,
    functional.rms_norm: _rms_norm,
    functional.group_norm: _group_norm,
    functional.batch_norm: partial(_running_norm, functional.batch_norm),
    functional.instance_norm: partial(_running_norm, functional.instance_norm),
    Tensor.expand: _expand,
    **dict.fromkeys((functional.conv1d, functional.conv2d, functional.conv3d), _convolution),
    **dict.fromkeys((torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.mm, Tensor.mm), _matmul),
    **dict.fromkeys((torch.addmm, Tensor.addmm), _addmm),
    **dict.fromkeys((torch.mul, Tensor.mul, Tensor.__mul__, Tensor.__rmul__), _multiply),
    **dict.fromkeys(ADDITIONS, _add),
}
