"""Draws in .npy and .npz files."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, FisherscopeError, InputError
from fisherscope.execution.memory import require_memory
from fisherscope.io.draws.record import DrawnVariable, with_axes_of
from fisherscope.io.npz import array_members, mapped_array, read_member

# What NumPy and zipfile raise on damaged bytes.
_DAMAGE = (ValueError, EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TypeError)


def read_npy(path: Path, variable: str | None, sd: str | None) -> DrawnVariable:
    if variable is not None or sd is not None:
        raise InputError(
            "It holds one array with no name. Drop --variable, and give --sd a number."
        )
    with _naming_damage():
        return DrawnVariable(mapped_array(path))


def read_npz(path: Path, variable: str | None, sd: str | None) -> DrawnVariable:
    with _naming_damage(), zipfile.ZipFile(path) as archive:
        members = array_members(archive)
        if not members:
            raise FileError("It is an archive with no NumPy arrays. Save the draws with np.savez.")
        if variable is None and len(members.keys() - {sd}) != 1:
            raise InputError(f"Name the array with --variable. Choose from: {', '.join(members)}.")

        def read(name: str) -> np.ndarray:
            member = members[one_of("variable", name, members)]
            require_memory(member.file_size, job=f"Reading {name}", remedy="Save it as .npy.")
            return read_member(archive, member)

        values = read(variable or next(name for name in members if name != sd))
        return DrawnVariable(values, None if sd is None else with_axes_of(read(sd), values))


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except FisherscopeError:
        raise
    except (*_DAMAGE, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if "object" in str(error).lower():
            raise FileError(
                "It holds Python objects, which are never unpickled. Save an array of numbers."
            ) from None
        raise FileError(f"It is damaged or cut off ({error}). Save it again.") from None
