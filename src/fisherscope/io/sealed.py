"""Arrays and a JSON description in one safetensors file, under a version and a checksum."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fisherscope.core.errors import FileError, InputError
from fisherscope.execution.memory import require_memory
from fisherscope.io.atomic import replacing

_KEY = "fisherscope"


def as_path(name: str, path: Any) -> Path:
    """Return `path`, if it is one."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise InputError(f"{name}={path!r} is not a path. Pass a string or a pathlib.Path.")
    return Path(os.path.expanduser(text))


def write_sealed(
    path: Path, kind: str, version: int, arrays: Mapping[str, np.ndarray], description: Any
) -> None:
    """Write the file atomically."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description, allow_nan=False)
    seal = {"format": kind, "version": version, "sha256": _digest(arrays, text)}
    metadata = {_KEY: json.dumps(seal | {"description": text})}
    try:
        with replacing(path) as draft:
            # safetensors makes a private file; a new file should have the user's usual mode.
            draft.touch()
            mode = draft.stat().st_mode
            save_file(arrays, draft, metadata)
            draft.chmod(mode)
    except (SafetensorError, OSError) as error:
        raise FileError(f"Cannot write {path}: {error}. Check the disk and the folder.") from error


def read_sealed(
    path: Path, kind: str, version: int, *, remedy: str
) -> tuple[dict[str, np.ndarray], Any]:
    """Return the arrays and the description of a file of this `kind`, up to this `version`."""
    try:
        if not path.is_file():
            reason = "it is not a file" if path.exists() else "there is no such file"
            raise FileError(f"Cannot read {path}: {reason}. Check the path.")
        with path.open("rb") as stream:
            opening = stream.read(64)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    foreign = FileError(f"{path} is not a {kind} file. Pass a file that fisherscope wrote as one.")
    try:
        with safe_open(path, framework="numpy") as file:
            seal = json.loads((file.metadata() or {}).get(_KEY, "{}"))
            if seal.get("format") != kind:
                raise foreign
            if seal["version"] > version:
                raise FileError(
                    f"{path} has format version {seal['version']}, which is newer than the "
                    f"{version} that this fisherscope reads. Upgrade fisherscope."
                )
            size = path.stat().st_size
            require_memory(size, job=f"Reading {path}", remedy="Free some memory first.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if seal["version"] >= 1 and seal["sha256"] == _digest(arrays, seal["description"]):
            return arrays, json.loads(seal["description"])
    except (SafetensorError, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        if len(opening) == 64 and _KEY.encode() not in opening:
            raise foreign from error
        raise FileError(f"{path} is cut off or corrupt ({error}). {remedy}") from error
    raise FileError(f"{path} is corrupt: its checksum does not match. {remedy}")


def _digest(arrays: Mapping[str, np.ndarray], description: str) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"\n{name} {array.dtype.name} {list(array.shape)}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
