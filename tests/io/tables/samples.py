"""One small table, and the ways of saving it."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd

from fisherscope.io.tables import clean_table, read_table


def truth(rows=40, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "town": rng.choice(["Köln", "Oslo", "São Paulo"], rows),
            "price": rng.uniform(500, 9000, rows).round(2),
            "change": rng.normal(0, 3, rows).round(1),
            "income": rng.integers(200, 90_000, rows).astype(float),
            "sold": rng.choice(["no", "yes"], rows),
        }
    )


def spelt(value, decimal=".", thousands=""):
    if isinstance(value, str):
        return value
    text = f"{value:,}".removesuffix(".0")
    return text.translate({ord(","): thousands, ord("."): decimal})


def grid(frame, decimal=".", thousands=""):
    cells = [[spelt(value, decimal, thousands) for value in row] for row in frame.to_numpy()]
    return [list(frame.columns), *cells]


def save_text(path, rows, delimiter=",", encoding="utf-8", newline="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows(rows)
    path.write_bytes(text.getvalue().encode(encoding))
    return path


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def cleaned(path, target="sold", **flags):
    return clean_table(read_table(path, **flags), target=target)


def assert_holds(table, expected):
    """The table has exactly the expected rows, with numbers as numbers and text as labels."""
    assert table.frame.shape == expected.shape
    for found, wanted in zip(table.frame, expected, strict=True):
        if expected[wanted].dtype.kind == "f":
            assert table.frame[found].dtype == np.float64
            np.testing.assert_allclose(table.frame[found], expected[wanted], rtol=1e-14)
        else:
            assert table.frame[found].dtype == "category"
            assert table.frame[found].tolist() == expected[wanted].tolist()
