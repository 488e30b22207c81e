"""The arrays of a .npz archive, whose sizes are known before any is read."""

import zipfile

import numpy as np


def array_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Return the archive's arrays by the names that np.savez was given."""
    return {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """Return one array. Python objects raise `ValueError`, and are never unpickled."""
    with archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)
