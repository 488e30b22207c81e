"""Reading draws from files, whose kind is told by their content."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, InputError
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import track
from fisherscope.io.draws.delimited import read_csv
from fisherscope.io.draws.json_draws import read_json
from fisherscope.io.draws.variables import DrawnVariable, with_axes_of
from fisherscope.io.npz import read_numpy
from fisherscope.io.unpacking import unpacked

Reader = Callable[[Path, str | None, str | None], DrawnVariable]

_NUMPY = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
# After any byte-order mark. A first column called [1] or [mg] makes no JSON.
_JSON = re.compile(rb'[\xef\xbb\xbf\xfe\xff\s]*(?:\{\s*["}]|\[\s*(?:[][{]|[-\d.e]+\s*,))')
_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def read_draws(
    paths: Sequence[Path], variable: str | None, sd: str | None, *, netcdf: Reader
) -> DrawnVariable:
    """Return one variable. Several files are several chains.

    Args:
        paths: .npy, .npz, CSV, CmdStan CSV, JSON or netCDF files.
        variable: Its name, which may be left out if there is no choice.
        sd: The name of a second variable, for a standard deviation.
        netcdf: Reads an ArviZ file, which takes that framework's adapter.
    """
    if not paths:
        raise InputError("No file of draws is named. Pass one, or one for each chain.")
    parts = [_read(path, variable, sd, netcdf) for path in track(paths, "Reading", len(paths))]
    if len(parts) == 1:
        return parts[0]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("One file is named twice, which would count its draws twice. Drop one.")

    def form(part: DrawnVariable) -> tuple[object, ...]:
        return part.chained, part.values.shape[part.chained :], np.shape(part.sd)[part.chained :]  # type: ignore[arg-type]

    for path, part in zip(paths, parts, strict=True):
        if form(part) != form(parts[0]):
            raise FileError(
                f"{path} has draws of shape {form(part)[1]}, and {paths[0]} of shape "
                f"{form(parts[0])[1]}. Pass chains of one kind and length."
            )
    size = sum(part.values.nbytes for part in parts)
    require_memory(size, job="Joining the files", remedy="Save all chains in one .npy file.")
    join = np.concatenate if parts[0].chained else np.stack
    spreads = [part.sd for part in parts if part.sd is not None]
    warnings = tuple(warning for part in parts for warning in part.warnings)
    values = join([part.values for part in parts])
    return DrawnVariable(values, join(spreads) if spreads else None, parts[0].chained, warnings)


def _read(path: Path, variable: str | None, sd: str | None, netcdf: Reader) -> DrawnVariable:
    try:
        if path.exists() and not path.is_file():
            raise FileError("It is not a file. Check the path.")
        with unpacked(path) as source:
            draws = _reader(source, netcdf)(source, variable, sd)
        if any(a is not None and a.dtype.kind not in "biuf" for a in (draws.values, draws.sd)):
            raise FileError("It does not hold real numbers. Save an array of them.")
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except (FileError, InputError) as error:
        raise type(error)(f"{path}: " + str(error).replace(f"{path} is", "It is", 1)) from None
    return replace(draws, warnings=tuple(f"{path}: {warning}" for warning in draws.warnings))


def _reader(path: Path, netcdf: Reader) -> Reader:
    with path.open("rb") as file:
        start = file.read(256)
    if start.startswith(_PICKLES):
        raise FileError("It is a pickle, which is never loaded. Save the draws with np.save.")
    if start.startswith(b"\x89HDF"):
        return netcdf
    if start.startswith(_NUMPY):
        return _read_arrays
    is_json = _JSON.match(start.replace(b"\0", b"")) or (path.suffix == ".json" and b"{" in start)
    return read_json if is_json else read_csv


def _read_arrays(path: Path, variable: str | None, sd: str | None) -> DrawnVariable:
    def choose(names: list[str]) -> list[str]:
        if names == [""] and (variable or sd):
            raise InputError("Its one array has no name. Drop --variable, and give --sd a number.")
        others = [name for name in names if name != sd]
        if variable is None and len(others) != 1:
            choices = ", ".join(names) or "nothing, as the archive holds no NumPy array"
            raise InputError(f"Name the array with --variable. Choose from: {choices}.")
        return [one_of("variable", n, names) for n in (variable or others[0], sd) if n is not None]

    arrays = read_numpy(path, choose)
    values = next(iter(arrays.values()))
    return DrawnVariable(values, None if sd is None else with_axes_of(arrays[sd], values))
