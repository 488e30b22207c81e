"""A network's inputs in a .npy, .npz or .safetensors file."""

import re
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, InputError
from fisherscope.execution.memory import require_memory
from fisherscope.io.networks.reading import failing_as, read_tensors, require_file
from fisherscope.io.npz import array_members, mapped_array, read_member

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")


def read_arrays(path: Path, use: Sequence[str] = ()) -> Any:
    """Return one array, a tuple of np.savez's unnamed ones, or a dict of named ones."""
    if path.suffix.lower() == ".safetensors":
        tensors = read_tensors(path)
        return _arguments({name: _widened(tensors[name]) for name in _chosen(path, tensors, use)})
    require_file(path)
    with failing_as(
        f"{path} is not a NumPy file of numbers, or is cut off",
        "Save it with np.save or np.savez; Python objects are never unpickled.",
    ):
        if path.suffix.lower() == ".npy":
            if use:
                raise InputError(f"{path} holds one array with no name. Leave --variable out.")
            return mapped_array(path)
        with zipfile.ZipFile(path) as archive:
            members = array_members(archive)
            names = _chosen(path, members, use)
            size = sum(members[name].file_size for name in names)
            require_memory(size, job=f"Reading {path}", remedy="Save it as .npy.")
            return _arguments({name: read_member(archive, members[name]) for name in names})


def _chosen(path: Path, names: Collection[str], use: Sequence[str]) -> list[str]:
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
