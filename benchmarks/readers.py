"""Time and peak memory of each file reader, at the usual size and ten times it.

For tables the peer is the pandas reader alone, told the right options and left to clean nothing.
"""

import json
import re
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import ROOT, check_agreement, isolated, peak_gb, show, target, timed
from fisherscope.io.tables import clean_table, read_table

COLUMNS = 50
# A sheet is read cell by cell, and people keep smaller tables in one.
USUAL_ROWS = {
    "clean.csv": 100_000,
    "messy.csv": 100_000,
    "table.parquet": 100_000,
    "table.xlsx": 5_000,
}
# Draws and eigenvalues come 1,000 to a row, inputs 784, and a text has 20 words.
OTHER_ROWS = {
    "draws.csv": 1_000,
    "draws.npz": 4_000,
    "draws.nc": 4_000,
    "texts.txt": 50_000,
    "texts.csv": 50_000,
    "texts.jsonl": 50_000,
    "inputs.npy": 10_000,
    "inputs.npz": 10_000,
    "inputs.safetensors": 10_000,
    "saved.spectrum": 1_000,
}
# A call that reads a file and sums what it holds, and the sum that was written.
Reading = tuple[Callable[[], Any], float]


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
    def job() -> pd.DataFrame:
        return clean_table(read_table(name), target="y").frame

    first, frame = timed(job, 1)
    peak, digest = peak_gb(), _digest(frame)
    del frame
    # The first run also pays the system for fresh pages, which varies severalfold.
    return min(first, timed(job, repeats - 1)[0]), peak, digest


def measure_peer(name: str, rows: int, repeats: int) -> tuple[float, list[float]]:
    seconds, frame = timed(lambda: peer(Path(name), rows), repeats)
    return seconds, _digest(frame)


def _digest(frame: pd.DataFrame) -> list[float]:
    return [*frame.shape, float((frame["y"] == "yes").sum()), *frame.drop(columns="y").sum()]


def _draws(path: Path, rows: int) -> Reading:
    from fisherscope.adapters.arviz import netcdf_draws
    from fisherscope.io.draws.read import read_draws
    from fisherscope.io.draws.variables import DrawnVariable

    block, repeats = np.random.default_rng(0).random((100, 1000)).round(6), rows // 100
    if path.suffix == ".csv":
        frame = pd.DataFrame(block, columns=[f"p.{i + 1}" for i in range(1000)])
        frame.insert(0, "lp__", -7.0)
        header, body = frame.to_csv(index=False).split("\n", 1)
        with path.open("w") as file:
            file.writelines([f"# stan_version_major = 2\n{header}\n", *[body] * repeats])
    elif path.suffix == ".npz":
        np.savez(path, p=np.tile(block, (repeats, 1)))
    else:
        import xarray

        chains = np.tile(block, (4, repeats // 4, 1))
        posterior = xarray.Dataset({"p": (("chain", "draw", "input"), chains)})
        posterior.to_netcdf(path, group="posterior", engine="h5netcdf")

    def netcdf(*arguments: Any) -> DrawnVariable:
        return DrawnVariable(*netcdf_draws(*arguments)[:2], chained=True)

    return lambda: read_draws([path], "p", None, netcdf=netcdf).values.sum(), block.sum() * repeats


def _texts(path: Path, rows: int) -> Reading:
    from fisherscope.io.networks.texts import read_texts

    words = np.random.default_rng(0).choice(["a", "fine,", "café", "film", '"truly"'], (1000, 20))
    texts, repeats = [" ".join(row) for row in words], rows // 1000
    header, body = "", "".join(f"{text}\n" for text in texts)
    if path.suffix == ".csv":
        header = "text,label\n"
        body = pd.DataFrame({"text": texts, "label": 1}).to_csv(index=False, header=False)
    elif path.suffix == ".jsonl":
        body = "".join(json.dumps({"text": text, "label": 1}) + "\n" for text in texts)
    with path.open("w", encoding="utf-8") as file:
        file.writelines([header, *[body] * repeats])
    letters = sum(map(len, texts)) * repeats
    return lambda: sum(map(len, read_texts(path, (), None, [])[0])), letters


def _inputs(path: Path, rows: int) -> Reading:
    from safetensors.numpy import save_file

    from fisherscope.io.networks.reading import read_arrays

    block = np.random.default_rng(0).random((1000, 784), np.float32)
    inputs = np.tile(block, (rows // 1000, 1))
    if path.suffix == ".safetensors":
        save_file({"x": inputs}, path)
    else:
        (np.save if path.suffix == ".npy" else np.savez)(path, inputs)
    # A mapped file is read only when it is summed.
    return lambda: np.asarray(read_arrays(path)).sum(dtype=float), inputs.sum(dtype=float)


def _saved(path: Path, rows: int) -> Reading:
    from fisherscope.io.stored_spectrum import read_spectrum, write_spectrum

    sample, setting = read_spectrum(ROOT / "tests" / "io" / "version_1.spectrum")
    values, zeros = np.tile(np.linspace(2, 1, 1000), (rows, 1)), np.zeros(rows)
    spectra = replace(sample.spectra, eigenvalues=values, traces=values.sum(1), noise_floors=zeros)
    sample = replace(sample, spectra=spectra, log_weights=zeros, replicates=zeros.astype(int))
    write_spectrum(path, sample, replace(setting, d=1000))
    return lambda: read_spectrum(path)[0].spectra.eigenvalues.sum(), values.sum()


def measure_other(name: str, rows: int) -> list[tuple[float, float, float]]:
    """Return the file's megabytes, the seconds and the peak gigabytes, at both sizes."""
    path, figures = Path(name), []
    prepare = {"draws": _draws, "texts": _texts, "inputs": _inputs, "saved": _saved}[path.stem]
    for size in (rows, 10 * rows):
        job, expected = prepare(path, size)
        # Linux then forgets the peak that writing the file set.
        Path("/proc/self/clear_refs").write_text("5")
        seconds, found = timed(job, 2)
        check_agreement(found, expected, 1e-9)
        figures.append((path.stat().st_size / 1e6, seconds, peak_gb()))
        path.unlink()
    return figures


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
            longer, peak, more = isolated("benchmarks.readers", "measure", str(path), 2)
            check_agreement(more[2:], 10 * np.array(digest[2:]), 1e-6)
            target("  ten times the rows", longer / seconds, most=12, unit="x")
            show("  peak memory at ten times the rows", peak, "GB")
            path.unlink()
        for name, rows in OTHER_ROWS.items():
            usual, large = isolated("benchmarks.readers", "measure_other", f"{folder}/{name}", rows)
            show(f"{name}, {rows:,} rows, {usual[0]:.0f} MB: read", usual[1], "s")
            show("  peak memory", usual[2], "GB")
            show("  ten times the rows", large[1] / usual[1], "x")
            show("  peak memory at ten times the rows", large[2], "GB")


if __name__ == "__main__":
    main()
