"""Texts from the lines of a file, from JSON, or from a table's columns."""

import json
import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import pandas as pd

from fisherscope.core.errors import FileError, InputError, failing_as
from fisherscope.core.phrases import listed, quoted
from fisherscope.execution.memory import require_memory
from fisherscope.io.networks.reading import require_file
from fisherscope.io.tables.cells import is_number
from fisherscope.io.tables.dialect import as_utf8, unfenced
from fisherscope.io.tables.names import matching_columns
from fisherscope.io.tables.parquet import is_parquet
from fisherscope.io.tables.read import read_table
from fisherscope.io.tables.records import RawTable
from fisherscope.io.tables.workbook import WORKBOOK_STARTS
from fisherscope.io.unpacking import unpacked

_DELIMITED = (".csv", ".tsv", ".tab")
_JSON = (".json", ".jsonl", ".ndjson")
_DEFAULT = "text"
_BETWEEN_VALUES = re.compile(r'\n(?<=[]}"\dl]\n)(?=\s*[{["\dn])')


def read_texts(
    path: Path, use: Sequence[str], encoding: str | None, notes: list[str]
) -> list[list[str]]:
    """Return one list of texts, or two of equal length for pairs, and add to `notes`."""
    require_file(path)
    if len(use) > 2:
        raise InputError("A tokenizer takes a text or a pair. Pass --variable at most twice.")
    with failing_as(f"Cannot read {path}", "Check the file."), unpacked(path) as source:
        table = _table(path, source, use, encoding)
    notes += table.notes
    names = [table.find(name, "--variable") for name in use] or _default(path, list(table.frame))
    cells = [table.frame[name].to_numpy(object, na_value=None) for name in names]
    columns = [_texts(path, name, column) for name, column in zip(names, cells, strict=True)]
    complete = list(map(all, zip(*columns, strict=True)))
    if not any(complete):
        raise FileError(f"{path} holds no texts. Write one a line, or choose with --variable.")
    if skipped := complete.count(False):
        notes.append(f"Skipped {skipped:,} of {len(complete):,} rows with no text.")
    return [list(compress(column, complete)) for column in columns]


def _table(path: Path, source: Path, use: Sequence[str], encoding: str | None) -> RawTable:
    wanted, suffix = use[0] if use else _DEFAULT, source.suffix.lower()
    header = 0 if re.fullmatch(r"column_\d+", wanted) else None
    with source.open("rb") as file:
        start = file.read(8)
    size = 12 * source.stat().st_size
    require_memory(size, job=f"Reading {path}", remedy="Save a sample of the texts.")
    if suffix in _DELIMITED or is_parquet(start) or start.startswith(WORKBOOK_STARTS):
        return read_table(source, encoding=encoding, header=header, target=wanted, content="texts")
    data, note = as_utf8(source.read_bytes(), encoding)
    if suffix in _JSON:
        frame = _json_frame(path, unfenced(data, []).decode())
    elif use:
        raise InputError(f"{path} is read as one text a line. Leave --variable out.")
    else:
        # Not splitlines(), which also breaks at separators that a text may hold.
        lines = [line for line in data.decode().split("\n") if line.strip()]
        frame = pd.DataFrame({_DEFAULT: lines}, dtype=object)
    return RawTable(frame, (note,) if note else (), encoding_note=note)


def _default(path: Path, names: list[str]) -> list[str]:
    if len(names) < 2:
        return names
    if named := matching_columns(_DEFAULT, names):
        return named[:1]
    raise InputError(f"Name the texts in {path} with --variable. Choose from: {', '.join(names)}.")


def _texts(path: Path, name: str, cells: Sequence[Any]) -> list[str]:
    """Return "" for a missing cell. A number among texts is one, as a spreadsheet retypes it."""
    texts = []
    for number, cell in enumerate(cells, start=1):
        if isinstance(cell, str):
            texts.append(cell.strip())
        elif cell is None or isinstance(cell, int | float):
            texts.append("" if cell is None or cell != cell else str(cell).removesuffix(".0"))
        else:
            raise FileError(
                f"Record {number:,} of {path} has {quoted(cell)} under {name!r}, which is not "
                "text. Choose the texts with --variable."
            )
    if any(texts) and all(map(is_number, filter(None, texts))):
        raise FileError(
            f"{path} holds numbers, not texts: {listed(filter(None, texts))}. Choose the texts "
            "with --variable, or save arrays as .npy."
        )
    return texts


def _json_frame(path: Path, text: str) -> pd.DataFrame:
    """Return the items of one list, the columns of one object, or one record a line."""
    text = "\n".join(map(str.rstrip, text.rstrip().split("\n")))
    try:
        # With commas between them the values make one list, and every line keeps its number.
        records = json.loads("[" + _BETWEEN_VALUES.sub(",\n", text) + "]")
    except json.JSONDecodeError as error:
        raise FileError(
            f"Line {error.lineno:,} of {path} is not JSON ({error.msg}). Write a string or an "
            "object on each line, or one list of them."
        ) from None
    if len(records) == 1 and isinstance(records[0], list):
        records = records[0]
    if len(records) == 1 and isinstance(records[0], dict):
        values = list(records[0].values())
        if len(values) == 1 and isinstance(values[0], list):
            # {"data": [...]}, around texts or records.
            name, records = next(iter(records[0].items()))
            records = [record if isinstance(record, dict) else {name: record} for record in records]
        elif all(isinstance(v, list | dict) and len(v) == len(values[0]) for v in values):
            # Column by column, as pandas and datasets write a table.
            return pd.DataFrame(records[0], dtype=object)
    rows = [record if isinstance(record, dict) else {_DEFAULT: record} for record in records]
    return pd.DataFrame(rows, dtype=object)
