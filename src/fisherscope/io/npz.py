"""The arrays of .npy and .npz files, whose sizes are known before any is read."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from fisherscope.core.errors import FileError, failing_as
from fisherscope.execution.memory import require_memory


def read_numpy(path: Path, choose: Callable[[list[str]], list[str]]) -> dict[str, np.ndarray]:
    """Return the arrays that `choose` picks by name. The one array of a .npy file is named ""."""
    remedy = "Save it with np.save or np.savez; Python objects are never unpickled."
    problem = f"{path} is not a NumPy file of numbers, or is cut off"
    with failing_as(problem, remedy), path.open("rb") as file:
        if file.read(6) == npy.MAGIC_PREFIX:
            # Mapped, it need not fit in memory.
            array = npy.open_memmap(path, mode="r")
            file.seek(array.offset + array.nbytes)
            if file.read(6) == npy.MAGIC_PREFIX:
                raise FileError(
                    f"{path.name} holds several arrays, from repeated calls of np.save. Join them, "
                    "and save them once."
                )
            return dict.fromkeys(choose([""]), array)
        with zipfile.ZipFile(file) as archive:
            members = {m.filename[:-4]: m for m in archive.infolist() if m.filename[-4:] == ".npy"}
            names = choose(list(members))
            size = sum(members[name].file_size for name in names)
            require_memory(size, job=f"Reading {path}", remedy="Save it as .npy.")
            return {name: npy.read_array(archive.open(members[name])) for name in names}
