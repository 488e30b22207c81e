import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fisherscope.core.errors import FileError, FisherscopeError, InputError, TooLargeError
from fisherscope.io.tables import clean_table
from tests.io.tables.samples import assert_holds, truth

DAYS = pd.date_range("2023-12-20 09:30", periods=40)


def with_column(values, name="x", **options):
    frame = truth().assign(**{name: np.resize(np.array(values, object), 40)}).infer_objects()
    return clean_table(frame, target="sold", **options)


def reasons(table):
    return {item.column: item.reason for item in table.left_out}


def test_the_users_frame_is_left_as_found():
    frame = truth().rename(columns={"price": " Price "}).set_axis(np.arange(40)[::-1])
    frame.iloc[3, 2] = -999
    before = frame.copy()
    table = clean_table(frame, target=" SOLD", missing=[-999], drop="town")
    table.frame.iloc[0, 0] = 0.0
    pd.testing.assert_frame_equal(frame, before)
    assert table.predictors == ("Price", "change", "income")
    assert table.positions.tolist() == [i for i in range(40) if i != 3]


def test_a_missing_target_suggests_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'income'"):
        clean_table(truth(), target="incmoe")
    twins = truth().rename(columns={"price": "ab", "change": "AB"})
    assert clean_table(twins, target="AB").target == "AB"
    with pytest.raises(InputError, match="could mean 'ab', 'AB'"):
        clean_table(twins, target="Ab")


def test_repeated_names_are_told_apart():
    table = clean_table(truth().set_axis(["a", "a", "a_2", "", "y"], axis=1), target="y")
    assert list(table.frame) == ["a", "a_3", "a_2", "unnamed_4", "y"]
    assert "'a_3'" in table.notes[0]


def test_case_and_spaces_do_not_split_a_label_unless_asked():
    frame = truth()
    frame.loc[frame.index[frame["town"] == "São Paulo"][0], "town"] = " SA\u0303O\u00a0 PAULO"
    table = clean_table(frame, target="sold")
    assert_holds(table, truth())
    assert "letter case is ignored" in table.notes[0]
    genes = with_column(["AA", "Aa", "aa"], categorical="x")
    assert genes.frame["x"].cat.categories.tolist() == ["AA", "Aa", "aa"]


@pytest.mark.parametrize("gap", ["", " ", "NA", "n/a", "NaN", "Null", "?", ".", "#DIV/0!", None])
@pytest.mark.parametrize("column", ["price", "town"])
def test_usual_spellings_of_missing_drop_the_row(gap, column):
    frame = truth().astype(object)
    frame.loc[5, column] = gap
    table = clean_table(frame, target="sold")
    assert_holds(table, truth().drop(index=5))
    assert [(part.rows, part.reason) for part in table.dropped] == [(1, f"missing '{column}'")]


def test_none_is_a_label_unless_the_numbers_use_it_for_gaps():
    table = with_column(["None", "mild", "mild", "severe"])
    assert table.rows_dropped == 0
    assert "--missing" in table.notes[0]
    frame = truth().astype(object)
    frame.loc[1, "price"] = frame.loc[2, "town"] = "None"
    assert_holds(clean_table(frame, target="sold"), truth().drop(index=[1, 2]))


def test_a_code_is_suspected_until_it_is_named():
    frame = truth()
    frame.loc[[1, 2], "change"] = [-999, -99]
    assert "--missing=-999" in clean_table(frame, target="sold").warnings[0]
    for codes in ([-999, "-99.0"], "-999,-99"):
        table = clean_table(frame, target="sold", missing=codes)
        assert_holds(table, truth().drop(index=[1, 2]))
        assert table.warnings == ()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200.50", "-$3", "($4.5)"], [1200.5, -3, -4.5]),
        (["12,5 %", "3 %"], [12.5, 3]),
        (["1.5 kg", "2 kg"], [1.5, 2]),
        (["\u22121.5", "2-", "+1E-3", "\uff11\uff12"], [-1.5, -2, 0.001, 12]),
        (["12,34,567", "950"], [1234567, 950]),
        (["1,250", "950"], [1250, 950]),
    ],
)
def test_numbers_are_read_as_people_write_them(cells, values):
    assert with_column(cells).frame["x"][: len(values)].tolist() == values


def test_a_frames_ambiguous_numbers_take_the_decimal_option():
    with pytest.raises(FileError, match="--decimal"):
        with_column(["1,125", "2,125"])
    assert with_column(["1,125", "2,125"], decimal=",").frame["x"][0] == 1.125
    assert "x" not in with_column(["1,125", "2,125"], drop=["x"]).frame


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "2", "3+"],
        ["1st", "2nd", "3rd"],
        ["5a", "5b", "6a"],
        ["10-14", "15-19"],
        ["May", "June"],
        [True, False],
    ],
)
def test_labels_that_resemble_numbers_or_dates_stay_labels(cells):
    table = with_column(cells)
    assert table.frame["x"].cat.categories.tolist() == sorted(map(str, cells))
    assert table.rows_dropped == 0


@pytest.mark.parametrize("truth_value", [False, True, np.False_])
def test_one_truth_value_among_counts_costs_one_row(truth_value):
    counts = [i % 6 for i in range(39)]
    assert with_column([truth_value, *counts]).frame["x"].tolist() == counts
    assert with_column([truth_value, 0, 1, 1]).frame["x"][:4].tolist() == [truth_value, 0, 1, 1]


HUNDREDS = np.arange(1, 41) * 100.0


@pytest.mark.parametrize(
    ("spell", "values"),
    [
        (lambda x: f"{x / 1e3:g}k" if x >= 1e3 else f"{x:g}", HUNDREDS),
        (lambda x: f"${x / 1e3:g}K" if x >= 3.9e3 else f"${x:g}", HUNDREDS),
        (lambda x: f"{x / 1e6:g}M" if x >= 1e6 else f"{x / 1e3:g}K", HUNDREDS * 500),
        (lambda x: f"{100 * x:g}%" if x > 0.05 else f"{x:g}", HUNDREDS / 1e4),
        (lambda x: f"{100 * x:g}%" if x > 0.37 else f"{x:g}", HUNDREDS / 1e4),
        (lambda x: f"{x:g}%" if x > 5 else f"{x:g}", HUNDREDS / 50),
        (lambda x: f"{x:g} K" if x > 295 else f"{x:g}", 290 + HUNDREDS / 50),
    ],
)
def test_a_suffix_on_some_cells_gives_one_scale_and_a_warning(spell, values):
    table = with_column(list(map(spell, values)))
    np.testing.assert_allclose(table.frame["x"], values, rtol=1e-14)
    assert "write every cell in one unit" in table.warnings[0]


def test_a_bare_number_far_from_those_with_a_unit_is_not_given_that_unit():
    table = with_column(["850", *(f"{1 + i / 20:g} kg" for i in range(39))])
    assert table.dropped[0].reason == "not a finite number in 'x': '850'"


@pytest.mark.parametrize("mark", ["*", "**", " †", "[1]"])
def test_footnote_marks_leave_numbers_numbers(mark):
    values = truth()["price"].tolist()
    table = with_column([f"{value}{mark * (i % 4 == 0)}" for i, value in enumerate(values)])
    assert table.frame["x"].tolist() == values
    assert "footnote marks" in table.notes[-1]


@pytest.mark.parametrize("odd", ["<{}", "{} g"])
def test_numbers_mixed_with_text_are_not_called_an_identifier(odd):
    usual = "{} kg" if odd.endswith("g") else "{}"
    cells = [(odd if i % 3 == 0 else usual).format(i + 0.5) for i in range(40)]
    assert reasons(with_column(cells))["x"].startswith(f"numbers mixed with '{cells[0]}'")


def test_a_declared_category_is_a_label_however_it_is_spelt():
    frame = truth().assign(town=pd.Categorical(["NA", "EU", "null", None] * 10))
    assert clean_table(frame, target="sold").frame["town"].tolist() == ["NA", "EU", "null"] * 10
    assert clean_table(frame, target="sold", missing="NA").rows_used == 20


def test_a_named_index_is_a_column_once_it_is_asked_for():
    frame = truth().set_index("price")
    assert "price" not in clean_table(frame, target="sold").frame
    assert clean_table(frame, target="price").frame["price"].tolist() == frame.index.tolist()


def test_infinities_are_dropped_and_named():
    table = with_column([np.inf, *np.linspace(0, 1, 39)])
    assert table.dropped[0].reason == "not a finite number in 'x': 'inf'"


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", range(1001, 1041), "identifier"),
        ("PatientId", np.arange(40) ** 3, "identifier"),
        ("Sample Number", range(25), "identifier"),
        ("x", [f"N{i}" for i in range(40)], "identifier"),
        ("x", 2**60 + np.arange(40), "identifier"),
        ("x", ["same", "SAME "], "constant"),
        ("x", [3.5], "constant"),
        ("x", [f"seen near nest number {i} today" for i in range(30)], "free text"),
        ("x", [1.0, 2.0, None, None, None], "mostly empty: 24 of 40"),
        ("x", [None], "empty"),
        ("x", [1j, 2j], "neither"),
        ("x", DAYS, "dates"),
        ("date", range(45_000, 45_120, 3), "dates"),
        ("start_date", DAYS.strftime("%Y%m%d").astype(int), "dates"),
        ("created_at", range(1_700_000_000, 1_700_040_000, 1000), "dates"),
    ],
)
def test_columns_that_are_no_predictors_are_left_out_with_the_reason(name, values, reason):
    table = with_column(list(values), name)
    assert reason in reasons(table)[name]
    assert_holds(table, truth())


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("number of rooms", range(1, 30)),
        ("body mass index", range(15, 45)),
        ("year", range(1981, 2021)),
        ("time", range(4000, 8000, 100)),
        ("humid", range(0, 120, 3)),
    ],
)
def test_measurements_that_resemble_identifiers_or_dates_are_kept(name, values):
    assert with_column(list(values), name).frame[name].dtype == np.float64


def test_a_few_numbered_sites_are_labels_and_use_overrules_a_guess():
    assert with_column([10, 9, 3], "site_id").frame["site_id"].cat.categories[-1] == "10"
    assert "x" in with_column(list(range(40)), use="x").predictors
    assert with_column(["1970-01-03", "1970-02-01"], use="x").frame["x"][:2].tolist() == [2, 31]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%y"),
        *("%B %d, %Y", "%Y-%m-%dT%H:%M:%S+00:00", "%m/%d/%Y %I:%M %p", "%a, %d %b %Y %H:%M:%S GMT"),
    ],
)
def test_dates_are_no_predictors_but_can_be_kept_in_order(spelling):
    table = with_column(list(DAYS.strftime(spelling)), keep=["X"])
    assert reasons(table) == {"x": "dates or times"}
    assert table.kept == ("x",)
    assert "x" not in table.predictors
    assert table.frame["x"].dt.normalize().tolist() == DAYS.normalize().tolist()


def test_a_kept_date_that_reads_both_ways_needs_the_order():
    dates = ["01/02/2024", "03/02/2024"]
    assert "x" in reasons(with_column(dates))
    with pytest.raises(InputError, match="--date-order"):
        with_column(dates, keep="x")
    assert with_column(dates, keep="x", date_order="dmy").frame["x"][0].month == 2
    assert with_column(dates, keep="x", date_order="mdy").frame["x"][0].month == 1


def test_sparse_columns_do_not_cost_most_of_the_rows():
    frame = truth()
    frame.loc[:17, "price"] = frame.loc[25:, "income"] = np.nan
    table = clean_table(frame, target="sold")
    assert "too sparse" in reasons(table)["price"]
    assert (table.rows_used, table.rows_dropped) == (25, 15)
    assert "'income' (15)" in table.warnings[0]


def test_nothing_to_predict_or_to_predict_from_is_an_error():
    with pytest.raises(InputError, match="a single class, 'yes'"):
        clean_table(truth().assign(sold="yes"), target="sold")
    with pytest.raises(InputError, match="has no values"):
        clean_table(truth().assign(sold=np.nan), target="sold")
    with pytest.raises(InputError, match=r"'id' \(an identifier.*--use"):
        clean_table(truth()[["sold"]].assign(id=range(40)), target="sold")
    with pytest.raises(InputError, match="--drop names it"):
        clean_table(truth(), target="sold", drop="town,sold")


def test_too_many_labels_are_refused_except_in_a_group():
    frame = truth(4000).assign(shop=[f"s{i % 1001}" for i in range(4000)])
    with pytest.raises(TooLargeError, match=r"1,001 different labels.*--drop"):
        clean_table(frame, target="sold")
    assert clean_table(frame, target="sold", keep="shop").frame["shop"].nunique() == 1001


CELLS = [None, np.nan, pd.NA, np.inf, 0, 1, 2.5, 1e308, -1e308, 2**70, True, "a", "A", "1,5", "1"]
CELLS += ["2024-01-31", "31/02/2024", DAYS[0], pd.Timedelta(1, "h"), b"\xff", [1], 1j, "inf", -999]


@settings(max_examples=300)
@given(st.data(), st.sampled_from(["keep", "use", "categorical", "drop"]))
def test_any_frame_gives_a_complete_table_or_a_clear_error(data, option):
    columns = {}
    for name in ("y", "id", "date"):
        pool = data.draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))
        series = pd.Series([pool[i % len(pool)] for i in range(9)], dtype=object)
        columns[name] = series.infer_objects() if data.draw(st.booleans()) else series
    try:
        table = clean_table(pd.DataFrame(columns), target="y", **{option: ["date"]})
    except FisherscopeError:
        return
    assert table.rows_used + table.rows_dropped == 9
    assert {"y", *table.predictors, *reasons(table)} == set(columns)
    assert not table.frame.isna().to_numpy().any()
    assert np.isfinite(table.frame.select_dtypes("number").to_numpy()).all()
