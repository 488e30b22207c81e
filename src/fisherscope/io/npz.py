"""The arrays of .npy and .npz files, whose sizes are known before any is read."""

import zipfile
from pathlib import Path

import numpy as np

from fisherscope.core.errors import FileError


def mapped_array(path: Path) -> np.ndarray:
    """Map a .npy file into memory, so that it need not fit there. Objects raise `ValueError`."""
    array = np.lib.format.open_memmap(path, mode="r")
    with path.open("rb") as file:
        file.seek(array.offset + array.nbytes)
        if file.read(6) == np.lib.format.MAGIC_PREFIX:
            raise FileError(
                f"{path.name} holds several arrays, from repeated calls of np.save. Join them, and "
                "save them once."
            )
    return array


def array_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Return the archive's arrays by the names that np.savez was given."""
    return {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """Return one array. Python objects raise `ValueError`, and are never unpickled."""
    with archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)
