"""Which of a module's parameters count."""

import difflib
import fnmatch
import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from torch import Tensor, nn

from fisherscope.core.errors import InputError, UnsupportedError


def select_parameters(module: nn.Module, params: Any = None) -> list[str]:
    """Return the names of the chosen trainable parameters, in the order of `parameters()`.

    Args:
        module: The model. A tied parameter counts once, and answers to each of its names.
        params: None for all, or one or several of: a parameter's or a module's name, a glob, a
            part of a name, a compiled regular expression, a module, a parameter.
    """
    named = dict(module.named_parameters(remove_duplicate=False))
    for name, parameter in named.items():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise InputError(
                f"The parameter {name} has no values yet. Run or load the model first."
            )
    keys = {name: id(parameter) for name, parameter in named.items()}
    chosen = set(keys.values()) if params is None else matches(keys, params)
    found = {n: p for n, p in module.named_parameters() if id(p) in chosen and p.numel()}
    trainable = [name for name, parameter in found.items() if parameter.requires_grad]
    if not trainable:
        raise InputError(
            "The chosen parameters are all frozen. Call requires_grad_(True) on those to measure."
            if found
            else "The model has no parameters. Pass a model that has, or a FunctionModel."
        )
    for name in trainable:
        if found[name].is_complex():
            raise UnsupportedError(
                f"The parameter {name} is complex. Store its real and imaginary parts instead."
            )
    return trainable


def group_parameters(named: dict[str, int], chosen: dict[str, int], layers: Any) -> dict[str, str]:
    """Return the group of each of the `chosen` names that has one.

    Args:
        named: The key of every parameter, as for `matches`.
        chosen: Those of the parameters that are measured.
        layers: Maps each group's name to its parameters, in the forms of `params`. Or a function
            from a parameter's name to its group's, or to None.
    """
    if not isinstance(layers, Mapping):
        try:
            found = {name: layers(name) for name in chosen}
        except Exception as error:
            raise InputError(
                f"The function in layers= failed with {error!r}. It must take any parameter's "
                f"name, such as {next(iter(chosen))!r}, and return its group's name or None."
            ) from error
        return {name: str(group) for name, group in found.items() if group is not None}
    groups: dict[str, str] = {}
    for group, choice in layers.items():
        keys = matches(named, choice, option="layers")
        members = [name for name, key in chosen.items() if key in keys]
        if not members:
            raise InputError(
                f"The group {group!r} in layers= holds no parameter that is measured. Remove it, "
                "or unfreeze and select its parameters."
            )
        if shared := next((name for name in members if name in groups), None):
            raise InputError(
                f"{shared} is in both {groups[shared]!r} and {group!r} of layers=. Put each "
                "parameter in one group."
            )
        groups |= dict.fromkeys(members, str(group))
    return groups


def matches(named: dict[str, int], choice: Any, option: str = "params") -> set[int]:
    """Return the keys of the parameters that `choice` names; see `select_parameters`."""
    if isinstance(choice, nn.Module | Tensor):
        given = choice.parameters() if isinstance(choice, nn.Module) else [choice]
        found = set(map(id, given)) & set(named.values())
    elif isinstance(choice, re.Pattern):
        found = {key for name, key in named.items() if choice.search(name)}
    elif isinstance(choice, str):
        # A module holds its parameters, an array its entries, and "w[0]" holds "w[0, 1]".
        inside = (f"{choice}.", f"{choice}[", f"{choice.removesuffix(']')},")
        names = (
            [name for name in named if f"{name}.".startswith(inside)]
            or [name for name in named if fnmatch.fnmatchcase(name, choice)]
            or [name for name in named if fnmatch.fnmatchcase(name, f"*{choice}*")]
        )
        found = {named[name] for name in names}
    elif isinstance(getattr(choice, "name", None), str):  # Qiskit's Parameter or ParameterVector.
        found = matches(named, choice.name)
    elif isinstance(choice, Iterable):
        found = set().union(*(matches(named, item, option) for item in choice))
    else:
        raise InputError(f"{option}={choice!r} is not usable. Pass names, patterns or modules.")
    if not found:
        shown = f"This {type(choice).__name__}" if hasattr(choice, "to") else repr(choice)
        nearest = difflib.get_close_matches(shown, named, n=3, cutoff=0)
        raise InputError(
            f"{shown} in {option}= matches no parameter of the model. Choose from its "
            f"named parameters, such as: {', '.join(nearest)}."
        )
    return found


class ScalarNames(Sequence[str]):
    """A name for each entry of some arrays, such as "0.weight[1, 2]", made only when it is read."""

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        self._arrays = [(name, tuple(shape)) for name, shape in shapes.items()]
        self._starts = [0, *accumulate(map(math.prod, shapes.values()))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, place: Any) -> Any:
        place = range(len(self))[place]
        if isinstance(place, range):
            return [self[each] for each in place]
        array = bisect_right(self._starts, place) - 1
        name, shape = self._arrays[array]
        index = np.unravel_index(place - self._starts[array], shape)
        return f"{name}[{', '.join(map(str, index))}]" if shape else name
