"""Draws in CSV files, CmdStan's among them."""

import itertools
from pathlib import Path

import numpy as np

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, InputError
from fisherscope.execution.memory import require_memory
from fisherscope.io.draws import cmdstan
from fisherscope.io.draws.cells import Text, is_number, numbers
from fisherscope.io.draws.columns import column_grid, variables
from fisherscope.io.draws.record import DrawnVariable, with_axes_of

# As ArviZ, CmdStanPy and R's posterior package write them.
_CHAIN_COLUMNS = ("chain", "chain__", ".chain")
_DRAW_COLUMNS = ("draw", "draw__", ".draw", "iter__", ".iteration", "iteration")
_AS_NPY = "Save the draws as .npy."


def read_csv(path: Path, variable: str | None, sd: str | None) -> DrawnVariable:
    require_memory(6 * path.stat().st_size, job="Reading it", remedy=_AS_NPY)
    warnings: list[str] = []
    text = Text.of(path.read_bytes(), warnings)
    first = [row for _, row in itertools.islice(text.rows(), 20)]
    header = first[0] if _has_header(first, warnings) else []
    from_stan = cmdstan.is_cmdstan(text, header)
    lines = list(text.lines)[bool(header) :]
    if from_stan:
        lines = cmdstan.sampling_lines(text, lines, warnings)
    if not lines:
        raise FileError("It has a header and no draws. Check that the sampler finished.")

    if ".log_weight" in header:
        raise FileError("Its draws are weighted by .log_weight. Resample them, and save them anew.")

    grids = _chosen_columns(header, len(first[0]), variable, sd, from_stan)
    for column, title in enumerate(map(str.lower, header)):
        if title in (*_CHAIN_COLUMNS, "divergent__"):
            grids["chain" if title in _CHAIN_COLUMNS else "divergent"] = np.array(column)
    read = _read(text, lines, len(first[0]), grids)
    if divergent := np.count_nonzero(read.get("divergent", ())):
        warnings.append(f"{divergent} of its transitions diverged, so the draws may be biased.")

    chained = from_stan or "chain" in read
    if chained:
        order = _chain_order(read.get("chain", np.zeros(len(lines))))
        read = {name: values[order] for name, values in read.items()}
    spread = with_axes_of(read["sd"], read["values"]) if "sd" in read else None
    return DrawnVariable(read["values"], spread, chained, tuple(warnings))


def _has_header(rows: list[list[str]], warnings: list[str]) -> bool:
    first = rows[0]
    if first[:1] == [""] or not any(map(is_number, first)):
        return True
    # pandas names the columns of a bare array 0, 1, 2, ...
    numbered = any(first == [str(start + i) for i in range(len(first))] for start in (0, 1))
    if numbered and any(not cell.isdecimal() for row in rows[1:] for cell in row):
        warnings.append(f"Its first row, {', '.join(first[:3])}, is taken for a header.")
        return True
    titles = [title.lower() for title in first]
    return any(title in _CHAIN_COLUMNS + _DRAW_COLUMNS for title in titles)


def _chosen_columns(
    header: list[str], width: int, variable: str | None, sd: str | None, from_stan: bool
) -> dict[str, np.ndarray]:
    """Return the columns of the values and of their standard deviation, each in its shape."""
    if not header:
        if variable is not None or sd is not None:
            raise InputError("Its columns have no names. Drop --variable, and give --sd a number.")
        return {"values": np.arange(width).squeeze()}
    labels = ("", "unnamed: 0", *_CHAIN_COLUMNS, *_DRAW_COLUMNS)
    skipped = {i for i, t in enumerate(header) if t.lower() in labels or t.endswith("__")}
    found = variables(header, skipped)

    def grid(name: str) -> np.ndarray:
        if name in header and name not in found:
            return np.array(header.index(name))
        return column_grid(name, found[one_of("variable", name, found)])

    grids = {} if sd is None else {"sd": grid(sd)}
    others = [name for name in found if name != sd]
    if variable is not None or len(others) == 1:
        return grids | {"values": grid(variable or others[0])}
    if from_stan or not others or any(len(found[name]) > 1 for name in others):
        raise InputError(
            f"Name the predictions with --variable. Choose from: {', '.join(others) or 'nothing'}."
        )
    return grids | {"values": np.array([found[name][0][1] for name in others])}


def _read(
    text: Text, lines: list[int], width: int, grids: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    wanted = [int(column) for grid in grids.values() for column in grid.flat]
    table = text.plain_numbers(lines, width, wanted)
    if table is None:
        table = numbers(_cells(text, set(lines), width, wanted))
    if np.isnan(table).any():
        number = lines[np.isnan(table).any(1).argmax()]
        raise FileError(f"Line {number} has NaN where a number belongs. Correct or delete it.")
    parts = np.split(table, np.cumsum([grid.size for grid in grids.values()])[:-1], axis=1)
    named = zip(grids.items(), parts, strict=True)
    return {name: part.reshape(len(part), *grid.shape) for (name, grid), part in named}


def _cells(text: Text, lines: set[int], width: int, wanted: list[int]) -> dict[int, list[str]]:
    require_memory(256 * len(lines) * len(wanted), job="Reading it", remedy=_AS_NPY)
    cells = {}
    for number, row in text.rows():
        if len(row) != width:
            fault = "is cut off" if len(row) < width else "is too long"
            raise FileError(
                f"Line {number} {fault}: it has {len(row)} values, and line {min(text.lines)} has "
                f"{width}. Keep one header and whole rows, with nothing above or below."
            )
        if number in lines:
            cells[number] = [row[column] for column in wanted]
    return cells


def _chain_order(chains: np.ndarray) -> np.ndarray:
    """Return the row of each draw, shape (chains, draws)."""
    lengths = np.unique(chains, return_counts=True)[1]
    if lengths.min() != lengths.max():
        raise FileError(
            f"Its chains have {lengths.min()} to {lengths.max()} draws. Cut them to one length."
        )
    return np.argsort(chains, kind="stable").reshape(len(lengths), -1)
