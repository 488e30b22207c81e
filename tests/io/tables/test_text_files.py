import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fisherscope.core.errors import FileError, FisherscopeError, InputError, TooLargeError
from fisherscope.io.tables import clean_table, limits, read_table
from tests.io.tables.samples import assert_holds, cleaned, grid, save_text, truth

NUMBERS = [(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0"), (".", "'")]
ABOVE = [[], [["Survey of 2024"], []], [["Exported:", "2024-05-01"], ["Rows:", "40"], []], [[]]]
BELOW = [[], [[], ["Source: own figures"]], [["Total", "1", "2", "3", ""]], [[""] * 5] * 3]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


@settings(max_examples=80)
@given(
    delimiter=st.sampled_from(",;\t| "),
    numbers=st.sampled_from(NUMBERS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from(ABOVE),
    below=st.sampled_from(BELOW),
    inside=st.sampled_from(["nothing", "header", "blank"]),
    rows=st.sampled_from([14, 40, 900]),
)
def test_every_mix_of_habits_gives_the_clean_table(
    tmp_path_factory, delimiter, numbers, encoding, newline, above, below, inside, rows
):
    expected = truth(rows)
    cells = grid(expected, *numbers)
    cells[9:9] = {"nothing": [], "header": [cells[0]], "blank": [[]]}[inside]
    path = tmp_path_factory.getbasetemp() / "habits.txt"
    table = cleaned(save_text(path, [*above, *cells, *below], delimiter, encoding, newline))
    assert_holds(table, expected)
    assert list(table.frame) == list(expected)
    assert table.rows_dropped == 0


def test_a_clean_file_has_nothing_to_note(path):
    table = cleaned(save_text(path, grid(truth())))
    assert table.notes == table.warnings == table.left_out == table.dropped == ()


def test_everything_skipped_is_noted_and_rows_keep_their_numbers(path):
    header, *rows = ([row[0], "", *row[1:]] for row in grid(truth()))
    units = ["", "", "(EUR)", "%", "USD", ""]
    cells = [["Title"], header, units, *rows[:5], [], header, ["# paused"], *rows[5:], ["The end"]]
    raw = read_table(save_text(path, cells))
    notes = " ".join(raw.notes)
    for part in ("'Title'", "units", "1 empty row", "repeating", "comment", "'The end'", "column"):
        assert part in notes
    assert raw.frame.index[[0, 4, 5]].tolist() == [4, 8, 12]
    assert_holds(clean_table(raw, target="sold"), truth())


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize("decimal", ".,")
def test_a_file_without_a_header_keeps_its_first_row(path, delimiter, decimal):
    save_text(path, grid(truth(), decimal)[1:], delimiter)
    assert_holds(cleaned(path, "column_5"), truth())
    with pytest.raises(InputError, match="--header"):
        cleaned(path)


@pytest.mark.parametrize(
    "names", [["0", "1", "2", "3"], ["2019", "2020", "2021", "2022"], ["400", "410", "450", "y"]]
)
def test_numbers_can_name_columns(path, names):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=names)
    assert list(read_table(save_text(path, grid(frame))).frame) == names


def test_the_target_tells_the_header_from_a_title_just_as_wide(path):
    save_text(path, [["Sales", "by", "town", "in", "spring"], *grid(truth())])
    assert_holds(clean_table(read_table(path, target="sold"), target="sold"), truth())


@pytest.mark.parametrize("delimiter", ", ")
def test_headers_that_numpy_and_pandas_write_are_understood(path, delimiter):
    numbers = truth()[["price", "change"]]
    np.savetxt(path, numbers, delimiter=delimiter, header=delimiter.join(numbers))
    assert list(cleaned(path, "price").frame) == ["price", "change"]
    truth().set_axis(np.arange(40) * 7).to_csv(path, sep=delimiter)
    assert_holds(cleaned(path), truth())


@pytest.mark.parametrize("note", ["(40 rows)", "2024-01-01", "n = 40", "Checked by,7"])
def test_notes_that_resemble_values_are_not_counted_as_rows(path, note):
    page = save_text(path, [["Page"], [], *grid(truth())]).read_bytes()
    path.write_bytes(2 * page + b"\n" + note.encode())
    table = cleaned(path)
    assert (table.rows_used, table.rows_dropped) == (80, 0)


def test_names_that_do_not_line_up_with_the_columns_are_refused(path):
    path.write_text("\n".join(map(",".join, grid(truth(), ","))), "utf-8")
    with pytest.raises(FileError, match=r"names 5 columns.*decimal commas"):
        read_table(path)
    path.write_text(truth().drop(columns="town").add_prefix("net ").to_string(index=False))
    for header in (None, 1):
        with pytest.raises(FileError, match="8 words for 4 columns"):
            read_table(path, header=header)


def test_a_second_table_is_not_joined_to_the_first(path):
    second = truth(seed=1).add_prefix("last_")
    save_text(path, [*grid(truth()), [], *grid(second)])
    with pytest.raises(FileError, match="--header 43"):
        read_table(path)
    assert_holds(cleaned(path, "last_sold", header=43), second)


def test_the_header_flag_overrules_the_guess(path):
    save_text(path, [["a", "b"], ["7", "3"], *([i % 4, i / 2] for i in range(12))])
    assert list(read_table(path, header=2).frame) == ["7", "3"]
    assert len(read_table(path, header=0).frame) == 14
    with pytest.raises(FileError, match="--header 99"):
        read_table(path, header=99)


@pytest.mark.parametrize("names", ["Data: price change", "price change"])
def test_numbers_below_a_page_of_prose_are_found(path, names):
    numbers = truth()[["price", "change"]]
    prose = ["Second run", *["The gauge was read once a day, at noon."] * 3, "", "By me", ""]
    path.write_text("\n".join([*prose, names, numbers.to_string(index=False, header=False)]))
    assert_holds(cleaned(path, "price"), numbers)
    assert_holds(cleaned(path, "column_1", header=0), numbers)


def test_a_table_of_words_alone_is_read_with_or_without_a_header(path):
    expected = truth()[["town", "sold"]]
    assert_holds(cleaned(save_text(path, grid(expected))), expected)
    assert_holds(cleaned(save_text(path, grid(expected)[1:]), "column_2"), expected)
    save_text(path, [["Exported:", "today"], [], *grid(expected)])
    assert_holds(clean_table(read_table(path, target="sold"), target="sold"), expected)


def test_aligned_columns_and_r_row_names_are_read(path):
    expected = truth().drop(columns="town")
    path.write_text(expected.to_string(index=False))
    assert_holds(cleaned(path), expected)
    header, *rows = grid(expected)
    table = cleaned(save_text(path, [header, *([i, *row] for i, row in enumerate(rows))], " "))
    assert_holds(table, expected)
    assert list(table.frame) == list(expected)


@pytest.mark.parametrize("row", [1, 2, 20, 40])
@pytest.mark.parametrize("columns", [["change", "sold"], ["town", "price", "change", "sold"]])
def test_one_stray_word_costs_one_row_wherever_it_is(path, row, columns):
    cells = grid(truth()[columns])
    cells[row][columns.index("change")] = "broken"
    table = cleaned(save_text(path, cells))
    assert_holds(table, truth()[columns].drop(index=row - 1))
    assert [(part.rows, "'broken'" in part.reason) for part in table.dropped] == [(1, True)]


def test_strays_and_gaps_far_down_a_long_file_leave_the_other_values_alone(path):
    expected = truth(3000)
    cells = grid(expected, ",", ".")
    cells[2500][1], cells[2600][1], cells[2700][2] = "oops", "-", "1.5"
    expected.loc[2699, "change"] = 1.5
    table = cleaned(save_text(path, cells, ";"))
    assert_holds(table, expected.drop(index=[2499, 2599]))
    assert "In 'change', '1.5' is read as 1.5." in table.notes


def test_a_file_long_enough_to_be_parsed_in_parts_is_read_like_a_short_one(path):
    header, body = save_text(path, grid(truth(1000))).read_bytes().split(b"\n", 1)
    half = body * 100
    path.write_bytes(header + b"\n" + half + b"Oslo,oops,1,2,no\n" + half)
    assert_holds(cleaned(path), pd.concat([truth(1000)] * 200))
    path.write_bytes(header + b"\n" + half + b"Oslo,1,1,2,no,extra\n" + half)
    with pytest.raises(FileError, match="Row 100,002 has more"):
        read_table(path)


def test_summary_rows_are_skipped_but_a_last_row_that_only_resembles_one_is_not(path):
    expected = truth()
    summaries = [["Mean", 1, 2, 3, ""], ["SD", 1, 2, 3, ""]]
    assert_holds(cleaned(save_text(path, [*grid(expected), *summaries])), expected)
    expected.loc[39, "town"] = "SD"
    assert_holds(cleaned(save_text(path, grid(expected))), expected)
    numbers = expected[["price", "change", "income"]]
    assert_holds(cleaned(save_text(path, [*grid(numbers), numbers.sum()]), "price"), numbers)


@pytest.mark.parametrize(("delimiter", "mark"), [(",", ","), (";", ","), (";", "."), ("\t", ",")])
def test_three_digits_after_a_mark_need_the_decimal_flag(path, delimiter, mark):
    save_text(path, [["x", "y"], *([f"{i}{mark}125", "ab"[i % 2]] for i in range(1, 9))], delimiter)
    with pytest.raises(FileError, match=r"'x'.*--decimal"):
        cleaned(path, "y")
    assert cleaned(path, "y", decimal=mark).frame["x"][0] == 1.125
    assert cleaned(path, "y", decimal=",."[mark == ","]).frame["x"][0] == 1125


def test_a_decimal_comma_seen_late_still_settles_earlier_thousands(path):
    rows = [[f"{i % 7 + 1}.125", i % 3, "ab"[i % 2]] for i in range(500)]
    save_text(path, [["x", "z", "y"], *rows, ["2.125", "0,5", "a"]], ";")
    assert cleaned(path, "y").frame["x"][0] == 1125


def test_rows_of_the_wrong_length_are_never_read_in_silence(path):
    cells = grid(truth())
    del cells[7][-2:]
    table = cleaned(save_text(path, cells))
    assert table.rows_dropped == 1
    assert "too few cells, first row 8" in table.notes[0]
    for row in (1, 12):
        cells = grid(truth())
        cells[row].append("extra")
        with pytest.raises(FileError, match=f"Row {row + 1} has more .*'extra'"):
            cleaned(save_text(path, cells))


def test_quoted_line_breaks_and_long_notes_do_not_shift_rows(path):
    expected = truth()
    cells = grid(expected.replace("São Paulo", "São\nPaulo"))
    cells[20:20] = [cells[0]]
    save_text(path, [["Two\nlines"], *cells])
    path.write_bytes(path.read_bytes() + b"Notes: a, b, c, d, e, f, and g\n")
    assert_holds(cleaned(path), expected)


def test_stray_quotation_marks_that_swallow_rows_are_noted(path):
    cells = grid(truth())
    cells[3][0], cells[9][0] = '"Oslo', 'Oslo"'
    path.write_text("\n".join(map(",".join, cells)), "utf-8")
    assert "Row 4 has a cell of 7 lines" in read_table(path).notes[0]


@pytest.mark.parametrize("cell", ["1\x005", "1.\x00\x005", "-\x005", "10²", "120\n130"])
def test_nothing_joins_the_digits_of_two_numbers(path, cell):
    cells = grid(truth())
    cells[5][2], cells[6][2] = cell, cells[6][2] + "\0\0"
    assert_holds(cleaned(save_text(path, cells)), truth().drop(index=4))
    frame = pd.DataFrame(cells[1:], columns=cells[0], dtype=object)
    assert_holds(clean_table(frame, target="sold"), truth().drop(index=4))


@pytest.mark.parametrize("first", [[f"P{i}" for i in range(40)], range(1, 41)])
def test_a_header_one_name_short_is_never_shifted_in_silence(path, first):
    numbers = truth()[["price", "change"]]
    rows = [[name, *row] for name, row in zip(first, grid(numbers)[1:], strict=True)]
    table = cleaned(save_text(path, [["price", "change"], *rows]), "price")
    assert_holds(table, numbers)
    assert "'price' names the second" in table.warnings[0]
    with pytest.raises(FileError, match="Add the missing names"):
        read_table(save_text(path, [["patient", "price"], *rows]))
    with pytest.raises(FileError, match="Add the missing names"):
        read_table(save_text(path, [["price"], *grid(numbers)[1:]]), target="price")
    # The same file of R's, once a spreadsheet has padded its header.
    padded = read_table(save_text(path, [["price", "change", ""], *rows]))
    assert "move the header one cell to the right" in padded.warnings[0]


def test_the_row_names_that_r_quotes_draw_no_warning(path):
    numbers = truth()[["price", "change"]]
    numbers.rename(index=str).to_csv(path, sep=" ", index_label=False, quoting=2)
    table = cleaned(path, "price")
    assert_holds(table, numbers)
    assert table.warnings == ()
    assert "row names" in table.notes[0]


@pytest.mark.parametrize(("delimiter", "decimal", "pad"), [(";", ",", ","), (",", ".", ";")])
@pytest.mark.parametrize("told", [False, True])
def test_padding_by_an_editor_that_assumed_another_delimiter_is_ignored(
    path, delimiter, decimal, pad, told
):
    header, *rows = map(delimiter.join, grid(truth(), decimal))
    lines = [header, *(row + 2 * delimiter for row in rows)]
    path.write_text("\n".join(line + pad * (3 - line.count(pad)) for line in lines), "utf-8")
    flags = {"delimiter": delimiter, "header": 1} if told else {}
    assert_holds(cleaned(path, **flags), truth())


def test_a_refusal_advises_no_flag_that_was_given(path):
    save_text(path, [["a", "b"], *([i % 3, 1.5, 2, 4] for i in range(9))])
    with pytest.raises(FileError, match=r"ending in '4'.* pass --header.$"):
        read_table(path, delimiter="comma", target="b")
    with pytest.raises(FileError, match=r"decimal commas.$"):
        read_table(path, delimiter="comma", header=1)


def test_na_is_a_label_in_a_file_only_where_that_is_declared(path):
    frame = truth().assign(town=["NA", "EU", "AS", "SA"] * 10, ward=["NA", 1, 2, 3, 2] * 8)
    raw = read_table(save_text(path, grid(frame)))
    table = clean_table(raw, target="sold", categorical="town,ward")
    assert table.frame["town"].tolist() == frame["town"][frame["ward"] != "NA"].tolist()
    undeclared = clean_table(raw, target="sold", drop="ward")
    assert undeclared.rows_dropped == 10
    assert "name the column with --categorical" in undeclared.warnings[-1]


def test_a_long_cell_and_a_name_like_magic_bytes_are_ordinary_text(path):
    frame = truth().rename(columns={"town": "PAR1"})
    save_text(path, grid(frame.assign(remark=["x y " * 40_000] + [""] * 39)))
    assert_holds(cleaned(path), frame)


def test_another_code_page_is_noted_and_can_be_named(path):
    expected = truth().replace({"Köln": "Москва", "São Paulo": "Казань"})
    save_text(path, grid(expected), encoding="cp1251")
    assert "--encoding" in read_table(path).notes[0]
    assert_holds(cleaned(path, encoding="windows-1251"), expected)
    with pytest.raises(InputError, match="read as windows-1252; --encoding"):
        clean_table(read_table(path), target="sold", drop="город")
    for encoding in ("utf-8", "klingon", "hex"):
        with pytest.raises(FileError, match="--encoding"):
            read_table(path, encoding=encoding)


def test_utf16_is_noted_and_without_its_mark_needs_the_flag(path):
    assert "utf-16le; --encoding" in cleaned(save_text(path, grid(truth()), ",", "utf-16")).notes[0]
    save_text(path, grid(truth()), encoding="utf-16-le")
    with pytest.raises(FileError, match="--encoding such as utf-16-le"):
        read_table(path)
    assert_holds(cleaned(path, encoding="utf-16-le"), truth())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n\r\n", "empty"),
        (b"a,b\n", "no rows"),
        (np.random.default_rng(0).bytes(5000), "binary"),
        (bytes(5000), "binary"),
        (gzip.compress(gzip.compress(b"a,b\n1,2\n")), "compressed twice"),
        (b"<!DOCTYPE html><p>Not found", "HTML"),
        (b'a,b\n1,2\n3,"4\n5,6\n', "quotation mark"),
        (b"PK\x03\x04 cut short", "workbook"),
        (b"PAR1\x15\x04 cut short", "Parquet"),
    ],
    ids=range(10),
)
def test_a_file_that_is_no_table_is_refused_with_the_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(FileError, match=cause):
        read_table(path)


def test_bad_paths_and_flags_are_refused(path):
    for place in (path, path.parent):
        with pytest.raises(FileError, match="Cannot read"):
            read_table(place)
    save_text(path, grid(truth()))
    for flag, value in {"delimiter": "ab", "decimal": ";", "header": -1, "sheet": "x"}.items():
        with pytest.raises(InputError, match=f"--{flag}"):
            read_table(path, **{flag: value})


def test_files_beyond_the_limits_are_refused(path):
    save_text(path, [range(limits.MAX_COLUMNS + 1)] * 3)
    with pytest.raises(TooLargeError, match="10,001 columns"):
        read_table(path)
    with path.open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(TooLargeError, match="limit of 4 GB"):
        read_table(path)


PIECES = [*',,,;\t \n\n\n\r"#-.0019aé\0', "NA", "1,5", "1.234", "inf", "1e999", "Total", "1/2/2020"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=80), st.sampled_from([None, None, 0, 1, 3]))
def test_any_text_gives_a_complete_table_or_a_clear_error(tmp_path_factory, pieces, header):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(pieces).encode())
    try:
        raw = read_table(path, header=header)
        table = clean_table(raw, target=raw.frame.columns[-1])
    except FisherscopeError:
        return
    assert table.rows_used + table.rows_dropped == len(raw.frame)
    assert not table.frame.isna().to_numpy().any()


def test_codes_keep_their_zeros_as_labels_and_are_otherwise_numbers(path):
    path.write_text("x,code\n" + "".join(f"{i / 4},{7 + 3 * (i % 3):03}\n" for i in range(12)))
    labels = clean_table(read_table(path), target="code", categorical=["code"]).frame["code"]
    assert list(labels[:3]) == ["007", "010", "013"]
    assert list(clean_table(read_table(path), target="code").frame["code"][:3]) == [7, 10, 13]
