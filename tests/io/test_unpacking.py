import gzip
import tarfile
import zipfile

import pandas as pd
import pytest

from fisherscope.core.errors import FileError, TooLargeError
from fisherscope.io.networks.texts import read_texts
from fisherscope.io.tables import limits, read_table
from tests.io.tables.samples import assert_holds, cleaned, truth


@pytest.mark.parametrize("suffix", ["gz", "zip", "bz2", "xz"])
def test_a_compressed_table_is_read_within_the_limit_once_unpacked(tmp_path, monkeypatch, suffix):
    path, expected = tmp_path / f"t.csv.{suffix}", pd.concat([truth()] * 20)
    expected.to_csv(path, index=False, sep=";", decimal=",")
    assert_holds(cleaned(path), expected)
    monkeypatch.setattr(limits, "MAX_BYTES", 3 * path.stat().st_size)
    with pytest.raises(TooLargeError, match="Unpacked"):
        read_table(path)


@pytest.mark.parametrize("suffix", ["gz", "zip", "bz2", "xz"])
def test_a_compressed_file_that_is_cut_off_is_refused(tmp_path, suffix):
    path = tmp_path / f"t.csv.{suffix}"
    truth().to_csv(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(FileError, match="unpack"):
        read_table(path)


def test_an_archive_must_hold_one_file_of_any_kind(tmp_path):
    truth().to_excel(tmp_path / "t.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.mkdir("data")
        archive.write(tmp_path / "t.xlsx", "data/t.xlsx")
        archive.writestr("__MACOSX/data/._t.xlsx", "")
    assert_holds(cleaned(tmp_path / "t.zip"), truth())
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("more.csv", "a,b")
    with pytest.raises(FileError, match=r"'data/t.xlsx', 'more.csv'. Unpack it"):
        read_table(tmp_path / "t.zip")
    with tarfile.open(tmp_path / "t.tgz", "w:gz") as archive:
        archive.add(tmp_path / "t.xlsx")
    with pytest.raises(FileError, match="tar archive"):
        read_table(tmp_path / "t.tgz")


def test_compressed_texts_are_read_by_the_name_inside(tmp_path):
    (tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(b'{"text": "good"}\n{"text": "bad"}\n'))
    assert read_texts(tmp_path / "t.jsonl.gz", (), None, []) == [["good", "bad"]]
