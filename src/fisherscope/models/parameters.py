"""Which of a module's parameters count."""

import difflib
import fnmatch
import re
from collections.abc import Iterable
from typing import Any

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
    chosen = set(map(id, named.values())) if params is None else _matches(named, params)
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


def _matches(named: dict[str, nn.Parameter], choice: Any) -> set[int]:
    if isinstance(choice, nn.Module | Tensor):
        given = choice.parameters() if isinstance(choice, nn.Module) else [choice]
        found = set(map(id, given)) & set(map(id, named.values()))
    elif isinstance(choice, re.Pattern):
        found = {id(p) for name, p in named.items() if choice.search(name)}
    elif isinstance(choice, str):
        names = (
            [name for name in named if f"{name}.".startswith(f"{choice}.")]
            or [name for name in named if fnmatch.fnmatchcase(name, choice)]
            or [name for name in named if fnmatch.fnmatchcase(name, f"*{choice}*")]
        )
        found = {id(named[name]) for name in names}
    elif isinstance(choice, Iterable):
        found = set().union(*(_matches(named, item) for item in choice))
    else:
        raise InputError(f"params={choice!r} is not usable. Pass names, patterns or modules.")
    if not found:
        shown = f"This {type(choice).__name__}" if hasattr(choice, "to") else repr(choice)
        nearest = difflib.get_close_matches(shown, named, n=3, cutoff=0)
        raise InputError(
            f"{shown} in params= matches no parameter of the model. Choose from "
            f"model.named_parameters(), such as: {', '.join(nearest)}."
        )
    return found
