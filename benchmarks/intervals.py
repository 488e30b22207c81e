"""How often the report's 95% intervals cover the truth, and how steady its decision is."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, special

import fisherscope as fs
from benchmarks.measure import show, target

RUNS = 300
SLOPE = 0.5

Table = tuple[dict[str, Any], dict[str, Any]]


def uneven(random: np.random.Generator, rows: int) -> Table:
    x, noise = random.normal(size=(2, rows))
    return {"x": x, "y": SLOPE * x + np.abs(x) * noise}, {}


def overdispersed(random: np.random.Generator, rows: int) -> Table:
    x = random.normal(size=rows)
    y = random.poisson(np.exp(1 + SLOPE * x) * random.gamma(2, 1 / 2, rows))
    return {"x": x, "y": y}, {"family": "poisson"}


def clustered(random: np.random.Generator, rows: int) -> Table:
    """Twenty groups of unequal size, each with its own x and its own shift."""
    group = np.sort(np.append(random.choice(20, rows - 20, p=np.arange(1, 21) / 210), range(20)))
    x, shift = random.normal(size=(2, 20))[:, group]
    y = SLOPE * x + shift + random.normal(size=rows)
    return {"x": x, "y": y, "site": group}, {"group": "site"}


def clustered_classes(random: np.random.Generator, rows: int) -> Table:
    """A Gaussian copula within groups, so that each row alone is exactly logistic."""
    group = np.arange(rows) * 20 // rows
    x, noise = (random.normal(size=(2, 20))[:, group] + random.normal(size=(2, rows))) / 2**0.5
    y = special.ndtr(noise) < special.expit(SLOPE * x)
    return {"x": x, "y": y, "site": group}, {"group": "site"}


def serial(random: np.random.Generator, rows: int) -> Table:
    x, noise = signal.lfilter([1], [1, -0.8], random.normal(size=(2, rows + 50)))[:, 50:]
    return {"x": x, "y": SLOPE * x + noise, "day": np.arange(rows)}, {"time": "day"}


def even(random: np.random.Generator, rows: int) -> Table:
    x, noise = random.normal(size=(2, rows))
    return {"x": x, "y": SLOPE * x + noise}, {}


def coverage(draw: Callable[[np.random.Generator, int], Table], rows: int, runs: int) -> float:
    """Return the share of intervals for the slope that hold the true one."""
    random, covered = np.random.default_rng(0), 0
    for _ in range(runs):
        columns, options = draw(random, rows)
        found = fs.report(pd.DataFrame(columns), "y", models=["linear"], folds=3, **options)
        (slope,) = found["linear"].identifiability.coefficients
        covered += abs(slope.unit_estimate - SLOPE) <= slope.unit_half_width
    return covered / runs


def intervals() -> None:
    cases = [(even, 30), (uneven, 50), (uneven, 300), (overdispersed, 400), (clustered, 300)]
    for draw, rows in [*cases, (clustered_classes, 400), (serial, 300)]:
        name = f"coverage: {draw.__name__.replace('_', ' ')}, {rows} rows"
        target(name, coverage(draw, rows, RUNS), least=0.92)


def decisions() -> None:
    from sklearn.datasets import load_diabetes
    from statsmodels.datasets import grunfeld

    tables = {
        "diabetes": (load_diabetes(as_frame=True).frame, "target", None),
        "Grunfeld": (grunfeld.load_pandas().data, "invest", "firm"),
    }
    for name, (frame, column, group) in tables.items():
        reports = [fs.report(frame, column, group=group, seed=seed) for seed in range(10)]
        show(f"{name}: decided seeds, of 10", sum(r.decided for r in reports))
        answers = {r.recommended for r in reports if r.decided}
        target(f"{name}: different decided answers", len(answers), most=1)


if __name__ == "__main__":
    for part in (intervals, decisions):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
