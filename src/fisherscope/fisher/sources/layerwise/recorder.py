"""Watches a forward pass for the operations that use each parameter."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fisherscope.fisher.sources.layerwise.recurrent import UNROLLED
from fisherscope.fisher.sources.layerwise.rules import ADDITIONS, RULES, Use
from fisherscope.fisher.sources.layerwise.taps import Tap

_TRANSPOSES = {
    torch.t,
    Tensor.t,
    inspect.getattr_static(Tensor, "T").__get__,
    inspect.getattr_static(Tensor, "mT").__get__,
    torch.transpose,
    Tensor.transpose,
}
_PRODUCTS = {RULES[functional.linear], RULES[torch.matmul], RULES[torch.addmm]}
_READS = {
    "__bool__",
    "__float__",
    "__int__",
    "__index__",
    "__array__",
    "item",
    "tolist",
    "numpy",
    "is_nonzero",
    "equal",
    "allclose",
    "_pack_padded_sequence",
}
_REDISPATCH = getattr(torch.overrides, "redispatch_function", None)


class Recorder(TorchFunctionMode):
    """Collects taps. They are only candidates: the caller checks them against plain autograd.

    Args:
        parameters: The tensors to watch, by index.
        keep: Given an output whose gradient is needed, returns the tensor to go on with.
        differentiable: Whether the operands that rules compute join the graph.

    Attributes:
        elsewhere: The parameters that are also used in an operation with no rule.
        branches: Whether Python read a tensor's value, and so may have branched on it.
        narrow: Whether a tensor was made in less than float32.
        produced: The bytes of all the tensors that were made.
    """

    def __init__(
        self,
        parameters: Mapping[int, Tensor],
        keep: Callable[[Tensor], Tensor],
        *,
        differentiable: bool = False,
    ) -> None:
        super().__init__()
        self._differentiable = differentiable
        self.taps: list[Tap] = []
        self.elsewhere: set[int] = set()
        self.branches = self.narrow = False
        self.produced = 0
        self._keep, self._points = keep, 0
        # Each entry holds its tensor, so that no id is reused.
        self._watched = {id(tensor): (index, False, tensor) for index, tensor in parameters.items()}
        self._lookups: dict[int, tuple[int, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward and _REDISPATCH is not None:
            with self:  # Its linear maps are inside.
                return _REDISPATCH(func, types, args, kwargs)
        if func in UNROLLED and self._watched and not kwargs:
            with self:
                if (unrolled := UNROLLED[func](*args)) is not NotImplemented:
                    return unrolled
        output = func(*args, **kwargs)
        self.branches |= getattr(func, "__name__", "") in _READS
        made = list(_tensors([output]))
        self.narrow |= any(t.is_floating_point() and t.element_size() < 4 for t in made)
        if not made or not torch.is_grad_enabled():
            return output
        self.produced += sum(t.numel() * t.element_size() for t in made if not t._is_view())
        if func in ADDITIONS and len(args) == 2 and not kwargs:
            output = self._after_broadcast_lookup(output, args)
        used = [t for t in _tensors([*args, *kwargs.values()]) if id(t) in self._watched]
        if not used or output is used[0]:
            return output
        if func in _TRANSPOSES and used[0].ndim == 2 and output.stride() == used[0].stride()[::-1]:
            index, transposed, _ = self._watched[id(used[0])]
            self._watched[id(output)] = (index, not transposed, output)
            return output
        uses = self._uses(func, output, args, kwargs)
        for use in uses:
            used.pop([id(tensor) for tensor in used].index(id(use.argument)))
        if any(tensor.requires_grad for tensor in made):
            self.elsewhere.update(self._watched[id(tensor)][0] for tensor in used)
        return self._tapped(func, output, uses) if uses else output

    def _uses(self, func: Any, output: Any, args: Any, kwargs: dict[str, Any]) -> list[Use]:
        rule = RULES.get(func)
        try:
            with torch.set_grad_enabled(self._differentiable):
                uses = rule(output, *args, **kwargs) if rule else []
        except TypeError:  # An option, such as alpha=, that the rule does not take.
            return []
        return [
            use
            for use in uses
            if id(use.argument) in self._watched
            and not (
                self._watched[id(use.argument)][1]
                and (rule not in _PRODUCTS or use.operand is None)
            )
        ]

    def _tapped(self, func: Any, output: Tensor, uses: list[Use]) -> Tensor:
        output = self._kept(output)
        for use in uses:
            index, transposed, _ = self._watched[id(use.argument)]
            self.taps.append(Tap(index, use, transposed, output.shape, self._points - 1))
        if func is functional.embedding:
            self._lookups[id(output)] = (len(self.taps) - 1, output)
        return output

    def _kept(self, output: Tensor) -> Tensor:
        self._points += 1
        return self._keep(output)

    def _after_broadcast_lookup(self, output: Tensor, args: Any) -> Tensor:
        """Move the tap of a lookup that all inputs share, as of positions, to where it is added."""
        for argument in args:
            if id(argument) in self._lookups and argument.shape != output.shape:
                place, _ = self._lookups.pop(id(argument))
                tap = self.taps[place]
                if tap.shape[-1] == output.shape[-1] and tap.use.operand is not None:
                    output = self._kept(output)
                    ids = tap.use.operand.expand(output.shape[:-1])
                    use = replace(tap.use, leading=ids.ndim, operand=ids)
                    self.taps[place] = replace(
                        tap, use=use, shape=output.shape, point=self._points - 1
                    )
        return output


def _tensors(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
