"""Writing an estimate to a file."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fisherscope.core.errors import FileError
from fisherscope.io.atomic import check_writable, replacing

_SUFFIXES = (".npy", ".npz", ".csv", ".json")


def check_output(path: Path, sources: Sequence[Path]) -> None:
    """Refuse, before the work, a file that could not be written or that holds the input."""
    if path.suffix not in _SUFFIXES:
        raise FileError(f"Cannot write {path}. End its name in {', '.join(_SUFFIXES)}.")
    target = check_writable(path)
    if target.exists() and any(source.exists() and target.samefile(source) for source in sources):
        raise FileError(f"Writing {path} would overwrite an input. Choose another name.")


def write_estimate(
    path: Path,
    table: np.ndarray,
    columns: Sequence[str],
    arrays: Mapping[str, np.ndarray],
    json: str,
) -> None:
    """Write `table` to .npy or .csv (one row an input), `arrays` to .npz, or `json` to .json."""
    with replacing(path) as draft:
        if path.suffix == ".npy":
            np.save(draft, table)
        elif path.suffix == ".npz":
            np.savez(draft, **arrays)  # type: ignore[arg-type]
        elif path.suffix == ".json":
            draft.write_text(json + "\n", encoding="utf-8")
        else:
            with draft.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([columns, *table.reshape(-1, len(columns)).tolist()])
