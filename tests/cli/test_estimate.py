"""`fisherscope estimate`, on files as samplers and people write them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fisherscope as fs
from fisherscope.cli.main import main

P = np.random.default_rng(0).dirichlet([2, 3, 4], (2, 12, 2))  # Chains, draws, inputs, outcomes.
ROWS = P[0, :, 0]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def printed(command):
        status = main(["estimate", *command.split(), "--delta", "1", "--json"])
        out, err = capsys.readouterr()
        if status == 0:
            return json.loads(out)
        assert (out, err.count("\n")) == ("", 1)
        return err

    return printed


def stan_file(name, draws, *, warmup=0, planned=12, divergent=0):
    """CmdStan's layout: the first index varies fastest, and comments interrupt the rows."""
    titles = [f"p.{i}.{j}" for j in (1, 2, 3) for i in (1, 2)]
    rows = [f"-7,{divergent},{d[0, 0]},2," + ",".join(map(str, d.T.ravel())) for d in draws]
    lines = [
        "# stan_version_major = 2",
        "# method = sample (Default)",
        f"#     num_samples = {2 * planned}\n#     num_warmup = {2 * warmup}\n#     thin = 2",
        f"#     save_warmup = {'true' if warmup else 'false'}",
        ",".join(["lp__", "divergent__", "theta", "sigma", *titles]),
        *[",".join(["-9", "1", *["0.9"] * 8])] * warmup,
        "# Adaptation terminated\n# 0.52, 0.3",
        *rows,
    ]
    Path(name).write_text("\n".join(lines) + "\n")


def test_cmdstan_chains_are_read_without_their_warmup(run):
    stan_file("1.csv", P[0], warmup=3)
    stan_file("2.csv", P[1], divergent=1)
    found = run("1.csv 2.csv --variable p")
    expected = fs.generalization_error(fs.Ensemble(P, chain_axis=0, draw_axis=1), None, 1)
    np.testing.assert_allclose(found["distribution"], P.mean((0, 1)))
    assert found["error"]["total"] == pytest.approx(expected.total)
    assert found["error"]["standard_error"] == pytest.approx(expected.standard_error)
    assert found["warnings"][0].startswith("2.csv: 12 of its transitions diverged")
    assert run("1.csv 2.csv --variable theta")["distribution"][1] == pytest.approx(
        P[..., 0, 0].mean()
    )
    gaussian = run("1.csv --variable p --family gaussian --sd sigma")
    np.testing.assert_allclose(gaussian["variance"], 4 + P[0].var(0))
    assert "Choose from: theta, sigma, p." in run("1.csv")


@pytest.mark.parametrize("lost", [1, 4, 40])
def test_a_cmdstan_file_cut_off_mid_row_is_named_with_its_line(run, lost):
    stan_file("whole.csv", P[0])
    Path("cut.csv").write_bytes(Path("whole.csv").read_bytes()[:-lost])
    assert "cut.csv: Line 21 is cut off" in run("whole.csv cut.csv --variable theta")


@pytest.mark.parametrize(
    ("settings", "marker", "warning"),
    [
        ("stan_version_major=2 iter=7 warmup=3 save_warmup=1 thin=2", "", None),
        ("", "# Adaptation terminated\n", None),
        ("stan_version_major=2 method=variational", None, "variational approximation"),
    ],
    ids=["RStan", "no settings", "variational"],
)
def test_rows_of_stan_that_are_no_draws_are_left_out(run, settings, marker, warning):
    top = "".join(f"# {setting}\n" for setting in settings.split())
    early = "0,0.9\n" if marker is None else f"0,0.9\n0,0.9\n{marker}"
    Path("s.csv").write_text(f"{top}lp__,theta\n{early}-1,0.1\n-1,0.2\n-1,0.3\n-1,0.4\n")
    found = run("s.csv")
    assert found["distribution"][1] == pytest.approx(0.25)
    assert warning is None or warning in found["warnings"][0]


def test_an_unfinished_chain_is_flagged(run):
    stan_file("whole.csv", P[0])
    stan_file("short.csv", P[1, :9])
    assert "9 of the 12 draws" in run("short.csv --variable theta")["warnings"][0]
    assert "one kind and length" in run("whole.csv short.csv --variable theta")
    assert "twice" in run("whole.csv ./whole.csv --variable theta")


def test_numpy_files_need_their_draw_axis(run):
    np.save("p.npy", P.swapaxes(0, 1))
    np.savez_compressed("both.npz", p=P[0], logits=np.log(P[0]))
    for chain in (0, 1):
        np.save(f"{chain}.npy", P[chain])
    assert "never guessed" in run("p.npy")
    assert "Choose from: p, logits" in run("both.npz --draw-axis 0")
    assert "--family" in run("both.npz --draw-axis 0 --variable logits")
    assert run("p.npy --draw-axis 0 --chain-axis 1") == run("0.npy 1.npy --draw-axis 0")
    found = run("both.npz --draw-axis 0 --variable logits --family categorical")
    np.testing.assert_allclose(found["distribution"], P[0].mean(0))
    assert (found["chains"], found["error"]["kind"]) == (None, "exact")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"index": False},
        {"index": False, "header": False},
        {"index": False, "header": ["p[0]", "p[1]", "p[2]"], "encoding": "utf-16", "sep": "\t"},
        {"index": False, "header": ["PK", "b", "c"], "quoting": 1},
        {"index": False, "header": ["PK", "b", "c"], "sep": " "},
        {"header": ["é", "b", "c"], "sep": ";", "decimal": ",", "lineterminator": "\r\n"},
    ],
)
def test_plain_csv_in_its_usual_spellings(run, options):
    pd.DataFrame(ROWS).to_csv("p.csv", **options)
    np.testing.assert_allclose(run("p.csv --draw-axis 0")["distribution"], ROWS.mean(0))
    assert "never guessed" in run("p.csv")


def test_draws_may_run_across_the_columns(run):
    np.savetxt("p.csv", ROWS.T, delimiter=",")
    np.testing.assert_allclose(run("p.csv --draw-axis 1")["distribution"], ROWS.mean(0))
    assert "--draw-axis 2 is not an axis" in run("p.csv --draw-axis 2")


def test_a_chain_column_names_the_axes(run):
    frame = pd.DataFrame(
        {"chain": [0, 1] * 12, "draw": np.arange(24) // 2, "s": P[..., 0, 0].T.ravel()}
    )
    frame.to_csv("s.csv", index=False)
    np.save("s.npy", P[..., 0, 0])
    found, expected = run("s.csv"), run("s.npy --chain-axis 0 --draw-axis 1")
    np.testing.assert_allclose(found["standard_error"], expected["standard_error"])


def test_a_prediction_is_scored_and_the_estimate_written(run, capsys):
    np.save("p.npy", P[0])
    np.savetxt("q.csv", P[1, 0], delimiter=",")
    found = run("p.npy --draw-axis 0 --prediction q.csv --output out.csv")
    assert found["error"]["total"] == pytest.approx(fs.divergence(P[0], P[1, 0], 1).mean())
    assert (
        run("p.npy --draw-axis 0 --prediction out.csv --output out.npz")["error"]["excess"] < 1e-25
    )
    assert run("p.npy --draw-axis 0 --output out.json") == json.loads(Path("out.json").read_text())
    assert (
        main(["estimate", "p.npy", "--draw-axis", "0", "--delta", "1", "--output", "out.npy"]) == 0
    )
    assert "irreducible" in capsys.readouterr().out
    for written in (np.load("out.npy"), np.load("out.npz")["distribution"]):
        np.testing.assert_allclose(written, P[0].mean(0))
    assert "overwrite" in run("p.npy --draw-axis 0 --output p.npy")
    np.testing.assert_array_equal(np.load("p.npy"), P[0])


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_no_file_is_unpickled(run):
    np.save("a.npy", np.array([Marker()]))
    np.savez("b.npz", p=np.array([Marker()]))
    Path("c.npy").write_bytes(pickle.dumps(Marker()))
    for name in ("a.npy", "b.npz", "c.npy"):
        assert "pickle" in run(f"{name} --draw-axis 0")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("a,b\n", "no draws"),
        ("a,b\n0.5,0.5\n0.5,oops\n", "Line 3 has 'oops'"),
        ("a,b\n#DIV/0!,0.5\n0.5,0.5\n", "Line 2 has '#DIV/0!'"),
        ("0.5,oops\n0.5,0.5\n", "Line 1 has 'oops'"),
        ("a,b\n0.5,0.5\n\n0.5,nan\n", "Line 4 has NaN"),
        ("a,b\n0.5,0.5\n0.5\n", "Line 3 is cut off"),
        ("p,.log_weight\n0.5,-1\n0.2,-9\n", "weighted"),
        ("p.1.1,p.2.2\n0.5,0.5\n", "do not fill an array"),
    ],
)
def test_bad_csv_is_named(run, content, cause):
    Path("p.csv").write_text(content)
    assert cause in run("p.csv --draw-axis 0")


def test_damaged_files_give_a_result_or_one_message(run):
    np.save("p.npy", P[0])
    np.savez_compressed("p.npz", p=P[0])
    stan_file("p.csv", P[0])
    random = np.random.default_rng(1)
    for name in ("p.npy", "p.npz", "p.csv") * 15:
        data = bytearray(Path(name).read_bytes())
        data[random.integers(min(len(data), random.choice([200, 10**6])))] = random.integers(256)
        Path("damaged").write_bytes(data[: random.choice([len(data), random.integers(len(data))])])
        found = run("damaged --draw-axis 0" + " --variable p" * (name == "p.csv"))
        if isinstance(found, dict):
            np.testing.assert_allclose(np.sum(found["distribution"], -1), 1)
        else:
            assert found.startswith("fisherscope: ")
