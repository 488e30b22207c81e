"""Texts from the lines of a file, from JSON, or from a table's columns."""

import json
import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

from fisherscope.core.errors import FileError, InputError
from fisherscope.core.phrases import listed, quoted
from fisherscope.execution.memory import require_memory
from fisherscope.io.networks.reading import failing_as, require_file
from fisherscope.io.networks.text_tables import Columns, delimited_columns, workbook_columns
from fisherscope.io.tables.encoding import as_utf8
from fisherscope.io.tables.names import find_column, matching_columns
from fisherscope.io.tables.numerals import is_number
from fisherscope.io.tables.parquet import is_parquet, read_parquet
from fisherscope.io.tables.sheets import WORKBOOK_STARTS

_DELIMITED = (".csv", ".tsv", ".tab")
_JSON = (".json", ".jsonl", ".ndjson")
_DEFAULT = "text"
_NOT_SPACE = re.compile(r"\S")


def read_texts(
    path: Path, use: Sequence[str], encoding: str | None, notes: list[str]
) -> list[list[str]]:
    """Return one list of texts, or two of equal length for pairs, and add to `notes`."""
    require_file(path)
    if len(use) > 2:
        raise InputError("A tokenizer takes a text or a pair. Pass --variable at most twice.")
    with failing_as(f"Cannot read {path}", "Check the file."):
        table = _columns(path, use, encoding, notes)
    columns = [_texts(path, name, table[name]) for name in _chosen(path, list(table), use)]
    complete = list(map(all, zip(*columns, strict=True)))
    if not any(complete):
        raise FileError(f"{path} holds no texts. Write one a line, or choose with --variable.")
    if skipped := complete.count(False):
        notes.append(f"Skipped {skipped:,} of {len(complete):,} rows with no text.")
    return [list(compress(column, complete)) for column in columns]


def _columns(path: Path, use: Sequence[str], encoding: str | None, notes: list[str]) -> Columns:
    wanted, suffix = use[0] if use else _DEFAULT, path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(8)
    if is_parquet(start):
        frame = read_parquet(path).frame
        return {name: frame[name].to_numpy(object, na_value=None) for name in frame}
    if start.startswith(WORKBOOK_STARTS):
        return workbook_columns(path, wanted, notes)
    size = 12 * path.stat().st_size
    require_memory(size, job=f"Reading {path}", remedy="Save a sample of the texts.")
    text = as_utf8(path.read_bytes(), encoding, notes).decode()
    if suffix in _DELIMITED:
        return delimited_columns(text, wanted, notes)
    if suffix in _JSON:
        return _json_columns(path, text)
    if use:
        raise InputError(f"{path} is read as one text a line. Leave --variable out.")
    # Not splitlines(), which also breaks at separators that a text may hold.
    return {_DEFAULT: [line for line in text.split("\n") if line.strip()]}


def _chosen(path: Path, names: list[str], use: Sequence[str]) -> list[str]:
    if use and names:
        return [find_column(name, names, flag="--variable") for name in use]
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


def _json_columns(path: Path, text: str) -> Columns:
    records = _json_records(path, text)
    if len(records) == 1 and isinstance(records[0], dict):
        values = list(records[0].values())
        if len(values) == 1 and isinstance(values[0], list):
            # {"data": [...]}, around texts or records.
            name, records = next(iter(records[0].items()))
            records = [record if isinstance(record, dict) else {name: record} for record in records]
        elif all(isinstance(v, list | dict) and len(v) == len(values[0]) for v in values):
            # Column by column, as pandas and datasets write a table.
            columns = records[0].items()
            return {k: list(v.values()) if isinstance(v, dict) else v for k, v in columns}
    records = [record if isinstance(record, dict) else {_DEFAULT: record} for record in records]
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _json_records(path: Path, text: str) -> list[Any]:
    """Return the items of one list, or else the values that follow each other."""
    records, end, decoder = [], 0, json.JSONDecoder()
    try:
        while start := _NOT_SPACE.search(text, end):
            record, end = decoder.raw_decode(text, start.start())
            records.append(record)
    except json.JSONDecodeError as error:
        raise FileError(
            f"Line {error.lineno:,} of {path} is not JSON ({error.msg}). Write a string or an "
            "object on each line, or one list of them."
        ) from None
    return records[0] if len(records) == 1 and isinstance(records[0], list) else records
