"""A module built by a function in the user's own Python file, with safetensors weights."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, InputError, failing_as
from fisherscope.core.phrases import first_few
from fisherscope.io.networks.reading import (
    read_tensors,
    refuse_pickle,
    require_file,
)

SAVE_WEIGHTS = 'Save the weights with safetensors.torch.save_model(model, "weights.safetensors").'
_MODULE_NAME = "_fisherscope_model"
# What DataParallel and torch.compile put before every name.
_WRAPPERS = ("module.", "_orig_mod.")


@contextmanager
def built(script: Path, name: str) -> Iterator[nn.Module]:
    """Run `script` as an import would, and yield what its function or class `name` returns.

    The script's folder stays importable until the block ends, as `forward` may import too.
    """
    require_file(script)
    spec: Any = spec_from_file_location(_MODULE_NAME, script.resolve())
    module, found = module_from_spec(spec), (sys.path[:], sys.argv, sys.dont_write_bytecode)
    # No __pycache__ appears in the user's folder.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(script.resolve().parent))
    sys.argv, sys.modules[_MODULE_NAME] = [str(script)], module
    try:
        with failing_as(f"Running {script} failed", "Make sure that it can be imported."):
            spec.loader.exec_module(module)
        if name not in vars(module):
            own = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
            if not own:
                raise InputError(f"{script} defines no function. Write {name}() in it.")
            one_of(f"function in {script}", name, own)
        model = getattr(module, name)
        if not isinstance(model, nn.Module):
            with failing_as(f"Calling {name}() failed", "It must build the model from nothing."):
                model = model()
        if not isinstance(model, nn.Module):
            raise InputError(f"{name}() returns a {type(model).__name__}. Return a torch module.")
        yield model
    finally:
        sys.path[:], sys.argv, sys.dont_write_bytecode = found
        sys.modules.pop(_MODULE_NAME, None)


def load_weights(model: nn.Module, path: Path) -> None:
    """Load a file that holds each of the model's tensors, tied ones under any of their names."""
    refuse_pickle(path, SAVE_WEIGHTS)
    own = model.state_dict(keep_vars=True)
    stored = _unwrapped(read_tensors(path), own)
    remedy = "Pass the weights of the model that the factory builds."
    first_names: dict[int, str] = {}
    for name in (name for name in own if name in stored):
        is_weight = isinstance(own[name], nn.Parameter) and own[name].is_floating_point()
        if is_weight and not stored[name].is_floating_point():
            raise FileError(
                f"{path} holds {name} as {stored[name].dtype}, and the model has floats. If it is "
                "quantised, save the weights in floating point."
            )
        first = first_names.setdefault(id(own[name]), name)
        if first != name and not stored[first].equal(stored[name]):
            raise FileError(f"The model ties {first} to {name}, and {path} does not. {remedy}")
    with failing_as(f"{path} does not fit the model", remedy):
        outcome = model.load_state_dict(stored, strict=False)
    missing = [name for name in outcome.missing_keys if id(own.get(name)) not in first_names]
    faults = [f"lacks {first_few(missing)}, which would stay untrained"] * bool(missing)
    if outcome.unexpected_keys:
        faults.append(f"holds {first_few(outcome.unexpected_keys)}, which the model does not have")
    if faults:
        raise FileError(f"{path} {', and '.join(faults)}. {remedy}")


def _unwrapped(stored: dict[str, Tensor], own: dict[str, Tensor]) -> dict[str, Tensor]:
    for prefix in _WRAPPERS * 2:
        if stored.keys().isdisjoint(own) and all(name.startswith(prefix) for name in stored):
            stored = {name.removeprefix(prefix): tensor for name, tensor in stored.items()}
    return stored
