"""Texts from the lines of a file, from JSON, or from a table's columns."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, InputError
from fisherscope.io.networks.reading import failing_as, require_file
from fisherscope.io.tables import find_column, read_table
from fisherscope.io.tables.encoding import as_utf8

_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet")
_JSON = (".json", ".jsonl", ".ndjson")


def read_texts(
    path: Path, use: Sequence[str], encoding: str | None, notes: list[str]
) -> list[list[str]]:
    """Return one list of texts, or two of equal length for pairs, and add to `notes`."""
    require_file(path)
    if len(use) > 2:
        raise InputError("A tokenizer takes a text or a pair. Pass --variable at most twice.")
    suffix = path.suffix.lower()
    if suffix in _TABLES:
        rows = _table_rows(path, use, encoding, notes)
    else:
        with failing_as(f"Cannot read {path}", "Check the path."):
            # Not splitlines(), which also breaks at separators that a text may hold.
            lines = as_utf8(path.read_bytes(), encoding, notes).decode().split("\n")
        if suffix in _JSON:
            rows = _json_rows(path, lines, use)
        elif use:
            raise InputError(f"{path} is read as one text a line. Leave --variable out.")
        else:
            rows = [[line] for line in lines if line.strip()]
    complete = [[text.strip() for text in row] for row in rows if all(map(str.strip, row))]
    if not complete:
        raise FileError(f"{path} holds no texts. Write one a line.")
    if len(complete) < len(rows):
        notes.append(f"Skipped {len(rows) - len(complete):,} of {len(rows):,} rows with no text.")
    return [list(column) for column in zip(*complete, strict=True)]


def _fields(path: Path, names: list[str], use: Sequence[str]) -> Sequence[str]:
    if use or len(names) == 1:
        return use or names
    if named := [name for name in names if name.lower() == "text"]:
        return named[:1]
    raise InputError(f"Name the texts in {path} with --variable. Choose from: {', '.join(names)}.")


def _table_rows(
    path: Path, use: Sequence[str], encoding: str | None, notes: list[str]
) -> list[list[str]]:
    table = read_table(path, encoding=encoding, target=use[0] if use else None)
    notes += table.notes
    names = list(table.frame.columns)
    cells = table.frame[
        [find_column(x, names, flag="--variable") for x in _fields(path, names, use)]
    ]
    return cells.astype(str).where(cells.notna(), "").to_numpy().tolist()


def _json_rows(path: Path, lines: list[str], use: Sequence[str]) -> list[list[str]]:
    remedy = "Write a string or an object on each line, or one list of them."
    whole = "\n".join(lines).strip()
    records: list[Any] = []
    if whole.startswith("["):
        with failing_as(f"{path} is not JSON", remedy):
            records = json.loads(whole)
    else:
        for number, line in enumerate(lines, start=1):
            with failing_as(f"Line {number} of {path} is not JSON", remedy):
                records += [json.loads(line)] if line.strip() else []
    records = [record if isinstance(record, dict) else {"text": record} for record in records]
    names = list(dict.fromkeys(name for record in records for name in record))
    fields = [one_of("field", name, names) for name in _fields(path, names, use)] if names else []
    rows = [[record.get(name) for name in fields] for record in records if fields]
    for number, row in enumerate(rows, start=1):
        if not all(isinstance(text, str | None) for text in row):
            raise FileError(f"Record {number} of {path} is not text. Name a field with --variable.")
    return [[text or "" for text in row] for row in rows]
