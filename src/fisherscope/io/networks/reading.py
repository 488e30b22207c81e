"""Weights and inputs in safetensors and NumPy files. A pickle is refused, and never opened."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, InputError, failing_as
from fisherscope.io.npz import read_numpy

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".joblib")
ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")


def require_file(path: Path) -> None:
    with failing_as(f"Cannot read {path}", "Check the path."):
        if not path.is_file():
            reason = "it is not a file" if path.exists() else "there is no such file"
            raise FileError(f"Cannot read {path}: {reason}. Check the path.")


def refuse_pickle(path: Path, remedy: str) -> None:
    """Refuse a file that is named as a pickle, without opening it."""
    if path.suffix.lower() in PICKLE_SUFFIXES:
        raise FileError(f"{path} is a pickle, which can run code and is never opened. {remedy}")


def read_tensors(path: Path) -> dict[str, Tensor]:
    require_file(path)
    with failing_as(
        f"{path} is not a safetensors file, or is cut off",
        "Save it with safetensors.torch; pickles are never opened.",
    ):
        return load_file(path)


def read_arrays(path: Path, use: Sequence[str] = ()) -> Any:
    """Return one array, a tuple of np.savez's unnamed ones, or a dict of named ones."""
    if path.suffix.lower() == ".safetensors":
        tensors = read_tensors(path)
        return _arguments({name: _widened(tensors[name]) for name in _chosen(path, tensors, use)})
    require_file(path)
    return _arguments(read_numpy(path, lambda names: _chosen(path, names, use)))


def _chosen(path: Path, names: Collection[str], use: Sequence[str]) -> list[str]:
    if use and "" in names:
        raise InputError(f"{path} holds one array with no name. Leave --variable out.")
    if not names:
        raise FileError(f"{path} holds no arrays. Save the inputs in it.")
    return [one_of("array", name, names) for name in use] or list(names)


def _widened(tensor: Tensor) -> Tensor:
    """Torch stores 8-bit floats, but has next to no operations on them."""
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize == 1 else tensor


def _arguments(arrays: dict[str, Any]) -> Any:
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    unnamed = all(re.fullmatch(r"arr_\d+", name) for name in arrays)
    return tuple(arrays.values()) if unnamed else arrays
