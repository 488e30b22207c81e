"""From a file's bytes to rows of cells: the one decoder, delimiter guesser and parser."""

import codecs
import csv
import io
import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from fisherscope.core.errors import FileError, InputError, failing_as
from fisherscope.io.tables.cells import NUL, NULS_IN_NUMBER, is_number
from fisherscope.io.tables.first_rows import naming_row
from fisherscope.io.tables.header import HEAD_ROWS

_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_SAMPLE_BYTES = 2**21
_SAMPLE_CELLS = 50
_LONGEST_CELL = 2**24
# It is in no text, so the commas of a lone column need no quotation marks.
_NO_DELIMITER = "\x1f"

# What it would log about undecodable bytes is raised here instead.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def as_utf8(data: bytes, encoding: str | None = None) -> tuple[bytes, str | None]:
    """Return `data` as plain UTF-8 with line feeds, and a note if another encoding was assumed."""
    data, note = _decoded(data, encoding)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        data = re.sub(NULS_IN_NUMBER.encode(), NUL.encode(), data).replace(b"\0", b"")
    return data.removesuffix(b"\x1a"), note


def _decoded(data: bytes, encoding: str | None) -> tuple[bytes, str | None]:
    note, is_lossy = None, False
    if encoding is None:
        found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
        text, encoding = found.unicode_markup or "", found.original_encoding
        is_lossy = found.contains_replacement_characters and text != ""
        if encoding != "utf-8":
            note = f"The file is not UTF-8, and is read as {encoding}; --encoding changes that."
    else:
        with failing_as(f"The file cannot be read as {encoding}", "Pass the right --encoding."):
            text = data.decode(encoding)
    if is_lossy or len(_CONTROLS.findall(text[: 2**16])) > 2 + min(len(text), 2**16) / 50:
        raise FileError(
            "The file is binary, or text in an unusual encoding. Save it as UTF-8, or pass an "
            "--encoding such as utf-16-le."
        )
    return (data if encoding == "utf-8" else text.encode()).removeprefix(codecs.BOM_UTF8), note


@dataclass(frozen=True)
class Dialect:
    """A delimiter. With `aligned`, any run of spaces counts as one."""

    delimiter: str
    aligned: bool = False
    quoting: Any = csv.QUOTE_MINIMAL

    @property
    def _options(self) -> dict[str, Any]:
        return {"quoting": self.quoting, "skipinitialspace": self.aligned or self.delimiter != " "}

    def rows(self, data: bytes, *, strict: bool = False) -> Iterator[list[str]]:
        """Yield each row's cells as text. This is for a file's head; `frame` is for its bulk."""
        lines: Iterator[str] = map(bytes.decode, io.BytesIO(data))
        if self.aligned:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        done = 0
        # The limit, of 128 kB a cell, is shared by the whole process.
        limit = csv.field_size_limit(_LONGEST_CELL)
        try:
            for row in csv.reader(lines, delimiter=self.delimiter, strict=strict, **self._options):
                done += 1
                yield row
        except csv.Error as error:
            raise FileError(
                f"Row {done + 1:,} cannot be split into cells ({error}). Close its quotation "
                "marks, and double those inside a cell."
            ) from None
        finally:
            csv.field_size_limit(limit)

    def widths(self, data: bytes) -> np.ndarray:
        """Return the number of cells in each row, which `frame` does not tell."""
        if self.aligned or b'"' in data:
            return np.fromiter(map(len, self.rows(data)), int)
        mark = self.delimiter.encode()
        return np.fromiter((line.count(mark) + (line != b"\n") for line in io.BytesIO(data)), int)

    def frame(self, source: bytes | Path, width: int, **options: Any) -> pd.DataFrame:
        """Return every row, in columns numbered from 0. The options are `pandas.read_csv`'s."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            try:
                return pd.read_csv(
                    io.BytesIO(source) if isinstance(source, bytes) else source,
                    compression=None,
                    sep=r"\s+" if self.aligned else self.delimiter,
                    header=None,
                    names=range(width),
                    index_col=False,
                    skip_blank_lines=False,
                    keep_default_na=False,
                    **self._options | options,
                )
            except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
                raise FileError(
                    f"The file cannot be split into cells ({str(error).strip()}). Look for a "
                    "quotation mark that is never closed, or pass --delimiter."
                ) from None


def find_dialect(data: bytes, delimiter: str | None = None, texts: str | None = None) -> Dialect:
    """Return the dialect that splits the first rows most evenly, and into the most numbers.

    For a table of texts, `texts` is the name that their column probably has.
    """
    if delimiter is None and (declared := re.match(rb"sep=([ -~\t])\n", data, re.I)):
        delimiter = declared[1].decode()
    marks = "\t;|, " if delimiter is None else _delimiter_named(delimiter)
    dialects = [Dialect(mark) for mark in marks if mark != " "]
    if " " in marks and texts is None:
        dialects += [Dialect(" ", aligned=True), Dialect(" ")]
    if len(dialects) == 1:
        return dialects[0]
    sample = data[: data.find(b"\n", _SAMPLE_BYTES) + 1 or None]
    heads = {dialect: list(islice(dialect.rows(sample), HEAD_ROWS)) for dialect in dialects}
    if texts is not None:
        return _vouched_by_header(heads, texts)
    scores = {dialect: _score(head) for dialect, head in heads.items()}
    most_even = max(even for even, _ in scores.values())
    if most_even == 0:
        return Dialect(",") if delimiter is None else dialects[0]
    contenders = [dialect for dialect in dialects if scores[dialect][0] >= 0.8 * most_even]
    # Spaces occur inside cells too, so they need the header's vote and no plainer rival.
    if rivals := [dialect for dialect in contenders if dialect.delimiter != " "]:
        only_comma = rivals == [Dialect(",")]
        contenders = rivals + [
            dialect
            for dialect in contenders
            if dialect not in rivals and only_comma and scores[dialect] > scores[rivals[0]]
        ]
    # Decimal commas split rows as evenly as the true delimiter does, but into fewer numbers.
    return max(contenders, key=lambda dialect: scores[dialect][::-1])


def _delimiter_named(delimiter: object) -> str:
    mark = _NAMES.get(delimiter.lower(), delimiter) if isinstance(delimiter, str) else ""
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise InputError(
            f"--delimiter {delimiter!r} is not usable. Pass one character, or one of: comma, "
            "semicolon, tab, pipe, space."
        )
    return mark


def _vouched_by_header(heads: dict[Dialect, list[list[str]]], name: str) -> Dialect:
    """Texts are full of commas and semicolons, so even rows prove little."""
    named = {d: row for d, head in heads.items() if (row := naming_row(head, name)) is not None}
    for dialect in [min(named, key=named.__getitem__)] if named else heads:
        first, *rest = list(filter(None, heads[dialect][named.get(dialect) :])) or [[]]
        is_even = sum(len(row) == len(first) for row in rest) > 0.8 * len(rest)
        if len(first) > 1 and (named or is_even or not any(" " in cell for cell in first)):
            return dialect
    return Dialect(_NO_DELIMITER)


def _score(head: list[list[str]]) -> tuple[float, float]:
    """Return how many rows have the commonest width, and the share of their text in numbers."""
    rows = [row for row in head if len(row) > 1]
    if not rows:
        return 0, 0
    # Later rows count for more, so that a long preamble does not outvote a short table.
    votes: Counter[int] = Counter()
    for position, row in enumerate(rows):
        votes[len(row)] += len(rows) + position
    width = votes.most_common(1)[0][0]
    even = [row for row in rows if len(row) == width]
    cells = [cell.strip() for row in even[-20:] for cell in row[:_SAMPLE_CELLS]]
    digits = [(sum(map(str.isalnum, cell)), is_number(cell)) for cell in cells]
    in_numbers = sum(size for size, number in digits if number)
    return len(even), round(in_numbers / max(1, sum(size for size, _ in digits)), 1)


def unfenced(data: bytes, notes: list[str]) -> bytes:
    """Return what a Markdown fence around the whole file holds. Lines keep their numbers."""
    if fenced := re.fullmatch(rb"(\s*)```\w*[,;\t]*(\n.*\n)```[,;\s]*", data, re.S):
        notes.append("Skipped the Markdown fence around the table.")
        return fenced[1] + fenced[2]
    return data


def without_padding(data: bytes, dialect: Dialect) -> bytes:
    """Strip what an editor that assumed another delimiter added, to even out the lines."""
    lines = [line.rstrip() for line in islice(io.BytesIO(data), HEAD_ROWS) if line.strip()]
    for mark in {b",", b";"} - {dialect.delimiter.encode()}:
        if len({line.count(mark) for line in lines}) == 1 and any(x.endswith(mark) for x in lines):
            return b"\n".join([line.rstrip(mark) for line in data.split(b"\n")])
    return data


def with_quoting(dialect: Dialect, data: bytes) -> Dialect:
    """Quote by RFC 4180 or, as many corpora are written, take quotation marks as plain text."""
    try:
        rows, fault = sum(1 for _ in dialect.rows(data, strict=True)), None
    except FileError as error:
        fault = error
    # Two stray marks can pass for a quoted cell, which then swallows the rows between them. With
    # commas, a real text of two lines is the likelier cause.
    if fault or (dialect.delimiter in "\t|" and rows < data.count(b"\n")):
        plain = replace(dialect, quoting=csv.QUOTE_NONE)
        is_quoted = re.match(rb'\s*"\w+"\s*(?:[\t,;|]|$)', data, re.M)
        if not is_quoted and len(set(plain.widths(data)) - {0}) == 1:
            return plain
    if fault:
        raise fault
    return dialect
