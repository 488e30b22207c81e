import datetime
import decimal
import re
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fisherscope.core.errors import FileError, FisherscopeError, TooLargeError
from fisherscope.io.tables import clean_table, read_table
from tests.io.tables.samples import assert_holds, cleaned, grid, save_workbook, truth


def cells_of(frame):
    return [list(frame.columns), *frame.to_numpy().tolist()]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.xlsx"


def test_a_sheet_with_titles_margins_and_totals_gives_the_clean_table(path):
    header, *rows = cells_of(truth())
    cells = [["Survey"], [], header, *rows[:9], [], header, *rows[9:], ["Total", 1, 2, 3], ["End"]]
    table = cleaned(save_workbook(path, data=[[None, *row] for row in cells]))
    assert_holds(table, truth())
    assert len(table.notes) == 5


def test_numbers_stored_as_text_are_numbers(path):
    assert_holds(cleaned(save_workbook(path, data=grid(truth(), ",", "."))), truth())


def test_typed_dates_and_booleans_are_recognised(path):
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(i) for i in range(40)]
    frame = truth().assign(when=days, flag=np.arange(40) % 3 == 0)
    table = cleaned(save_workbook(path, data=cells_of(frame)))
    assert [(item.column, item.reason) for item in table.left_out] == [("when", "dates or times")]
    assert table.frame["flag"].cat.categories.tolist() == ["False", "True"]


def test_the_only_sheet_that_can_be_meant_is_read_and_named(path):
    glossary = [["column", "meaning"], ["town", "where"], ["price", "how much"], ["sold", "if"]]
    save_workbook(path, empty=[], about=[["Read me"]], glossary=glossary, data=cells_of(truth()))
    for target in (None, "SOLD"):
        raw = read_table(path, target=target)
        assert "Read sheet 'data'" in raw.notes[0]
        assert_holds(clean_table(raw, target="sold"), truth())


def test_two_tables_need_the_sheet_flag(path):
    save_workbook(path, Spring=cells_of(truth()), Autumn=cells_of(truth(seed=1)))
    with pytest.raises(FileError, match=r"'Spring', 'Autumn'.*--sheet"):
        read_table(path, target="sold")
    for sheet in ("autumn ", 2, "2"):
        assert_holds(cleaned(path, sheet=sheet), truth(seed=1))
    with pytest.raises(FileError, match="--sheet 'Winter'"):
        read_table(path, sheet="Winter")


def test_an_empty_workbook_is_refused(path):
    with pytest.raises(FileError, match="empty"):
        read_table(save_workbook(path, one=[]))
    with pytest.raises(FileError, match="None of the sheets"):
        read_table(save_workbook(path, one=[], two=[]))


@pytest.mark.parametrize("declared", [rb"\g<0>", b"", b'<dimension ref="A1"/>'])
def test_a_cell_in_the_far_corner_is_refused_before_it_is_allocated(path, declared):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in members.items():
            archive.writestr(name, re.sub(rb"<dimension [^>]*>", declared, xml))
    with pytest.raises(TooLargeError):
        read_table(path)


def test_far_formatting_a_hidden_copy_and_merged_cells_leave_the_table_as_it_looks(path):
    expected = truth()
    expected.loc[:7, "town"] = "Oslo"
    book = openpyxl.load_workbook(save_workbook(path, data=cells_of(expected)))
    book.copy_worksheet(book["data"]).sheet_state = "hidden"
    book["data"].merge_cells("A2:A9")
    book["data"]["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(path)
    table = cleaned(path)
    assert_holds(table, expected)
    assert "1 merged cell" in table.notes[1]


def test_a_damaged_workbook_or_parquet_file_gives_a_table_or_a_clear_error(path):
    workbook = save_workbook(path, data=cells_of(truth())).read_bytes()
    parquet = truth().to_parquet(compression=None)
    path.write_bytes(parquet.replace(b"Oslo", b"Os\xffo"))
    with pytest.raises(FileError, match="damaged"):
        cleaned(path)
    for whole in (workbook, parquet):
        for place in range(0, len(whole), len(whole) // 30):
            path.write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
            with suppress(FisherscopeError):
                assert cleaned(path).rows_used <= 40


def test_a_file_is_told_by_its_content_not_its_name(tmp_path):
    assert_holds(cleaned(save_workbook(tmp_path / "a.csv", data=cells_of(truth()))), truth())
    truth().to_csv(tmp_path / "b.xlsx", index=False)
    assert_holds(cleaned(tmp_path / "b.xlsx"), truth())


def test_parquet_types_and_indexes_are_understood(tmp_path):
    expected, path = truth(), tmp_path / "table.parquet"
    stored = expected.assign(
        town=expected["town"].astype("category"),
        price=[decimal.Decimal(str(price)) for price in expected["price"]],
        income=expected["income"].astype("Int64"),
        tags=[[1, 2]] * 40,
        seen=pd.date_range("2024-01-01", periods=40, tz="Europe/Oslo"),
    )
    stored.set_axis(np.arange(40) ** 2).to_parquet(path)
    table = cleaned(path)
    assert_holds(table, expected)
    assert [item.column for item in table.left_out] == ["tags", "seen"]
    expected.set_index("sold").to_parquet(path)
    assert_holds(cleaned(path), expected)


def test_a_sound_parquet_file_with_times_beyond_python_is_not_called_damaged(path):
    times = pa.array([1, 10**9 + 1], pa.time64("ns"))
    pq.write_table(pa.table({"at": times, "y": [1, 2]}), path)
    table = read_table(path)
    assert list(table.frame["at"]) == ["00:00:00.000000001", "00:00:01.000000001"]
    assert "'at' is read as text" in table.notes[0]
    pq.write_table(pa.table({"laps": pa.ListArray.from_arrays([0, 1, 2], times)}), path)
    with pytest.raises(FileError, match=r"'laps'.*without that column"):
        read_table(path)


@pytest.mark.parametrize(
    "years", [pd.RangeIndex(1900, 1980, 2), pd.Index([*range(1901, 1940), 2000])]
)
def test_a_named_index_of_a_parquet_file_is_a_column_however_it_is_stored(tmp_path, years):
    truth().set_axis(years.rename("year")).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").frame["year"].tolist() == list(years)
