import csv
import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

import fisherscope as fs
from fisherscope.io.networks.reading import read_arrays
from fisherscope.io.networks.texts import read_texts

TEXTS = ['a "fine" café, truly', "dull; so dull", "well then"]
A, B = np.arange(6.0).reshape(3, 2), np.arange(3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n\n"])
def test_lines_are_read_however_they_were_saved(tmp_path, encoding, end):
    (tmp_path / "t.txt").write_bytes(end.join(TEXTS).encode(encoding))
    assert read_texts(tmp_path / "t.txt", (), None, []) == [TEXTS]


def test_a_unicode_line_separator_stays_inside_its_text(tmp_path):
    (tmp_path / "t.txt").write_text("a\u2028b\nc", encoding="utf-8")
    assert read_texts(tmp_path / "t.txt", (), None, []) == [["a\u2028b", "c"]]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "json", "jsonl"])
def test_tables_and_json_give_their_text_column_or_a_named_pair(tmp_path, suffix):
    path, notes = tmp_path / f"t.{suffix}", []
    frame = pd.DataFrame({"label": [0, 1, 1, 0], "text": [*TEXTS, None], "other": list("wxyz")})
    if suffix.startswith("json"):
        frame.to_json(path, orient="records", lines=suffix == "jsonl")
    elif suffix.endswith("sv"):
        frame.to_csv(path, index=False, sep="," if suffix == "csv" else "\t")
    else:
        (frame.to_excel if suffix == "xlsx" else frame.to_parquet)(path, index=False)
    assert read_texts(path, (), None, notes) == [TEXTS]
    assert notes == ["Skipped 1 of 4 rows with no text."]
    assert read_texts(path, ["other", "text"], None, []) == [list("wxy"), TEXTS]
    with pytest.raises(fs.FisherscopeError, match="sentence"):
        read_texts(path, ["sentence"], None, [])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.txt", " \n\n", "no texts"),
        ("t.json", "[]", "no texts"),
        ("t.jsonl", '"a"\n{"text": ', "Line 2"),
        ("t.jsonl", json.dumps({"text": [1], "id": 1}), "Record 1"),
        ("t.csv", "text\n1.5\n2\n", "numbers, not texts"),
        ("t.csv", "text,y\ngood,1\nwell, no,0\n", "Row 3 has more"),
        ("t.csv", 'text,y\n"a, b",1\n"open,0\n', "Row 3 cannot be split"),
        ("t.jsonl", json.dumps({"a": "x", "b": "y"}), "--variable. Choose from: a, b"),
    ],
)
def test_unusable_texts_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(fs.FisherscopeError, match=message):
        read_texts(tmp_path / name, (), None, [])


# Each looks like a gap, a comment, a header, a total or a note to a reader of data tables.
WORDY = ["good, so good", "NA", "?", "#blessed", "007", "a; b | c", "Text.", "Total", "Source: me"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
@pytest.mark.parametrize("others", [{}, {"label": None}, {"kind": "text"}])
@pytest.mark.parametrize("name", ["Text", "sentence"])
def test_a_text_may_be_any_words(tmp_path, suffix, others, name):
    path, frame = tmp_path / f"t.{suffix}", pd.DataFrame({name: WORDY, **others})
    if suffix == "xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_csv(path, index=False, sep="," if suffix == "csv" else "\t")
    assert read_texts(path, [name], None, []) == [WORDY]
    if name == "Text" or not others:
        assert read_texts(path, (), None, []) == [WORDY]


@settings(max_examples=100)
@given(
    st.lists(st.text(',;\t"\n ab', max_size=8).map("a{}b".format), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([[], [["Reviews"]], [["Exported", "today"], []]]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path, texts, delimiter, quoting, titles):
    with (tmp_path / "t.csv").open("w", newline="") as file:
        rows = [*titles, ["id", "text"], *enumerate(texts)]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert read_texts(tmp_path / "t.csv", (), None, []) == [texts]


@pytest.mark.parametrize("texts", [['"No," she said', "fine"], ['" so', "fine", 'a 5"']])
def test_a_corpus_that_does_not_quote_keeps_its_quotation_marks(tmp_path, texts):
    (tmp_path / "t.tsv").write_text("label\ttext\n" + "".join(f"1\t{x}\n" for x in texts))
    notes = []
    assert read_texts(tmp_path / "t.tsv", (), None, notes) == [texts]
    assert "part of the texts" in notes[0]


def test_a_text_of_two_lines_with_one_comma_stays_whole(tmp_path):
    (tmp_path / "t.csv").write_text('text,label\n"good, truly\nand more",1\nbad,0\n')
    assert read_texts(tmp_path / "t.csv", (), None, []) == [["good, truly\nand more", "bad"]]


def test_a_table_without_a_header_keeps_its_first_text(tmp_path):
    texts = ["this is one, in full", "short", "long " * 40_000 + "one"]
    (tmp_path / "t.csv").write_text("\n".join(texts))
    (tmp_path / "t.tsv").write_text("".join(f"1\t{text}\n" for text in texts))
    limit = csv.field_size_limit()
    assert read_texts(tmp_path / "t.csv", (), None, []) == [texts]
    assert read_texts(tmp_path / "t.tsv", ["column_2"], None, []) == [texts]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    "content",
    [
        TEXTS,
        {"text": TEXTS},
        {"text": TEXTS, "label": [0, 1, 0]},
        {"text": dict(enumerate(TEXTS)), "label": dict(enumerate("aba"))},
        {"data": [{"Text": text, "label": 0} for text in TEXTS]},
    ],
)
def test_json_is_read_by_rows_or_by_columns(tmp_path, content):
    (tmp_path / "t.json").write_text(json.dumps(content, indent=2))
    assert read_texts(tmp_path / "t.json", (), None, []) == [TEXTS]


@pytest.mark.parametrize(("indent", "end"), [(None, " \n"), (None, "\n\nnull\n"), (2, "\n")])
def test_json_values_may_follow_each_other(tmp_path, indent, end):
    records = [json.dumps({"text": text, "tags": [1, 2]}, indent=indent) for text in TEXTS]
    (tmp_path / "t.jsonl").write_text(end.join(records))
    assert read_texts(tmp_path / "t.jsonl", (), None, []) == [TEXTS]


def test_a_parquet_column_of_lists_is_not_taken_for_texts(tmp_path):
    pd.DataFrame({"text": [["a", "b"], ["c"]]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(fs.FisherscopeError, match=r"Record 1 .* not text"):
        read_texts(tmp_path / "t.parquet", (), None, [])


def test_arrays_become_one_argument_positional_ones_or_keywords(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(A).astype(">f4"))
    np.savez_compressed(tmp_path / "unnamed.npz", A, B)
    np.savez(tmp_path / "named.npz", x=A, y=B)
    save_file({"x": A, "y": B}, tmp_path / "named.safetensors")
    np.testing.assert_array_equal(read_arrays(tmp_path / "x.npy"), A)
    np.testing.assert_equal(read_arrays(tmp_path / "unnamed.npz"), (A, B))
    for path in tmp_path.glob("named.*"):
        found = {name: np.asarray(array) for name, array in read_arrays(path).items()}
        np.testing.assert_equal(found, {"x": A, "y": B})
        np.testing.assert_array_equal(np.asarray(read_arrays(path, ["y"])), B)


@pytest.mark.parametrize(("name", "write"), [("x.npy", np.save), ("x.npz", np.savez)])
def test_arrays_of_objects_are_not_unpickled(tmp_path, name, write):
    write(tmp_path / name, np.array([{}, 1], dtype=object))
    with pytest.raises(fs.FisherscopeError, match="never unpickled"):
        read_arrays(tmp_path / name)


def test_arrays_saved_one_after_another_are_not_read_as_the_first(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.save(file, A)
        np.save(file, A)
    with pytest.raises(fs.FisherscopeError, match="several arrays"):
        read_arrays(tmp_path / "x.npy")


def test_floats_of_one_byte_are_widened(tmp_path):
    path = tmp_path / "x.safetensors"
    safetensors.torch.save_file({"x": torch.tensor(A).to(torch.float8_e4m3fn)}, path)
    np.testing.assert_array_equal(read_arrays(path).numpy(), A)


def test_an_array_file_cut_off_anywhere_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", A)
    np.savez(tmp_path / "x.npz", A)
    save_file({"x": A}, tmp_path / "x.safetensors")
    for path in list(tmp_path.iterdir()):
        whole = path.read_bytes()
        for length in range(0, len(whole), 7):
            path.write_bytes(whole[:length])
            with pytest.raises(fs.FisherscopeError, match=path.name):
                read_arrays(path)


def test_a_markdown_fence_around_a_table_is_no_text(tmp_path):
    (tmp_path / "t.csv").write_text("```csv\ntext,label\ngood,1\nbad,0\n```\n")
    notes = []
    assert read_texts(tmp_path / "t.csv", (), None, notes) == [["good", "bad"]]
    assert notes == ["Skipped the Markdown fence around the table."]
