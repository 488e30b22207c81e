"""Time and peak memory of reading and cleaning a table, at the usual size and ten times it.

The peer is the pandas reader alone, told the right options and left to clean nothing.
"""

import re
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import check_agreement, isolated, peak_gb, show, target, timed
from fisherscope.io.tables import clean_table, read_table

COLUMNS = 50
# A sheet is read cell by cell, and people keep smaller tables in one.
USUAL_ROWS = {
    "clean.csv": 100_000,
    "messy.csv": 100_000,
    "table.parquet": 100_000,
    "table.xlsx": 5_000,
}


def write(path: Path, rows: int) -> None:
    """Write `rows` rows, which repeat one block so that writing is quick."""
    rng = np.random.default_rng(0)
    block = pd.DataFrame(rng.normal(size=(1000, COLUMNS)).round(5)).add_prefix("x")
    block["y"] = rng.choice(["no", "yes"], len(block))
    repeats = rows // len(block)
    if path.suffix == ".parquet":
        pd.concat([block] * repeats, ignore_index=True).to_parquet(path, use_dictionary=False)
    elif path.suffix == ".xlsx":
        _write_sheet(path, block, repeats)
    elif path.stem == "clean":
        header, body = block.to_csv(index=False).split("\n", 1)
        path.write_text(f"{header}\n{body * repeats}")
    else:
        header, body = block.to_csv(index=False, sep=";", decimal=",").split("\n", 1)
        text = f"Relevé\n\n{header}\n{body * repeats}\nSource: own figures\n"
        path.write_text(text, encoding="cp1252", newline="\r\n")


def _write_sheet(path: Path, block: pd.DataFrame, repeats: int) -> None:
    block.to_excel(path, index=False)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    # Without their addresses, rows simply follow each other and can be repeated.
    sheet = re.sub(r' r="\w+"|<dimension [^>]*>', "", members["xl/worksheets/sheet1.xml"])
    start, end = sheet.index("</row>") + len("</row>"), sheet.index("</sheetData>")
    members["xl/worksheets/sheet1.xml"] = sheet[:start] + sheet[start:end] * repeats + sheet[end:]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in members.items():
            archive.writestr(name, text)


def peer(path: Path, rows: int) -> pd.DataFrame:
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    if path.suffix == ".xlsx":
        return pd.read_excel(path, engine="calamine")
    if path.stem == "clean":
        return pd.read_csv(path)
    return pd.read_csv(path, sep=";", decimal=",", encoding="cp1252", skiprows=2, nrows=rows)


def measure(name: str, repeats: int) -> tuple[float, float, list[float]]:
    seconds, table = timed(lambda: clean_table(read_table(name), target="y"), repeats)
    return seconds, peak_gb(), _digest(table.frame)


def measure_peer(name: str, rows: int, repeats: int) -> tuple[float, list[float]]:
    seconds, frame = timed(lambda: peer(Path(name), rows), repeats)
    return seconds, _digest(frame)


def _digest(frame: pd.DataFrame) -> list[float]:
    return [*frame.shape, float((frame["y"] == "yes").sum()), *frame.drop(columns="y").sum()]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in USUAL_ROWS.items():
            path = Path(folder, name)
            write(path, rows)
            seconds, peak, digest = isolated("benchmarks.readers", "measure", str(path), 3)
            peer_seconds, same = isolated("benchmarks.readers", "measure_peer", str(path), rows, 3)
            check_agreement(digest, same, 1e-9)
            show(f"{name}, {rows:,} x {COLUMNS + 1}: read and clean", seconds, "s")
            show("  over pandas reading alone", seconds / peer_seconds, "x")
            show("  peak memory", peak, "GB")
            write(path, 10 * rows)
            longer, peak, more = isolated("benchmarks.readers", "measure", str(path), 1)
            check_agreement(more[2:], 10 * np.array(digest[2:]), 1e-6)
            target("  ten times the rows", longer / seconds, most=12, unit="x")
            show("  peak memory at ten times the rows", peak, "GB")
            path.unlink()


if __name__ == "__main__":
    main()
