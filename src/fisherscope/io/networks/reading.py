"""Weights and inputs in safetensors and NumPy files. A pickle is refused, and never opened."""

import re
import textwrap
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, FisherscopeError, InputError
from fisherscope.execution.memory import require_memory
from fisherscope.io.npz import array_members, mapped_array, read_member

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".joblib")
ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")


@contextmanager
def failing_as(problem: str, remedy: str) -> Iterator[None]:
    """Turn whatever another library or the user's own code raises into one message."""
    try:
        yield
    except FisherscopeError:
        raise
    except (Exception, SystemExit) as error:
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 400)
        raise FileError(f"{problem} ({cause.rstrip('.')}). {remedy}") from error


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
