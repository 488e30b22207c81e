import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fisherscope as fs
from fisherscope.cli.main import main
from tests.selection import tables

FRAME = tables.table(rows=80).round(3)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("table.csv", index=False)

    def command(*arguments):
        status = main(["report", *arguments])
        return (status, *capsys.readouterr())

    return command


def test_json_is_alone_on_standard_output_and_equals_the_librarys(run, tmp_path):
    flags = "--target y --models linear,mlp:2 --delta 1 --seed 3 --folds 4 --half-width 0.2 --json"
    status, out, err = run("table.csv", *flags.split(), "--html", "r.html", "--plot", "r.png")
    options = {"delta": 1, "seed": 3, "folds": 4, "half_width": 0.2}
    assert status == 0
    assert json.loads(out) == fs.report(FRAME, "y", models="linear,mlp:2", **options).to_dict()
    assert err == "Wrote r.html\nWrote r.png\n"
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


def test_formulas_repeat_keep_their_commas_and_name_the_target(run):
    formulas = ["y ~ a * b + bs(c, df=4)", "y ~ a"]
    _, out, _ = run("table.csv", "--formula", formulas[0], "--formula", formulas[1], "--json")
    sizes = {model["name"]: model["parameters"] for model in json.loads(out)["models"]}
    assert sizes == {"baseline": 1, "linear": 4, formulas[0]: 8, formulas[1]: 2}


def test_file_and_column_flags_reach_the_reader(run, tmp_path):
    frame = FRAME.assign(dosé=[1, 2, 5, -999] + [1, 2, 5, 5] * 19, site=list("pqrst") * 16)
    text = "Trial 7\n" + frame.to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "saved.txt").write_text(text, "cp1252")
    flags = (
        "--target Y --models linear --delimiter semicolon --decimal comma --encoding cp1252 "
        "--header 2 --missing -999 --categorical dosé --drop b,c --group site --json"
    )
    fields = json.loads(run("saved.txt", *flags.split())[1])
    assert (fields["rows_dropped"], fields["predictors"]) == (1, ["a", "dosé"])
    assert fields["models"][1]["parameters"] == 4
    assert "'site' stay together" in fields["folds"]


def test_names_stay_text_in_the_terminal(run):
    FRAME.rename(columns={"a": "[bold]x[/bold]", "b": "\x1b[2Jb"}).to_csv("odd.csv", index=False)
    status, out, err = run("odd.csv", "--target", "y", "--models", "linear")
    assert (status, err) == (0, "")
    assert "[bold]x[/bold]" in out
    assert "\x1b" not in out
    assert out.rstrip().splitlines()[-1].startswith("Use linear")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("table.csv", "No target"),
        ("table.csv --target yy", "Did you mean 'y'"),
        ("absent.csv --target y", "Cannot read"),
        ("empty.csv --target y", "empty"),
        ("binary.csv --target y", "binary|not text|not a text"),
        ("table.csv --target y --models forest", "Unknown model"),
        ("table.csv --target y --formula a+b", "has no ~"),
        ("table.csv --target y --delta much", "delta"),
        ("table.csv --target y --sheet 2", "--sheet"),
        ("table.csv --target y --plot nowhere/r.png", "is missing"),
        ("table.csv --target y --plot r.doc", "End its name in"),
        ("table.csv --target y --predict table.csv", "Pass both"),
        ("table.csv --target y --predict absent.csv --output p.csv", "Cannot read"),
        ("table.csv --target y --models linear --predict empty.csv --output p.csv", "empty"),
        ("table.csv --target y --predict empty.csv --output empty.csv", "overwrite an input"),
        ("table.csv --target y --held-out p.xlsx", "End its name in"),
        ("table.csv --target y --held-out p.csv --candidate mlp:9", "Did you mean 'mlp:8'"),
    ],
)
def test_a_failed_run_is_one_message_and_keeps_the_old_page(run, tmp_path, arguments, message):
    (tmp_path / "empty.csv").touch()
    (tmp_path / "binary.csv").write_bytes(bytes(range(256)) * 20)
    (tmp_path / "old.html").write_text("old")
    status, out, err = run(*arguments.split(), "--html", "old.html", "--json")
    assert (status > 0, out, err.count("\n")) == (True, "", 1)
    assert any(words in err for words in message.split("|")), err
    assert (tmp_path / "old.html").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 4


def test_odd_flags_give_a_sound_report_or_one_message(run):
    flags = (
        "target models formula family group time folds delta half-width seed drop use categorical "
        "missing date-order sheet delimiter decimal encoding header"
    )
    values = ["", " ", "0", "3", "-1", "1e-300", "9" * 30, "nan", "a", "y", "a,b", "~", "体\n"]
    random, statuses = np.random.default_rng(0), set()
    for flag in flags.split():
        for value in random.choice(values, 3, replace=False):
            chosen = {"target": "y", "models": "linear", flag: value}
            status, out, err = run(
                "table.csv", "--json", *(f"--{k}={v}" for k, v in chosen.items())
            )
            if status:
                assert (out, err.startswith("fisherscope: ")) == ("", True)
            else:
                tables.assert_sound(json.loads(out))
            statuses.add(status)
    assert statuses == {0, 1, 2}


def test_the_table_is_never_overwritten(run, tmp_path):
    before = (tmp_path / "table.csv").read_bytes()
    status, _, err = run("table.csv", "--target", "y", "--html", "./table.csv")
    assert (status, (tmp_path / "table.csv").read_bytes()) == (1, before)
    assert "overwrite an input" in err


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from fisherscope.cli.main import main;"
        "main(['report', '--help']); main(['demo', '--help']);"
        "sys.exit(bool({'torch', 'pandas', 'matplotlib', 'sklearn'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--formula" in done.stdout


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("x" * 300 + ".html", "too long"),
        ("x" * 300 + "/page.html", "too long"),
        ("a\0b.html", "null"),
        ("table.csv/page.html", "Not a directory"),
        ("loop.html", "symbolic links"),
        ("~nobody-at-all/page.html", "folder .* is missing"),
    ],
    ids=range(6),
)
def test_a_name_that_cannot_be_written_is_refused_with_its_cause(run, tmp_path, name, cause):
    (tmp_path / "loop.html").symlink_to("loop.html")
    status, out, err = run("table.csv", "--target", "y", "--html", name)
    assert (status, out) == (1, "")
    assert re.search(cause, err)


@pytest.mark.parametrize("name", ["~draft.html", "a." + "x" * 250], ids=["tilde", "long suffix"])
def test_an_odd_name_that_can_be_written_is(run, tmp_path, name):
    assert run("table.csv", "--target", "y", "--models", "linear", "--html", name)[0] == 0
    assert "<html" in (tmp_path / name).read_text("utf-8")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="Needs a device that is always full.")
@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_a_full_disk_gives_one_message(flag):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "fisherscope", flag]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "No space left" in done.stderr


def test_predictions_are_written_with_every_row(run):
    FRAME[:4].assign(a=[1, None, 2, 3]).drop(columns="y").to_csv("new.csv", index=False)
    flags = "--target y --models linear --predict new.csv --output p.csv --held-out h.tsv --details"
    status, out, _ = run("table.csv", *flags.split())
    assert (status, "What more rows would buy" in out) == (0, True)
    assert "3 predictions by linear" in out
    r, found = fs.report("table.csv", "y", models="linear"), pd.read_csv("p.csv", index_col="row")
    np.testing.assert_allclose(found.iloc[:, :3], r.predict("new.csv").iloc[:, :3])
    assert found.reason.dropna().to_dict() == {3: "missing value in 'a'"}
    np.testing.assert_allclose(pd.read_csv("h.tsv", sep="\t").prediction, r.held_out().prediction)


def test_labels_that_look_like_numbers_are_written_as_they_were_with_a_caution(run):
    FRAME.assign(y=np.where(FRAME.y > FRAME.y.median(), "007", "A1")).to_csv("odd.csv", index=False)
    flags = "--target y --models linear --predict odd.csv --output p.csv"
    status, out, _ = run("odd.csv", *flags.split())
    assert (status, "imported as text" in out) == (0, True)
    assert set(pd.read_csv("p.csv", dtype=str).prediction) == {"007", "A1"}


def test_labels_stay_text_in_a_spreadsheet(run):
    labels = np.array(["=1+1", "@é;=2", "-3+x"])
    FRAME.assign(y=labels[pd.qcut(FRAME.y, 3, labels=False)]).to_csv("odd.csv", index=False)
    flags = "--target y --models linear --predict odd.csv --output p.csv --held-out h.csv --json"
    status, out, _ = run("odd.csv", *flags.split(), "--candidate", "Linear")
    assert (status, json.loads(out)["target"]) == (0, "y")
    for name in ("p.csv", "h.csv"):
        assert Path(name).read_bytes().startswith(b"\xef\xbb\xbf")
        rows = list(csv.reader(Path(name).read_text("utf-8-sig").splitlines()))
        assert {row[1] for row in rows[1:]} == {f"'{label}" for label in labels}
        assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]
