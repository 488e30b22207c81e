"""Random tables, saved in random dialects, come back as they were or are refused by name."""

import csv
import gzip
import io
import random
import zipfile

import numpy as np
import pandas as pd

from fisherscope.core.errors import FisherscopeError
from fisherscope.io.tables import clean_table, read_table
from tests.io.tables.samples import save_workbook

NAMES = ["dose", "Body mass (g)", "größe", "x1", "a.b", "price, net", "T [°C]", "% fat", "n", "B12"]
WORDS = ["Köln", "New York", "a, b", "x;y", 'the "best"', "O'Hara", "no", "A|B", "café", "x y z"]
GAPS = ["", "NA", "n/a", "NaN", "null", "#N/A", "?"]
ABOVE = [[], [], [["Survey of 2024"], []], [["Exported:", "2024-05-01"], []], [["# by me"]], [[]]]
BELOW = [[], [], [[], ["Source: own figures"]], [[""], [""]]]


def random_table(rng):
    """Return a frame whose last column is the target, and each column's decimal places."""
    rows = rng.choice([5, 8, 12, 30, 30, 60, 250])
    columns, places = {}, {}
    for name in rng.sample(NAMES, rng.randint(2, 6)):
        if rng.random() < 0.3:
            labels = rng.sample(WORDS, rng.randint(2, 3))
            columns[name] = rng.sample(labels * rows, rows - 2) + labels[:2]
        else:
            places[name], scale = rng.choice([0, 1, 2, 3, 5]), rng.choice([9, 90, 5e3, 1e7])
            low = rng.choice([0, -scale])
            columns[name] = [
                round(rng.uniform(low, scale), places[name]) + 0.0 for _ in range(rows)
            ]
    return pd.DataFrame(columns), places


def random_cells(rng, frame, places, gap_row):
    decimal = rng.choice(".,")
    marks = {ord("."): decimal, ord(","): rng.choice(["", "", "", " ", "'", ".,"[decimal == "."]])}
    trims, space = rng.random() < 0.5, rng.choice(["", "", " "])

    def spelt(name, value):
        if name not in places:
            return value + space
        text = f"{value:,.{places[name]}f}"
        return (text.rstrip("0").rstrip(".") if trims and "." in text else text).translate(marks)

    body = [[spelt(*cell) for cell in row.items()] for row in frame.to_dict("records")]
    if gap_row is not None:
        body[gap_row][rng.randrange(frame.shape[1])] = rng.choice(GAPS)
    header = list(frame)
    body[3:3] = rng.choice([[], [], [], [header], [[]]])
    return [*rng.choice(ABOVE), header, *body, *rng.choice(BELOW)]


def save(rng, path, cells):
    if rng.random() < 0.05:
        return save_workbook(path, Sheet1=cells)
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=rng.choice(",,;;\t| "),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=rng.choice(["\n", "\r\n", "\r"]),
    ).writerows(cells)
    data = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    packing = rng.choice(["", "", "", "gz", "zip"])
    if packing == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("table.csv", data)
    else:
        path.write_bytes(gzip.compress(data) if packing else data)
    return path


def outcome(seed, path):
    rng = random.Random(seed)
    frame, places = random_table(rng)
    gap_row = rng.choice([None, rng.randrange(len(frame) - 2)])
    save(rng, path, random_cells(rng, frame, places, gap_row))
    names = list(frame)
    try:
        table = clean_table(read_table(path, target=names[-1]), target=names[-1], use=names)
    except FisherscopeError as error:
        return "refused" if "--" in str(error) or "Add the" in str(error) else f"vague: {error}"
    expected = frame if gap_row is None else frame.drop(index=gap_row)
    if list(table.frame) != names or len(table.frame) != len(expected):
        return f"wrong shape: {table.frame.shape} for {expected.shape}, {table.notes}"
    for name in names:
        if not np.array_equal(table.frame[name].tolist(), expected[name].tolist()):
            return f"wrong values in {name}: {table.frame[name].tolist()[:3]}, {table.notes}"
    return "right"


def test_random_tables_come_back_right_or_are_refused_with_a_remedy(tmp_path):
    outcomes = {seed: outcome(seed, tmp_path / "table") for seed in range(150)}
    assert {s: o for s, o in outcomes.items() if o not in ("right", "refused")} == {}
    assert list(outcomes.values()).count("right") >= 142
