"""The model-selection report: a large linear one against scikit-learn, and the two commands."""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import check_agreement, isolated, peak_gb, show, target, timed

ROWS, COLUMNS = 100_000, 50


def write_large(path: Path, rows: int) -> None:
    """Write correlated measurements and a logistic target."""
    random = np.random.default_rng(0)
    mixing = np.eye(COLUMNS) + random.normal(size=(COLUMNS, COLUMNS)) / 20
    weights = random.normal(size=COLUMNS) / 4
    X = random.normal(size=(rows, COLUMNS)) @ mixing
    y = np.where(X @ weights + random.logistic(size=rows) > 0, "yes", "no")
    pd.DataFrame(X.round(4)).add_prefix("x").assign(y=y).to_csv(path, index=False)


def write_penguin_sized(path: Path) -> None:
    """Write 344 rows and 17 columns of the penguins' kinds, with three nearly separate species."""
    random = np.random.default_rng(0)
    species = np.repeat([0, 1, 2], [152, 124, 68])
    sizes = random.normal(size=(344, 6)) + 2 * random.normal(size=(3, 6))[species]
    frame = pd.DataFrame(sizes.round(2)).add_prefix("Size ").mask(random.random((344, 6)) < 0.008)
    frame["Study"] = random.choice(["PAL0708", "PAL0809", "PAL0910"], 344)
    frame["Sample Number"] = np.concatenate([np.arange(1, n + 1) for n in (152, 124, 68)])
    frame["Species"] = np.array(["Adelie", "Gentoo", "Chinstrap"])[species]
    frame["Region"], frame["Stage"] = "Anvers", "Adult, 1 Egg Stage"
    islands = np.where(species == 0, random.integers(3, size=344), species)
    frame["Island"] = np.array(["Torgersen", "Biscoe", "Dream"])[islands]
    frame["Individual ID"] = [f"N{row // 2 % 95}A{row % 2 + 1}" for row in range(344)]
    frame["Clutch Completion"] = random.choice(["Yes", "No"], 344, p=[0.9, 0.1])
    frame["Date Egg"] = pd.Timestamp("2007-11-09") + pd.to_timedelta(random.poisson(9, 344), "D")
    frame["Sex"] = random.choice(["MALE", "FEMALE"], 344)
    frame["Comments"] = np.where(random.random(344) < 0.15, "Nest never observed.", "NA")
    frame.to_csv(path, index=False)


def ours(path: str) -> dict[str, float]:
    """Time the report in a new process: first with its imports, and then without."""
    start = time.perf_counter()
    import fisherscope as fs

    def job() -> float:
        result = fs.report(path, "y", models=["linear"])
        assert str(result)
        return result["linear"].log_loss

    job()
    cold = time.perf_counter() - start
    seconds, loss = timed(job, repeats=1)
    return {"cold": cold, "seconds": seconds, "loss": loss, "peak": peak_gb()}


def peer(path: str) -> dict[str, float]:
    start = time.perf_counter()
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import cross_val_score

    warnings.simplefilter("ignore", FutureWarning)

    def job() -> float:
        frame = pd.read_csv(path)
        X, y = frame.drop(columns="y"), frame["y"]
        return -cross_val_score(LogisticRegressionCV(), X, y, cv=5, scoring="neg_log_loss").mean()

    seconds, loss = timed(job, repeats=1)
    return {"cold": time.perf_counter() - start, "seconds": seconds, "loss": loss}


def command(folder: str, *arguments: str) -> float:
    """Return the seconds that the command takes from start to exit."""
    line = [sys.executable, "-m", "fisherscope", *arguments, "--json"]
    seconds, done = timed(
        lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True), repeats=1
    )
    assert len(json.loads(done.stdout)["models"]) == 4
    return seconds


def large(folder: str) -> None:
    tenth, whole = Path(folder, "tenth.csv"), Path(folder, "whole.csv")
    write_large(tenth, ROWS // 10)
    write_large(whole, ROWS)
    small, mine = (isolated("benchmarks.report", "ours", str(path)) for path in (tenth, whole))
    theirs = isolated("benchmarks.report", "peer", str(whole))
    check_agreement(mine["loss"], theirs["loss"], 2e-3)
    show(f"linear report, {ROWS:,} rows × {COLUMNS} columns", mine["seconds"], "s")
    show("pandas and cross_val_score(LogisticRegressionCV)", theirs["seconds"], "s")
    target("report ÷ peer", mine["seconds"] / theirs["seconds"], most=1)
    target("report ÷ peer, with the imports of each", mine["cold"] / theirs["cold"], most=1)
    target("peak memory", mine["peak"], most=2, unit="GB")
    target("time at ten times the rows ÷ time", mine["seconds"] / small["seconds"], most=12)


def commands(folder: str) -> None:
    write_penguin_sized(Path(folder, "birds.csv"))
    flags = "--target Species --models linear,mlp:8,mlp:32x16 --html report.html"
    seconds = command(folder, "report", "birds.csv", *flags.split())
    target("fisherscope report, 344 rows, three models and a page", seconds, most=30, unit="s")
    target("fisherscope demo", command(folder, "demo"), most=60, unit="s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in (large, commands):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(scratch)
