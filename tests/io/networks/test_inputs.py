import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import fisherscope as fs
from fisherscope.io.networks.arrays import read_arrays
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
        ("t.jsonl", json.dumps({"text": [1]}), "Record 1"),
        ("t.jsonl", json.dumps({"a": "x", "b": "y"}), "--variable. Choose from: a, b"),
    ],
)
def test_unusable_texts_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(fs.FisherscopeError, match=message):
        read_texts(tmp_path / name, (), None, [])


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
