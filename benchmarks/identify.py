"""`identify`: NIST's standard errors, differential equations, coverage, and a race with lmfit.

Name parts to run only those. A folder of NIST's nonlinear regression files adds its problems:

    python -m benchmarks.identify nist path/to/folder
"""

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lmfit
import numpy as np
from numpy import exp
from scipy import optimize, stats

import fisherscope as fs
from benchmarks.measure import show, target, timed
from tests.identification import kinetics
from tests.models.curves.test_curve import NIST

DATA_SETS = 300


def cubic_ratio(x: np.ndarray, *b: float) -> np.ndarray:
    return np.polyval(b[3::-1], x) / np.polyval([*b[:3:-1], 1], x)


def peaks(x: Any, a: float, m: float, s: float, b: float, n: float, t: float) -> np.ndarray:
    return a * exp(-((x - m) ** 2) / s**2) + b * exp(-((x - n) ** 2) / t**2)


FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "Bennett5": lambda x, a, b, c: a * (b + x) ** (-1 / c),
    "Chwirut2": lambda x, a, b, c: exp(-a * x) / (b + c * x),
    "Gauss1": lambda x, a, k, *b: a * exp(-k * x) + peaks(x, *b),
    "Hahn1": cubic_ratio,
    "Lanczos3": lambda x, *b: exp(-np.outer(x, b[1::2])) @ b[::2],
    "MGH17": lambda x, a, b, c, k, m: a + b * exp(-x * k) + c * exp(-x * m),
    "Misra1a": lambda x, a, b: a * (1 - exp(-b * x)),
    "Nelson": lambda x, a, b, c: a - b * x[0] * exp(-c * x[1]),
    "Rat43": lambda x, a, b, c, d: a / (1 + exp(b - c * x)) ** (1 / d),
    "Thurber": cubic_ratio,
}


def certified(folders: list[str]) -> Iterator[tuple[str, Any, Any]]:
    """Yield each problem's name, our result, and its certified standard errors."""
    for name, (f, x, theta, errors, sd) in NIST.items():
        yield name, fs.identify(fs.CurveModel(f, theta), x, sd=sd), errors
    for path in sorted(path for folder in folders for path in Path(folder).glob("*.dat")):
        if path.stem in FORMULAS:
            rows = re.findall(r"^ *b\d+ = +\S+ +\S+ +(\S+) +(\S+)", path.read_text(), flags=re.M)
            (theta, errors), (y, *x) = np.array(rows, float).T, np.loadtxt(path, skiprows=60).T
            y = np.log(y) if path.stem == "Nelson" else y
            model = fs.CurveModel(FORMULAS[path.stem], theta)
            yield path.stem, fs.identify(model, np.squeeze(x), y), errors


def nist(folders: list[str]) -> None:
    for name, found, errors in certified(folders):
        ours = np.array([one.standard_error for one in found.parameters.values()])
        digits = -np.log10(np.abs(ours / errors - 1).max())
        target(f"{name}: digits of the worst standard error", digits, least=7)


def equations() -> None:
    for label, solver in {"tight": kinetics.TIGHT, "default": {}}.items():
        for name, (f, theta, rank, known) in kinetics.differential_equations(**solver).items():
            found = fs.identify(fs.CurveModel(f, theta), kinetics.TIMES, sd=0.01)
            named = [one.expression for one in found.combinations]
            print(f"  {name}, {label} tolerances: rank {found.rank}; {', '.join(named)}")
            assert found.rank == rank
            assert named == known or not solver


def coverage() -> None:
    for label, (f, x, truth, sd) in kinetics.SIMULATED.items():
        random, covered, unconverged = np.random.default_rng(0), [], 0
        for _ in range(DATA_SETS):
            y = f(x, *truth) + sd * random.normal(size=len(x))
            try:
                with warnings.catch_warnings(action="ignore"):
                    best, covariance = optimize.curve_fit(f, x, y, truth, maxfev=10_000)
            except RuntimeError:  # It counts as covering, and identify starts from the first guess.
                best, covariance, unconverged = (
                    truth,
                    np.diag([np.inf] * len(truth)),
                    unconverged + 1,
                )
            found = fs.identify(fs.CurveModel(f, best), x, y).parameters
            ours = [q.lower <= t <= q.upper for q, t in zip(found.values(), truth, strict=True)]
            misses = np.abs(np.subtract(best, truth)) / np.sqrt(covariance.diagonal())
            student = stats.t.ppf(0.975, len(x) - len(truth))
            covered.append([ours, misses <= 1.96, misses <= student])
        print(f"  {label}, {len(x)} points; curve_fit failed on {unconverged} of {DATA_SETS}")
        for name, (ours, normal, student) in zip(found, 100 * np.mean(covered, 0).T, strict=True):
            beside = f"curve_fit ± 1.96 se: {normal:.1f}%, ± t se: {student:.1f}%"
            target(f"  {name} ({beside})", ours, least=92, unit="%")


def speed() -> None:
    x, truth = np.linspace(0, 10, 200), dict(zip("amsbnt", [3, 4, 1, 2, 6, 1.3], strict=True))
    y = peaks(x, **truth) + 0.2 * np.random.default_rng(0).normal(size=len(x))
    start = lmfit.create_params(**truth)
    minimizer = lmfit.Minimizer(lambda params: peaks(x, **params.valuesdict()) - y, start)
    plain, result = minimizer.minimize(), lmfit.Model(peaks).fit(y, start, x=x)
    model = fs.CurveModel(peaks, plain.params.valuesdict())
    races = {
        "a plain function": (lambda: fs.identify(model, x, y), (minimizer, plain)),
        "an lmfit Model": (lambda: fs.identify(result), (result, result)),
    }
    for label, (job, fit) in races.items():
        ours, found = timed(job, 7)
        # Only the one level: by default lmfit finds three.
        theirs, ends = timed(lambda fit=fit: lmfit.conf_interval(*fit, sigmas=[0.95]), 3)
        for name, one in found.parameters.items():
            gaps = np.subtract([one.lower, one.upper], [ends[name][0][1], ends[name][2][1]])
            assert np.abs(gaps).max() < 0.005 * one.standard_error, (name, gaps)
        show(f"{label}: all of identify", ours, "s")
        show(f"{label}: lmfit.conf_interval", theirs, "s")
        target("times faster, with the same ends", theirs / ours, least=3)


def main(arguments: list[str]) -> None:
    folders = [one for one in arguments if Path(one).is_dir()]
    parts = {
        "nist": lambda: nist(folders),
        "equations": equations,
        "coverage": coverage,
        "speed": speed,
    }
    for name in [one for one in arguments if one not in folders] or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
