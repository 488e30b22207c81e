"""CSV, TSV and their kin. The first rows settle the layout; pandas' C parser reads the rest."""

import io
import warnings
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import counted, quoted
from fisherscope.execution.memory import require_memory
from fisherscope.io.tables import limits
from fisherscope.io.tables.body import named_columns, stray_rows
from fisherscope.io.tables.cells import MISSING, text_of
from fisherscope.io.tables.dialect import Dialect, find_dialect, long_cells
from fisherscope.io.tables.encoding import as_utf8
from fisherscope.io.tables.header import HEAD_ROWS, Header, find_header
from fisherscope.io.tables.numerals import is_number, numeral, shown_mark
from fisherscope.io.tables.records import RawTable

_MISSING = sorted({spell(text) for text in MISSING for spell in (str, str.upper)} | {"NaN"})
_NO_MARK = "\x01"


@long_cells()
def read_delimited(
    path: Path,
    data: bytes,
    *,
    delimiter: str | None,
    decimal: str | None,
    encoding: str | None,
    header: int | None,
    target: str | None,
) -> RawTable:
    """Return the table in a text file, given its path and its bytes."""
    notes: list[str] = []
    text = as_utf8(data, encoding, notes)
    data, as_saved = text, text is data and path.is_file()
    if data[:200].lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml", b'{"', b"[{")):
        raise FileError("The file is HTML, XML or JSON. Save it as CSV, TSV, XLSX or Parquet.")
    dialect = find_dialect(data, delimiter)
    head = []
    for row in islice(dialect.rows(data), min(HEAD_ROWS + (header or 0), len(data))):
        limits.check_shape(1, len(row))
        head.append(row)
    found = find_header(head, header, target, notes)
    if dialect.delimiter == " " and header != 0:
        _refuse_split_names(head, found)
    rows = len(data) * len(head) // max(1, sum(len(row) + sum(map(len, row)) for row in head))
    require_memory(16 * rows * found.width, job="Reading the table", remedy=limits.FEWER_ROWS)

    decimal = decimal or _mark_shown_by(head[found.rows_above_data :])
    if decimal == ",":
        notes.append("Numbers are read with a decimal comma; --decimal changes that.")
    # With no sign of the mark yet, 1.234 and 1,234 both stay text, for the whole table to settle.
    mark = decimal or ("." if dialect.delimiter == "," else _NO_MARK)
    # Given a path, and whole lines to skip, newer versions of pandas parse on every core.
    as_saved &= not any("\n" in cell for row in head[: found.rows_above_data] for cell in row)
    frame = _Parser(data, dialect, found, mark, path.absolute() if as_saved else None).data_rows(
        notes
    )
    return RawTable(
        named_columns(frame, found, notes),
        tuple(notes),
        decimal,
        has_header=found.cells is not None,
        expects_comma=dialect.delimiter == ";",
    )


def _refuse_split_names(head: list[list[str]], found: Header) -> None:
    """Refuse a header with more words than there are columns: which name is whose is unknown."""
    above = found.rows_above_data
    names = found.cells or (head[above - 1] if above else [])
    widest = max(map(len, head[above : above + 5]), default=len(names))
    if sum(map(bool, names)) > widest:
        raise FileError(
            f"The line above the data has {len(names)} words for {counted(widest, 'column')}. Put "
            "quotation marks around names with spaces, or pass --header 0 if it is a title."
        )


def _mark_shown_by(rows: list[list[str]]) -> str | None:
    cells = (cell.strip() for row in rows for cell in row if "." in cell or "," in cell)
    numerals = (numeral(cell) for cell in islice(cells, 20_000) if is_number(cell))
    return shown_mark(islice((n for n in numerals if n and not n.is_ambiguous), 300))


class _Parser:
    def __init__(
        self, data: bytes, dialect: Dialect, header: Header, decimal: str, path: Path | None
    ) -> None:
        self.path = path
        self.data, self.dialect, self.header, self.decimal = data, dialect, header, decimal

    def data_rows(self, notes: list[str]) -> pd.DataFrame:
        """Return the data, indexed by row number, with columns numbered from 0."""
        width, widths = self.header.width, None
        try:
            frame = self._parse(width)
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            widths = self._widths()
            limits.check_shape(len(widths), widths.max(initial=width))
            frame = self._parse_or_explain(widths.max(initial=width))
        self._note_swallowed_rows(frame, notes)
        stray = stray_rows(frame, self.header, notes)
        numbers = self.header.rows_above_data + 1 + np.flatnonzero(~stray)
        if stray[: len(numbers)].any() or self._spoils_types(frame, stray):
            # A second reading types the columns just as the clean file would.
            frame = self._parse_or_explain(frame.shape[1], np.flatnonzero(stray))
        else:
            frame = frame.iloc[: len(numbers)]
        frame.index = pd.Index(numbers)
        self._refuse_long_rows(frame)
        if frame[width - 1].isna().any():
            widths = self._widths() if widths is None else widths
            self._note_short_rows(numbers, widths[~stray[: len(widths)]], notes)
        return frame.iloc[:, :width]

    @staticmethod
    def _spoils_types(frame: pd.DataFrame, stray: np.ndarray) -> bool:
        return bool(frame[stray].notna().to_numpy().any())

    def _parse(self, width: int, skipped: Iterable[int] = ()) -> pd.DataFrame:
        above = self.header.rows_above_data
        rows = {above + int(row) for row in skipped}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            return pd.read_csv(
                self.path or io.BytesIO(self.data),
                compression=None,
                sep=r"\s+" if self.dialect.aligned else self.dialect.delimiter,
                skipinitialspace=self.dialect.skips_spaces,
                decimal=self.decimal,
                header=None,
                names=range(width),
                index_col=False,
                skiprows={*range(above), *rows} if rows else above,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=_MISSING,
            )

    def _parse_or_explain(self, width: int, skipped: Iterable[int] = ()) -> pd.DataFrame:
        try:
            return self._parse(width, skipped)
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise FileError(
                f"The file cannot be split into cells ({text_of(error)}). Look for a quotation "
                "mark that is never closed, or pass --delimiter."
            ) from None

    def _widths(self) -> np.ndarray:
        rows = islice(self.dialect.rows(self.data), self.header.rows_above_data, None)
        return np.fromiter(map(len, rows), int)

    def _refuse_long_rows(self, frame: pd.DataFrame) -> None:
        width = self.header.width
        extra = frame.iloc[:, width:].dropna(how="all")
        for number, cells in zip(extra.index, extra.to_numpy(object), strict=True):
            if texts := list(filter(None, map(text_of, cells))):
                raise FileError(
                    f"Row {number:,} has more than the table's {width} cells: it goes on with "
                    f"{quoted(texts[0])}. Put quotation marks around any cell that holds "
                    f"{self.dialect.delimiter!r}, or pass --delimiter or --header."
                )

    def _note_swallowed_rows(self, frame: pd.DataFrame, notes: list[str]) -> None:
        """Two stray quotation marks make one valid cell of all the rows between them."""
        above, marks = self.header.rows_above_data, self.header.width - 1
        if b'"' not in self.data or self.data.count(b"\n", 0, -1) < above + len(frame):
            return
        for _, column in frame.select_dtypes(exclude="number").items():
            for position, cell in enumerate(column.tolist()):
                breaks = cell.count("\n") if isinstance(cell, str) else 0
                if breaks and cell.count(self.dialect.delimiter) == breaks * marks:
                    notes.append(
                        f"Row {above + position + 1:,} has a cell of {breaks + 1:,} lines that "
                        "look like rows. If they are, remove the stray quotation marks."
                    )
                    return

    def _note_short_rows(self, numbers: np.ndarray, widths: np.ndarray, notes: list[str]) -> None:
        named = max((j + 1 for j, cell in enumerate(self.header.cells or []) if cell), default=0)
        short = numbers[: len(widths)][widths < (named or self.header.width)]
        if len(short):
            notes.append(
                f"{counted(len(short), 'row')} had too few cells, first row {short[0]:,}. The "
                "last cells are taken to be the missing ones."
            )
